"""The compiled part of a regression agent: a reward scaler, a model and an exploration rule."""

from typing import Any

import numpy as np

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
    round_count: float = stored("round_count")
    # An update that changes the reward scale waits until Python has rescaled the model.
    is_update_deferred: bool = variable()

    def __init__(
        self, model: Model, rule: Rule, layout: RoundLayout, reward_scaler: RewardScaler
    ) -> None:
        model_state, rule_state = model.create_state(layout), rule.create_state(layout)
        if isinstance(rule_state, UCBState) and hasattr(model_state, "ucb_alpha"):
            model_state.ucb_alpha = rule_state.alpha
        self.model, self.rule = MODEL_INTERFACE.link(model_state), RULE_INTERFACE.link(rule_state)
        self.reward_scaler, self.reads_raw_rewards = reward_scaler, model.reads_raw_rewards
        self.means, self.available_probabilities = np.zeros((2, layout.action_count))
        self.deviations = np.zeros(layout.action_count if rule.needs_deviations else 0)
        self.round_count, self.is_update_deferred = 0.0, False
        self.deferred_values = np.zeros(4)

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
        if not self.reward_scaler.add_reward(reward) or self.reads_raw_rewards:
            return self.apply_update(round, action, reward, probability, weight)
        values, self.is_update_deferred = self.deferred_values, True
        values[0], values[1], values[2], values[3] = action, reward, probability, weight
        return True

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
            if hasattr(model_state := get_link_target(self.model), "rescale_rewards"):
                model_state.rescale_rewards(self.reward_scaler.slope, self.reward_scaler.offset)
            if not self.apply_update(round, int(action), *feedback):
                return
        self.refit_model()

    def refit_model(self) -> None:
        get_link_target(self.model).refit()
