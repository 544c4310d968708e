"""A softmax classifier that adds a step function of each feature to another classifier's scores."""

import math
from typing import Self

import numpy as np

from cb_agents.backend import State, noinline_kernel, stored, variable
from cb_agents.backend.arithmetic import add_scaled, exponentiate_scores, normalize_weights
from cb_agents.models.standardizer import MAX_Z_SCORE
from cb_core.arrays import Float32Array, FloatArray

# Values near the mean have no bin, since a diagonal posterior mishandles always-active features.
MIN_Z_SCORE, BINS_PER_DEVIATION = 0.6, 3.0
BINS_PER_FEATURE = 2 * (int((MAX_Z_SCORE - MIN_Z_SCORE) * BINS_PER_DEVIATION) + 1)
MAX_WEIGHT_COUNT = 2**22  # beyond it, bins share weights
PRIOR_VARIANCE = 0.5
BASE_EXPONENT, MIN_BASE_PROBABILITY = 0.4, 1e-6  # temper the other classifier's probabilities
MIN_GRADIENT = 0.01  # a class with a smaller one is not updated


class AdditiveClassifier(State):
    """Each weight has an independent Gaussian posterior, updated by one Newton step a round."""

    weights: Float32Array = stored("weights")  # bins × classes
    variances: Float32Array = stored("variances")
    active_count: int = variable()  # of the bins of the last prediction

    def __init__(self, class_count: int, width: int) -> None:
        shape = min(BINS_PER_FEATURE * width, MAX_WEIGHT_COUNT // class_count + 1), class_count
        self.weights = np.zeros(shape, np.float32)
        self.variances = np.full(shape, PRIOR_VARIANCE, np.float32)
        self.active_bins, self.active_count = np.zeros(width, np.int64), 0

    @noinline_kernel
    def predict_posterior(self, z: FloatArray, base: FloatArray, posterior: FloatArray) -> None:
        for label in range(len(base)):
            posterior[label] = BASE_EXPONENT * math.log(base[label] + MIN_BASE_PROBABILITY)
        count = 0
        for j in range(len(z)):
            if abs(z[j]) > MIN_Z_SCORE:
                level = 2 * int((abs(z[j]) - MIN_Z_SCORE) * BINS_PER_DEVIATION) + (z[j] > 0)
                index = (j * BINS_PER_FEATURE + level) % len(self.weights)
                add_scaled(posterior, 1.0, self.weights[index, : len(posterior)])
                self.active_bins[count] = index
                count += 1
        self.active_count = count
        exponentiate_scores(posterior)
        normalize_weights(posterior)

    def copy_from(self, source: Self) -> None:
        """Bins keep their weights unless more classes leave room for fewer bins."""
        if len(self.weights) >= len(source.weights):
            super().copy_from(source)

    @noinline_kernel
    def update(self, posterior: FloatArray, action: int, success: float, weight: float) -> None:
        """Learn from the last prediction. A failure says that another class is the right one."""
        bins, weights, variances = (
            self.active_bins[: self.active_count],
            self.weights,
            self.variances,
        )
        odds_factor = (1 - success) / (1 - posterior[action] + 1e-12)
        for label in range(len(posterior)):
            probability = posterior[label]
            gradient = (success if label == action else odds_factor * probability) - probability
            if abs(gradient) < MIN_GRADIENT:
                continue
            curvature, score_variance = probability * (1 - probability), 0.0
            for index in bins:
                score_variance += variances[index, label]
            step = 1 / (1 / weight + curvature * score_variance)
            for index in bins:
                weights[index, label] += step * gradient * variances[index, label]
                variances[index, label] -= step * curvature * variances[index, label] ** 2
