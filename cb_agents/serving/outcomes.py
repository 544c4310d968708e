"""The reward of one decision, and the aggregation of several reports of it."""

import operator
from collections.abc import Callable

Outcome = float | list[float | None]  # a list has a reward for each position; None if unseen

AGGREGATIONS: dict[str, Callable[[float, float], float]] = {
    "first": lambda previous, reward: previous,
    "last": lambda previous, reward: reward,
    "sum": operator.add,
    "max": max,
}


def compute_total(outcome: Outcome) -> float:
    return float(sum(filter(None, outcome))) if isinstance(outcome, list) else outcome


def aggregate_outcomes(aggregation: str, previous: Outcome, outcome: Outcome) -> Outcome:
    """Combine two lists position by position, and anything else as totals.

    >>> aggregate_outcomes("sum", [1.0, None, None], [1.0, 0.0, None])
    [2.0, 0.0, None]
    """
    combine = AGGREGATIONS[aggregation]
    if not (isinstance(previous, list) and isinstance(outcome, list)):
        return combine(compute_total(previous), compute_total(outcome))
    return [
        second if first is None else first if second is None else combine(first, second)
        for first, second in zip(previous, outcome, strict=True)
    ]


def clip_outcome(outcome: Outcome, low: float, high: float) -> Outcome:
    if isinstance(outcome, list):
        return [None if reward is None else min(max(reward, low), high) for reward in outcome]
    return min(max(outcome, low), high)
