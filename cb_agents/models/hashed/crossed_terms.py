"""The product of every context feature with every candidate feature, as hashed weights."""

import math
from typing import Self

import numpy as np

from cb_agents.backend import State, jit, kernel, stored
from cb_agents.models.hashed.novelty import NoveltyBudget
from cb_agents.models.hashed.sparse_scaler import SparseScaler, get_namespace
from cb_agents.models.hashed.weight_table import (
    PRECISION,
    SLOT_MASK,
    WeightTable,
    compute_slot,
    hash_key,
)
from cb_agents.models.standardizer import Standardizer
from cb_core.arrays import FloatArray, IntArray
from cb_core.features.hashing import NAMESPACE_COUNT
from cb_core.rounds import Round, RoundLayout

# The groups of one side's features. Each pair of groups has its own prior variance.
CONSTANT, LINEAR, ABSOLUTE, FINGERPRINT, FIRST_NAMESPACE = range(5)
GROUP_COUNT = FIRST_NAMESPACE + NAMESPACE_COUNT
CONTEXT_MULTIPLIER, CANDIDATE_MULTIPLIER = 0x4F1BBCDD, 0x3504F333  # 2^31 / φ and 2^31 · (√2 - 1)
FIRST_SPARSE_KEY = 2**30  # keeps the columns of a sparse matrix apart from the dense ones
MEAN_ABSOLUTE_Z_SCORE = math.sqrt(2 / math.pi)
INTERCEPT_SLOT = INTERCEPT_GROUP = 0
MIN_OPTIMISM = 0.25  # about a new candidate, on the unit scale; more if errors are larger
RESCALE_INTERVAL = 32  # rounds between updates of the feature scales

# Initial prior variances of the summed terms of a pair of groups.
INTERCEPT_VARIANCE = 4.0
MAIN_EFFECT_VARIANCE = 0.3
INTERACTION_VARIANCE = 0.05
NONLINEAR_VARIANCE_RATIO = 0.3  # for interactions with |z|


def create_prior_variances() -> FloatArray:
    """Return the initial prior variances, as context groups × candidate groups."""
    variances = np.full((GROUP_COUNT, GROUP_COUNT), INTERACTION_VARIANCE)
    variances[CONSTANT, :] = variances[:, CONSTANT] = MAIN_EFFECT_VARIANCE
    variances[CONSTANT, CONSTANT] = INTERCEPT_VARIANCE
    variances[ABSOLUTE, 1:] *= NONLINEAR_VARIANCE_RATIO
    variances[1:, ABSOLUTE] *= NONLINEAR_VARIANCE_RATIO
    return variances


@jit
def get_sparse_features(round: Round, action: int) -> tuple[IntArray, FloatArray]:
    offsets = round.candidate_offsets
    start, stop = (offsets[action], offsets[action + 1]) if len(offsets) else (0, 0)
    return round.candidate_indices[start:stop], round.candidate_values[start:stop]


@jit
def hash_features(dense: FloatArray, indices: IntArray, values: FloatArray) -> int:
    """Hash the non-zero features to 31 bits, so that appending columns changes no hash."""
    fingerprint = 0
    for j in range(len(dense) + len(indices)):
        index, value = (
            (j, dense[j]) if j < len(dense) else (indices[j - len(dense)], values[j - len(dense)])
        )
        if value != 0:
            mantissa, exponent = math.frexp(abs(value))
            bits = int(mantissa * 2**53) + 2 * exponent + (value < 0)
            fingerprint = hash_key(fingerprint << 16 ^ index, CONTEXT_MULTIPLIER)
            fingerprint = hash_key(fingerprint << 16 ^ bits, CANDIDATE_MULTIPLIER)
    return fingerprint


