"""Assignment of consecutive indices to the hashed keys that recur."""

import math
from collections.abc import Mapping

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored
from cb_agents.models.hashed.weight_table import compute_slot
from cb_core.arrays import FloatArray, IntArray
from cb_core.validation import validate_index

NOT_FOUND = -1
CACHE_SIZE = 2**13  # keys whose recent occurrences are counted
CACHE_MULTIPLIER = 0x4F1BBCDD
COUNT_WINDOW = 2000.0  # rounds in which a count decays by the factor e


class KeyTable(State):
    """A list of keys, and a two-way cache of decaying counts by which they are selected.

    Memory does not depend on the number of distinct keys: a new key evicts an earlier count.
    """

    keys: IntArray = stored("keys")
    size: int = stored("size")
    cached_keys: IntArray = stored("cached_keys")
    cached_counts: FloatArray = stored("cached_counts")
    cached_times: FloatArray = stored("cached_times")

    def __init__(self, capacity: int) -> None:
        self.keys, self.size = np.zeros(capacity, np.int64), 0
        self.cached_keys = np.zeros(CACHE_SIZE, np.int64)
        self.cached_counts, self.cached_times = np.zeros((2, CACHE_SIZE))

    @noinline_kernel
    def find_index(self, key: int) -> int:
        keys, index = self.keys[: self.size], NOT_FOUND
        for i in range(len(keys)):  # has no early exit, so that it vectorizes
            index = max(index, i if keys[i] == key else NOT_FOUND)
        return index

    @kernel
    def find_entry(self, key: int) -> int:
        """Return which of its two entries has `key`, or else the less recently used one."""
        first = compute_slot(key, CACHE_MULTIPLIER) % CACHE_SIZE
        second = first ^ 1
        is_older = self.cached_times[second] < self.cached_times[first]
        is_second = self.cached_keys[second] == key or (is_older and self.cached_keys[first] != key)
        return second if is_second else first

    @noinline_kernel
    def get_count(self, key: int, time: float) -> float:
        entry = self.find_entry(key)
        if self.cached_keys[entry] != key:
            return 0.0
        return self.cached_counts[entry] * math.exp(
            (self.cached_times[entry] - time) / COUNT_WINDOW
        )

    @kernel
    def add_occurrence(self, key: int, time: float) -> float:
        """Count `key`, and return its count before this occurrence."""
        count, entry = self.get_count(key, time), self.find_entry(key)
        self.cached_keys[entry], self.cached_times[entry] = key, time
        self.cached_counts[entry] = count + 1
        return count

    @kernel
    def append_key(self, key: int) -> int:
        """Return the index of the new key, or `NOT_FOUND` if the table is full."""
        if self.size == len(self.keys):
            return NOT_FOUND
        self.keys[self.size] = key
        self.size += 1
        return self.size - 1

    def set_state(self, values: Mapping[str, object]) -> None:
        super().set_state(values)
        validate_index("size", self.size, len(self.keys) + 1)
