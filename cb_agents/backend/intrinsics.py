"""Operations that compile to single instructions. Each also runs in the interpreter."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable


def cast_bits_to_float(bits: np.int64) -> float:
    """Reinterpret an int64 as a float64."""
    return float(np.int64(bits).view(np.float64))


@type_callable(cast_bits_to_float)
def _type_cast_bits_to_float(context: BaseContext) -> object:
    return lambda bits: types.float64 if bits == types.int64 else None


@lower_builtin(cast_bits_to_float, types.int64)
def _lower_cast_bits_to_float(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    return builder.bitcast(arguments[0], context.get_value_type(types.float64))


def select_max(first: float, second: float) -> float:
    """`max` for float64 numbers that are not NaN. Unlike `max`, it vectorizes in a reduction."""
    return first if first > second else second


@type_callable(select_max)
def _type_select_max(context: BaseContext) -> object:
    return lambda first, second: types.float64 if first == second == types.float64 else None


@lower_builtin(select_max, types.float64, types.float64)
def _lower_select_max(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    flags = "nnan", "nsz"
    is_greater = builder.fcmp_ordered(">", *arguments, flags=flags)
    return builder.select(is_greater, *arguments, flags=flags)
