"""Gaussian-process regression on a bounded number of recent points, one for each action."""

import math
from collections.abc import Mapping

import numpy as np

from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import (
    add_scaled,
    compute_dot,
    compute_exp,
    compute_squared_distance,
    copy_vector,
    fill_vector,
)
from cb_agents.models.dispatch import DenseModel
from cb_agents.models.ridge_state import get_row_offset, multiply_unit_lower
from cb_agents.models.standardizer import Standardizer
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, IntArray
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import (
    check_array_size,
    check_index_range,
    validate_integer,
    validate_number_in_range,
    validate_positive_number,
)

PRIOR_MEAN = 0.5
PRUNING_MARGIN = 1e-9  # keeps tied actions from being pruned


class KernelState(State):
    """Stores (K + noise)⁻¹ as Uᵀ·D·U, which gains a row with each point.

    Attributes:
        ucb_alpha: if the rule plays only the highest mean + α·deviation, that α. The variance of
            an action that cannot have the highest score is then not computed.
    """

    scaler: Standardizer = stored("scaler")
    action_counts: FloatArray = stored("action_counts")
    sizes: IntArray = stored("sizes")  # points by action
    points: FloatArray = stored("points")  # actions × budget × features, oldest first
    targets: FloatArray = stored("targets")  # actions × budget
    sample_weights: FloatArray = stored("sample_weights")  # actions × budget
    feature_weights: FloatArray = stored("feature_weights")  # actions × features
    unit_lower_factors: FloatArray = stored("factors")  # actions × packed U
    diagonals: FloatArray = stored("diagonals")  # actions × D
    dual_coefficients: FloatArray = stored("dual_coefficients")  # (K + noise)⁻¹ times the targets

    def __init__(self, layout: RoundLayout, noise: float, length_scale: float, budget: int) -> None:
        action_count, feature_count = layout.action_count, layout.feature_count
        check_array_size(
            "the kernel model",
            action_count,
            budget,
            budget // 2 + feature_count,
            hint="lower budget",
        )
        self.noise, self.length_scale, self.ucb_alpha = noise, length_scale, -1.0
        self.scaler, self.action_counts = Standardizer(feature_count), np.zeros(action_count)
        self.sizes = np.zeros(action_count, np.int64)
        self.points = np.zeros((action_count, budget, feature_count))
        self.feature_weights = np.zeros((action_count, feature_count))
        self.unit_lower_factors = np.zeros((action_count, get_row_offset(budget)))
        self.targets, self.diagonals, self.dual_coefficients = np.zeros((3, action_count, budget))
        self.sample_weights = np.ones((action_count, budget))
        self.similarities, self.projection = np.zeros((action_count, budget)), np.zeros(budget)

    @kernel
    def predict(self, round: Round, means: FloatArray, deviations: FloatArray) -> None:
        actions, alpha, best_score = round.actions, self.ucb_alpha, -np.inf
        for i in range(len(means)):
            means[i] = PRIOR_MEAN + self.predict_target(actions[i], round.context)
        log_round_count = math.log1p(self.scaler.sample_count)
        for i in range(len(deviations)):
            deviations[i] = log_round_count / (1 + self.action_counts[actions[i]])
            best_score = max(best_score, means[i] + alpha * deviations[i])
        for i in range(len(deviations)):  # no posterior variance exceeds 1
            if alpha < 0 or means[i] + alpha * (deviations[i] + 1) >= best_score - PRUNING_MARGIN:
                deviations[i] += math.sqrt(self.predict_variance(actions[i]))
                best_score = max(best_score, means[i] + alpha * deviations[i])

    @kernel
    def update(self, round: Round, action: int, reward: float, weight: float) -> bool:
        """Store a point. The factorization is rebuilt under the current feature scales when the
        points have doubled, and when a full budget evicts their older half."""
        self.action_counts[action] += weight
        self.scaler.add_sample(round.context)
        size, points = self.sizes[action], self.points[action]
        targets, sample_weights = self.targets[action], self.sample_weights[action]
        evicted_count = size // 2 if size == len(points) else 0
        size -= evicted_count
        for i in range(size if evicted_count else 0):
            copy_vector(points[i], points[i + evicted_count])
            targets[i] = targets[i + evicted_count]
            sample_weights[i] = sample_weights[i + evicted_count]
        copy_vector(points[size], round.context)
        targets[size], sample_weights[size] = reward - PRIOR_MEAN, weight
        if evicted_count or size & (size - 1) == 0:
            self.scaler.update_scales()
            scales = self.scaler.scales
            for j in range(len(scales)):
                self.feature_weights[action, j] = (scales[j] / self.length_scale) ** 2 / len(scales)
            self.sizes[action] = 0
        while self.sizes[action] <= size:
            self.extend_factorization(action)
        return False

    @kernel
    def predict_target(self, action: int, context: FloatArray) -> float:
        similarities = self.similarities[action, : self.sizes[action]]
        points, feature_weights = self.points[action], self.feature_weights[action]
        for i in range(len(similarities)):
            similarities[i] = compute_squared_distance(context, points[i], feature_weights)
        for i in range(len(similarities)):
            similarities[i] = compute_exp(-math.sqrt(similarities[i]))
        return compute_dot(similarities, self.dual_coefficients[action])

    @kernel
    def predict_variance(self, action: int) -> float:
        """At the context of this action's last `predict_target`."""
        similarities, projection = self.similarities[action, : self.sizes[action]], self.projection
        multiply_unit_lower(self.unit_lower_factors[action], similarities, projection)
        diagonal, explained_variance = self.diagonals[action], 0.0
        for i in range(len(similarities)):
            explained_variance += diagonal[i] * projection[i] * projection[i]
        return max(1 - explained_variance, 0.0)

    @kernel
    def extend_factorization(self, action: int) -> None:
        n, diagonal = self.sizes[action], self.diagonals[action]
        factor, dual_coefficients = self.unit_lower_factors[action], self.dual_coefficients[action]
        error = self.targets[action, n] - self.predict_target(action, self.points[action, n])
        noise = self.noise / self.sample_weights[action, n]
        diagonal[n] = 1 / (self.predict_variance(action) + noise)
        row = factor[get_row_offset(n) : get_row_offset(n + 1)]
        fill_vector(row, 0.0)
        for i in range(n):
            row[i] = -diagonal[i] * self.projection[i]
            add_scaled(row, row[i], factor[get_row_offset(i) : get_row_offset(i + 1)])
        dual_coefficients[n] = error * diagonal[n]
        add_scaled(dual_coefficients, error * diagonal[n], row)
        self.sizes[action] = n + 1

    def rescale_rewards(self, slope: float, offset: float) -> None:
        self.targets[:] = slope * (self.targets + PRIOR_MEAN) + offset - PRIOR_MEAN
        for action, size in enumerate(self.sizes):
            factor, packed = np.eye(size), self.unit_lower_factors[action, : get_row_offset(size)]
            factor[np.tri(size, k=-1, dtype=bool)] = packed
            projection = self.diagonals[action, :size] * (factor @ self.targets[action, :size])
            self.dual_coefficients[action, :size] = projection @ factor

    def set_state(self, values: Mapping[str, object]) -> None:
        super().set_state(values)
        check_index_range("sizes", self.sizes, len(self.projection) + 1)


@register_class("kernel-model")
class Kernel(DenseModel):
    """A Gaussian process for each action, on a budget of recent points.

    The kernel is exp(-|x - y| / (`length_scale`·√d)) on standardized features, and the prior mean
    is the middle of the reward range. For an action played n times in t rounds, the standard
    deviation includes ln(1 + t)/(1 + n), so that a few low rewards cannot exclude it permanently.

    Args:
        noise: the variance of a reward, relative to the kernel's.
        budget: the maximum number of points of an action. When it is full, the older half goes.
    """

    has_deviations = True

    def __init__(self, noise: float = 0.2, length_scale: float = 1.5, budget: int = 500) -> None:
        self.noise = validate_number_in_range("noise", noise, 1e-8)
        self.length_scale = validate_positive_number("length_scale", length_scale)
        self.budget = validate_integer("budget", budget, minimum=2)

    def create_dense_state(self, layout: RoundLayout) -> KernelState:
        return KernelState(layout, self.noise, self.length_scale, self.budget)
