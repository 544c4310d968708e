"""Every map from a finite set of contexts to the actions."""

import math

import numpy as np

from cb_agents.backend import kernel, stored
from cb_agents.backend.arithmetic import (
    add_scaled,
    exponentiate_scores,
    find_argmax,
    normalize_weights,
)
from cb_agents.policies.base import ImmutablePolicies, PolicyClass
from cb_agents.policies.compiled_oracle import CompiledTally, OracleState
from cb_agents.policies.encoders import Contexts
from cb_agents.policies.finite import TablePolicies
from cb_agents.policies.listed import ListedPolicies
from cb_agents.policies.oracles import Tally
from cb_agents.policies.policy import Advice, Names, Policy
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, IntArray
from cb_core.validation import check_array_size, validate_positive_integer

TAG_MASK = 2**31 - 1  # prevents overflow; the tag is used only for classes that can be enumerated


class RewardTable(OracleState):
    """Cumulative rewards by context and action.

    A policy's total is the sum of one entry from each row, so both its exponential weight and the
    best policy factorize over the contexts.
    """

    cumulative_rewards: FloatArray = stored("totals")

    def __init__(self, n_contexts: int, n_actions: int) -> None:
        self.cumulative_rewards = np.zeros((n_contexts, n_actions))

    @kernel
    def compute_action_probabilities(
        self, row: FloatArray, eta: float, probabilities: FloatArray
    ) -> None:
        totals = self.cumulative_rewards[int(row[0])]
        for action in range(len(probabilities)):
            probabilities[action] = eta * totals[action]
        exponentiate_scores(probabilities)
        normalize_weights(probabilities)

    @kernel
    def update_weights(self, row: FloatArray, rewards: FloatArray, eta: float) -> None:
        add_scaled(self.cumulative_rewards[int(row[0])], 1.0, rewards)

    @kernel
    def add_rounds(self, rows: FloatArray, rewards: FloatArray) -> None:
        for t in range(len(rows)):
            add_scaled(self.cumulative_rewards[int(rows[t, 0])], 1.0, rewards[t])

    @kernel
    def find_best_policy(self) -> tuple[float, int]:
        """The tag is the policy's index in `enumerate_policies()`."""
        totals, value, tag = self.cumulative_rewards, 0.0, 0
        for context in range(len(totals)):
            action = find_argmax(totals[context])
            value += totals[context, action]
            tag = (tag * totals.shape[1] + action) & TAG_MASK
        return value, tag


@register_class("tabular-policy")
class TabularPolicy(Policy):
    def __init__(self, policies: PolicyClass, actions: IntArray) -> None:
        super().__init__(policies)
        self.actions = actions

    def advise(self, contexts: Contexts) -> Advice:
        return self.actions[contexts]

    def advise_context(self, context: int) -> int:
        return self.actions.item(context)

    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        actions = self.actions if labels is None else np.array(labels)[self.actions]
        return f"actions {np.array2string(actions, threshold=20)} by context"


@register_class("tabular-policies")
class TabularPolicies(ImmutablePolicies):
    """All N^C maps from C contexts to N actions. Exp4 is exact on them, in O(N) a round.

    Args:
        n_contexts: contexts are the integers below it.
        n_actions: the number of actions.

    >>> TabularPolicies(2, 2).best([0, 1, 1], [[1, 0], [0, 1], [0, 1]])
    Best(policy=actions [0 1] by context, value=3.0, exact=True)
    """

    n_contexts: int

    def __init__(self, n_contexts: int, n_actions: int) -> None:
        super().__init__(n_actions)
        self.n_contexts = validate_positive_integer("n_contexts", n_contexts)
        self.log_size = self.n_contexts * math.log(self.n_actions)
        check_array_size(
            "TabularPolicies",
            self.n_contexts,
            self.n_actions,
            hint="describe contexts by features, and use StumpPolicies or TreePolicies",
        )

    def tally(self) -> Tally:
        return CompiledTally(self)

    def create_oracle_state(self) -> RewardTable:
        return RewardTable(self.n_contexts, self.n_actions)

    def create_weights(self) -> RewardTable:
        return self.create_oracle_state()

    def create_policy(self, oracle_state: RewardTable, tag: int) -> Policy:
        return TabularPolicy(self, oracle_state.cumulative_rewards.argmax(axis=1))

    def enumerate_policies(self) -> ListedPolicies:
        """Return them in the order of `itertools.product`: the last context changes fastest."""
        self.check_enumerable()
        indices = np.arange(self.n_actions**self.n_contexts)
        table = np.empty((self.n_contexts, len(indices)), np.min_scalar_type(self.n_actions - 1))
        for context in reversed(range(self.n_contexts)):
            indices, table[context] = np.divmod(indices, self.n_actions)
        return TablePolicies(table.T, self.n_actions)
