"""A fixed-size table of independent Gaussian weights, whose prior variances are learned."""

import math

import numpy as np

from cb_agents.backend import State, jit, kernel, stored
from cb_core.arrays import Float32Array, FloatArray

TABLE_BITS = 20
SLOT_MASK = 2**TABLE_BITS - 1
KEY_MASK = 2**31 - 1  # keys and multipliers have 31 bits, so that no product overflows
PRECISION, WEIGHTED_SUM = 0, 1  # the columns of `WeightTable.evidence`
MAX_PRECISION = 1e4  # beyond it old evidence is discounted, so that a weight can follow drift
RETAINED_PRECISION = 1.0  # by `limit_evidence`
PRIOR_LEARNING_RATE = 0.5  # of AdaGrad on the logarithm of a prior variance
INITIAL_GRADIENT_SUM = 0.3  # damps AdaGrad's first steps
MAX_PRIOR_VARIANCE = 25.0  # on separable data a logistic model's would grow without bound
# A prior variance near 0 would stop learning, and so its own gradient. It stays above this fraction
# of its initial value, or above this absolute value if that is lower.
MIN_PRIOR_RATIO, MAX_PRIOR_FLOOR = 0.2, 0.25


@jit
def hash_key(key: int, multiplier: int) -> int:
    """Map a non-negative int64 to 31 bits by multiplicative hashing."""
    return ((key ^ (key >> 31)) & KEY_MASK) * multiplier & KEY_MASK


@jit
def compute_slot(key: int, multiplier: int) -> int:
    return hash_key(key, multiplier) >> (31 - TABLE_BITS)


class WeightTable(State):
    """Bayesian linear regression with a diagonal posterior, by assumed-density filtering.

    A slot stores the evidence about its weight without the prior, which is that of the weight's
    group. The groups' prior variances follow the gradient of the one-step-ahead likelihood.
    """

    evidence: Float32Array = stored("evidence")  # slots × (precision, precision · mean)
    prior_precisions: FloatArray = stored("prior_precisions")  # of each group
    squared_gradient_sums: FloatArray = stored("squared_gradients")

    def __init__(self, slot_count: int, prior_variances: FloatArray) -> None:
        group_count = len(prior_variances)
        self.evidence = np.zeros((slot_count, 2), np.float32)
        self.prior_precisions = 1 / prior_variances
        self.max_prior_precisions = 1 / np.minimum(
            MIN_PRIOR_RATIO * prior_variances, MAX_PRIOR_FLOOR
        )
        self.squared_gradient_sums = np.full(group_count, INITIAL_GRADIENT_SUM)
        self.gradients = np.zeros(group_count)
        self.is_pending = np.zeros(group_count, np.bool_)
        self.pending_groups = np.zeros(group_count, np.int64)  # those with a gradient to apply
        self.pending_count = np.zeros(1, np.int64)

    @kernel
    def get_posterior(self, slot: int, group: int) -> tuple[float, float]:
        """Return the mean and the variance of one weight."""
        variance = 1 / (self.prior_precisions[group] + self.evidence[slot, PRECISION])
        return variance * self.evidence[slot, WEIGHTED_SUM], variance

    @kernel
    def add_terms(
        self, first_slot: int, group: int, x: float, scores: FloatArray, variances: FloatArray
    ) -> None:
        """Add x · weight and its variance to each score, from consecutive slots."""
        evidence, prior_precision = self.evidence[first_slot:], self.prior_precisions[group]
        for i in range(len(scores)):
            scaled_variance = x / (prior_precision + evidence[i, PRECISION])
            scores[i] += scaled_variance * evidence[i, WEIGHTED_SUM]
            variances[i] += scaled_variance * x

    @kernel
    def update_weight(
        self, slot: int, group: int, x: float, error: float, total_variance: float
    ) -> None:
        """Update the weight of a feature whose value is `x`.

        Args:
            error: the target minus the predicted score.
            total_variance: the variance of the score plus that of the noise.
        """
        evidence = self.evidence
        mean, variance = self.get_posterior(slot, group)
        # The lower bound matters only where rounding cancels the difference.
        gain = x / max(total_variance - x * x * variance, 1e-9 * total_variance)
        precision = evidence[slot, PRECISION] + gain * x
        weighted_sum = evidence[slot, WEIGHTED_SUM] + gain * (x * mean + error)
        discount = MAX_PRECISION / precision if precision > MAX_PRECISION else 1.0
        evidence[slot, PRECISION] = discount * precision
        evidence[slot, WEIGHTED_SUM] = discount * weighted_sum
        self.gradients[group] += x * mean * variance * error / total_variance
        if not self.is_pending[group]:
            self.is_pending[group] = True
            self.pending_groups[self.pending_count[0]] = group
            self.pending_count[0] += 1

    @kernel
    def update_priors(self, gradient_scale: float) -> None:
        """Apply the gradients of the `update_weight` calls of one round."""
        for group in self.pending_groups[: self.pending_count[0]]:
            gradient = gradient_scale * self.gradients[group] * self.prior_precisions[group]
            self.squared_gradient_sums[group] += gradient * gradient
            step = PRIOR_LEARNING_RATE * gradient / math.sqrt(self.squared_gradient_sums[group])
            precision = self.prior_precisions[group] * math.exp(-step)
            precision = min(precision, self.max_prior_precisions[group])
            self.prior_precisions[group] = max(precision, 1 / MAX_PRIOR_VARIANCE)
            self.gradients[group], self.is_pending[group] = 0.0, False
        self.pending_count[0] = 0

    def limit_evidence(self) -> None:
        """Discount each weight's evidence to that of a few rounds."""
        precisions = np.maximum(self.evidence[:, PRECISION, None], RETAINED_PRECISION)
        self.evidence *= RETAINED_PRECISION / precisions

    def scale_weights(self, factor: float) -> None:
        self.evidence[:, WEIGHTED_SUM] *= factor

    def shift_weight(self, slot: int, group: int, shift: float) -> None:
        self.evidence[slot, WEIGHTED_SUM] += shift / self.get_posterior(slot, group)[1]
