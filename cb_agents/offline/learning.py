"""Learning a policy from a log."""

import math
from typing import Any, NamedTuple

import numpy as np

from cb_agents.logs.log import Log
from cb_agents.offline.estimation import estimate
from cb_agents.offline.estimators import PolicyEvaluator, check_log
from cb_agents.offline.learned_policies import (
    ClassPolicy,
    GreedyPolicy,
    LearnedPolicy,
)
from cb_agents.offline.result import Estimate
from cb_agents.offline.reward_models import BilinearRegression, CrossFittedRewards
from cb_agents.offline.target_policies import adapt_policy
from cb_agents.policies.base import PolicyClass, adapt_policy_class
from cb_agents.policies.constant import ConstantPolicies
from cb_agents.policies.linear import LinearPolicies
from cb_agents.policies.named import create_named_policy_class
from cb_agents.policies.stump import StumpPolicies
from cb_agents.policies.tabular import TabularPolicies
from cb_agents.policies.tree import TreePolicies
from cb_core.arrays import FloatArray, IntArray, iterate_chunks
from cb_core.validation import format_value, validate_integer, validate_number_in_range

SPLIT_SEED_OFFSET = 1  # keeps the holdout split independent of the cross-fitting folds
MAX_SELECTION_ROWS = 60_000  # on which the default class is selected
SELECTION_TRAINING_SHARE = 2 / 3
SELECTION_TREE_DEPTH = 6
SELECTION_TOLERANCE = 1.0  # standard errors by which a simpler class may trail the best one
MAX_TABULAR_CELLS_PER_ROW = 100
MAX_LINEAR_COEFFICIENTS = 20_000  # features × actions; ridge regression serves larger problems
WEIGHT_CAP_EXPONENT = 1 / 4  # training weights stop at rows^exponent: little bias, less variance


class LearnedResult(NamedTuple):
    policy: LearnedPolicy
    estimate: Estimate  # on the holdout rows
    policies: PolicyClass | None  # None if the policy is greedy on a reward model


def learn_policy(
    log: Log, policies: Any = None, holdout: float = 0.5, method: str = "dr", seed: int = 0
) -> LearnedResult:
    """Fit a policy on a random part of a log, and evaluate it on the rest.

    Args:
        policies: a policy class over `log.contexts`, or the name of a built-in one; its oracle
            receives doubly robust rewards. By default, validation selects among the built-in
            classes and the greedy policy of a ridge regression, which also serves candidates.
        holdout: the share of the rows that is kept for the estimate.
        method: the estimator of the holdout estimate.
        seed: determines the split.

    >>> log = Log([0, 0, 1, 1] * 50, [0, 1] * 100, [1, 0, 0, 1] * 50, [0.5] * 200, n_actions=2)
    >>> learn_policy(log).policy
    actions [0 1] by context
    """
    check_log(log, method)
    holdout_count = round(validate_number_in_range("holdout", holdout, 0, 1) * len(log))
    if not 0 < holdout_count < len(log) - 1:
        raise ValueError(
            f"holdout={holdout} of {len(log):,} rows must leave at least 1 row for the estimate "
            "and 2 for training"
        )
    if log.candidates is not None and policies is not None:
        raise ValueError(
            f"policies must be None for a log with candidates, not {format_value(policies)}"
        )
    if log.probabilities is None:
        log = log.copy_with_estimated_probabilities()
    order = log.compute_shuffled_order(validate_integer("seed", seed) + SPLIT_SEED_OFFSET)
    training = log[order[holdout_count:]]
    learner = _create_learner(policies, training, log)
    policy = learner.fit_policy(_TrainingSet(training))
    return LearnedResult(
        policy, estimate(policy, log[order[:holdout_count]], method), learner.policies
    )


class _TrainingSet:
    """A shuffled log, with doubly robust estimates of every action's reward in each row."""

    def __init__(self, log: Log) -> None:
        self.log, self._model = log, CrossFittedRewards(log)
        self.chunks = list(iterate_chunks(len(log), log.n_actions + log.dense_feature_count))
        self._is_untried = np.bincount(log.actions, minlength=log.n_actions) == 0

    def compute_scores(self, chunk: slice) -> FloatArray:
        log, scores = self.log, self._model.predict(chunk).copy()
        logged = np.arange(len(scores)), log.actions[chunk]
        weights = 1 / log.probabilities[chunk].clip(len(log) ** -WEIGHT_CAP_EXPONENT)
        scores[logged] += weights * (log.rewards[chunk] - scores[logged])
        is_supported = log.get_availability(chunk) & ~self._is_untried
        return np.where(is_supported, scores, scores.min(axis=1, keepdims=True))

    def compute_action_values(self) -> FloatArray:
        """Return each action's mean score where it is available; -inf if it was never taken."""
        sums, counts = np.zeros((2, self.log.n_actions))
        for chunk in self.chunks:
            is_available = self.log.get_availability(chunk)
            sums += (self.compute_scores(chunk) * is_available).sum(axis=0)
            counts += is_available.sum(axis=0)
        return np.where(self._is_untried, -np.inf, sums / counts.clip(1))

    def score_policy(self, policy: LearnedPolicy) -> FloatArray:
        """Return the policy's expected score in each row."""
        target = adapt_policy("policy", policy, self.log)
        return np.concatenate(
            [
                (target(self.log[chunk]) * self.compute_scores(chunk)).sum(axis=1)
                for chunk in self.chunks
            ]
        )


