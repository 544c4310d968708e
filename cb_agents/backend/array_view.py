"""The arrays that kernels see: an address and a shape.

Numba's own array has seven members and a reference count. It takes much longer to compile, and
crosses a link through the stack, whereas a vector of this type fits in two registers.

A view supports `len`, `shape`, `dtype`, iteration over a vector, and indexing by integers and one
final slice without a step. Negative indices and slice bounds mean what they do in NumPy.
"""

import operator
from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import lower_builtin, lower_getattr, models, register_model

WORD = ir.IntType(64)


class ArrayView(types.Array):
    """A view in C order."""

    def __init__(self, dtype: types.Type, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"view({dtype}, {ndim}d)")

    def copy(self, ndim: int, layout: str) -> "ArrayView":
        if layout != "C":
            raise TypeError(f"a kernel cannot index {self} with a step or an inner slice")
        return ArrayView(self.dtype, ndim)

    @property
    def iterator_type(self) -> "_ViewIterator":
        return _ViewIterator(self)


class _ViewIterator(types.SimpleIteratorType):
    def __init__(self, view_type: ArrayView) -> None:
        self.view_type = view_type
        super().__init__(f"iterator({view_type})", view_type.dtype)


@register_model(ArrayView)
class _ViewModel(models.StructModel):
    def __init__(self, manager: DataModelManager, view_type: ArrayView) -> None:
        members = [("data", types.CPointer(view_type.dtype))]
        members += [(f"length_{axis}", types.intp) for axis in range(view_type.ndim)]
        super().__init__(manager, view_type, members)


@register_model(_ViewIterator)
class _IteratorModel(models.StructModel):
    def __init__(self, manager: DataModelManager, iterator_type: _ViewIterator) -> None:
        members = [("view", iterator_type.view_type), ("index", types.CPointer(types.intp))]
        super().__init__(manager, iterator_type, members)


def create_view(
    context: BaseContext, builder: ir.IRBuilder, view_type: ArrayView, words: list[ir.Value]
) -> ir.Value:
    """Return a view from its address and its shape."""
    pointer = builder.inttoptr(words[0], context.get_data_type(view_type.dtype).as_pointer())
    return cgutils.make_anonymous_struct(builder, [pointer, *words[1:]])


def view_array(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value
) -> ir.Value:
    """Return a view of one of Numba's own arrays."""
    array = context.make_array(array_type)(context, builder, value)
    shape = cgutils.unpack_tuple(builder, array.shape)
    return cgutils.make_anonymous_struct(builder, [array.data, *shape])


def get_view_words(builder: ir.IRBuilder, view: ir.Value) -> list[ir.Value]:
    """Undo `create_view`."""
    pointer, *words = cgutils.unpack_tuple(builder, view)
    return [builder.ptrtoint(pointer, WORD), *words]


def _wrap_index(builder: ir.IRBuilder, index: ir.Value, length: ir.Value) -> ir.Value:
    is_negative = builder.icmp_signed("<", index, WORD(0))
    return builder.select(is_negative, builder.add(index, length), index)


def _clamp_bound(
    builder: ir.IRBuilder, bound: ir.Value, low: ir.Value, length: ir.Value
) -> ir.Value:
    bound = _wrap_index(builder, bound, length)
    bound = builder.select(builder.icmp_signed("<", bound, low), low, bound)
    return builder.select(builder.icmp_signed(">", bound, length), length, bound)


def _locate_item(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> list[ir.Value]:
    """Return the pointer to `view[index]`, then its shape."""
    (view_type, index_type), (view, index) = signature.args[:2], arguments[:2]
    pointer, *shape = cgutils.unpack_tuple(builder, view)
    indices = [(index_type, index)]
    if isinstance(index_type, types.BaseTuple):
        indices = list(zip(index_type, cgutils.unpack_tuple(builder, index), strict=True))
    offset, item_shape = None, shape[len(indices) :]
    for axis, length in enumerate(shape):
        offset = offset and builder.mul(offset, length, flags=["nsw"])
        if axis >= len(indices):
            continue
        item_type, item = indices[axis]
        if isinstance(item_type, types.Integer):
            position = context.cast(builder, item, item_type, types.intp)
            position = _wrap_index(builder, position, length) if item_type.signed else position
        elif item_type == types.slice2_type and axis == len(indices) - 1:
            bounds = cgutils.create_struct_proxy(item_type)(context, builder, value=item)
            position = _clamp_bound(builder, bounds.start, WORD(0), length)
            stop = _clamp_bound(builder, bounds.stop, position, length)
            item_shape.insert(0, builder.sub(stop, position))
        else:
            raise TypeError(f"a kernel cannot index {view_type} with {index_type}")
        offset = builder.add(offset, position, flags=["nsw"]) if offset else position
    return [builder.gep(pointer, [offset]), *item_shape]


@lower_builtin(operator.getitem, ArrayView, types.Integer)
@lower_builtin(operator.getitem, ArrayView, types.SliceType)
@lower_builtin(operator.getitem, ArrayView, types.BaseTuple)
def _get_item(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    pointer, *shape = _locate_item(context, builder, signature, arguments)
    if shape:
        return cgutils.make_anonymous_struct(builder, [pointer, *shape])
    return context.unpack_value(builder, signature.return_type, pointer)


@lower_builtin(operator.setitem, ArrayView, types.Any, types.Any)
def _set_item(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> None:
    view_type, _, value_type = signature.args
    pointer, *shape = _locate_item(context, builder, signature, arguments)
    if shape:
        raise TypeError(f"a kernel can assign only one element of {view_type} at a time")
    value = context.cast(builder, arguments[2], value_type, view_type.dtype)
    context.pack_value(builder, view_type.dtype, value, pointer)


@lower_builtin(len, ArrayView)
def _get_length(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    return builder.extract_value(arguments[0], 1)


@lower_getattr(ArrayView, "shape")
def _get_shape(
    context: BaseContext, builder: ir.IRBuilder, view_type: ArrayView, view: ir.Value
) -> ir.Value:
    lengths = [builder.extract_value(view, 1 + axis) for axis in range(view_type.ndim)]
    return cgutils.pack_array(builder, lengths)


@lower_builtin("getiter", ArrayView)
def _create_iterator(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    if signature.args[0] != ArrayView(signature.args[0].dtype, 1):
        raise TypeError(f"a kernel cannot iterate over {signature.args[0]}")
    index_pointer = cgutils.alloca_once_value(builder, WORD(0))
    return cgutils.make_anonymous_struct(builder, [arguments[0], index_pointer])


@lower_builtin("iternext", _ViewIterator)
def _advance_iterator(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Return the next element, and whether there is one."""
    view, index_pointer = cgutils.unpack_tuple(builder, arguments[0])
    (pointer, length), index = cgutils.unpack_tuple(builder, view), builder.load(index_pointer)
    result = cgutils.create_struct_proxy(signature.return_type)(context, builder)
    result.second = is_valid = builder.icmp_signed("<", index, length)
    with builder.if_then(is_valid):
        item_type = signature.return_type.first_type
        result.first = context.unpack_value(builder, item_type, builder.gep(pointer, [index]))
        builder.store(builder.add(index, WORD(1)), index_pointer)
    return cgutils.make_anonymous_struct(builder, [result.first, is_valid])
