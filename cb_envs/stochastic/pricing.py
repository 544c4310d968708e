"""cb/Pricing-v0"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, wrightomega

from cb_core.arrays import FloatArray, copy_read_only
from cb_core.random_streams import create_instance_generator
from cb_core.validation import (
    check_array_size,
    validate_number_in_range,
    validate_positive_integer,
)
from cb_envs.continuous import ContinuousEnv
from cb_envs.rounds import Rounds
from cb_envs.spaces import create_symmetric_box

MIN_VALUATION, MAX_VALUATION = 0.1, 0.9  # of the mean, given the context
WEIGHT_NORM = 2.0
MIN_NOISE = 1e-6


class PricingEnv(ContinuousEnv):
    """Posted prices under logistic demand, with a known optimum.

    Contexts: a customer x, uniform on [-1, 1]^d. Actions: a price from 0 to 1. Rewards: the price
    if it is at most the customer's valuation, and otherwise 0. The valuation is logistic, with mean
    0.1 + 0.8·σ(`weights` · x) and scale `noise`.

    Args:
        n_features: d.
        noise: the scale of the valuation. Near 0, the mean reward is discontinuous in the price.
        instance_seed: the seed of the weights.

    >>> PricingEnv(n_features=1).compute_best_prices([[0.0]]).round(2).tolist()
    [0.4]
    """

    kind = "iid"

    def __init__(
        self,
        n_features: int = 5,
        noise: float = 0.05,
        instance_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        self.n_features = validate_positive_integer("n_features", n_features)
        check_array_size("the weights", self.n_features)
        self.noise = validate_number_in_range("noise", noise, MIN_NOISE, 1)
        super().__init__(create_symmetric_box(self.n_features), render_mode)
        weights = create_instance_generator(instance_seed).standard_normal(self.n_features)
        self.weights = copy_read_only(weights * (WEIGHT_NORM / math.hypot(*weights)))

    def compute_best_prices(self, contexts: ArrayLike) -> FloatArray:
        """Return the price with the highest mean reward for each row of `contexts`.

        It is s·(1 + W(exp(m/s - 1))) for mean m and scale s, with Lambert's W, and at most 1.
        """
        exponents = self._compute_mean_valuations(contexts) / self.noise - 1
        return np.minimum(self.noise * (1 + wrightomega(exponents).real), 1)

    def compute_mean_rewards(self, contexts: ArrayLike, prices: ArrayLike) -> FloatArray:
        """Return the mean reward of each of `prices` in its row of `contexts`."""
        margins = self._compute_mean_valuations(contexts) - np.asarray(prices)
        return np.asarray(prices) * expit(margins / self.noise)

    def draw(self, rng: np.random.Generator, start: int, n: int) -> Rounds:
        contexts = rng.uniform(-1, 1, (n, self.n_features))
        self._means = self._compute_mean_valuations(contexts)
        self._best_rewards = self.compute_mean_rewards(contexts, self.compute_best_prices(contexts))
        return self._create_rounds(contexts, rng.logistic(self._means, self.noise))

    def _compute_mean_valuations(self, contexts: ArrayLike) -> FloatArray:
        shares = expit(np.asarray(contexts) @ self.weights)
        return MIN_VALUATION + (MAX_VALUATION - MIN_VALUATION) * shares

    def _compute_payoffs(
        self, actions: float | FloatArray, targets: float | FloatArray
    ) -> float | FloatArray:
        return actions * np.less_equal(actions, targets)

    def _compute_regret(self, action: float, row: int) -> float:
        demand = expit((self._means[row] - action) / self.noise)
        return float(self._best_rewards[row] - action * demand)
