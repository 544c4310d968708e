"""Logs from table files and DataFrames."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cb_agents.logs.log import MAX_ACTIONS, PROPENSITY_OPTIONS, Log
from cb_core.arrays import FloatArray, IntArray
from cb_core.validation import (
    MAX_CONTEXT_COUNT,
    MAX_MAGNITUDE,
    validate_number_in_range,
    validate_positive_integer,
)

DEFAULT_PROBABILITY_COLUMN = "probability"
PROPENSITY_NAME_PATTERN = re.compile(r"propensit|pscore|^(action.)?prob|^p$", re.IGNORECASE)
INDEX_PATTERN = re.compile(r"0|[1-9][0-9]{0,17}")
DATABASE_SUFFIXES = ".db", ".sqlite", ".sqlite3"
INTEGER_CONTEXT_COLUMN = "context"
MAX_COINCIDENCE_PROBABILITY = 1e-9  # that a column implies the reward by chance


def read_log(
    path: Any,
    action: str = "action",
    reward: str = "reward",
    probability: str | None = DEFAULT_PROBABILITY_COLUMN,
    n_actions: int | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    *,
    keep: Sequence[str] = (),
    encoding: str | None = None,
) -> Log:
    """Read a CSV, Parquet, JSON Lines or xlsx file, or a DataFrame, with one decision in each row.

    The other columns are the context, by name. A single column of non-negative integers named
    "context" gives integer contexts.

    Args:
        action: the action column. Its distinct values are the actions' labels, as written; only
            exactly 0 to N - 1 are indices.
        reward: the reward column.
        probability: the propensity column; "uniform" for a uniformly randomized experiment;
            "estimate" to fit the logging policy; or None, which leaves only `method="dm"`.
        n_actions: makes integer actions indices below this number, though some were never taken.
        ignore: columns to leave out, such as other outcomes of the decision.
        decimal: the file's decimal mark, if its numbers are ambiguous.
        keep: columns to use although they look like identifiers or outcomes.
        encoding: of a text file; by default it is detected.
    """
    from cb_core import tables

    if isinstance(path, str | os.PathLike) and os.path.splitext(path)[1] in DATABASE_SUFFIXES:
        raise ValueError(f"{path} is a database; read a service's file with read_service_log")
    frame = tables.read_table(path, decimal, encoding, text_columns=[action, reward, probability])
    actions, labels, action_summary = _parse_actions(tables.get_column(frame, action), n_actions)
    reward_column = tables.get_column(frame, reward)
    rewards = tables.parse_numbers(reward_column)
    tables.check_cells(reward_column, np.abs(rewards) <= MAX_MAGNITUDE, "a finite number")
    excluded = [action, reward, *_list_names(ignore)]
    probabilities, probability_summary = _parse_probabilities(frame, probability, excluded)
    if isinstance(probabilities, np.ndarray):
        excluded.append(str(probability))
    elif tables.has_column(frame, DEFAULT_PROBABILITY_COLUMN):
        excluded.append(DEFAULT_PROBABILITY_COLUMN)  # it depends on the action, so it is no feature
    features = tables.parse_features(tables.drop_columns(frame, excluded), keep)
    kept_indices = [tables.find_column(frame, name) for name in _list_names(keep)]
    outcomes = _find_outcome_columns(features.frame, actions, rewards)
    features = _drop_outcome_columns(
        features, [name for name in outcomes if tables.find_column(frame, name) not in kept_indices]
    )
    contexts = _extract_integer_contexts(features.frame)
    log = Log(contexts, actions, rewards, probabilities, n_actions, labels=labels)
    if features.dropped:
        log.unused_columns = features.dropped_frame
    lines = [f"{log.summary}: {action_summary}", probability_summary, features.format_summary()]
    log.summary = "\n".join(filter(None, lines))
    return log


def _list_names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _find_outcome_columns(frame: Any, actions: IntArray, rewards: FloatArray) -> list[str]:
    """Return the numeric columns that are non-zero only where a binary reward is 1.

    If that holds under every action, such a column either leaks the outcome, which biases a reward
    model, or marks rounds in which the choice of action does not matter.
    """
    if not np.isin(rewards, (0, 1)).all():
        return []
    names = []
    for name, column in frame.select_dtypes("number").items():
        is_nonzero = np.nan_to_num(column.to_numpy()) != 0
        if (
            rewards[is_nonzero].all()
            and rewards.mean() ** is_nonzero.sum() < MAX_COINCIDENCE_PROBABILITY
            and len(np.unique(actions[is_nonzero])) == len(np.unique(actions))
        ):
            names.append(name)
    return names


def _drop_outcome_columns(features: Any, names: list[str]) -> Any:
    return features._replace(
        frame=features.frame.drop(columns=names),
        details={name: text for name, text in features.details.items() if name not in names},
        dropped_frame=features.dropped_frame.join(features.frame[names]),
        dropped=features.dropped | dict.fromkeys(names, "an outcome: non-zero only with reward 1"),
    )


def _parse_actions(column: Any, n_actions: int | None) -> tuple[IntArray, list[str] | None, str]:
    """Return each row's action index, the labels (None for plain indices) and their summary."""
    from cb_core import tables

    parsed = tables.parse_labels(column)
    tables.check_cells(column, parsed.codes >= 0, "an action")
    names, summary = parsed.names, parsed.format_summary()
    if n_actions is None:
        tables.check_label_cardinality(column, parsed, "action")
        are_indices = names == list(map(str, range(len(names))))
        return parsed.codes, None if are_indices else names, summary
    validate_number_in_range(
        "n_actions", validate_positive_integer("n_actions", n_actions), 1, MAX_ACTIONS
    )
    if all(map(INDEX_PATTERN.fullmatch, names)):
        indices = np.array(list(map(int, names)))[parsed.codes]
        if indices.max() < n_actions or len(names) != n_actions:
            expected = f"an index below n_actions={n_actions}; omit n_actions to read labels"
            tables.check_cells(column, indices < n_actions, expected)
            return indices, None, summary
    if len(names) != n_actions:
        raise ValueError(
            f"n_actions is {n_actions}, but column {column.name!r} has {len(names):,} labels: "
            f"{summary}; omit n_actions, since labeled actions are matched by name"
        )
    return parsed.codes, names, summary


