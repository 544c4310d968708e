"""Type inference: a table of raw cells as numeric, categorical and text features."""

import re
from collections import Counter
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from cb_core.arrays import BoolArray, FloatArray
from cb_core.labels import normalize_label
from cb_core.numerals import BOOLEAN_WORDS
from cb_core.tables.cells import convert_to_strings, factorize_cells, normalize_cell
from cb_core.tables.columns import (
    ColumnNames,
    check_cells,
    find_columns,
    format_names,
    is_identifier_name,
)
from cb_core.tables.dates import normalize_dates
from cb_core.tables.numbers import parse_numeric_cells
from cb_core.validation import MAX_MAGNITUDE

MIN_IDENTIFIER_ROWS = 11  # in fewer rows, distinct values are no evidence of an identifier
MIN_ROW_NUMBER_ROWS = 101  # likewise for consecutive integers under an arbitrary name
MAX_NUMERAL_CATEGORIES = 20  # a column of text and up to this many distinct numbers is categorical
MAX_MISSING_MARKERS = 5  # up to this many distinct words among numbers denote missing values
MAX_MALFORMED_FRACTION = 0.1  # up to this fraction, other text among measurements is an error
MAX_PHRASE_CATEGORIES = 1000  # a column of more distinct phrases is text, even if they repeat
MAX_EXACT_DIGITS = 15  # of an integer in float64

_CONTAINER_TYPES = frozenset({list, tuple, set, frozenset, dict, np.ndarray})
_INDEX_NAME = re.compile(r"(?i:index|unnamed: \d+|)")
_TIMESTAMP = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}[T ]\d{1,2}:\d{2}")
_PHRASE = re.compile(r"[^\W\d_]\S*\s.*[^\W\d_]|[\u0e00-\u0e7f\u3040-\u9fff]{4}", re.DOTALL)
_CODE_PATTERN = rf"^\s*(0\d+|\d{{{MAX_EXACT_DIGITS + 1},}})\s*$"
_BOUND_PATTERN = r"^\s*[<>≤≥~]=?|\+\s*$"  # as in "<0.5" and "90+"

ColumnType = Literal["numeric", "categorical", "text", "list"]


class TypedColumn(NamedTuple):
    values: np.ndarray  # float64 with NaN if the type is "numeric", else objects with None
    type: ColumnType
    detail: str = ""  # for the summary
    drop_reason: str = ""


class FeatureTable(NamedTuple):
    """Typed features: numbers are float64 with NaN, and strings are objects with None."""

    frame: pd.DataFrame
    column_types: dict[str, ColumnType]  # of `frame`
    details: dict[str, str]  # of `frame`
    dropped_frame: pd.DataFrame
    dropped: dict[str, str]  # the reason for each column of `dropped_frame`
    notes: tuple[str, ...]  # what the file reader assumed or skipped
    source_indices: dict[str, int]  # of each column, in the table of raw cells

    def drop_columns(self, reasons: dict[str, str]) -> "FeatureTable":
        """Return the table with the columns that have `reasons` moved to `dropped_frame`."""
        return self._replace(
            frame=self.frame.drop(columns=list(reasons)),
            column_types={k: v for k, v in self.column_types.items() if k not in reasons},
            details={k: v for k, v in self.details.items() if k not in reasons},
            dropped_frame=self.dropped_frame.join(self.frame[list(reasons)]),
            dropped=self.dropped | reasons,
        )

    def format_summary(self) -> str:
        lines = [
            f"columns used: {_format_annotated_names(self.details)}",
            f"columns left out: {_format_annotated_names(self.dropped)}",
        ]
        if self.dropped:
            lines[-1] += "; override with keep= or --keep"
        return "\n".join([*lines, *self.notes])


