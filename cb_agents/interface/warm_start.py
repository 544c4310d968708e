"""Matching the actions of a log to those of an agent that is to learn from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cb_agents.interface.action import ActionIndices
from cb_agents.interface.matching import Labels, extend_labels, find_labels
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.inputs import Candidates, ContextBatch
from cb_core.validation import format_value


class LoggedRounds(Protocol):
    """The members of a `Log` that an agent reads."""

    candidates: Any
    masks: BoolArray | None
    actions: IntArray
    rewards: FloatArray
    probabilities: FloatArray
    n_actions: int
    labels: list[str]
    has_named_actions: bool

    @property
    def raw_contexts(self) -> ContextBatch: ...

    @property
    def row_digests(self) -> NDArray[np.uint64]: ...

    def compute_training_weights(self, balances_actions: bool) -> FloatArray | None: ...


class MatchedRounds(NamedTuple):
    """A log's arguments for `observe_batch`, and the labels that the agent has afterwards."""

    actions: IntArray
    candidates: Sequence[Candidates] | None
    masks: BoolArray | None
    labels: Labels | None


def match_log(log: LoggedRounds, n_actions: int | None, labels: Labels | None) -> MatchedRounds:
    """Express the rounds of `log` in the actions of an agent with `n_actions` and `labels`."""
    if not hasattr(log, "raw_contexts"):
        raise TypeError(
            f"log must be a Log of single actions, not {format_value(log)}; slates need a "
            "SlateAgent, and continuous actions a ContinuousAgent"
        )
    indices = log.actions.view(ActionIndices)
    if log.candidates is not None:
        masks = log.masks if isinstance(log.candidates, np.ndarray) else None
        return MatchedRounds(indices, log.candidates, masks, labels)
    if n_actions is None:
        return MatchedRounds(indices, [log.labels] * len(indices), log.masks, labels)
    columns = np.arange(log.n_actions)
    if log.has_named_actions:
        labels = extend_labels(log.labels, labels, n_actions)
        columns = find_labels(log.labels, labels, n_actions)
    elif log.n_actions > n_actions:
        raise ValueError(f"log has {log.n_actions} actions, but the agent has {n_actions}")
    masks = None
    if log.masks is not None:
        masks = np.zeros((len(indices), n_actions), np.bool_)
        masks[:, columns] = log.masks
    return MatchedRounds(columns[log.actions], None, masks, labels)
