"""Calls of a `@noinline_kernel`, which is compiled once, as a function of its own.

Numba optimizes and emits a function again inside each of its callers, and inside theirs. A call
through a pointer ends that chain.
"""

import ctypes
import typing
from collections.abc import Sequence

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.core.typing.templates import ConcreteTemplate, signature
from numba.extending import lower_builtin

from cb_agents.backend.array_view import WORD, ArrayView
from cb_agents.backend.decorators import Kernel
from cb_agents.backend.machine_code import NativeFunction, emit_call
from cb_core.arrays import BoolArray, Float32Array, FloatArray, IntArray

TYPES_BY_ANNOTATION: dict[object, types.Type] = {
    type(None): types.void,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    FloatArray: ArrayView(types.float64, 1),
    Float32Array: ArrayView(types.float32, 1),
    BoolArray: ArrayView(types.boolean, 1),
    IntArray: ArrayView(types.int64, 1),
}


class NoinlineKernel:
    """A kernel of one state type. Callers read its address from a process-wide symbol."""

    def __init__(self, method: Kernel, state_type: types.Type) -> None:
        *argument_types, return_type = (
            TYPES_BY_ANNOTATION[annotation] for annotation in typing.get_type_hints(method).values()
        )
        self._method, self._signature = method, return_type(state_type, *argument_types)
        self._symbol, self._address = f"{state_type.name}_{method.__name__}", ctypes.c_void_p()
        self._function: NativeFunction | None = None
        llvmlite.binding.add_symbol(self._symbol, ctypes.addressof(self._address))
        lower_builtin(self._symbol, *self._signature.args)(self._emit_call)
        cases = [signature(return_type, *argument_types, recvr=state_type)]
        template = type(self._symbol, (ConcreteTemplate,), {"key": self._symbol, "cases": cases})
        self.method_type = types.BoundFunction(template, state_type)

    def compile_body(self) -> None:
        if self._function is None:
            self._function = NativeFunction(self._method, self._symbol, self._signature)
            self._address.value = self._function.address

    def _emit_call(
        self,
        context: BaseContext,
        builder: ir.IRBuilder,
        _: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        variable = builder.module.globals.get(self._symbol)
        address = builder.load(variable or ir.GlobalVariable(builder.module, WORD, self._symbol))
        return emit_call(context, builder, address, self._signature, arguments)
