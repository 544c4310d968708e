"""Cache keys for compiled code.

Numba invalidates a cached function only when its own file changes. These digests also cover every
function that it calls and every global constant that those read, in any module.
"""

import enum
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, EllipsisType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

from cb_agents.backend.decorators import is_compilable_function

DIGEST_LENGTH = 20  # hexadecimal digits
# Those whose repr is their value. Since Python 3.14, a slice is a constant of a code object.
CONSTANT_TYPES = EllipsisType | int | float | complex | str | slice | np.generic | np.dtype
# Their submodules load lazily, which would make a digest depend on earlier imports.
LIBRARY_NAMES = frozenset({"numpy", "numba"})


def compute_digest(*values: object) -> str:
    """Return a digest that is equal across processes for equal code and constants."""
    digest = hashlib.sha256(_read_backend_source())
    for token in _iterate_tokens(values):
        digest.update(token + b"\0")
    return digest.hexdigest()[:DIGEST_LENGTH]


@functools.cache
def _read_backend_source() -> bytes:
    """Digest this package, whose code generators determine the machine code too."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _iterate_tokens(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif value is None or isinstance(value, CONSTANT_TYPES):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield from _iterate_tokens((value.dtype.str, value.shape, value.tobytes()))
    elif isinstance(value, tuple):
        yield b"%d elements" % len(value)
        for element in value:
            yield from _iterate_tokens(element)
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value))).encode()
    elif isinstance(value, enum.EnumType):
        yield repr(list(value)).encode()
    elif isinstance(value, CodeType):
        yield from _iterate_tokens((value.co_code, value.co_consts, value.co_names))
    elif is_jitted(value):
        yield _digest_function(value.py_func)
    elif is_compilable_function(value):
        yield _digest_function(value)
    else:
        yield str(getattr(value, "__name__", type(value).__name__)).encode()


@functools.cache
def _digest_function(function: FunctionType) -> bytes:
    names = sorted(_find_names(function.__code__))
    references = [function.__globals__[name] for name in names if name in function.__globals__]
    references += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = set()
    for value in references:  # the list grows, so that `package.module.RATE` is reached
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            if value.__name__.partition(".")[0] not in LIBRARY_NAMES:
                references += [vars(value)[name] for name in names if name in vars(value)]
    dependencies = [
        value for value in references if getattr(value, "py_func", value) is not function
    ]
    return compute_digest(function.__code__, function.__defaults__, *dependencies).encode()


def _find_names(code: CodeType) -> set[str]:
    nested = (_find_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return set(code.co_names).union(*nested)
