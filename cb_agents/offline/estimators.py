"""Off-policy evaluation by importance weighting and reward models (Dudík, Langford, Li, 2011)."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.logs.log import Log
from cb_agents.logs.raw_rows import take_rows
from cb_agents.offline import confidence_sequences, intervals, target_policies
from cb_agents.offline.grouping import Grouping
from cb_agents.offline.inference import MODEL_FREE_METHODS, Inference, subtract_baseline
from cb_agents.offline.result import Estimate, join_notes, validate_reward_range
from cb_agents.offline.reward_models import CrossFittedRewards, Regressor
from cb_agents.offline.support import PolicyMass, SupportChecker, SupportReport, sum_mass
from cb_agents.offline.tallies import PolicySums, Tally
from cb_agents.offline.target_policies import AnyPolicy
from cb_agents.offline.weights import (
    compute_effective_sample_size,
    compute_weights,
    select_shrinkage,
    shrink_weights,
)
from cb_agents.policies.policy import convert_to_distributions
from cb_core.arrays import BoolArray, FloatArray
from cb_core.validation import format_value

METHODS = "ips", "snips", "dm", "dr", "dr-shrinkage"
LOGGING_POLICY = "logged"
MIN_SEGMENT_SIZE = 20  # effective rows, and clusters
MAX_CACHED_ELEMENTS = 2**20  # of policies' distributions
MASS_TOLERANCE = 1e-9  # a smaller probability on unavailable actions is rounding error
ESTIMATED_PROPENSITY_NOTE = (
    "propensities are estimated, which assumes that the contexts hold all that the logging "
    "policy used"
)

# The distributions of a policy on some rows of a log.
Distributions = Callable[[Log, slice], FloatArray]


def check_log(log: Log, method: str) -> None:
    if hasattr(log, "rounds"):
        raise TypeError(f"log must have single actions, but it is a {log!r}")
    if not isinstance(log, Log):
        raise TypeError(f"log must be a Log, not {format_value(log)}; read_log reads a file")
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if log.probabilities is None and method != "dm":
        raise ValueError(
            f"method {method!r} needs propensities, but the log has no 'probability' column; set "
            'probability to the column\'s name, to "uniform" for a randomized experiment or to '
            '"estimate", or use method "dm"'
        )


class PolicyColumns(NamedTuple):
    """What one policy does in each row."""

    weights: FloatArray
    direct: FloatArray  # the model's prediction of its reward on the available actions
    unavailable: FloatArray  # its probability on actions that the row does not have
    mass: PolicyMass | None  # what needs support; None for the logging policy


class Batch:
    """Rows of a log with the reward model's predictions, on which policies are applied."""

    def __init__(self, log: Log, model: CrossFittedRewards | None, is_streamed: bool) -> None:
        self.log, self._model = log, model
        self.grouping = Grouping.create(len(log), log.clusters, log.weights, is_streamed)
        self.sizes = self.grouping.sum_rows(np.ones(len(log)))
        self.reward_sums = self.grouping.sum_rows(log.rewards)
        self.residuals = log.rewards - (0.0 if model is None else model.predict_logged())
        self._last_targets: list[Distributions] = []
        self._last_columns: list[PolicyColumns] = []
        self._tables: dict[tuple[Distributions, int], FloatArray] = {}

    def _get_table(self, function: Distributions, chunk: slice) -> FloatArray:
        """Return a policy's distributions. It is often compared with several baselines in turn."""
        if (key := (function, chunk.start)) not in self._tables:
            while sum(table.size for table in self._tables.values()) > MAX_CACHED_ELEMENTS:
                del self._tables[next(iter(self._tables))]
            self._tables[key] = function(self.log, chunk)
        return self._tables[key]

    def apply_policies(
        self, functions: list[Distributions | None], support: SupportChecker
    ) -> list[PolicyColumns]:
        """Return the columns of a policy, or of it and its baseline; None is the logging policy."""
        targets = [function for function in functions if function is not None]
        if targets != self._last_targets:  # a policy's value and its lift over the log share these
            self._last_targets, self._last_columns = targets, self._apply_targets(targets, support)
        ones, remaining = np.ones(len(self.log)), iter(self._last_columns)
        logged = PolicyColumns(ones, self.log.rewards - self.residuals, 0 * ones, None)
        return [logged if function is None else next(remaining) for function in functions]

    def _apply_targets(
        self, functions: list[Distributions], support: SupportChecker
    ) -> list[PolicyColumns]:
        log = self.log
        masses = [support.allocate_mass(log) for _ in functions]
        columns = [PolicyColumns._make([*np.zeros((3, len(log))), mass]) for mass in masses]
        for chunk in log.iterate_chunks():
            is_available = log.get_availability(chunk)
            tables = [self._get_table(function, chunk) * is_available for function in functions]
            # Two policies need no support where they agree.
            shared = np.minimum(*tables) if len(tables) == 2 else 0.0
            for table, entry, mass in zip(tables, columns, masses, strict=True):
                logged = table[np.arange(len(table)), log.actions[chunk]]
                entry.weights[chunk] = compute_weights(logged, log.probabilities[chunk])
                entry.unavailable[chunk] = 1 - np.einsum("ij->i", table)
                if self._model is not None:
                    entry.direct[chunk] = np.einsum("ij,ij->i", table, self._model.predict(chunk))
                mass.record_rows(log, chunk, table - shared)
        return columns


