"""Raw cells as strings."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa

from cb_core.arrays import IntArray
from cb_core.labels import format_label

STRING_DTYPE = pd.ArrowDtype(pa.string())  # one buffer per column, not one object per cell

_FORMULA_PREFIXES = "=", "+", "-", "@"
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+@-])")


def escape_formula(cell: object) -> object:
    """Prefix `'` to a string that a spreadsheet would evaluate. `normalize_cell` removes it."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula and not _NEGATIVE_NUMBER.fullmatch(str(cell)) else cell


def escape_control_characters(text: str) -> str:
    """Write the characters that XML forbids as a workbook does: `_x000B_`."""
    return _CONTROL_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def restore_control_characters(text: str) -> str:
    return _CONTROL_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def normalize_cell(cell: object) -> str:
    """Return a cell's text in NFC form, without padding, no-break spaces or a formula escape."""
    text = cell if isinstance(cell, str) else format_label(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    text = text.strip()
    return _FORMULA_ESCAPE.sub("", text).lstrip() if text.startswith("'") else text


def factorize_cells(column: pd.Series) -> tuple[IntArray, list[str]]:
    """Return each row's index into the distinct normalized strings, or -1 for an empty cell."""
    raw_codes, raw_values = pd.factorize(column)
    texts = [normalize_cell(value) or None for value in raw_values.tolist()]
    codes, distinct_texts = pd.factorize(np.array([*texts, None], object))
    return codes[raw_codes].astype(np.int64), distinct_texts.tolist()


def convert_to_strings(column: pd.Series) -> pa.ChunkedArray:
    """Return the cells as Arrow strings, without a copy if they are stored as such."""
    if column.dtype.kind != "U" and not isinstance(column.dtype, pd.StringDtype):
        codes, texts = factorize_cells(column)
        column = pd.Series(pd.array(texts, STRING_DTYPE).take(codes, allow_fill=True))
    strings = pa.array(column)
    return strings if isinstance(strings, pa.ChunkedArray) else pa.chunked_array([strings])
