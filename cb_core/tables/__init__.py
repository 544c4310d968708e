"""Users' tables: from a file to raw cells, and from those to labels, numbers and typed features."""

from cb_core.labels import normalize_label
from cb_core.tables.column_types import ColumnType, FeatureTable, convert_column, parse_features
from cb_core.tables.columns import (
    ColumnNames,
    check_cells,
    drop_column_indices,
    drop_columns,
    find_column,
    format_cell_location,
    format_names,
    get_column,
    has_column,
)
from cb_core.tables.files import open_decompressed, open_text, read_table, write_table
from cb_core.tables.labels import (
    Labels,
    check_label_cardinality,
    merge_spellings,
    parse_labels,
    sort_labels,
)
from cb_core.tables.numbers import parse_numbers

__all__ = [
    "ColumnNames",
    "ColumnType",
    "FeatureTable",
    "Labels",
    "check_cells",
    "check_label_cardinality",
    "convert_column",
    "drop_column_indices",
    "drop_columns",
    "find_column",
    "format_cell_location",
    "format_names",
    "get_column",
    "has_column",
    "merge_spellings",
    "normalize_label",
    "open_decompressed",
    "open_text",
    "parse_features",
    "parse_labels",
    "parse_numbers",
    "read_table",
    "sort_labels",
    "write_table",
]
