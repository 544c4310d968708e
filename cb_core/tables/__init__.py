"""Users' tables: from a file to raw cells, and from those to labels, numbers and typed features."""

from cb_core.labels import normalize_label
from cb_core.tables.cells import factorize_cells
from cb_core.tables.chunks import RowSample, iterate_table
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
    is_identifier_name,
)
from cb_core.tables.files import open_decompressed, open_text, read_table
from cb_core.tables.labels import (
    Labels,
    check_label_cardinality,
    count_spellings,
    match_spellings,
    merge_spellings,
    parse_labels,
    sort_labels,
)
from cb_core.tables.numbers import parse_numbers
from cb_core.tables.writing import convert_numerals, write_table

__all__ = [
    "ColumnNames",
    "ColumnType",
    "FeatureTable",
    "Labels",
    "RowSample",
    "check_cells",
    "check_label_cardinality",
    "convert_column",
    "convert_numerals",
    "count_spellings",
    "drop_column_indices",
    "drop_columns",
    "factorize_cells",
    "find_column",
    "format_cell_location",
    "format_names",
    "get_column",
    "has_column",
    "is_identifier_name",
    "iterate_table",
    "match_spellings",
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
