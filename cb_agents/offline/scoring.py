"""A policy's action for each row of a table."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from cb_core.arrays import FloatArray, iterate_chunks
from cb_core.features.batches import slice_batch
from cb_core.inputs import ActionId, ContextBatch, Table
from cb_core.validation import format_value

ACTION_COLUMN = "action"
ACTION_COLUMN_PREFIX = "policy_"  # for a table that already has such a column


def extract_named_contexts(
    table: Table,
    input_names: Sequence[str],
    numeric_names: Collection[str],
    required_names: Collection[str],
) -> Table:
    """Return the columns `input_names`, with their cells read as `read_log` read them."""
    import pandas as pd

    from cb_core import tables

    columns = {}
    for input_name in input_names:
        container_name = re.split(r"[.\[]", input_name)[0]  # of a dict's or a list's element
        name = next((n for n in (input_name, container_name) if tables.has_column(table, n)), None)
        if name is not None:
            column_type: tables.ColumnType = "numeric" if name in numeric_names else "categorical"
            columns[name] = tables.convert_column(tables.get_column(table, name), column_type)
        elif input_name in required_names:
            raise ValueError(
                f"the policy reads the column {input_name!r}, which is not among the table's, "
                f"{format_value(list(table.columns))}; add it, with empty cells if unknown"
            )
        else:
            columns[input_name] = np.full(len(table), np.nan)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))


def extract_positional_contexts(table: Table, names: Sequence[str]) -> FloatArray:
    """Return rows × `names`, from the columns with those names, or else from all columns."""
    from cb_core import tables

    if all(tables.has_column(table, name) for name in names):
        columns = [tables.get_column(table, name) for name in names]
    elif table.shape[1] == len(names):
        columns = [column for _, column in table.items()]
    else:
        raise ValueError(
            f"the policy reads {len(names):,} unnamed features, but the table has "
            f"{table.shape[1]:,} columns; name those features {format_value(list(names))}"
        )
    values = np.column_stack(list(map(tables.parse_numbers, columns)))
    for column, numbers in zip(columns, values.T, strict=True):
        tables.check_cells(column, np.isfinite(numbers), "a finite number")
    return values


def append_actions(
    table: Table,
    contexts: ContextBatch,
    compute_distributions: Callable[[ContextBatch], FloatArray],
    ids: Sequence[ActionId | None],
) -> Table:
    """Return `table` with the id of each row's most probable action in a new last column."""
    indices = np.zeros(len(table), np.int64)
    for chunk in iterate_chunks(len(table), len(ids) + table.shape[1]):
        indices[chunk] = compute_distributions(slice_batch(contexts, chunk)).argmax(axis=1)
    name, taken_names = ACTION_COLUMN, {str(name).lower() for name in table.columns}
    while name in taken_names:
        name = ACTION_COLUMN_PREFIX + name
    return table.assign(**{name: [ids[index] for index in indices.tolist()]})