def parse_features(
    frame: pd.DataFrame, keep: ColumnNames = (), drop_constant: bool = False
) -> FeatureTable:
    """Infer each column's type, and drop the columns from which nothing can be learned.

    Those are empty columns, and unique identifiers and timestamps, which would also leak the labels
    of a sorted table. No decision depends on the order of the rows.

    Args:
        frame: raw cells, as `read_table` returns them.
        keep: the names of columns that must not be dropped.
        drop_constant: whether to drop columns that have the same value in every row.
    """
    kept_indices = find_columns(frame, keep)
    used, dropped = {}, {}
    indices = {name: index for index, name in enumerate(_create_unique_names(frame))}
    for name, index in indices.items():
        column = _parse_column(frame.iloc[:, index], is_kept=index in kept_indices)
        if drop_constant and not column.drop_reason and _is_constant(column):
            column = column._replace(drop_reason="constant")
        if column.drop_reason and index not in kept_indices:
            dropped[name] = column
        else:
            used[name] = column
    return FeatureTable(
        _create_frame(used, len(frame)),
        {name: column.type for name, column in used.items()},
        {name: column.detail for name, column in used.items()},
        _create_frame(dropped, len(frame)),
        {name: column.drop_reason for name, column in dropped.items()},
        tuple(frame.attrs.get("notes", ())),
        indices,
    )


def convert_column(column: pd.Series, column_type: ColumnType) -> np.ndarray:
    """Return raw cells as `parse_features` does if it infers `column_type` for them."""
    if _has_containers(column):
        return column.to_numpy()
    if column_type != "numeric":
        return _convert_strings(column)[0]
    values, is_text = parse_numeric_cells(column)
    is_malformed = is_text
    if is_text.any():
        values, _, is_malformed = _parse_measurements(column)
    check_cells(
        column,
        ~is_malformed & ~(np.abs(values) > MAX_MAGNITUDE),
        "a finite number or an empty cell",
    )
    return values


def _has_containers(column: pd.Series) -> bool:
    return column.dtype == object and not _CONTAINER_TYPES.isdisjoint(map(type, column.to_numpy()))


def _parse_column(column: pd.Series, is_kept: bool) -> TypedColumn:
    if _has_containers(column):
        return TypedColumn(column.to_numpy(), "list", "lists")
    if column.isna().all():
        return TypedColumn(np.full(len(column), np.nan), "numeric", drop_reason="empty")
    name = normalize_cell(column.name)
    if is_identifier_name(name):
        return _parse_strings(column)
    values, is_text = parse_numeric_cells(column)
    if np.isnan(values).all() or _is_code(column, values):
        return _parse_strings(column)
    if is_text.any():
        typed = _parse_mixed_column(column, values, is_kept)
    else:
        typed = TypedColumn(values, "numeric", "", "row numbers" * _is_row_number(name, values))
    if typed.type == "numeric":
        is_valid = ~(np.abs(typed.values) > MAX_MAGNITUDE)
        check_cells(column, is_valid, "a finite number or an empty cell")
    return typed


def _convert_strings(column: pd.Series) -> tuple[np.ndarray, list[str], str]:
    """Return the cells, the distinct ones, and why dates among them stay as written."""
    codes, texts = factorize_cells(column)
    date_ambiguity = ""
    if not is_identifier_name(column.name):
        texts, date_ambiguity = normalize_dates(texts)
    return np.array([*texts, None], object)[codes], list(dict.fromkeys(texts)), date_ambiguity


def _parse_strings(column: pd.Series) -> TypedColumn:
    values, texts, date_ambiguity = _convert_strings(column)
    cell_count = np.count_nonzero(pd.notna(values))
    if cell_count == 0:
        return TypedColumn(values, "categorical", drop_reason="empty")
    has_many_values = len(texts) > min(cell_count / 2, MAX_PHRASE_CATEGORIES)
    if has_many_values and 2 * sum(bool(_PHRASE.search(text)) for text in texts) > len(texts):
        return TypedColumn(values, "text", "text")
    drop_reason = ""
    if len(texts) == len(column) >= MIN_IDENTIFIER_ROWS:
        drop_reason = "unique identifier"
    if 2 * len(texts) > len(column) >= MIN_IDENTIFIER_ROWS and all(map(_TIMESTAMP.match, texts)):
        drop_reason = "timestamps"  # as categories, they cannot recur in later rounds
    detail = _describe_categories(texts)
    if date_ambiguity:
        detail += f"; dates stay as written because {date_ambiguity}; write them as YYYY-MM-DD"
    return TypedColumn(values, "categorical", detail, drop_reason)


def _describe_categories(categories: list[str]) -> str:
    """Count the categories, and name two that may be spellings of one."""
    description = f"{len(categories):,} categories" if len(categories) > 1 else "1 category"
    spellings: dict[str, str] = {}
    for category in sorted(categories) if len(categories) <= MAX_PHRASE_CATEGORIES else ():
        other = spellings.setdefault(normalize_label(category), category)
        if other != category:
            return f"{description}; note that {other!r} and {category!r} are distinct"
    return description


