"""Compilation with Numba. No other package imports Numba.

A `State` holds arrays and numbers, and its `@kernel` methods are plain Python that also compiles.
`compile_method` calls a kernel from Python, and `Interface.link` lets one state call another
without being compiled together with it. Both fall back to the interpreter for Python objects.
"""

from cb_agents.backend.compiler import (
    BOOL,
    BOOL_MATRIX,
    FLOAT,
    FLOAT_MATRIX,
    FLOAT_VECTOR,
    INT,
    INT_VECTOR,
    VOID,
    compile_function,
    compile_method,
)
from cb_agents.backend.decorators import Kernel, jit, kernel, noinline_kernel
from cb_agents.backend.linking import Interface, get_link_target
from cb_agents.backend.random_numbers import link_generator
from cb_agents.backend.round_view import ROUND, RoundView
from cb_agents.backend.state import State, stored, variable

__all__ = [
    "BOOL",
    "BOOL_MATRIX",
    "FLOAT",
    "FLOAT_MATRIX",
    "FLOAT_VECTOR",
    "INT",
    "INT_VECTOR",
    "ROUND",
    "VOID",
    "Interface",
    "Kernel",
    "RoundView",
    "State",
    "compile_function",
    "compile_method",
    "get_link_target",
    "jit",
    "kernel",
    "link_generator",
    "noinline_kernel",
    "stored",
    "variable",
]