def _parse_probabilities(
    frame: Any, name: str | None, excluded: list[str]
) -> tuple[FloatArray | str | None, str]:
    """Return the `probabilities` argument of `Log`, and a line for the summary."""
    from cb_core import tables

    if name in PROPENSITY_OPTIONS and not tables.has_column(frame, name):
        return name, f"propensities: {'uniform' if name == 'uniform' else 'estimated'}"
    if name == DEFAULT_PROBABILITY_COLUMN and not tables.has_column(frame, name):
        columns = tables.drop_columns(frame, excluded).columns
        if similar := [other for other in columns if PROPENSITY_NAME_PATTERN.search(str(other))]:
            raise ValueError(
                f"no column is named {name!r}; set probability to {similar[0]!r} if that column "
                'has the propensities, and otherwise to "uniform" or "estimate"'
            )
        name = None
    if name is None:
        return None, "propensities: none"
    column = tables.get_column(frame, name)
    probabilities = tables.parse_numbers(column)
    tables.check_cells(
        column, (probabilities > 0) & (probabilities <= 1), "a probability in (0, 1]"
    )
    return probabilities, ""


def _extract_integer_contexts(frame: Any) -> Any:
    """Return the integers of a single column named "context", and any other table unchanged."""
    if [str(name).lower() for name in frame.columns] != [INTEGER_CONTEXT_COLUMN]:
        return frame
    values = frame.iloc[:, 0].to_numpy()
    if (
        values.dtype.kind == "f"
        and ((values >= 0) & (values < MAX_CONTEXT_COUNT) & (values % 1 == 0)).all()
    ):
        return values.astype(np.int64)
    return frame
