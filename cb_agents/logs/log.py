"""A log of decisions."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.logs import digests
from cb_agents.logs.encoding import (
    LogEncoding,
    count_candidates,
    encode_categories,
    expand_ranges,
    take_feature_rows,
)
from cb_agents.logs.propensities import estimate_propensities
from cb_agents.logs.raw_rows import is_data_frame, take_rows, validate_raw_contexts
from cb_core.arrays import MAX_CHUNK_ELEMENTS, BoolArray, FloatArray, IntArray, copy_read_only
from cb_core.atomic import FilePath
from cb_core.features import count_rows, is_sparse
from cb_core.labels import normalize_label
from cb_core.random_streams import Stream
from cb_core.rounds import FeatureRows
from cb_core.validation import (
    check_equal_lengths,
    format_value,
    validate_finite_array,
    validate_indices,
    validate_number_in_range,
    validate_positive_integer,
    validate_probabilities,
)

MAX_ACTIONS = MAX_CHUNK_ELEMENTS  # the distribution of one row fits in a chunk
PROPENSITY_OPTIONS = "uniform", "estimate"
ROW_ATTRIBUTES = "actions", "rewards", "probabilities", "candidates", "masks", "source_rows"
LAZY_ATTRIBUTES = "raw_contexts", "unused_columns", "contexts", "row_digests", "_content_digests"


class Log:
    """Past decisions, each with its context, action, reward and propensity.

    Args:
        contexts: non-negative integers, a rows × features matrix, a DataFrame, a list of dicts or
            strings, or None.
        actions: indices into `labels` or into each row's candidates, or else labels as strings.
        probabilities: the propensities; "uniform" or "estimate" to derive them; or None.
        n_actions: by default, as many as `labels`, `candidates`, `masks` or `actions` imply.
        labels: the name of each action.
        candidates: for each row, what `act` took as `actions=`.
        masks: rows × actions, True where the action was available.

    Attributes:
        raw_contexts: the contexts as given.
        unused_columns: a DataFrame of the columns that `read_log` left out, or None.
        has_named_actions: False if `labels` only spells out the indices.
        has_estimated_probabilities: whether `probabilities` come from a model.
        summary: a description of what was read.
        encoding, source_rows: the numeric forms of the log that this one was sliced from, and
            this log's row indices in them.

    >>> log = Log([{"city": "Oslo"}, {"city": "Lima"}], ["sms", "email"], [1, 0], "uniform")
    >>> log.labels, log.actions.tolist(), log.feature_names
    (['email', 'sms'], [1, 0], ['city=Lima', 'city=Oslo'])
    """

    def __init__(
        self,
        contexts: Any,
        actions: ArrayLike,
        rewards: ArrayLike,
        probabilities: ArrayLike | None,
        n_actions: int | None = None,
        *,
        labels: Sequence[Any] | None = None,
        candidates: Any = None,
        masks: ArrayLike | None = None,
    ) -> None:
        self.rewards = copy_read_only(validate_finite_array("rewards", rewards, 1))
        row_count = validate_positive_integer("the number of rows", len(self.rewards))
        self.raw_contexts = validate_raw_contexts(contexts, row_count, candidates is not None)
        self.unused_columns = None
        self.candidates = _validate_candidates(candidates)
        self.masks = None if masks is None else _validate_masks(masks)
        if labels is not None and candidates is not None:
            raise ValueError("labels must be None if there are candidates, whose ids name them")
        if candidates is None:
            actions, labels = _encode_labels(actions, labels)
        self.n_actions = self._infer_action_count(n_actions, actions, labels)
        self.actions = copy_read_only(validate_indices("actions", actions, self.n_actions))
        self.has_named_actions = labels is not None
        self.labels = _validate_labels(labels, self.n_actions)
        columns = {"actions": self.actions, "candidates": self.candidates, "masks": self.masks}
        check_equal_lengths(
            contexts=range(count_rows(self.raw_contexts)),
            rewards=self.rewards,
            **{name: column for name, column in columns.items() if column is not None},
        )
        self._check_actions_are_available()
        self.encoding = LogEncoding(self.raw_contexts, self.candidates)
        self.source_rows = np.arange(row_count)
        self._source: Log | None = None
        self.probabilities: Any = None
        self.has_estimated_probabilities = False
        self._set_probabilities(probabilities)
        self.summary = f"{row_count:,} rows\n{self.n_actions:,} actions"
        if candidates is not None:
            self.summary = f"{row_count:,} rows\nup to {self.n_actions:,} candidates in a row"

    def _infer_action_count(self, n_actions: Any, actions: Any, labels: Any) -> int:
        if n_actions is not None:
            count = validate_positive_integer("n_actions", n_actions)
        elif labels is not None:
            count = len(labels)
        elif self.masks is not None:
            count = self.masks.shape[1]
        elif self.candidates is not None:
            count = int(count_candidates(self.candidates).max(initial=1))
        else:
            count = int(validate_indices("actions", actions, MAX_ACTIONS).max(initial=0)) + 1
        validate_number_in_range("n_actions", count, 1, MAX_ACTIONS)
        return count

    def _check_actions_are_available(self) -> None:
        if self.masks is not None and self.masks.shape[1] != self.n_actions:
            raise ValueError(
                f"masks must have n_actions={self.n_actions} columns, not {self.masks.shape[1]}"
            )
        is_available = np.ones(len(self), bool)
        if self.candidates is not None:
            counts = count_candidates(self.candidates)
            if counts.max() > self.n_actions:
                raise ValueError(
                    f"n_actions is {self.n_actions}, but a row has {counts.max()} candidates"
                )
            is_available &= self.actions < counts
        if self.masks is not None:
            is_available &= self.masks[np.arange(len(self)), self.actions]
        if not is_available.all():
            row = int(is_available.argmin())
            raise ValueError(
                f"actions[{row}] is {self.actions[row]}, which is masked or beyond that row's "
                "candidates"
            )

    def _set_probabilities(self, probabilities: Any) -> None:
        if probabilities is None:
            return
        if not isinstance(probabilities, str):
            values = validate_probabilities("probabilities", probabilities)
            check_equal_lengths(rewards=self.rewards, probabilities=values)
        elif probabilities == "uniform":
            values = 1 / self.count_available_actions()
        elif probabilities == "estimate":
            values = self._estimate_probabilities()
            self.has_estimated_probabilities = True
        else:
            raise ValueError(
                f'probabilities must be an array, "uniform", "estimate" or None, not '
                f"{format_value(probabilities)}"
            )
        self.probabilities = copy_read_only(values)

    def _estimate_probabilities(self) -> FloatArray:
        if self.candidates is not None:
            raise ValueError(
                "probabilities cannot be estimated for a log with candidates; pass the logged "
                'ones, or "uniform" if the candidates were drawn uniformly'
            )
        order = self.compute_shuffled_order()
        shuffled = self[order]
        probabilities = np.empty(len(self))
        probabilities[order] = estimate_propensities(
            shuffled.get_context_rows(), shuffled.actions, self.n_actions, shuffled.masks
        )
        return probabilities

    def copy_with_estimated_probabilities(self) -> Self:
        log = self[:]
        log._set_probabilities("estimate")
        return log

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Any) -> Self:
        """Return the log of some rows, given as a slice, a Boolean mask or indices."""
        row_indices = np.arange(len(self))[rows]
        if row_indices.ndim != 1 or len(row_indices) == 0:
            raise IndexError(f"rows must select at least one row, not {format_value(rows)}")
        subset = copy.copy(self)
        for name in ROW_ATTRIBUTES:
            setattr(subset, name, take_rows(getattr(self, name), row_indices))
        for name in LAZY_ATTRIBUTES:
            vars(subset).pop(name, None)
        subset._source = self if self._source is None else self._source
        return subset

    @cached_property
    def raw_contexts(self) -> Any:
        return self._take_source_rows("raw_contexts")

    @cached_property
    def unused_columns(self) -> Any:
        return self._take_source_rows("unused_columns")

    def _take_source_rows(self, name: str) -> Any:
        """A slice copies a large attribute only when it is read."""
        return take_rows(getattr(self._source, name), self.source_rows)

    @cached_property
    def contexts(self) -> Any:
        """The contexts as integers, or as a matrix whose columns `feature_names` names."""
        dense = self.encoding.dense_contexts
        return dense if self._source is None else dense[self.source_rows]

    @property
    def feature_names(self) -> list[str]:
        return self.encoding.feature_names

    @property
    def dense_feature_count(self) -> int:
        """The number of numeric features, without categories and words."""
        return self.encoding.context_rows.dense.shape[1]

    @property
    def is_table(self) -> bool:
        log = self if self._source is None else self._source
        return is_data_frame(log.raw_contexts) or log.unused_columns is not None

    def get_table(self) -> Any:
        """Return the contexts as a DataFrame, together with the unused columns."""
        import pandas as pd

        table = self.raw_contexts
        if isinstance(table, list):
            records = [{"text": row} if isinstance(row, str) else dict(row) for row in table]
            table = pd.json_normalize(records)
        elif not is_data_frame(table):
            table = pd.DataFrame(table, columns=self.feature_names)
        return pd.concat([table, self.unused_columns], axis=1)

    def get_context_rows(self) -> FeatureRows:
        """Return the contexts with every category and word as a sparse feature."""
        return take_feature_rows(self.encoding.context_rows, self.source_rows)

    def get_action_rows(self, actions: IntArray) -> FeatureRows:
        """Return the features of one action of each row: its candidate's, or its index."""
        if self.candidates is None:
            return encode_categories(actions)
        indices = self.encoding.candidate_offsets[self.source_rows] + actions
        return take_feature_rows(self.encoding.candidate_rows, indices)

    def get_candidate_rows(self) -> tuple[FeatureRows, IntArray]:
        """Return the candidates of all rows, one after another, and their number in each row."""
        offsets = self.encoding.candidate_offsets
        starts, stops = offsets[self.source_rows], offsets[self.source_rows + 1]
        indices = expand_ranges(starts, stops - starts)
        return take_feature_rows(self.encoding.candidate_rows, indices), stops - starts

    def count_available_actions(self) -> IntArray:
        if self.masks is not None:
            return self.get_availability(slice(None)).sum(axis=1)
        if self.candidates is not None:
            return count_candidates(self.candidates)
        return np.full(len(self), self.n_actions)

    def get_availability(self, rows: slice) -> BoolArray:
        """Return rows × actions, False where an action is masked or beyond the candidates."""
        is_available = np.ones((len(self.rewards[rows]), self.n_actions), bool)
        if self.candidates is not None:
            counts = count_candidates(self.candidates[rows])
            is_available = np.arange(self.n_actions) < counts[:, None]
        return is_available if self.masks is None else is_available & self.masks[rows]

    @cached_property
    def _content_digests(self) -> digests.Digests:
        if self._source is not None:
            return self._source._content_digests[self.source_rows]
        encoding = self.encoding
        names = [] if encoding.sparse_encoder is None else encoding.sparse_encoder.feature_names
        contexts = digests.hash_feature_rows(encoding.context_rows, names)
        if self.candidates is None:
            actions = digests.hash_names(list(map(normalize_label, self.labels)))[self.actions]
        else:
            names = encoding.candidate_encoder.feature_names
            candidates = digests.mix_bits(digests.hash_feature_rows(encoding.candidate_rows, names))
            starts = encoding.candidate_offsets[:-1]
            contexts += np.add.reduceat(candidates, starts)
            actions = candidates[starts + self.actions]
        if self.masks is not None:
            contexts += self.masks @ digests.hash_names(self.labels)
        decisions = digests.mix_bits(digests.mix_bits(contexts) ^ actions)
        return decisions + digests.hash_numbers(decisions, self.rewards)

    def _get_tie_breakers(self) -> FloatArray:
        return np.zeros(len(self)) if self.probabilities is None else self.probabilities

    @cached_property
    def row_digests(self) -> digests.Digests:
        """A 64-bit identifier of each decision, by which training rows are recognized later."""
        if self._source is not None:
            return self._source.row_digests[self.source_rows]
        return digests.identify_rows(self._content_digests, self._get_tie_breakers())

    def compute_shuffled_order(self, seed: int = 0, *tie_breakers: Any) -> IntArray:
        """Return row indices in a random order that does not depend on the log's own order.

        Args:
            tie_breakers: further values of each row, which order otherwise equal rows.
        """
        keys = self.row_digests, *tie_breakers, self._get_tie_breakers(), self._content_digests
        return np.lexsort(keys)[Stream.FOLDS.create_generator(seed).permutation(len(self))]

    def to_csv(self, path: FilePath) -> None:
        """Write the log, atomically, in the form that `read_log` reads."""
        import pandas as pd

        from cb_core.tables import write_table

        if self.candidates is not None or self.masks is not None or is_sparse(self.raw_contexts):
            raise ValueError("a table cannot hold this log's candidates, masks or sparse contexts")
        decisions = {"action": np.array(self.labels, object)[self.actions], "reward": self.rewards}
        if self.probabilities is not None:
            decisions["probability"] = self.probabilities
        frame = pd.concat([self.get_table(), pd.DataFrame(decisions)], axis=1)
        if frame.columns.has_duplicates:
            name = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(
                f"the context has a feature named {name!r}; rename it to write a table"
            )
        write_table(frame, path)

    def __repr__(self) -> str:
        kind = "actions" if self.candidates is None else "candidates or fewer"
        return f"Log of {len(self):,} decisions among {self.n_actions} {kind}"


