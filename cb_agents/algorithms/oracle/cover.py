"""Online Cover (Agarwal, Hsu, Kale, Langford, Li and Schapire, 2014)."""

import math
from typing import Self

import numpy as np

from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import (
    add_scaled,
    compute_dot,
    fill_vector,
    set_greedy_probabilities,
)
from cb_agents.interface.feedback import RewardRange
from cb_agents.models.ridge_state import RidgeState, StandardizedRidgeState
from cb_agents.runtime.feature_agent import FeatureAgent
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, IntArray
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import (
    check_array_size,
    validate_number_in_range,
    validate_positive_integer,
)

RIDGE = 10.0  # the L2 penalty on the coefficients of standardized features; 1 on the intercept
MAX_IMPORTANCE_WEIGHT = 10.0  # in the doubly robust estimate


class CoverLearner(State):
    """Policy i scores action a as the reward model's prediction plus `corrections[i, a]`·x.

    Every correction is a ridge regression on every round, so they all share one Gram matrix.
    """

    reward_model: StandardizedRidgeState = stored("reward_model")
    gram: RidgeState = stored("gram")
    corrections: FloatArray = stored("corrections")  # policies × actions × (features + 1)

    def __init__(
        self, layout: RoundLayout, policy_count: int, psi: float, exploration: float
    ) -> None:
        n, d = layout.action_count, layout.feature_count
        check_array_size("the policies", policy_count, n, d + 1, hint="use a lower n_policies")
        self.psi, self.exploration = psi, exploration
        self.reward_model = StandardizedRidgeState(n, d, RIDGE, True)
        self.gram = RidgeState(1, d, RIDGE, True)
        self.reward_model.diagonals[:, -1] = self.gram.diagonals[:, -1] = 1
        self.reward_model.coefficients[:, -1] = 1  # optimistic initialization
        self.corrections = np.zeros((policy_count, n, d + 1))
        self.predictions, self.scores, self.votes, self.bonuses = np.zeros((4, n))

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        actions, n = round.actions, len(round.actions)
        self.start_round(round)
        for policy in range(len(self.corrections)):
            self.add_vote(policy, actions)
        round_index = self.reward_model.scaler.sample_count + 1
        floor = self.exploration * min(1 / n, 1 / math.sqrt(n * round_index))
        for i in range(n):
            probabilities[actions[i]] = (1 - n * floor) * self.votes[i] + floor

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        actions, n, model, gram = round.actions, len(round.actions), self.reward_model, self.gram
        model.scaler.add_sample(round.context)
        model.scaler.update_scales()
        self.start_round(round)
        gram.set_context(model.features)
        gram.update_covariance(0, weight)
        mu = min(1 / n, 1 / math.sqrt(n * model.scaler.sample_count))
        importance_weight = min(1 / probability, MAX_IMPORTANCE_WEIGHT)
        residual = importance_weight * (reward - model.predict_mean(action))
        for policy in range(len(self.corrections)):
            total, bonuses = 0.0, self.bonuses
            for i in range(n):
                total += max(self.votes[i], mu)
            for i in range(n):  # ψμ/q, where q is the floored vote of the previous policies
                bonuses[i] = self.psi * mu * total / max(self.votes[i], mu) if policy else 0.0
            self.add_vote(policy, actions)
            for i in range(n):
                correction = self.corrections[policy, actions[i]]
                target = bonuses[i] + (residual if actions[i] == action else 0.0)
                add_scaled(correction, target - compute_dot(correction, gram.features), gram.gain)
        model.update_covariance(action, weight)
        model.update_coefficients(action, reward)
        return False

    @kernel
    def start_round(self, round: Round) -> None:
        """Predict the rewards, and clear the votes."""
        self.reward_model.set_context(round.context)
        for i in range(len(round.actions)):
            self.predictions[i] = self.reward_model.predict_mean(round.actions[i])
        fill_vector(self.votes, 0.0)

    @kernel
    def add_vote(self, policy: int, actions: IntArray) -> None:
        scores, features = self.scores[: len(actions)], self.reward_model.features
        for i in range(len(actions)):
            correction = compute_dot(self.corrections[policy, actions[i]], features)
            scores[i] = self.predictions[i] + correction
        set_greedy_probabilities(scores)
        add_scaled(self.votes, 1 / len(self.corrections), scores)

    def copy_from(self, source: Self) -> None:
        """Keep the intercept of each correction last."""
        super().copy_from(source)
        self.corrections[..., source.corrections.shape[-1] - 1] = 0
        self.corrections[..., -1] = source.corrections[..., -1]


@register_class("cover")
class Cover(FeatureAgent):
    """The online form of `ILOVETOCONBANDITS`: a vote of linear policies that are trained to differ.

    The first policy maximizes the doubly robust estimate of the reward. Each other one maximizes
    that estimate plus ψμ/q(a), where μ = min(1/N, 1/√(N·t)), and q is the vote of the policies
    before it, floored at μ and normalized. A round costs features² + policies × actions × features.

    The paper takes any online cost-sensitive learner, and no bound applies. Each policy is the
    current ridge model of the reward plus a least-squares fit to the rest of its objective, so that
    early errors of that model do not persist. Importance weights are clipped at 10.

    Args:
        n_actions: the number of actions.
        n_policies, psi: the defaults are the best fixed setting of Bietti, Agarwal and Langford
            (2021). An action whose reward is within about `psi` of the best keeps getting votes.
        exploration: every action has a probability of at least `exploration`·μ.
        n_contexts: if given, contexts are the integers below it, and are one-hot encoded.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> agent = Cover(n_actions=2, exploration=0)
    >>> agent.observe([1.0], action=1, reward=0.0, probability=0.5)
    >>> agent.probabilities([1.0]).tolist()
    [1.0, 0.0]
    """

    requires_probability = True

    def __init__(
        self,
        n_actions: int,
        n_policies: int = 4,
        psi: float = 0.1,
        exploration: float = 0.05,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(n_actions, n_contexts, seed, reward_range)
        self.n_policies = validate_positive_integer("n_policies", n_policies)
        self.psi = validate_number_in_range("psi", psi, 0)
        self.exploration = validate_number_in_range("exploration", exploration, 0, 1)

    def create_learner(self, layout: RoundLayout) -> CoverLearner:
        return CoverLearner(layout, self.n_policies, self.psi, self.exploration)
