"""The memory through which compiled code reads a state: one table of 64-bit words.

    array                  its address, then its shape
    mutable number         the address of the 0-d array that holds it
    constant number        its value
    nested state           the address of its table

A state is passed as the address of its table, so a call costs the same however large the state is.
"""

import ctypes
import math
import struct
from typing import Any, NamedTuple

import numpy as np

WORD_SIZE = 8
if ctypes.sizeof(ctypes.c_void_p) != WORD_SIZE:
    raise ImportError("cb_agents requires a 64-bit Python")


class FieldFormat(NamedTuple):
    """What compiled code knows about a field."""

    category: str  # "array", "constant" or "state"
    element: Any  # a dtype's name, or the `TableFormat` of a nested state
    ndim: int = 0
    is_assignable: bool = False

    @property
    def word_count(self) -> int:
        return 1 + self.ndim


class TableFormat(NamedTuple):
    """States of equal format share their machine code."""

    state_class: type
    fields: tuple[tuple[str, FieldFormat], ...]

    def locate_field(self, name: str) -> tuple[int, FieldFormat] | None:
        """Return the index of a field's first word, and its format."""
        offset = 0
        for field_name, field in self.fields:
            if field_name == name:
                return offset, field
            offset += field.word_count
        return None


class FieldTable:
    """The table of one state. The state must outlive every use of `address`."""

    def __init__(self, state_class: type, values: dict[str, object], assignable: set[str]) -> None:
        fields, words = [], []
        for name, value in sorted(values.items()):
            field, field_words = _encode_field(name, value, name in assignable)
            fields.append((name, field))
            words += field_words
        self.format = TableFormat(state_class, tuple(fields))
        self._words = (ctypes.c_int64 * len(words))(*words)
        self.address = ctypes.addressof(self._words)
        self._words_from_python = words
        self._locations = {
            name: self.format.locate_field(name) for name in assignable & values.keys()
        }

    def read_array(self, name: str) -> np.ndarray | None:
        """Return the view that a kernel has assigned to a field, or None if none has."""
        if (location := self._locations.get(name)) is None:
            return None
        (offset, field), stop = location, location[0] + location[1].word_count
        if (words := self._words[offset:stop]) == self._words_from_python[offset:stop]:
            return None
        (address, *shape), dtype = words, np.dtype(field.element)
        memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return np.ndarray(shape, dtype, memory)

    def write_field(self, name: str, value: object) -> None:
        """Replace a field by a value of the same format."""
        offset, expected = self.format.locate_field(name) or (0, None)
        field, words = _encode_field(name, value, expected is not None and expected.is_assignable)
        if field != expected:
            raise TypeError(f"field {name!r} was compiled as {expected}, and cannot become {field}")
        stop = offset + len(words)
        self._words[offset:stop], self._words_from_python[offset:stop] = [*words], words


def is_field_value(value: object) -> bool:
    return isinstance(value, np.ndarray | np.number | np.bool_ | int | float | FieldTable)


def _encode_field(name: str, value: Any, is_assignable: bool) -> tuple[FieldFormat, list[int]]:
    if isinstance(value, np.ndarray):
        flags, dtype = value.flags, value.dtype
        if not (flags.c_contiguous and flags.aligned and dtype.isnative and dtype.kind in "biuf"):
            raise TypeError(
                f"field {name!r} must be an aligned, C-contiguous array of native real numbers, "
                f"not one with dtype {dtype.str} and strides {value.strides}"
            )
        field = FieldFormat("array", dtype.str, value.ndim, is_assignable)
        return field, [value.ctypes.data, *value.shape]
    if isinstance(value, FieldTable):
        return FieldFormat("state", value.format), [value.address]
    if isinstance(value, float | np.floating):
        return FieldFormat("constant", "float64"), [*struct.unpack("q", struct.pack("d", value))]
    dtype_name = "bool" if isinstance(value, bool | np.bool_) else "int64"
    return FieldFormat("constant", dtype_name), [int(value)]
