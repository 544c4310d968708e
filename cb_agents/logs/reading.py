"""Logs from table files and DataFrames."""

import os
from collections.abc import Sequence
from typing import Any

from cb_agents.logs.clusters import DETECT_CLUSTERS
from cb_agents.logs.log import Log
from cb_agents.logs.structured_reading import read_structured_log
from cb_agents.logs.table_schema import DEFAULT_PROBABILITY_COLUMN, ColumnRoles, TableSchema
from cb_core.arrays import FloatArray
from cb_core.atomic import FilePath
from cb_core.inputs import Table

DATABASE_SUFFIXES = ".db", ".sqlite", ".sqlite3"


def read_log(
    path: FilePath | Table,
    action: str = "action",
    reward: str = "reward",
    probability: str | None = DEFAULT_PROBABILITY_COLUMN,
    n_actions: int | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    *,
    keep: Sequence[str] = (),
    encoding: str | None = None,
    cluster: str | None = DETECT_CLUSTERS,
    position: str | None = None,
    slate: str | None = None,
    density: str | None = None,
) -> Any:
    """Read a CSV, Parquet, JSON Lines or xlsx file, or a DataFrame, with one decision in each row.

    The other columns are the context, by name. A single column of non-negative integers named
    "context" gives integer contexts.

    Args:
        path: the file or the DataFrame.
        action: the action column. Its distinct values are the actions' labels, as written; only
            exactly 0 to N - 1 are indices.
        reward: the reward column.
        probability: the propensity column; "uniform" for a uniformly randomized experiment;
            "estimate" to fit the logging policy; or None, which leaves only `method="dm"`.
        n_actions: makes integer actions indices below this number, though some were never taken.
        ignore: columns to leave out, such as those that were unknown at the decision.
        decimal: the file's decimal mark, if its numbers are ambiguous.
        keep: columns to use although they look like identifiers or outcomes.
        encoding: of a text file; by default it is detected.
        cluster: the column whose equal values mark rows that are not independent; None if all
            are. "auto" looks for a repeating id of a user, customer, visitor or account.
        position: the column of each shown item's position, in a log of slates.
        slate: the column of ids that groups those rows into slates.
        density: the column of a continuous action's densities, or "uniform".

    Returns:
        A `Log`; a `SlateLog` with `position`, and a `ContinuousLog` with `density`.
    """
    from cb_core import tables

    if isinstance(path, str | os.PathLike) and os.path.splitext(path)[1] in DATABASE_SUFFIXES:
        raise ValueError(f"{path} is a database; read a service's file with read_service_log")
    roles = ColumnRoles(action, reward, probability, n_actions, ignore, keep, cluster)
    structure = {"position": position, "slate": slate, "density": density}
    text_columns = [*roles.list_text_columns(), *filter(None, structure.values())]
    frame = tables.read_table(path, decimal, encoding, text_columns=text_columns)

    def read_rows(
        rows: Table, probability: str | None, design_propensities: FloatArray | None = None
    ) -> Log:
        row_roles = roles._replace(probability=probability)
        return TableSchema(rows, row_roles, design_propensities=design_propensities).log

    if all(name is None for name in structure.values()):
        return read_rows(frame, probability)
    return read_structured_log(
        frame, read_rows, action=action, probability=probability, **structure
    )
