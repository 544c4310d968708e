"""Exp4.P (Beygelzimer, Langford, Li, Reyzin and Schapire, 2011)."""

import math

import numpy as np

from cb_agents.algorithms.policy_class_agent import Bound, BoundContext, PolicyClassAgent
from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import (
    copy_vector,
)
from cb_agents.backend.masks import fill_masked, restrict_probabilities
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.base import PolicyClass
from cb_agents.policies.weights import PolicyWeights
from cb_agents.runtime.round_loop import MIN_PROBABILITY
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import (
    validate_failure_probability,
    validate_positive_integer,
)


class Exp4PLearner(State):
    weights: PolicyWeights = stored("weights")

    def __init__(
        self, weights: PolicyWeights, n_actions: int, min_probability: float, bonus: float
    ) -> None:
        self.weights, self.min_probability, self.bonus = weights, min_probability, bonus
        self.sampling_state = np.zeros(n_actions)  # the distribution that was sampled from
        self.reward_estimates = np.zeros(n_actions)

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        floor = self.min_probability
        self.weights.compute_action_probabilities(round.context, floor / 2, probabilities)
        restrict_probabilities(round.actions, probabilities)
        for action in round.actions:
            probabilities[action] = (1 - len(round.actions) * floor) * probabilities[action] + floor

    @kernel
    def record_sampling_state(self, round: Round, action: int, probabilities: FloatArray) -> None:
        copy_vector(self.sampling_state, probabilities)

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        estimates, floor = self.reward_estimates, max(self.min_probability, MIN_PROBABILITY)
        for other in range(len(estimates)):
            estimates[other] = weight * self.bonus / max(self.sampling_state[other], floor)
        estimates[action] = weight * (reward + self.bonus) / probability
        fill_masked(round.actions, estimates, weight * (reward + self.bonus * len(round.actions)))
        self.weights.update_weights(round.context, estimates, self.min_probability / 2)
        return False


@register_class("exp4p")
class Exp4P(PolicyClassAgent):
    """Exp4 with forced exploration and a confidence bonus, whose bound holds with high probability.

    Every action has probability at least m = min(1/N, √(ln|Π| / (NT))). A policy's log-weight grows
    by (m/2)·(ŷ + v̂·√(ln(|Π|/δ) / (NT))), where ŷ is its importance-weighted reward and
    v̂ = Σ_a advice(a)/p(a).

    Args:
        policies: any class that `Exp4` takes. The bound needs an expert whose advice is uniform.
        horizon: the planned number of rounds T.
        delta: the probability with which the bound may fail.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> from cb_agents import ConstantPolicies
    >>> agent = Exp4P(ConstantPolicies(2), horizon=100)
    >>> agent.observe_batch([0] * 999, [0] * 999, [1.0] * 999, [0.5] * 999)
    >>> round(float(agent.probabilities(0)[1]), 1)
    0.1
    """

    horizon: int

    def __init__(
        self,
        policies: PolicyClass,
        horizon: int,
        delta: float = 0.05,
        *,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(
            policies, validate_positive_integer("horizon", horizon), seed, reward_range
        )
        self.delta = validate_failure_probability(delta)

    @property
    def _log_term(self) -> float:
        return self.policies.complexity - math.log(self.delta)

    def create_learner(self, layout: RoundLayout) -> Exp4PLearner:
        scale = self.n_actions * self.horizon
        min_probability = min(1 / self.n_actions, math.sqrt(self.policies.complexity / scale))
        bonus = math.sqrt(self._log_term / scale)
        return Exp4PLearner(self.policies.create_weights(), self.n_actions, min_probability, bonus)

    def compute_regret_bound(self, context: BoundContext) -> Bound | None:
        scale, is_within_horizon = self.n_actions * self.horizon, context.rounds[-1] <= self.horizon
        if not (context.has_uniform_expert and self._log_term <= scale and is_within_horizon):
            return None
        curve = np.full(len(context.rounds), 6 * math.sqrt(scale * self._log_term))
        return Bound(curve, f"with probability {1 - self.delta:g}")
