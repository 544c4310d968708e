"""ILOVETOCONBANDITS (Agarwal, Hsu, Kale, Langford, Li and Schapire, 2014)."""

import math
from typing import Any, NamedTuple

import numpy as np

from cb_agents.algorithms.oracle.epoch_greedy import EpochGreedyLearner
from cb_agents.algorithms.oracle.erm_agent import ERMAgent
from cb_agents.algorithms.policy_class_agent import Bound, BoundContext
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.base import PolicyClass
from cb_agents.policies.encoders import Contexts
from cb_agents.policies.mixture import MixturePolicy
from cb_agents.policies.oracles import HistoryTally, Tally
from cb_agents.policies.policy import Advice, compute_advice, convert_to_distributions
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.inputs import PolicyFunction
from cb_core.rounds import RoundLayout
from cb_core.saved_state import SavedState
from cb_core.validation import validate_failure_probability, validate_positive_number

PAPER_PSI = 100.0
BOUND_FACTOR = 4 * PAPER_PSI + 4 * math.sqrt(2) * (1 + 94.1)  # C₀ of Lemma 17 for doubling epochs
VIOLATION_TOLERANCE = 1e-9  # a smaller violation of a variance constraint is rounding error


class Coordinate(NamedTuple):
    """A policy, its advice on the history, and its limit 2N + b on the importance weight."""

    policy: PolicyFunction
    advice: Advice
    variance_limit: float


class CoordinateDescent:
    """Algorithm 2 of the paper, which finds weights Q over the policies π such that

        Σ Q(π)·(2N + b(π)) ≤ 2N,   and   V(π) = mean 1/Q^μ(π(x) | x) ≤ 2N + b(π) for every π,

    where b(π) is π's estimated regret over ψμ, and Q^μ = (1 - Nμ)·Q + μ.
    """

    def __init__(
        self, policies: PolicyClass, contexts: Contexts, rewards: FloatArray, mu: float, psi: float
    ) -> None:
        self.policies, self.contexts, self.rewards = policies, contexts, rewards
        self.mu, self.psi, self.oracle_call_count = mu, psi, 0

    def find_mixture(self) -> MixturePolicy:
        n, mu = self.policies.n_actions, self.mu
        best_policy, best_advice = self._call_oracle(self.rewards)
        best_reward = average_advised(best_advice, self.rewards)
        support = [Coordinate(best_policy, best_advice, 2 * n)]
        weights, action_weights = np.zeros(1), np.zeros(self.rewards.shape)  # Q(π) and Q(a | x)
        while True:
            limits = np.array([coordinate.variance_limit for coordinate in support])
            scale = 2 * n / max(weights @ limits, 2 * n)
            weights, action_weights = scale * weights, scale * action_weights
            inverses = 1 / ((1 - n * mu) * action_weights + mu)
            variances = [average_advised(coordinate.advice, inverses) for coordinate in support]
            index = int(np.argmax(variances - limits))
            coordinate, variance = support[index], variances[index]
            if variance <= coordinate.variance_limit + VIOLATION_TOLERANCE:
                policy, advice = self._call_oracle(self.rewards + self.psi * mu * inverses)
                regret = max(best_reward - average_advised(advice, self.rewards), 0)
                coordinate = Coordinate(policy, advice, 2 * n + regret / (self.psi * mu))
                variance = average_advised(advice, inverses)
                if variance <= coordinate.variance_limit + VIOLATION_TOLERANCE:
                    break
                index, support, weights = (
                    len(support),
                    [*support, coordinate],
                    np.append(weights, 0),
                )
            second_moment = average_advised(coordinate.advice, inverses**2)
            step = (2 * variance - coordinate.variance_limit) / (2 * (1 - n * mu) * second_moment)
            weights[index] += step
            action_weights += step * convert_to_distributions(coordinate.advice, n)
        weights[0] += 1 - weights.sum()
        return MixturePolicy(self.policies, [item.policy for item in support], weights, mu)

    def _call_oracle(self, rewards: FloatArray) -> tuple[PolicyFunction, Advice]:
        self.oracle_call_count += 1
        oracle = self.policies.tally()
        oracle.count(self.contexts, rewards)
        policy = oracle.best().policy
        return policy, compute_advice(policy, self.contexts, self.policies.n_actions)


def average_advised(advice: Advice, values: FloatArray) -> float:
    """Return the mean over the rounds of the advised action's entry in `values`."""
    if advice.ndim == 2:
        return float((advice * values).sum() / len(values))
    return float(values[np.arange(len(values)), advice].mean())


