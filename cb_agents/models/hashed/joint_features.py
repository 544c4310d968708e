"""Lets a model of fixed actions and dense contexts score candidates."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from cb_agents.backend import RoundView, State, get_link_target, kernel, stored
from cb_agents.models.base import MODEL_INTERFACE
from cb_agents.models.hashed.crossed_terms import (
    CONSTANT,
    LINEAR,
    CrossedTerms,
    create_prior_variances,
)
from cb_agents.models.hashed.links import MAX_SCORE_FACTOR, IdentityLink
from cb_core.arrays import FloatArray, IntArray
from cb_core.rounds import Round, RoundLayout
from cb_core.validation import check_index_range

NEGLIGIBLE_VARIANCE = 1e-30  # a prior that keeps a weight at 0


class JointFeatureState(State):
    """The sum of a dense model and of hashed terms.

    The dense model has one action, and reads the dense features of the context and of the
    candidate as one vector. The hashed terms are the ids, the categories and all interactions,
    whose number would make an exact model too slow. Each part is fitted to the other's residual.
    """

    dense_model: Any = stored("dense_model")
    terms: CrossedTerms = stored("terms")
    link: IdentityLink = stored("link")
    context_columns: IntArray = stored("context_columns")  # indices into the joint vector
    candidate_columns: IntArray = stored("candidate_columns")

    def __init__(self, dense_state: Any, layout: RoundLayout) -> None:
        context_width = layout.feature_count
        width = context_width + layout.candidate_feature_count
        self.dense_model = MODEL_INTERFACE.link(dense_state)
        self.joint_round = RoundView(np.zeros(width), np.zeros(1, np.int64))
        self.context_columns = np.arange(context_width)
        self.candidate_columns = np.arange(context_width, width)
        variances = create_prior_variances()
        variances[[CONSTANT, CONSTANT, LINEAR], [CONSTANT, LINEAR, CONSTANT]] = NEGLIGIBLE_VARIANCE
        self.terms, self.link = CrossedTerms(layout, variances), IdentityLink()
        self.dense_mean = np.zeros(1)

    @kernel
    def set_joint_features(self, round: Round, action: int) -> None:
        joint_features = self.joint_round.context
        for j in range(len(self.context_columns)):
            joint_features[self.context_columns[j]] = round.context[j]
        for j in range(len(self.candidate_columns)):
            joint_features[self.candidate_columns[j]] = round.candidate_features[action, j]

    @kernel
    def predict(self, round: Round, means: FloatArray, deviations: FloatArray) -> None:
        self.terms.set_context(round)
        for i in range(len(means)):
            self.set_joint_features(round, round.actions[i])
            self.dense_model.predict(self.joint_round, means[i : i + 1], deviations[i : i + 1])
            score, variance = self.terms.predict_score(round, round.actions[i])
            mean, deviation = self.link.predict_reward(score, variance)
            means[i] += mean + self.terms.compute_optimism(
                round, round.actions[i], self.link.mean_squared_error
            )
            if len(deviations):
                deviations[i] = math.hypot(deviations[i], deviation)

    @kernel
    def update(self, round: Round, action: int, reward: float, weight: float) -> bool:
        terms, dense_mean = self.terms, self.dense_mean
        terms.add_sample(round, action)
        score, variance = terms.predict_score(round, action)
        variance += terms.get_shared_variance()
        self.set_joint_features(round, action)
        needs_refit = self.dense_model.update(self.joint_round, 0, reward - score, weight)
        self.dense_model.predict(self.joint_round, dense_mean, dense_mean[:0])
        error, noise, gradient_scale = self.link.linearize(reward - dense_mean[0], score, variance)
        terms.update_weights(round, action, error, variance + noise / weight)
        terms.table.update_priors(gradient_scale)
        return needs_refit

    def refit(self) -> None:
        get_link_target(self.dense_model).refit()

    def rescale_rewards(self, slope: float, offset: float) -> None:
        dense_model = get_link_target(self.dense_model)
        if hasattr(dense_model, "rescale_rewards"):
            dense_model.rescale_rewards(slope, offset)
        self.terms.table.scale_weights(min(slope, MAX_SCORE_FACTOR))

    def copy_from(self, source: Self) -> None:
        """Append the new features of both sides to the joint vector."""
        super().copy_from(source)
        context_width, candidate_width = len(source.context_columns), len(source.candidate_columns)
        new_columns = np.arange(context_width + candidate_width, len(self.joint_round.context))
        new_context_count = len(self.context_columns) - context_width
        self.context_columns[context_width:] = new_columns[:new_context_count]
        self.candidate_columns[candidate_width:] = new_columns[new_context_count:]

    def set_state(self, values: Mapping[str, object]) -> None:
        super().set_state(values)
        for name in "context_columns", "candidate_columns":
            check_index_range(name, getattr(self, name), len(self.joint_round.context))
