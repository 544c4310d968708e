"""Suspension of a service's threads and connections while the process forks."""

import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack
from typing import ClassVar, Protocol


class Suspendable(Protocol):
    """An object that a child process must not inherit while it is in use."""

    lock_order: ClassVar[int]  # objects are suspended in the order in which threads lock them

    def suspend(self) -> AbstractContextManager[None]:
        """Return a context that is entered before a fork, and exited in both processes."""


_registry_lock = threading.RLock()
_registry: weakref.WeakSet[Suspendable] = weakref.WeakSet()
_suspensions = ExitStack()


def suspend_during_forks(instance: Suspendable) -> None:
    with _registry_lock:
        _registry.add(instance)


def list_suspendables() -> list[Suspendable]:
    with _registry_lock:
        return sorted(_registry, key=lambda instance: instance.lock_order)


def _suspend_all() -> None:
    _suspensions.enter_context(_registry_lock)
    for instance in list_suspendables():
        _suspensions.enter_context(instance.suspend())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_suspend_all, after_in_parent=_suspensions.close, after_in_child=_suspensions.close
    )
