"""Exponential weights over the continuous class of linear argmax policies."""

import math

import numpy as np

from cb_agents.backend import State, kernel, stored
from cb_agents.exploration.gaussian_argmax import GaussianArgmaxIntegrator
from cb_agents.interface.feedback import RewardRange
from cb_agents.models.logistic import LogisticState
from cb_agents.runtime.feature_agent import FeatureAgent
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import validate_number_in_range, validate_positive_number

PRIOR_RIDGE = 0.25  # see `models.Logistic`


class LinearExp4Learner(State):
    weights: LogisticState = stored("weights")
    round_index: float = stored("round_index")

    def __init__(self, layout: RoundLayout, eta: float, gamma: float, exploration: float) -> None:
        self.weights = LogisticState(layout.action_count, layout.feature_count, PRIOR_RIDGE)
        self.integrator = GaussianArgmaxIntegrator(layout.action_count)
        self.eta, self.gamma, self.exploration, self.round_index = eta, gamma, exploration, 1.0
        self.means, self.deviations, self.argmax_probabilities = np.zeros((3, layout.action_count))

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        n = len(round.actions)
        means, deviations = self.means[:n], self.deviations[:n]
        self.weights.predict_logits(round, means, deviations)
        for i in range(n):
            deviations[i] /= math.sqrt(self.eta)
        argmax_probabilities = self.argmax_probabilities[:n]
        self.integrator.compute_argmax_probabilities(means, deviations, argmax_probabilities)
        floor = self.exploration * min(1 / n, 1 / math.sqrt(n * self.round_index))
        for i in range(n):
            probabilities[round.actions[i]] = (1 - n * floor) * argmax_probabilities[i] + floor

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        self.round_index += 1
        importance_weight = weight * (1 + self.gamma) / (probability + self.gamma)
        return self.weights.update(round, action, reward, importance_weight)


@register_class("exp4-linear")
class LinearExp4(FeatureAgent):
    """Exp4 over all the policies argmax_a w_a·x + b_a, with exact propensities.

    A policy's weight is exp(-η·L), and an action's probability is the total weight of the policies
    that choose it. That integral is intractable for Exp4's L, so this departs from Exp4:

    - L is a quadratic penalty plus a convex surrogate: the log loss of σ(w_a·x + b_a) for the
      observed reward, with the importance weight (1 + γ)/(p + γ).
    - Each round's loss is expanded to second order. The weights then stay Gaussian, and the update
      is an online Newton step (van der Hoeven, van Erven and Kotłowski, 2018).
    - Features are standardized, and every action has a minimum probability.

    Exp4's bound does not apply, and none is reported. A round costs actions × features².

    Args:
        n_actions: the number of actions.
        eta: the learning rate. A higher one concentrates the weights, and explores less.
        gamma: the implicit exploration, which limits the importance weights.
        exploration: the minimum probability in round t is `exploration`·min(1/N, 1/√(N·t)).
        n_contexts: if given, contexts are the integers below it, and are one-hot encoded.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> agent = LinearExp4(n_actions=2)
    >>> agent.observe([1.0], action=1, reward=1.0, probability=0.5)
    >>> agent.probabilities([1.0]).round(2).tolist()
    [0.23, 0.77]
    """

    requires_probability = True

    def __init__(
        self,
        n_actions: int,
        eta: float = 4.0,
        gamma: float = 0.3,
        exploration: float = 0.25,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(n_actions, n_contexts, seed, reward_range)
        self.eta = validate_positive_number("eta", eta)
        self.gamma = validate_positive_number("gamma", gamma)
        self.exploration = validate_number_in_range("exploration", exploration, 0, 1)

    def create_learner(self, layout: RoundLayout) -> LinearExp4Learner:
        return LinearExp4Learner(layout, self.eta, self.gamma, self.exploration)
