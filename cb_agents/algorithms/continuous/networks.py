"""Small networks on one sparse input, trained by AdaGrad."""

import math
from collections.abc import Sequence

import numpy as np

from cb_agents.backend import State, jit, kernel, noinline_kernel, stored, variable
from cb_agents.backend.arithmetic import add_scaled, fill_vector
from cb_core.arrays import Float32Array

ROW_COUNT = 2**13  # of the tables of weights, onto which features are hashed
BIAS_ROW, RANDOM_ROW_COUNT = 0, 256  # the leading rows start at random values, and others at 0
MAX_INPUT_SIZE = 4096
DIRECT_COUNT = 3  # the leading outputs of a network, which also have direct weights on the input
WIDTH = 32  # of both hidden layers
EMBEDDING_SCALE, HIDDEN_SCALE, OUTPUT_SCALE = 0.5, 0.5, 0.22  # of the initial weights

# Learning rates, for gradients with a root mean square near 1.
EMBEDDING_RATE, HIDDEN_RATE, OUTPUT_RATE = 0.17, 0.028, 0.035
LINEAR_RATE, SKIP_RATE = 0.12, 0.01  # of the direct weights, without and with hidden layers
BIAS_RATES = 0.06, 0.015  # likewise
INITIAL_SQUARES = 25.0  # of AdaGrad's sums, which keeps the first steps short
INITIAL_HIDDEN_SQUARES, INITIAL_EMBEDDING_SQUARES = 0.01, 1e-4
RARE_FEATURE_STEPS = 12.0  # a rare feature's sum starts at this many steps of the bias
SQUARE_RETENTION = 0.9999  # a step, so that the hidden layers never stop adapting

# Regularization, spread over the occurrences of a feature.
LINEAR_PENALTY, EMBEDDING_DECAY, DECAY_PRIOR_COUNT = 8.0, 0.11, 20.0

f32 = np.float32


@jit
def multiply_units(first: Float32Array, second: Float32Array) -> np.float32:
    """Return the dot product in single precision, with a length that the compiler knows."""
    total = f32(0)
    for unit in range(WIDTH):
        total += first[unit] * second[unit]
    return total


