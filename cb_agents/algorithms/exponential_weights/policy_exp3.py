"""Exp3 with each policy as an arm: the baseline that Exp4 improves on."""

import numpy as np

from cb_agents.algorithms.exponential_weights.exp4 import Exp4
from cb_agents.algorithms.exponential_weights.learning_rates import LearningRateSchedule
from cb_agents.backend import State, kernel, link_generator, stored
from cb_agents.backend.arithmetic import fill_vector, normalize_weights, sample_index
from cb_agents.backend.masks import fill_masked
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.base import PolicyClass
from cb_agents.policies.listed import ListedWeights
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout


class PolicyExp3Learner(State):
    """Samples the action and then an arm that advises it, which equals sampling the arm first."""

    arms: ListedWeights = stored("weights")
    round_index: float = stored("round_index")

    def __init__(
        self,
        arms: ListedWeights,
        schedule: LearningRateSchedule,
        n_actions: int,
        rng: np.random.Generator,
    ) -> None:
        self.arms, self.schedule, self.rng, self.round_index = (
            arms,
            schedule,
            link_generator(rng),
            1.0,
        )
        self.sampling_state = np.zeros(2)  # the arm, and its probability given the action
        self.action_values = np.zeros(n_actions)  # 0 between calls
        self.arm_probabilities = np.zeros(len(arms.weights))

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        self.arms.compute_action_probabilities(round.context, 0.0, probabilities)

    @kernel
    def record_sampling_state(self, round: Round, action: int, probabilities: FloatArray) -> None:
        posterior = self.arm_probabilities
        fill_vector(posterior, 0.0)
        self.action_values[action] = 1
        self.arms.advice.add_policy_rewards(round.context, self.action_values, posterior)
        self.action_values[action] = 0
        for arm in range(len(posterior)):
            posterior[arm] *= self.arms.weights[arm]
        normalize_weights(posterior)
        arm = sample_index(posterior, self.rng.random())
        self.sampling_state[0], self.sampling_state[1] = arm, posterior[arm]

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        arm, totals = self.sampling_state[0], self.arms.cumulative_rewards
        arm_probability = probability * self.sampling_state[1]
        if 0 <= arm < len(totals) and arm_probability > 0:
            gamma = self.schedule.compute_gamma(self.schedule.compute_eta(self.round_index))
            estimate = weight * (reward - 1) / (arm_probability + gamma)
            totals[int(arm)] += estimate
            if len(round.actions) < len(self.action_values):
                fill_masked(round.actions, self.action_values, arm_probability * estimate)
                self.arms.advice.add_policy_rewards(round.context, self.action_values, totals)
                fill_vector(self.action_values, 0.0)
        self.round_index += 1
        self.arms.recompute_weights(self.schedule.compute_eta(self.round_index))
        return False


@register_class("policy-exp3")
class PolicyExp3(Exp4):
    """Samples one policy, follows it, and learns about that policy only.

    Its regret grows as √(T·|Π|·ln|Π|), where Exp4's grows as √(T·N·ln|Π|).

    Args:
        policies: a class that is small enough to enumerate.
        horizon, eta, gamma: as in `Exp4`, with |Π| instead of N.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> from cb_agents import TabularPolicies
    >>> PolicyExp3(TabularPolicies(2, 2), seed=0).act(0).probability
    0.5
    """

    def __init__(
        self,
        policies: PolicyClass,
        horizon: int | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        *,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(policies, horizon, eta, gamma, seed=seed, reward_range=reward_range)

    def _select_kernel_policies(self) -> PolicyClass:
        return self.policies.enumerate_policies()

    @property
    def arm_count(self) -> int:
        return len(self.kernel_policies)

    def create_learner(self, layout: RoundLayout) -> PolicyExp3Learner:
        return PolicyExp3Learner(
            self.kernel_policies.create_weights(), self.create_schedule(), self.n_actions, self.rng
        )
