"""The Numba type of a state, and the machine code that reads and writes its fields."""

import functools
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload_method,
    register_model,
)

from cb_agents.backend.array_view import WORD, ArrayView, create_view, get_view_words
from cb_agents.backend.decorators import INLINE_OPTIONS, Kernel, is_noinline_kernel
from cb_agents.backend.digest import compute_digest
from cb_agents.backend.field_table import FieldFormat, TableFormat
from cb_agents.backend.memoization import cache_with_lock
from cb_agents.backend.noinline import NoinlineKernel

_types_by_name: dict[str, "StateType"] = {}


class StateType(types.Type):
    """A pointer to a field table. Each format has its own subclass, which owns its kernels."""

    table_format: TableFormat
    noinline_kernels: dict[str, NoinlineKernel]

    def __reduce__(self) -> tuple[object, ...]:
        """Numba's disk cache pickles signatures; the type exists before they are read."""
        return _get_type_by_name, (self.name,)


def _get_type_by_name(name: str) -> StateType:
    return _types_by_name[name]


@cache_with_lock
def get_state_type(table_format: TableFormat) -> StateType:
    """Return a type whose name changes with the fields and with the code of the kernels."""
    state_class: Any = table_format.state_class
    kernels = state_class.get_kernels()
    fields = [
        (name, str(_get_field_type(field)), field.category, field.is_assignable)
        for name, field in table_format.fields
    ]
    signatures = [
        (name, str(method.__annotations__))
        for name, method in kernels.items()
        if is_noinline_kernel(method)
    ]
    name = f"{state_class.__name__}_{compute_digest(*fields, *kernels.items(), *signatures)}"
    if name not in _types_by_name:
        type_class = type(name, (StateType,), {"table_format": table_format})
        register_model(type_class)(models.OpaqueModel)
        state_type = _types_by_name[name] = type_class(name)
        state_type.noinline_kernels = {}
        for method_name, method in kernels.items():
            if is_noinline_kernel(method):
                state_type.noinline_kernels[method_name] = NoinlineKernel(method, state_type)
            else:
                _register_kernel(type_class, method_name, method)
    for kernel in _types_by_name[name].noinline_kernels.values():
        kernel.compile_body()  # now, since a caller from the disk cache would not ask for it
    return _types_by_name[name]


def _register_kernel(type_class: type, name: str, method: Kernel) -> None:
    @overload_method(type_class, name, strict=False, jit_options=INLINE_OPTIONS)
    @functools.wraps(method)
    def get_implementation(*argument_types: object) -> Kernel:
        return method


def _get_field_type(field: FieldFormat) -> types.Type:
    if field.category == "state":
        return get_state_type(field.element)
    element_type = numba.from_dtype(np.dtype(field.element))
    return ArrayView(element_type, field.ndim) if field.ndim else element_type


@infer_getattr
class _FieldTyping(AttributeTemplate):
    """Types every field at once; `overload_attribute` would compile a function for each."""

    key = StateType

    def generic_resolve(self, state_type: StateType, name: str) -> types.Type | None:
        if name in state_type.noinline_kernels:
            return state_type.noinline_kernels[name].method_type
        location = state_type.table_format.locate_field(name)
        return None if location is None else _get_field_type(location[1])


@lower_getattr_generic(StateType)
def _load_field(
    context: BaseContext, builder: ir.IRBuilder, state_type: StateType, table: ir.Value, name: str
) -> ir.Value:
    offset, field = state_type.table_format.locate_field(name)  # type: ignore[misc]
    field_type = _get_field_type(field)
    value_type = context.get_value_type(field_type)
    words = [builder.load(pointer) for pointer in _get_word_pointers(builder, table, offset, field)]
    if not (field.is_assignable and field.ndim):
        for word in words:  # lets the optimizer hoist the load out of loops that write to arrays
            word.set_metadata("invariant.load", builder.module.add_metadata([]))
    if field.category == "state":
        return builder.inttoptr(words[0], value_type)
    if field.category == "constant":
        convert = builder.trunc if field_type == types.boolean else builder.bitcast
        return convert(words[0], value_type)
    if field.ndim == 0:
        pointer = builder.inttoptr(words[0], context.get_data_type(field_type).as_pointer())
        return context.unpack_value(builder, field_type, pointer)
    return create_view(context, builder, field_type, words)


@lower_setattr_generic(StateType)
def _store_field(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
    name: str,
) -> None:
    (state_type, value_type), (table, value) = signature.args, arguments
    offset, field = state_type.table_format.locate_field(name)
    field_type = _get_field_type(field)
    if field.category != "array" or (field.ndim and not field.is_assignable):
        raise TypeError(f"a kernel can assign field {name!r} only if it is declared as variable()")
    value = context.cast(builder, value, value_type, field_type)
    pointers = _get_word_pointers(builder, table, offset, field)
    if field.ndim == 0:
        pointer_type = context.get_data_type(field_type).as_pointer()
        pointer = builder.inttoptr(builder.load(pointers[0]), pointer_type)
        context.pack_value(builder, field_type, value, pointer)
        return
    for word, pointer in zip(get_view_words(builder, value), pointers, strict=True):
        builder.store(word, pointer)


def _get_word_pointers(
    builder: ir.IRBuilder, table: ir.Value, offset: int, field: FieldFormat
) -> list[ir.Value]:
    words = builder.bitcast(table, WORD.as_pointer())
    return [builder.gep(words, [WORD(offset + index)]) for index in range(field.word_count)]
