"""Column lookup, and messages that locate a cell."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cb_core import labels
from cb_core.arrays import BoolArray
from cb_core.labels import normalize_label
from cb_core.tables.cells import normalize_cell
from cb_core.validation import format_value

ColumnNames = str | Sequence[object]


def find_column(frame: pd.DataFrame, name: object) -> int:
    """Return the index of a column. Case and word separators matter only to break a tie."""
    indices = _match_columns(frame, name)
    if not indices:
        names = format_names([repr(column_name) for column_name in frame.columns], 30)
        raise ValueError(f"no column is named {name!r}; the columns are {names}")
    if len(indices) > 1:
        raise ValueError(f"{len(indices)} columns are named {name!r}; rename all but one")
    return indices[0]


def find_columns(frame: pd.DataFrame, names: ColumnNames) -> set[int]:
    return {find_column(frame, name) for name in ([names] if isinstance(names, str) else names)}


def has_column(frame: pd.DataFrame, name: object) -> bool:
    return bool(_match_columns(frame, name))


def is_identifier_name(name: object) -> bool:
    return labels.is_identifier_name(normalize_cell(name))


def get_column(frame: pd.DataFrame, name: object) -> pd.Series:
    return frame.iloc[:, find_column(frame, name)]


def drop_columns(frame: pd.DataFrame, names: ColumnNames) -> pd.DataFrame:
    return drop_column_indices(frame, find_columns(frame, names))


def drop_column_indices(frame: pd.DataFrame, indices: set[int]) -> pd.DataFrame:
    return frame.iloc[:, [index for index in range(frame.shape[1]) if index not in indices]]


def check_cells(column: pd.Series, is_valid: BoolArray, expected: str) -> None:
    """Raise ValueError with the location and value of the first cell that is not valid."""
    if not np.all(is_valid):
        row_index = int(np.argmin(is_valid))
        is_empty = column.isna().iloc[row_index]
        content = "is empty" if is_empty else f"contains {format_value(column.iloc[row_index])}"
        raise ValueError(
            f"{format_cell_location(column, row_index)} {content}; expected {expected}"
        )


def format_cell_location(column: pd.Series, row_index: int) -> str:
    if column.attrs.get("is_partial"):  # only the index knows the position in the file
        return f"column {column.name!r}, {column.index.name} {column.index[row_index]}"
    line = f" (line {column.index[row_index]})" if column.index.name == "line" else ""
    return f"column {column.name!r}, row {row_index + 1}{line}"


def format_names(names: Sequence[str], limit: int = 40) -> str:
    """Join the first `limit` names with commas, and count the rest."""
    remainder = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + remainder or "none"


def _match_columns(frame: pd.DataFrame, name: object) -> list[int]:
    if frame.columns.is_unique and name in frame.columns:
        return [frame.columns.get_loc(name)]
    for get_key in str, normalize_column_name:
        key = get_key(name)
        if indices := [index for index, other in enumerate(frame.columns) if get_key(other) == key]:
            break
    return indices


def normalize_column_name(name: object) -> str:
    return re.sub(r"[\s_-]+", "", normalize_label(normalize_cell(name)))
