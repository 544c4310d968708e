"""Online oracles, which accumulate rounds and return the best policy of a class."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.policies.encoders import ContextEncoder, Contexts
from cb_agents.policies.policy import bind_encoder
from cb_core.arrays import FloatArray, IntArray
from cb_core.features import count_rows, get_row
from cb_core.inputs import ContextBatch, PolicyFunction
from cb_core.saved_state import SavedState
from cb_core.validation import check_equal_lengths, validate_finite_array

MAX_REWARD_MAGNITUDE = 1e300  # importance-weighted rewards exceed the limit on ordinary input


class Best(NamedTuple):
    """The result of an oracle call.

    Args:
        policy: a function from a context to an action or a distribution.
        value: its total reward.
        exact: False if a better policy may exist.
    """

    policy: PolicyFunction
    value: float
    exact: bool = True


class Tally(ABC):
    """An online oracle: it takes rounds in blocks, and returns the best policy on all of them.

    A subclass implements `count` and `best`, and `get_state` and `set_state` to be saved.

    Args:
        policies: the class whose best policy it finds.

    Attributes:
        keeps_history: whether memory, and the cost of `best`, grow with the number of rounds.
        has_uniform_expert: whether some policy has advised the uniform distribution throughout.
    """

    keeps_history = False
    has_uniform_expert = False

    def __init__(self, policies: Any) -> None:
        self.policies = policies
        self.context_encoder: ContextEncoder | None = None

    def add(self, contexts: ContextBatch, rewards: ArrayLike) -> None:
        """Validate and count more rounds: their `contexts`, and rounds × actions `rewards`."""
        limit = MAX_REWARD_MAGNITUDE
        rewards = validate_finite_array("rewards", rewards, 2, -limit, limit)
        if rewards.shape[1] != self.policies.n_actions:
            raise ValueError(
                f"rewards has {rewards.shape[1]} columns, "
                f"but the class has {self.policies.n_actions} actions"
            )
        check_equal_lengths(contexts=range(count_rows(contexts)), rewards=rewards)
        if len(rewards):
            self.count(self.validate_contexts(contexts), rewards)

    @abstractmethod
    def count(self, contexts: Contexts, rewards: FloatArray) -> None:
        """Accumulate validated `contexts`, and rounds × actions `rewards`."""

    @abstractmethod
    def best(self) -> Best:
        """Return the best policy on the rounds so far."""

    def compute_best_value(self) -> float:
        return self.best().value

    def track_best_values(
        self, contexts: Contexts, rewards: FloatArray, checkpoints: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Add `contexts` and `rewards`, and evaluate the oracle after `checkpoints` rounds.

        Returns the best totals, and for each best policy a tag that determines its prior.
        """
        contexts = self.validate_contexts(contexts)
        values, start = [], 0
        for checkpoint in checkpoints:
            self.count(contexts[start:checkpoint], rewards[start:checkpoint])
            values.append(self.compute_best_value())
            start = checkpoint
        if start < len(rewards):
            self.count(contexts[start:], rewards[start:])
        return np.array(values), np.zeros(len(checkpoints), np.int64)

    def validate_contexts(self, contexts: ContextBatch) -> Contexts:
        encoder = self.context_encoder or self.policies.create_context_encoder(get_row(contexts, 0))
        encoder.fit(contexts)
        contexts = encoder.validate_batch(contexts)
        self.context_encoder = encoder
        return contexts

    def get_state(self) -> SavedState:
        """Return the accumulated statistics as named arrays."""
        raise TypeError(
            f"{type(self).__name__} must implement get_state() and set_state(state) to be saved"
        )

    def set_state(self, state: SavedState) -> None:
        raise TypeError(f"{type(self).__name__} must implement set_state(state) to be loaded")


class HistoryTally(Tally):
    """Stores every round, for a batch oracle."""

    keeps_history = True

    def __init__(self, policies: Any, oracle: Callable[[Contexts, FloatArray], Best]) -> None:
        super().__init__(policies)
        self.oracle = oracle
        self._blocks: list[tuple[Contexts, FloatArray]] = []

    def count(self, contexts: Contexts, rewards: FloatArray) -> None:
        self._blocks.append((contexts.copy(), rewards.copy()))

    def best(self) -> Best:
        if not self._blocks:
            raise ValueError(f"{self.policies!r} needs at least one round to find a best policy")
        best = self.oracle(*self.get_state().values())
        bind_encoder(best[0], self.context_encoder)
        return best

    def get_state(self) -> SavedState:
        if len(self._blocks) > 1:
            contexts, rewards = zip(*self._blocks, strict=True)
            self._blocks = [(np.concatenate(contexts), np.concatenate(rewards))]
        if not self._blocks:
            return {}
        return {"contexts": self._blocks[0][0], "rewards": self._blocks[0][1]}

    def set_state(self, state: SavedState) -> None:
        self._blocks = [(state["contexts"], state["rewards"])] if state else []


class CachingTally(HistoryTally):
    """Caches best totals by history, so that agents compared on the same rounds share the fits."""

    _caches: ClassVar[WeakKeyDictionary[Any, dict[bytes, float]]] = WeakKeyDictionary()

    def compute_best_value(self) -> float:
        digest = hashlib.sha256()
        for array in self.get_state().values():
            digest.update(str(array.shape).encode())
            digest.update(array.data)
        cache = self._caches.setdefault(self.policies, {})
        if (key := digest.digest()) not in cache:
            cache[key] = self.best().value
        return cache[key]
