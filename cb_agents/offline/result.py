"""The result of off-policy evaluation."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from numpy.typing import ArrayLike

from cb_core.arrays import FloatArray
from cb_core.validation import format_value, validate_finite_array


class Estimate(NamedTuple):
    """A policy's mean reward per round, or its lift over a baseline, with a 95% interval.

    If the log does not support an estimate, `value` is NaN, `reliable` is False, the interval
    allows for any reward in the unsupported rounds, and `note` gives the reason.

    Args:
        value: the estimate.
        low, high: the ends of the confidence interval.
        method: the estimator.
        effective_sample_size: (Σ w)² / Σ w² of the importance weights w.
        mean_weight: their mean, which is near 1 if the log supports the policy.
        note: what limits the estimate, if anything does.
    """

    value: float
    low: float
    high: float
    method: str
    effective_sample_size: float
    mean_weight: float
    note: str = ""

    @property
    def reliable(self) -> bool:
        """Whether the log supports an estimate."""
        return not math.isnan(self.value)

    def __repr__(self) -> str:
        value = f"{self.value:.4g}" if self.reliable else "no estimate"
        note = f"; {self.note}" if self.note else ""
        return (
            f"{value}, from {self.low:.4g} to {self.high:.4g} ({self.method}, effective sample "
            f"size {self.effective_sample_size:,.0f}){note}"
        )


def join_notes(notes: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))


def validate_reward_range(
    reward_range: ArrayLike | None, rewards: FloatArray, anytime: bool
) -> tuple[float, float]:
    """Return `reward_range`; by default (0, 1) if that contains `rewards`, else their range."""
    lowest, highest = float(rewards.min()), float(rewards.max())
    if reward_range is None:
        if lowest >= 0 and highest <= 1:
            return 0.0, 1.0
        if anytime:
            raise ValueError(
                f"anytime=True needs reward_range=(low, high), fixed in advance, for rewards "
                f"outside [0, 1]; the logged ones run from {lowest:g} to {highest:g}"
            )
        return lowest, highest
    ends = validate_finite_array("reward_range", reward_range, 1)
    if len(ends) != 2 or not ends[0] <= lowest <= highest <= ends[1] or ends[0] == ends[1]:
        raise ValueError(
            f"reward_range must be (low, high) with low < high and contain the logged rewards, "
            f"{lowest:g} to {highest:g}, not {format_value(reward_range)}"
        )
    return float(ends[0]), float(ends[1])
