"""Compiling one signature of a function, and calling its machine code by address."""

import contextlib
import gc
from collections.abc import Iterator, Sequence
from types import FunctionType

import numba
from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature

from cb_agents.backend.cache import DiskCache
from cb_agents.backend.decorators import OPTIONS, Kernel


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """The compiler allocates so many objects that collections take up to a tenth of its time."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def compile_signature(
    function: Kernel, cache_name: str, signature: Signature, **options: bool
) -> Dispatcher:
    """Return a dispatcher that has only this signature. `cache_name` must identify the code."""
    renamed = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    renamed.__qualname__ = cache_name
    dispatcher = numba.njit(no_cfunc_wrapper=True, **OPTIONS, **options)(renamed)
    dispatcher._cache = DiskCache(renamed)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


class NativeFunction:
    """A function that only compiled code calls, through `emit_call`. Keep it while it is in use."""

    def __init__(self, function: Kernel, cache_name: str, signature: Signature) -> None:
        self._dispatcher = compile_signature(
            function, cache_name, signature, no_cpython_wrapper=True
        )
        (result,) = self._dispatcher.overloads.values()
        self.address: int = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def emit_call(
    context: BaseContext,
    builder: ir.IRBuilder,
    address: ir.Value,
    signature: Signature,
    arguments: Sequence[ir.Value],
) -> ir.Value:
    """Generate a call of the `NativeFunction` at `address`, which propagates its exceptions."""
    convention = context.call_conv
    function_type = convention.get_function_type(signature.return_type, signature.args)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, result = convention.call_function(
        builder, function, signature.return_type, signature.args, arguments
    )
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)
    return result


def define_function(source: str, namespace: dict[str, object]) -> FunctionType:
    """Define a function with these globals. As a closure, it could not be cached."""
    definitions: dict[str, FunctionType] = {}
    exec(compile(source, __file__, "exec"), {"__name__": __name__} | namespace, definitions)
    return definitions.popitem()[1]
