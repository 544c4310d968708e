"""Off-policy evaluation of continuous actions, by kernel smoothing (Kallus and Zhou, 2018).

No logged action equals a deterministic policy's, so the importance weight is a kernel around that
action, divided by the density. That adds a bias, which grows with the bandwidth. The interval
therefore also spans that of the extrapolation to a bandwidth of 0 and, if the reward differs on the
two sides of the policy's actions, those of both one-sided kernels.
"""

import math
from functools import cached_property

import numpy as np

from cb_agents.logs.continuous_log import ContinuousLog, assign_bins
from cb_agents.offline.continuous_policies import TargetActions, apply_continuous_policy
from cb_agents.offline.inference import MODEL_FREE_METHODS
from cb_agents.offline.kernel_smoothing import KernelSmoother
from cb_agents.offline.result import Estimate, validate_reward_range
from cb_agents.offline.reward_models import Regressor
from cb_agents.offline.support import PolicyMass, SupportChecker, SupportReport
from cb_agents.offline.variant_evaluator import (
    ESTIMATE,
    MIN_EXACT_SAMPLE_SIZE,
    ROBUST,
    CrossFittedModel,
    PolicyTerms,
    Terms,
    VariantEvaluator,
    create_unweighted_terms,
)
from cb_agents.offline.weights import compute_effective_sample_size, compute_weights
from cb_core.arrays import BoolArray, FloatArray
from cb_core.validation import validate_positive_number

BIN_COUNT_FACTOR = 1.2  # the reward model has this × rows^(1/5) bins
SMOOTHING_NOTE = "kernel-smoothed with bandwidth"
EDGE_ROW_COUNT = 8  # an action may exceed the logged range by the span of this many outermost rows


