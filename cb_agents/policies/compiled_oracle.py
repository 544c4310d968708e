"""Exact oracles that keep sufficient statistics, whose size is independent of the horizon."""

from typing import Any

import numpy as np

from cb_agents.backend import FLOAT_MATRIX, FLOAT_VECTOR, INT_VECTOR, State, compile_method, kernel
from cb_agents.policies.encoders import Contexts, create_positional_encoder
from cb_agents.policies.oracles import Best, Tally
from cb_agents.policies.policy import bind_encoder
from cb_core.arrays import FloatArray, IntArray, iterate_chunks
from cb_core.rounds import NO_INDICES, NO_ROWS
from cb_core.saved_state import SavedState

TRACK_ROUNDS_TYPES = FLOAT_MATRIX, FLOAT_MATRIX, INT_VECTOR, FLOAT_VECTOR, INT_VECTOR


class OracleState(State):
    """The sufficient statistics of a class. A subclass implements the first two kernels."""

    def add_rounds(self, rows: FloatArray, rewards: FloatArray) -> None:
        raise NotImplementedError

    def find_best_policy(self) -> tuple[float, int]:
        """Return the best total, and a tag from which the class can build the policy."""
        raise NotImplementedError

    @kernel
    def track_rounds(
        self,
        rows: FloatArray,
        rewards: FloatArray,
        checkpoints: IntArray,
        values: FloatArray,
        tags: IntArray,
    ) -> None:
        start = 0
        for i in range(len(checkpoints) + 1):
            stop = checkpoints[i] if i < len(checkpoints) else len(rows)
            self.add_rounds(rows[start:stop], rewards[start:stop])
            if i < len(checkpoints):
                values[i], tags[i] = self.find_best_policy()
            start = stop


class CompiledTally(Tally):
    """For a class with `create_oracle_state()` and `create_policy(oracle_state, tag)`."""

    def __init__(self, policies: Any) -> None:
        super().__init__(policies)
        self.oracle_state = policies.create_oracle_state()
        self._track_rounds = compile_method(self.oracle_state.track_rounds, *TRACK_ROUNDS_TYPES)

    def count(self, contexts: Contexts, rewards: FloatArray) -> None:
        self._count_rounds(contexts, rewards, NO_INDICES)

    def track_best_values(
        self, contexts: Contexts, rewards: FloatArray, checkpoints: IntArray
    ) -> tuple[FloatArray, IntArray]:
        contexts = self.validate_contexts(contexts)
        return self._count_rounds(contexts, rewards, checkpoints)

    def best(self) -> Best:
        values, tags = np.empty(1), np.zeros(1, np.int64)
        self._track_rounds(NO_ROWS, NO_ROWS, np.zeros(1, np.int64), values, tags)
        policy = self.policies.create_policy(self.oracle_state, int(tags[0]))
        bind_encoder(policy, self.context_encoder)
        return Best(policy, float(values[0]))

    def inspect_rows(self, rows: FloatArray) -> None:
        """A hook that sees each chunk of encoded rows."""

    def _count_rounds(
        self, contexts: Contexts, rewards: FloatArray, checkpoints: IntArray
    ) -> tuple[FloatArray, IntArray]:
        encoder = self.policies.create_kernel_encoder(create_positional_encoder(contexts.shape[1:]))
        values, tags = np.empty(len(checkpoints)), np.empty(len(checkpoints), np.int64)
        for chunk in iterate_chunks(len(contexts), encoder.feature_count):
            within = slice(*checkpoints.searchsorted([chunk.start, chunk.stop], "right"))
            rows = encoder.compute_rows(contexts[chunk])
            self.inspect_rows(rows)
            self._track_rounds(
                rows,
                rewards[chunk],
                checkpoints[within] - chunk.start,
                values[within],
                tags[within],
            )
        return values, tags

    def get_state(self) -> SavedState:
        return self.oracle_state.get_state()

    def set_state(self, state: SavedState) -> None:
        self.oracle_state.set_state(state)

    def __reduce__(self) -> tuple[object, ...]:
        rebuilt = "oracle_state", "_track_rounds"
        attributes = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return type(self), (self.policies,), (attributes, self.get_state())

    def __setstate__(self, state: tuple[SavedState, SavedState]) -> None:
        vars(self).update(state[0])
        self.set_state(state[1])
