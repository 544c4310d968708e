"""Decision stumps: policies that compare one feature with one threshold."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.policies.base import ImmutablePolicies, encode_sample
from cb_agents.policies.compiled_oracle import CompiledTally
from cb_agents.policies.encoders import Contexts, ValidContext
from cb_agents.policies.listed import ListedPolicies
from cb_agents.policies.oracles import Tally
from cb_agents.policies.policy import Advice, Names, Policy, format_action, format_condition
from cb_agents.policies.stump_states import StumpOracleState, StumpWeights
from cb_agents.serialization import register_class
from cb_core.arrays import copy_read_only
from cb_core.features import FeatureEncoder
from cb_core.inputs import ContextBatch
from cb_core.validation import check_array_size, validate_finite_array, validate_positive_integer


@register_class("stump-policy")
class Stump(Policy):
    def __init__(self, policies: "StumpPolicies", index: int) -> None:
        super().__init__(policies)
        self.index, shape = index, (*policies.thresholds.shape, *[policies.n_actions] * 2)
        self.feature, column, self.left, self.right = map(int, np.unravel_index(index, shape))
        self.threshold = float(policies.thresholds[self.feature, column])

    def advise(self, contexts: Contexts) -> Advice:
        return np.where(contexts[:, self.feature] <= self.threshold, self.left, self.right)

    def advise_context(self, context: ValidContext) -> int:
        return self.left if context[self.feature] <= self.threshold else self.right

    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        condition = format_condition(self.feature, self.threshold, False, feature_names)
        right = self.right if labels is None else format_action(self.right, labels)
        return f"{format_action(self.left, labels)} if {condition} else {right}"


@register_class("stump-policies")
class StumpPolicies(ImmutablePolicies):
    """One action where `x[j] <= thresholds[j, b]` and another, or the same, elsewhere.

    With d features, B thresholds each and N actions there are d·B·N² stumps. Exp4 is exact on
    them, in O(d·B·N) a round.

    Args:
        thresholds: features × thresholds.
        n_actions: the number of actions.
        feature_encoder: converts named contexts to vectors; `from_contexts` fits one.

    >>> StumpPolicies([[0.5]], n_actions=2).best([[0.0], [1.0]], [[0, 1], [1, 0]]).policy
    action 1 if x[0] <= 0.5 else 0
    """

    is_rate_change_costly = True

    def __init__(
        self, thresholds: ArrayLike, n_actions: int, feature_encoder: FeatureEncoder | None = None
    ) -> None:
        super().__init__(n_actions)
        self.thresholds = copy_read_only(validate_finite_array("thresholds", thresholds, 2))
        split_count = validate_positive_integer("the number of thresholds", self.thresholds.size)
        self.n_features, self.feature_encoder = len(self.thresholds), feature_encoder
        self.log_size = math.log(split_count * self.n_actions**2)
        check_array_size("StumpPolicies", 4, split_count, self.n_actions)

    @classmethod
    def from_contexts(cls, contexts: ContextBatch, n_actions: int, n_thresholds: int = 16) -> Self:
        """Return the stumps at evenly spaced quantiles of each feature of a sample.

        Args:
            contexts: the sample: an array, a DataFrame or a list of dicts.
            n_actions: the number of actions.
            n_thresholds: the most quantiles of one feature.
        """
        sample, feature_encoder = encode_sample(contexts)
        sample, count = (
            np.sort(sample, axis=0),
            validate_positive_integer("n_thresholds", n_thresholds),
        )
        check_array_size("the thresholds", count, sample.shape[1])
        quantiles = sample[np.arange(1, count + 1) * len(sample) // (count + 1)].T
        # A threshold at a feature's maximum would split nothing, so it becomes the next value.
        limits = sample[(sample < sample[-1]).sum(axis=0) - 1, np.arange(sample.shape[1])]
        distinct = [np.unique(row) for row in np.minimum(quantiles, limits[:, None])]
        width = max(map(len, distinct))
        return cls([np.resize(row, width) for row in distinct], n_actions, feature_encoder)

    def tally(self) -> Tally:
        return CompiledTally(self)

    def create_oracle_state(self) -> StumpOracleState:
        return StumpOracleState(self.thresholds, self.n_actions)

    def create_policy(self, oracle_state: StumpOracleState, tag: int) -> Policy:
        return Stump(self, tag)

    def create_weights(self) -> StumpWeights:
        return StumpWeights(self.thresholds, self.n_actions)

    def enumerate_policies(self) -> ListedPolicies:
        """Return them by feature, then threshold, then left action, then right action."""
        self.check_enumerable()
        return ListedStumps(self)


class ListedStumps(ListedPolicies):
    def __init__(self, stumps: StumpPolicies) -> None:
        super().__init__(stumps.thresholds.size * stumps.n_actions**2, stumps.n_actions)
        self.stumps, self.n_features = stumps, stumps.n_features
        self.feature_encoder = stumps.feature_encoder

    def advise(self, contexts: Contexts) -> Advice:
        sides = contexts[:, :, None] > self.stumps.thresholds
        actions_by_side = np.indices((self.n_actions, self.n_actions), float).reshape(2, -1)
        return actions_by_side.take(sides, axis=0).reshape(len(contexts), -1)

    compute_valid_advice = advise
