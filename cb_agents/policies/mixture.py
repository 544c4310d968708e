"""A randomized policy that follows one of several policies."""

from typing import Any

import numpy as np

from cb_agents.policies.encoders import Contexts, ValidContext
from cb_agents.policies.policy import (
    Advice,
    Names,
    Policy,
    add_advice,
    compute_advice,
    convert_to_distributions,
)
from cb_core.arrays import FloatArray
from cb_core.inputs import PolicyFunction


class MixturePolicy(Policy):
    """The weighted vote of `members`, smoothed so that each action has `min_probability`."""

    def __init__(
        self,
        policies: Any,
        members: list[PolicyFunction],
        weights: FloatArray,
        min_probability: float,
    ) -> None:
        super().__init__(policies)
        self.members, self.weights, self.min_probability = members, weights, min_probability

    def advise(self, contexts: Contexts) -> Advice:
        n = self.policies.n_actions
        votes = np.zeros((len(contexts), n))
        for member, weight in zip(self.members, self.weights, strict=True):
            votes += weight * convert_to_distributions(compute_advice(member, contexts, n), n)
        return self._smooth_votes(votes)

    def advise_context(self, context: ValidContext) -> FloatArray:
        votes = np.zeros(self.policies.n_actions)
        for member, weight in zip(self.members, self.weights.tolist(), strict=True):
            add_advice(member, context, weight, votes)
        return self._smooth_votes(votes)

    def _smooth_votes(self, votes: FloatArray) -> FloatArray:
        return (1 - self.policies.n_actions * self.min_probability) * votes + self.min_probability

    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        lines = [f"each action with probability {self.min_probability:.3g}, and otherwise"]
        for member, weight in zip(self.members, self.weights, strict=True):
            text = member.describe(feature_names, labels) if isinstance(member, Policy) else member
            lines.append(f"with probability {weight:.3g}: {text}")
        return "\n".join(lines)
