"""Online standardization of features."""

import math

import numpy as np

from cb_agents.backend import State, jit, kernel, noinline_kernel, stored
from cb_core.arrays import FloatArray

MAX_Z_SCORE = 5.0  # standard scores are clipped to it, which bounds the effect of an outlier
MIN_RELATIVE_DEVIATION = 1e-14  # a smaller standard deviation is rounding error
MIN_SAMPLE_COUNT = 16  # from which moments can identify an outlier
MAX_RELATIVE_SQUARE = 2.0  # of one sample's deviation, over the sum of the earlier squares
MAX_VARIANCE_RATIO = 100.0  # of all samples to the recent ones


@jit
def compute_z_score(value: float, mean: float, scale: float) -> float:
    return min(max((value - mean) * scale, -MAX_Z_SCORE), MAX_Z_SCORE)


class Standardizer(State):
    """Welford's running moments, protected against outliers. A constant feature is mapped to 0.

    A sample is clipped so that it cannot multiply the variance. That needs earlier samples, so
    whenever the count doubles, moments that far exceed those of the recent samples are replaced.
    """

    sample_count: float = stored("count")
    means: FloatArray = stored("means")
    squared_deviation_sums: FloatArray = stored("squared_deviations")
    scales: FloatArray = stored("scales")  # 1 / standard deviation, as of `update_scales`
    # The unclipped moments since the count was last a power of 2.
    recent_count: float = stored("recent_count")
    recent_means: FloatArray = stored("recent_means")
    recent_sums: FloatArray = stored("recent_squared_deviations")

    def __init__(self, feature_count: int) -> None:
        self.sample_count = self.recent_count = 0.0
        self.recent_means, self.recent_sums = np.zeros((2, feature_count))
        self.means, self.squared_deviation_sums, self.scales = np.zeros((3, feature_count))

    @kernel
    def add_sample(self, features: FloatArray) -> None:
        self.sample_count += 1
        means, sums, rate = self.means, self.squared_deviation_sums, 1 / self.sample_count
        self.recent_count += 1
        recent_means, recent_sums = self.recent_means, self.recent_sums
        count, recent_rate = int(self.sample_count), 1 / self.recent_count
        for j in range(len(features)):
            deviation, limit = features[j] - means[j], math.sqrt(MAX_RELATIVE_SQUARE * sums[j])
            if count > MIN_SAMPLE_COUNT and limit > 0:
                deviation = min(max(deviation, -limit), limit)
            means[j] += rate * deviation
            sums[j] += (1 - rate) * deviation * deviation
        for j in range(len(features)):
            deviation = features[j] - recent_means[j]
            recent_means[j] += recent_rate * deviation
            recent_sums[j] += (1 - recent_rate) * deviation * deviation
        if count & (count - 1) == 0:
            self.replace_inflated_moments()

    @noinline_kernel
    def replace_inflated_moments(self) -> None:
        for j in range(len(self.means)):
            recent_sum = self.recent_sums[j] * self.sample_count / self.recent_count
            is_inflated = 0 < MAX_VARIANCE_RATIO * recent_sum < self.squared_deviation_sums[j]
            if is_inflated and self.recent_count >= MIN_SAMPLE_COUNT:
                self.means[j], self.squared_deviation_sums[j] = self.recent_means[j], recent_sum
            self.recent_means[j] = self.recent_sums[j] = 0.0
        self.recent_count = 0.0

    @kernel
    def update_scales(self) -> None:
        sample_count = self.sample_count
        for j in range(len(self.scales)):
            deviation = math.sqrt(self.squared_deviation_sums[j] / sample_count)
            has_varied = deviation > MIN_RELATIVE_DEVIATION * abs(self.means[j])
            self.scales[j] = 1 / deviation if has_varied else 0.0

    @kernel
    def standardize_features(self, features: FloatArray, z_scores: FloatArray) -> None:
        for j in range(len(features)):
            z_scores[j] = compute_z_score(features[j], self.means[j], self.scales[j])
