"""What an agent has learned: the action that it prefers, in segments of recent requests."""

import contextlib
import functools
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cb_agents.algorithms.continuous import ContinuousAgent
from cb_agents.reports.rendering import format_number
from cb_agents.serving.action_kinds import ServedAgent
from cb_agents.serving.records import Arguments
from cb_agents.serving.replica import Replica
from cb_core.features import is_named, parse_candidates
from cb_core.features.records import Record, convert_to_dict, flatten_record
from cb_core.inputs import Context

TIME_LIMIT_SECONDS = 0.5  # for asking the agent; the remaining requests are left out
MAX_LABEL_LENGTH = 80
MAX_EXAMINED_FEATURES, MAX_LISTED_FEATURES, MAX_LISTED_SEGMENTS = 100, 3, 6
MIN_SEGMENT_SIZE = 10  # also keeps one user's values off the page
MIN_EXPLAINED_SHARE = 0.2  # of the variation in the preferred action, for a feature to be listed
NO_PREFERENCE = "no preference yet"

Choice = str | float  # an action's label, or a continuous action


class Segment(NamedTuple):
    """Some requests, and the action that the agent prefers in the share `agreement` of them."""

    condition: str
    share: float
    action: str
    agreement: float | None  # None for the median of continuous actions


def format_label(value: object) -> str:
    text = str(value)
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[:MAX_LABEL_LENGTH]}…"


def read_features(context: Context) -> Record:
    """Return a context's named features; none if it has no names, or an encoder would refuse it."""
    try:
        return flatten_record(convert_to_dict(context)) if is_named(context) else {}
    except (TypeError, ValueError):
        return {}


def describe_preferences(replica: Replica, requests: Sequence[Arguments]) -> list[Segment]:
    """Return a segment of all requests, and those of the features that matter most."""
    deadline, choices = time.monotonic() + TIME_LIMIT_SECONDS, []
    columns: dict[str, dict[int, object]] = defaultdict(dict)
    for request in requests:
        with contextlib.suppress(TypeError, ValueError):  # it was meant for an earlier agent
            choices.append(replica.call_agent(functools.partial(_find_choice, request)))
            for name, value in read_features(request.context).items():
                columns[name][len(choices) - 1] = value
        if time.monotonic() > deadline:
            break
    if not choices:
        return []
    splits = [
        _split_choices(name, columns[name], choices)
        for name in list(columns)[:MAX_EXAMINED_FEATURES]
    ]
    gains = [_compute_gain(list(split.values())) for split in splits]
    groups = {"All requests": choices}
    for index in np.argsort(gains)[::-1][:MAX_LISTED_FEATURES]:
        if gains[index] > MIN_EXPLAINED_SHARE * _compute_dispersion(choices):
            groups |= splits[index]
    return [
        Segment(condition, len(group) / len(choices), *_summarize_choices(group))
        for condition, group in groups.items()
    ]


def _find_choice(request: Arguments, agent: ServedAgent) -> Choice:
    """Return the most probable action; for a slate, that of the first position."""
    if isinstance(agent, ContinuousAgent):
        return agent.best_action(request.context)
    probabilities = np.atleast_2d(agent.probabilities(*request))[0]
    index, available = int(probabilities.argmax()), probabilities[probabilities > 0]
    count = len(probabilities) if request.mask is None else request.mask.sum()
    if 1 < count == len(available) and np.ptp(available) < 1e-9:
        return NO_PREFERENCE
    ids = agent.labels if request.actions is None else parse_candidates(request.actions).ids
    return format_label(index if ids is None or ids[index] is None else ids[index])


def _split_choices(
    name: str, values: dict[int, object], choices: Sequence[Choice]
) -> dict[str, list[Choice]]:
    """Group `choices` by a feature's categories, or at its median."""
    numbers = [value for value in values.values() if isinstance(value, int | float)]
    median = statistics.median_low(numbers) if len(set(numbers)) > 2 else None
    groups: dict[str, list[Choice]] = defaultdict(list)
    for row, value in values.items():
        condition = f"is {format_label('missing' if value is None else value)}"
        if median is not None and isinstance(value, int | float):
            condition = f"{'≤' if value <= median else '>'} {median:,.6g}"
        groups[f"{format_label(name)} {condition}"].append(choices[row])
    largest = sorted(groups.items(), key=lambda item: -len(item[1]))[:MAX_LISTED_SEGMENTS]
    return {condition: group for condition, group in largest if len(group) >= MIN_SEGMENT_SIZE}


def _compute_gain(groups: list[list[Choice]]) -> float:
    pooled = [choice for group in groups for choice in group]
    return _compute_dispersion(pooled) - sum(map(_compute_dispersion, groups)) if groups else 0


def _compute_dispersion(choices: Sequence[Choice]) -> float:
    """Return how many choices differ from the most common, or their distance from the median."""
    if isinstance(choices[0], str):
        return len(choices) - max(Counter(choices).values())
    numbers = np.array(choices, np.float64)
    return float(np.abs(numbers - np.median(numbers)).sum())


def _summarize_choices(choices: Sequence[Choice]) -> tuple[str, float | None]:
    if not isinstance(choices[0], str):
        return format_number(float(np.median(np.array(choices, np.float64)))), None
    [(action, count)] = Counter(choices).most_common(1)
    return str(action), count / len(choices)
