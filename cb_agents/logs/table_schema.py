"""The meaning of a table's columns as a log, inferred once and applied to any of its rows."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cb_agents.logs.clusters import (
    CLUSTER_NAME_PATTERN,
    DETECT_CLUSTERS,
    find_cluster_column,
    hash_clusters,
)
from cb_agents.logs.log import MAX_ACTIONS, PROPENSITY_OPTIONS, Log
from cb_agents.logs.outcomes import DEPENDENCE_REASON, find_outcome_columns
from cb_core.arrays import FloatArray, IntArray
from cb_core.inputs import Array, ContextBatch, Table
from cb_core.validation import (
    MAX_CONTEXT_COUNT,
    MAX_MAGNITUDE,
    validate_indices,
    validate_number_in_range,
    validate_positive_integer,
)

DEFAULT_PROBABILITY_COLUMN = "probability"
PROPENSITY_NAME_PATTERN = re.compile(r"propensit|pscore|^(action.)?prob|^p$", re.IGNORECASE)
INDEX_PATTERN = re.compile(r"0|[1-9][0-9]{0,17}")
INTEGER_CONTEXT_COLUMN = "context"
DEPENDENCE_NOTE = (
    "if a column that depends on the action was known before the decision, the propensities are "
    'wrong: keep that column, and give the true propensities or "estimate"'
)


class ColumnRoles(NamedTuple):
    """The arguments of `read_log` that name columns. `target` has another policy's actions."""

    action: str = "action"
    reward: str = "reward"
    probability: str | None = DEFAULT_PROBABILITY_COLUMN
    n_actions: int | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    cluster: str | None = DETECT_CLUSTERS
    target: str | None = None

    def list_text_columns(self) -> list[str]:
        names = self.action, self.reward, self.probability, self.cluster, self.target
        return [name for name in names if name]


