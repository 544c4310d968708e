"""Every pruning of one partition tree, with any action at each leaf."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.backend.arithmetic import LN2
from cb_agents.policies.base import ImmutablePolicies, encode_sample
from cb_agents.policies.compiled_oracle import CompiledTally
from cb_agents.policies.encoders import Contexts, ValidContext
from cb_agents.policies.oracles import Tally
from cb_agents.policies.partition import Partition, build_median_tree, split_levels
from cb_agents.policies.policy import Advice, Names, Policy, format_action, format_condition
from cb_agents.policies.tree_states import TreeOracleState, TreeWeights
from cb_agents.serialization import register_class
from cb_core.arrays import BoolArray, FloatArray, IntArray, copy_read_only
from cb_core.features import FeatureEncoder
from cb_core.inputs import ContextBatch
from cb_core.validation import (
    check_array_size,
    check_equal_lengths,
    validate_finite_array,
    validate_indices,
    validate_integer,
    validate_number_in_range,
    validate_positive_integer,
)

MAX_DEPTH = 1000
TUNED_LEAF_COUNT = 32  # learning rates are tuned for a best pruning of this size
MAX_PRINTED_LEAVES = 32


@register_class("pruning-policy")
class Pruning(Policy):
    def __init__(self, policies: "TreePolicies", is_split: BoolArray, actions: IntArray) -> None:
        super().__init__(policies)
        self.is_split, self.actions = is_split, actions

    def advise(self, contexts: Contexts) -> Advice:
        tree, nodes = self.policies, np.zeros(len(contexts), np.int64)
        while len(rows := np.flatnonzero(self.is_split[nodes])):
            inner = nodes[rows]
            goes_right = contexts[rows, tree.split_features[inner]] > tree.thresholds[inner]
            nodes[rows] = tree.children[inner] + goes_right
        return self.actions[nodes]

    def advise_context(self, context: ValidContext) -> int:
        tree, node = self.policies, 0
        while self.is_split[node]:
            goes_right = context.item(tree.split_features.item(node)) > tree.thresholds.item(node)
            node = tree.children.item(node) + goes_right
        return self.actions.item(node)

    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        leaves = list(self._iterate_leaves(feature_names))
        title = f"a tree with {len(leaves)} leaves"
        if feature_names is None or len(leaves) > MAX_PRINTED_LEAVES:
            return title
        rules = (
            f"  {format_action(self.actions[node], labels)} if {' and '.join(conditions) or True}"
            for node, conditions in leaves
        )
        return "\n".join([f"{title}:", *rules])

    def _iterate_leaves(self, feature_names: Names) -> Iterator[tuple[int, list[str]]]:
        tree = self.policies
        stack: list[tuple[int, list[str]]] = [(0, [])]
        while stack:
            node, conditions = stack.pop()
            if not self.is_split[node]:
                yield node, conditions
                continue
            feature, threshold = tree.split_features[node], tree.thresholds[node]
            for side in 1, 0:
                condition = format_condition(feature, threshold, bool(side), feature_names)
                stack.append((tree.children[node] + side, [*conditions, condition]))


@register_class("tree-policies")
class TreePolicies(ImmutablePolicies):
    """Every pruning of one tree, with any action at each leaf. Build it with `from_contexts`.

    Exp4 and the oracle are exact, in O(depth × actions) a round. Exp4's prior stops at each inner
    node with probability ½, so a small best tree is learned fast however deep the whole tree is.

    Args:
        split_features, thresholds: by node: it sends a context left if that feature is at most the
            threshold.
        children: by node: its left child, which the right one follows; 0 for a leaf.
        n_features: the length of a context.
        n_actions: the number of actions.
        feature_encoder: converts named contexts to vectors; `from_contexts` fits one.

    >>> contexts = np.random.default_rng(0).random((20_000, 3))
    >>> TreePolicies.from_contexts(contexts, n_actions=4, depth=12).size_description
    'about 10^2669'
    """

    is_rate_change_costly = True

    def __init__(
        self,
        split_features: ArrayLike,
        thresholds: ArrayLike,
        children: ArrayLike,
        n_features: int,
        n_actions: int,
        feature_encoder: FeatureEncoder | None = None,
    ) -> None:
        super().__init__(n_actions)
        self.n_features = validate_positive_integer("n_features", n_features)
        self.feature_encoder = feature_encoder
        self.thresholds = copy_read_only(validate_finite_array("thresholds", thresholds, 1))
        node_count = len(self.thresholds)
        split_features = validate_indices("split_features", split_features, n_features)
        self.split_features = copy_read_only(split_features)
        self.children = copy_read_only(validate_indices("children", children, node_count))
        check_equal_lengths(
            features=self.split_features, thresholds=self.thresholds, children=self.children
        )
        inner = np.flatnonzero(self.children)
        is_ordered = np.array_equal(self.children[inner], np.arange(1, node_count, 2))
        if not is_ordered or node_count % 2 == 0 or (self.children[inner] <= inner).any():
            raise ValueError("children must list a binary tree breadth first; use from_contexts")
        check_array_size("TreePolicies", node_count, self.n_actions, hint="use a smaller depth")
        levels = split_levels(self.children)
        self.depth = len(levels) - 1
        log_sizes = np.full(node_count, math.log(self.n_actions))
        for level in reversed(levels):
            nodes = level.start + np.flatnonzero(self.children[level])
            left = self.children[nodes]
            log_sizes[nodes] = np.logaddexp(log_sizes[nodes], log_sizes[left] + log_sizes[left + 1])
        self.log_size = float(log_sizes[0])

    @classmethod
    def from_contexts(
        cls,
        contexts: ContextBatch,
        n_actions: int,
        depth: int = 10,
        features: Sequence[int | str] | None = None,
    ) -> Self:
        """Return the prunings of a tree that splits a sample at its medians. It needs no rewards.


        Args:
            contexts: the sample: an array, a DataFrame or a list of dicts.
            n_actions: the number of actions.
            depth: the most levels; a node that contains a single point is not split.
            features: those through which successive levels cycle, as positions of columns or names
                of encoded features; all by default.
        """
        sample, feature_encoder = encode_sample(contexts)
        n_features = sample.shape[1]
        if features is not None and feature_encoder is not None:
            features = [_find_feature(feature, feature_encoder) for feature in features]
        selected: Any = range(n_features) if features is None else features
        order = validate_indices("features", selected, n_features)
        validate_positive_integer("the length of features", len(order))
        validate_number_in_range("depth", validate_integer("depth", depth), 0, MAX_DEPTH)
        tree = build_median_tree(sample, int(depth), order)
        return cls(
            tree.features, tree.thresholds, tree.children, n_features, n_actions, feature_encoder
        )

    def tally(self) -> Tally:
        return CompiledTally(self)

    def create_oracle_state(self) -> TreeOracleState:
        return TreeOracleState(self._create_partition(), self.depth, self.n_actions)

    def create_policy(self, oracle_state: TreeOracleState, tag: int) -> Policy:
        actions = oracle_state.cumulative_rewards.argmax(axis=1)
        return Pruning(self, oracle_state.split_counts > 0, actions)

    def create_weights(self) -> TreeWeights:
        return TreeWeights(self._create_partition(), self.depth, self.n_actions)

    def _create_partition(self) -> Partition:
        return Partition(self.split_features, self.thresholds, self.children)

    @property
    def complexity(self) -> float:
        leaf_count = min(TUNED_LEAF_COUNT, (len(self.children) + 1) // 2)
        return float(self.compute_divergence(np.array([leaf_count]))[0])

    def compute_divergence(self, tags: IntArray) -> FloatArray:
        return (2 * tags - 1) * LN2 + tags * math.log(self.n_actions)

    def __repr__(self) -> str:
        return f"TreePolicies(depth={self.depth}, n_actions={self.n_actions})"


def _find_feature(feature: int | str, feature_encoder: FeatureEncoder) -> int:
    """Return the encoded column of a feature's name, or of a position in the sample."""
    input_names, feature_names = feature_encoder.input_names, feature_encoder.feature_names
    name = dict(enumerate(input_names)).get(feature, feature)  # type: ignore[arg-type]
    if name not in feature_names:
        raise ValueError(f"features contains {name!r}, which is not among {feature_names}")
    return feature_names.index(name)
