"""The default agent: upper confidence bounds on a stacked ensemble, with change detection."""

from typing import Any

import numpy as np

from cb_agents.algorithms.change_detection import ActionProber, DropDetector
from cb_agents.algorithms.regression.agent import RegressionAgent
from cb_agents.algorithms.regression.learner import RegressionLearner
from cb_agents.algorithms.regression.reward_scaler import RewardScaler
from cb_agents.backend import kernel, stored
from cb_agents.backend.arithmetic import compute_max
from cb_agents.exploration import UCB
from cb_agents.exploration.base import Rule
from cb_agents.interface.feedback import RewardRange
from cb_agents.models.auto_model import AutoModel
from cb_agents.models.base import MODEL_INTERFACE, Model
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout


class MonitoredLearner(RegressionLearner):
    """Probes abandoned actions, and replaces the model when the rewards drop below it."""

    drop_detector: DropDetector = stored("drop_detector")
    prober: ActionProber = stored("prober")

    def __init__(
        self, model: Model, rule: Rule, layout: RoundLayout, reward_scaler: RewardScaler
    ) -> None:
        super().__init__(model, rule, layout, reward_scaler)
        self._model, self._layout = model, layout
        self.drop_detector, self.prober = DropDetector(), ActionProber(layout.action_count)
        self.probabilities = np.zeros(layout.action_count)

    apply_rule = RegressionLearner.compute_probabilities

    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        self.apply_rule(round, probabilities)
        best_mean = compute_max(self.means[: len(round.actions)])
        self.prober.add_probes(round.actions, best_mean, probabilities)

    @kernel
    def apply_update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        actions, probabilities, prober = round.actions, self.probabilities, self.prober
        means, target = self.means[: len(actions)], self.reward_scaler.scale_reward(reward)
        self.apply_rule(round, probabilities)
        prober.add_round(actions, probabilities, action, reward)
        prober.add_probes(actions, compute_max(means), probabilities)
        importance = min(probabilities[action] / probability, 1.0)
        prober.add_evidence(actions, means, probabilities, action, target, importance)
        self.model.update(round, action, target, weight)
        prediction = target
        for i in range(len(actions)):
            prediction = means[i] if actions[i] == action else prediction
        return self.drop_detector.add_reward(target, prediction)

    def refit_model(self) -> None:
        self.model = MODEL_INTERFACE.link(self._model.create_state(self._layout))

    def set_state(self, values: Any) -> None:
        """Format version 1 has no state of the detectors."""
        super().set_state(self.get_state() | values)


@register_class("auto")
class Auto(RegressionAgent):
    """The agent to try first. It has no hyperparameters, and bounded memory and time a round.

    It stacks ridge regression, two classifiers and a Gaussian process on the nearest recent rounds,
    and learns the weight of each from its own errors. It keeps probing the actions that it has
    abandoned, and starts again when the rewards drop.

    >>> from cb_agents import evaluate
    >>> bool(evaluate("auto", "cb/Classification-v0").total_reward[0] > 0.85 * 1797)
    True
    """

    def __init__(
        self,
        n_actions: int | None = None,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        super().__init__(
            AutoModel(),
            UCB(),
            n_actions,
            n_contexts=n_contexts,
            seed=seed,
            reward_range=reward_range,
        )

    def get_learner_class(self, layout: RoundLayout) -> type[RegressionLearner]:
        is_dense = not (layout.has_candidates or layout.has_sparse_context)
        return MonitoredLearner if is_dense else RegressionLearner