class Comparison:
    """A policy, or a policy and its baseline, whose sums grow with each batch."""

    def __init__(self, policies: list[AnyPolicy], functions: list[Distributions | None]) -> None:
        self.policies, self.functions = policies, functions
        self.tally: Tally | None = None
        # These are set from the first batch.
        self.shrinkages = [np.inf] * len(policies)
        self.gaps: list[SupportReport] = []
        self.level = 0.0
        self.residual_sizes = np.zeros(2)


class PolicyEvaluator:
    """Evaluates any number of policies on one log, with one fit of the reward model.

    Args:
        log: the rows that models are fitted on.
        method, model, anytime, reward_range: as in `estimate`.
        is_streamed: whether `log` is a random sample, and `add_rows` supplies the other rows.
    """

    def __init__(
        self,
        log: Log,
        method: str = "dr",
        model: Regressor | None = None,
        anytime: bool = False,
        reward_range: ArrayLike | None = None,
        is_streamed: bool = False,
    ) -> None:
        check_log(log, method)
        if log.probabilities is None:
            log = log.copy_with_estimated_probabilities()
        if anytime and log.has_estimated_probabilities:
            raise ValueError("anytime=True needs the true propensities, not estimated ones")
        self._method, self._anytime, self._is_streamed = method, anytime, is_streamed
        self._reward_range = validate_reward_range(reward_range, log.rewards, anytime)
        self._given_reward_range = reward_range
        self._original_log, self._log = log, log[log.compute_shuffled_order()]
        self._support = SupportChecker(self._log)
        self._model = None if method in MODEL_FREE_METHODS else CrossFittedRewards(self._log, model)
        self._batch = Batch(self._log, self._model, is_streamed)
        self._mean_reward = float(np.average(log.rewards, weights=log.weights))
        self._has_binary_rewards = bool(np.isin(log.rewards, self._reward_range).all())
        self._tails = intervals.ResidualTails.fit(
            self._get_residuals(self._batch, self._mean_reward)
        )
        self._functions: dict[int, tuple[AnyPolicy, Distributions]] = {}  # by the policy's address

    def evaluate(self, policy: AnyPolicy, baseline: AnyPolicy | None = None) -> Estimate:
        """Return the estimate of `policy`, minus that of `baseline` if there is one."""
        return self.finish_comparison(self.start_comparison(policy, baseline))

    def start_comparison(self, policy: AnyPolicy, baseline: AnyPolicy | None = None) -> Comparison:
        """Apply the policies to the log, and search it for gaps in their support."""
        policies = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
        comparison = Comparison(list(policies.values()), list(self._adapt_policies(policies)))
        batch, (lowest, highest) = self._batch, self._reward_range
        columns = batch.apply_policies(comparison.functions, self._support)
        comparison.gaps = [self._support.find_gaps(entry.mass) for entry in columns]
        if self._method == "dr-shrinkage":
            comparison.shrinkages = [
                select_shrinkage(entry.weights, self._get_direct(entry), batch.residuals)
                for entry in columns
            ]
        comparison.level = level = float(np.clip(self._estimate_level(columns[0]), lowest, highest))
        limits = np.array([level - lowest, highest - level])
        sizes = intervals.estimate_residual_sizes(self._get_residuals(batch, level), limits)
        # Either binary reward can occur, however well the model fits.
        comparison.residual_sizes = np.maximum(sizes, limits) if self._has_binary_rewards else sizes
        self._add_batch(comparison, batch, columns)
        return comparison

    def add_rows(self, comparisons: Sequence[Comparison], log: Log) -> None:
        """Add rows that are not in the sample, and that use its encoders, to `comparisons`."""
        rewards = np.append(log.rewards, self._reward_range)
        self._reward_range = validate_reward_range(self._given_reward_range, rewards, self._anytime)
        batch = Batch(log, self._model and self._model.copy_for_rows(log), self._is_streamed)
        for comparison in comparisons:
            columns = batch.apply_policies(comparison.functions, self._support)
            self._add_batch(comparison, batch, columns)

    def finish_comparison(self, comparison: Comparison) -> Estimate:
        """Return the estimate from all rows that were added."""
        tally = comparison.tally
        assert tally is not None
        reports = [
            None if function is None else self._check_support(policy, sums, tally.sizes, gaps)
            for policy, function, sums, gaps in zip(
                comparison.policies,
                comparison.functions,
                tally.policies,
                comparison.gaps,
                strict=True,
            )
        ]
        inference = Inference(tally, reports, self._method, self._reward_range)
        result = inference.compute_estimate(
            comparison.level, comparison.residual_sizes, self._tails
        )
        if self._log.has_estimated_probabilities:
            return result._replace(note=join_notes([result.note, ESTIMATED_PROPENSITY_NOTE]))
        return result

    def estimate_segments(
        self, policy: AnyPolicy, baseline: AnyPolicy, segments: Sequence[BoolArray]
    ) -> list[Estimate | None]:
        """Return the lift in each of some sets of rows of `shuffled_log`; None if one is too small.

        Support is not checked again.
        """
        functions = list(self._adapt_policies({"policy": policy, "baseline": baseline}))
        columns, log = self._batch.apply_policies(functions, self._support), self._log
        level = self._mean_reward if self._model is None else 0.0
        residuals, weights = (
            self._batch.residuals - level,
            subtract_baseline([c.weights for c in columns]),
        )
        terms = subtract_baseline([self._get_direct(c) for c in columns]) + weights * residuals
        limits = np.abs(np.subtract(self._reward_range, self._mean_reward))
        sizes = intervals.estimate_residual_sizes(residuals, limits)
        results: list[Estimate | None] = []
        for rows in map(np.flatnonzero, segments):
            size = min(compute_effective_sample_size(entry.weights[rows]) for entry in columns)
            clusters, row_weights = take_rows(log.clusters, rows), take_rows(log.weights, rows)
            if min(size, math.inf if clusters is None else len(set(clusters))) < MIN_SEGMENT_SIZE:
                results.append(None)
                continue
            down, up = intervals.compute_weighted_margins(
                terms[rows], weights[rows], residuals[rows], sizes, clusters, row_weights
            )
            value = float(np.average(terms[rows], weights=row_weights))
            mean_weight = float(columns[0].weights[rows].mean())
            results.append(
                Estimate(value, value - down, value + up, self._method, size, mean_weight)
            )
        return results

    @property
    def shuffled_log(self) -> Log:
        return self._log

    def _adapt_policies(self, policies: dict[str, AnyPolicy]) -> Iterator[Distributions | None]:
        log = self._original_log
        arrays = {
            name: target_policies.validate_per_row_array(name, policy, log)
            for name, policy in policies.items()
            if target_policies.is_per_row_array(policy)
        }
        if arrays:  # equal rows of the log are ordered by their entries
            projection = np.sqrt(np.arange(log.n_actions))
            keys = [array if array.ndim == 1 else array @ projection for array in arrays.values()]
            order = log.compute_shuffled_order(0, *reversed(keys))

        def adapt_policy(name: str, policy: AnyPolicy) -> Distributions | None:
            if name in arrays:
                array = arrays[name]
                return lambda _, chunk: convert_to_distributions(array[order[chunk]], log.n_actions)
            is_logged = isinstance(policy, str) and policy == LOGGING_POLICY
            if is_logged and (name == "baseline" or policy not in log.labels):
                return None
            if id(policy) not in self._functions:
                target = target_policies.adapt_policy(name, policy, log)
                self._functions[id(policy)] = policy, lambda rows, chunk: target(rows[chunk])
            return self._functions[id(policy)][1]

        return map(adapt_policy, policies, policies.values())

    def _get_direct(self, columns: PolicyColumns) -> FloatArray:
        return columns.direct + columns.unavailable * self._mean_reward

    def _get_residuals(self, batch: Batch, level: float) -> FloatArray:
        return batch.residuals - level if self._model is None else batch.residuals

    def _estimate_level(self, columns: PolicyColumns) -> float:
        """Return the policy's value on the sample, from which rewards can differ up and down."""
        log = self._log
        if self._model is not None:
            terms = self._get_direct(columns) + columns.weights * self._batch.residuals
            return float(np.average(terms, weights=log.weights))
        weights = self._batch.grouping.weight_rows(columns.weights)
        return float(np.average(log.rewards, weights=weights if weights.any() else log.weights))

    def _add_batch(
        self, comparison: Comparison, batch: Batch, columns: list[PolicyColumns]
    ) -> None:
        grouping, (lowest, highest) = batch.grouping, self._reward_range
        weights = [entry.weights for entry in columns]
        outcomes = []
        if self._anytime:
            scaled_rewards = (batch.log.rewards - lowest) / (highest - lowest)
            outcomes = [
                (
                    confidence_sequences.Histogram.create(side, batch.log.weights),
                    grouping.sum_rows(side),
                )
                for side in confidence_sequences.compute_outcomes(scaled_rewards, *weights)
            ]
        tally = Tally(
            batch.sizes,
            batch.reward_sums,
            [
                self._sum_columns(batch, *pair)
                for pair in zip(columns, comparison.shrinkages, strict=True)
            ],
            intervals.WeightMoments.measure(
                subtract_baseline(weights),
                self._get_residuals(batch, comparison.level),
                grouping.row_weights,
            ),
            outcomes,
        )
        comparison.tally = tally if comparison.tally is None else comparison.tally.merge(tally)

    def _sum_columns(self, batch: Batch, columns: PolicyColumns, shrinkage: float) -> PolicySums:
        grouping, weights = batch.grouping, columns.weights
        shrunk_residuals = weighted_residuals = grouping.sum_rows(weights * batch.residuals)
        if shrinkage < np.inf:
            shrunk_residuals = grouping.sum_rows(
                shrink_weights(weights, shrinkage) * batch.residuals
            )
        return PolicySums(
            grouping.sum_rows(weights),
            grouping.sum_rows(weights * batch.log.rewards),
            grouping.sum_rows(self._get_direct(columns)),
            weighted_residuals,
            shrunk_residuals,
            float(np.square(grouping.weight_rows(weights)).sum()),
            float(grouping.weight_rows(columns.unavailable).sum()),
            sum_mass(columns.mass, grouping),
        )

    def _check_support(
        self, policy: AnyPolicy, sums: PolicySums, sizes: FloatArray, gaps: SupportReport
    ) -> SupportReport:
        report = self._support.check_sums(sums.mass, sizes, gaps)
        unavailable_share = sums.unavailable_mass / sizes.sum()
        if unavailable_share <= MASS_TOLERANCE:
            return report
        labels = target_policies.find_absent_labels(policy, self._log)
        note = f"{unavailable_share:.1%} of the policy's decisions go to actions that " + (
            f"the log does not have, {format_value(labels)}" if labels else "were not available"
        )
        return report._replace(
            note=join_notes([note, report.note]),
            missing_mass=report.missing_mass + unavailable_share,
            is_conclusive=True,
        )