class TableSchema:
    """Reads a table of raw cells as a log, and further rows of that table in the same way.

    Args:
        frame: the table, or a sample of it.
        action_counts: of each spelling of an action in the whole table, if `frame` is a sample.
        row_count: of the whole table.
        design_propensities: those under which outcomes are detected, if the log has none.

    Attributes:
        log: the log of `frame`. The index of each target action is in its `unused_columns`.
    """

    def __init__(
        self,
        frame: Table,
        roles: ColumnRoles,
        action_counts: Mapping[str, int] | None = None,
        row_count: int | None = None,
        design_propensities: FloatArray | None = None,
    ) -> None:
        from cb_core import tables

        self._roles = roles
        for role, name in ("action", roles.action), ("reward", roles.reward):
            try:
                tables.find_column(frame, name)
            except ValueError as error:
                raise ValueError(
                    f"{error}; name the {role} column with {role}= or --{role}"
                ) from None
        action_summary = self._infer_actions(tables.get_column(frame, roles.action), action_counts)
        actions, rewards = self._parse_actions(frame), self._parse_rewards(frame)
        self._excluded = [roles.action, roles.reward, *_list_names(roles.ignore)]
        self._excluded += [roles.target] if roles.target else []
        probability_summary = self._infer_probabilities(frame)
        probabilities = self._parse_probabilities(frame)
        self._cluster_name = self._infer_cluster_column(frame)
        clusters = self._parse_clusters(frame)
        features = tables.parse_features(tables.drop_columns(frame, self._excluded), roles.keep)
        if isinstance(probabilities, np.ndarray):
            design_propensities = probabilities
        elif probabilities == "uniform":
            design_propensities = np.full(len(frame), 1 / self._action_count)
        tested = tables.drop_columns(features.frame, _select_present(features.frame, roles.keep))
        tested = tested.drop(columns=[self._cluster_name], errors="ignore")
        digests = None if clusters is None else hash_clusters(clusters)
        outcomes = find_outcome_columns(tested, actions, rewards, design_propensities, digests)
        self._source_indices = {
            name: features.source_indices[name] for name in features.frame if name not in outcomes
        }
        self._columns, self._features = frame.columns, features.drop_columns(outcomes)
        self._has_integer_contexts = _has_integer_contexts(self._features.frame)
        self.log = log = self._create_log(
            frame, self._features.frame, actions, rewards, probabilities
        )
        if self._features.dropped:
            unused = self._features.dropped_frame
            log.unused_columns = (
                unused if log.unused_columns is None else unused.join(log.unused_columns)
            )
        if log.encoding.id_name in self._features.details:
            self._features.details[log.encoding.id_name] = "only as the cluster"
        log.left_out_columns = self._features.dropped
        lines = [
            f"{log.describe_size(row_count or len(log))}: {action_summary}",
            probability_summary,
            self._features.format_summary(),
            DEPENDENCE_NOTE * (DEPENDENCE_REASON in outcomes.values()),
            *log.describe_clusters(),
        ]
        log.summary = "\n".join(filter(None, lines))

    def convert_rows(self, frame: Table) -> Log:
        """Return the log of other rows of the table. Estimated propensities are left out."""
        import pandas as pd

        from cb_core import tables

        if not frame.columns.equals(self._columns):  # JSON objects may lack keys
            frame = frame.reindex(columns=self._columns)
        remaining, types = tables.drop_columns(frame, self._excluded), self._features.column_types
        columns = {
            name: tables.convert_column(remaining.iloc[:, index], types[name])
            for name, index in self._source_indices.items()
            if name != self.log.encoding.id_name
        }
        features = pd.DataFrame(
            {name: pd.Series(values, dtype=values.dtype) for name, values in columns.items()},
            index=pd.RangeIndex(len(frame)),
        )
        probabilities = None if self._is_estimated else self._parse_probabilities(frame)
        actions, rewards = self._parse_actions(frame), self._parse_rewards(frame)
        return self._create_log(frame, features, actions, rewards, probabilities)

    def _create_log(
        self,
        frame: Table,
        features: Table,
        actions: IntArray,
        rewards: FloatArray,
        probabilities: FloatArray | str | None,
    ) -> Log:
        import pandas as pd

        contexts: ContextBatch = (
            features.to_numpy()[:, 0] if self._has_integer_contexts else features
        )
        if self._has_integer_contexts:
            contexts = validate_indices("context", contexts, MAX_CONTEXT_COUNT)
        log = Log(
            *(contexts, actions, rewards, probabilities, self._action_count),
            labels=self._labels,
            clusters=self._parse_clusters(frame),
        )
        log.set_cluster_name(self._cluster_name)
        if self._roles.target:
            targets = self._parse_targets(frame, self._roles.target, log.labels)
            log.unused_columns = pd.DataFrame({self._roles.target: targets})
        return log

    def _infer_actions(self, column: Table, counts: Mapping[str, int] | None) -> str:
        """Set the labels (None for plain indices) and each spelling's index. Return a summary."""
        from cb_core import tables

        counts = counts or tables.count_spellings(column)
        parsed = tables.merge_spellings(counts, tables.is_identifier_name(column.name))
        names, n_actions = parsed.names, self._roles.n_actions
        indices, are_indices = parsed.codes, names == list(map(str, range(len(names))))
        self._indices = dict(zip(counts, indices.tolist(), strict=True))
        codes = self._find_indices(column, self._indices, "an action")
        if n_actions is None:
            tables.check_label_cardinality(column, parsed._replace(codes=codes), "action")
        else:
            validate_positive_integer("n_actions", n_actions)
            validate_number_in_range("n_actions", n_actions, 1, MAX_ACTIONS)
            are_indices = all(map(INDEX_PATTERN.fullmatch, names)) and (
                int(names[-1]) < n_actions or len(names) != n_actions
            )
            if are_indices:
                self._indices = {text: int(names[index]) for text, index in self._indices.items()}
            elif len(names) != n_actions:
                raise ValueError(
                    f"n_actions is {n_actions}, but column {column.name!r} has {len(names):,} "
                    f"labels: {parsed.format_summary()}; omit n_actions, since labeled actions "
                    "are matched by name"
                )
        self._labels, self._action_count = None if are_indices else names, n_actions or len(names)
        return parsed.format_summary()

    @staticmethod
    def _find_indices(column: Table, indices: Mapping[str, int], expected: str) -> IntArray:
        from cb_core import tables

        codes, texts = tables.factorize_cells(column)
        found = np.array([*(indices.get(text, -1) for text in texts), -1], np.int64)[codes]
        tables.check_cells(column, found >= 0, expected)
        return found

    def _parse_actions(self, frame: Table) -> IntArray:
        from cb_core import tables

        column = tables.get_column(frame, self._roles.action)
        actions = self._find_indices(column, self._indices, "an action")
        expected = f"an index below n_actions={self._action_count}; omit n_actions to read labels"
        tables.check_cells(column, actions < self._action_count, expected)
        return actions

    def _parse_targets(self, frame: Table, name: str, labels: list[str]) -> IntArray:
        from cb_core import tables

        column = tables.get_column(frame, name)
        indices = tables.match_spellings(tables.factorize_cells(column)[1], labels)
        expected = f"one of the log's actions, {tables.format_names(labels)}"
        return self._find_indices(column, indices, expected)

    def _parse_rewards(self, frame: Table) -> FloatArray:
        from cb_core import tables

        column = tables.get_column(frame, self._roles.reward)
        rewards = tables.parse_numbers(column)
        tables.check_cells(column, np.abs(rewards) <= MAX_MAGNITUDE, "a finite number")
        return rewards

    def _infer_probabilities(self, frame: Table) -> str:
        """Decide where the propensities come from, and return a line for the summary."""
        from cb_core import tables

        name, has_default = (
            self._roles.probability,
            tables.has_column(frame, DEFAULT_PROBABILITY_COLUMN),
        )
        if name == DEFAULT_PROBABILITY_COLUMN and not has_default:
            columns = tables.drop_columns(frame, self._excluded).columns
            if similar := [
                other for other in columns if PROPENSITY_NAME_PATTERN.search(str(other))
            ]:
                raise ValueError(
                    f"no column is named {name!r}; set probability to {similar[0]!r} if that "
                    'column has the propensities, and otherwise to "uniform" or "estimate"'
                )
            name = None
        is_option = name is None or (
            name in PROPENSITY_OPTIONS and not tables.has_column(frame, name)
        )
        self._probability, self._has_probability_column = name, not is_option
        self._is_estimated = is_option and name == "estimate"
        if not is_option:
            self._excluded.append(str(name))
            return ""
        if has_default:  # it depends on the action, so it is no feature
            self._excluded.append(DEFAULT_PROBABILITY_COLUMN)
        return f"propensities: {'estimated' if self._is_estimated else name or 'none'}"

    def _parse_probabilities(self, frame: Table) -> FloatArray | str | None:
        from cb_core import tables

        if not self._has_probability_column:
            return self._probability
        column = tables.get_column(frame, self._probability)
        values = tables.parse_numbers(column)
        tables.check_cells(column, (values > 0) & (values <= 1), "a probability in (0, 1]")
        return values

    def _infer_cluster_column(self, frame: Table) -> str | None:
        import pandas as pd

        from cb_core import tables

        name = self._roles.cluster
        if name and (name != DETECT_CLUSTERS or tables.has_column(frame, name)):
            return str(tables.get_column(frame, name).name)
        remaining = tables.drop_columns(frame, [self._roles.action, self._roles.reward])
        ids = {
            str(column_name): tables.convert_column(column, "categorical")
            for column_name, column in remaining.items()
            if name and CLUSTER_NAME_PATTERN.fullmatch(str(column_name))
        }
        found = find_cluster_column(pd.DataFrame(ids, dtype=object))
        return None if found is None else found[0]

    def _parse_clusters(self, frame: Table) -> Array | None:
        from cb_core import tables

        if self._cluster_name is None:
            return None
        return tables.convert_column(tables.get_column(frame, self._cluster_name), "categorical")


def _list_names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _select_present(frame: Table, names: Sequence[str]) -> list[str]:
    from cb_core import tables

    return [name for name in _list_names(names) if tables.has_column(frame, name)]


def _has_integer_contexts(features: Table) -> bool:
    """Return whether the only column is named "context" and has non-negative integers."""
    if [str(name).lower() for name in features.columns] != [INTEGER_CONTEXT_COLUMN]:
        return False
    values = features.iloc[:, 0].to_numpy()
    return values.dtype.kind == "f" and bool(
        ((values >= 0) & (values < MAX_CONTEXT_COUNT) & (values % 1 == 0)).all()
    )
