"""Decorators that mark Python code as compilable. The code stays callable from Python."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

import numba
from numba.extending import register_jitable

Kernel: TypeAlias = Callable[..., Any]  # a function or method, interpreted or compiled
Function = TypeVar("Function", bound=Kernel)

IS_JIT_ENABLED = not numba.config.DISABLE_JIT

# Sums may be reordered into vector instructions, but NaN and infinity keep their meaning.
OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
INLINE_OPTIONS = OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True}

_compilable_functions: WeakSet[Kernel] = WeakSet()
_noinline_functions: WeakSet[Kernel] = WeakSet()


def jit(function: Function) -> Function:
    """Let compiled code call a function."""
    return register_jitable(**INLINE_OPTIONS)(kernel(function))


def kernel(method: Function) -> Function:
    """Let compiled code call a method of a `State`."""
    _compilable_functions.add(method)
    return method


def noinline_kernel(method: Function) -> Function:
    """Mark a large kernel that must not be compiled again into each of its callers.

    Its annotations give its signature: numbers, vectors and `Round`.
    """
    _noinline_functions.add(method)
    return kernel(method)


def is_noinline_kernel(method: object) -> bool:
    return method in _noinline_functions


def is_compilable_function(value: object) -> bool:
    return callable(value) and type(value) is type(jit) and value in _compilable_functions
