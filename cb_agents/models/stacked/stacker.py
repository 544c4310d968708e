"""The combination of base models' predictions into a mean reward."""

import math

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored
from cb_agents.backend.arithmetic import (
    compute_dot,
    compute_max,
    normalize_weights,
)
from cb_agents.models.stacked.block_ridge import BlockRidge
from cb_core.arrays import FloatArray

STACKING_PENALTY = 3.0
MAX_LOG_ODDS = 10.0  # between two experts, so that a change is followed quickly
COMPLEXITY_PENALTY = 0.0035  # log-odds a round: at equal error, a base model ranks actions better
AVERAGING_WINDOW, PRIOR_ROUND_COUNT = 1000, 10  # of the mean squared error


class Stacker(State):
    """Stacked generalization (Wolpert, 1992), and Bayesian model averaging with its best inputs.

    The experts that are averaged are a ridge regression on all inputs, and single inputs. Each
    input is computed before its reward is learned, so no validation set is needed.

    Args:
        prior_weights: the prior mean of the regression's weight on each input.
        expert_log_odds: the initial log-odds against the regression of each input that is an
            expert, by its index.

    Attributes:
        inputs: written by the caller before `predict_mean` or `update`.
        weights: the weight of each input in the prediction.
    """

    regression: BlockRidge = stored("regression")
    log_weights: FloatArray = stored("log_weights")  # of the experts; the regression is last
    weights: FloatArray = stored("weights")
    squared_error: float = stored("squared_error")
    sample_count: float = stored("sample_count")

    def __init__(self, prior_weights: tuple[float, ...], expert_log_odds: dict[int, float]) -> None:
        variances = np.full(len(prior_weights), 1 / STACKING_PENALTY)
        self.regression = BlockRidge(np.array([prior_weights]), variances)
        self.expert_inputs = np.array(list(expert_log_odds), np.int64)
        self.log_weights = np.array([*expert_log_odds.values(), 0.0])
        self.shares = np.zeros(len(self.log_weights))
        self.inputs, self.weights = np.zeros((2, len(prior_weights)))
        self.squared_error, self.sample_count = 0.25, 0.0
        self.update_weights()

    def select_expert(self, index: int) -> None:
        """Give all weight to the input `index`, until another expert predicts better."""
        self.log_weights[:] = -MAX_LOG_ODDS * np.append(self.expert_inputs != index, True)
        self.update_weights()

    @kernel
    def predict_mean(self) -> float:
        return compute_dot(self.inputs, self.weights)

    @noinline_kernel
    def update(self, reward: float, weight: float) -> float:
        """Learn from `inputs`, and return the regression's error before the update."""
        coefficients, logs = self.regression.coefficients[0], self.log_weights
        error, share = reward - compute_dot(self.inputs, coefficients), min(weight, 1.0)
        self.sample_count += share
        rate = share / min(self.sample_count + PRIOR_ROUND_COUNT, AVERAGING_WINDOW)
        self.squared_error += rate * (error * error + 1e-12 - self.squared_error)
        for i in range(len(self.expert_inputs)):
            expert_error = reward - self.inputs[self.expert_inputs[i]]
            evidence = (error * error - expert_error * expert_error) / (2 * self.squared_error)
            logs[i] += share * (evidence + COMPLEXITY_PENALTY)
        self.regression.add_sample(0, self.inputs, reward, weight + 1e-100)
        self.update_weights()
        return error

    @kernel
    def update_weights(self) -> None:
        coefficients, logs, shares = self.regression.coefficients[0], self.log_weights, self.shares
        maximum = compute_max(logs)
        for i in range(len(logs)):
            logs[i] = max(logs[i] - maximum, -MAX_LOG_ODDS)
            shares[i] = math.exp(logs[i])
        normalize_weights(shares)
        for j in range(len(coefficients)):
            self.weights[j] = shares[-1] * coefficients[j]
        for i in range(len(self.expert_inputs)):
            self.weights[self.expert_inputs[i]] += shares[i]
