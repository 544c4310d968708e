"""Families of curves of the standardized reward against the action u in [0, 1].

A network gives a curve's local parameters for a context. Three coefficients w, which all contexts
share, are fitted by least squares.

| Family | Curve | Local parameters |
| --- | --- | --- |
| Peak | w₀ - w₁·√((u - m)² + s²) + w₂·(u - m) + b | location m, width s, level b |
| Price | w₀ + b·(w₁·u + w₂)·σ((m - u)/s) | threshold m, width s, amplitude b |
| Bid | the price curve of 1 - u | the same |
| Free | piecewise linear | a level, and the value at each knot |
"""

import math
from collections.abc import Sequence

import numpy as np

from cb_agents.backend import State, jit, kernel, noinline_kernel, stored, variable
from cb_agents.backend.arithmetic import compute_exp
from cb_core.arrays import Float32Array, FloatArray

PEAK, PRICE, BID, FREE = range(4)
LOCATION, LOG_WIDTH, LEVEL = range(3)  # the outputs of a network, unless its curve is free
KNOT_COUNT = 16

# From a network's outputs to a curve's parameters.
INITIAL_WIDTH, WIDTH_GAIN, LEVEL_GAIN, AMPLITUDE_GAIN, KNOT_GAIN = 0.07, 2.3, 1.8, 0.75, 4.0
MAX_OFFSET = 0.75  # of the location from the middle of the range
MIN_LOG_WIDTH, MAX_LOG_WIDTH, MAX_LOG_AMPLITUDE = -5.0, 1.5, 1.0

# The shared coefficients. The bounds keep the meaning of m, without which training stalls.
COEFFICIENT_PENALTIES = 0.0, 0.09, 1.0
PRICE_PENALTIES = 0.0, 0.02, 2.0
MIN_SLOPES = 1.0, 2.0  # of w₁, for a peak and for a price
MAX_ASYMMETRY, MAX_COST = 0.8, 0.5  # of a peak, |w₂|/w₁; of a price, -w₂/w₁
MIN_WINDOW, MAX_WINDOW = 20.0, 1500.0  # rounds in the fit; between them, a quarter of all rounds
REPLAY_WEIGHT = 0.6  # of a replayed sample in the fit, relative to a new one

GRADIENT_WINDOW, MAX_GRADIENT = 300.0, 4.0  # of the normalization of gradients to unit scale
WIDTH_GRADIENT, LEVEL_GRADIENT = 0.8, 0.3  # relative to that of the location


