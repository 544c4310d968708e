"""The layout of a table in a text file or a worksheet: its header, and its non-data rows."""

import itertools
import operator
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from cb_core.numerals import parse_number
from cb_core.tables.cells import normalize_cell

HEAD_ROW_COUNT = 200  # the rows from which the separator and the header are inferred

_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)

Rows = list[list[str]]


class Header(NamedTuple):
    names: list[str]  # "" for a column without a name
    first_data_row: int


def find_header(rows: Rows) -> Header:
    """Locate the header below any title rows. A table without one gets generated names."""
    extents = [get_row_extent(row) for row in rows]
    if max(extents, default=0) < 2:
        raise ValueError("it must have two or more columns")
    extent = find_mode([extent for extent in extents if extent > 1])
    index = next(index for index in range(len(rows)) if extents[index] >= extent)
    if index + 2 < len(rows) and _is_group_header(*rows[index:]):
        index += 1
    first_row, data_rows = rows[index], [row for row in rows[index + 1 :] if any(row)]
    if not data_rows:
        raise ValueError("it has a header but no rows")
    if _is_header(first_row, data_rows):
        return Header(first_row, index + 1)
    return Header([f"column {number + 1}" for number in range(len(first_row))], index)


def remove_non_data(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Remove empty unnamed columns, and the rows that `remove_non_data_rows` does."""
    frame = remove_non_data_rows(frame, notes, may_have_totals=True)
    if frame.empty:
        raise ValueError("it has a header but no rows")
    is_column_used = frame.notna().to_numpy().any(axis=0) | (frame.columns != "")
    return frame if is_column_used.all() else frame.loc[:, is_column_used]


def remove_non_data_rows(
    frame: pd.DataFrame, notes: list[str], may_have_totals: bool
) -> pd.DataFrame:
    """Remove empty rows, repeated headers and a final row of totals.

    Appends to `notes` whenever it removes a row that has content.
    """
    is_filled = frame.notna().to_numpy()
    is_data = is_filled.any(axis=1)
    repeated_headers = _find_repeated_headers(frame)
    if len(repeated_headers):
        is_data[repeated_headers] = False
        notes.append(f"skipped the repeated header on line {frame.index[repeated_headers[0]]}")
    if may_have_totals and is_data.any():
        last_row = int(np.flatnonzero(is_data)[-1])
        if _is_total_row(frame, last_row, int(is_filled[last_row].argmax())):
            is_data[last_row] = False
            notes.append(f"skipped the row of totals on line {frame.index[last_row]}")
    return frame if is_data.all() else frame[is_data]


def get_row_extent(row: list[str]) -> int:
    """Return the number of cells up to the last one that is not empty."""
    return next((length for length in range(len(row), 0, -1) if row[length - 1]), 0)


def find_mode(values: list[int]) -> int:
    """Return the most frequent value, and the largest of those in a tie."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def _is_number(cell: str) -> bool:
    return any(parse_number(cell, decimal, allow_unit=False) is not None for decimal in ".,")


def _is_group_header(row: list[str], next_row: list[str], *data_rows: list[str]) -> bool:
    """Whether `row` has merged cells that span the column names in `next_row`."""
    names = next_row[: get_row_extent(next_row)]
    has_gaps = "" in row[1 : len(names)]
    return (
        has_gaps
        and len(names) >= get_row_extent(row)
        and not any(map(_is_number, names))
        and not any(any(map(operator.eq, names, data_row)) for data_row in data_rows)
    )


def _is_header(first_row: list[str], data_rows: Rows) -> bool:
    """Whether the first row is unlike the data rows, or is pandas' default column names."""
    names = [cell for cell in first_row if cell]
    if names == [str(index) for index in range(len(names))]:
        return True
    resembles_data = []
    columns = itertools.zip_longest(*data_rows, fillvalue="")
    for first_cell, cells in zip(first_row, columns, strict=False):
        if not first_cell:
            continue
        if 2 * sum(map(_is_number, cells)) > len(cells):
            resembles_data.append(_is_number(first_cell))
        elif 2 * len(set(cells)) <= len(cells):
            resembles_data.append(first_cell in cells)
        if not all(resembles_data[-1:]):
            return True
    return not resembles_data


def _find_repeated_headers(frame: pd.DataFrame) -> np.ndarray:
    rows = np.arange(len(frame))
    for index, name in enumerate(frame.columns):
        if name and len(rows):
            cells = frame.iloc[:, index]
            header_cell = parse_number(name) if cells.dtype.kind == "f" else name
            rows = rows[(cells == header_cell).to_numpy(bool, na_value=False)[rows]]
    return rows


def _is_total_row(frame: pd.DataFrame, row_index: int, first_filled_index: int) -> bool:
    label, *other_cells = map(normalize_cell, frame.iloc[row_index].dropna())
    if not _TOTAL_LABEL.fullmatch(label) or not all(map(_is_number, other_cells)):
        return False
    column = frame.iloc[:, first_filled_index]
    return (column == column.iloc[row_index]).sum() == 1