class ContinuousEvaluator(VariantEvaluator[TargetActions]):
    """Evaluates policies of continuous actions. The arguments are those of `estimate`."""

    def __init__(
        self,
        log: ContinuousLog,
        method: str = "dr",
        model: Regressor | None = None,
        reward_range: tuple[float, float] | None = None,
        bandwidth: float | None = None,
    ) -> None:
        self._order = log.compute_shuffled_order()
        self._log = log = log[self._order]
        self._bin_count = math.ceil(BIN_COUNT_FACTOR * len(log) ** 0.2)
        self._bin_width = float(np.ptp(log.action_range)) / self._bin_count
        bins = assign_bins(log.actions, log.action_range, self._bin_count)
        scaled_densities = log.densities / (2 * log.densities.max())  # valid as propensities
        rounds = log.rounds.copy_with_decisions(
            bins, log.rewards, scaled_densities, self._bin_count
        )
        super().__init__(rounds, method)
        self._estimator, self._bandwidth = model, bandwidth
        if bandwidth is not None:
            self._bandwidth = validate_positive_number("bandwidth", bandwidth)
        self._reward_range = validate_reward_range(reward_range, log.rewards, False)
        self._support = SupportChecker(rounds)

    def evaluate(self, policy: object, baseline: object = None) -> Estimate:
        terms = [
            self._create_logged_terms() if target is None else self._create_target_terms(target)
            for target in self._list_targets(policy, baseline)
        ]
        return self._summarize(terms, self._reward_range, 1)

    def _apply_policy(self, name: str, policy: object) -> TargetActions:
        return apply_continuous_policy(name, policy, self._log, self._order)

    @cached_property
    def _bin_predictions(self) -> FloatArray:
        """Rows × bins cross-fitted predictions of the reward."""
        rounds = self._rounds
        rows = np.arange(len(rounds))
        model = CrossFittedModel(rounds, rows, rounds.actions, rounds.rewards, self._estimator)
        return model.predict(np.tile(np.arange(self._bin_count), (len(rounds), 1)))

    def _predict_rewards(self, actions: FloatArray) -> FloatArray:
        """Return the model's prediction of each row's action, interpolated between bin centers."""
        if self._method in MODEL_FREE_METHODS:
            return np.zeros(len(actions))
        offsets = (actions - self._log.action_range[0]) / self._bin_width - 0.5
        offsets = offsets.clip(0, self._bin_count - 1)
        lower = np.minimum(offsets.astype(np.int64), self._bin_count - 2)
        rows, table = np.arange(len(actions)), self._bin_predictions
        return table[rows, lower] + (offsets - lower) * (
            table[rows, lower + 1] - table[rows, lower]
        )

    def _create_logged_terms(self) -> PolicyTerms:
        weights = np.ones((len(self._log), 1))
        terms = self._normalize_terms(0.0, weights, self._log.rewards[:, None])
        return PolicyTerms({ESTIMATE: terms, ROBUST: terms}, weights, [])

    def _create_target_terms(self, target: TargetActions) -> PolicyTerms:
        log = self._log
        direct = self._predict_rewards(target.actions)
        residuals = log.rewards - self._predict_rewards(log.actions)
        is_inside = self._find_inside(target.actions)

        def create_terms(weights: FloatArray) -> Terms:
            return self._normalize_terms(direct, weights[:, None], residuals[:, None])

        if (exact_weights := self._compute_exact_weights(target)) is not None:
            weights = support_weights = exact_weights
            variants, note = {ROBUST: create_terms(weights)}, ""
        else:
            smoother = KernelSmoother(log, target.actions, is_inside)
            max_bandwidth = self._bin_width / 2  # a wider kernel would not cancel the bins' noise
            choice = smoother.select_bandwidth(residuals, max_bandwidth, self._bandwidth)
            weights, *side_weights = smoother.compute_weights(choice.bandwidth)
            support_weights = smoother.compute_weights(choice.support_bandwidth)[0]
            terms = create_terms(weights)
            wider = create_terms(smoother.compute_weights(2 * choice.bandwidth)[0])
            extrapolated = Terms(2 * terms.values, 2 * terms.weights, terms.residuals).subtract(
                wider
            )
            variants = {ROBUST: terms, "extrapolated": extrapolated}
            if choice.has_distinct_sides:
                variants |= zip(("below", "above"), map(create_terms, side_weights), strict=True)
            note = f"{SMOOTHING_NOTE}={choice.bandwidth:.3g}"
        variants[ESTIMATE] = variants[ROBUST]
        if self._method in ("ips", "dm"):
            values = weights * log.rewards if self._method == "ips" else direct
            variants[ESTIMATE] = create_unweighted_terms(values, 1)
        reports = self._check_support(target, support_weights, is_inside)
        return PolicyTerms(variants, weights[:, None], reports, note)

    def _compute_exact_weights(self, target: TargetActions) -> FloatArray | None:
        """Return the ratios of densities, unless the target is too concentrated to have support."""
        if target.densities is None:
            return None
        weights = compute_weights(target.densities, self._log.densities)
        min_size = min(MIN_EXACT_SAMPLE_SIZE, len(weights) / self._bin_count)
        return weights if compute_effective_sample_size(weights) >= min_size else None

    def _find_inside(self, actions: FloatArray) -> BoolArray:
        """Return which actions are in the range, which the logged extremes underestimate."""
        low, high = self._log.action_range
        logged = np.sort(self._log.actions)
        edge = min(EDGE_ROW_COUNT, len(logged) - 1)
        low_margin = min(logged[edge] - logged[0], self._bin_width / 2) * (low == logged[0])
        high_margin = min(logged[-1] - logged[-1 - edge], self._bin_width / 2) * (
            high == logged[-1]
        )
        return (actions >= low - low_margin) & (actions <= high + high_margin)

    def _check_support(
        self, target: TargetActions, weights: FloatArray, is_inside: BoolArray
    ) -> list[SupportReport]:
        bins = assign_bins(target.actions, self._log.action_range, self._bin_count)
        reports = [
            self._support.check_policy(PolicyMass(weights, is_inside.astype(float), bins, None))
        ]
        if not is_inside.all():
            share, (low, high) = float(self._compute_mean(~is_inside)), self._log.action_range
            note = (
                f"{share:.1%} of the policy's actions are outside the log's range, {low:.6g} to "
                f"{high:.6g}"
            )
            is_empty = not is_inside.any()
            reports.append(SupportReport(note, share, True, is_empty, not is_empty))
        return reports
