"""Sums over independent groups of rows, from which every estimate and interval is computed.

A group is a row, or a cluster. A log that is read in chunks has a fixed number of groups, each a
union of clusters: such unions are independent too, and their sums take constant memory.
"""

from typing import NamedTuple, Self

import numpy as np

from cb_agents.logs.digests import Digests
from cb_core.arrays import FloatArray, IntArray

STREAMED_GROUP_COUNT = 2**14  # the standard error is then known to within 0.6%


class Grouping(NamedTuple):
    """The group and the weight of each row."""

    codes: IntArray | None  # None if each row is a group
    size: int
    row_weights: FloatArray | None

    @classmethod
    def create(
        cls,
        row_count: int,
        clusters: Digests | IntArray | None,
        row_weights: FloatArray | None = None,
        is_streamed: bool = False,
    ) -> Self:
        if is_streamed:
            keys = np.arange(row_count) if clusters is None else clusters
            codes = (keys % STREAMED_GROUP_COUNT).astype(np.int64)
            return cls(codes, STREAMED_GROUP_COUNT, row_weights)
        if clusters is None:
            return cls(None, row_count, row_weights)
        distinct, codes = np.unique(clusters, return_inverse=True)
        return cls(codes, len(distinct), row_weights)

    def weight_rows(self, values: FloatArray) -> FloatArray:
        return values if self.row_weights is None else values * self.row_weights

    def sum_rows(self, values: FloatArray) -> FloatArray:
        """Return the weighted sum of `values` in each group."""
        weighted = self.weight_rows(values)
        if self.codes is None:
            return weighted
        return np.asarray(np.bincount(self.codes, weighted, self.size), np.float64)


def convert_to_terms(sums: FloatArray, sizes: FloatArray) -> FloatArray:
    """Return independent terms whose mean is Σ sums / Σ sizes, and whose spread is its error.

    They are jackknife pseudo-values, which allow for groups of unequal size (the CR3 estimator).
    """
    sums, sizes = sums[sizes > 0], sizes[sizes > 0]
    if sizes.min() == sizes.max():
        return sums / sizes[0]
    mean, total = sums.sum() / sizes.sum(), sizes.sum()
    deviations = (len(sizes) - 1) * (sums - mean * sizes) / np.maximum(total - sizes, sizes.min())
    return mean + deviations - deviations.mean()


def merge_clusters(
    terms: FloatArray, clusters: Digests | IntArray | None, weights: FloatArray | None = None
) -> FloatArray:
    """Return an independent term for each cluster, with the weighted mean of the rows' `terms`."""
    grouping = Grouping.create(len(terms), clusters, weights)
    return convert_to_terms(grouping.sum_rows(terms), grouping.sum_rows(np.ones(len(terms))))
