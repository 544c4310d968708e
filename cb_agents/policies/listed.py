"""Finite classes that give the advice of every policy."""

import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import (
    add_scaled,
    compute_exp,
    compute_max,
    copy_vector,
    exponentiate_scores,
    find_argmax,
    has_nonzero,
    normalize_weights,
)
from cb_agents.policies.advice import ActionAdvice, AdviceState, DistributionAdvice
from cb_agents.policies.base import MAX_ENUMERATED_POLICIES, PolicyClass
from cb_agents.policies.compiled_oracle import CompiledTally, OracleState
from cb_agents.policies.encoders import ContextEncoder, Contexts, TransformEncoder, ValidContext
from cb_agents.policies.oracles import Tally
from cb_agents.policies.policy import Advice, Names, Policy, validate_distributions
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, iterate_chunks, view_read_only
from cb_core.inputs import PolicyFunction
from cb_core.validation import check_array_size, validate_indices, validate_positive_integer


class ListedOracleState(OracleState):
    totals: FloatArray = stored("totals")

    def __init__(self, advice: AdviceState, size: int) -> None:
        self.advice, self.totals = advice, np.zeros(size)

    @kernel
    def add_rounds(self, rows: FloatArray, rewards: FloatArray) -> None:
        for t in range(len(rows)):
            self.advice.add_policy_rewards(rows[t], rewards[t], self.totals)

    @kernel
    def find_best_policy(self) -> tuple[float, int]:
        best_index = find_argmax(self.totals)
        return self.totals[best_index], best_index


class ListedWeights(State):
    cumulative_rewards: FloatArray = stored("totals")
    weights: FloatArray = stored("weights")  # not normalized
    learning_rate: float = stored("learning_rate")  # at which the weights were computed

    def __init__(self, advice: AdviceState, size: int, prior: FloatArray | None) -> None:
        self.advice, self.cumulative_rewards, self.learning_rate = advice, np.zeros(size), 0.0
        if prior is None:
            self.log_prior, self.weights = np.empty(0), np.ones(size)
        else:
            self.log_prior = np.log(prior, out=np.full(size, -np.inf), where=prior > 0)
            self.weights = prior / prior.max()

    @kernel
    def compute_action_probabilities(
        self, row: FloatArray, eta: float, probabilities: FloatArray
    ) -> None:
        self.advice.sum_weights_by_action(row, self.weights, probabilities)
        normalize_weights(probabilities)

    @kernel
    def update_weights(self, row: FloatArray, rewards: FloatArray, eta: float) -> None:
        if has_nonzero(rewards) or eta != self.learning_rate:
            self.advice.add_policy_rewards(row, rewards, self.cumulative_rewards)
            self.recompute_weights(eta)

    @kernel
    def recompute_weights(self, eta: float) -> None:
        totals, weights, self.learning_rate = self.cumulative_rewards, self.weights, eta
        if len(self.log_prior):
            copy_vector(weights, self.log_prior)
            add_scaled(weights, eta, totals)
            exponentiate_scores(weights)
        else:  # two fewer passes over memory
            max_total = compute_max(totals)
            for k in range(len(totals)):
                weights[k] = compute_exp(eta * (totals[k] - max_total))


class RandomizedTally(CompiledTally):
    """Also detects an expert whose advice is always uniform, which Exp4.P's bound requires."""

    def __init__(self, policies: "ListedPolicies") -> None:
        super().__init__(policies)
        self._uniform_experts = np.arange(policies.size)

    def inspect_rows(self, rows: FloatArray) -> None:
        n_actions, size = self.policies.n_actions, self.policies.size
        for start, stop in (0, 1), (1, None):  # the first round eliminates nearly all
            advice = rows[start:stop].reshape(-1, n_actions, size)[:, :, self._uniform_experts]
            is_uniform = (np.abs(advice - 1 / n_actions) < 1e-9).all(axis=(0, 1))
            self._uniform_experts = self._uniform_experts[is_uniform]
        self.has_uniform_expert = len(self._uniform_experts) > 0


