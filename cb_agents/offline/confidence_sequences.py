"""An anytime-valid interval, by betting on importance-weighted rewards.

It follows Waudby-Smith, Wu, Ramdas, Karampatziakis and Mineiro (2022), "Anytime-valid off-policy
inference for contextual bandits", with a mixture of constant bets, whose wealth does not depend on
the order of the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from cb_core.arrays import FloatArray

ERROR_PROBABILITY = 0.025  # of each bound, at any length of the log
BET_FRACTIONS = 0.75 * 0.5 ** np.arange(14)  # of the wealth; the smaller suit longer logs
MIN_RELATIVE_BOUND = 1e-12  # a lower bound below this fraction of the mean is reported as 0
HISTOGRAM_BITS = 14  # of an outcome's mantissa; rounding down keeps a lower bound valid


class Histogram(NamedTuple):
    """Non-negative outcomes, rounded so that their number is bounded, and their counts."""

    values: FloatArray
    counts: FloatArray

    @classmethod
    def create(cls, outcomes: FloatArray, counts: FloatArray | None = None) -> "Histogram":
        mantissas, exponents = np.frexp(outcomes)
        rounded = np.ldexp(np.floor(mantissas * 2**HISTOGRAM_BITS), exponents - HISTOGRAM_BITS)
        values, codes = np.unique(rounded, return_inverse=True)
        return cls(values, np.bincount(codes, counts).astype(np.float64))

    def merge(self, other: "Histogram") -> "Histogram":
        return self.create(*map(np.append, self, other))

    def discount_counts(self, variance: float) -> "Histogram":
        """Return at most as many independent outcomes as would give their mean this `variance`."""
        total = self.counts.sum()
        spread = self.counts @ (self.values - self.counts @ self.values / total) ** 2 / total
        if spread == 0 or spread >= variance * total:
            return self
        return Histogram(self.values, self.counts * spread / (variance * total))


def compute_lower_bound(outcomes: Histogram) -> float:
    """Return a lower bound on the mean of `outcomes` that holds at all times."""
    from scipy.optimize import brentq
    from scipy.special import logsumexp

    mean = float(np.average(outcomes.values, weights=outcomes.counts))
    if mean == 0:
        return 0.0
    ratios, counts = outcomes.values / mean, outcomes.counts

    def compute_log_wealth_excess(bound: float) -> float:
        """By Ville's inequality, the wealth exceeds its threshold only for a bound too low."""
        log_wealths = [counts @ np.log1p(bet * (ratios / bound - 1)) for bet in BET_FRACTIONS]
        return float(logsumexp(log_wealths)) + math.log(ERROR_PROBABILITY / len(BET_FRACTIONS))

    if compute_log_wealth_excess(MIN_RELATIVE_BOUND) <= 0:
        return 0.0
    return mean * brentq(compute_log_wealth_excess, MIN_RELATIVE_BOUND, 1)


def compute_outcomes(
    rewards: FloatArray, weights: FloatArray, baseline_weights: FloatArray | None = None
) -> list[FloatArray]:
    """Return the outcomes whose means bound a policy's value or lift from below and from above.

    Args:
        rewards: in [0, 1].
    """
    others, losses = 0.0 if baseline_weights is None else baseline_weights, 1 - rewards
    return [weights * rewards + others * losses, weights * losses + others * rewards]


def compute_bounds(outcomes: list[Histogram], is_lift: bool) -> tuple[float, float]:
    """Return the interval, from the histograms of `compute_outcomes`."""
    return compute_lower_bound(outcomes[0]) - is_lift, 1 - compute_lower_bound(outcomes[1])


def compute_anytime_interval(
    rewards: FloatArray, weights: FloatArray, baseline_weights: FloatArray | None = None
) -> tuple[float, float]:
    """Return bounds on a policy's mean of `rewards` in [0, 1], or on its lift over a baseline."""
    outcomes = compute_outcomes(rewards, weights, baseline_weights)
    return compute_bounds(list(map(Histogram.create, outcomes)), baseline_weights is not None)
