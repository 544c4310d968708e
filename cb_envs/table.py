"""The base class of the environments whose contexts are the rows of a data set."""

import os
from collections.abc import Collection, Hashable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from cb_core import tables
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.atomic import FilePath
from cb_core.features import FeatureEncoder
from cb_core.inputs import Table
from cb_core.validation import (
    MAX_ARRAY_ELEMENTS,
    MAX_MAGNITUDE,
    format_value,
    validate_finite_array,
)
from cb_envs.base import BuiltInEnv, sample_row_indices
from cb_envs.rounds import Block, Contexts, Observations
from cb_envs.spaces import ContextSpace, create_bounding_space, create_symmetric_box
from cb_envs.table_features import (
    RawContexts,
    encode_dense,
    standardize_column,
    standardize_numbers,
)

Inputs: TypeAlias = ArrayLike | Table
LabeledData: TypeAlias = FilePath | Table | tuple[Inputs, Inputs | Sequence[Collection[object]]]

# Beyond either limit, categories are not one-hot encoded, and the contexts are raw.
MAX_ONE_HOT_COLUMNS = 1024
MAX_ONE_HOT_ELEMENTS = 2**28


class TableEnv(BuiltInEnv):
    """Plays the rows in an order that the seed shuffles, and shuffles again after each pass.

    A subclass calls `_store_inputs` before `BanditEnv.__init__`, and `_draw_rows` in `draw`.

    Attributes:
        feature_names: the name of each element of an observation.
        summary: how the data was read.
    """

    length: int
    summary: str

    def sample_contexts(self, n: int) -> Contexts:
        return self._take_contexts(sample_row_indices(self.length, n))

    def create_observations(self, block: Block) -> Observations:
        if self.has_raw_contexts:
            return self._raw_contexts.create_observations(block.contexts)
        return super().create_observations(block)

    def _draw_rows(self, rng: np.random.Generator, start: int, n: int) -> IntArray:
        offset = start % self.length
        rows = self._permutation[offset : offset + n] if offset else self._permutation[:0]
        if missing_count := n - len(rows):
            passes = np.tile(np.arange(self.length), (-(-missing_count // self.length), 1))
            self._permutation: IntArray = rng.permuted(passes, axis=1, out=passes)[-1]
            rows = np.concatenate([rows, passes.ravel()[:missing_count]])
        return rows

    def _take_contexts(self, row_indices: IntArray) -> Contexts:
        if self.has_raw_contexts:
            return self._raw_contexts.take_rows(row_indices)
        return self.features.take(row_indices, axis=0)

    def _store_inputs(
        self, inputs: tables.FeatureTable | sparse.csr_matrix, is_labeled: BoolArray, actions: str
    ) -> ContextSpace:
        """Store the result of `parse_inputs`, and a summary that describes the `actions` too."""
        self.length, self._permutation = int(is_labeled.sum()), np.empty(0, np.int64)
        if isinstance(inputs, tables.FeatureTable):
            pa.default_memory_pool().release_unused()
            space, columns = self._store_table(inputs), inputs.format_summary()
        else:
            space = self._store_raw_contexts(inputs)
            columns = f"{inputs.shape[1]:,} sparse columns, {inputs.nnz:,} non-zeros"
        unlabeled_count = len(is_labeled) - self.length
        unlabeled = f" ({unlabeled_count:,} more have no label)" if unlabeled_count else ""
        self.summary = f"{self.length:,} rows{unlabeled}\n{actions}\n{columns}"
        return space

    def _store_table(self, table: tables.FeatureTable) -> ContextSpace:
        """Store the contexts, dense if they can be, and return their space."""
        column_types = list(table.column_types.values())
        if column_types == ["text"]:
            return self._store_raw_contexts(table.frame.iloc[:, 0].fillna(""))
        if set(column_types) == {"numeric"} and not table.frame.isna().any(axis=None):
            features = np.empty(table.frame.shape)  # nothing to encode, which saves a copy
            for index, (_, column) in enumerate(table.frame.items()):
                features[:, index] = standardize_column(column)
            return self._store_features(features, list(table.frame))
        frame = standardize_numbers(table.frame)
        if "text" in column_types:
            return self._store_raw_contexts(frame)
        max_one_hot_columns = min(MAX_ONE_HOT_COLUMNS, MAX_ONE_HOT_ELEMENTS // self.length)
        encoder = FeatureEncoder(max_one_hot_columns, max_numeric_columns=MAX_ARRAY_ELEMENTS)
        encoder.fit(frame)
        if encoder.has_sparse_features:
            return self._store_raw_contexts(frame)
        return self._store_features(*encode_dense(frame, encoder))

    def _store_features(self, features: FloatArray, names: list[str]) -> ContextSpace:
        self.features, self.feature_names = features, names
        self.features.flags.writeable = False
        return create_bounding_space(self.features)

    def _store_raw_contexts(self, contexts: Table) -> ContextSpace:
        self.has_raw_contexts = True
        self._raw_contexts = RawContexts(contexts)
        self.feature_names = self._raw_contexts.encoder.feature_names
        return create_symmetric_box(len(self.feature_names), MAX_MAGNITUDE)


def split_labeled_data(
    data: LabeledData, label: Hashable, decimal: str | None, encoding: str | None
) -> tuple[Inputs, pd.Series]:
    """Return the inputs, and the column `label` of a table or the `y` of `(X, y)`."""
    if not is_table(data):
        inputs, labels = validate_pair(data)
        if np.asarray(labels).size != len(labels):
            raise ValueError(
                f"y must have one label for each row, not shape {np.asarray(labels).shape}"
            )
        is_series = isinstance(labels, pd.Series)
        return inputs, labels if is_series else pd.Series(np.asarray(labels).ravel(), name="y")
    frame = tables.read_table(data, decimal, encoding, text_columns=[label])
    if frame.shape[1] < 2:
        raise ValueError("data must have a label column and at least one other column")
    index = frame.shape[1] - 1 if label is None else tables.find_column(frame, label)
    return tables.drop_column_indices(frame, {index}), frame.iloc[:, index].copy()


def is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike | pd.DataFrame)


def validate_pair(data: object) -> tuple[Inputs, Table]:
    """Accept `(X, y)` with one element or row of `y` for each row of `X`."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError(f"data must be a path, a DataFrame or (X, y), not {format_value(data)}")
    shape, label_shape = (getattr(x, "shape", None) or np.array(x, object).shape for x in data)
    if len(shape) not in (1, 2) or label_shape[:1] != shape[:1]:
        raise ValueError(
            "data must be rows × features and one label for each row, "
            f"not of shapes {shape} and {label_shape}"
        )
    return data[0], data[1]


def parse_inputs(
    inputs: Inputs, is_labeled: BoolArray, ignore: tables.ColumnNames, keep: tables.ColumnNames
) -> tables.FeatureTable | sparse.csr_matrix:
    """Return the features of the labeled rows."""
    if sparse.issparse(inputs):
        matrix = sparse.csr_matrix(inputs, dtype=np.float64)
        validate_finite_array("X.data", matrix.data, 1)
        return matrix[is_labeled]
    frame = tables.drop_columns(pd.DataFrame(inputs, copy=False), ignore)
    if isinstance(inputs, pd.DataFrame):
        frame.attrs = inputs.attrs
    else:  # the columns of an array are positional, so none may be dropped
        keep = list(frame.columns)
    frame = frame if is_labeled.all() else frame[is_labeled]
    return tables.parse_features(frame, keep, drop_constant=True)
