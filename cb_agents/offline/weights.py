"""Importance weights."""

import math

import numpy as np

from cb_core.arrays import FloatArray

MAX_WEIGHT = 1e50  # keeps the moments of the weights finite
SHRINKAGE_GRID_SIZE = 24
SHRINKAGE_GRID_MARGIN = 1e3  # the largest finite λ, relative to the largest squared weight


def compute_weights(target_probabilities: FloatArray, propensities: FloatArray) -> FloatArray:
    return target_probabilities / propensities.clip(1 / MAX_WEIGHT)


def compute_effective_sample_size(weights: FloatArray) -> float:
    """Return (Σ w)² / Σ w², or 0 if all weights are 0."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def shrink_weights(weights: FloatArray, strength: float) -> FloatArray:
    """Return λ w / (w² + λ), where λ is `strength`."""
    return weights / (weights**2 / strength + 1)


def select_shrinkage(weights: FloatArray, direct: FloatArray, residuals: FloatArray) -> float:
    """Return the λ of `shrink_weights` that minimizes the estimated mean squared error.

    This is the optimistic shrinkage of Su, Dimakopoulou, Krishnamurthy and Dudík (2020). The
    squared bias is estimated by the squared difference from the doubly robust estimate.
    """

    def estimate_squared_error(strength: float) -> float:
        shrunk = shrink_weights(weights, strength)
        bias = np.mean((shrunk - weights) * residuals)
        return float(bias**2 + np.var(direct + shrunk * residuals) / len(weights))

    largest = SHRINKAGE_GRID_MARGIN * max(weights.max(), 1) ** 2
    strengths = [math.inf, *np.geomspace(largest, 1, SHRINKAGE_GRID_SIZE)]
    return min(strengths, key=estimate_squared_error)
