"""Vector arithmetic for kernels, written so that it compiles to SIMD instructions."""

import math

import numpy as np

from cb_agents.backend.decorators import jit
from cb_agents.backend.intrinsics import cast_bits_to_float, select_max
from cb_core.inputs import Array

Vector = Array

LN2 = math.log(2)
TIE_TOLERANCE = 1e-12  # relative difference below which two scores count as equal
MIN_EXPONENT = -300.0  # `compute_exp` is 0 below it, so that products do not become subnormal
TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(14))


@jit
def compute_exp(x: float) -> float:
    """Return e^x to 15 digits for x ≤ 700. Unlike `math.exp`, it vectorizes."""
    exponent = np.floor(select_max(x, MIN_EXPONENT) * (1 / LN2) + 0.5)
    r = select_max(x, MIN_EXPONENT) - exponent * LN2
    c, r2 = TAYLOR_COEFFICIENTS, r * r
    r4 = r2 * r2
    low = c[0] + c[1] * r + (c[2] + c[3] * r) * r2
    middle = c[4] + c[5] * r + (c[6] + c[7] * r) * r2
    high = c[8] + c[9] * r + (c[10] + c[11] * r) * r2 + (c[12] + c[13] * r) * r4
    power_of_two = cast_bits_to_float((np.int64(np.int32(exponent)) + 1023) << 52)
    return (low + (middle + high * r4) * r4) * power_of_two if x > MIN_EXPONENT else 0.0


@jit
def compute_dot(u: Vector, v: Vector) -> float:
    """Return the dot product of `u` with `v[:len(u)]`."""
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@jit
def multiply_rows(matrix: Vector, rows: Vector, x: Vector, products: Vector) -> None:
    """Write `matrix[rows] @ x`, four rows at a time, which is up to twice as fast as one."""
    last = len(rows) - 1
    for i in range(0, len(rows), 4):  # the last row pads the last group
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b, c, d = matrix[rows[i]], matrix[rows[j]], matrix[rows[k]], matrix[rows[m]]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for column in range(len(x)):
            sum_a, sum_b = sum_a + a[column] * x[column], sum_b + b[column] * x[column]
            sum_c, sum_d = sum_c + c[column] * x[column], sum_d + d[column] * x[column]
        products[i], products[j], products[k], products[m] = sum_a, sum_b, sum_c, sum_d


@jit
def compute_squared_distance(u: Vector, v: Vector, weights: Vector) -> float:
    total = weights.dtype.type(0)
    for i in range(len(u)):
        total += weights[i] * (u[i] - v[i]) * (u[i] - v[i])
    return total


@jit
def fill_vector(values: Vector, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@jit
def copy_vector(target: Vector, source: Vector) -> None:
    """Copy `source` to `target[:len(source)]`."""
    for i in range(len(source)):
        target[i] = source[i]


@jit
def add_scaled(target: Vector, factor: float, source: Vector) -> None:
    """Add `factor * source` to `target[:len(source)]`."""
    for i in range(len(source)):
        target[i] += factor * source[i]


@jit
def compute_max(values: Vector) -> float:
    maximum = values[0]
    for i in range(len(values)):
        maximum = select_max(maximum, values[i])
    return maximum


@jit
def has_nonzero(values: Vector) -> bool:
    is_found = False
    for i in range(len(values)):
        is_found |= values[i] != 0
    return is_found


@jit
def find_argmax(values: Vector) -> int:
    best_index = 0
    for i in range(len(values)):
        if values[i] > values[best_index]:
            best_index = i
    return best_index


@jit
def normalize_weights(weights: Vector) -> float:
    """Scale `weights` to sum to 1, and return their previous sum."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    factor = 1 / total if total > 0 else 0.0
    for i in range(len(weights)):
        weights[i] *= factor
    return total


@jit
def exponentiate_scores(scores: Vector) -> float:
    """Replace `scores` by exp(scores - max(scores)), and return that maximum."""
    maximum = compute_max(scores)
    for i in range(len(scores)):
        scores[i] = compute_exp(scores[i] - maximum)
    return maximum


@jit
def set_greedy_probabilities(scores: Vector) -> None:
    """Replace `scores` by the uniform distribution on their maxima."""
    maximum = compute_max(scores)
    for i in range(len(scores)):
        scores[i] = scores[i] >= maximum - TIE_TOLERANCE * abs(maximum)
    normalize_weights(scores)


@jit
def sample_index(probabilities: Vector, uniform: float) -> int:
    """Invert the cumulative distribution at `uniform`. The result never has probability 0."""
    for i in range(len(probabilities)):
        uniform -= probabilities[i]
        if uniform < 0:
            return i
    return find_argmax(probabilities)  # rounding left the sum below 1
