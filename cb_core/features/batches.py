"""Row access that is the same for lists, arrays, DataFrames and sparse matrices."""

from typing import Any

import numpy as np

from cb_core.features.matrices import is_sparse
from cb_core.features.records import is_named, is_pandas
from cb_core.inputs import Context, ContextBatch


def has_names(context: object) -> bool:
    """Return whether a context is read by name. A pandas row with the default index is not."""
    if is_pandas(context, "Series") or is_pandas(context, "DataFrame"):
        names = context.axes[-1]
        is_numeric = np.asarray(context).dtype.kind in "biuf"
        return not (is_numeric and names.tolist() == list(range(len(names))))
    return is_named(context)


def count_rows(rows: Any) -> int:
    """Return the length of a batch; a sparse matrix has no `len`."""
    return rows.shape[0] if is_sparse(rows) else len(rows)


def get_row(rows: ContextBatch, index: int) -> Context:
    """Return one row, in the form that a single call takes."""
    if is_sparse(rows):
        return rows.tocsr()[index : index + 1]
    return rows.iloc[index] if hasattr(rows, "iloc") else rows[index]


def slice_batch(batch: Any, rows: slice) -> ContextBatch:
    """Return consecutive rows, in the same kind of container."""
    if rows == slice(0, count_rows(batch)):
        return batch
    if is_sparse(batch):
        return batch.tocsr()[rows]
    return batch.iloc[rows] if hasattr(batch, "iloc") else batch[rows]


def split_rows(rows: Any) -> list[Any]:
    """Return every row, in the form that a single call takes."""
    if is_pandas(rows, "DataFrame"):
        return rows.to_dict("records") if has_names(rows) else list(rows.to_numpy())
    if is_sparse(rows):
        rows = rows.tocsr()
        return [get_row(rows, index) for index in range(count_rows(rows))]
    return list(rows)
