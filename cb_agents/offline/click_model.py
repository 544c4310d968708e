"""The reward model of the doubly robust estimators of slates.

A position's expected reward is the item's score times the position's effect, and times a
continuation factor once an earlier position has been clicked. That factor is 1 in the
position-based click model and 0 in the cascade model. A click is any reward above the lowest.
"""

from typing import NamedTuple

import numpy as np

from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.reward_models import Regressor
from cb_agents.offline.variant_evaluator import CrossFittedModel
from cb_core.arrays import FloatArray, IntArray

CASCADE_Z_SCORE = 2.0  # the evidence from which rewards count as lower after a click
MIN_TRAINING_CONTINUATION = 0.5  # below this factor, positions after a click do not train scores
MIN_RELATIVE_SCORE = 0.05  # of the mean score; keeps every probability of a click positive
MAX_CLICK_PROBABILITY = 0.9  # keeps the ratios of examination probabilities bounded


class SlatePrediction(NamedTuple):
    """The model's predictions for one slate in each row, as rows × positions.

    Attributes:
        gains: the expected reward above the lowest, if no earlier position is clicked.
        click_probabilities: under the same condition.
        reach_probabilities: that no earlier position is clicked.
    """

    gains: FloatArray
    click_probabilities: FloatArray
    reach_probabilities: FloatArray


def split_rewards(log: SlateLog) -> FloatArray:
    """Return the reward of each position: 0 if not seen, or an equal share of the total."""
    if log.position_rewards is not None:
        return np.nan_to_num(log.position_rewards)
    return log.is_logged * (log.rewards / log.is_logged.sum(axis=1))[:, None]


class ClickModel:
    """Cross-fitted scores, position effects and a continuation factor, on a shuffled log.

    Args:
        estimator: a scikit-learn estimator of the scores, or None for the default model.
        allows_cascade: if False, the continuation factor is 1.

    Attributes:
        gains: rows × positions logged rewards, minus the lowest possible one.
        logged: the predictions for the logged slates.
    """

    def __init__(self, log: SlateLog, estimator: Regressor | None, allows_cascade: bool) -> None:
        self._log, is_logged, rewards = log, log.is_logged, split_rewards(log)
        self._lowest = min(0.0, rewards.min())
        self.gains = np.where(is_logged, rewards - self._lowest, 0.0)
        self._follows_click = np.cumsum(self.gains > 0, axis=1) > (self.gains > 0)
        self._follows_click &= allows_cascade and log.position_rewards is not None
        self._mean_gain = self.gains[self.gains > 0].mean() if self.gains.any() else 1.0
        labels = log.get_item_rewards()
        is_training = np.isfinite(labels)
        if self._fit_continuation(is_logged.astype(float)) < MIN_TRAINING_CONTINUATION:
            is_training &= ~self._follows_click
        if not is_training.any():
            raise ValueError("every reward in the log is None, so no position was seen")
        self._lowest_label = min(0.0, labels[is_training].min())
        self._mean_score = labels[is_training].mean() - self._lowest_label or 1.0
        self._scores = CrossFittedModel(
            log.rounds,
            np.nonzero(is_training)[0],
            log.actions[is_training],
            labels[is_training],
            estimator,
        )
        scores = is_logged * self._predict_scores(log.actions)
        self.continuation = self._fit_continuation(scores)
        exposures = scores * np.where(self._follows_click, self.continuation, 1)
        self._position_effects = _divide(self.gains.sum(axis=0), exposures.sum(axis=0))
        self.logged = self._create_prediction(scores)

    def predict(self, actions: IntArray) -> SlatePrediction:
        """Return the predictions for `actions`. One that is not offered gets the mean score."""
        return self._create_prediction(self._log.is_filled * self._predict_scores(actions))

    def compute_rewards(
        self, prediction: SlatePrediction, reach: FloatArray | None = None
    ) -> FloatArray:
        """Return each position's expected reward, by default at the predicted `reach`."""
        reach = prediction.reach_probabilities if reach is None else reach
        factors = self.continuation + (1 - self.continuation) * reach
        return prediction.gains * factors + self._lowest * self._log.is_filled

    def compute_examination_ratios(self, target: SlatePrediction) -> FloatArray:
        """Return the target's probability of each logged click state, divided by the logged one."""
        reach, logged_reach = target.reach_probabilities, self.logged.reach_probabilities
        ratios = np.where(
            self._follows_click, _divide(1 - reach, 1 - logged_reach), _divide(reach, logged_reach)
        )
        if self.continuation == 0:  # no reward follows a click, so those positions have no error
            return ratios * ~self._follows_click
        return ratios if self.continuation < 1 else np.ones_like(ratios)

    def compute_click_residuals(self, target: SlatePrediction) -> FloatArray:
        """Return each position's residual, including its click's effect on later positions."""
        later_gains = np.zeros_like(target.gains)  # if nothing is clicked up to that position
        for position in reversed(range(1, self._log.slate_size)):
            continued = (1 - target.click_probabilities[:, position]) * later_gains[:, position]
            later_gains[:, position - 1] = target.gains[:, position] + continued
        click_residuals = (self.gains > 0) - self.logged.click_probabilities
        losses = click_residuals * (1 - self.continuation) * later_gains
        return self.gains - np.where(
            self._follows_click, self.continuation * self.logged.gains, self.logged.gains + losses
        )

    def _predict_scores(self, actions: IntArray) -> FloatArray:
        is_available = self._log.find_available(actions)
        scores = self._scores.predict(actions * is_available) - self._lowest_label
        scores = scores.clip(MIN_RELATIVE_SCORE * self._mean_score)
        return np.where(is_available, scores, self._mean_score)

    def _create_prediction(self, scores: FloatArray) -> SlatePrediction:
        gains = scores * self._position_effects
        click_probabilities = np.minimum(gains / self._mean_gain, MAX_CLICK_PROBABILITY)
        skipped = 1 - click_probabilities
        return SlatePrediction(gains, click_probabilities, skipped.cumprod(axis=1) / skipped)

    def _fit_continuation(self, scores: FloatArray) -> float:
        """Return the Mantel-Haenszel ratio of the gains after a click, if it is clearly below 1."""
        states = ~self._follows_click, self._follows_click
        gains_before, gains_after = (self.gains.sum(axis=0, where=state) for state in states)
        before, after = (scores.sum(axis=0, where=state) for state in states)
        shares = _divide(after, before + after)
        observed, expected = gains_after @ (1 - shares), gains_before @ shares
        variance = np.square(self.gains).sum(axis=0) @ (shares * (1 - shares))
        is_lower = expected - observed > CASCADE_Z_SCORE * np.sqrt(variance)
        return float(observed / expected) if is_lower else 1.0


def _divide(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    """Return the quotients, or 0 where the denominator is 0."""
    return numerators / np.where(denominators > 0, denominators, np.inf)
