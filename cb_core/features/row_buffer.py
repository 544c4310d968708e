"""Reusable arrays for encoded rows."""

from array import array
from typing import Any

import numpy as np

from cb_core.features.rows import get_offsets
from cb_core.rounds import FeatureRows

NO_CELLS = memoryview(array("d"))


class RowBuffer:
    """Holds the rows of one call in arrays that compiled code already points at.

    Passing new arrays to a kernel takes longer than copying a round's few numbers. Python writes
    them through memoryviews, which are faster than NumPy for single elements and short runs.

    Attributes:
        rows: the arrays, whose first rows are those written last.
        width, row_capacity: the shape of `rows.dense`.
        cells, offsets: flat views of `rows.dense` and `rows.offsets`.
        first_cells: the first dense row. It takes only a float64 vector of its own length.
        is_reallocated: set when `rows` is replaced; the reader clears it.
    """

    def __init__(self, width: int = 0) -> None:
        self.rows, self.row_capacity = FeatureRows(np.empty((0, 0))), 0
        self._indices = self._values = memoryview(bytearray())
        self.allocate_rows(1, width)

    def allocate_rows(self, row_count: int, width: int) -> None:
        """Replace the dense part and the offsets by zeros, for at least `row_count` rows."""
        if row_count > self.row_capacity:
            self.row_capacity = max(row_count, 2 * self.row_capacity)
        dense = np.zeros((self.row_capacity, width))
        offsets = np.zeros(self.row_capacity + 1, np.int64)
        self.rows, self.width = self.rows._replace(dense=dense, offsets=offsets), width
        self.cells: memoryview[Any] = dense.reshape(-1).data if width else NO_CELLS
        self.offsets = offsets.data
        self.first_cells: Any = self.cells[:width]  # its stubs do not let it take an array
        self.is_reallocated = True

    def write_entries(self, indices: bytes | bytearray, values: bytes | bytearray) -> None:
        """Copy in the packed int64 indices and float64 values of all rows."""
        if (byte_count := len(indices)) > len(self._indices):
            self._indices, self._values = (memoryview(bytearray(2 * byte_count)) for _ in range(2))
            arrays = np.frombuffer(self._indices, np.int64), np.frombuffer(self._values)
            self.rows, self.is_reallocated = FeatureRows(*self.rows[:2], *arrays), True
        self._indices[:byte_count] = indices
        self._values[:byte_count] = values

    def write_rows(self, rows: FeatureRows) -> None:
        """Copy in `rows`."""
        row_count, width = rows.dense.shape
        if row_count > self.row_capacity or width != self.width:
            self.allocate_rows(row_count, width)
        self.rows.dense[:row_count] = rows.dense
        if len(rows.indices) or len(self._indices):  # otherwise every offset is still 0
            self.rows.offsets[: row_count + 1] = get_offsets(rows)
            self.write_entries(rows.indices.tobytes(), rows.values.tobytes())

    def get_rows(self, row_count: int) -> FeatureRows:
        """Return views of the first rows."""
        dense, offsets, indices, values = self.rows
        if not (count := self.offsets[row_count]):
            return FeatureRows(dense[:row_count])
        return FeatureRows(
            dense[:row_count], offsets[: row_count + 1], indices[:count], values[:count]
        )
