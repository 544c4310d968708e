"""cb/Ranking-v0"""

import os
import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from cb_core import tables
from cb_core.arrays import FloatArray, IntArray
from cb_core.atomic import FilePath
from cb_core.features import FeatureEncoder
from cb_core.validation import (
    MAX_MAGNITUDE,
    check_array_size,
    format_value,
    validate_finite_array,
    validate_positive_integer,
)
from cb_envs.base import BuiltInEnv
from cb_envs.rounds import CandidateRounds, bernoulli_rounds
from cb_envs.sampling import sample_without_replacement
from cb_envs.spaces import create_bounding_space, create_box
from cb_envs.table_features import encode_dense

DEFAULT_QUERY_COLUMNS = "query", "qid", "query_id"
DEFAULT_LABEL_COLUMNS = "label", "relevance"
LETOR_DETECTION_BYTES = 2**16

_LETOR_START = re.compile(rb"(\s*#[^\n]*\n)*\s*[-+.\deE]+[ \t]+qid:")


class RankingData(NamedTuple):
    """One row per document."""

    query_indices: IntArray  # 0, 1, 2, ..., in the sorted order of the query ids
    relevances: FloatArray
    contexts: FloatArray  # equal in all rows of a query
    features: FloatArray
    summary: str


class RankingEnv(BuiltInEnv):
    """Learning-to-rank data as a bandit: choose one document for a query.

    Each round draws a query uniformly. Contexts: the table's columns that are constant within every
    query, or a single 0 if there are none. Candidates: the query's rows, in random order; numbers
    are not scaled. Rewards: Bernoulli with mean relevance / maximum relevance.

    Args:
        data: the path of a LETOR file (SVMlight with `qid:`) or of a table, or a DataFrame.
        query: a table's column of query ids; by default "query", "qid" or "query_id".
        label: its column of non-negative relevances; by default "label", "relevance" or the last.
        n_candidates: the most rows of a query that a round offers; by default all.
        ignore, keep, decimal, encoding: as in `cb/Classification-v0`.

    Attributes:
        summary: how the data was read.

    >>> table = pd.DataFrame({"query": ["a", "a", "b"], "bm25": [3, 1, 2], "relevance": [2, 0, 1]})
    >>> RankingEnv(table).observation_space["action_features"].shape
    (2, 1)
    """

    kind = "iid"

    def __init__(
        self,
        data: FilePath | pd.DataFrame | None = None,
        query: Hashable = None,
        label: Hashable = None,
        n_candidates: int | None = None,
        ignore: tables.ColumnNames = (),
        keep: tables.ColumnNames = (),
        decimal: str | None = None,
        encoding: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(data, str | os.PathLike | pd.DataFrame):
            raise TypeError(
                "data must be the path of a LETOR file or a table, or a DataFrame, "
                f"not {format_value(data)}"
            )
        if isinstance(data, pd.DataFrame) or not _is_letor_file(data):
            frame = tables.read_table(data, decimal, encoding)
            ranking = _parse_table(frame, query, label, ignore, keep)
        elif len(ignore):
            raise ValueError(f"ignore={ignore!r} needs named columns, but {data} is a LETOR file")
        else:
            ranking = _read_letor_file(data)
        if not ranking.relevances.any():
            raise ValueError("every relevance is 0; at least one must be positive")
        self.features = ranking.features
        self.click_rates = ranking.relevances / ranking.relevances.max()
        self.query_sizes = np.bincount(ranking.query_indices)
        self._rows_by_query = np.argsort(ranking.query_indices, kind="stable")
        self._query_starts = np.cumsum(self.query_sizes) - self.query_sizes
        self.contexts = ranking.contexts[self._rows_by_query[self._query_starts]]
        for array in self.features, self.click_rates, self.contexts, self._rows_by_query:
            array.flags.writeable = False
        slot_count = int(self.query_sizes.max())
        if n_candidates is not None:
            slot_count = min(slot_count, validate_positive_integer("n_candidates", n_candidates))
        super().__init__(
            create_bounding_space(self.contexts),
            slot_count,
            render_mode,
            action_feature_space=create_box(self.features.min(axis=0), self.features.max(axis=0)),
        )
        self.summary = (
            f"{len(self.features):,} rows in {len(self.query_sizes):,} queries, "
            f"up to {slot_count:,} candidates per round\n{ranking.summary}"
        )

    def draw(self, rng: np.random.Generator, start: int, n: int) -> CandidateRounds:
        queries = rng.integers(len(self.query_sizes), size=n)
        sizes = self.query_sizes[queries]
        mask = np.arange(self.n_actions) < sizes[:, None]
        offsets = sample_without_replacement(rng, sizes, self.n_actions)
        rows = self._rows_by_query[(self._query_starts[queries][:, None] + offsets)[mask]]
        means, features = np.zeros(mask.shape), np.zeros((*mask.shape, self.features.shape[1]))
        means[mask], features[mask] = self.click_rates[rows], self.features[rows]
        return CandidateRounds(
            *bernoulli_rounds(rng, self.contexts[queries], means), features, mask
        )


def _is_letor_file(path: FilePath) -> bool:
    with tables.open_decompressed(path) as (stream, _):
        return bool(_LETOR_START.match(stream.read(LETOR_DETECTION_BYTES)))


def _read_letor_file(path: FilePath) -> RankingData:
    from sklearn.datasets import load_svmlight_file

    with tables.open_decompressed(path) as (stream, _):
        matrix, relevances, query_ids = load_svmlight_file(stream, query_id=True)
    if len(query_ids) != len(relevances):
        raise ValueError(f"{path} has {len(relevances) - len(query_ids):,} rows without qid:")
    check_array_size("the features", *matrix.shape, hint="use fewer rows or features")
    return RankingData(
        np.unique(query_ids, return_inverse=True)[1],
        validate_finite_array("relevances", relevances, 1, low=0),
        np.zeros((len(relevances), 1)),
        validate_finite_array("features", matrix.toarray(), 2),
        f"{matrix.shape[1]:,} features in LETOR format",
    )


def _parse_table(
    frame: pd.DataFrame,
    query: Hashable,
    label: Hashable,
    ignore: tables.ColumnNames,
    keep: tables.ColumnNames,
) -> RankingData:
    query = _select_column_name(frame, query, DEFAULT_QUERY_COLUMNS, default="query")
    label = _select_column_name(frame, label, DEFAULT_LABEL_COLUMNS, default=frame.columns[-1])
    query_column, label_column = tables.get_column(frame, query), tables.get_column(frame, label)
    if query_column.name == label_column.name:
        raise ValueError(f"query and label are both the column {query!r}; specify label")
    query_indices = tables.parse_labels(query_column, case_sensitive=True).codes
    tables.check_cells(query_column, query_indices >= 0, "a query id")
    relevances = tables.parse_numbers(label_column)
    is_valid = (relevances >= 0) & (relevances <= MAX_MAGNITUDE)
    tables.check_cells(label_column, is_valid, "a non-negative relevance")
    inputs = tables.drop_columns(tables.drop_columns(frame, [query, label]), ignore)
    table = tables.parse_features(inputs, keep, drop_constant=True)
    context_names = [
        name
        for name, column in table.frame.items()
        if table.column_types[name] != "list"
        and (column.groupby(query_indices).nunique(dropna=False) == 1).all()
    ]
    summary = (
        f"relevance from column {label_column.name!r}, "
        f"context columns: {tables.format_names(context_names)}\n{table.format_summary()}"
    )
    contexts = _encode_columns(table.frame[context_names])
    features = _encode_columns(table.frame.drop(columns=context_names))
    return RankingData(query_indices, relevances, contexts, features, summary)


def _select_column_name(
    frame: pd.DataFrame, name: Hashable, usual_names: tuple[str, ...], default: Hashable
) -> Hashable:
    if name is not None:
        return name
    return next((name for name in usual_names if tables.has_column(frame, name)), default)


def _encode_columns(frame: pd.DataFrame) -> FloatArray:
    encoder = FeatureEncoder.create_dense()
    encoder.fit(frame)
    return encode_dense(frame, encoder)[0]