@jit
def clip_value(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def count_outputs(family: int) -> int:
    return KNOT_COUNT + 1 if family == FREE else 3


class Curves(State):
    """The shared coefficients of several experts, each with a curve of one of `families`."""

    grams: FloatArray = stored("grams")  # experts × 3 × 4: the normal equations of w
    coefficients: FloatArray = stored("coefficients")
    gradient_squares: FloatArray = stored("gradient_squares")  # running means, by output
    step_counts: FloatArray = stored("step_counts")
    # The local parameters of the current curve.
    location: float = variable()
    width: float = variable()
    level: float = variable()
    precision: float = variable()  # of the current sample, relative to that of the noise

    def __init__(self, families: Sequence[int]) -> None:
        count = len(families)
        self.families, self.grams = np.array(families, np.int64), np.zeros((count, 3, 4))
        self.coefficients, self.gradient_squares = np.zeros((2, count, 3))
        self.step_counts, self.basis, self.slopes = np.zeros(count), np.zeros(4), np.zeros(3)
        self.location = self.width = self.level = self.precision = 0.0

    @noinline_kernel
    def add_curve(
        self,
        expert: int,
        outputs: Float32Array,
        factor: float,
        actions: FloatArray,
        totals: FloatArray,
    ) -> None:
        """Add `factor` times the curve at each of `actions` to `totals`."""
        family, w = self.families[expert], self.coefficients[expert]
        if family == FREE:
            for i in range(len(totals)):
                position = actions[i] * (KNOT_COUNT - 1)
                knot, share = int(position), position - int(position)
                value = (1 - share) * outputs[knot + 1] + share * outputs[knot + 2]
                totals[i] += factor * KNOT_GAIN * (outputs[0] + value)
            return
        log_width = clip_value(WIDTH_GAIN * outputs[LOG_WIDTH], MIN_LOG_WIDTH, MAX_LOG_WIDTH)
        location = self.location = 0.5 + outputs[LOCATION]
        width, (w0, w1, w2) = INITIAL_WIDTH * math.exp(log_width), (w[0], w[1], w[2])
        self.width = width
        if family == PEAK:
            level = self.level = LEVEL_GAIN * outputs[LEVEL]
            for i in range(len(totals)):
                offset = actions[i] - location
                distance = math.sqrt(offset * offset + width * width)
                totals[i] += factor * (w0 - w1 * distance + w2 * offset + level)
            return
        log_amplitude = AMPLITUDE_GAIN * outputs[LEVEL]
        level = math.exp(clip_value(log_amplitude, -MAX_LOG_AMPLITUDE, MAX_LOG_AMPLITUDE))
        self.level, origin, sign = level, 1.0 * (family == BID), 1.0 - 2.0 * (family == BID)
        for i in range(len(totals)):
            price = origin + sign * actions[i]
            demand = 1 / (1 + compute_exp(min((price - location) / width, 50.0)))
            totals[i] += factor * (w0 + level * (w1 * price + w2) * demand)

    @noinline_kernel
    def compute_gradients(
        self,
        expert: int,
        outputs: Float32Array,
        action: float,
        error: float,
        noise: float,
        gradients: Float32Array,
    ) -> None:
        """Write the gradients of the log-likelihood of a sample, directly after `add_curve`.

        Args:
            error: the sample's reward minus the curve at `action`.
            noise: the variance of errors.
        """
        family, w, slopes = self.families[expert], self.coefficients[expert], self.slopes
        if family == FREE:
            position = action * (KNOT_COUNT - 1)
            for knot in range(KNOT_COUNT):
                gradients[knot + 1] = KNOT_GAIN * error * max(1 - abs(position - knot), 0.0)
            gradients[0] = KNOT_GAIN * error
            return
        basis, width = self.basis, self.width
        if family == PEAK:
            offset = action - self.location
            distance = math.sqrt(offset * offset + width * width)
            slopes[LOCATION], slopes[LEVEL] = w[1] * offset / distance - w[2], 1.0
            slopes[LOG_WIDTH] = -w[1] * width * width / distance
            basis[1], basis[2], self.precision = -distance, offset, 1.0
        else:  # a sale is a Bernoulli variable, whose variance adds to the noise
            price = 1 - action if family == BID else action
            margin = (price - self.location) / width
            demand = 1 / (1 + compute_exp(min(margin, 50.0)))
            payoff = self.level * (w[1] * price + w[2])
            spread = payoff * demand * (1 - demand)
            self.precision = noise / (payoff * spread + noise)
            slope = spread * self.precision / noise
            slopes[LOCATION], slopes[LOG_WIDTH] = slope / width, slope * margin
            slopes[LEVEL] = payoff * demand
            basis[1], basis[2] = self.level * price * demand, self.level * demand
        basis[0] = 1.0
        basis[3] = error + w[0] + w[1] * basis[1] + w[2] * basis[2]  # the target of the fit
        self.normalize_gradients(expert, outputs, error, gradients)

    @kernel
    def normalize_gradients(
        self, expert: int, outputs: Float32Array, error: float, gradients: Float32Array
    ) -> None:
        """Scale each output's gradient to a mean square of 1, and keep the outputs in bounds."""
        self.step_counts[expert] += 1
        squares = self.gradient_squares[expert]
        rate = 1 / min(0.9 + 0.1 * self.step_counts[expert], GRADIENT_WINDOW)
        for j in range(3):
            gradient = error * self.slopes[j]
            squares[j] += rate * (gradient * gradient - squares[j])
            gradient /= math.sqrt(squares[j] + 1e-30)
            gradients[j] = clip_value(gradient, -MAX_GRADIENT, MAX_GRADIENT)
        log_width = WIDTH_GAIN * outputs[LOG_WIDTH]
        log_amplitude = AMPLITUDE_GAIN * outputs[LEVEL] * (self.families[expert] != PEAK)
        for j, value, low, high, gain in (
            (LOCATION, 1.0 * outputs[LOCATION], -MAX_OFFSET, MAX_OFFSET, 1.0),
            (LOG_WIDTH, log_width, MIN_LOG_WIDTH, MAX_LOG_WIDTH, WIDTH_GRADIENT),
            (LEVEL, log_amplitude, -MAX_LOG_AMPLITUDE, MAX_LOG_AMPLITUDE, LEVEL_GRADIENT),
        ):
            is_outward = value > high if gradients[j] > 0 else value < low
            gradients[j] *= 0.0 if is_outward else gain

    @kernel
    def add_sample(self, expert: int, weight: float, is_new: bool, round_count: float) -> None:
        """Add the sample of the last `compute_gradients` to the fit of the coefficients."""
        gram, basis = self.grams[expert], self.basis
        retention = 1 - is_new / min(MIN_WINDOW + round_count / 4, MAX_WINDOW)
        weight *= self.precision * (1.0 if is_new else REPLAY_WEIGHT)
        for i in range(3):
            for j in range(4):
                gram[i, j] = retention * gram[i, j] + weight * basis[i] * basis[j]

    @kernel
    def rescale_targets(self, slope: float, offset: float) -> None:
        """Follow a change of the standardization, after which a reward z is slope·z + offset."""
        for expert in range(len(self.grams)):
            gram = self.grams[expert]
            for i in range(3):
                gram[i, 3] = slope * gram[i, 3] + offset * gram[i, 0]

    @noinline_kernel
    def fit_coefficients(self, expert: int) -> None:
        """Solve the ridge regression with a free intercept, within the bounds of the family."""
        gram, w, is_peak = (
            self.grams[expert],
            self.coefficients[expert],
            self.families[expert] == PEAK,
        )
        penalties = COEFFICIENT_PENALTIES if is_peak else PRICE_PENALTIES
        mean1, mean2 = gram[0, 1] / gram[0, 0], gram[0, 2] / gram[0, 0]
        a11 = gram[1, 1] - mean1 * gram[0, 1] + penalties[1]
        a22 = gram[2, 2] - mean2 * gram[0, 2] + penalties[2]
        a12 = gram[1, 2] - mean1 * gram[0, 2]
        b1, b2 = gram[1, 3] - mean1 * gram[0, 3], gram[2, 3] - mean2 * gram[0, 3]
        slope = (b1 * a22 - b2 * a12) / (a11 * a22 - a12 * a12)
        w[1] = max(slope, MIN_SLOPES[0] if is_peak else MIN_SLOPES[1])
        w[2] = max((b2 - a12 * w[1]) / a22, -w[1] * (MAX_ASYMMETRY if is_peak else MAX_COST))
        w[2] = min(w[2], MAX_ASYMMETRY * w[1]) if is_peak else w[2]
        w[0] = gram[0, 3] / gram[0, 0] - mean1 * w[1] - mean2 * w[2]
