"""Reusable arrays for encoded rows."""

from array import array

import numpy as np

from cb_core.features.record_encoder import PackedRows
from cb_core.features.rows import get_offsets
from cb_core.rounds import FeatureRows


class RowBuffer:
    """Holds the rows of one call in arrays that compiled code already points at.

    Passing new arrays to a kernel takes longer than copying a round's few numbers.

    Attributes:
        rows: the arrays, whose first rows are those written last.
        width: the number of dense columns.
        first_cells: the first dense row. It takes only a float64 vector of its own length.
        is_reallocated: set when `rows` is replaced; the reader clears it.
    """

    def __init__(self, width: int = 0) -> None:
        self._allocate(1, width, 0)

    def _allocate(self, row_capacity: int, width: int, entry_capacity: int) -> None:
        self.rows = FeatureRows(
            np.zeros((row_capacity, width)),
            np.zeros(row_capacity + 1, np.int64),
            np.zeros(entry_capacity, np.int64),
            np.zeros(entry_capacity),
        )
        self._row_capacity, self.width, self._entry_capacity = row_capacity, width, entry_capacity
        self._cells, self._offsets, self._indices, self._values = (
            memoryview(part.reshape(-1)).cast("B").cast(code)
            if part.size
            else memoryview(array(code))
            for part, code in zip(self.rows, "dqBB", strict=True)
        )
        self.first_cells, self.is_reallocated = self._cells[:width], True

    def _grow(self, row_count: int, width: int, entry_count: int) -> None:
        row_capacity, entry_capacity = self._row_capacity, self._entry_capacity
        self._allocate(
            row_capacity if row_count <= row_capacity else max(row_count, 2 * row_capacity),
            width,
            entry_capacity if entry_count <= entry_capacity else 2 * entry_count,
        )

    def write_packed(self, rows: PackedRows) -> None:
        """Copy in one or more `rows`."""
        cells, offsets, indices, values = rows
        row_count, byte_count = len(offsets) - 1, len(indices)
        width, entry_count = len(cells) // row_count, byte_count >> 3
        if (
            row_count > self._row_capacity
            or width != self.width
            or entry_count > self._entry_capacity
        ):
            self._grow(row_count, width, entry_count)
        self._offsets[: row_count + 1] = offsets
        if width:
            self._cells[: len(cells)] = cells
        if byte_count:
            self._indices[:byte_count], self._values[:byte_count] = indices, values

    def write_rows(self, rows: FeatureRows) -> None:
        """Copy in `rows`."""
        (row_count, width), entry_count = rows.dense.shape, len(rows.indices)
        if (
            row_count > self._row_capacity
            or width != self.width
            or entry_count > self._entry_capacity
        ):
            self._grow(row_count, width, entry_count)
        dense, offsets, indices, values = self.rows
        dense[:row_count] = rows.dense
        if self._entry_capacity:  # otherwise every offset is still 0
            offsets[: row_count + 1] = get_offsets(rows)
            indices[:entry_count], values[:entry_count] = rows.indices, rows.values
