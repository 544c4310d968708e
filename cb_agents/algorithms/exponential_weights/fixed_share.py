"""Exp4 with the fixed share of Herbster and Warmuth (1998)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.algorithms.exponential_weights.exp4 import Exp4
from cb_agents.algorithms.policy_class_agent import Bound, BoundContext
from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import (
    exponentiate_scores,
    fill_vector,
    normalize_weights,
)
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.advice import AdviceState
from cb_agents.policies.base import PolicyClass
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.validation import (
    validate_integer,
    validate_number_in_range,
    validate_positive_integer,
)

MIN_SHARE = 1e-100  # lets a weight that has underflowed recover


class FixedShareWeights(State):
    weights: FloatArray = stored("weights")  # sum to 1

    def __init__(self, advice: AdviceState, prior: FloatArray, share: float) -> None:
        self.advice, self.prior, self.share = advice, prior, share
        self.weights, self.factors = prior.copy(), np.zeros(len(prior))

    @kernel
    def compute_action_probabilities(
        self, row: FloatArray, eta: float, probabilities: FloatArray
    ) -> None:
        self.advice.sum_weights_by_action(row, self.weights, probabilities)
        normalize_weights(probabilities)

    @kernel
    def update_weights(self, row: FloatArray, rewards: FloatArray, eta: float) -> None:
        factors, weights = self.factors, self.weights
        fill_vector(factors, 0.0)
        self.advice.add_policy_rewards(row, rewards, factors)
        for k in range(len(weights)):
            factors[k] = eta * factors[k] if weights[k] > 0 else -np.inf
        exponentiate_scores(factors)
        for k in range(len(weights)):
            weights[k] *= factors[k]
        normalize_weights(weights)
        for k in range(len(weights)):
            weights[k] = (1 - self.share) * weights[k] + self.share * self.prior[k]


@register_class("exp4-share")
class FixedShareExp4(Exp4):
    """Exp4 for a best policy that changes. After each update, a share α returns to the prior.

    Args:
        policies: a class that is small enough to enumerate.
        horizon: the planned number of rounds T.
        n_switches: the expected number of changes S. The default η is Exp4's with
            (S + 1)·ln|Π| + S·ln(eT/S) instead of ln|Π|.
        eta, gamma, prior: as in `Exp4`.
        alpha: the share; by default S/T.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> from cb_agents import ConstantPolicies
    >>> agent = FixedShareExp4(ConstantPolicies(2), horizon=100, n_switches=10, eta=100.0, gamma=0)
    >>> agent.observe(None, action=1, reward=0.0, probability=0.5)
    >>> agent.probabilities(None).round(3).tolist()
    [0.95, 0.05]
    """

    horizon: int

    def __init__(
        self,
        policies: PolicyClass,
        horizon: int,
        n_switches: int = 3,
        eta: float | None = None,
        gamma: float | None = None,
        prior: ArrayLike | None = None,
        *,
        alpha: float | None = None,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        horizon = validate_positive_integer("horizon", horizon)
        self.n_switches = min(validate_integer("n_switches", n_switches), horizon)
        alpha = self.n_switches / horizon if alpha is None else alpha
        self.alpha = validate_number_in_range("alpha", alpha, 0, 1)
        super().__init__(policies, horizon, eta, gamma, prior, seed=seed, reward_range=reward_range)

    def _select_kernel_policies(self) -> PolicyClass:
        return self.policies.enumerate_policies()

    @property
    def complexity(self) -> float:
        count = self.n_switches
        switch_time_cost = count * math.log(math.e * self.horizon / count) if count else 0
        return (count + 1) * self.policies.log_size + switch_time_cost

    def create_weights(self) -> FixedShareWeights:
        prior = np.ones(len(self.kernel_policies)) if self.prior is None else self.prior
        advice = self.kernel_policies.create_advice_state()
        return FixedShareWeights(advice, prior / prior.sum(), max(self.alpha, MIN_SHARE))

    def compute_regret_bound(self, context: BoundContext) -> Bound | None:
        """Return Exp4's bound for `context`, plus the -ln(1 - α)/η a round that sharing costs."""
        bound = super().compute_regret_bound(context)
        if bound is None or self.policies.log_size == 0:
            return bound
        if self.alpha == 1:
            return None
        cost = -math.log1p(-self.alpha) / self.create_schedule().scale
        return bound._replace(curve=bound.curve + cost * (context.rounds - 1))
