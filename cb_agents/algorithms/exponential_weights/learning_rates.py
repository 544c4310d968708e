"""Learning rates for exponential weights, and the regret bound that they give."""

import math
from typing import Any

import numpy as np

from cb_agents.backend import State, kernel
from cb_core.arrays import FloatArray, IntArray

FIXED, DECREASING, DOUBLING = range(3)
ZETA_OF_HALF = -1.4603545088095868


class LearningRateSchedule(State):
    """η in round t is `eta` if given, and otherwise √(complexity / (arms·t)).

    Args:
        gamma: the implicit exploration; by default η/2.
        is_doubling: whether t is rounded down to a power of 2, so that η changes rarely.
    """

    def __init__(
        self,
        complexity: float,
        arm_count: int,
        eta: float | None,
        gamma: float | None,
        is_doubling: bool,
    ) -> None:
        self.arm_count, self.fixed_gamma = arm_count, -1.0 if gamma is None else gamma
        self.mode = FIXED if eta is not None else DOUBLING if is_doubling else DECREASING
        self.scale = math.sqrt(complexity / arm_count) if eta is None else eta

    @kernel
    def compute_eta(self, t: float) -> float:
        if self.mode == FIXED:
            return self.scale
        if self.mode == DOUBLING:
            t = math.ldexp(0.5, math.frexp(t)[1])
        return self.scale / math.sqrt(t)

    @kernel
    def compute_gamma(self, eta: Any) -> Any:
        return eta / 2 if self.fixed_gamma < 0 else self.fixed_gamma

    def sum_etas(self, rounds: IntArray) -> FloatArray:
        t = rounds.astype(float)
        if self.mode == FIXED:
            return self.scale * t
        if self.mode == DECREASING:  # the Euler-Maclaurin series, truncated to an upper bound
            return self.scale * (
                2 * t**0.5 + ZETA_OF_HALF + t**-0.5 / 2 - t**-1.5 / 24 + t**-3.5 / 384
            )
        epoch = 2.0 ** (np.frexp(t)[1] - 1)
        return self.scale * ((epoch**0.5 - 1) / (math.sqrt(2) - 1) + (t - epoch + 1) / epoch**0.5)

    def compute_bound(
        self, rounds: IntArray, divergence: FloatArray, adaptive_log_size: float
    ) -> FloatArray:
        """N·Σ(η/2 + γ) + KL/η, never below N·Ση + KL/η; an adaptive adversary adds ln|Π|/(2γ)."""
        etas, sums = np.array([self.compute_eta(t) for t in rounds.tolist()]), self.sum_etas(rounds)
        variance_term = self.arm_count * np.maximum(sums, sums / 2 + self.fixed_gamma * rounds)
        bound = variance_term + divergence / etas
        if adaptive_log_size:
            with np.errstate(divide="ignore"):
                bound += np.divide(adaptive_log_size, 2 * self.compute_gamma(etas))
        return bound
