"""`estimate` on logs of slates and of continuous actions."""

from typing import NamedTuple

import numpy as np

from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.logs.slate_log import SlateLog
from cb_agents.logs.slate_parsing import is_sequence
from cb_agents.offline.continuous_estimators import ContinuousEvaluator
from cb_agents.offline.result import Estimate, join_notes
from cb_agents.offline.reward_models import Regressor
from cb_agents.offline.slate_estimators import SlateEvaluator
from cb_agents.offline.slate_policies import is_per_row
from cb_agents.offline.target_policies import find_training_rows
from cb_core.arrays import BoolArray

StructuredLog = SlateLog | ContinuousLog
StructuredEvaluator = SlateEvaluator | ContinuousEvaluator


class EvaluatorOptions(NamedTuple):
    """The arguments of `estimate` that select the estimator."""

    method: str = "dr"
    model: Regressor | None = None
    reward_range: tuple[float, float] | None = None
    weighting: str | None = None
    bandwidth: float | None = None

    def create_evaluator(self, log: StructuredLog) -> StructuredEvaluator:
        method, model, reward_range, weighting, bandwidth = self
        if isinstance(log, SlateLog):
            if bandwidth is not None:
                raise ValueError("bandwidth applies to continuous actions, but the log has slates")
            return SlateEvaluator(log, method, model, reward_range, weighting)
        if weighting is not None:
            raise ValueError("weighting applies to slates, but the log has continuous actions")
        return ContinuousEvaluator(log, method, model, reward_range, bandwidth)


def estimate_structured(
    policy: object, baseline: object, log: StructuredLog, options: EvaluatorOptions
) -> Estimate:
    """Return the result of `estimate`, without the rows on which a policy was trained."""
    is_held_out = ~(
        find_training_rows(policy, log.rounds) | find_training_rows(baseline, log.rounds)
    )
    note = ""
    if not is_held_out.all():
        note = (
            f"{np.sum(~is_held_out):,} of {len(log):,} rows overlap with the policy's training rows"
        )
        if not is_held_out.any():
            raise ValueError(f"{note}; use another log")
        policy, baseline = (_select_rows(entry, log, is_held_out) for entry in (policy, baseline))
        log, note = log[is_held_out], f"{note} and were left out"
    result = options.create_evaluator(log).evaluate(policy, baseline)
    return result._replace(note=join_notes([note, result.note]))


def _select_rows(policy: object, log: StructuredLog, is_selected: BoolArray) -> object:
    """Return the selected entries of a per-row policy, and any other policy unchanged."""
    has_rows = is_per_row(policy) if isinstance(log, SlateLog) else is_sequence(policy)
    if not has_rows or len(entries := np.asarray(policy, object)) != len(log):
        return policy
    return entries[is_selected].tolist()
