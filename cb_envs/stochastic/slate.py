"""cb/Slate-v0"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from cb_core.arrays import FloatArray, copy_read_only
from cb_core.validation import format_value, validate_finite_array
from cb_envs.rounds import CandidateRounds
from cb_envs.slates import SlateEnv
from cb_envs.stochastic.recommendation import RecommendationEnv

CLICK_MODELS = "position", "cascade"


class RecommendationSlateEnv(SlateEnv, RecommendationEnv):
    """A page of recommendations: several candidates a round, with position effects.

    Contexts and candidates: those of `cb/Recommendation-v0`, whose mean reward is here the
    probability of a click on an item that the user examines. Actions: a candidate for each
    position. Rewards: the number of clicks, with its parts in `info["position_rewards"]`.

    Args:
        n_items, n_candidates, click_rate, turnover, n_features, instance_seed: as in
            `cb/Recommendation-v0`.
        slate_size: the number of positions.
        click_model: "position": each position is examined independently, with the probability in
            `position_effects`. "cascade": positions are examined in order, until the first click.
        position_effects: for the position model; by default 1, 1/log₂3, 1/log₂4, and so on.

    >>> RecommendationSlateEnv(n_candidates=10, slate_size=2).action_space
    MultiDiscrete([10 10])
    """

    def __init__(
        self,
        n_items: int = 200,
        n_candidates: int | None = None,
        click_rate: float = 0.05,
        turnover: float = 0.02,
        n_features: int = 5,
        instance_seed: int = 0,
        render_mode: str | None = None,
        *,
        slate_size: int = 3,
        click_model: Literal["position", "cascade"] = "position",
        position_effects: ArrayLike | None = None,
    ) -> None:
        if click_model not in CLICK_MODELS:
            raise ValueError(
                f'click_model must be "position" or "cascade", not {format_value(click_model)}'
            )
        super().__init__(
            n_items, n_candidates, click_rate, turnover, n_features, instance_seed, render_mode
        )
        self._set_slate_size(slate_size)
        if position_effects is None:
            position_effects = 1 / np.log2(np.arange(self.slate_size) + 2)
        elif click_model == "cascade":
            raise ValueError('position_effects applies only to click_model="position"')
        effects = validate_finite_array("position_effects", position_effects, 1, 0, 1)
        if len(effects) != self.slate_size:
            raise ValueError(
                f"position_effects has {len(effects)} entries; expected slate_size={slate_size}"
            )
        self.click_model, self.position_effects = click_model, copy_read_only(effects)

    def draw(self, rng: np.random.Generator, start: int, n: int) -> CandidateRounds:
        rounds = super().draw(rng, start, n)
        self._is_examined = rng.random((n, self.slate_size)) < self.position_effects
        return rounds

    def _examine_positions(self, rewards: FloatArray, row: int) -> FloatArray:
        if self.click_model == "cascade":
            return rewards * (rewards.cumsum() == 1)
        return rewards * self._is_examined[row]

    def _compute_mean_total(self, means: FloatArray) -> float:
        if self.click_model == "cascade":
            return float(1 - (1 - means).prod())
        return float(means @ self.position_effects)

    def _compute_best_total(self, descending_means: FloatArray) -> float:
        position_ranks = (-self.position_effects).argsort().argsort()
        return self._compute_mean_total(descending_means[position_ranks])
