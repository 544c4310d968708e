"""Numeric forms of a log's contexts and candidates."""

from functools import cached_property
from typing import Any

import numpy as np

from cb_agents.logs.candidate_pool import LoggedCandidates, encode_pool
from cb_agents.logs.clusters import split_id_column
from cb_agents.logs.raw_rows import format_positional_names
from cb_core.arrays import IntArray, view_read_only
from cb_core.features import FeatureEncoder, count_rows
from cb_core.inputs import Array, ContextBatch
from cb_core.rounds import FeatureRows

MAX_DENSE_ELEMENTS = 2**24  # limits the one-hot columns of a long log
CATEGORY_COLUMN_LIMITS = 32, 512
CATEGORY_COLUMNS_PER_HASHED_COLUMN = 4


def encode_categories(categories: IntArray) -> FeatureRows:
    """Encode each integer as one sparse feature."""
    count = len(categories)
    return FeatureRows(np.empty((count, 0)), np.arange(count + 1), categories, np.ones(count))


class LogEncoding:
    """The encoders fitted on one log and their output, each computed when it is first used.

    The sparse form keeps every feature, for the reward model. The dense form has a bounded number
    of columns, for policy classes and scikit-learn. The encoders are None for integer contexts.

    Args:
        template: the encoding of another part of the same log, whose encoders are used.
        id_name: a column that is not encoded. Models are validated on other clusters than they are
            fitted on, so the id of a cluster cannot help them.
    """

    def __init__(
        self,
        raw_contexts: ContextBatch,
        candidates: LoggedCandidates | None,
        template: "LogEncoding | None" = None,
        id_name: str | None = None,
    ) -> None:
        self.id_name: str | None = id_name if template is None else template.id_name
        self.ids = None
        if self.id_name is not None:
            raw_contexts, self.ids = split_id_column(raw_contexts, self.id_name)
        self._raw_contexts: Any = raw_contexts
        self._candidates: Any = candidates
        self._template, self._is_array = template, isinstance(raw_contexts, np.ndarray)

    def _fit_encoder(self, encoder: FeatureEncoder) -> FeatureEncoder | None:
        if self._is_array and self._raw_contexts.ndim == 1:
            return None
        encoder.fit(self._raw_contexts)
        return encoder

    @cached_property
    def sparse_encoder(self) -> FeatureEncoder | None:
        if self._template is not None:
            return self._template.sparse_encoder
        return self._fit_encoder(FeatureEncoder())

    @cached_property
    def context_rows(self) -> FeatureRows:
        if self.sparse_encoder is None:
            return encode_categories(self._raw_contexts)
        if self._is_array:
            return FeatureRows(self._raw_contexts)
        return self.sparse_encoder.encode_batch(self._raw_contexts, check_names=False)

    @cached_property
    def dense_encoder(self) -> FeatureEncoder | None:
        if self._template is not None:
            return self._template.dense_encoder
        max_count = MAX_DENSE_ELEMENTS // count_rows(self._raw_contexts)
        count = int(np.clip(max_count, *CATEGORY_COLUMN_LIMITS))
        hashed_count = count // CATEGORY_COLUMNS_PER_HASHED_COLUMN
        return self._fit_encoder(FeatureEncoder(count, hashed_count))

    @cached_property
    def column_order(self) -> IntArray:
        """The dense encoder's columns, in the order of the table columns that they come from."""
        if self.dense_encoder is None:
            return np.zeros(1, np.int64)
        positions = {name: index for index, name in enumerate(self.dense_encoder.input_names)}
        sources = [
            positions.get(name, positions.get(name.partition("=")[0], len(positions)))
            for name in self.dense_encoder.feature_names
        ]
        return np.argsort(sources, kind="stable")

    @cached_property
    def dense_contexts(self) -> Array:
        if self._is_array or self.dense_encoder is None:
            return self._raw_contexts
        if self.sparse_encoder and self.sparse_encoder.feature_names == self.feature_names:
            return view_read_only(self.context_rows.dense)  # there are only numbers
        dense = self.dense_encoder.encode_batch(self._raw_contexts, check_names=False).dense
        return view_read_only(dense.take(self.column_order, axis=1))

    @cached_property
    def feature_names(self) -> list[str]:
        if self.dense_encoder is None:
            return ["context"]
        if self._is_array:
            return format_positional_names(self._raw_contexts.shape[1])
        names = self.dense_encoder.feature_names
        return [names[column] for column in self.column_order]

    @cached_property
    def candidate_encoder(self) -> FeatureEncoder:
        if self._template is not None:
            return self._template.candidate_encoder
        encoder = FeatureEncoder()
        if isinstance(self._candidates, np.ndarray):
            encoder.fit_candidates(self._candidates[0])
        else:
            pool = self._candidates.pool
            encoder.fit_candidates(*pool.parse_codes(np.arange(len(pool.ids)))[0])
        return encoder

    @cached_property
    def candidate_rows(self) -> FeatureRows:
        """A row for each code that `Log.get_candidate_codes` returns."""
        if isinstance(self._candidates, np.ndarray):
            row_count, count, width = self._candidates.shape
            return FeatureRows(self._candidates.reshape(row_count * count, width))
        pool = self._candidates.pool
        return encode_pool(self.candidate_encoder, pool, np.arange(len(pool.ids)))
