"""What the estimators of slates and of continuous actions share: cross-fitting and intervals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from cb_agents.algorithms.delegating_agent import DelegatingAgent
from cb_agents.logs.folds import assign_folds
from cb_agents.logs.log import Log
from cb_agents.offline import intervals
from cb_agents.offline.estimators import LOGGING_POLICY
from cb_agents.offline.inference import MODEL_FREE_METHODS
from cb_agents.offline.result import Estimate, join_notes
from cb_agents.offline.reward_models import Regressor, fit_reward_model
from cb_agents.offline.support import SupportReport
from cb_agents.offline.target_policies import list_contexts
from cb_agents.offline.weights import compute_effective_sample_size
from cb_core.arrays import FloatArray, IntArray, iterate_chunks
from cb_core.inputs import Array, Context
from cb_core.validation import format_value

METHODS = "ips", "snips", "dm", "dr"
MIN_EXACT_SAMPLE_SIZE = 200  # effective rows, from which unbiased weights are the default
ESTIMATE, ROBUST = "estimate", "robust"  # the keys of `PolicyTerms.variants` that all policies have

Target = TypeVar("Target")  # what a policy does in each row


class Terms(NamedTuple):
    """An estimate, as the mean of one value for each row.

    Attributes:
        weights, residuals: rows × parts. Their products are the importance-weighted share of
            `values`. A part is a position of a slate, or else the whole decision.
    """

    values: FloatArray
    weights: FloatArray
    residuals: FloatArray

    def subtract(self, baseline: "Terms") -> "Terms":
        return Terms(self.values - baseline.values, self.weights - baseline.weights, self.residuals)


class PolicyTerms(NamedTuple):
    """What a log says about one policy.

    Attributes:
        variants: the interval spans those of all variants, which differ in their bias. ESTIMATE is
            the requested method, and ROBUST replaces a variant that only the other policy has.
        weights: the importance weights, rows × parts.
        reports: the support of each part.
    """

    variants: dict[str, Terms]
    weights: FloatArray
    reports: list[SupportReport]
    note: str = ""

    def get_variant(self, name: str) -> Terms:
        return self.variants.get(name, self.variants[ROBUST])


class VariantEvaluator(ABC, Generic[Target]):
    """Evaluates any number of policies on one shuffled log, with one fit of the reward model."""

    def __init__(self, rounds: Log, method: str) -> None:
        if method not in METHODS:
            raise ValueError(
                f"method must be one of {', '.join(METHODS)} for slates and continuous actions, "
                f"not {format_value(method)}"
            )
        self._rounds, self._method = rounds, method
        self._targets: dict[int, tuple[object, Target]] = {}  # by the id of their policy

    @abstractmethod
    def evaluate(self, policy: object, baseline: object = None) -> Estimate:
        """Return the estimate of `policy`, minus that of `baseline` if there is one."""

    @abstractmethod
    def _apply_policy(self, name: str, policy: object) -> Target: ...

    def get_target(self, policy: object, name: str = "policy") -> Target:
        """Return what `policy` does in each row of the shuffled log. It is applied only once."""
        if id(policy) not in self._targets:
            self._targets[id(policy)] = policy, self._apply_policy(name, policy)
        return self._targets[id(policy)][1]

    def _list_targets(self, policy: object, baseline: object) -> list[Target | None]:
        """Return the target of each policy; None for the logging policy."""
        targets: list[Target | None] = []
        for name, entry in [("policy", policy), ("baseline", baseline)][
            : 1 + (baseline is not None)
        ]:
            if isinstance(entry, str) and entry == LOGGING_POLICY:
                targets.append(None)
            else:
                targets.append(self.get_target(entry, name))
        return targets

    def _compute_mean(self, values: Array) -> FloatArray:
        return np.average(values, axis=0, weights=self._rounds.weights)

    def _normalize_terms(
        self, direct: FloatArray | float, weights: FloatArray, residuals: FloatArray
    ) -> Terms:
        """Return the terms of `direct` plus each part's self-normalized mean residual."""
        mean_weights = self._compute_mean(weights)
        weights = weights / np.where(mean_weights > 0, mean_weights, 1)
        means = self._compute_mean(weights * residuals)
        values = direct + means.sum() + (weights * (residuals - means)).sum(axis=1)
        return Terms(values, weights, residuals - means)

    def _summarize(
        self, policies: list[PolicyTerms], part_range: tuple[float, float], part_count: float
    ) -> Estimate:
        """Return the estimate of the first policy, minus that of the second if there is one.

        Args:
            part_range: the lowest and the highest reward of one part.
            part_count: the mean number of parts in a decision.
        """
        lowest, highest = part_range
        limits = np.array([lowest, highest]) * part_count
        if len(policies) == 2:
            limits -= limits[::-1].copy()
        variants = {}
        for name in dict.fromkeys(name for policy in policies for name in policy.variants):
            terms = [policy.get_variant(name) for policy in policies]
            variants[name] = terms[0] if len(terms) == 1 else terms[0].subtract(terms[1])
        level = self._compute_mean(policies[0].variants[ROBUST].values) / part_count
        residual_limits = np.abs(np.clip(level, lowest, highest) - np.array(part_range))
        ends = [self._compute_interval(terms, residual_limits) for terms in variants.values()]
        low, high = np.min(ends), np.max(ends)
        reports = [report for policy in policies for report in policy.reports]
        missing_mass = sum(report.missing_mass for report in reports if _is_certain(report))
        suspect_mass = sum(report.missing_mass for report in reports) - missing_mass
        value = float(self._compute_mean(variants[ESTIMATE].values))
        if self._method not in MODEL_FREE_METHODS:
            value = float(np.clip(value, *limits))
        is_material = missing_mass * (highest - lowest) > (high - low) / 2
        if is_material or any(report.is_fatal for report in reports):
            value = math.nan
        margin = missing_mass * (highest - lowest) + suspect_mass * variants[ROBUST].residuals.std()
        low, high = np.clip([low - margin, high + margin], *limits)
        if not all(report.has_valid_weights for report in reports):
            low, high = limits
        notes = [report.note for report in reports]
        notes += [] if math.isnan(value) else [policy.note for policy in policies]
        return Estimate(
            value,
            float(np.fmin(low, value)),
            float(np.fmax(high, value)),
            self._method,
            min(compute_effective_sample_size(part) for p in policies for part in p.weights.T),
            float(self._compute_mean(policies[0].weights).sum() / part_count),
            join_notes(notes),
        )

    def _compute_interval(self, terms: Terms, residual_limits: FloatArray) -> FloatArray:
        weights, residuals = terms.weights.ravel(), terms.residuals.ravel()
        sizes = intervals.estimate_residual_sizes(residuals, residual_limits)
        if self._has_binary_rewards():  # either reward can occur, however well the model fits
            sizes = np.maximum(sizes, residual_limits)
        margins = intervals.compute_weighted_margins(
            terms.values, weights, residuals, sizes, self._rounds.clusters, self._rounds.weights
        )
        return self._compute_mean(terms.values) + margins * [-1, 1]

    def _has_binary_rewards(self) -> bool:
        rewards = self._rounds.rewards
        return bool(np.isin(rewards, (rewards.min(), rewards.max())).all())


