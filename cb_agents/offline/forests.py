"""A forest of regression trees, stored as arrays so that it can be saved without code."""

import math
from typing import Self

import numpy as np

from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, IntArray, iterate_chunks

TREE_COUNT = 24
MAX_LEAF_COUNT, MAX_DEPTH = 128, 14
MAX_TREE_ROWS = 15_000  # drawn for each tree
MAX_SPLIT_FEATURES = 24  # tried at each node
LEAF_ROWS_PER_ROOT = 0.25  # a leaf has at least this times the square root of the rows


@register_class("policy-forest")
class Forest:
    """Extremely randomized trees (Geurts, Ernst and Wehenkel, 2006) that score some actions.

    Args:
        means, scales: standardize the features.
        roots: the first node of each tree.
        features, thresholds: the split of each node.
        children: nodes × 2. Both children of a leaf are the leaf itself.
        scores: nodes × actions.
        actions: the action of each column of `scores`.
    """

    def __init__(
        self,
        means: FloatArray,
        scales: FloatArray,
        roots: IntArray,
        features: IntArray,
        thresholds: FloatArray,
        children: IntArray,
        scores: FloatArray,
        actions: IntArray,
    ) -> None:
        self.means, self.scales, self.roots, self.features = means, scales, roots, features
        self.thresholds, self.children, self.scores = thresholds, children, scores
        self.actions = actions

    @classmethod
    def fit(cls, features: FloatArray, scores: FloatArray, actions: IntArray) -> Self:
        """Fit the differences between the columns of `scores`, which belong to `actions`."""
        from sklearn.ensemble import ExtraTreesRegressor

        row_count = min(len(features), MAX_TREE_ROWS)
        means, scales = features.mean(axis=0), features.std(axis=0)
        scales[scales == 0] = 1
        targets = scores - scores.mean(axis=1, keepdims=True)
        regressor = ExtraTreesRegressor(
            TREE_COUNT,
            max_depth=MAX_DEPTH,
            min_samples_leaf=math.ceil(LEAF_ROWS_PER_ROOT * math.sqrt(row_count)),
            max_features=min(features.shape[1], MAX_SPLIT_FEATURES),
            max_leaf_nodes=MAX_LEAF_COUNT,
            bootstrap=True,
            max_samples=row_count,
            random_state=0,
        )
        regressor.fit((features - means) / scales, np.squeeze(targets / (targets.std() or 1)))
        trees = [estimator.tree_ for estimator in regressor.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])], dtype=np.int64)
        children = []
        for root, tree in zip(roots, trees, strict=True):
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
        return cls(
            means,
            scales,
            roots,
            np.concatenate([tree.feature.clip(0) for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(children),
            np.concatenate([tree.value[..., 0] for tree in trees]),
            actions,
        )

    def predict_scores(self, features: FloatArray) -> FloatArray:
        """Return rows × `actions`: the sum of the trees' scores."""
        scores = np.empty((len(features), len(self.actions)))
        for chunk in iterate_chunks(len(features), len(self.roots) * len(self.actions)):
            values = (features[chunk] - self.means) / self.scales
            starts = np.arange(len(values))[:, None] * values.shape[1]
            nodes = np.tile(self.roots, (len(values), 1))
            for _ in range(MAX_DEPTH):
                is_above = values.take(starts + self.features[nodes]) > self.thresholds[nodes]
                nodes = self.children.take(2 * nodes + is_above)
            scores[chunk] = self.scores[nodes].sum(axis=1)
        return scores