class Networks(State):
    """Each network is linear in the input, plus optionally two hidden layers with a residual link.

    Args:
        output_counts: of each network.
        is_deep: whether each network has the hidden layers.

    Attributes:
        rows, size: the input has the features `rows[:size]`, whose values `predict` takes.
        outputs: of the last `predict`.
        gradients: of the objective with respect to `outputs`, which `update` ascends.
    """

    direct_weights: Float32Array = stored("direct_weights")  # networks × outputs × rows
    direct_squares: Float32Array = stored("direct_squares")
    biases: Float32Array = stored("biases")  # networks × outputs
    bias_squares: Float32Array = stored("bias_squares")
    embeddings: Float32Array = stored("embeddings")  # deep networks × rows × units
    embedding_squares: Float32Array = stored("embedding_squares")  # one for each row
    layers: Float32Array = stored("layers")  # deep networks × (units, then outputs) × units
    layer_squares: Float32Array = stored("layer_squares")
    row_counts: Float32Array = stored("row_counts")  # the samples in which each row has occurred
    step_counts: Float32Array = stored("step_counts")  # by network
    size: int = variable()

    def __init__(self, output_counts: Sequence[int], is_deep: Sequence[bool]) -> None:
        deep_count, max_outputs = sum(is_deep), max(output_counts)
        self.output_counts = np.array(output_counts, np.int64)
        self.deep_indices = np.where(is_deep, np.cumsum(is_deep, dtype=np.int64) - 1, -1)
        shape = len(is_deep), DIRECT_COUNT, ROW_COUNT
        self.direct_weights, self.direct_squares = np.zeros((2, *shape), f32)
        self.biases, self.bias_squares = np.zeros((2, len(is_deep), max_outputs), f32)
        self.gathered = np.zeros((3, MAX_INPUT_SIZE), f32)
        rng = np.random.default_rng(0)
        self.embeddings = np.zeros((deep_count, ROW_COUNT, WIDTH), f32)
        self.embeddings[:, :RANDOM_ROW_COUNT] = rng.normal(
            0, EMBEDDING_SCALE, (deep_count, RANDOM_ROW_COUNT, WIDTH)
        )
        scales = np.repeat([HIDDEN_SCALE, OUTPUT_SCALE], [WIDTH, max_outputs]) / math.sqrt(WIDTH)
        self.layers = rng.normal(0, scales[:, None], (deep_count, len(scales), WIDTH)).astype(f32)
        self.embedding_squares = np.zeros((deep_count, ROW_COUNT), f32)
        self.layer_squares = np.zeros((deep_count, len(scales)), f32)
        self.row_counts, self.step_counts = np.zeros(ROW_COUNT, f32), np.zeros(len(is_deep), f32)
        self.rows, self.size = np.zeros(MAX_INPUT_SIZE, np.int64), 0
        self.outputs, self.gradients = np.zeros((2, max_outputs), f32)
        self.first, self.second, self.first_deltas, self.second_deltas = np.zeros((4, WIDTH), f32)

    @kernel
    def count_rows(self) -> None:
        """Record that the input is a new sample."""
        for row in self.rows[: self.size]:
            self.row_counts[row] += 1

    @noinline_kernel
    def predict(self, network: int, values: Float32Array) -> None:
        """Write `outputs`, and keep the activations for `update`."""
        rows, weights, outputs = self.rows[: self.size], self.direct_weights[network], self.outputs
        count = self.output_counts[network]
        for j in range(count):
            outputs[j] = self.biases[network, j]
        for j in range(DIRECT_COUNT):
            total, column = f32(0), weights[j]
            for i in range(len(rows)):
                total += values[i] * column[np.uint64(rows[i])]
            outputs[j] += total
        deep = self.deep_indices[network]
        if deep < 0:
            return
        first, second, layer = self.first, self.second, self.layers[deep]
        fill_vector(first, 0.0)
        for i in range(len(rows)):
            add_scaled(first, values[i], self.embeddings[deep, np.uint64(rows[i])])
        for unit in range(WIDTH):
            first[unit] = max(first[unit], f32(0))
        for j in range(WIDTH):
            second[j] = max(first[j] + multiply_units(layer[j], first), f32(0))
        for j in range(count):
            outputs[j] += multiply_units(layer[WIDTH + j], second)

    @noinline_kernel
    def update(self, network: int, values: Float32Array) -> None:
        """Take a step along `gradients`, at the input of the last `predict`."""
        size, rows, deep = self.size, self.rows, self.deep_indices[network]
        self.step_counts[network] += 1
        rare_share = f32(RARE_FEATURE_STEPS) / self.step_counts[network]
        rate, count = f32(LINEAR_RATE if deep < 0 else SKIP_RATE), self.output_counts[network]
        biases, bias_squares = self.biases[network], self.bias_squares[network]
        for j in range(count):
            bias_squares[j] += self.gradients[j] ** 2
            step = BIAS_RATES[1 if deep >= 0 else 0] / math.sqrt(bias_squares[j] + INITIAL_SQUARES)
            biases[j] += step * self.gradients[j]
        old_squares, old_weights, penalties = self.gathered[0], self.gathered[1], self.gathered[2]
        for i in range(size):
            penalties[i] = f32(LINEAR_PENALTY) / max(self.row_counts[np.uint64(rows[i])], f32(1))
        for j in range(DIRECT_COUNT):
            weights, squares = self.direct_weights[network, j], self.direct_squares[network, j]
            initial, factor = (
                f32(INITIAL_SQUARES) + rare_share * squares[BIAS_ROW],
                self.gradients[j],
            )
            for i in range(size):  # gathered first, so that the roots and quotients vectorize
                row = np.uint64(rows[i])
                old_squares[i], old_weights[i] = squares[row], weights[row]
            for i in range(size):
                gradient = factor * values[i]
                old_squares[i] += gradient * gradient
                root = math.sqrt(old_squares[i] + initial)
                old_weights[i] = (root * old_weights[i] + rate * gradient) / (
                    root + rate * penalties[i]
                )
            for i in range(size):
                row = np.uint64(rows[i])
                squares[row], weights[row] = old_squares[i], old_weights[i]
        if deep >= 0:
            self.update_layers(deep, count)
            self.update_embeddings(deep, rare_share, values)

    @kernel
    def update_layers(self, deep: int, output_count: int) -> None:
        first_deltas, second_deltas = self.first_deltas, self.second_deltas
        fill_vector(second_deltas, 0.0)
        norm = float(multiply_units(self.second, self.second))
        for j in range(output_count):
            gradient = self.gradients[j]
            if gradient != 0:
                step = f32(OUTPUT_RATE * self.compute_step(deep, WIDTH + j, gradient, norm))
                add_scaled(second_deltas, gradient, self.layers[deep, WIDTH + j])
                add_scaled(self.layers[deep, WIDTH + j], step, self.second)  # type: ignore[arg-type]
        for unit in range(WIDTH):
            first_deltas[unit] = second_deltas[unit] = second_deltas[unit] * (self.second[unit] > 0)
        norm, first = float(multiply_units(self.first, self.first)), self.first
        for j in range(WIDTH):
            gradient = second_deltas[j]
            if gradient != 0:
                step = f32(HIDDEN_RATE * self.compute_step(deep, j, gradient, norm))
                add_scaled(first_deltas, gradient, self.layers[deep, j])
                add_scaled(self.layers[deep, j], step, first)  # type: ignore[arg-type]
        for unit in range(WIDTH):
            first_deltas[unit] *= first[unit] > 0

    @kernel
    def compute_step(self, deep: int, j: int, gradient: float, input_norm: float) -> float:
        """Return AdaGrad's factor on the input of unit `j`, whose weights share one sum."""
        squares = self.layer_squares[deep]
        squares[j] = SQUARE_RETENTION * squares[j] + gradient * gradient * input_norm
        initial = INITIAL_HIDDEN_SQUARES if j < WIDTH else INITIAL_SQUARES
        return gradient / math.sqrt(squares[j] + initial)

    @kernel
    def update_embeddings(self, deep: int, rare_share: float, values: Float32Array) -> None:
        deltas, squares = self.first_deltas, self.embedding_squares[deep]
        mean_square = f32(multiply_units(deltas, deltas) / WIDTH)
        initial = f32(INITIAL_EMBEDDING_SQUARES + rare_share * squares[BIAS_ROW])
        for i in range(self.size):
            row, value = np.uint64(self.rows[i]), values[i]
            squares[row] = f32(SQUARE_RETENTION) * squares[row] + value * value * mean_square
            step = f32(EMBEDDING_RATE) * value / math.sqrt(squares[row] + initial)
            count = self.row_counts[row] + f32(DECAY_PRIOR_COUNT)
            retention, embedding = f32(1) - f32(EMBEDDING_DECAY) / count, self.embeddings[deep, row]
            for unit in range(len(deltas)):  # a constant length would be unrolled, not vectorized
                embedding[unit] = retention * embedding[unit] + step * deltas[unit]
