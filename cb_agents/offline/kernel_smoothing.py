"""Kernel importance weights around a policy's continuous actions, and their bandwidth."""

import math
from typing import NamedTuple

import numpy as np

from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.offline.weights import compute_effective_sample_size, compute_weights
from cb_core.arrays import BoolArray, FloatArray

BANDWIDTH_RATIO = 2.0  # between successive candidates
MAX_BANDWIDTH_COUNT = 16
MIN_SAMPLE_SIZE = 24  # effective rows of the narrowest candidate
AGREEMENT_Z_SCORE = 2.5  # standard errors within which two kernels' estimates agree
Z_SCORE_STEP = 0.4  # added for each candidate between them, since narrow kernels are compared often
SIDE_Z_SCORE = 3.0  # standard errors from which the two sides of the actions have distinct rewards
MIN_SIDE_MASS = 0.25  # a side that the range truncates to less of the kernel has no own estimate
ROUNDING_TOLERANCE = 1e-9  # relative to the rewards, a smaller difference of estimates is 0


class BandwidthChoice(NamedTuple):
    """The result of Lepski's method.

    Attributes:
        support_bandwidth: the one at which a lack of support is the easiest to detect.
        has_distinct_sides: whether the rewards below and above the policy's actions differ.
    """

    bandwidth: float
    support_bandwidth: float
    has_distinct_sides: bool


class KernelSmoother:
    """Epanechnikov kernels, truncated to the log's range of actions and renormalized.

    Args:
        actions: the policy's action in each row.
        is_inside: False for the rows that get no weight.
    """

    def __init__(self, log: ContinuousLog, actions: FloatArray, is_inside: BoolArray) -> None:
        low, high = log.action_range
        centers = actions.clip(low, high)
        self._distances = np.where(is_inside, log.actions - centers, np.inf)
        self._side_lengths = np.array([centers - low, high - centers])
        self._log = log

    def compute_weights(self, bandwidth: float) -> FloatArray:
        """Return 3 × rows importance weights: two-sided, below the actions, and above them."""
        offsets = (self._distances / bandwidth).clip(-1, 1)
        kernel = compute_weights(0.75 * (1 - offsets**2), bandwidth * self._log.densities)
        lengths = np.minimum(self._side_lengths / bandwidth, 1)
        masses = 0.75 * lengths - 0.25 * lengths**3
        two_sided = kernel / masses.sum(axis=0)
        one_sided = kernel * [offsets < 0, offsets >= 0] / np.maximum(masses, MIN_SIDE_MASS)
        return np.vstack([two_sided, np.where(masses >= MIN_SIDE_MASS, one_sided, two_sided)])

    def select_bandwidth(
        self, residuals: FloatArray, max_bandwidth: float, fixed_bandwidth: float | None = None
    ) -> BandwidthChoice:
        """Return half of the widest bandwidth whose estimates agree with all narrower ones.

        The estimates are the mean weight, which shows where the logging policy's support ends, and
        the mean residual under each of the three kernels.
        """
        bandwidths, mean_weights, means = [], [], []
        widest = BANDWIDTH_RATIO * (fixed_bandwidth or max_bandwidth)
        for step in range(2 if fixed_bandwidth else MAX_BANDWIDTH_COUNT):
            weights = self.compute_weights(widest / BANDWIDTH_RATIO**step)
            if step > 1 and compute_effective_sample_size(weights[0]) < MIN_SAMPLE_SIZE:
                break
            bandwidths.append(widest / BANDWIDTH_RATIO**step)
            mean_weights.append(weights[:1])
            means.append(np.array([_compute_mean_terms(side, residuals) for side in weights]))
        tolerance = ROUNDING_TOLERANCE * np.abs(self._log.rewards).max()
        support_step = _find_first_agreement(mean_weights, 0.0)
        step = max(support_step, _find_first_agreement(means, tolerance))
        has_distinct_sides = any(
            _is_distinct(below, above, SIDE_Z_SCORE, tolerance) for _, below, above in means
        )
        return BandwidthChoice(
            bandwidths[step + 1], bandwidths[support_step + 1], has_distinct_sides
        )


def _compute_mean_terms(weights: FloatArray, values: FloatArray) -> FloatArray:
    """Return terms with the mean and the sampling error of the weighted mean of `values`."""
    if not weights.any():
        return np.zeros(len(values))
    mean = weights @ values / weights.sum()
    return mean + weights * (values - mean) / weights.mean()


def _find_first_agreement(estimates: list[FloatArray], tolerance: float) -> int:
    """Return the first index whose two-sided terms agree with its own others and all later ones."""
    for index, (terms, *_) in enumerate(estimates[:-2]):
        if not any(
            _is_distinct(terms, other, AGREEMENT_Z_SCORE + step * Z_SCORE_STEP, tolerance)
            for step, others in enumerate(estimates[index:])
            for other in others
        ):
            return index
    return len(estimates) - 2


def _is_distinct(first: FloatArray, second: FloatArray, z_score: float, tolerance: float) -> bool:
    differences = first - second
    standard_error = differences.std() / math.sqrt(len(differences))
    return bool(abs(differences.mean()) > z_score * standard_error + tolerance)
