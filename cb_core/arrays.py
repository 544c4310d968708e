"""Array type aliases, read-only arrays and chunked iteration."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cb_core.inputs import Array

FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]

MAX_CHUNK_ELEMENTS = 2**20  # bounds the memory of the temporary arrays of a batch call
MAX_SMALL_ARRAY_SIZE = 4096  # up to here, the fixed cost of `min` and `max` outweighs their work


def copy_read_only(array: Array) -> Array:
    """Return a read-only, C-contiguous copy, which copies of its owner may share."""
    array_copy = np.array(array, order="C")
    array_copy.flags.writeable = False
    return array_copy


def view_read_only(array: Array) -> Array:
    """Return a read-only view of the same memory."""
    view = array.view()
    view.flags.writeable = False
    return view


def compute_extremes(array: Array) -> tuple[Any, Any]:
    """Return the minimum and the maximum of a non-empty array. Both are NaN if an element is."""
    if array.size <= MAX_SMALL_ARRAY_SIZE:
        return array.item(array.argmin()), array.item(array.argmax())
    return array.min().item(), array.max().item()


def iterate_chunks(row_count: int, row_width: int) -> Iterator[slice]:
    """Yield slices of at least one row and, beyond that, at most `MAX_CHUNK_ELEMENTS` elements."""
    step = max(1, MAX_CHUNK_ELEMENTS // max(row_width, 1))
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))