def _is_certain(report: SupportReport) -> bool:
    return report.is_conclusive or report.is_fatal


def list_agent_contexts(agent: DelegatingAgent, rounds: Log) -> list[Context]:
    """Return each row's context. Where a log has none, it stores the integer 0."""
    takes_integers = getattr(agent.agent, "n_contexts", None) is not None
    if not takes_integers and count_integer_contexts(rounds) == 1:
        return [{}] * len(rounds)
    return list_contexts(rounds)


def count_integer_contexts(rounds: Log) -> int | None:
    """Return the number of contexts if they are integers, and otherwise None."""
    contexts = rounds.raw_contexts
    is_integer = isinstance(contexts, np.ndarray) and contexts.ndim == 1
    return int(contexts.max()) + 1 if is_integer else None


def create_unweighted_terms(values: FloatArray, part_count: int) -> Terms:
    """Return terms whose interval comes from their spread alone."""
    zeros = np.zeros((len(values), part_count))
    return Terms(values, zeros, zeros)


class CrossFittedModel:
    """Predicts the reward of each action in a row by a model that did not see that row's fold.

    Args:
        rounds: the shuffled log on which to predict.
        source_rows: the row of `rounds` that each training example has its context from.
        actions, rewards: of the training examples.
        estimator: a scikit-learn estimator, or None for the default model.
    """

    def __init__(
        self,
        rounds: Log,
        source_rows: IntArray,
        actions: IntArray,
        rewards: FloatArray,
        estimator: Regressor | None,
    ) -> None:
        self._rounds, self._bounds = rounds, (rewards.min(), rewards.max())
        self._folds = assign_folds(rounds.clusters, len(rounds))
        examples = rounds[source_rows].copy_with_decisions(actions, rewards)
        self._models = {}
        for fold in np.unique(self._folds).tolist():
            is_training = self._folds[source_rows] != fold
            training = examples[is_training] if is_training.any() else examples
            self._models[fold] = fit_reward_model(training, estimator)

    def predict(self, actions: IntArray) -> FloatArray:
        """Return the predictions of rows × columns `actions`."""
        predictions = np.empty(actions.shape)
        for rows, table in self._iterate_tables():
            predictions[rows] = np.take_along_axis(table, actions[rows], axis=1)
        return predictions.clip(*self._bounds)

    def _iterate_tables(self) -> Iterator[tuple[IntArray, FloatArray]]:
        rounds = self._rounds
        for fold, model in self._models.items():
            rows = np.flatnonzero(self._folds == fold)
            for chunk in iterate_chunks(len(rows), rounds.n_actions + rounds.dense_feature_count):
                yield rows[chunk], model.predict_log(rounds[rows[chunk]])
