"""An agent's lock, and its renewal after `os.fork`."""

import os
import threading
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from cb_core.random_streams import Stream

_agents: WeakValueDictionary[int, Any] = WeakValueDictionary()


class AgentLock:
    """A reentrant lock whose depth compiled code can read.

    A call that is a single kernel is atomic under the interpreter's lock. It does not acquire this
    one, which would cost as much as the round; the kernel only checks that `depth` is 0.
    """

    def __init__(self) -> None:
        self.depth = np.zeros(1, np.int64)
        self._lock, self._depth = threading.RLock(), self.depth.data  # a memoryview is faster

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth[0] += 1

    def __exit__(self, *exception: object) -> None:
        self._depth[0] -= 1
        self._lock.release()

    def reset_after_fork(self) -> None:
        """Release the lock if it is held by a thread that does not exist in this process."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._depth[0] = threading.RLock(), 0


def track_agent(agent: Any) -> None:
    """In a child process, free the lock of `agent` and, unless it has a seed, reseed it."""
    _agents[id(agent)] = agent


def _reset_agents() -> None:
    for agent in list(_agents.values()):
        agent.lock.reset_after_fork()
        if agent.seed is None:  # in place, because compiled code holds the generator's address
            agent.rng.bit_generator.state = Stream.AGENT.create_generator(None).bit_generator.state


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_agents)
