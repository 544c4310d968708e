"""Simulated slate logs whose target policy has a known value."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from cb_agents.logs import SlateLog
from cb_core.arrays import FloatArray, IntArray

FEATURE_COUNT, SLATE_SIZE = 4, 3
POSITION_EFFECTS = np.array([1.0, 0.6, 0.4])
TRUTH_ROW_COUNT = 200_000
SOFTMAX_SCALE = 0.7  # of the logits of attraction, in the softmax logging policy


class SlateFamily(NamedTuple):
    """A simulation. The target shows the three most attractive items.

    Attributes:
        click_model: "position"; "cascade", where a click ends the visit; or "mixed", where the
            position effects apply and half of the clicks end the visit.
        logger: "uniform", or "softmax", which samples without replacement and favors good items.
        hidden_spread: each visitor's attraction is scaled by 1 ± this, which the log does not show.
        has_totals: whether the log has only each slate's total reward.
    """

    click_model: str = "position"
    item_count: int = 10
    row_count: int = 3000
    logger: str = "uniform"
    base_logit: float = -2.0
    hidden_spread: float = 0.0
    has_totals: bool = False


def sample_visitors(
    family: SlateFamily, row_count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return contexts, the logits that they imply, and each item's probability of a click."""
    parameters = np.random.default_rng(0).normal(size=(FEATURE_COUNT + 1, family.item_count))
    contexts = rng.normal(size=(row_count, FEATURE_COUNT))
    logits = 0.3 * contexts @ parameters[1:] + 0.5 * parameters[0] + family.base_logit
    scales = 1 + family.hidden_spread * rng.choice([-1, 1], (row_count, 1))
    return contexts, logits, np.minimum(scales * expit(logits), 1)


def get_click_parameters(family: SlateFamily) -> tuple[FloatArray, float]:
    """Return the position effects, and the probability that a click ends the visit."""
    effects = np.ones(SLATE_SIZE) if family.click_model == "cascade" else POSITION_EFFECTS
    return effects, {"position": 0.0, "mixed": 0.5, "cascade": 1.0}[family.click_model]


def choose_slates(logits: FloatArray) -> IntArray:
    return np.argsort(-logits, axis=1)[:, :SLATE_SIZE]


def compute_true_value(family: SlateFamily) -> float:
    _, logits, attractions = sample_visitors(family, TRUTH_ROW_COUNT, np.random.default_rng(1))
    effects, stop_probability = get_click_parameters(family)
    clicks = effects * np.take_along_axis(attractions, choose_slates(logits), 1)
    reach = np.cumprod(1 - stop_probability * clicks[:, :-1], axis=1)
    return float(np.mean(clicks[:, 0] + (reach * clicks[:, 1:]).sum(axis=1)))


def compute_marginals(shares: FloatArray) -> FloatArray:
    """Return rows × 3 positions × items probabilities of sampling without replacement."""
    odds = shares / (1 - shares)
    second = shares * (odds.sum(axis=1, keepdims=True) - odds)
    is_distinct = 1 - np.eye(shares.shape[1])
    remainders = np.where(is_distinct, 1 - shares[:, :, None] - shares[:, None], 1)
    pairs = is_distinct * odds[:, :, None] * shares[:, None] / remainders
    third = shares * (pairs.sum(axis=(1, 2))[:, None] - pairs.sum(axis=1) - pairs.sum(axis=2))
    return np.stack([shares, second, third], axis=1)


def simulate_log(family: SlateFamily, seed: int) -> tuple[SlateLog, IntArray]:
    """Return a log, and the target's slate in each row."""
    rng = np.random.default_rng([seed, 2])
    contexts, logits, attractions = sample_visitors(family, family.row_count, rng)
    shares = softmax(SOFTMAX_SCALE * (family.logger == "softmax") * logits, axis=1)
    slates = choose_slates(shares / rng.standard_exponential(shares.shape))
    chosen = np.take_along_axis(shares, slates, 1)
    conditionals = chosen / (1 - chosen.cumsum(axis=1) + chosen)
    marginals = np.take_along_axis(compute_marginals(shares), slates[:, :, None], 2)[:, :, 0]
    effects, stop_probability = get_click_parameters(family)
    clicks = rng.random(slates.shape) < effects * np.take_along_axis(attractions, slates, 1)
    stops = clicks & (rng.random(slates.shape) < stop_probability)
    rewards = 1.0 * (clicks & (stops.cumsum(axis=1) == stops))
    log = SlateLog(
        contexts,
        slates,
        rewards.sum(axis=1) if family.has_totals else rewards,
        conditionals,
        family.item_count,
        marginal_probabilities=marginals,
    )
    return log, choose_slates(logits)
