"""Encoding of positional features: dense arrays and SciPy sparse matrices."""

import sys
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from cb_core.features.rows import compute_offsets
from cb_core.inputs import Table
from cb_core.rounds import FeatureRows
from cb_core.validation import (
    check_array_size,
    validate_finite_array,
    validate_real_array,
)

MAX_SPARSE_COLUMNS = 2**40


def is_sparse(value: object) -> TypeGuard[Table]:
    """Return whether `value` is a SciPy sparse matrix or array, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


class Matrix(NamedTuple):
    """Validated positional features: all in `rows.dense`, or all in the sparse part."""

    rows: FeatureRows
    width: int

    @property
    def is_sparse(self) -> bool:
        return len(self.rows.offsets) > 0


def validate_matrix(name: str, values: Any) -> Matrix:
    """Accept a 2-D array, a sparse matrix or a list of sparse rows."""
    if isinstance(values, list | tuple) and values and is_sparse(values[0]):
        import scipy.sparse

        values = scipy.sparse.vstack([row.reshape(1, -1) for row in values])
    if not is_sparse(values):
        dense = validate_finite_array(name, values, 2)
        return Matrix(FeatureRows(dense if dense.flags.writeable else dense.copy()), dense.shape[1])
    matrix = values.tocsr() if values.ndim == 2 else values.reshape(1, -1).tocsr()
    row_count, width = matrix.shape
    if width > MAX_SPARSE_COLUMNS:
        raise ValueError(f"{name} has {width:,} columns, above the limit of 2^40; hash them")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    rows = FeatureRows(
        np.empty((row_count, 0)),
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int64),
        validate_finite_array(f"{name}.data", matrix.data, 1).copy(),
    )
    return Matrix(rows, width)


def validate_matrix_row(name: str, vector: Any) -> Matrix:
    """Accept a vector or a sparse row."""
    if not is_sparse(vector):
        vector = validate_finite_array(name, np.atleast_1d(validate_real_array(name, vector)), 1)
        return Matrix(FeatureRows(np.array([vector])), len(vector))
    matrix = validate_matrix(name, vector)
    if len(matrix.rows.dense) != 1:
        raise ValueError(f"{name} must be one sparse row, not a matrix of shape {vector.shape}")
    return matrix


def convert_to_sparse(matrix: Matrix) -> FeatureRows:
    if matrix.is_sparse:
        return matrix.rows
    dense = matrix.rows.dense
    rows, columns = np.nonzero(dense)
    offsets = compute_offsets(np.bincount(rows, minlength=len(dense)))
    return FeatureRows(np.empty((len(dense), 0)), offsets, columns.copy(), dense[rows, columns])


def convert_to_dense(matrix: Matrix, column_count: int) -> FeatureRows:
    """Return `column_count` dense columns; column j of a wider matrix is added to j modulo that."""
    if not matrix.is_sparse and matrix.width == column_count:
        return matrix.rows
    _, offsets, indices, values = convert_to_sparse(matrix)
    row_count = len(offsets) - 1
    check_array_size("the features", row_count, column_count, hint="pass fewer rows at a time")
    dense = np.zeros((row_count, column_count))
    rows = np.repeat(np.arange(row_count), np.diff(offsets))
    np.add.at(dense, (rows, indices % column_count), values)
    return FeatureRows(dense)