class FeatureBasis(State):
    """The features of a context or of a candidate, on one scale.

    `values` has a constant, the standard score z of each dense feature and, if `is_nonlinear`,
    each centered |z|.
    """

    scaler: Standardizer = stored("scaler")
    sparse_scaler: SparseScaler = stored("sparse_scaler")

    def __init__(self, feature_count: int, is_nonlinear: bool, multiplier: int) -> None:
        self.scaler, self.sparse_scaler = Standardizer(feature_count), SparseScaler()
        self.multiplier = multiplier
        groups = [LINEAR, ABSOLUTE] if is_nonlinear else [LINEAR]
        keys = [2 * column + group for group in groups for column in range(feature_count)]
        self.groups = np.array([CONSTANT, *np.repeat(groups, feature_count)], np.int64)
        self.slots = np.array([compute_slot(key, multiplier) for key in [0, *keys]], np.int64)
        self.values = np.ones(len(self.slots))
        self.squared_norms = np.ones(GROUP_COUNT)  # of each group, approximately
        self.squared_norms[groups] = max(feature_count, 1)

    @kernel
    def set_features(self, dense: FloatArray) -> None:
        count = len(dense)
        z_scores, absolute_scores = self.values[1 : 1 + count], self.values[1 + count :]
        self.scaler.standardize_features(dense, z_scores)
        for j in range(len(absolute_scores)):
            has_varied = self.scaler.scales[j] > 0
            absolute_scores[j] = has_varied * (abs(z_scores[j]) - MEAN_ABSOLUTE_Z_SCORE)

    @kernel
    def add_sample(self, dense: FloatArray, indices: IntArray, values: FloatArray) -> None:
        self.scaler.add_sample(dense)
        count = int(self.scaler.sample_count)
        if count < RESCALE_INTERVAL or count % RESCALE_INTERVAL == 0:
            self.scaler.update_scales()
        self.sparse_scaler.add_sample(indices, values)

    @kernel
    def describe_sparse_feature(self, index: int, value: float) -> tuple[int, int, float]:
        """Return the slot, the group and the scaled value."""
        return (
            compute_slot(index ^ FIRST_SPARSE_KEY, self.multiplier),
            FIRST_NAMESPACE + get_namespace(index),
            self.sparse_scaler.scale_value(index, value),
        )