def _validate_candidates(candidates: Any) -> Any:
    if candidates is None:
        return None
    if isinstance(candidates, np.ndarray) and candidates.ndim == 3:
        return copy_read_only(validate_finite_array("candidates", candidates, 3))
    entries = list(candidates)
    for row, entry in enumerate(entries):
        if isinstance(entry, str) or not (is_sparse(entry) or hasattr(entry, "__len__")):
            raise TypeError(
                f"candidates[{row}] must be all the candidates of that row, as `act` takes them "
                f"in actions=, not {format_value(entry)}"
            )
    return entries


def _validate_masks(masks: ArrayLike) -> BoolArray:
    return copy_read_only(validate_indices("masks", masks, 2, ndim=2).astype(bool))


def _encode_labels(actions: Any, labels: Sequence[Any] | None) -> tuple[Any, Sequence[Any] | None]:
    """Return actions as indices, and their labels. Only actions given as strings change."""
    array = np.asarray(actions)
    if array.dtype.kind not in "OU" or not any(isinstance(value, str) for value in array.flat):
        return actions, labels
    import pandas as pd

    from cb_core import tables

    column = pd.Series(array, name="actions", dtype=object)
    parsed = tables.parse_labels(column)
    tables.check_cells(column, parsed.codes >= 0, "an action")
    if labels is None:
        return parsed.codes, parsed.names
    indices = {normalize_label(label): index for index, label in enumerate(labels)}
    codes = np.array([indices.get(normalize_label(name), -1) for name in parsed.names])
    tables.check_cells(column, codes[parsed.codes] >= 0, f"one of labels={format_value(labels)}")
    return codes[parsed.codes], labels


def _validate_labels(labels: Sequence[Any] | None, action_count: int) -> list[str]:
    if labels is None:
        return list(map(str, range(action_count)))
    if len(labels) != action_count or len(set(map(normalize_label, labels))) != action_count:
        raise ValueError(
            f"labels must be {action_count} distinct names, one for each action, not "
            f"{format_value(labels)}"
        )
    return list(map(str, labels))
