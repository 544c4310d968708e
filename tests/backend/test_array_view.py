"""Compiled indexing against NumPy's, and kernels that are compiled separately."""

import itertools

import numpy as np
import pytest

from cb_agents.backend import (
    FLOAT_MATRIX,
    FLOAT_VECTOR,
    INT,
    State,
    compile_function,
    compile_method,
    kernel,
    noinline_kernel,
    stored,
)
from cb_agents.backend.decorators import IS_JIT_ENABLED
from cb_core.arrays import FloatArray

MATRIX = np.random.default_rng(0).integers(100, size=(3, 4)).astype(float)


def summarize_slices(matrix, row, start, stop):
    total = 0.0
    for value in matrix[row, start:stop]:
        total = 100 * total + value
    rows = matrix[start:stop]
    corner = rows[-1, -1] if len(rows) else -1.0
    return total, corner, len(matrix[row][start:]), len(matrix[row, :stop]), rows.shape[1]


def negate_element(vector, index):
    vector[index] = -vector[index]


def read_alternate_elements(vector):
    return len(vector[::2])


def assign_slice(vector):
    vector[:] = 0.0


class Accumulator(State):
    total: float = stored("total")

    def __init__(self):
        self.total = 0.0

    @noinline_kernel
    def add_values(self, values: FloatArray) -> float:
        for value in values:
            self.add_value(value, True)
        return self.total

    @noinline_kernel
    def add_value(self, value: float, is_doubled: bool) -> None:
        self.total += 2 * value if is_doubled else value

    @kernel
    def add_halves(self, values):
        self.add_values(values[:2])
        return self.add_values(values[2:])


def test_slices_match_numpy_for_every_pair_of_bounds():
    compiled = compile_function(summarize_slices, FLOAT_MATRIX, INT, INT, INT)
    for indices in itertools.product(range(-3, 3), range(-6, 7), range(-6, 7)):
        assert compiled(MATRIX, *indices) == summarize_slices(MATRIX, *indices)


@pytest.mark.parametrize("index", [0, 1, -1])
def test_vectors_are_read_and_written_in_place(index):
    actual, expected = MATRIX.copy(), MATRIX.copy()
    compile_function(negate_element, FLOAT_VECTOR, INT)(actual[1], index)
    negate_element(expected[1], index)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.skipif(not IS_JIT_ENABLED, reason="the interpreter supports all indices")
@pytest.mark.parametrize("function", [read_alternate_elements, assign_slice])
def test_unsupported_indices_fail_to_compile(function):
    with pytest.raises(Exception, match="a kernel can"):
        compile_function(function, FLOAT_VECTOR)


def test_noinline_kernels_call_each_other_on_their_own_instance():
    first, second = Accumulator(), Accumulator()
    assert compile_method(first.add_halves, FLOAT_VECTOR)(np.arange(5.0)) == 20
    assert compile_method(second.add_halves, FLOAT_VECTOR)(np.ones(3)) == 6
    assert (first.total, second.total) == (20, 6)
