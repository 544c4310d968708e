"""A correction of predictions by recent residuals, for rewards that are correlated in time."""

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored
from cb_agents.backend.arithmetic import compute_dot
from cb_agents.models.stacked.block_ridge import BlockRidge
from cb_core.arrays import FloatArray

DECAY_FACTORS = 0.5, 0.95  # a round, of each moving average
TREND_PENALTY = 3.0


class ResidualTrend(State):
    """Regresses an arm's residual on moving averages of its own residuals and of all arms'.

    On independent rounds the weights stay near 0.
    """

    averages: FloatArray = stored("averages")  # decay factors × arms
    totals: FloatArray = stored("totals")  # over the arms
    regression: BlockRidge = stored("regression")

    def __init__(self, arm_capacity: int) -> None:
        count = len(DECAY_FACTORS)
        self.averages, self.totals = np.zeros((count, arm_capacity)), np.zeros(count)
        self.regression = BlockRidge(
            np.zeros((1, 2 * count)), np.full(2 * count, 1 / TREND_PENALTY)
        )
        self.inputs = np.zeros(2 * count)

    @kernel
    def predict_residual(self, arm: int) -> float:
        for i in range(len(DECAY_FACTORS)):
            self.inputs[2 * i], self.inputs[2 * i + 1] = self.averages[i, arm], self.totals[i]
        return compute_dot(self.inputs, self.regression.coefficients[0])

    @noinline_kernel
    def add_residual(self, arm: int, residual: float, weight: float) -> None:
        self.predict_residual(arm)
        self.regression.add_sample(0, self.inputs, residual, weight)
        for i in range(len(DECAY_FACTORS)):
            averages, decay = self.averages[i], DECAY_FACTORS[i]
            for j in range(len(averages)):
                averages[j] = decay * averages[j] if abs(averages[j]) > 1e-30 else 0.0
            averages[arm] += (1 - decay) * residual
            self.totals[i] = decay * self.totals[i] + (1 - decay) * residual
