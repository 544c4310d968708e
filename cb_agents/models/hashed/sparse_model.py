"""A dense linear model of fixed actions, plus terms for the context's sparse features."""

from typing import Any

import numpy as np

from cb_agents.backend import RoundView, State, kernel, stored
from cb_agents.models.hashed.action_terms import ActionTerms
from cb_agents.models.hashed.links import MAX_SCORE_FACTOR, IdentityLink
from cb_agents.models.hashed.sparse_scaler import SparseScaler
from cb_core.arrays import FloatArray
from cb_core.rounds import Round

PRIOR_VARIANCE = 2.0


class SparseContextState(State):
    """Each of the two parts is fitted to the other's residual."""

    dense_model: Any = stored("dense_model")
    terms: ActionTerms = stored("terms")
    link: IdentityLink = stored("link")

    def __init__(self, dense_model: Any, action_count: int) -> None:
        self.dense_model, self.link = dense_model, IdentityLink()
        self.terms = ActionTerms(action_count, PRIOR_VARIANCE, SparseScaler())
        self.scores, self.variances = np.zeros((2, action_count))
        self.chosen_round = RoundView(actions=np.zeros(1, np.int64))

    @kernel
    def predict(self, round: Round, means: FloatArray, deviations: FloatArray) -> None:
        self.dense_model.predict(round, means, deviations)
        self.terms.predict_scores(round, self.scores, self.variances)
        for i in range(len(means)):
            means[i] += self.scores[round.actions[i]]

    @kernel
    def update(self, round: Round, action: int, reward: float, weight: float) -> bool:
        terms = self.terms
        terms.scaler.add_sample(round.context_indices, round.context_values)
        score, variance = terms.predict_score(round, action)
        self.dense_model.update(round, action, reward - score, weight)
        self.chosen_round.context, self.chosen_round.actions[0] = round.context, action
        self.dense_model.predict(self.chosen_round, self.scores[:1], self.variances[:0])
        residual = reward - self.scores[0]
        error, noise, gradient_scale = self.link.linearize(residual, score, variance)
        terms.update_weights(round, action, error, variance + noise / weight)
        terms.table.update_priors(gradient_scale)
        return False

    def copy_from(self, source: State) -> None:
        if isinstance(source, SparseContextState):
            super().copy_from(source)
        else:  # the first sparse feature has just appeared
            self.dense_model.copy_from(source)

    def rescale_rewards(self, slope: float, offset: float) -> None:
        self.dense_model.rescale_rewards(slope, offset)
        self.terms.table.scale_weights(min(slope, MAX_SCORE_FACTOR))
