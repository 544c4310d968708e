"""Simulated logs of continuous actions in [0, 1], whose target policy has a known value."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import truncnorm

from cb_agents.logs import ContinuousLog
from cb_core.arrays import FloatArray

FEATURE_COUNT = 3
TRUTH_ROW_COUNT = 400_000
LOGGER_DEVIATION = 0.2  # of the "normal" logging policy, which is centered near the optimum
LOCAL_HALF_WIDTH = 0.1  # of the "local" logging policy, which is uniform around the optimum


class ContinuousFamily(NamedTuple):
    """A simulation in which each context has an optimum.

    Attributes:
        shape: the reward. "smooth" is a parabola, "peak" a narrow bell, "dose" 1 - the distance to
            the optimum, and "price" the action if it is at most the optimum, and otherwise 0.
        offset: the target's action minus the optimum; None for the constant action 0.4.
        noise: the standard deviation of the normal noise in the reward.
        hidden_spread: that of the optimum around what the context implies.
    """

    shape: str = "smooth"
    offset: float | None = 0.0
    row_count: int = 5000
    logger: str = "uniform"
    noise: float = 0.1
    hidden_spread: float = 0.0


def sample_contexts(
    family: ContinuousFamily, row_count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return contexts, the optimum that each implies, and its actual optimum."""
    contexts = rng.normal(size=(row_count, FEATURE_COUNT))
    centers = 0.2 + 0.6 * expit(contexts[:, 0] + 0.5 * contexts[:, 1])
    return contexts, centers, centers + family.hidden_spread * rng.normal(size=row_count)


def choose_actions(family: ContinuousFamily, centers: FloatArray) -> FloatArray:
    return np.full(len(centers), 0.4) if family.offset is None else centers + family.offset


def compute_mean_rewards(shape: str, actions: FloatArray, optima: FloatArray) -> FloatArray:
    distances = np.abs(actions - optima)
    return {
        "smooth": 1 - 4 * distances**2,
        "peak": np.exp(-0.5 * (distances / 0.05) ** 2),
        "dose": 1 - distances,
        "price": actions * (actions <= optima),
    }[shape]


def compute_true_value(family: ContinuousFamily) -> float:
    _, centers, optima = sample_contexts(family, TRUTH_ROW_COUNT, np.random.default_rng(1))
    return float(compute_mean_rewards(family.shape, choose_actions(family, centers), optima).mean())


def simulate_log(family: ContinuousFamily, seed: int) -> tuple[ContinuousLog, FloatArray]:
    """Return a log, and the target's action in each row."""
    rng, count = np.random.default_rng([seed, 2]), family.row_count
    contexts, centers, optima = sample_contexts(family, count, rng)
    actions, densities = rng.random(count), np.ones(count)
    if family.logger == "local":
        actions = centers + LOCAL_HALF_WIDTH * (2 * actions - 1)
        densities /= 2 * LOCAL_HALF_WIDTH
    elif family.logger == "normal":
        means = centers - 0.1
        bounds = -means / LOGGER_DEVIATION, (1 - means) / LOGGER_DEVIATION
        distribution = truncnorm(*bounds, means, LOGGER_DEVIATION)
        actions = distribution.ppf(actions)
        densities = distribution.pdf(actions)
    rewards = compute_mean_rewards(family.shape, actions, optima) + family.noise * rng.normal(
        size=count
    )
    return ContinuousLog(contexts, actions, rewards, densities), choose_actions(family, centers)