class CrossedTerms(State):
    """A score with shared weights, context × candidate interactions and a term for each id.

    Both sides have a constant feature, so their products include the intercept and the main
    effects. The slot of a product is the sum of its factors' slots; no product is materialized.

    If `is_nonlinear`, a candidate also has a weight for its exact feature vector, so that one
    that recurs without an id is recognized.
    """

    table: WeightTable = stored("table")
    context: FeatureBasis = stored("context")
    candidate: FeatureBasis = stored("candidate")
    novelty: NoveltyBudget = stored("novelty")

    def __init__(
        self, layout: RoundLayout, prior_variances: FloatArray, is_nonlinear: bool = False
    ) -> None:
        self.is_nonlinear, self.novelty = is_nonlinear, NoveltyBudget()
        self.context = FeatureBasis(layout.feature_count, is_nonlinear, CONTEXT_MULTIPLIER)
        self.candidate = FeatureBasis(
            layout.candidate_feature_count, is_nonlinear, CANDIDATE_MULTIPLIER
        )
        self.table = WeightTable(SLOT_MASK + 1, prior_variances.ravel() / self._get_squared_norms())
        # The posterior of the coefficient of each of `candidate.values`, given the context.
        self.coefficient_means, self.coefficient_variances = np.zeros(
            (2, len(self.candidate.values))
        )

    def _get_squared_norms(self) -> FloatArray:
        """Return the number of weights among which each group's prior variance is divided."""
        return np.outer(self.context.squared_norms, self.candidate.squared_norms).ravel()

    def copy_from(self, source: Self) -> None:
        super().copy_from(source)
        self.table.prior_precisions *= self._get_squared_norms() / source._get_squared_norms()

    @kernel
    def set_context(self, round: Round) -> None:
        self.context.set_features(round.context)
        slots, groups = self.candidate.slots, self.candidate.groups
        for j in range(len(slots)):
            mean, variance = self.compute_coefficient(round, slots[j], groups[j])
            self.coefficient_means[j], self.coefficient_variances[j] = mean, variance

    @kernel
    def compute_coefficient(self, round: Round, slot: int, group: int) -> tuple[float, float]:
        """Sum the weights of one candidate feature over the context's features."""
        context, table = self.context, self.table
        mean_sum = variance_sum = 0.0
        for i in range(len(context.values) + len(round.context_indices)):
            context_slot, context_group, x = self.get_context_feature(round, i)
            mean, variance = table.get_posterior(
                (context_slot + slot) & SLOT_MASK, context_group * GROUP_COUNT + group
            )
            mean_sum, variance_sum = mean_sum + x * mean, variance_sum + x * x * variance
        return mean_sum, variance_sum

    @kernel
    def get_context_feature(self, round: Round, i: int) -> tuple[int, int, float]:
        context = self.context
        if i < len(context.values):
            return context.slots[i], context.groups[i], context.values[i]
        i -= len(context.values)
        return context.describe_sparse_feature(round.context_indices[i], round.context_values[i])

    @kernel
    def predict_score(self, round: Round, action: int) -> tuple[float, float]:
        """Return the mean and the variance of a score, after `set_context`.

        The variance omits `get_shared_variance`, which does not distinguish the candidates.
        """
        self.candidate.set_features(round.candidate_features[action])
        x, means, variances = (
            self.candidate.values,
            self.coefficient_means,
            self.coefficient_variances,
        )
        mean_sum, variance_sum = means[0], 0.0
        for j in range(1, len(x)):
            mean_sum += x[j] * means[j]
            variance_sum += x[j] * x[j] * variances[j]
        indices, values = get_sparse_features(round, action)
        for j in range(len(indices)):
            slot, group, value = self.candidate.describe_sparse_feature(indices[j], values[j])
            mean, variance = self.compute_coefficient(round, slot, group)
            mean_sum += value * mean
            variance_sum += value * value * variance
        if self.has_fingerprint(round, action):
            slot = self.compute_fingerprint_slot(round, action)
            mean, variance = self.table.get_posterior(slot, FINGERPRINT)
            mean_sum, variance_sum = mean_sum + mean, variance_sum + variance
        return mean_sum, variance_sum

    @kernel
    def get_shared_variance(self) -> float:
        """Return the variance of the intercept and the context's main effects."""
        return self.coefficient_variances[0]

    @kernel
    def get_evidence(self, index: int) -> float:
        """Return the precision that data have added to a sparse candidate feature's main effect."""
        slot = self.candidate.describe_sparse_feature(index, 1.0)[0]
        return self.table.evidence[slot, PRECISION]

    @kernel
    def compute_optimism(self, round: Round, action: int, squared_error: float) -> float:
        """Return what to add to the mean reward of a candidate with a new id or category."""
        optimism = 0.0
        for index in get_sparse_features(round, action)[0]:
            optimism = max(optimism, self.novelty.compute_optimism(index, self.get_evidence(index)))
        return optimism * max(math.sqrt(squared_error), MIN_OPTIMISM)

    @kernel
    def has_fingerprint(self, round: Round, action: int) -> bool:
        """A candidate whose only feature is an id or a category needs none."""
        indices, _ = get_sparse_features(round, action)
        return self.is_nonlinear and round.candidate_features.shape[1] + len(indices) > 1

    @kernel
    def compute_fingerprint_slot(self, round: Round, action: int) -> int:
        indices, values = get_sparse_features(round, action)
        fingerprint = hash_features(round.candidate_features[action], indices, values)
        return compute_slot(fingerprint, CONTEXT_MULTIPLIER)

    @kernel
    def add_sample(self, round: Round, action: int) -> None:
        """Update the features' scales, and then call `set_context`."""
        indices, values = get_sparse_features(round, action)
        for index in indices:
            self.novelty.add_play(index, self.get_evidence(index))
        self.candidate.add_sample(round.candidate_features[action], indices, values)
        self.context.add_sample(round.context, round.context_indices, round.context_values)
        self.set_context(round)

    @kernel
    def update_weights(self, round: Round, action: int, error: float, variance: float) -> None:
        """Call `WeightTable.update_weight` for each term, after `predict_score` of this action."""
        candidate = self.candidate
        for j in range(len(candidate.values)):
            slot, group, value = candidate.slots[j], candidate.groups[j], candidate.values[j]
            self.update_coefficient(round, slot, group, value, error, variance)
        indices, values = get_sparse_features(round, action)
        for j in range(len(indices)):
            slot, group, value = candidate.describe_sparse_feature(indices[j], values[j])
            self.update_coefficient(round, slot, group, value, error, variance)
        if self.has_fingerprint(round, action):
            slot = self.compute_fingerprint_slot(round, action)
            self.table.update_weight(slot, FINGERPRINT, 1.0, error, variance)

    @kernel
    def update_coefficient(
        self, round: Round, slot: int, group: int, value: float, error: float, variance: float
    ) -> None:
        for i in range(len(self.context.values) + len(round.context_indices)):
            context_slot, context_group, x = self.get_context_feature(round, i)
            self.table.update_weight(
                (context_slot + slot) & SLOT_MASK,
                context_group * GROUP_COUNT + group,
                x * value,
                error,
                variance,
            )
