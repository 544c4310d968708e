"""Reading of table files."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import math
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import charset_normalizer
import pandas as pd
import pyarrow as pa

from cb_core.atomic import FilePath
from cb_core.tables import layout
from cb_core.tables.cells import STRING_DTYPE, normalize_cell, restore_control_characters
from cb_core.tables.delimited import DelimitedParser, TextColumns
from cb_core.tables.json_lines import parse_json_records
from cb_core.validation import format_value

MAX_FILE_BYTES = 2**32  # after decompression
READ_CHUNK_BYTES = 2**18
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
PARQUET_SUFFIXES = ".parquet", ".pq"
EXCEL_SUFFIXES = ".xlsx", ".xlsm"
UNSUPPORTED_SUFFIXES = ".xls", ".ods"
JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
PARSE_ERRORS = (
    ValueError,
    EOFError,
    OverflowError,
    RecursionError,
    csv.Error,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_table(
    source: FilePath | pd.DataFrame,
    decimal: str | None = None,
    encoding: str | None = None,
    *,
    text_columns: TextColumns = None,
) -> pd.DataFrame:
    """Read CSV, JSON Lines, Parquet or xlsx, which may be compressed, as raw cells.

    The cells of a CSV file stay strings, and the index is their line number. `attrs["notes"]` lists
    what was assumed or skipped, and `attrs["decimal"]` is for `parse_numbers`.

    Args:
        source: a path, or a DataFrame, whose cells are returned unchanged.
        decimal: "." or ","; by default it is inferred from the numbers.
        encoding: of a text file; by default it is detected among UTF-8, UTF-16 and cp1252.
        text_columns: the names of the CSV columns that must stay strings, with None for the last
            column; by default all must. Other columns of fractional numbers may be parsed as
            floats, which takes less time and memory and gives the same `parse_features`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    if isinstance(source, pd.DataFrame):
        frame = source.copy(deep=False)
    elif isinstance(source, str | os.PathLike):
        with open_decompressed(source) as (stream, suffix):
            frame = _parse_stream(stream, suffix, encoding, text_columns)
    else:
        raise TypeError(f"a table must be a path or a DataFrame, not {format_value(source)}")
    if decimal is not None:
        frame.attrs["decimal"] = decimal
    return frame


@contextmanager
def open_decompressed(path: FilePath) -> Iterator[tuple[IO[bytes], str]]:
    """Yield a binary stream of the decompressed contents, and the suffix of their format.

    Parse errors inside the block are re-raised as a ValueError that names `path`.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix != ".zip":
        with _translate_parse_errors(path), OPENERS.get(suffix, open)(path, "rb") as stream:
            yield stream, Path(path.stem).suffix.lower() if suffix in OPENERS else suffix
        return
    with _translate_parse_errors(path), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if len(names) > 1:  # macOS adds __MACOSX/._name and .DS_Store
            names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
        if len(names) != 1:
            raise ValueError(f"a ZIP archive must contain one file, not {format_value(names)}")
        with archive.open(names[0]) as stream:
            yield stream, PurePosixPath(names[0]).suffix.lower()


def open_text(path: FilePath, encoding: str | None = None) -> IO[str]:
    """Return a file's text, decompressed and decoded as `read_table` does it."""
    with open_decompressed(path) as (stream, _):
        data = convert_to_utf8(_read_bytes(stream), encoding, notes=[])
    return io.TextIOWrapper(io.BytesIO(data), "utf-8")


@contextmanager
def _translate_parse_errors(path: FilePath) -> Iterator[None]:
    try:
        yield
    except PARSE_ERRORS as error:
        raise ValueError(f"cannot read {path}: {str(error).strip()}") from error