class _Learner(NamedTuple):
    """A policy class and the columns of `log.contexts` that it reads; None for ridge regression."""

    policies: PolicyClass | None
    columns: IntArray | None = None

    def fit_policy(self, training: _TrainingSet) -> LearnedPolicy:
        log, encoding = training.log, training.log.encoding
        labels = log.labels if log.has_named_actions else None
        values = training.compute_action_values() if log.candidates is None else None
        digests = np.sort(log.row_digests)
        if self.policies is None or values is None:
            model = BilinearRegression(log).fit_model()
            candidate_encoder = None if log.candidates is None else encoding.candidate_encoder
            return GreedyPolicy(
                model, candidate_encoder, encoding.sparse_encoder, labels, values, digests
            )
        tally = self.policies.tally()
        own_encoder = self.policies.feature_encoder  # if so, the class reads raw contexts
        for chunk in training.chunks:
            rows = log[chunk]
            contexts = rows.raw_contexts if own_encoder else _select_columns(rows, self.columns)
            tally.add(contexts, training.compute_scores(chunk))
        rule = tally.best().policy
        if own_encoder is not None:
            return ClassPolicy(rule, None, own_encoder, labels, values, digests)
        order = (
            encoding.column_order if self.columns is None else encoding.column_order[self.columns]
        )
        return ClassPolicy(rule, order, encoding.dense_encoder, labels, values, digests)


def _select_columns(log: Log, columns: IntArray | None) -> Any:
    return log.contexts if columns is None else log.contexts.take(columns, axis=1)


def _create_learner(policies: Any, training: Log, log: Log) -> _Learner:
    if log.candidates is not None:
        return _Learner(None)
    if policies is not None and not isinstance(policies, str):
        policies = adapt_policy_class("policies", policies)
        if policies.n_actions != log.n_actions:
            raise ValueError(
                f"policies has {policies.n_actions} actions, but the log has {log.n_actions}"
            )
        return _Learner(policies)
    sample = training[:MAX_SELECTION_ROWS]
    # The encoder's own order of the columns does not depend on the table's.
    is_integer = log.encoding.dense_encoder is None
    columns = None if is_integer else np.argsort(log.encoding.column_order)
    contexts = log.contexts if is_integer else _select_columns(sample, columns)
    if policies is not None:
        return _Learner(create_named_policy_class(policies, contexts, log.n_actions), columns)
    classes = _create_default_classes(contexts, log.n_actions)
    return _select_learner(
        [*(_Learner(entry, columns) for entry in classes), _Learner(None)], sample
    )


def _create_default_classes(contexts: Any, action_count: int) -> list[PolicyClass]:
    """Return the classes to validate, the simplest first."""
    classes: list[PolicyClass] = [ConstantPolicies(action_count)]
    if contexts.ndim == 1:
        context_count = int(contexts.max()) + 1
        if context_count * action_count <= MAX_TABULAR_CELLS_PER_ROW * len(contexts):
            classes.append(TabularPolicies(context_count, action_count))
    elif contexts.shape[1] > 0:
        classes.append(StumpPolicies.from_contexts(contexts, action_count))
        classes.append(TreePolicies.from_contexts(contexts, action_count, SELECTION_TREE_DEPTH))
        if contexts.shape[1] * action_count <= MAX_LINEAR_COEFFICIENTS:
            classes.append(LinearPolicies(contexts.shape[1], action_count))
    return classes


def _select_learner(learners: list[_Learner], sample: Log) -> _Learner:
    """Of the learners whose validation score is close to the best, return the first with support.

    Without support, a score is only the reward model's extrapolation.
    """
    split = int(SELECTION_TRAINING_SHARE * len(sample))
    training, validation = _TrainingSet(sample[:split]), _TrainingSet(sample[split:])
    policies = [learner.fit_policy(training) for learner in learners]
    scores = np.array([validation.score_policy(policy) for policy in policies])
    deficits = scores[scores.sum(axis=1).argmax()] - scores
    errors = deficits.std(axis=1) / math.sqrt(len(validation.log))
    close = np.flatnonzero(deficits.mean(axis=1) <= SELECTION_TOLERANCE * errors)
    estimator = PolicyEvaluator(validation.log, "snips")
    supported = (index for index in close if estimator.evaluate(policies[index]).reliable)
    return learners[next(supported, close[0])]
