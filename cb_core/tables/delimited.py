"""Parsing of CSV and other delimited text into raw cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cb_core.arrays import MAX_CHUNK_ELEMENTS, IntArray
from cb_core.tables import layout
from cb_core.tables.columns import is_identifier_name, normalize_column_name
from cb_core.tables.layout import Rows
from cb_core.tables.numbers import MISSING_CELLS, infer_decimal_mark, is_fractional_column

SEPARATORS = "\t;|,"  # in order of preference; a comma may be a decimal mark
MAX_CELL_LENGTH = 2**31 - 1  # replaces the csv module's default limit of 131,072 characters
STRAY_QUOTE_ROW_FRACTION = 0.8  # of quoted lines that are complete rows, to report a stray quote
MIN_STRAY_QUOTE_SEPARATORS = 6  # in those lines; fewer occur in ordinary multi-line text

TextColumns = Sequence[object] | None


@contextmanager
def _allow_long_cells() -> Iterator[None]:
    previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


class DelimitedParser:
    """Parses UTF-8 text with "\\n" line ends, whose layout it infers from the first lines.

    Args:
        data: the text, or its beginning.
        text_columns: as in `read_table`.
    """

    @_allow_long_cells()
    def __init__(self, data: bytes, text_columns: TextColumns = None) -> None:
        self._separator = separator = _infer_separator(data)
        head = list(itertools.islice(_iterate_records(data, separator), layout.HEAD_ROW_COUNT))
        names, first_data_row = layout.find_header([_strip_cells(cells) for _, cells in head])
        self._names, self._first_line = names, head[first_data_row][0].start
        head_rows = [cells for _, cells in head[first_data_row:] if len(cells) == len(names)]
        self._head = _convert_rows(head_rows, _create_schema(len(names)))
        self._decimal = "." if separator == "," else infer_decimal_mark(self._head.columns) or "."
        self._schema = _infer_schema(self._head, names, self._decimal, text_columns)
        self._file_decimal: str | None = None

    @_allow_long_cells()
    def parse_rows(self, data: bytes, line_offset: int = 0) -> pd.DataFrame:
        """Parse the text after `line_offset` lines. The index is each row's line number.

        Sets `attrs["decimal"]`, as `cb_core.tables.numbers` describes it.
        """
        separator, string_schema = self._separator, self._head.schema
        first_line = max(self._first_line - line_offset, 1)
        parsed = _parse_regular_rows(data, separator, first_line, self._schema, self._decimal)
        if parsed is None and self._schema != string_schema:
            parsed = _parse_regular_rows(data, separator, first_line, string_schema, self._decimal)
        table, lines = parsed or _parse_irregular_rows(
            data, separator, first_line, len(self._names), line_offset
        )
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        frame.columns, frame.index = self._names, pd.Index(lines, name="line") + line_offset
        string_columns = [
            column if column.type == pa.string() else head_column
            for column, head_column in zip(table.columns, self._head.columns, strict=True)
        ]
        if separator != "," or b'"' in data:  # a decimal comma must be quoted
            self._file_decimal = self._file_decimal or infer_decimal_mark(string_columns)
            frame.attrs["decimal"] = self._file_decimal or ("." if separator == "," else None)
        return frame


def _iterate_lines(data: bytes) -> Iterator[str]:
    return map(bytes.decode, io.BytesIO(data))


def _iterate_records(data: bytes, separator: str) -> Iterator[tuple[range, list[str]]]:
    """Yield each record's line numbers and cells."""
    reader = csv.reader(_iterate_lines(data), delimiter=separator, skipinitialspace=True)
    first_line = 1
    for cells in reader:
        yield range(first_line, reader.line_num + 1), cells
        first_line = reader.line_num + 1


def _strip_cells(cells: list[str]) -> list[str]:
    return list(map(str.strip, cells))