def _parse_stream(
    stream: IO[bytes], suffix: str, encoding: str | None, text_columns: TextColumns
) -> pd.DataFrame:
    notes: list[str] = []
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{suffix} is not supported; save it as .xlsx or .csv")
    if suffix in PARQUET_SUFFIXES:
        frame = _parse_parquet(_read_bytes(stream))
    elif suffix in EXCEL_SUFFIXES:
        frame = layout.remove_non_data(_parse_workbook(_read_bytes(stream), notes), notes)
    else:
        data = convert_to_utf8(_read_bytes(stream), encoding, notes)
        if not data or data.isspace():
            raise ValueError("it is empty")
        if is_json(data, suffix):
            frame = parse_json_records(data)
        else:
            frame = layout.remove_non_data(
                DelimitedParser(data, text_columns).parse_rows(data), notes
            )
    if frame.empty:
        raise ValueError("it has no rows")
    frame.attrs["notes"] = notes
    return frame


def is_json(data: bytes, suffix: str) -> bool:
    return suffix in JSON_SUFFIXES or re.match(rb'\s*\{\s*"', data) is not None


def check_file_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"it exceeds the limit of {MAX_FILE_BYTES:,} bytes; use fewer rows")


def _read_bytes(stream: IO[bytes]) -> bytes:
    buffer = io.BytesIO()
    while chunk := stream.read(READ_CHUNK_BYTES):
        check_file_size(buffer.tell() + len(chunk))
        buffer.write(chunk)
    return buffer.getvalue()


def convert_to_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    """Return the text as UTF-8, without a byte-order mark and with "\\n" line ends."""
    if encoding is None:
        encoding = _detect_encoding(data)
        if encoding == "cp1252":
            notes.append("decoded as cp1252; if that is wrong, use encoding= or --encoding")
    if encoding != "utf_8":  # which the detection has validated
        try:
            data = data.decode(encoding).encode()
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"encoding={encoding!r} does not decode it: {error}") from error
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _detect_encoding(data: bytes) -> str:
    """Return the first of `ENCODINGS` that decodes `data`, however unlike prose the text is."""
    if data.isascii() and b"\0" not in data[:2]:  # saves a decoded copy of a large file
        return "utf_8"
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    encodings = {encoding for match in matches for encoding in match.could_be_from_charset}
    if not encodings or b"\0" in data[:2]:  # binary, or UTF-16 without a byte-order mark
        raise ValueError(
            "it is not text in UTF-8, cp1252 or UTF-16 with a byte-order mark; "
            "specify encoding= or --encoding, such as utf-16-le"
        )
    return next((encoding for encoding in ENCODINGS if encoding in encodings), "utf_8")


def _parse_parquet(data: bytes) -> pd.DataFrame:
    import pyarrow.parquet

    return convert_arrow_table(
        pyarrow.parquet.ParquetFile(io.BytesIO(data)).read(use_threads=False)
    )


def convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    # Integers with nulls would otherwise become floats, which merges long ids.
    frame = table.to_pandas(integer_object_nulls=True, ignore_metadata=True)
    return frame.drop(columns=frame.filter(regex=r"^__index_level_\d+__$").columns)


def _read_workbook_cell(cell: object) -> str:
    return normalize_cell(restore_control_characters(cell) if isinstance(cell, str) else cell)


def _parse_workbook(data: bytes, notes: list[str]) -> pd.DataFrame:
    """Return the table on the sheet that has the most cells."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        try:
            sheets = pd.read_excel(
                io.BytesIO(data),
                None,
                header=None,
                dtype=object,
                na_filter=False,
                engine="openpyxl",
            )
        except (KeyError, SyntaxError) as error:  # a missing part, or malformed XML
            raise ValueError(f"it is not a valid workbook: {error}") from error
    sheet_name = max(sheets, key=lambda name: sheets[name].size)
    if len(sheets) > 1:
        notes.append(f"read the largest of {len(sheets)} sheets, {sheet_name!r}")
    cells = sheets[sheet_name].map(_read_workbook_cell, na_action="ignore").fillna("")
    cells = cells.loc[:, (cells != "").any()]
    names, first_data_row = layout.find_header(cells[: layout.HEAD_ROW_COUNT].to_numpy().tolist())
    frame = cells.mask(cells == "")[first_data_row:].astype(STRING_DTYPE)
    frame.columns, frame.index = names, (frame.index + 1).rename("line")
    return frame
