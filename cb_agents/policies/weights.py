"""The interface of exponential weights over a policy class."""

from typing import Protocol

from cb_core.arrays import FloatArray


class PolicyWeights(Protocol):
    """A `State` with two kernels. A policy's weight is its prior times exp(eta × its total)."""

    def compute_action_probabilities(
        self, row: FloatArray, eta: float, probabilities: FloatArray
    ) -> None:
        """Sum the normalized weights by advised action."""

    def update_weights(self, row: FloatArray, rewards: FloatArray, eta: float) -> None:
        """Add to each policy's total the reward of its action."""