def _parse_mixed_column(column: pd.Series, values: FloatArray, is_kept: bool) -> TypedColumn:
    """Type a column that has both numbers and text."""
    numbers = values[~np.isnan(values)]
    distinct_count = len(pd.unique(numbers))
    is_fractional = bool((numbers > np.floor(numbers)).any())
    if distinct_count <= MAX_NUMERAL_CATEGORIES and (
        not is_fractional or 2 * distinct_count <= len(numbers)
    ):
        return _parse_strings(column)
    values, is_text, is_malformed = _parse_measurements(column)
    markers = factorize_cells(column[is_text])[1]
    if len(markers) <= MAX_MISSING_MARKERS and not is_malformed.any():
        detail = f"{format_names([repr(text) for text in sorted(markers)])} read as missing"
        return TypedColumn(values, "numeric", detail if markers else "")
    is_measurement = is_fractional or 2 * distinct_count > len(numbers)
    if is_measurement and is_text.mean() <= MAX_MALFORMED_FRACTION and not is_kept:
        check_cells(
            column,
            ~(is_malformed if is_malformed.any() else is_text),
            "a number, like the rest of the column; correct or empty the cell, or name the column "
            "in ignore, or in keep to read it as categories",
        )
    return _parse_strings(column)


def _parse_measurements(column: pd.Series) -> tuple[FloatArray, BoolArray, BoolArray]:
    """Return the numbers and bounds, which cells are other text, and which of those have digits."""
    strings = pc.replace_substring_regex(convert_to_strings(column), _BOUND_PATTERN, "")
    bounds_removed = pd.Series(
        pd.arrays.ArrowExtensionArray(strings), column.index, name=column.name
    )
    bounds_removed.attrs = column.attrs
    values, is_text = parse_numeric_cells(bounds_removed)
    codes, markers = factorize_cells(column[is_text])
    is_malformed = np.zeros_like(is_text)
    is_malformed[is_text] = np.array([any(map(str.isdigit, text)) for text in markers], bool)[codes]
    return values, is_text, is_malformed


def _is_code(column: pd.Series, values: FloatArray) -> bool:
    """Whether conversion to float would lose leading zeros, digits or the spelling of a word."""
    if column.dtype.kind in "bf" or (values > np.floor(values)).any():
        return False
    if column.dtype.kind in "iu":
        return bool(np.nanmax(np.abs(values)) >= 10**MAX_EXACT_DIGITS)
    distinct_strings = convert_to_strings(column).unique()
    if pc.any(pc.match_substring_regex(distinct_strings, _CODE_PATTERN)).as_py():
        return True
    is_constant = np.nanmin(values) == np.nanmax(values)  # "NO" without a "yes" may be a country
    return is_constant and any(text.lower() in BOOLEAN_WORDS for text in factorize_cells(column)[1])


def _is_row_number(name: str, values: FloatArray) -> bool:
    has_index_name = bool(_INDEX_NAME.fullmatch(name))
    if len(values) < (MIN_IDENTIFIER_ROWS if has_index_name else MIN_ROW_NUMBER_ROWS):
        return False
    if not has_index_name and np.ptp(values) != len(values) - 1:
        return False
    return bool((values == np.floor(values)).all()) and len(pd.unique(values)) == len(values)


def _is_constant(column: TypedColumn) -> bool:
    if column.type == "numeric":
        return bool(column.values.min() == column.values.max())  # False if a value is missing
    return column.type != "list" and len(pd.unique(column.values)) == 1


def _create_unique_names(frame: pd.DataFrame) -> list[str]:
    names = []
    counts: Counter[str] = Counter()
    for raw_name in frame.columns:
        name = normalize_cell(raw_name) or "unnamed"
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return names


def _create_frame(columns: dict[str, TypedColumn], row_count: int) -> pd.DataFrame:
    series = {
        name: pd.Series(column.values, dtype=column.values.dtype, copy=False)
        for name, column in columns.items()
    }
    return pd.DataFrame(series, index=pd.RangeIndex(row_count), copy=False)


def _format_annotated_names(annotations: dict[str, str]) -> str:
    return format_names(
        [f"{name} ({text})" if text else name for name, text in annotations.items()]
    )
