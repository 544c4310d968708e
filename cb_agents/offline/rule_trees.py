"""Small decision trees that choose actions, fitted to each action's estimated reward."""

import math
from dataclasses import dataclass

import numpy as np

from cb_agents.policies.tree import Pruning, TreePolicies
from cb_core.arrays import FloatArray, IntArray

MAX_DEPTH, MAX_LEAF_COUNT = 4, 8
BIN_COUNT = 64  # candidate thresholds of a feature
MIN_LEAF_ROWS, MIN_LEAF_SHARE = 5, 0.01
SPLIT_Z_SCORE = 2.0  # standard errors by which a split must beat a single action
MAX_PAIRED_FEATURES = 64  # among which an interaction is searched


@dataclass
class _Node:
    rows: IntArray
    action: int
    feature: int = 0
    cut: int = 0  # rows whose bin is above it go to the second child
    children: tuple["_Node", ...] = ()

    def list_nodes(self) -> list["_Node"]:
        """Return the nodes of the subtree, breadth first."""
        nodes = [self]
        for node in nodes:
            nodes += node.children
        return nodes

    def list_leaves(self) -> list["_Node"]:
        return [node for node in self.list_nodes() if not node.children]


class RuleTreeFitter:
    """Grows a regression tree on the differences between the actions, then prunes it by value.

    Args:
        features: rows × features.
        scores: rows × some actions, each row's estimated rewards.
        columns: the features that may be split on.
    """

    def __init__(self, features: FloatArray, scores: FloatArray, columns: IntArray) -> None:
        self._feature_count, self._columns = features.shape[1], columns
        self._scores = scores - scores.mean(axis=1, keepdims=True)
        self._thresholds = [select_thresholds(features[:, column]) for column in columns]
        self._bins = np.zeros((len(features), len(columns)), np.uint8)
        for index, column in enumerate(columns):
            self._bins[:, index] = self._thresholds[index].searchsorted(features[:, column])
        self._min_rows = max(MIN_LEAF_ROWS, MIN_LEAF_SHARE * len(features))

    def fit_tree(self, actions: IntArray, action_count: int) -> Pruning:
        """Return the policy. `actions` gives the action of each column of the scores."""
        rows = np.arange(len(self._scores))
        # A greedy split cannot see a pure interaction, so a second tree starts with one.
        roots = [self._grow(rows, 0, split) for split in [None, *self._find_interaction()]]
        for root in roots:
            self._prune(root)
        nodes = max(roots, key=self._compute_penalized_gain).list_nodes()
        is_split = np.array([bool(node.children) for node in nodes])
        policies = TreePolicies(
            [self._columns[node.feature] if node.children else 0 for node in nodes],
            [self._thresholds[node.feature][node.cut] if node.children else 0 for node in nodes],
            is_split * (2 * is_split.cumsum() - 1),
            self._feature_count,
            action_count,
        )
        return Pruning(policies, is_split, actions[[node.action for node in nodes]])

    def _grow(self, rows: IntArray, depth: int, split: tuple[int, int] | None = None) -> _Node:
        node = _Node(rows, int(self._scores[rows].sum(axis=0).argmax()))
        if depth < MAX_DEPTH and (split := split or self._find_split(rows)):
            node.feature, node.cut = split
            is_above = self._bins[rows, node.feature] > node.cut
            node.children = tuple(self._grow(rows[m], depth + 1) for m in (~is_above, is_above))
        return node

    def _find_split(self, rows: IntArray) -> tuple[int, int] | None:
        """Return the feature and the cut that most reduce the squared error."""
        from scipy.sparse import csr_array

        count, width = len(rows), len(self._columns)
        if count < 2 * self._min_rows or width == 0:
            return None
        cells = (self._bins[rows] + BIN_COUNT * np.arange(width, dtype=np.int32)).ravel()
        structure = cells, np.arange(count + 1, dtype=np.int32) * width
        indicators = csr_array((np.ones(len(cells)), *structure), (count, BIN_COUNT * width))
        scores = self._scores[rows] - self._scores[rows].mean(axis=0)
        totals = indicators.T @ np.column_stack([np.ones(count), scores])
        totals = totals.reshape(width, BIN_COUNT, -1).cumsum(axis=1)
        sizes = np.array([totals[..., 0], count - totals[..., 0]])
        gains = np.square(totals[..., 1:]).sum(axis=2) / sizes.prod(axis=0).clip(1)
        gains[sizes.min(axis=0) < self._min_rows] = 0
        return divmod(int(gains.argmax()), BIN_COUNT) if gains.any() else None

    def _find_interaction(self) -> list[tuple[int, int]]:
        """Return the median split of a feature in the strongest product of two such splits."""
        bins = self._bins[:, :MAX_PAIRED_FEATURES]
        if bins.shape[1] < 2:
            return []
        cuts = np.minimum(np.median(bins, axis=0), bins.max(axis=0) - 0.5).astype(int)
        sides = 1.0 * (bins > cuts)
        sides -= sides.mean(axis=0)
        scores = self._scores - self._scores.mean(axis=0)
        strengths = np.triu(sum(np.square(sides.T * column @ sides) for column in scores.T), 1)
        feature = int(strengths.max(axis=1).argmax())
        return [(feature, int(cuts[feature]))] if strengths.any() else []

    def _compute_gains(self, node: _Node) -> FloatArray:
        """Return the score of the subtree's action minus that of the node's, in each row."""
        return np.concatenate(
            [
                self._scores[leaf.rows, leaf.action] - self._scores[leaf.rows, node.action]
                for leaf in node.list_leaves()
            ]
        )

    def _compute_penalized_gain(self, node: _Node) -> float:
        gains, split_count = self._compute_gains(node), len(node.list_leaves()) - 1
        return gains.sum() - SPLIT_Z_SCORE * math.sqrt(split_count * (gains @ gains))

    def _prune(self, root: _Node) -> None:
        for node in reversed(root.list_nodes()):
            if self._compute_penalized_gain(node) <= 0:
                node.children = ()
        while len(root.list_leaves()) > MAX_LEAF_COUNT:
            last_splits = [node for node in root.list_nodes() if len(node.list_leaves()) == 2]
            min(last_splits, key=lambda node: self._compute_gains(node).sum()).children = ()


def select_thresholds(values: FloatArray) -> FloatArray:
    """Return fewer than `BIN_COUNT` thresholds near the quantiles, each with few digits."""
    distinct = np.unique(values)
    if len(distinct) <= BIN_COUNT:
        return distinct[:-1]
    quantiles = np.quantile(
        values, np.arange(1, 2 * BIN_COUNT, 2) / (2 * BIN_COUNT), method="lower"
    )
    return np.unique(list(map(_find_shortest_number, quantiles[:-1], quantiles[1:])))


def _find_shortest_number(low: float, high: float) -> float:
    """Return a number in [low, high] that has the fewest significant digits."""
    if low <= 0 <= high:
        return 0.0
    roundings = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((number for number in roundings if low <= number <= high), low)
