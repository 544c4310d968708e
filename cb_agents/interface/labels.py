"""Matching the action labels of a log to the actions of an agent."""

from collections.abc import Sequence

import numpy as np

from cb_core.arrays import IntArray
from cb_core.labels import format_label, normalize_label
from cb_core.validation import format_value

Labels = list[str | None]  # by action; None for an action that has no label yet


def find_labels(labels: Sequence[object], known_labels: Labels | None, n_actions: int) -> IntArray:
    """Return the action of each label. Without known labels, an action's label is its index."""
    names = known_labels or list(map(str, range(n_actions)))
    indices = {normalize_label(name): i for i, name in enumerate(names) if name is not None}
    for label in labels:
        if normalize_label(label) not in indices:
            raise ValueError(
                f"action {label!r} is not among the agent's actions, {format_value(names)}; "
                "name the actions with agent.set_labels(labels)"
            )
    return np.array([indices[normalize_label(label)] for label in labels], np.int64)


def extend_labels(
    labels: Sequence[str], known_labels: Labels | None, n_actions: int
) -> Labels | None:
    """Give each new label an action that has none. Return None if `labels` are indices."""
    if known_labels is None and set(map(normalize_label, labels)) <= set(
        map(str, range(n_actions))
    ):
        return None
    extended: Labels = list(known_labels or [None] * n_actions)
    known = {normalize_label(label) for label in extended if label is not None}
    new_labels = [format_label(label) for label in labels if normalize_label(label) not in known]
    free_actions = [action for action, label in enumerate(extended) if label is None]
    if len(new_labels) > len(free_actions):
        raise ValueError(
            f"log has the action {new_labels[len(free_actions)]!r}, for which the agent has no "
            f"room: it has n_actions={n_actions}, and would need {len(known) + len(new_labels)}"
        )
    for action, label in zip(free_actions, new_labels, strict=False):
        extended[action] = label
    return extended
