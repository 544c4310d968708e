"""Ways to fit a policy to doubly robust estimates of every action's reward."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cb_agents.logs.digests import Digests
from cb_agents.logs.log import Log
from cb_agents.offline.forests import Forest
from cb_agents.offline.learned_policies import (
    ClassPolicy,
    ForestPolicy,
    GreedyPolicy,
    LearnedPolicy,
)
from cb_agents.offline.reward_models import (
    BilinearModel,
    BilinearRegression,
    CrossFittedRewards,
    select_regression,
)
from cb_agents.offline.rule_trees import RuleTreeFitter
from cb_agents.offline.rules import find_readable_features
from cb_agents.offline.support import MIN_EFFECTIVE_SAMPLE_SIZE, SUSPECT_WEIGHT_Z_SCORE
from cb_agents.offline.weights import compute_weights
from cb_agents.policies.base import PolicyClass
from cb_agents.policies.constant import ConstantPolicies
from cb_agents.policies.named import create_named_policy_class
from cb_core.arrays import FloatArray, IntArray
from cb_core.inputs import Array

WEIGHT_CAP_EXPONENT = 1 / 4  # training weights stop at rows^exponent: little bias, less variance
PESSIMISM = 1.0  # standard errors that are subtracted from an estimate before it is ranked
MAX_TREE_ACTIONS = 32  # the best ones, among which trees choose
MAX_TREE_ELEMENTS = 2**22  # rows × features and actions; further rows are not used for trees
MIN_TREE_ROWS = 10_000
MAX_TABULAR_CELLS_PER_ROW = 100
MAX_LINEAR_COEFFICIENTS = 4000  # features × actions; ridge regression serves larger problems


class FittedLearner(NamedTuple):
    policy: LearnedPolicy
    policies: PolicyClass | None  # None if the policy is greedy on a model


class TrainingSet:
    """A shuffled log and its reward model, from which policies of any kind are fitted.

    Args:
        has_bins: whether the model has effects of bins; by default, if they validate better.
    """

    def __init__(self, log: Log, has_bins: bool | None = None) -> None:
        self._regression = (
            select_regression(log) if has_bins is None else BilinearRegression(log, has_bins)
        )
        self.log, self.has_bins = log, self._regression.has_bins
        self._is_untried = np.bincount(log.actions, minlength=log.n_actions) == 0
        self._labels = log.labels if log.has_named_actions else None
        # The encoder's own order of the columns does not depend on the table's.
        self._columns = np.argsort(log.encoding.column_order)

    @cached_property
    def model(self) -> BilinearModel:
        return self._regression.fit_model()

    @cached_property
    def _cross_fitted_model(self) -> CrossFittedRewards:
        return CrossFittedRewards(self.log, self._regression)

    @cached_property
    def _action_values(self) -> FloatArray | None:
        if self.log.candidates is not None:
            return None
        return compute_pessimistic_values(self.log, self._cross_fitted_model.predict)

    def _compute_scores(self, chunk: slice) -> FloatArray:
        log, scores = self.log, self._cross_fitted_model.predict(chunk).copy()
        logged = np.arange(len(scores)), log.actions[chunk]
        propensities = log.probabilities[chunk]
        # The cap never applies to a uniform log, whose weights are the number of actions.
        weights = 1 / propensities.clip(min(len(log) ** -WEIGHT_CAP_EXPONENT, 1 / log.n_actions))
        scores[logged] += weights * (log.rewards[chunk] - scores[logged])
        is_supported = log.get_availability(chunk) & ~self._is_untried
        scores = np.where(is_supported, scores, scores.min(axis=1, keepdims=True))
        return scores if log.weights is None else scores * log.weights[chunk, None]

    def _get_features(self, rows: slice) -> Array:
        contexts = self.log[rows].contexts
        return contexts if contexts.ndim == 1 else contexts.take(self._columns, axis=1)

    def _get_common_arguments(self) -> tuple[list[str] | None, Any, Digests]:
        return self._labels, self._action_values, np.sort(self.log.row_digests)

    def _wrap_rule(self, rule: object, is_binary: Array | None = None) -> LearnedPolicy:
        """Return the policy of a rule over `_get_features`."""
        encoder, order = self.log.encoding.dense_encoder, np.arange(len(self._columns))
        return ClassPolicy(rule, order, encoder, *self._get_common_arguments(), is_binary)

    def fit_constant(self, action: int | None = None) -> FittedLearner:
        """Fit the best policy that ignores the context, or return the one that takes `action`."""
        if self._action_values is None:
            regression = BilinearRegression(self.log, has_bins=True, uses_contexts=False)
            return FittedLearner(self.create_greedy_policy(regression.fit_model()), None)
        policies = ConstantPolicies(self.log.n_actions)
        action = int(self._action_values.argmax()) if action is None else action
        return FittedLearner(self._wrap_rule(policies[action]), policies)

    def fit_greedy(self) -> FittedLearner:
        return FittedLearner(self.create_greedy_policy(), None)

    def create_greedy_policy(self, model: BilinearModel | None = None) -> GreedyPolicy:
        encoding = self.log.encoding
        candidate_encoder = None if self.log.candidates is None else encoding.candidate_encoder
        arguments = model or self.model, candidate_encoder, encoding.sparse_encoder
        return GreedyPolicy(*arguments, *self._get_common_arguments())

    def fit_named_class(self, name: str) -> FittedLearner:
        if name == "trees" and self.log.contexts.ndim == 2:
            return self.fit_rules()
        features = self._get_features(slice(None))
        if name == "tabular":  # it covers the contexts of the rows that are held out too
            features = self.log.encoding.dense_contexts
        policies = create_named_policy_class(name, features, self.log.n_actions)
        return FittedLearner(
            self._wrap_rule(self._run_oracle(policies, self._get_features)), policies
        )

    def fit_class(self, policies: PolicyClass) -> FittedLearner:
        """Fit a class over `log.contexts`, or over the raw contexts if it has its own encoder."""
        encoder, order = policies.feature_encoder, None
        name = "contexts" if encoder is None else "raw_contexts"
        rule = self._run_oracle(policies, lambda rows: getattr(self.log[rows], name))
        if encoder is None:
            encoder, order = self.log.encoding.dense_encoder, self.log.encoding.column_order
        return FittedLearner(
            ClassPolicy(rule, order, encoder, *self._get_common_arguments()), policies
        )

    def _run_oracle(self, policies: PolicyClass, get_contexts: Callable[[slice], Array]) -> object:
        tally = policies.tally()
        for chunk in self.log.iterate_chunks():
            tally.add(get_contexts(chunk), self._compute_scores(chunk))
        return tally.best().policy

    @cached_property
    def _tree_inputs(self) -> tuple[FloatArray, FloatArray, IntArray]:
        """The features of the first rows, their scores, and the actions that those belong to."""
        assert self._action_values is not None
        actions = np.sort(np.argsort(-self._action_values, kind="stable")[:MAX_TREE_ACTIONS])
        actions = actions[~self._is_untried[actions]]
        row_count = max(MAX_TREE_ELEMENTS // (len(self._columns) + len(actions)), MIN_TREE_ROWS)
        chunks = [chunk for chunk in self.log.iterate_chunks() if chunk.start < row_count]
        scores = np.concatenate([self._compute_scores(chunk)[:, actions] for chunk in chunks])
        return self._get_features(slice(row_count)), scores[:row_count], actions

    def fit_rules(self) -> FittedLearner:
        features, scores, actions = self._tree_inputs
        names = [self.log.feature_names[column] for column in self._columns]
        fitter = RuleTreeFitter(features, scores, find_readable_features(self.log, features, names))
        rule = fitter.fit_tree(actions, self.log.n_actions)
        if not rule.is_split.any():
            return self.fit_constant()
        is_binary = ((features == 0) | (features == 1)).all(axis=0)
        return FittedLearner(self._wrap_rule(rule, is_binary), rule.policies)

    def fit_forest(self, imitates_log: bool = False) -> FittedLearner:
        """Fit the scores or, if `imitates_log`, the logging policy's most probable action."""
        features, scores, actions = self._tree_inputs
        if imitates_log:
            scores = 1.0 * (self.log.actions[: len(features), None] == actions)
        forest, encoder = Forest.fit(features, scores, actions), self.log.encoding.dense_encoder
        return FittedLearner(ForestPolicy(forest, encoder, *self._get_common_arguments()), None)


