"""The features of a user's table, as a dense matrix or as raw contexts."""

from typing import Self

import numpy as np
import pandas as pd

from cb_core.arrays import FloatArray, IntArray, iterate_chunks
from cb_core.features import FeatureEncoder
from cb_core.observations import HashedObservation
from cb_envs.rounds import Contexts


class RawContexts:
    """Immutable contexts that stay text or sparse: a Series, a DataFrame or a CSR matrix."""

    def __init__(self, contexts: Contexts) -> None:
        self.contexts = contexts
        self.encoder = FeatureEncoder.create_dense()
        self.encoder.fit(contexts)

    def take_rows(self, row_indices: IntArray) -> Contexts:
        if isinstance(self.contexts, pd.Series | pd.DataFrame):
            return self.contexts.take(row_indices).reset_index(drop=True)
        return self.contexts[row_indices]

    def create_observations(self, batch: Contexts) -> list[HashedObservation]:
        """Return one observation for each row of `batch`, a result of `take_rows`."""
        rows = batch.to_dict("records") if isinstance(batch, pd.DataFrame) else batch
        return list(map(HashedObservation, self.encoder.encode_batch(batch).dense, rows))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


def encode_dense(frame: pd.DataFrame, encoder: FeatureEncoder) -> tuple[FloatArray, list[str]]:
    """Return the dense features of `frame`, on which `encoder` is fitted, and their names.

    Numeric columns come first and keep the table's order, because observations are positional.
    Without any feature the result is one column of zeros, since a `Box` cannot be empty.
    """
    names = encoder.feature_names
    if not names:
        return np.zeros((len(frame), 1)), []
    positions = {name: index for index, name in enumerate(frame.columns)}
    order = sorted(range(len(names)), key=lambda index: positions.get(names[index], len(positions)))
    features = encoder.encode_batch(frame).dense
    for rows in iterate_chunks(*features.shape):
        features[rows] = features[rows].take(order, axis=1)
    return features, [names[index] for index in order]


def standardize_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with `standardize_column` applied to its numeric columns."""
    columns = {
        name: standardize_column(column) if column.dtype.kind == "f" else column
        for name, column in frame.items()
    }
    return pd.DataFrame(columns, frame.index, copy=False)


def standardize_column(column: pd.Series) -> FloatArray:
    """Scale to mean 0 and variance 1. A missing value counts as the mean, and stays NaN."""
    values = np.ascontiguousarray(column)
    is_missing = np.isnan(values)
    if is_missing.all():
        return values
    mean = np.nanmean(values) if is_missing.any() else values.mean()
    imputed = np.where(is_missing, mean, values)
    return (values - mean) / imputed.std() if np.ptp(imputed) else values - imputed
