"""The base class of objects whose methods can be compiled."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from cb_agents.backend.decorators import IS_JIT_ENABLED, Kernel, is_compilable_function
from cb_agents.backend.field_table import FieldTable, is_field_value
from cb_core.saved_state import SavedState


class _Field:
    """A declared attribute. A number is kept in a 0-d array, which compiled code can write."""

    def __init__(self, storage_key: str | None) -> None:
        self.storage_key = storage_key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, state: Any, owner: type | None = None) -> Any:
        if state is None:
            return self
        value = vars(state)[self.name]
        if _is_number_cell(value):
            return value[()]
        view = state._table and state._table.read_array(self.name)
        return value if view is None else view

    def __set__(self, state: Any, value: object) -> None:
        if _is_number_cell(cell := vars(state).get(self.name)):
            cell[()] = value
        else:
            is_number = isinstance(value, int | float | np.generic)
            dtype = np.int64 if type(value) is int else None  # the default may have 32 bits
            vars(state)[self.name] = np.array(value, dtype) if is_number else value


def stored(key: str) -> Any:
    """Declare a learned array, number or nested state, which is saved under `key`.

    The key is part of the file format; the attribute's name is not. Kernels may assign a number.
    """
    return _Field(key)


def variable() -> Any:
    """Declare a number or an array view that kernels may assign, and that is not saved."""
    return _Field(None)


class State:
    """An object whose `@kernel` methods can be compiled.

    Kernels see the public attributes: C-contiguous arrays, numbers and other states. If one is any
    other object, the kernels run in the interpreter. They allocate nothing and check no bounds.
    """

    _table: FieldTable | None = None

    def get_state(self) -> SavedState:
        """Return the stored fields by key, without copying their arrays."""
        return {
            key: value.get_state() if hasattr(value, "get_state") else value
            for key, value in self._get_stored_values().items()
        }

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Copy in `values` from `get_state`. Override it to validate indices that kernels use."""
        for key, target in self._get_stored_values().items():
            if not isinstance(target, np.ndarray):
                target.set_state(values[key])
                continue
            source = np.asarray(values[key])
            if source.shape != target.shape or source.dtype.kind != target.dtype.kind:
                raise ValueError(
                    f"{key} is {source.dtype}{source.shape}, "
                    f"but the parameters require {target.dtype}{target.shape}"
                )
            target[...] = source

    def copy_from(self, source: Self) -> None:
        """Take over the stored fields of `source`, which has fewer features or candidates.

        Each array is copied to the start of every axis, and new entries keep their initial value.
        """
        source_values = source._get_stored_values()
        for key, target in self._get_stored_values().items():
            if isinstance(target, np.ndarray):
                target[tuple(map(slice, source_values[key].shape))] = source_values[key]
            else:
                target.copy_from(source_values[key])

    def get_field_table(self) -> FieldTable | None:
        """Return the table that compiled code reads, or None if the state cannot be compiled."""
        if self._table is None and IS_JIT_ENABLED:
            values = {
                name: _get_table_value(value)
                for name, value in vars(self).items()
                if not name.startswith("_")
            }
            if all(map(is_field_value, values.values())):
                fields = self._find_fields()
                variables = {name for name in fields if fields[name].storage_key is None}
                table = FieldTable(type(self), values, variables)
                vars(self).setdefault("_table", table)  # another thread may have set it
        return self._table

    @classmethod
    def get_kernels(cls) -> dict[str, Kernel]:
        members: dict[str, Any] = {name: getattr(cls, name, None) for name in dir(cls)}
        return {name: member for name, member in members.items() if is_compilable_function(member)}

    @classmethod
    @functools.cache
    def _find_fields(cls) -> dict[str, _Field]:
        members = {name: getattr(cls, name, None) for name in dir(cls)}
        return {name: member for name, member in members.items() if isinstance(member, _Field)}

    def _get_stored_values(self) -> dict[str, Any]:
        return {
            field.storage_key: vars(self)[name]
            for name, field in self._find_fields().items()
            if field.storage_key is not None
        }

    def __setattr__(self, name: str, value: object) -> None:
        is_in_table = self._table is not None and not name.startswith("_")
        if is_in_table and not _is_number_cell(vars(self).get(name)):
            self._table.write_field(name, _get_table_value(value))  # type: ignore[union-attr]
        super().__setattr__(name, value)

    def __getstate__(self) -> SavedState:
        return {name: value for name, value in vars(self).items() if name != "_table"}


def _is_number_cell(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0


def _get_table_value(value: object) -> Any:
    return value.get_field_table() if isinstance(value, State) else value
