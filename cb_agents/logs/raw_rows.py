"""Batches of raw contexts or candidates: arrays, DataFrames, sparse matrices and lists."""

import copy
from typing import Any

import numpy as np

from cb_core.arrays import IntArray, copy_read_only
from cb_core.features import is_named, is_sparse
from cb_core.features.records import is_pandas
from cb_core.features.rows import compute_offsets
from cb_core.inputs import Table
from cb_core.rounds import FeatureRows
from cb_envs.rounds import validate_contexts


def is_data_frame(batch: object) -> bool:
    return is_pandas(batch, "DataFrame")


def take_rows(batch: Any, row_indices: IntArray) -> Any:
    """Return the rows at `row_indices`, in the same kind of container. None gives None."""
    if batch is None:
        return None
    if isinstance(batch, list):
        return [batch[index] for index in row_indices.tolist()]
    if is_data_frame(batch):
        return batch.iloc[row_indices].reset_index(drop=True)
    return batch[row_indices]


def expand_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Return the concatenation of `arange(start, start + length)` over the pairs."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)


def take_feature_rows(rows: FeatureRows, row_indices: IntArray) -> FeatureRows:
    if not len(rows.offsets):
        return FeatureRows(rows.dense[row_indices])
    starts = rows.offsets[row_indices]
    lengths = rows.offsets[row_indices + 1] - starts
    entries = expand_ranges(starts, lengths)
    return FeatureRows(
        rows.dense[row_indices],
        compute_offsets(lengths),
        rows.indices[entries],
        rows.values[entries],
    )


def validate_raw_contexts(contexts: Any, row_count: int, has_candidates: bool = False) -> Any:
    """Return a private copy: a DataFrame, a CSR matrix, a list of dicts or strings, or an array.

    Absent contexts become the integer context 0, or empty dicts if there are candidates.
    """
    if is_data_frame(contexts):
        return _validate_frame(contexts)
    if is_sparse(contexts):
        return contexts.tocsr(copy=True)
    if contexts is None and has_candidates:
        return [{} for _ in range(row_count)]
    if contexts is None:
        return copy_read_only(np.zeros(row_count, np.int64))
    is_numeric_array = getattr(getattr(contexts, "dtype", None), "kind", "O") in "biuf"
    if not is_numeric_array and np.iterable(contexts):
        contexts = list(contexts)
        if all(context is None for context in contexts):
            return validate_raw_contexts(None, len(contexts), has_candidates)
        if all(map(is_sparse, contexts)):
            from scipy.sparse import vstack

            return vstack(contexts, format="csr")
        if any(map(is_named, contexts)):
            return [{} if context is None else copy.copy(context) for context in contexts]
    return copy_read_only(validate_contexts(contexts))


def format_positional_names(feature_count: int) -> list[str]:
    return [f"x{index}" for index in range(feature_count)]


def _validate_frame(frame: Table) -> Table:
    """Return a copy with string column names. The names x0, x1, ... determine their order."""
    if frame.shape[1] == 0:
        return validate_raw_contexts(None, len(frame))
    frame = frame.reset_index(drop=True).rename(columns=str)
    positional_names = format_positional_names(frame.shape[1])
    return frame[positional_names] if set(frame.columns) == set(positional_names) else frame
