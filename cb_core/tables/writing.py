"""Writing of table files. Text stays text, also in a spreadsheet."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from cb_core.atomic import FilePath, write_atomically
from cb_core.tables.cells import escape_control_characters, escape_formula
from cb_core.tables.column_types import MAX_EXACT_DIGITS
from cb_core.tables.columns import is_identifier_name
from cb_core.tables.files import EXCEL_SUFFIXES, JSON_SUFFIXES, OPENERS, PARQUET_SUFFIXES
from cb_core.validation import format_value

MAX_EXCEL_CELL_LENGTH = 32_767
_EXACT_NUMBER = rf"-?(0|[1-9]\d{{0,{MAX_EXACT_DIGITS - 1}}})(\.\d+)?"


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write atomically, without the index, in the format of the suffix; by default CSV.

    In CSV and xlsx, text that a spreadsheet would evaluate as a formula is escaped. In xlsx, an
    integer with more digits than a spreadsheet keeps is text.
    """
    suffix, format_suffix = Path(path).suffix.lower(), _get_format_suffix(path)
    if format_suffix != suffix and format_suffix in PARQUET_SUFFIXES + EXCEL_SUFFIXES:
        raise ValueError(f"cannot write {path}: {format_suffix} is compressed; omit {suffix}")
    with write_atomically(path) as temporary_path:
        if format_suffix in PARQUET_SUFFIXES:
            frame.rename(columns=str).to_parquet(temporary_path, index=False)
        elif format_suffix in JSON_SUFFIXES:
            _write_json_lines(frame, temporary_path)
        elif format_suffix in EXCEL_SUFFIXES:
            cells = _map_cells(frame, _convert_to_excel_cell, unchanged_kinds="bf")
            cells.to_excel(temporary_path, index=False, engine="openpyxl")
        else:
            cells = _map_cells(frame, escape_formula, unchanged_kinds="biuf")
            cells.to_csv(temporary_path, index=False)


def convert_numerals(frame: pd.DataFrame, path: FilePath) -> pd.DataFrame:
    """Return raw cells with columns of plain numerals as numbers, if `path`'s format has types."""
    frame = frame.copy(deep=False)
    is_typed = _get_format_suffix(path) in PARQUET_SUFFIXES + EXCEL_SUFFIXES + JSON_SUFFIXES
    for index, name in enumerate(frame.columns):
        column = frame.iloc[:, index]
        is_raw = column.dtype.kind == "U" and frame.attrs.get("decimal", ".") == "."
        if is_typed and is_raw and not is_identifier_name(name):
            cells = column.dropna()
            if cells.str.fullmatch(_EXACT_NUMBER).all():
                has_fractions = cells.str.contains(".", regex=False).any()
                frame.isetitem(index, column.astype("Float64" if has_fractions else "Int64"))
    return frame


def _get_format_suffix(path: FilePath) -> str:
    suffix = Path(path).suffix.lower()
    return Path(Path(path).stem).suffix.lower() if suffix in (*OPENERS, ".zip") else suffix


def _convert_to_excel_cell(cell: object) -> object:
    if isinstance(cell, int | np.integer) and abs(int(cell)) >= 10**MAX_EXACT_DIGITS:
        return str(cell)
    if not isinstance(cell, str):
        return cell
    text = escape_control_characters(str(escape_formula(cell)))
    if len(text) > MAX_EXCEL_CELL_LENGTH:
        raise ValueError(
            f"the cell {format_value(cell)} is longer than the {MAX_EXCEL_CELL_LENGTH:,} "
            "characters that xlsx holds; write .csv or .parquet"
        )
    return text


def _map_cells(
    frame: pd.DataFrame, convert_cell: Callable[[object], object], unchanged_kinds: str
) -> pd.DataFrame:
    frame = frame.rename(columns=convert_cell)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind not in unchanged_kinds:
            cells = list(map(convert_cell, frame.iloc[:, index].tolist()))
            frame.isetitem(index, pd.Series(cells, frame.index, dtype=object))
    return frame


def _write_json_lines(frame: pd.DataFrame, path: Path) -> None:
    """Write floats exactly; `DataFrame.to_json` rounds them to 15 digits."""
    if path.suffix.lower() == ".zip":
        raise ValueError(f"cannot write {path.name}: compress JSON Lines as .gz, .bz2 or .xz")
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    with OPENERS.get(path.suffix.lower(), open)(path, "wt", encoding="utf-8") as stream:
        stream.writelines(json.dumps(record, default=str) + "\n" for record in records)
