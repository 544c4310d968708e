"""Renewal of agents' locks and random streams after `os.fork`."""

import os
import threading
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np

from cb_core.random_streams import Stream


class _Forkable(Protocol):
    lock: "threading.RLock"
    rng: np.random.Generator
    seed: int | None


_agents: WeakValueDictionary[int, _Forkable] = WeakValueDictionary()


def track_agent(agent: _Forkable) -> None:
    """In a child process, free the lock of `agent` and, unless it has a seed, reseed it."""
    _agents[id(agent)] = agent


def _reset_agents() -> None:
    for agent in list(_agents.values()):
        if agent.lock.acquire(blocking=False):
            agent.lock.release()
        else:  # its holder is a thread that does not exist in this process
            agent.lock = threading.RLock()
        if agent.seed is None:  # in place, because compiled code holds the generator's address
            agent.rng.bit_generator.state = Stream.AGENT.create_generator(None).bit_generator.state


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_agents)
