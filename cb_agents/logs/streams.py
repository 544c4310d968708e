"""Logs that are too long for memory: a random sample, and the other rows in chunks."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from cb_agents.logs.clusters import get_id_column, hash_clusters
from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.logs.log import MAX_ACTIONS, Log
from cb_agents.logs.slate_log import SlateLog
from cb_agents.logs.table_schema import ColumnRoles, TableSchema
from cb_core.arrays import IntArray
from cb_core.atomic import FilePath
from cb_core.inputs import Table
from cb_core.progress import show_progress

SAMPLE_ROW_LIMITS = 20_000, 150_000
MAX_SAMPLE_CELLS = 2**22  # rows × columns of a table
MAX_SAMPLE_CANDIDATES = 2**22  # rows × candidates of a store
MAX_STORE_SAMPLE_ROWS = 100_000  # whose contexts are dicts
STORE_CHUNKS_PER_SAMPLE = 4
PROBE_ROW_COUNT = 100  # from which the size of a store's rows is estimated


class LogStream(NamedTuple):
    """A log of `row_count` rows. The summary of `sample` describes all of them."""

    sample: Log
    row_count: int
    read_chunks: Callable[[], Iterator[Log]]  # the rows that are not in the sample

    @classmethod
    def wrap(cls, log: Log) -> "LogStream":
        """Return the stream whose sample is all of `log`."""
        return cls(log, len(log), lambda: iter(()))

    def iterate_remaining(self) -> Iterator[Log]:
        """Yield the rows that are not in the sample, with the sample's fitted models."""
        if self.row_count == len(self.sample):
            return
        with show_progress(self.row_count - len(self.sample), "rows") as report_progress:
            for chunk in self.read_chunks():
                chunk.adopt_models(self.sample)
                yield chunk
                report_progress(len(chunk))


def open_table_stream(
    path: FilePath, roles: ColumnRoles, decimal: str | None = None, encoding: str | None = None
) -> LogStream:
    """Read a table once, for its actions and a sample. `read_chunks` reads it again."""
    from cb_core import tables

    def iterate_frames() -> Iterator[Table]:
        return tables.iterate_table(path, decimal, encoding, text_columns=roles.list_text_columns())

    sample, action_counts = None, Counter[str]()
    with show_progress(None, "rows") as report_progress:
        for frame in iterate_frames():
            size = int(np.clip(MAX_SAMPLE_CELLS // frame.shape[1], *SAMPLE_ROW_LIMITS))
            sample = sample or tables.RowSample(size)
            sample.add_chunk(frame)
            action_counts.update(tables.count_spellings(tables.get_column(frame, roles.action)))
            report_progress(len(frame))
            if len(action_counts) > MAX_ACTIONS:  # the schema refuses the column
                break
    assert sample is not None
    (rows, positions), row_count = sample.get_rows(), sample.row_count
    schema = TableSchema(rows, roles, action_counts, row_count)

    def read_chunks() -> Iterator[Log]:
        start = 0
        for frame in iterate_frames():
            frame = frame.iloc[: row_count - start]  # the file may have grown
            remaining = _list_remaining(positions, start, start + len(frame)) - start
            start += len(frame)
            if len(remaining):
                yield schema.convert_rows(frame.iloc[remaining])

    return LogStream(schema.log, row_count, read_chunks)


class RowReader(Protocol):
    """A store whose decisions can be read by position."""

    row_count: int

    def read_rows(self, positions: IntArray) -> Any: ...


def open_reader_stream(reader: RowReader) -> LogStream | SlateLog | ContinuousLog:
    """Read a sample of a store's decisions; of slates or continuous actions, all of them."""
    row_count, rng = reader.row_count, np.random.default_rng(0)

    def draw_positions(count: int) -> IntArray:
        return np.sort(rng.choice(row_count, min(count, row_count), replace=False, shuffle=False))

    probe = reader.read_rows(draw_positions(PROBE_ROW_COUNT))
    if not isinstance(probe, Log):
        return reader.read_rows(np.arange(row_count))
    action_count = probe.n_actions
    size = int(
        np.clip(MAX_SAMPLE_CANDIDATES // action_count, SAMPLE_ROW_LIMITS[0], MAX_STORE_SAMPLE_ROWS)
    )
    positions = draw_positions(size)
    sample = reader.read_rows(positions)
    sample.summary = sample.summary.replace(f"{len(sample):,} rows", f"{row_count:,} rows", 1)

    def read_chunks() -> Iterator[Log]:
        step = size // STORE_CHUNKS_PER_SAMPLE
        for start in range(0, row_count, step):
            if len(rows := _list_remaining(positions, start, min(start + step, row_count))):
                chunk = reader.read_rows(rows)
                if sample.cluster_name and (
                    ids := get_id_column(chunk.raw_contexts, sample.cluster_name)
                ):
                    chunk.clusters = hash_clusters(ids)  # its users may repeat only in other chunks
                yield chunk

    return LogStream(sample, row_count, read_chunks)


def _list_remaining(sampled: IntArray, start: int, stop: int) -> IntArray:
    """Return the positions from `start` to `stop` that are not among the sorted `sampled` ones."""
    first, last = sampled.searchsorted([start, stop])
    return np.delete(np.arange(start, stop), sampled[first:last] - start)
