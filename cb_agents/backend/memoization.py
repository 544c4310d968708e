"""Memoization for results that must be created once, such as machine code."""

import functools
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def cache_with_lock(function: Callable[..., T]) -> Callable[..., T]:
    """Like `functools.cache`, but concurrent first calls share one result.

    `functools.cache` would give each thread its own result and retain only one, so the others
    would be freed while their addresses are in use.
    """
    cached_function, lock = functools.cache(function), threading.RLock()

    @functools.cache  # later calls do not wait for the lock
    @functools.wraps(function)
    def call_with_lock(*arguments: object) -> T:
        with lock:
            return cached_function(*arguments)

    return call_with_lock
