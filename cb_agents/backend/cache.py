"""The disk cache of machine code.

Numba's own cache ignores a directory that it cannot write, and is keyed by the source file. This
one reads any directory, and is keyed by the function's name, which contains its digest.
"""

import contextlib
import os
import pickle
from pathlib import Path
from types import FunctionType
from typing import ClassVar, Self

import numba
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.typing import Signature
from numba.misc.appdirs import user_cache_dir

# A directory that cannot be written, a full disk, or a truncated file.
CACHE_ERRORS = OSError, EOFError, pickle.UnpicklingError


def get_cache_directories() -> list[Path]:
    """Return the directories in which code is looked up, and stored in the first writable one."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "cb_agents")]
    user_directory = Path(user_cache_dir("numba", appauthor=False), "cb_agents")
    return [Path(__file__).parent / "__pycache__", user_directory]


class _Locator:
    """Implements Numba's cache locator for one directory."""

    directory: ClassVar[str]

    @classmethod
    def from_function(cls, function: FunctionType, source_path: str) -> Self:
        return cls()

    def ensure_cache_path(self) -> None:
        os.makedirs(self.directory, exist_ok=True)

    def get_cache_path(self) -> str:
        return self.directory

    def get_source_stamp(self) -> str:
        return ""

    get_disambiguator = get_source_stamp


class DiskCache(NullCache):
    """The cache of one function. If no directory is usable, the function is compiled in memory."""

    def __init__(self, function: FunctionType) -> None:
        self._caches = [_create_cache(function, path) for path in get_cache_directories()]

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        for cache in self._caches:
            with contextlib.suppress(*CACHE_ERRORS):
                if result := cache.load_overload(signature, context):
                    return result
        return None

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        for cache in self._caches:
            with contextlib.suppress(*CACHE_ERRORS):
                cache.save_overload(signature, result)
                return


def _create_cache(function: FunctionType, directory: Path) -> FunctionCache:
    locator = type("Locator", (_Locator,), {"directory": str(directory)})
    implementation = type("Cache", (CompileResultCacheImpl,), {"_locator_classes": [locator]})
    return type("Cache", (FunctionCache,), {"_impl_class": implementation})(function)
