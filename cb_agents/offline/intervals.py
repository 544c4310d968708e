"""95% confidence intervals for means of importance-weighted terms, which are far from normal.

Intervals are given as margins: the distances from the mean down and up to the two ends.
"""

import math
from typing import NamedTuple

import numpy as np

from cb_agents.logs.digests import Digests
from cb_agents.offline.grouping import merge_clusters
from cb_core.arrays import FloatArray, IntArray

Z_SCORE = 1.96
RULE_OF_THREE = 3.0  # an outcome that n rows never show has a probability below 3 / n
TAIL_ALLOWANCE = 1.5  # calibrated by simulation, on lognormal and Pareto rewards
MIN_TAIL_COUNT = 3  # of the largest residuals, from which a tail index is estimated
ROUNDING_TOLERANCE = 1e-9  # relative to the reward range, a smaller residual counts as 0


def compute_margins(terms: FloatArray) -> FloatArray:
    """Return the margins of the score interval, which shifts with the skewness as Wilson's does.

    Its quantile is Student's, with fewer degrees of freedom where a few terms carry the variance.
    """
    from scipy.special import stdtrit

    count, deviations = len(terms), terms - terms.mean()
    scale = float(np.abs(deviations).max())
    if scale == 0:
        return np.zeros(2)
    deviations /= scale
    squares = deviations * deviations
    second, third, fourth = squares.sum(), squares @ deviations, squares @ squares
    standard_error = scale * math.sqrt(second / (count * (count - 1)))
    dominant_count = second**2 / fourth  # how many terms carry the variance
    quantile = float(stdtrit(min(count - 1, 3 * dominant_count + 6), 0.975))
    shift = Z_SCORE**2 / 2 * scale * third / (count * second)
    half_width = max(quantile * standard_error, math.hypot(Z_SCORE * standard_error, shift))
    # The skewness of a single outlier is no reason to shorten the opposite side.
    shifts = np.array([-shift, shift])
    return half_width + np.where(shifts < 0, 1 - 1 / dominant_count, 1) * shifts


def estimate_residual_sizes(residuals: FloatArray, limits: FloatArray) -> FloatArray:
    """Return the size-weighted mean magnitudes of the negative and of the positive residuals.

    Args:
        limits: the two magnitudes to assume if there is no residual of that sign.
    """
    sizes = limits.copy()
    for side, signed in enumerate([-residuals, residuals]):
        magnitudes = signed[signed > ROUNDING_TOLERANCE * limits.sum()]
        if len(magnitudes):
            sizes[side] = np.average(magnitudes, weights=magnitudes)
    return sizes


class ResidualTails(NamedTuple):
    """Pareto tails of the negative and of the positive residuals, by Hill's (1975) estimator."""

    indices: FloatArray  # near 0 for a bounded or light tail; from 1, the mean would not exist
    scales: FloatArray  # the largest of n residuals is about scale × n^index

    @classmethod
    def fit(cls, residuals: FloatArray) -> "ResidualTails":
        indices, scales = np.zeros((2, 2))
        for side, signed in enumerate([-residuals, residuals]):
            magnitudes = signed[signed > 0]
            count = min(math.isqrt(len(residuals)), len(magnitudes) // 2)
            if count >= MIN_TAIL_COUNT:
                largest = np.partition(magnitudes, -count - 1)[-count - 1 :]
                indices[side] = min(np.log(largest[1:] / largest[0]).mean(), 1)
                scales[side] = largest[0] * (count / len(residuals)) ** indices[side]
        return cls(indices, scales)

    def compute_unseen_sums(self, count: float) -> FloatArray:
        """Return how much of the sum of `count` residuals may lie in values that were not drawn."""
        return TAIL_ALLOWANCE * self.indices**2 * self.scales * count**self.indices


class WeightMoments(NamedTuple):
    """Sums over signed weights w and residuals e. Each array is for w > 0 and for w < 0."""

    sums: FloatArray  # Σ |w|
    squares: FloatArray  # Σ w²
    residual_sums: FloatArray  # Σ |w| e²
    residual_squares: FloatArray  # Σ w² e²
    maxima: FloatArray  # max |w|

    @classmethod
    def measure(
        cls, weights: FloatArray, residuals: FloatArray, row_weights: FloatArray | None = None
    ) -> "WeightMoments":
        """A row with the weight u counts as u rows, whose residuals have u times the variance."""
        parts = np.array([weights, -weights]).clip(0)
        counted, errors = parts, residuals * residuals
        if row_weights is not None:
            counted, errors = parts * row_weights, errors * row_weights
        squares = counted * parts
        return cls(counted.sum(1), squares.sum(1), counted @ errors, squares @ errors, parts.max(1))

    def merge(self, other: "WeightMoments") -> "WeightMoments":
        sums = map(np.add, self[:-1], other[:-1])
        return WeightMoments._make([*sums, np.maximum(self.maxima, other.maxima)])

    def widen_margins(
        self, margins: FloatArray, residual_sizes: FloatArray, tails: ResidualTails, count: float
    ) -> FloatArray:
        """Widen the `margins` of a mean over `count` rows for rare weights and rare residuals."""
        if not self.squares.any():
            return margins
        # The rows with the largest weights may agree by chance: allow them the others' variance.
        pooled = self.residual_sums.sum() / self.sums.sum()
        added_variance = (
            max(pooled * self.squares.sum() - self.residual_squares.sum(), 0) / count**2
        )
        sizes = np.array([residual_sizes, residual_sizes[::-1]])  # sign of the weight × margin
        row_shares = self.squares / np.where(self.sums > 0, self.sums, 1) / count
        one_row_effects = (sizes.T * (self.maxima / (count + self.maxima))).max(axis=1)
        unseen_effects = RULE_OF_THREE * (sizes.T * row_shares).max(axis=1)
        margins = np.sqrt(margins**2 + Z_SCORE**2 * added_variance + one_row_effects**2)
        # A sample that lacks the tail has a low mean and a low variance at once.
        unseen_sums = tails.compute_unseen_sums(count)
        tail_effects = row_shares[0] * unseen_sums + row_shares[1] * unseen_sums[::-1]
        return np.maximum(margins + tail_effects, unseen_effects)


def compute_weighted_margins(
    terms: FloatArray,
    weights: FloatArray,
    residuals: FloatArray,
    residual_sizes: FloatArray,
    clusters: Digests | IntArray | None = None,
    row_weights: FloatArray | None = None,
) -> FloatArray:
    """Return `compute_margins`, widened for the variation that few large weights fail to show.

    Args:
        terms: one for each row.
        weights: the factor of each residual in its term; signed, for a difference of policies. A
            row may have several, one row after another.
        residual_sizes: from `estimate_residual_sizes`.
        clusters, row_weights: those of the log.
    """
    margins = compute_margins(merge_clusters(terms, clusters, row_weights))
    count = len(terms) if row_weights is None else row_weights.sum()
    if row_weights is not None:
        row_weights = row_weights.repeat(len(weights) // len(terms))
    moments = WeightMoments.measure(weights, residuals, row_weights)
    return moments.widen_margins(margins, residual_sizes, ResidualTails.fit(residuals), count)
