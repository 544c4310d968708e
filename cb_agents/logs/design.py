"""Design matrices for the regressions on a log."""

from typing import Any, Self

import numpy as np

from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, IntArray
from cb_core.features.rows import get_offsets
from cb_core.rounds import FeatureRows

CONSTANT_TOLERANCE = 1e-12  # relative to its mean, a smaller spread of a feature is rounding error
MIN_KEY_COUNT = 2  # a sparse feature of one row says nothing about any other


@register_class("design-encoder")
class DesignEncoder:
    """Standardizes dense features, and gives each frequent sparse feature a column.

    Args:
        means, scales: of the dense features. A constant feature has the scale 0.
        keys: the indices of the sparse features that have a column, the most frequent first.
        key_scales: the reciprocal of the largest magnitude of each of them.
    """

    def __init__(
        self, means: FloatArray, scales: FloatArray, keys: IntArray, key_scales: FloatArray
    ) -> None:
        self.means, self.scales, self.keys, self.key_scales = means, scales, keys, key_scales
        self._key_order = np.argsort(keys)
        self._sorted_keys = np.append(keys[self._key_order], np.iinfo(np.int64).max)

    @classmethod
    def fit(cls, rows: FeatureRows, max_key_count: int) -> Self:
        means, spreads = rows.dense.mean(axis=0), rows.dense.std(axis=0)
        scales = 1 / np.where(spreads > CONSTANT_TOLERANCE * np.abs(means), spreads, np.inf)
        keys, codes, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)
        magnitudes = np.zeros(len(keys))
        np.maximum.at(magnitudes, codes, np.abs(rows.values))
        kept = np.argsort(-counts, kind="stable")[:max_key_count]
        kept = kept[(counts[kept] >= MIN_KEY_COUNT) & (magnitudes[kept] > 0)]
        return cls(means, scales, keys[kept], 1 / magnitudes[kept])

    @property
    def column_count(self) -> int:
        return 1 + len(self.means) + len(self.keys)

    def encode_dense(self, rows: FeatureRows) -> FloatArray:
        return (rows.dense - self.means) * self.scales

    def encode_sparse(self, rows: FeatureRows) -> Any:
        """Return a CSR matrix with a column for each of `keys`."""
        from scipy.sparse import csr_array

        positions = self._sorted_keys.searchsorted(rows.indices)
        is_known = self._sorted_keys[positions] == rows.indices
        columns = self._key_order[positions[is_known]]
        offsets = np.append(0, is_known.cumsum())[get_offsets(rows)]
        values = rows.values[is_known] * self.key_scales[columns]
        return csr_array((values, columns, offsets), (len(rows.dense), len(self.keys)))

    def encode(self, rows: FeatureRows) -> Any:
        """Return a CSR matrix: an intercept, the dense features, then the sparse ones."""
        from scipy.sparse import csr_array, hstack

        dense = np.column_stack([np.ones(len(rows.dense)), self.encode_dense(rows)])
        row_count, width = dense.shape
        structure = np.tile(np.arange(width), row_count), np.arange(row_count + 1) * width
        matrix = csr_array((dense.ravel(), *structure), dense.shape)
        return hstack([matrix, self.encode_sparse(rows)], "csr") if len(self.keys) else matrix
