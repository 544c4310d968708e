"""Compiling functions and kernels for calls from Python, through Numba's dispatcher."""

import functools
from types import MethodType

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from numba.extending import intrinsic

from cb_agents.backend.array_view import ArrayView, view_array
from cb_agents.backend.decorators import IS_JIT_ENABLED, Kernel, is_compilable_function, jit
from cb_agents.backend.digest import compute_digest
from cb_agents.backend.machine_code import compile_signature, define_function
from cb_agents.backend.memoization import cache_with_lock
from cb_agents.backend.state import State
from cb_agents.backend.state_types import StateType, get_state_type

VOID, BOOL, INT, FLOAT = types.void, types.boolean, types.int64, types.float64
FLOAT_VECTOR, FLOAT_MATRIX = ArrayView(FLOAT, 1), ArrayView(FLOAT, 2)
INT_VECTOR, BOOL_MATRIX = ArrayView(INT, 1), ArrayView(BOOL, 2)

ENTRY_POINT_SOURCE = """
def call_function({parameters}):
    arguments = convert_arguments(({parameters}))
    return {call}
"""

_register_function = functools.cache(jit)


def compile_function(function: Kernel, *argument_types: types.Type) -> Kernel:
    """Compile a function for calls from Python. A state is passed as the address of its table.

    The result raises `TypeError` for an array of another dtype, rank or layout.
    """
    return _compile_entry_point(function, argument_types, False) if IS_JIT_ENABLED else function


def compile_method(method: Kernel, *argument_types: types.Type) -> Kernel:
    """Compile a bound kernel, or return it unchanged if it must run in the interpreter.

    The caller must keep the state alive for as long as it uses the result.
    """
    assert isinstance(method, MethodType)
    state = method.__self__
    table = state.get_field_table() if isinstance(state, State) else None
    if table is None or not is_compilable_function(method.__func__):
        return method
    all_types = get_state_type(table.format), *argument_types
    function = _compile_entry_point(method.__func__, all_types, True)
    if all(isinstance(argument_type, types.Number) for argument_type in argument_types):
        # Numba's wrapper converts numbers safely, so they need no overload resolution.
        return MethodType(function.get_overload(function.signatures[0]), table.address)
    return MethodType(function, table.address)


@cache_with_lock
def _compile_entry_point(
    function: Kernel, argument_types: tuple[types.Type, ...], is_method: bool
) -> Dispatcher:
    namespace: dict[str, object] = {"convert_arguments": _create_converter(argument_types)}
    if is_method:  # called as kernels call it, so that it is compiled once
        call = f"arguments[0].{function.__name__}(*arguments[1:])"
    else:
        call, namespace["function"] = "function(*arguments)", _register_function(function)
    parameters = "".join(f"argument_{index}, " for index in range(len(argument_types)))
    wrapper = define_function(
        ENTRY_POINT_SOURCE.format(parameters=parameters, call=call), namespace
    )
    name = f"{function.__name__}_{compute_digest(function, is_method, *map(str, argument_types))}"
    return compile_signature(wrapper, name, tuple(map(_get_dispatch_type, argument_types)))


def _get_dispatch_type(kernel_type: types.Type) -> types.Type:
    if isinstance(kernel_type, ArrayView):
        return types.Array(kernel_type.dtype, kernel_type.ndim, "C", readonly=True)
    return INT if isinstance(kernel_type, StateType) else kernel_type


def _create_converter(kernel_types: tuple[types.Type, ...]) -> Kernel:
    """Create an intrinsic that converts a tuple's arrays to views, and its addresses to states."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        values = cgutils.unpack_tuple(builder, arguments[0])
        for index, kernel_type in enumerate(kernel_types):
            if isinstance(kernel_type, ArrayView):
                values[index] = view_array(
                    context, builder, signature.args[0][index], values[index]
                )
            elif isinstance(kernel_type, StateType):
                values[index] = builder.inttoptr(values[index], cgutils.voidptr_t)
        return context.make_tuple(builder, signature.return_type, values)

    return intrinsic(lambda _, values: (types.Tuple(kernel_types)(values), generate_code))