Learner = Callable[[TrainingSet], FittedLearner]


def list_default_learners(log: Log) -> list[Learner]:
    """Return the learners of personalized policies, the simplest first."""
    if log.candidates is not None:
        return [TrainingSet.fit_greedy]
    contexts = log.encoding.dense_contexts
    if contexts.ndim == 1:
        if (int(contexts.max()) + 1) * log.n_actions > MAX_TABULAR_CELLS_PER_ROW * len(log):
            return [TrainingSet.fit_greedy]
        return [lambda training: training.fit_named_class("tabular"), TrainingSet.fit_greedy]
    if contexts.shape[1] == 0:
        return [TrainingSet.fit_greedy]
    learners: list[Learner] = [TrainingSet.fit_rules]
    if contexts.shape[1] * log.n_actions <= MAX_LINEAR_COEFFICIENTS:
        learners.append(lambda training: training.fit_named_class("linear"))
    learners += [TrainingSet.fit_greedy, TrainingSet.fit_forest]
    if not np.allclose(log.probabilities, log.probabilities[0]):
        learners.append(lambda training: training.fit_forest(imitates_log=True))
    return learners


def compute_pessimistic_values(log: Log, predict: Callable[[slice], FloatArray]) -> FloatArray:
    """Return a low estimate of each fixed action's mean reward; -inf if it was never taken.

    It is the self-normalized doubly robust estimate minus its standard error. Rounds that lack
    support count with the lowest reward, and an action with too few rows ranks below all others.
    """
    row_weights = np.ones(len(log)) if log.weights is None else log.weights
    direct, sizes, residuals = np.zeros(log.n_actions), np.zeros(log.n_actions), log.rewards.copy()
    for chunk in log.iterate_chunks():
        predictions, is_available = predict(chunk), log.get_availability(chunk)
        direct += row_weights[chunk] @ (predictions * is_available)
        sizes += row_weights[chunk] @ is_available
        residuals[chunk] -= predictions[np.arange(len(predictions)), log.actions[chunk]]
    weights = compute_weights(row_weights, log.probabilities)
    totals, squares, corrections = (
        np.bincount(log.actions, values, log.n_actions)
        for values in (weights, weights**2, weights * residuals)
    )
    is_tried = totals > 0
    totals, sizes = np.where(is_tried, totals, 1), sizes.clip(1)
    relative_errors = np.sqrt(squares) / totals  # 1 / sqrt(effective sample size)
    values = direct / sizes + corrections / totals - PESSIMISM * residuals.std() * relative_errors
    missing_shares = (1 - totals / sizes * (1 + SUSPECT_WEIGHT_Z_SCORE * relative_errors)).clip(0)
    values -= missing_shares * (values - log.rewards.min()).clip(0)
    values -= np.ptp(log.rewards) * (relative_errors**2 > 1 / MIN_EFFECTIVE_SAMPLE_SIZE)
    return np.where(is_tried, values, -np.inf)
