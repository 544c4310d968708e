"""The recent rounds, and their encoding as the input of a network."""

import math

import numpy as np

from cb_agents.algorithms.continuous.networks import (
    BIAS_ROW,
    MAX_INPUT_SIZE,
    RANDOM_ROW_COUNT,
    ROW_COUNT,
)
from cb_agents.backend import State, kernel, noinline_kernel, stored
from cb_agents.backend.arithmetic import copy_vector
from cb_agents.models.standardizer import MAX_Z_SCORE, Standardizer, compute_z_score
from cb_core.arrays import Float32Array, FloatArray, IntArray
from cb_core.rounds import Round
from cb_core.validation import check_array_size

CAPACITY = 8192  # samples
SPARSE_CAPACITY = 2**20  # sparse features of all of them; the oldest samples are dropped first
MAX_SPARSE_SIZE = 1024  # of one sample; further features are ignored
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples spread the replayed samples evenly
RECENCY_EXPONENT = 0.6  # below 1, replay prefers recent samples

# Besides its z-score, a dense feature is interpolated between the two nearest of several knots.
KNOTS_PER_DEVIATION, MAX_INTERPOLATED_FEATURES = 6.0, 128
KNOTS_PER_FEATURE = int(2 * MAX_Z_SCORE * KNOTS_PER_DEVIATION) + 2
LINEAR_KNOT_SCALE, DEEP_KNOT_SCALE = 0.3, 0.75
SPARSE_SCALE = 2.0  # an indicator then counts about as much as a z-score
MAX_SPARSE_VALUE = 5.0  # root mean squares of the sparse values so far


