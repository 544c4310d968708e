"""Epoch-greedy (Langford and Zhang, 2007)."""

import math

from cb_agents.algorithms.oracle.erm_agent import ERMAgent, SampleBuffer
from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import copy_vector
from cb_agents.backend.masks import restrict_probabilities
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.base import PolicyClass
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import validate_positive_number

FIRST_FIT_ROUNDS_PER_ACTION = 8
EXACT_REFIT_GROWTH, APPROXIMATE_REFIT_GROWTH = 1.25, 2  # of the sample between oracle calls


class EpochGreedyLearner(State):
    pending_samples: SampleBuffer = stored("samples")
    baseline: float = stored("baseline")  # the mean reward so far

    def __init__(self, pending_samples: SampleBuffer, exploration: float) -> None:
        self.pending_samples, self.exploration, self.baseline = pending_samples, exploration, 0.5

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        count, round_index = len(round.actions), self.pending_samples.total_count + 1
        epsilon = min(1.0, self.exploration * (count / round_index) ** (1 / 3))
        copy_vector(probabilities, round.context[: len(probabilities)])
        restrict_probabilities(round.actions, probabilities)
        for action in round.actions:
            probabilities[action] = (1 - epsilon) * probabilities[action] + epsilon / count

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        advantage = reward - self.baseline
        self.baseline += advantage / (self.pending_samples.total_count + 2)
        return self.pending_samples.append_sample(round, action, weight * advantage, probability)


@register_class("epoch-greedy")
class EpochGreedy(ERMAgent):
    """Explore-then-ERM without a horizon. It takes any class.

    Round t explores with probability `exploration`·(N/t)^(1/3), and otherwise follows the last best
    policy. It departs from the paper in three ways, so it reports no bound:

    - The paper's epoch is one uniform round and then a block of greedy rounds, whose length comes
      from a generalization bound. Here any round may explore, so every propensity is positive.
    - The paper learns from the uniform rounds only. Here every round is importance-weighted, with
      the mean reward subtracted to reduce the variance.
    - The paper calls the oracle in every epoch. Here the first call comes after 8·N rounds, and the
      next when their number has grown by a quarter, or has doubled if the oracle is approximate.

    Args:
        policies: any class with an oracle.
        exploration: scales the probability of a uniformly random action.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> from cb_agents import ConstantPolicies
    >>> agent = EpochGreedy(ConstantPolicies(2))
    >>> agent.observe_batch([0] * 249, [1] * 249, [1.0] * 249, [0.5] * 249)
    >>> agent.probabilities(0).round(3).tolist()
    [0.05, 0.95]
    """

    def __init__(
        self,
        policies: PolicyClass,
        *,
        exploration: float = 0.5,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(policies, None, seed, reward_range)
        self.exploration = validate_positive_number("exploration", exploration)

    def compute_next_fit_count(self, sample_count: int) -> int:
        growth = EXACT_REFIT_GROWTH if self.policies.exact else APPROXIMATE_REFIT_GROWTH
        return max(FIRST_FIT_ROUNDS_PER_ACTION * self.n_actions, math.ceil(sample_count * growth))

    def create_learner(self, layout: RoundLayout) -> EpochGreedyLearner:
        return EpochGreedyLearner(self.create_sample_buffer(layout), self.exploration)
