"""Exp4 (Auer, Cesa-Bianchi, Freund and Schapire, 2002) with implicit exploration (Neu, 2015)."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.algorithms.exponential_weights.learning_rates import LearningRateSchedule
from cb_agents.algorithms.policy_class_agent import Bound, BoundContext, PolicyClassAgent
from cb_agents.backend import State, kernel, stored
from cb_agents.backend.masks import fill_masked
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.base import PolicyClass
from cb_agents.policies.weights import PolicyWeights
from cb_agents.runtime.learner_interface import Learner
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, copy_read_only
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import (
    format_value,
    validate_finite_array,
    validate_number_in_range,
    validate_positive_number,
)


class Exp4Learner(State):
    weights: PolicyWeights = stored("weights")  # see `PolicyClass.create_weights`
    round_index: float = stored("round_index")

    def __init__(
        self,
        weights: PolicyWeights,
        schedule: LearningRateSchedule,
        n_actions: int,
        uses_gains: bool,
    ) -> None:
        self.weights, self.schedule, self.uses_gains = weights, schedule, uses_gains
        self.round_index, self.reward_estimates = 1.0, np.zeros(n_actions)  # 0 between rounds

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        eta = self.schedule.compute_eta(self.round_index)
        self.weights.compute_action_probabilities(round.context, eta, probabilities)

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        schedule, estimates = self.schedule, self.reward_estimates
        gamma = schedule.compute_gamma(schedule.compute_eta(self.round_index))
        self.round_index += 1
        estimates[action] = (
            weight * (reward if self.uses_gains else reward - 1) / (probability + gamma)
        )
        fill_masked(round.actions, estimates, probability * estimates[action])
        self.weights.update_weights(
            round.context, estimates, schedule.compute_eta(self.round_index)
        )
        fill_masked(round.actions, estimates, 0.0)
        estimates[action] = 0
        return False


@register_class("exp4")
class Exp4(PolicyClassAgent):
    """Exponential weights over a policy class, for stochastic and adversarial rewards alike.

    A policy's weight is its prior times exp(-η·L). L grows by (1 - r)/(p + γ) whenever the policy
    advised the action played, which had probability p and reward r.

    Args:
        policies: any class but `LinearPolicies` and `EstimatorPolicies`.
        horizon: the planned number of rounds T. Without it, or `eta`, η decreases as 1/√t.
        eta: the learning rate; by default √(ln|Π| / (NT)).
        gamma: the implicit exploration; by default η/2. 0 gives the textbook algorithm.
        prior: a non-negative weight for each policy of `policies.enumerate_policies()`.
        estimator: "gain" adds r/p to the weights' exponents instead. It has no bound, and fails.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> from cb_agents import TabularPolicies
    >>> agent = Exp4(TabularPolicies(n_contexts=2, n_actions=2), eta=1.0, gamma=0.5)
    >>> agent.observe(context=0, action=1, reward=0.0, probability=0.5)
    >>> agent.probabilities(0).round(3).tolist(), agent.probabilities(1).tolist()
    ([0.731, 0.269], [0.5, 0.5])
    """

    def __init__(
        self,
        policies: PolicyClass,
        horizon: int | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        prior: ArrayLike | None = None,
        *,
        estimator: Literal["loss", "gain"] = "loss",
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(policies, horizon, seed, reward_range)
        if estimator not in ("loss", "gain"):
            raise ValueError(f'estimator must be "loss" or "gain", not {format_value(estimator)}')
        self.estimator = estimator
        if prior is not None:
            self.kernel_policies = self.policies.enumerate_policies()
        self.prior = None if prior is None else _validate_prior(prior, len(self.kernel_policies))
        if eta is None and self.horizon is not None:
            eta = math.sqrt(self.complexity / (self.arm_count * self.horizon)) or None
        self.eta = None if eta is None else validate_positive_number("eta", eta)
        if gamma is None and estimator == "gain":
            gamma = 0
        self.gamma = None if gamma is None else validate_number_in_range("gamma", gamma, 0)

    @property
    def complexity(self) -> float:
        """The divergence from the prior for which the default learning rate is tuned."""
        return self.policies.complexity

    @property
    def arm_count(self) -> int:
        """The number of alternatives that must be explored."""
        return self.n_actions

    def create_schedule(self) -> LearningRateSchedule:
        is_doubling = self.kernel_policies.is_rate_change_costly
        return LearningRateSchedule(
            self.complexity, self.arm_count, self.eta, self.gamma, is_doubling
        )

    def create_weights(self) -> PolicyWeights:
        if self.prior is None:
            return self.kernel_policies.create_weights()
        return self.kernel_policies.create_weights(self.prior)

    def create_learner(self, layout: RoundLayout) -> Learner:
        uses_gains = self.estimator == "gain"
        return Exp4Learner(
            self.create_weights(), self.create_schedule(), self.n_actions, uses_gains
        )

    def compute_regret_bound(self, context: BoundContext) -> Bound | None:
        if self.estimator == "gain":
            return None
        if self.policies.log_size == 0:
            return Bound(np.zeros(len(context.rounds)), "in expectation")
        divergence = self.policies.compute_divergence(context.tags)
        if self.prior is not None:
            with np.errstate(divide="ignore"):
                divergence = -np.log(self.prior[context.tags] / self.prior.sum())
        adaptive_log_size = self.policies.log_size if context.kind == "adaptive" else 0
        curve = self.create_schedule().compute_bound(context.rounds, divergence, adaptive_log_size)
        return Bound(curve, "in expectation") if np.isfinite(curve).all() else None


def _validate_prior(prior: ArrayLike, policy_count: int) -> FloatArray:
    weights = validate_finite_array("prior", prior, 1, low=0)
    if len(weights) != policy_count or not weights.any():
        raise ValueError(
            f"prior must have {policy_count:,} weights, one for each policy and not all 0, "
            f"but it has {len(weights):,} that sum to {weights.sum():g}"
        )
    return copy_read_only(weights)