@register_class("listed-policy")
class ListedPolicy(Policy):
    def __init__(self, policies: "ListedPolicies", index: int) -> None:
        super().__init__(policies)
        self.index = index

    def advise(self, contexts: Contexts) -> Advice:
        return self.policies.compute_policy_advice(self.index, contexts)

    def advise_context(self, context: ValidContext) -> int | FloatArray:
        if not self.policies.advises_single_contexts:
            return super().advise_context(context)
        advice = self.policies.compute_policy_advice(self.index, context)
        return advice if advice.ndim else int(advice)

    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        return self.policies.describe_policy(self.index, feature_names, labels)


class ListedPolicies(PolicyClass, ABC):
    """A finite class that gives the advice of all its policies. Every agent over a class takes it.

    Args:
        size: the number of policies.
        n_actions: the number of actions.
        randomised: whether `advise` returns distributions instead of actions.

    >>> class Thresholds(ListedPolicies):
    ...     def advise(self, contexts):
    ...         return contexts[:, :1] > np.linspace(0, 1, self.size)
    >>> Thresholds(size=11, n_actions=2).best([[0.25], [0.35]], [[1, 0], [0, 1]]).policy.index
    3
    """

    advises_single_contexts = False  # whether `compute_policy_advice` also takes one context

    def __init__(self, size: int, n_actions: int, randomised: bool = False) -> None:
        self.size, self.randomised = validate_positive_integer("size", size), randomised
        super().__init__(n_actions, math.log(self.size))
        check_policy_count(self.size)
        check_array_size("the advice for one round", self._row_width)

    @abstractmethod
    def advise(self, contexts: Contexts) -> ArrayLike:
        """Return `contexts` × policies actions or, if `randomised`, × actions probabilities."""

    def compute_valid_advice(self, contexts: Contexts) -> Advice:
        name, advice = f"{type(self).__name__}.advise()", self.advise(view_read_only(contexts))
        shape = (len(contexts), self.size, self.n_actions)[: 2 + self.randomised]
        if np.shape(advice) != shape:
            raise ValueError(
                f"{name} must return shape {shape}, not {np.shape(advice)}; "
                "a class that returns distributions is built with randomised=True"
            )
        if self.randomised:
            return validate_distributions(name, advice, 3)
        return validate_indices(name, advice, self.n_actions, ndim=2)

    def compute_policy_advice(self, index: int, contexts: Contexts) -> Advice:
        chunks = iterate_chunks(len(contexts), self._row_width)
        return np.concatenate(
            [self.compute_valid_advice(contexts[chunk])[:, index].copy() for chunk in chunks]
        )

    def describe_policy(self, index: int, feature_names: Names, labels: Names) -> str:
        return f"policy {index} of {self!r}"

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> PolicyFunction:
        return ListedPolicy(self, range(self.size)[index])

    @property
    def _row_width(self) -> int:
        return self.size * (self.n_actions if self.randomised else 1)

    def create_kernel_encoder(self, context_encoder: ContextEncoder) -> ContextEncoder:
        return TransformEncoder(context_encoder, self._compute_advice_rows, self._row_width)

    def _compute_advice_rows(self, contexts: Contexts) -> Advice:
        advice = self.compute_valid_advice(contexts)
        return advice.transpose(0, 2, 1) if self.randomised else advice

    def create_advice_state(self) -> AdviceState:
        return DistributionAdvice() if self.randomised else ActionAdvice()

    def enumerate_policies(self) -> Self:
        return self

    def tally(self) -> Tally:
        return RandomizedTally(self) if self.randomised else CompiledTally(self)

    def create_oracle_state(self) -> ListedOracleState:
        return ListedOracleState(self.create_advice_state(), self.size)

    def create_policy(self, oracle_state: ListedOracleState, tag: int) -> PolicyFunction:
        return self[tag]

    def create_weights(self, prior: FloatArray | None = None) -> ListedWeights:
        """Return exponential weights at `prior`, which is uniform by default."""
        return ListedWeights(self.create_advice_state(), self.size, prior)


def check_policy_count(size: int) -> None:
    if size > MAX_ENUMERATED_POLICIES:
        raise ValueError(
            f"{size:,} policies are above the limit of {MAX_ENUMERATED_POLICIES:,} for enumerating "
            "them; TabularPolicies, StumpPolicies and TreePolicies are exact without enumeration"
        )
