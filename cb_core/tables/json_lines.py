"""Parsing of JSON Lines, or a JSON array of objects, into raw cells."""

import io
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pandas as pd

from cb_core.validation import check_array_size, format_value

_DECODER = json.JSONDecoder(parse_float=Decimal)  # keeps the labels 1.1 and 1.10 distinct


def parse_json_records(data: bytes, line_offset: int = 0) -> pd.DataFrame:
    """Return one row per object, with nested keys as "outer.inner".

    `line_offset` is the number of lines of the file before `data`.
    """
    is_array = data.lstrip().startswith(b"[")
    records = (
        enumerate(_DECODER.decode(data.decode()), 1)
        if is_array
        else _iterate_lines(data, line_offset)
    )
    position_name = "item" if is_array else "line"
    row_limit = data.count(b"{" if is_array else b"\n") + 1
    columns: dict[str, list[Any]] = {}
    positions: list[int] = []
    for position, record in records:
        if not isinstance(record, dict):
            raise ValueError(
                f"{position_name} {position} is {format_value(record)}; expected a JSON object"
            )
        row = dict(_iterate_cells(record, ""))
        if not row.keys() <= columns.keys():
            new_names = [name for name in row if name not in columns]
            shape = row_limit, len(columns) + len(new_names)
            check_array_size("the table", *shape, hint="use fewer distinct keys")
            columns |= {name: [None] * len(positions) for name in new_names}
        for name, cells in columns.items():
            cells.append(row.get(name))
        positions.append(position)
    return pd.DataFrame(columns, pd.Index(positions, name=position_name), dtype=object)


def _iterate_lines(data: bytes, line_offset: int) -> Iterator[tuple[int, Any]]:
    for line_number, line in enumerate(io.BytesIO(data), line_offset + 1):
        if line.strip():
            try:
                yield line_number, _DECODER.decode(line.decode())
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"line {line_number} is not one JSON object: {error.msg}"
                ) from error


def _iterate_cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _iterate_cells(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield (
                prefix + key,
                [float(item) if isinstance(item, Decimal) else item for item in value],
            )
        else:
            yield prefix + key, str(value) if isinstance(value, Decimal) else value
