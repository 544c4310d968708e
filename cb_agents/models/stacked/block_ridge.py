"""Ridge regression whose covariance is block diagonal when the full matrix would cost too much."""

import math
from typing import Self

import numpy as np

from cb_agents.backend import State, noinline_kernel, stored
from cb_agents.backend.arithmetic import add_scaled, compute_dot
from cb_core.arrays import FloatArray, IntArray

MAX_BLOCK_SIZE = 256  # bounds the time of an update
MAX_ENTRY_COUNT = 2**17  # of all matrices together; bounds the time of a prediction


def choose_block_size(matrix_count: int, width: int) -> int:
    """Return a power of 2, so that the blocks of a wider model are nested in the present ones."""
    size = MAX_BLOCK_SIZE
    while size > 1 and matrix_count * width * min(size, width) > 2 * MAX_ENTRY_COUNT:
        size //= 2
    return size


class InverseGram(State):
    """Inverses P of regularized Gram matrices, restricted to blocks on the diagonal.

    Each is stored as the packed rows of its lower triangles. So xᵀPx is one dot product with the
    pairwise products of x, which all the matrices share.
    """

    entries: FloatArray = stored("entries")  # matrices × packed entries

    def __init__(self, matrix_count: int, prior_variances: FloatArray, block_size: int) -> None:
        width, self.block_size = len(prior_variances), block_size
        self.row_offsets = np.append(0, np.cumsum(np.arange(width) % block_size + 1))
        self.entries = np.zeros((matrix_count, self.row_offsets[-1]))
        self.entries[:, self.row_offsets[1:] - 1] = prior_variances
        self.pair_products = np.zeros(self.row_offsets[-1])
        self.product, self.downdate = np.zeros((2, width))

    @noinline_kernel
    def set_pair_products(self, x: FloatArray) -> None:
        """Make xᵀPx the dot product of `pair_products` with a row of `entries`."""
        for j in range(len(x)):
            row = self.pair_products[self.row_offsets[j] : self.row_offsets[j + 1]]
            block = x[j + 1 - len(row) :]
            for i in range(len(row)):
                row[i] = 2 * x[j] * block[i]
            row[-1] /= 2

    @noinline_kernel
    def multiply_vector(self, index: int, x: FloatArray) -> float:
        """Set `product` to Px, and return xᵀPx."""
        for j in range(len(x)):
            row = self.entries[index, self.row_offsets[j] : self.row_offsets[j + 1]]
            start = j + 1 - len(row)
            add_scaled(self.product[start:], x[j], row)
            self.product[j] = compute_dot(row, x[start:])
        return compute_dot(x, self.product)

    @noinline_kernel
    def subtract_downdate(self, index: int) -> None:
        """Subtract from each block the outer product of its part of `downdate`."""
        downdate = self.downdate
        for j in range(len(downdate)):
            row = self.entries[index, self.row_offsets[j] : self.row_offsets[j + 1]]
            add_scaled(row, -downdate[j], downdate[j + 1 - len(row) : j + 1])

    @noinline_kernel
    def add_sample(self, index: int, x: FloatArray, weight: float) -> float:
        """Add weight·xxᵀ to each block of a Gram matrix. Return the rise of its log determinant."""
        self.multiply_vector(index, x)
        log_ratio = 0.0
        for start in range(0, len(x), self.block_size):
            product = self.product[start : start + self.block_size]
            ratio = 1 + weight * max(compute_dot(product, x[start:]), 0.0)
            log_ratio += math.log(ratio)
            for i in range(len(product)):
                self.downdate[start + i] = product[i] * math.sqrt(weight / ratio)
        self.subtract_downdate(index)
        return log_ratio

    def get_coordinates(self) -> tuple[IntArray, IntArray]:
        """Return the row and the column of each packed entry."""
        rows = np.repeat(np.arange(len(self.product)), np.diff(self.row_offsets))
        return rows, rows + 1 + np.arange(len(rows)) - self.row_offsets[rows + 1]

    def copy_from(self, source: Self) -> None:
        count = self.row_offsets[len(source.product)]
        rows, columns = (coordinates[:count] for coordinates in self.get_coordinates())
        indices = source.row_offsets[rows + 1] - 1 - (rows - columns)
        self.entries[: len(source.entries), :count] = source.entries[:, indices]


class BlockRidge(State):
    """A ridge regression for each row of `prior_means`.

    It is exact with one block, and otherwise a decoupled Kalman filter.
    """

    coefficients: FloatArray = stored("coefficients")
    covariances: InverseGram = stored("covariances")  # of the coefficients, for unit noise

    def __init__(self, prior_means: FloatArray, prior_variances: FloatArray) -> None:
        self.coefficients = prior_means
        block_size = choose_block_size(*prior_means.shape)
        self.covariances = InverseGram(len(prior_means), prior_variances, block_size)

    @noinline_kernel
    def add_sample(self, index: int, x: FloatArray, target: float, weight: float) -> None:
        covariances, coefficients = self.covariances, self.coefficients[index]
        precision = 1 / (1 / weight + max(covariances.multiply_vector(index, x), 0.0))
        error = target - compute_dot(coefficients, x)
        for j in range(len(x)):
            coefficients[j] += precision * error * covariances.product[j]
            covariances.downdate[j] = math.sqrt(precision) * covariances.product[j]
        covariances.subtract_downdate(index)
