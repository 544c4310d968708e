"""Exponential weights over actions and parts of the context space, as a safeguard for a model."""

import math

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored, variable
from cb_agents.backend.arithmetic import add_scaled
from cb_agents.models.hashed.weight_table import compute_slot
from cb_core.arrays import BoolArray, Float32Array, FloatArray, IntArray

PROBE_RATE, PROBE_ONSET_ROUNDS = 2.0, 2000  # all actions share about PROBE_RATE/√t of the rounds
MAX_PROBE_PROBABILITY = 0.9  # of all probes together
GAP_FACTOR = 4.0  # probes become rarer within 1/GAP_FACTOR of the highest reward
IMPROVEMENT_FACTOR = 1.25  # the alternative hypothesis, relative to the policy's mean reward
MIN_MEAN_RATIO = 0.4  # of the null hypothesis to that mean; bounds the evidence of one round
CONSTANT_ARM_WEIGHT = 3.0
SIMPLE_CELL_COUNT, MAX_SUM_DEVIATION = 3, 0.2
MAX_WEIGHT = 1e4
MAX_TABLE_SIZE, MAX_ROW_COUNT, MAX_CELL_COUNT = 2**17, 1024, 64
ROW_MULTIPLIER = 0x4F1BBCDD


class Prober(State):
    round_count: float = stored("round_count")
    excess_weights: Float32Array = stored("excess_weights")  # cells × arms; the weight minus 1
    margins: Float32Array = stored("margins")
    is_played: BoolArray = stored("is_played")
    last_rewards: FloatArray = stored("last_rewards")  # by arm
    is_constant: BoolArray = stored("is_constant")
    has_varied: bool = stored("has_varied")  # whether any arm has had two different rewards
    sum_deviation: float = stored("sum_deviation")
    cell_count: int = variable()

    def __init__(self, arm_capacity: int, action_count: int) -> None:
        self.round_count, self.has_varied, self.cell_count = 0.0, False, 0
        self.action_count, self.sum_deviation = action_count, 0.0
        shape = min(MAX_TABLE_SIZE // arm_capacity + 1, MAX_ROW_COUNT), arm_capacity
        self.excess_weights, self.margins = np.zeros((2, *shape), np.float32)
        self.last_rewards, self.arm_weights = np.zeros((2, arm_capacity))
        self.is_played = np.zeros(arm_capacity, np.bool_)
        self.is_constant = np.ones(arm_capacity, np.bool_)
        self.rows = np.zeros(MAX_CELL_COUNT, np.int64)

    @noinline_kernel
    def load_cells(self, cells: IntArray) -> None:
        """Set each arm's weight to its mean over the cells of the context."""
        self.cell_count = len(cells)
        for arm in range(len(self.arm_weights)):
            self.arm_weights[arm] = (
                CONSTANT_ARM_WEIGHT if self.has_varied and self.is_constant[arm] else 1.0
            )
        for i in range(len(cells)):
            self.rows[i] = compute_slot(cells[i], ROW_MULTIPLIER) * len(self.margins) >> 20
            add_scaled(self.arm_weights, 1 / len(cells), self.excess_weights[self.rows[i]])

    @kernel
    def compute_rate(self, best_mean: float) -> float:
        """Return the probability of all probes together, if every weight is 1."""
        rate = PROBE_RATE * math.sqrt(self.round_count) / (self.round_count + PROBE_ONSET_ROUNDS)
        if self.has_varied:  # only then is the highest reward so far likely to be the maximum
            rate *= min(max(GAP_FACTOR * (1 - best_mean), 0.0), 1.0)
        simplicity = (SIMPLE_CELL_COUNT / self.cell_count) ** 2
        return rate * min(max(self.sum_deviation / MAX_SUM_DEVIATION - 1, simplicity), 1.0)

    @noinline_kernel
    def add_probes(
        self, actions: IntArray, arms: IntArray, best_mean: float, probabilities: FloatArray
    ) -> None:
        """Mix the probes into the rule's `probabilities`, which are indexed by action."""
        rate, total = self.compute_rate(best_mean) / len(actions), 0.0
        for i in range(len(actions)):
            total += rate * self.arm_weights[arms[i]]
        for i in range(len(actions)):
            weight = probabilities[actions[i]] + rate * self.arm_weights[arms[i]]
            probabilities[actions[i]] = min(weight / (1 + total), 1.0)

    @kernel
    def add_round(self, arm: int, reward: float, mean_sum: float) -> None:
        self.round_count += 1
        self.sum_deviation += (abs(mean_sum - 1) - self.sum_deviation) / min(self.round_count, 1000)
        if self.is_played[arm] and reward != self.last_rewards[arm]:
            self.has_varied, self.is_constant[arm] = True, False
        self.is_played[arm], self.last_rewards[arm] = True, reward

    @noinline_kernel
    def add_evidence(
        self, played: int, reward: float, probability: float, prediction: float, policy_mean: float
    ) -> None:
        success, weights = min(max(reward, 0.0), 1.0), self.arm_weights
        if success == 0:
            return
        rate = self.compute_rate(policy_mean) / self.action_count
        for arm in range(len(weights)):
            weights[arm] = rate * weights[arm] / (1 + rate * weights[arm])
        ratio = min(max(prediction / max(policy_mean, 1e-9), MIN_MEAN_RATIO), 1.0)
        is_probe = probability < 0.5 or probability < 2 * weights[played]
        share = min(weights[played] / probability, 1.0) if is_probe else 0.0
        improved_ratio = max(IMPROVEMENT_FACTOR, 2 * ratio)
        factor = (improved_ratio / ratio) ** (success * share)
        for row in self.rows[: self.cell_count]:
            excess, margins = self.excess_weights[row], self.margins[row]
            if is_probe:
                excess[played] = min((excess[played] + 1) * factor, MAX_WEIGHT) - 1
                margins[played] = improved_ratio - ratio
            for arm in range(len(weights)):
                weight = (excess[arm] + 1) / (1 + success * weights[arm] * margins[arm])
                excess[arm] = max(weight - 1, 0.0)
