"""Drawing from a NumPy generator inside a kernel."""

import ctypes

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable

from cb_agents.backend.decorators import kernel
from cb_agents.backend.state import State


def _call_next_double(function_address: int, state_address: int) -> float:
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(function_address)(state_address)


@type_callable(_call_next_double)
def _type_next_double(context: object) -> object:
    return lambda function_address, state_address: types.float64


@lower_builtin(_call_next_double, types.int64, types.int64)
def _lower_next_double(
    context: object, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
) -> ir.Value:
    function_type = ir.FunctionType(ir.DoubleType(), [arguments[1].type])
    return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), arguments[1:])


class GeneratorLink(State):
    """Advances `rng` through the C interface of its bit generator."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, interface = rng, rng.bit_generator.ctypes
        self.function_address = ctypes.cast(interface.next_double, ctypes.c_void_p).value or 0
        self.state_address = interface.state_address

    @kernel
    def random(self) -> float:
        return _call_next_double(self.function_address, self.state_address)

    def __reduce__(self) -> tuple[object, ...]:
        return GeneratorLink, (self._rng,)


def link_generator(rng: np.random.Generator) -> GeneratorLink:
    """Return a state whose kernel `random()` advances `rng`."""
    return GeneratorLink(rng)
