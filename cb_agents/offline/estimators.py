"""Off-policy evaluation by importance weighting and reward models (Dudík, Langford, Li, 2011)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cb_agents.logs.log import Log
from cb_agents.offline import intervals, target_policies
from cb_agents.offline.confidence_sequences import compute_anytime_interval
from cb_agents.offline.reward_models import CrossFittedRewards
from cb_agents.offline.support import PolicyMass, SupportChecker, SupportReport
from cb_agents.offline.weights import compute_effective_sample_size, compute_weights, shrink_weights
from cb_agents.policies.policy import convert_to_distributions
from cb_core.arrays import FloatArray, iterate_chunks
from cb_core.validation import format_value, validate_finite_array

METHODS = "ips", "snips", "dm", "dr", "dr-shrinkage"
MODEL_FREE_METHODS = "ips", "snips"
LOGGING_POLICY = "logged"
MASS_TOLERANCE = 1e-9  # a smaller probability on unavailable actions is rounding error
DIRECT_METHOD_NOTE = 'the interval also spans that of "dr", which allows for the model\'s bias'
ESTIMATED_PROPENSITY_NOTE = (
    "propensities are estimated, which assumes that the contexts hold all that the logging "
    "policy used"
)


class Estimate(NamedTuple):
    """A policy's mean reward per round, or its lift over a baseline, with a 95% interval.

    If the log does not support an estimate, `value` is NaN, `reliable` is False, the interval
    allows for any reward in the unsupported rounds, and `note` gives the reason.
    """

    value: float
    low: float
    high: float
    method: str
    effective_sample_size: float
    mean_weight: float
    note: str = ""

    @property
    def reliable(self) -> bool:
        return not math.isnan(self.value)

    def __repr__(self) -> str:
        value = f"{self.value:.4g}" if self.reliable else "no estimate"
        note = f"; {self.note}" if self.note else ""
        return (
            f"{value}, from {self.low:.4g} to {self.high:.4g} ({self.method}, effective sample "
            f"size {self.effective_sample_size:,.0f}){note}"
        )


def estimate(
    policy: Any,
    log: Log,
    method: str = "dr",
    model: Any = None,
    *,
    baseline: Any = None,
    anytime: bool = False,
    reward_range: tuple[float, float] | None = None,
) -> Estimate:
    """Estimate a policy's mean reward per round on the contexts of a log.

    Rows on which the policy or the baseline was fitted or warm-started are left out.

    Args:
        policy: an action's label or index; a callable that returns one, or a distribution; an
            agent, which does not learn; a learned policy; an array with an action or a
            distribution for each row; or "logged", the logging policy.
        method: "ips", "snips" (self-normalized), "dm" (direct method), "dr" (doubly robust) or
            "dr-shrinkage".
        model: a scikit-learn estimator of the reward; by default, ridge regression.
        baseline: a second policy, in any of those forms. The result is then the paired difference.
        anytime: whether the interval must stay valid under repeated checks of a growing log.
        reward_range: the lowest and highest possible reward. By default (0, 1) if that contains
            all logged rewards, and otherwise their range.

    >>> log = Log(None, ["old", "new"] * 200, [0, 1, 0, 0] * 100, "uniform")
    >>> estimate("new", log, method="ips", baseline="logged").value
    0.25
    """
    check_log(log, method)
    is_training_row = target_policies.find_training_rows(policy, log)
    is_training_row |= target_policies.find_training_rows(baseline, log)
    if not is_training_row.any():
        return Estimator(log, method, model, anytime, reward_range).evaluate(policy, baseline)
    note = f"{is_training_row.sum():,} of {len(log):,} rows overlap with the policy's training rows"
    lowest, highest = reward_range = _validate_reward_range(reward_range, log, anytime)
    if is_training_row.all():
        bounds = (lowest, highest) if baseline is None else (lowest - highest, highest - lowest)
        return Estimate(math.nan, *bounds, method, 0.0, math.nan, f"{note}; use another log")
    policy, baseline = (
        np.asarray(entry)[~is_training_row] if _has_row_count(entry, len(log)) else entry
        for entry in (policy, baseline)
    )
    estimator = Estimator(log[~is_training_row], method, model, anytime, reward_range)
    result = estimator.evaluate(policy, baseline)
    return result._replace(note=_join_notes([f"{note} and were left out", result.note]))


def check_log(log: Log, method: str) -> None:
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


class _PolicyColumns(NamedTuple):
    """What one policy does in each row of the shuffled log."""

    weights: FloatArray
    direct: FloatArray  # the model's prediction of its reward on the available actions
    unavailable: FloatArray  # its probability on actions that the row does not have
    mass: PolicyMass | None  # what needs support; None for the logging policy


class Estimator:
    """Evaluates any number of policies on one log, with one fit of the reward model."""

    def __init__(
        self,
        log: Log,
        method: str = "dr",
        model: Any = None,
        anytime: bool = False,
        reward_range: tuple[float, float] | None = None,
    ) -> None:
        check_log(log, method)
        if log.probabilities is None:
            log = log.copy_with_estimated_probabilities()
        if anytime and log.has_estimated_probabilities:
            raise ValueError("anytime=True needs the true propensities, not estimated ones")
        self._method, self._anytime = method, anytime
        self._reward_range = _validate_reward_range(reward_range, log, anytime)
        self._original_log, self._log = log, log[log.compute_shuffled_order()]
        self._chunks = list(iterate_chunks(len(log), log.n_actions + log.dense_feature_count))
        self._support = SupportChecker(self._log)
        self._model = None if method in MODEL_FREE_METHODS else CrossFittedRewards(self._log, model)
        self._has_binary_rewards = bool(np.isin(log.rewards, self._reward_range).all())
        self._residuals = self._log.rewards.copy()
        if self._model is not None:
            for chunk in self._chunks:
                self._residuals[chunk] -= self._select_logged(self._model.predict(chunk), chunk)

    def evaluate(self, policy: Any, baseline: Any = None) -> Estimate:
        """Return the estimate of `policy`, minus that of `baseline` if there is one."""
        policies = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
        columns = self._compute_columns(self._adapt_policies(policies))
        reports = [
            self._check_support(entry, entry_columns)
            for entry, entry_columns in zip(policies.values(), columns, strict=True)
        ]
        notes = [report.note for report in reports]
        value, low, high = self._compute_interval(columns, reports)
        if math.isnan(value):
            low, high = self._compute_worst_case_interval(columns, reports)
        elif self._method == "dm" and any(entry.mass is not None for entry in columns):
            notes.append(DIRECT_METHOD_NOTE)
        if self._anytime and all(report.has_valid_weights for report in reports):
            low, high = self._compute_anytime_interval(columns)
        if self._log.has_estimated_probabilities:
            notes.append(ESTIMATED_PROPENSITY_NOTE)
        size = min(compute_effective_sample_size(entry.weights) for entry in columns)
        mean_weight = float(columns[0].weights.mean())
        return Estimate(
            value, float(low), float(high), self._method, size, mean_weight, _join_notes(notes)
        )

    def _select_logged(self, table: FloatArray, chunk: slice) -> FloatArray:
        return table[np.arange(len(table)), self._log.actions[chunk]]

    def _adapt_policies(
        self, policies: dict[str, Any]
    ) -> list[Callable[[slice], FloatArray] | None]:
        """Return for each policy a function from a chunk to distributions; None if "logged"."""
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

        def adapt_policy(name: str, policy: Any) -> Callable[[slice], FloatArray] | None:
            if name in arrays:
                array = arrays[name]
                return lambda chunk: convert_to_distributions(array[order[chunk]], log.n_actions)
            is_logged = isinstance(policy, str) and policy == LOGGING_POLICY
            if is_logged and (name == "baseline" or policy not in log.labels):
                return None
            target = target_policies.adapt_policy(name, policy, log)
            return lambda chunk: target(self._log[chunk])

        return [adapt_policy(name, policy) for name, policy in policies.items()]

    def _compute_columns(
        self, functions: list[Callable[[slice], FloatArray] | None]
    ) -> list[_PolicyColumns]:
        """Apply the policies, one chunk at a time."""
        log, count = self._log, len(self._log)
        ones = np.ones(count)
        columns = [
            _PolicyColumns(ones, log.rewards - self._residuals, 0 * ones, None)
            if function is None
            else _PolicyColumns(0 * ones, 0 * ones, 0 * ones, self._support.allocate_mass())
            for function in functions
        ]
        targets = [pair for pair in zip(functions, columns, strict=True) if pair[0] is not None]
        for chunk in self._chunks:
            is_available = log.get_availability(chunk)
            tables = [function(chunk) * is_available for function, _ in targets if function]
            # Two policies need no support where they agree.
            shared = np.minimum(*tables) if len(tables) == 2 else 0.0
            for table, (_, entry) in zip(tables, targets, strict=True):
                logged = self._select_logged(table, chunk)
                entry.weights[chunk] = compute_weights(logged, log.probabilities[chunk])
                entry.unavailable[chunk] = 1 - table.sum(axis=1)
                if self._model is not None:
                    entry.direct[chunk] = (table * self._model.predict(chunk)).sum(axis=1)
                if entry.mass is not None:
                    self._support.record_mass(entry.mass, chunk, table - shared)
        return columns

    def _check_support(self, policy: Any, columns: _PolicyColumns) -> SupportReport:
        if columns.mass is None:
            return SupportReport()
        report = self._support.check_policy(columns.mass)
        unavailable_mass = float(columns.unavailable.mean())
        if unavailable_mass <= MASS_TOLERANCE:
            return report
        labels = target_policies.find_absent_labels(policy, self._log)
        note = f"{unavailable_mass:.1%} of the policy's decisions go to actions that " + (
            f"the log does not have, {format_value(labels)}" if labels else "were not available"
        )
        return report._replace(
            note=_join_notes([note, report.note]),
            missing_mass=report.missing_mass + unavailable_mass,
            is_conclusive=True,
        )

    def _compute_terms(self, columns: _PolicyColumns, method: str) -> FloatArray:
        """Return the terms whose mean is the estimate, and whose spread is its sampling error."""
        rewards, weights = self._log.rewards, columns.weights
        if columns.mass is None:
            return rewards
        if method == "snips":
            return self._compute_self_normalized_terms(weights)
        direct = columns.direct + columns.unavailable * rewards.mean()
        if method == "dm":
            return direct
        if method == "dr-shrinkage":
            weights = shrink_weights(weights, direct, self._residuals)
        return direct + weights * self._residuals

    def _compute_self_normalized_terms(self, weights: FloatArray) -> FloatArray:
        rewards = self._log.rewards
        if not weights.any():
            return np.full(len(rewards), rewards.mean())
        value = weights @ rewards / weights.sum()
        return value + weights * (rewards - value) / weights.mean()

    def _compute_interval(
        self, columns: list[_PolicyColumns], reports: list[SupportReport]
    ) -> tuple[float, float, float]:
        """Return the estimate and its interval; NaN if the missing support is material."""
        if any(report.is_fatal for report in reports):
            return math.nan, math.nan, math.nan
        lowest, highest = self._reward_range
        # The other methods' own terms miss their bias, or the absence of rows with large weights.
        interval_method = "snips" if self._model is None else "dr"
        policy_terms = [self._compute_terms(entry, interval_method) for entry in columns]
        terms = _subtract(policy_terms)
        level = float(np.clip(policy_terms[0].mean(), lowest, highest))
        limits = np.array([level - lowest, highest - level])
        residuals = self._log.rewards - level if self._model is None else self._residuals
        sizes = intervals.estimate_residual_sizes(residuals, limits)
        if self._has_binary_rewards:  # either reward can occur, however well the model fits
            sizes = np.maximum(sizes, limits)
        weights = _subtract([entry.weights for entry in columns])
        margins = intervals.compute_weighted_margins(terms, weights, residuals, sizes)
        half_width = margins.mean()
        for report, direction in zip(reports, (1, -1), strict=False):
            if report.is_conclusive and report.missing_mass * (highest - lowest) > half_width:
                return math.nan, math.nan, math.nan
            margins += (
                report.missing_mass * (limits if report.is_conclusive else sizes)[::direction]
            )
        ends = [terms.mean() - margins[0], terms.mean() + margins[1]]
        if self._method != interval_method:
            terms = _subtract([self._compute_terms(entry, self._method) for entry in columns])
            margins = intervals.compute_margins(terms)
            ends += [terms.mean() - margins[0], terms.mean() + margins[1]]
        minimum, maximum = self._get_value_range(columns)
        if len(columns) == 2 and columns[1].mass is None:  # the logged rewards limit the lift
            down, up = intervals.compute_margins(self._log.rewards)
            minimum = max(minimum, lowest - self._log.rewards.mean() - up)
            maximum = min(maximum, highest - self._log.rewards.mean() + down)
        value = float(terms.mean())
        if self._model is not None:
            value = float(np.clip(value, minimum, maximum))
        return value, max(min(ends), min(minimum, value)), min(max(ends), max(maximum, value))

    def _get_value_range(self, columns: list[_PolicyColumns]) -> tuple[float, float]:
        lowest, highest = self._reward_range
        return (lowest, highest) if len(columns) == 1 else (lowest - highest, highest - lowest)

    def _compute_worst_case_interval(
        self, columns: list[_PolicyColumns], reports: list[SupportReport]
    ) -> tuple[float, float]:
        """Return an interval that lets the unsupported rounds earn any reward in the range."""
        rewards, (lowest, highest) = self._log.rewards, self._reward_range
        bounds = []
        for entry, report in zip(columns, reports, strict=True):
            low, high = lowest, highest
            if report.has_valid_weights:
                worst, best = (end + entry.weights * (rewards - end) for end in (lowest, highest))
                low = np.clip(worst.mean() - intervals.compute_margins(worst)[0], lowest, highest)
                high = np.clip(best.mean() + intervals.compute_margins(best)[1], low, highest)
            bounds.append(np.array([low, high]))
        low, high = bounds[0] if len(bounds) == 1 else bounds[0] - bounds[1][::-1]
        return low, high

    def _compute_anytime_interval(self, columns: list[_PolicyColumns]) -> tuple[float, float]:
        lowest, highest = self._reward_range
        scaled_rewards = (self._log.rewards - lowest) / (highest - lowest)
        bounds = compute_anytime_interval(scaled_rewards, *(entry.weights for entry in columns))
        offset = lowest if len(columns) == 1 else 0.0
        low, high = offset + (highest - lowest) * np.array(bounds)
        return tuple(np.clip(sorted([low, high]), *self._get_value_range(columns)))


def _subtract(arrays: list[FloatArray]) -> FloatArray:
    """Return the policy's array, minus the baseline's if there is one."""
    return arrays[0] if len(arrays) == 1 else arrays[0] - arrays[1]


def _join_notes(notes: list[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))


def _has_row_count(policy: Any, row_count: int) -> bool:
    return target_policies.is_per_row_array(policy) and len(policy) == row_count


def _validate_reward_range(reward_range: Any, log: Log, anytime: bool) -> tuple[float, float]:
    lowest, highest = float(log.rewards.min()), float(log.rewards.max())
    if reward_range is None:
        if lowest >= 0 and highest <= 1:
            return 0.0, 1.0
        if anytime:
            raise ValueError(
                f"anytime=True needs reward_range=(low, high), fixed in advance, for rewards "
                f"outside [0, 1]; the logged ones run from {lowest:g} to {highest:g}"
            )
        return lowest, highest
    ends = validate_finite_array("reward_range", reward_range, 1)
    if len(ends) != 2 or not ends[0] <= lowest <= highest <= ends[1] or ends[0] == ends[1]:
        raise ValueError(
            f"reward_range must be (low, high) with low < high and contain the logged rewards, "
            f"{lowest:g} to {highest:g}, not {format_value(reward_range)}"
        )
    return float(ends[0]), float(ends[1])
