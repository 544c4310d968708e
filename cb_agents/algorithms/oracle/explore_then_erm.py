"""Explore uniformly, call the oracle once, and commit."""

import math

import numpy as np

from cb_agents.algorithms.oracle.erm_agent import NEVER, ERMAgent, SampleBuffer
from cb_agents.algorithms.policy_class_agent import Bound, BoundContext
from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import (
    copy_vector,
)
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.base import PolicyClass
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import (
    validate_failure_probability,
    validate_positive_integer,
)


class ExploreThenERMLearner(State):
    pending_samples: SampleBuffer = stored("samples")

    def __init__(self, pending_samples: SampleBuffer) -> None:
        self.pending_samples = pending_samples

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        copy_vector(probabilities, round.context[: len(probabilities)])  # uniform until the fit

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        return self.pending_samples.append_sample(round, action, weight * reward, probability)


@register_class("explore-then-erm")
class ExploreThenERM(ERMAgent):
    """Plays uniformly until it has observed `n_explore` rewards, then commits to the best policy.

    It takes any class. Its regret grows as T^(2/3) on i.i.d. rounds, and linearly on others.

    Args:
        policies: any class with an oracle.
        horizon: the planned number of rounds T.
        n_explore: by default (N²·Λ·T²/2)^(1/3) with Λ = ln(2|Π|/δ), or N^(1/3)·T^(2/3) for a
            continuous class, and at most T/3.
        delta: the probability with which the bound may fail.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> from cb_agents import ConstantPolicies
    >>> agent = ExploreThenERM(ConstantPolicies(2), horizon=10, n_explore=1)
    >>> agent.observe(None, action=1, reward=1.0, probability=0.5)
    >>> agent.policy
    always action 1
    """

    horizon: int

    def __init__(
        self,
        policies: PolicyClass,
        horizon: int,
        n_explore: int | None = None,
        delta: float = 0.05,
        *,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(
            policies, validate_positive_integer("horizon", horizon), seed, reward_range
        )
        self.delta = validate_failure_probability(delta)
        if n_explore is None:
            n = self.n_actions
            factor = n * n * self._log_term / 2 if math.isfinite(self._log_term) else n
            n_explore = max(1, min(round((factor * self.horizon**2) ** (1 / 3)), self.horizon // 3))
        self.n_explore = validate_positive_integer("n_explore", n_explore)

    @property
    def _log_term(self) -> float:
        return self.policies.log_size + math.log(2 / self.delta)

    def compute_next_fit_count(self, sample_count: int) -> int:
        return NEVER if sample_count else self.n_explore

    def create_learner(self, layout: RoundLayout) -> ExploreThenERMLearner:
        return ExploreThenERMLearner(self.create_sample_buffer(layout))

    def compute_regret_bound(self, context: BoundContext) -> Bound | None:
        if context.kind != "iid" or not self.policies.exact or math.isinf(self._log_term):
            return None
        gap = self.n_actions * math.sqrt(2 * self._log_term / self.n_explore)
        exploration_rounds = np.minimum(context.rounds, self.n_explore)
        bound_type = f"in expected reward, with probability {1 - self.delta:g}"
        return Bound(exploration_rounds + (context.rounds - exploration_rounds) * gap, bound_type)