class Samples(State):
    """A ring buffer of rounds. A sample's *number* counts the rounds before it.

    Attributes:
        values: the last encoded input, for linear networks and for deep ones.
    """

    scaler: Standardizer = stored("scaler")
    contexts: FloatArray = stored("contexts")
    actions: FloatArray = stored("actions")
    rewards: FloatArray = stored("rewards")
    weights: FloatArray = stored("weights")
    sparse_bounds: IntArray = stored("sparse_bounds")  # each sample's start and stop, unwrapped
    sparse_rows: IntArray = stored("sparse_rows")
    sparse_values: Float32Array = stored("sparse_values")
    sparse_count: int = stored("sparse_count")  # of all samples so far
    sparse_square: float = stored("sparse_square")  # the mean over those values
    mean_norm: float = stored("mean_norm")  # of the squared inputs
    count: int = stored("count")
    oldest: int = stored("oldest")  # the number of the first sample that is still complete
    phase: float = stored("phase")

    def __init__(self, feature_count: int, has_sparse_features: bool) -> None:
        check_array_size("the recent contexts", CAPACITY, feature_count, hint="pass sparse rows")
        self.scaler = Standardizer(feature_count)
        self.contexts = np.zeros((CAPACITY, feature_count))
        self.actions, self.rewards, self.weights = np.zeros((3, CAPACITY))
        self.sparse_bounds = np.zeros((CAPACITY, 2), np.int64)
        pool_size = SPARSE_CAPACITY if has_sparse_features else 1
        self.sparse_rows = np.zeros(pool_size, np.int16)
        self.sparse_values = np.zeros(pool_size, np.float32)
        self.sparse_count = self.count = self.oldest = 0
        self.sparse_square, self.mean_norm, self.phase = 0.0, 1.0, 0.0
        self.values = np.zeros((2, MAX_INPUT_SIZE), np.float32)

    @kernel
    def encode_round(self, round: Round, rows: IntArray) -> int:
        """Write the input of `round` to `rows` and `values`, and return its size."""
        size = self.encode_dense(round.context, rows)
        for i in range(min(len(round.context_indices), MAX_SPARSE_SIZE)):
            row = RANDOM_ROW_COUNT + round.context_indices[i] % (ROW_COUNT - RANDOM_ROW_COUNT)
            size = self.append_sparse(size, row, round.context_values[i], rows)
        return size

    @kernel
    def encode_sample(self, slot: int, rows: IntArray) -> int:
        """Like `encode_round`, for a stored sample."""
        size, start = self.encode_dense(self.contexts[slot], rows), self.sparse_bounds[slot, 0]
        for i in range(min(self.sparse_bounds[slot, 1] - start, MAX_SPARSE_SIZE)):
            index = (start + i) & (len(self.sparse_rows) - 1)
            size = self.append_sparse(
                size, self.sparse_rows[index], self.sparse_values[index], rows
            )
        return size

    @noinline_kernel
    def encode_dense(self, context: FloatArray, rows: IntArray) -> int:
        scaler, linear, deep = self.scaler, self.values[0], self.values[1]
        scale, size = 1 / math.sqrt(self.mean_norm), 1
        rows[0], linear[0], deep[0] = BIAS_ROW, scale, scale
        for j in range(len(context)):
            if scaler.scales[j] == 0 or size + 3 > MAX_INPUT_SIZE - MAX_SPARSE_SIZE:
                continue
            z_score = compute_z_score(context[j], scaler.means[j], scaler.scales[j])
            rows[size] = 1 + j % (ROW_COUNT - 1)
            linear[size] = deep[size] = scale * z_score
            size += 1
            position = (z_score + MAX_Z_SCORE) * KNOTS_PER_DEVIATION
            for knot in range(int(position), int(position) + 2 * (j < MAX_INTERPOLATED_FEATURES)):
                share = scale * (1 - abs(position - knot))
                rows[size] = ROW_COUNT - 1 - j * KNOTS_PER_FEATURE - knot
                linear[size], deep[size] = LINEAR_KNOT_SCALE * share, DEEP_KNOT_SCALE * share
                size += 1
        return size

    @kernel
    def append_sparse(self, size: int, row: int, value: float, rows: IntArray) -> int:
        unit = math.sqrt(max(self.sparse_square, 1.0))
        value = min(max(value / unit, -MAX_SPARSE_VALUE), MAX_SPARSE_VALUE)
        rows[size] = row & (ROW_COUNT - 1)
        self.values[0, size] = self.values[1, size] = (
            SPARSE_SCALE * value / math.sqrt(self.mean_norm)
        )
        return size + 1

    @noinline_kernel
    def add_round(self, round: Round, action: float, reward: float, weight: float) -> int:
        """Store a round, and return its slot."""
        slot, start = self.count % CAPACITY, self.sparse_count
        self.scaler.add_sample(round.context)
        self.scaler.update_scales()
        copy_vector(self.contexts[slot], round.context)
        self.actions[slot], self.rewards[slot], self.weights[slot] = action, reward, weight
        for i in range(min(len(round.context_indices), MAX_SPARSE_SIZE)):
            index, value = (start + i) & (len(self.sparse_rows) - 1), round.context_values[i]
            row = RANDOM_ROW_COUNT + round.context_indices[i] % (ROW_COUNT - RANDOM_ROW_COUNT)
            self.sparse_rows[index] = row
            self.sparse_values[index] = value = min(max(value, -1e30), 1e30)
            self.sparse_count += 1
            square = min(value * value, MAX_SPARSE_VALUE**2 * max(self.sparse_square, 1.0))
            self.sparse_square += (square - self.sparse_square) / self.sparse_count
        self.sparse_bounds[slot, 0], self.sparse_bounds[slot, 1] = start, self.sparse_count
        self.count += 1
        self.oldest = max(self.oldest, self.count - CAPACITY)
        first_kept = self.sparse_count - SPARSE_CAPACITY
        while (
            self.oldest < self.count and self.sparse_bounds[self.oldest % CAPACITY, 0] < first_kept
        ):
            self.oldest += 1
        return slot

    @kernel
    def update_norm(self, size: int) -> None:
        """Track the norm of the last input, by which all inputs are divided."""
        norm = 0.0
        for value in self.values[1, :size]:
            norm += self.mean_norm * value * value
        self.mean_norm += (norm - self.mean_norm) / min(self.count, CAPACITY)

    @kernel
    def select_slot(self) -> int:
        """Return the slot of the next sample to replay."""
        self.phase = (self.phase + GOLDEN_RATIO) % 1.0
        offset = int((self.count - self.oldest) * self.phase**RECENCY_EXPONENT)
        return (self.oldest + offset) % CAPACITY
