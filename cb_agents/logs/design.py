"""Design matrices for the regressions on a log."""

from typing import Self

import numpy as np

from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray, IntArray
from cb_core.features.rows import get_offsets
from cb_core.inputs import Table
from cb_core.rounds import FeatureRows

CONSTANT_TOLERANCE = 1e-12  # relative to its mean, a smaller spread of a feature is rounding error
BIN_COUNT = 10  # quantile bins of a dense feature
BIN_VALUE = 2.0  # of a bin's indicator, whose variance is then near a standardized feature's
MAX_BINNED_FEATURES = 64
MIN_KEY_COUNT = 2  # a sparse feature of one row says nothing about any other


@register_class("design-encoder")
class DesignEncoder:
    """Standardizes dense features, and gives each frequent sparse feature a column.

    Args:
        means, scales: of the dense features. A constant feature has the scale 0.
        keys: the indices of the sparse features that have a column, the most frequent first.
        key_scales: the reciprocal of the largest magnitude of each of them.
        bin_edges: features × edges, for the first dense features. Each bin gets an indicator
            column, so that a linear model can fit a nonlinear effect. A row of infinities gives
            its feature no bins.
    """

    def __init__(
        self,
        means: FloatArray,
        scales: FloatArray,
        keys: IntArray,
        key_scales: FloatArray,
        bin_edges: FloatArray | None = None,
    ) -> None:
        self.means, self.scales, self.keys, self.key_scales = means, scales, keys, key_scales
        self.bin_edges = bin_edges
        self._binned_features = (
            [] if bin_edges is None else np.flatnonzero(bin_edges[:, 0] < np.inf).tolist()
        )
        self._key_order = np.argsort(keys)
        self._sorted_keys = np.append(keys[self._key_order], np.iinfo(np.int64).max)

    @classmethod
    def fit(cls, rows: FeatureRows, max_key_count: int, has_bins: bool = False) -> Self:
        means, spreads = rows.dense.mean(axis=0), rows.dense.std(axis=0)
        scales = 1 / np.where(spreads > CONSTANT_TOLERANCE * np.abs(means), spreads, np.inf)
        keys, codes, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)
        magnitudes = np.zeros(len(keys))
        np.maximum.at(magnitudes, codes, np.abs(rows.values))
        kept = np.argsort(-counts, kind="stable")[:max_key_count]
        kept = kept[(counts[kept] >= MIN_KEY_COUNT) & (magnitudes[kept] > 0)]
        return cls(
            means,
            scales,
            keys[kept],
            1 / magnitudes[kept],
            _fit_bins(rows.dense) if has_bins else None,
        )

    @property
    def column_count(self) -> int:
        return 1 + len(self.means) + len(self.keys) + BIN_COUNT * len(self._binned_features)

    def encode_dense(self, rows: FeatureRows) -> FloatArray:
        return (rows.dense[:, : len(self.means)] - self.means) * self.scales

    def encode_sparse(self, rows: FeatureRows) -> Table:
        """Return a CSR matrix with a column for each of `keys`."""
        from scipy.sparse import csr_array

        positions = self._sorted_keys.searchsorted(rows.indices)
        is_known = self._sorted_keys[positions] == rows.indices
        columns = self._key_order[positions[is_known]]
        offsets = np.append(0, is_known.cumsum())[get_offsets(rows)]
        values = rows.values[is_known] * self.key_scales[columns]
        return csr_array((values, columns, offsets), (len(rows.dense), len(self.keys)))

    def encode(self, rows: FeatureRows) -> Table:
        """Return a CSR matrix: an intercept, the dense features, the sparse ones, the bins."""
        from scipy.sparse import csr_array, hstack

        dense = np.column_stack([np.ones(len(rows.dense)), self.encode_dense(rows)])
        row_count, width = dense.shape
        structure = np.tile(np.arange(width), row_count), np.arange(row_count + 1) * width
        matrix = csr_array((dense.ravel(), *structure), dense.shape)
        parts = [matrix, self.encode_sparse(rows)] if len(self.keys) else [matrix]
        if self._binned_features:
            parts.append(self._encode_bins(rows.dense))
        return hstack(parts, "csr") if len(parts) > 1 else matrix

    def _encode_bins(self, dense: FloatArray) -> Table:
        from scipy.sparse import csr_array

        assert self.bin_edges is not None
        features = self._binned_features
        bins = np.column_stack([self.bin_edges[j].searchsorted(dense[:, j]) for j in features])
        columns = (bins + BIN_COUNT * np.arange(len(features))).ravel()
        structure = columns, np.arange(len(dense) + 1) * len(features)
        shape = len(dense), BIN_COUNT * len(features)
        return csr_array((np.full(len(columns), BIN_VALUE), *structure), shape)


def _fit_bins(dense: FloatArray) -> FloatArray | None:
    """Return quantiles of the features that have more than two values, or None if none has."""
    values = dense[:, :MAX_BINNED_FEATURES]
    has_inner_values = ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)
    if not has_inner_values.any():
        return None
    edges = np.quantile(values, np.arange(1, BIN_COUNT) / BIN_COUNT, axis=0, method="lower")
    return np.where(has_inner_values, edges, np.inf).T.copy()
