"""The compiled part of a regression agent: a reward scaler, a model and an exploration rule."""

from typing import Any

import numpy as np

from cb_agents.algorithms.regression.outlier_filter import OutlierFilter
from cb_agents.algorithms.regression.reward_scaler import RewardScaler
from cb_agents.backend import State, get_link_target, kernel, stored, variable
from cb_agents.exploration.base import RULE_INTERFACE, Rule
from cb_agents.exploration.ucb import UCBState
from cb_agents.models.base import MODEL_INTERFACE, Model
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout


class RegressionLearner(State):
    model: Any = stored("model")
    reward_scaler: RewardScaler = stored("reward_scaler")
    outlier_filter: OutlierFilter = stored("outlier_filter")
    round_count: float = stored("round_count")
    # An update that changes the reward scale waits until Python has rescaled the model.
    is_update_deferred: bool = variable()

    def __init__(
        self, model: Model, rule: Rule, layout: RoundLayout, reward_scaler: RewardScaler
    ) -> None:
        self._model, self._layout = model, layout
        self.rule, self.outlier_filter = (
            RULE_INTERFACE.link(rule.create_state(layout)),
            OutlierFilter(),
        )
        self.create_model()
        self.reward_scaler, self.reads_raw_rewards = reward_scaler, model.reads_raw_rewards
        self.means, self.available_probabilities = np.zeros((2, layout.action_count))
        self.deviations = np.zeros(layout.action_count if rule.needs_deviations else 0)
        self.round_count, self.is_update_deferred = 0.0, False
        self.deferred_values = np.zeros(4)

    def create_model(self) -> None:
        """Replace the model by an untrained one."""
        model_state, rule_state = self._model.create_state(self._layout), get_link_target(self.rule)
        if isinstance(rule_state, UCBState) and hasattr(model_state, "ucb_alpha"):
            model_state.ucb_alpha = rule_state.alpha
        self.model = MODEL_INTERFACE.link(model_state)

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        actions, scaler = round.actions, self.reward_scaler
        count = len(actions)
        means, deviations = self.means[:count], self.deviations[:count]
        self.model.predict(round, means, deviations)
        if self.reads_raw_rewards:
            for i in range(count):
                means[i] = scaler.scale_reward(means[i])
            for i in range(len(deviations)):
                deviations[i] /= scaler.span
        if count == len(probabilities):
            self.rule.compute_probabilities(means, deviations, self.round_count, probabilities)
            return
        available = self.available_probabilities[:count]
        self.rule.compute_probabilities(means, deviations, self.round_count, available)
        for i in range(count):
            probabilities[actions[i]] = available[i]

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        self.round_count += 1
        scaler = self.reward_scaler
        filtered = self.outlier_filter.filter_reward(reward) if scaler.is_adaptive else reward
        if self.reads_raw_rewards:
            scaler.add_reward(filtered)
            return self.apply_update(round, action, reward, probability, weight)
        reward = filtered
        if not (self.has_learned_outlier() or scaler.add_reward(reward)):
            return self.apply_update(round, action, reward, probability, weight)
        values, self.is_update_deferred = self.deferred_values, True
        values[0], values[1], values[2], values[3] = action, reward, probability, weight
        return True

    @kernel
    def has_learned_outlier(self) -> bool:
        """Return whether an outlier was accepted before there was a range to compare it with."""
        scaler, outliers = self.reward_scaler, self.outlier_filter
        return outliers.is_outlier(scaler.minimum) or outliers.is_outlier(scaler.maximum)

    @kernel
    def apply_update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        target = reward if self.reads_raw_rewards else self.reward_scaler.scale_reward(reward)
        return self.model.update(round, action, target, weight)

    def finish_update(self, round: Round) -> None:
        """Do the Python work for which `update` returned True."""
        if self.is_update_deferred:
            self.is_update_deferred = False
            action, *feedback = self.deferred_values.tolist()
            if self.has_learned_outlier():
                self.reward_scaler.set_state(RewardScaler(None, False).get_state())
                self.reward_scaler.add_reward(feedback[0])
                self.create_model()
            elif hasattr(model_state := get_link_target(self.model), "rescale_rewards"):
                model_state.rescale_rewards(self.reward_scaler.slope, self.reward_scaler.offset)
            if not self.apply_update(round, int(action), *feedback):
                return
        self.refit_model()

    def refit_model(self) -> None:
        get_link_target(self.model).refit()
