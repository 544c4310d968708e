"""A correction of predictions by the last residuals, for labels that are correlated in time."""

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored
from cb_agents.backend.arithmetic import compute_dot
from cb_agents.models.stacked.block_ridge import BlockRidge
from cb_core.arrays import FloatArray

DECAY_FACTOR = 0.6  # a round. A longer memory would mistake delayed failures for a trend.
TREND_PENALTY = 3.0
MIN_AVERAGE = 1e-30  # smaller averages become 0, since subnormal numbers are slow
SUM_TOLERANCE = 0.2  # of `sum_deviation` in classification; twice this rules it out
AVERAGING_WINDOW = 1000  # rounds, of `sum_deviation`


class ResidualTrend(State):
    """Regresses an arm's residual on moving averages of its own residuals and of all arms'.

    On independent rounds the weights stay near 0. Delayed failures also correlate the residuals,
    mostly where rewards are rare, so the correction is applied only in classification.

    Attributes:
        sum_deviation: the mean distance from 1 of the sum of all arms' predictions.
    """

    averages: FloatArray = stored("averages")  # by arm
    total: float = stored("total")
    regression: BlockRidge = stored("regression")
    sum_deviation: float = stored("sum_deviation")
    round_count: float = stored("round_count")

    def __init__(self, arm_limit: int) -> None:
        self.averages, self.inputs = np.zeros(arm_limit), np.zeros(2)
        self.regression = BlockRidge(np.zeros((1, 2)), np.full(2, 1 / TREND_PENALTY))
        self.total = self.sum_deviation = self.round_count = 0.0

    @kernel
    def compute_exclusivity(self) -> float:
        """Return 1 if exactly one arm seems to be right in each round, and 0 if clearly not."""
        return min(max(2 - self.sum_deviation / SUM_TOLERANCE, 0.0), 1.0)

    @kernel
    def predict_residual(self, arm: int) -> float:
        self.inputs[0], self.inputs[1] = self.averages[arm], self.total
        return self.compute_exclusivity() * compute_dot(
            self.inputs, self.regression.coefficients[0]
        )

    @noinline_kernel
    def add_residual(self, arm: int, residual: float, weight: float, mean_sum: float) -> None:
        averages, self.round_count = self.averages, self.round_count + 1
        rate = 1 / min(self.round_count, AVERAGING_WINDOW)
        self.sum_deviation += rate * (abs(mean_sum - 1) - self.sum_deviation)
        self.inputs[0], self.inputs[1] = averages[arm], self.total
        self.regression.add_sample(0, self.inputs, residual, weight)
        for j in range(len(averages)):
            averages[j] = DECAY_FACTOR * averages[j] if abs(averages[j]) > MIN_AVERAGE else 0.0
        averages[arm] += (1 - DECAY_FACTOR) * residual
        self.total = DECAY_FACTOR * self.total + (1 - DECAY_FACTOR) * residual