@register_class("ilovetoconbandits")
class ILOVETOCONBANDITS(ERMAgent):
    """√T regret on i.i.d. rounds, over any class with an oracle. It stores every round.

    Whenever the number of rounds t doubles, it finds a sparse mixture of policies with low
    estimated regret, under which every good policy's reward can be estimated with low variance. It
    plays that mixture with the minimum probability μ = min(1/2N, `mu_scale`·√(d/(N·t))), where
    d = ln(16·t²·|Π|/δ).

    It departs from the paper in these ways:

    - The paper has `psi=100` and `mu_scale=1`, and a bound is reported only for those values.
    - The mean reward is subtracted before importance weighting, to reduce the variance.
    - Coordinate descent tries the policies of the mixture before it calls the oracle.
    - ln|Π| is 0 for a continuous class, and that of a small pruning for `TreePolicies`.

    Args:
        policies: any class with an oracle.
        psi: how much estimated regret a policy may have and still get weight.
        mu_scale: scales the minimum probability μ.
        delta: the probability with which the bound may fail.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    Attributes:
        oracle_call_count: the number of oracle calls so far.

    >>> from cb_agents import ConstantPolicies
    >>> agent = ILOVETOCONBANDITS(ConstantPolicies(2))
    >>> agent.observe_batch([0] * 1024, [0, 1] * 512, [0.0, 1.0] * 512, [0.5] * 1024)
    >>> agent.probabilities(0).round(3).tolist()
    [0.03, 0.97]
    """

    def __init__(
        self,
        policies: PolicyClass,
        psi: float = 0.1,
        mu_scale: float = 0.3,
        delta: float = 0.05,
        *,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        super().__init__(policies, None, seed, reward_range)
        self.psi = validate_positive_number("psi", psi)
        self.mu_scale = validate_positive_number("mu_scale", mu_scale)
        self.delta, self.oracle_call_count = validate_failure_probability(delta), 0

    def compute_next_fit_count(self, sample_count: int) -> int:
        return max(1, 2 * sample_count)

    def create_learner(self, layout: RoundLayout) -> EpochGreedyLearner:
        return EpochGreedyLearner(self.create_sample_buffer(layout), exploration=0.0)

    def create_oracle(self) -> Tally:
        return HistoryTally(self.policies, self.policies.best)

    def find_policy(self, oracle: Tally) -> MixturePolicy:
        contexts, rewards = oracle.get_state().values()
        n, t = self.n_actions, len(rewards)
        mu = min(1 / (2 * n), self.mu_scale * math.sqrt(self._compute_log_term(t) / (n * t)))
        solver = CoordinateDescent(self.policies, contexts, rewards, mu, self.psi)
        mixture = solver.find_mixture()
        self.oracle_call_count += solver.oracle_call_count
        return mixture

    def _compute_log_term(self, round_count: Any) -> Any:
        log_size = self.policies.complexity if math.isfinite(self.policies.complexity) else 0
        return math.log(16 / self.delta) + 2 * np.log(round_count) + log_size

    def compute_regret_bound(self, context: BoundContext) -> Bound | None:
        policies, n = self.policies, self.n_actions
        if (self.psi, self.mu_scale) != (PAPER_PSI, 1) or context.kind != "iid":
            return None
        if not (policies.exact and policies.complexity == policies.log_size < math.inf):
            return None
        warmup_end = 1  # of the last epoch whose μ is 1/2N
        while 4 * n * self._compute_log_term(2.0 * warmup_end) > 2 * warmup_end:
            warmup_end *= 2
        epoch_ends = 2 ** np.ceil(np.log2(context.rounds))
        curve = BOUND_FACTOR * (
            4 * n * self._compute_log_term(float(warmup_end))
            + np.sqrt(8 * n * self._compute_log_term(epoch_ends) * epoch_ends)
        ) + np.sqrt(8 * context.rounds * math.log(2 / self.delta))
        return Bound(curve, f"with probability {1 - self.delta:g}")

    def get_learned_state(self) -> SavedState | None:
        state = super().get_learned_state()
        return state and state | {"oracle_call_count": self.oracle_call_count}

    def set_learned_state(self, state: SavedState | None) -> None:
        super().set_learned_state(state)
        self.oracle_call_count = state["oracle_call_count"] if state else 0
