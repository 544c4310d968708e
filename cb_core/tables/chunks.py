"""Reading a table in chunks, in memory that does not grow with the file."""

import codecs
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from cb_core.atomic import FilePath
from cb_core.tables import files, layout
from cb_core.tables.delimited import DelimitedParser, TextColumns
from cb_core.tables.json_lines import parse_json_records

CHUNK_BYTES = 2**22  # of text
CHUNK_CELLS = 2**20  # of a Parquet file
MAX_QUOTED_LINES = 10_000  # of one cell; an opening quote further back is a stray one


def iterate_table(
    path: FilePath,
    decimal: str | None = None,
    encoding: str | None = None,
    *,
    text_columns: TextColumns = None,
) -> Iterator[pd.DataFrame]:
    """Yield the rows of `read_table` in chunks, whose index locates each row in the file.

    CSV, JSON Lines and Parquet are read in chunks. Any other file, or a short one, is one chunk.
    """
    with files.open_decompressed(path) as (stream, suffix):
        if Path(path).suffix.lower() in files.PARQUET_SUFFIXES:
            chunks = _iterate_parquet(stream)
        elif suffix in (
            *files.PARQUET_SUFFIXES,
            *files.EXCEL_SUFFIXES,
            *files.UNSUPPORTED_SUFFIXES,
        ):
            chunks = iter(())
        else:
            chunks = _iterate_text(stream, suffix, encoding, text_columns)
        chunk = None
        for chunk in chunks:
            chunk.attrs |= {"is_partial": True} | ({"decimal": decimal} if decimal else {})
            yield chunk
    if chunk is None:
        yield files.read_table(path, decimal, encoding, text_columns=text_columns)


def _iterate_parquet(stream: IO[bytes]) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(stream, buffer_size=files.READ_CHUNK_BYTES, pre_buffer=False)
    size, row_count = max(CHUNK_CELLS // max(file.metadata.num_columns, 1), 1), 0
    for batch in (
        file.iter_batches(size, use_threads=False) if file.metadata.num_rows > size else ()
    ):
        frame = files.convert_arrow_table(pyarrow.Table.from_batches([batch]))
        frame.index = pd.RangeIndex(row_count + 1, row_count + len(frame) + 1, name="row")
        row_count += len(frame)
        yield frame


def _iterate_text(
    stream: IO[bytes], suffix: str, encoding: str | None, text_columns: TextColumns
) -> Iterator[pd.DataFrame]:
    """Yield nothing if the text is one chunk, or cannot be split."""
    head = stream.read(CHUNK_BYTES)
    if len(head) < CHUNK_BYTES:
        return
    blocks: Iterable[bytes] = itertools.chain([head], iter(lambda: stream.read(CHUNK_BYTES), b""))
    if encoding is not None or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        blocks, encoding = _transcode_blocks(blocks, encoding or "utf_16"), "utf_8"
    notes: list[str] = []
    parser, line_count = None, 0
    for block, is_last in _split_at_row_ends(blocks):
        data = files.convert_to_utf8(block, encoding, notes)
        if line_count == 0 and not files.is_json(data, suffix):
            parser = DelimitedParser(data, text_columns)
        if parser is not None:
            frame = parser.parse_rows(data, line_count)
            frame = layout.remove_non_data_rows(frame, notes, may_have_totals=is_last)
        elif data.lstrip().startswith(b"[") and line_count == 0:
            return
        else:
            frame = parse_json_records(data, line_count)
        line_count += data.count(b"\n")
        if len(frame):
            frame.attrs["notes"] = list(dict.fromkeys(notes))
            yield frame


def _transcode_blocks(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(blocks, encoding))
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"encoding={encoding!r} does not decode it: {error}") from error


def _split_at_row_ends(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield the same bytes cut at line ends outside quotes, and whether each part is the last."""
    pending = b""
    for block in blocks:
        if cut := _find_row_end(pending):
            yield pending[:cut], False
        pending = pending[cut:] + block
        files.check_file_size(len(pending))
    yield pending, True


def _find_row_end(data: bytes) -> int:
    """Return the offset after the last line end that is outside quotes, or 0 if there is none."""
    codes = np.frombuffer(data, np.uint8)
    is_line_feed = codes == ord("\n")
    is_end = is_line_feed.copy()
    is_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_line_feed[1:]
    ends = np.flatnonzero(is_end)[-MAX_QUOTED_LINES:] + 1
    is_unquoted = np.flatnonzero(codes == ord('"')).searchsorted(ends) % 2 == 0
    return int((ends[is_unquoted] if is_unquoted.any() else ends).max(initial=0))


class RowSample:
    """A uniform random sample of the rows of a table that is read in chunks.

    Args:
        max_row_count: the size of the sample; it has all rows of a shorter table.

    Attributes:
        row_count: of the chunks so far.
    """

    def __init__(self, max_row_count: int) -> None:
        self._max_row_count, self.row_count = max_row_count, 0
        self._rng = np.random.default_rng(0)
        self._frames: list[pd.DataFrame] = []
        self._keys, self._positions = np.empty(0), np.empty(0, np.int64)
        self._max_key = 1.0  # the sample is the rows with the smallest random keys

    def add_chunk(self, frame: pd.DataFrame) -> None:
        keys = self._rng.random(len(frame))
        rows = np.flatnonzero(keys < self._max_key)
        self._frames.append(frame if len(rows) == len(frame) else frame.iloc[rows])
        self._keys = np.append(self._keys, keys[rows])
        self._positions = np.append(self._positions, self.row_count + rows)
        self.row_count += len(frame)
        if 2 * len(self._keys) > 3 * self._max_row_count:
            self.get_rows()

    def get_rows(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the sample in the table's order, and the positions of its rows in the table."""
        frame = pd.concat(self._frames) if len(self._frames) > 1 else self._frames[0]
        frame.attrs = self._frames[-1].attrs
        if len(frame) > self._max_row_count:
            self._max_key = np.sort(self._keys)[self._max_row_count]
            is_kept = self._keys < self._max_key
            frame = frame[is_kept]
            self._keys, self._positions = self._keys[is_kept], self._positions[is_kept]
        self._frames = [frame]
        return frame, self._positions
