"""Cross-fitting folds of a shuffled log."""

import numpy as np

from cb_agents.logs.clusters import MIN_CLUSTER_COUNT
from cb_agents.logs.digests import Digests
from cb_core.arrays import IntArray

FOLD_COUNT = 5
FOLDS = [slice(start, None, FOLD_COUNT) for start in range(FOLD_COUNT)]  # without clusters


def can_split_by_cluster(clusters: Digests | None) -> bool:
    """Return whether there are enough clusters to keep each of them on one side of a split."""
    return clusters is not None and len(np.unique(clusters)) >= MIN_CLUSTER_COUNT


def assign_folds(
    clusters: Digests | None, row_count: int, fold_count: int = FOLD_COUNT
) -> IntArray:
    """Return each row's fold. All rows of a cluster share one, in every part of a log."""
    if clusters is not None and can_split_by_cluster(clusters):
        return (clusters % np.uint64(fold_count)).astype(np.int64)
    return np.arange(row_count) % fold_count