def _infer_separator(data: bytes) -> str:
    """Return the separator under which the most rows have the same number of cells."""
    if declaration := re.match(rb'"?sep=([ -~\t])"?\s*\n', data):  # Excel's convention
        return declaration[1].decode()
    lines = list(itertools.islice(_iterate_lines(data), layout.HEAD_ROW_COUNT))

    def count_consistent_rows(separator: str) -> int:
        rows = map(_strip_cells, csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = [len(row) for row in rows if layout.get_row_extent(row) > 1]
        return widths.count(layout.find_mode(widths)) if widths else 0

    row_counts = {separator: count_consistent_rows(separator) for separator in SEPARATORS}
    if not any(row_counts.values()):
        raise ValueError("it must have two or more columns, separated by , or ; or | or tabs")
    return max(row_counts, key=row_counts.__getitem__)


def _create_schema(width: int) -> pa.Schema:
    return pa.schema([(str(index), pa.string()) for index in range(width)])


def _infer_schema(
    head_table: pa.Table, names: list[str], decimal: str, text_columns: TextColumns
) -> pa.Schema:
    """Return a schema with float64 for the fractional columns.

    Integers stay strings, because a later row may have a leading zero or too many digits.
    """
    schema = head_table.schema
    if text_columns is None:
        return schema
    text_keys = {
        normalize_column_name(names[-1] if name is None else name) for name in text_columns
    }
    for index, name in enumerate(names):
        is_text = normalize_column_name(name) in text_keys or is_identifier_name(name)
        if not is_text and is_fractional_column(head_table[index], decimal):
            schema = schema.set(index, schema.field(index).with_type(pa.float64()))
    return schema


def _parse_regular_rows(
    data: bytes, separator: str, first_line: int, schema: pa.Schema, decimal: str
) -> tuple[pa.Table, Sequence[int] | IntArray] | None:
    """Parse with Arrow, which is much faster. Return None unless each line is a row of `schema`."""
    has_quotes = b'"' in data
    if has_quotes and f'{separator} "'.encode() in data:  # Arrow would keep such quotes
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=schema.names, skip_rows=first_line - 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values=has_quotes
            ),
            pyarrow.csv.ConvertOptions(
                column_types=schema, null_values=MISSING_CELLS, decimal_point=decimal
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = range(first_line, data.count(b"\n") + (not data.endswith(b"\n")) + 1)
    if len(table) != len(lines):
        return None
    return pa.table(list(map(_replace_empty_with_null, table.columns)), schema=schema), lines


def _replace_empty_with_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    is_empty = pc.equal(column, "")
    return pc.if_else(is_empty, None, column) if pc.any(is_empty).as_py() else column


def _parse_irregular_rows(
    data: bytes, separator: str, first_line: int, width: int, line_offset: int
) -> tuple[pa.Table, Sequence[int] | IntArray]:
    """Parse rows that may lack their last cells, or span several lines."""
    schema, tables, line_numbers, multiline_records = _create_schema(width), [], [], []
    rows: Rows = []
    overlong_line = None
    for lines, cells in _iterate_records(data, separator):
        if lines.start < first_line:
            continue
        if len(lines) > 1:
            multiline_records.append(lines)
        if len(cells) != width:
            if any(_strip_cells(cells[width:])):
                overlong_line = lines.start + line_offset
                break
            cells = (cells + [""] * width)[:width]
        rows.append(cells)
        line_numbers.append(lines.start)
        if len(rows) * width >= MAX_CHUNK_ELEMENTS:
            tables.append(_convert_rows(rows, schema))
            rows = []
    _check_quotes(data, separator, width, multiline_records, line_offset)
    if overlong_line is not None:
        raise ValueError(
            f"line {overlong_line} has more cells than the {width} of the header; "
            f"put quotes around each cell that contains {separator!r}"
        )
    return pa.concat_tables([*tables, _convert_rows(rows, schema)]), np.array(line_numbers)


def _convert_rows(rows: Rows, schema: pa.Schema) -> pa.Table:
    columns = [[cell or None for cell in cells] for cells in zip(*rows, strict=True)]
    return pa.table(columns, schema=schema) if rows else schema.empty_table()


def _check_quotes(
    data: bytes, separator: str, width: int, records: list[range], line_offset: int
) -> None:
    """Reject multi-line `records` that result from an unintended opening quote."""
    if not records:
        return
    all_lines = list(_iterate_lines(data))
    line_count = complete_row_count = 0
    for record in records:
        lines = all_lines[record.start - 1 : record.stop - 1]
        try:
            list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise ValueError(_format_stray_quote(record, line_offset)) from error
        line_count += len(lines)
        complete_row_count += sum(line.count(separator) == width - 1 for line in lines)
    if (
        complete_row_count > STRAY_QUOTE_ROW_FRACTION * line_count
        and complete_row_count * (width - 1) >= MIN_STRAY_QUOTE_SEPARATORS
    ):
        raise ValueError(_format_stray_quote(max(records, key=len), line_offset))


def _format_stray_quote(record: range, line_offset: int) -> str:
    record = range(record.start + line_offset, record.stop + line_offset)
    return (
        f"line {record.start} has an opening quote that makes lines {record.start} to {record[-1]} "
        "one row; remove the quote, or enclose its cell in quotes and double it"
    )
