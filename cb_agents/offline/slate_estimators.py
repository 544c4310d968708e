"""Off-policy evaluation of slates, with position-wise, cascade or whole-slate importance weights.

Cascade weights follow McInerney and others (2020), and their doubly robust form Kiyohara and others
(2022). Position-wise weights follow Li and others (2018).
"""

import numpy as np

from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.click_model import ClickModel, split_rewards
from cb_agents.offline.inference import MODEL_FREE_METHODS
from cb_agents.offline.result import Estimate, validate_reward_range
from cb_agents.offline.reward_models import Regressor
from cb_agents.offline.slate_policies import TargetSlates, apply_slate_policy
from cb_agents.offline.support import PolicyMass, SupportChecker, SupportReport
from cb_agents.offline.variant_evaluator import (
    ESTIMATE,
    ROBUST,
    PolicyTerms,
    Terms,
    VariantEvaluator,
    create_unweighted_terms,
    is_logging_policy,
)
from cb_agents.offline.weights import compute_effective_sample_size, compute_weights
from cb_core.arrays import BoolArray, FloatArray
from cb_core.validation import format_value

ASSUMPTIONS = {
    "position": "assumes that a position's reward does not depend on the other positions",
    "examination": "assumes that earlier positions matter only through whether one was clicked",
    "cascade": "assumes that a position's reward does not depend on later positions",
    "slate": "",
}
MIN_CASCADE_SAMPLE_SIZE = 200  # effective rows at the last position, from which it is the default
# The squared coefficient of variation of click rates that the reward model may have missed. The
# examination weights have a bias of about this fraction of their adjustment for earlier clicks.
UNEXPLAINED_VARIATION = 0.25


class SlateEvaluator(VariantEvaluator):
    """Evaluates slate policies. The arguments are those of `estimate`."""

    def __init__(
        self,
        log: SlateLog,
        method: str = "dr",
        model: Regressor | None = None,
        reward_range: tuple[float, float] | None = None,
        weighting: str | None = None,
    ) -> None:
        tie_breakers = *log.actions.T, *split_rewards(log).T
        self._order = log.rounds.compute_shuffled_order(0, *tie_breakers)
        self._log = log = log[self._order]
        super().__init__(log.rounds, method)
        self._weighting, self._estimator = weighting, model
        self._rewards = split_rewards(log)
        parts = log.rewards if log.position_rewards is None else self._rewards[log.is_logged]
        self._reward_range = validate_reward_range(reward_range, parts, False)
        # A log of single positions shows each position in a fraction of its rows.
        self._row_scales = log.is_logged * (
            self._compute_mean(1.0 * log.is_filled) / self._compute_mean(1.0 * log.is_logged)
        )
        self._click_models: dict[bool, ClickModel] = {}
        self._checkers: dict[int, SupportChecker] = {}
        if weighting is not None and (reason := self._find_obstacle(weighting)):
            raise ValueError(f"weighting={format_value(weighting)} {reason}")

    def evaluate(self, policy: object, baseline: object = None) -> Estimate:
        policies = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
        targets = [
            None
            if is_logging_policy(entry)
            else apply_slate_policy(name, entry, self._log, self._order)
            for name, entry in policies.items()
        ]
        weighting = self._weighting or self._select_weighting(list(filter(None, targets)))
        terms = [
            self._create_logged_terms(weighting)
            if target is None
            else self._create_target_terms(target, weighting)
            for target in targets
        ]
        length = float(self._compute_mean(self._log.is_filled.sum(axis=1)))
        if weighting != "slate":
            return self._summarize(terms, self._reward_range, length)
        scale = 1 if self._log.position_rewards is None else self._log.slate_size
        lowest, highest = self._reward_range
        return self._summarize(
            terms, (min(lowest, scale * lowest), max(highest, scale * highest)), 1
        )

    def _find_obstacle(self, weighting: str) -> str:
        """Return why the log or the method rules out `weighting`, or "" if neither does."""
        log = self._log
        if weighting not in ASSUMPTIONS:
            return f"must be None or one of {', '.join(ASSUMPTIONS)}"
        if weighting != "position" and log.slate_probabilities is None:
            return "needs whole slates, but each row is one position; pass slate= to read_log"
        if weighting != "slate" and log.position_rewards is None:
            return 'needs a reward for each position, but the log has totals; use "slate"'
        if weighting == "cascade" and log.probabilities is None:
            return 'needs the propensity of each position, not of each slate; use "slate"'
        if weighting in ("position", "examination") and log.marginal_probabilities is None:
            return 'needs marginal_probabilities, which the log lacks; use "cascade"'
        if weighting == "examination" and self._method in MODEL_FREE_METHODS:
            return 'needs a reward model; use method="dr"'
        return ""

    def _select_weighting(self, targets: list[TargetSlates]) -> str:
        """Return the weighting with the weakest assumption that the log has the rows for."""
        if self._find_obstacle("cascade"):
            return "position" if self._find_obstacle("slate") else "slate"
        sizes = [
            compute_effective_sample_size(self._compute_weights(target, "cascade")[:, -1])
            for target in targets
        ]
        if min(sizes, default=np.inf) >= MIN_CASCADE_SAMPLE_SIZE:
            return "cascade"
        return "cascade" if self._find_obstacle("examination") else "examination"

    def _compute_weights(self, target: TargetSlates, weighting: str) -> FloatArray:
        log = self._log
        if weighting == "slate":
            joint = np.where(log.is_logged, target.conditionals, 1).prod(axis=1)
            return compute_weights(joint, log.slate_probabilities)[:, None]
        if weighting == "cascade":
            joint = log.is_logged * target.conditionals.cumprod(axis=1)
            return compute_weights(joint, log.probabilities.cumprod(axis=1))
        return self._row_scales * compute_weights(target.marginals, log.marginal_probabilities)

    def _merge_parts(self, values: FloatArray, weighting: str) -> FloatArray:
        return values.sum(axis=1, keepdims=True) if weighting == "slate" else values

    def _create_logged_terms(self, weighting: str) -> PolicyTerms:
        weights = np.ones((len(self._log), 1)) if weighting == "slate" else self._row_scales
        terms = self._create_self_normalized_terms(weights, weighting)
        return PolicyTerms({ESTIMATE: terms, ROBUST: terms}, weights, [])

    def _create_self_normalized_terms(self, weights: FloatArray, weighting: str) -> Terms:
        rewards = self._merge_parts(self._rewards, weighting)
        if weighting == "slate":
            return self._normalize_terms(0.0, weights, rewards)
        is_filled = self._log.is_filled  # a position counts in the fraction of slates that have it
        shares = self._compute_mean(1.0 * is_filled)
        terms = self._normalize_terms(0.0, weights, rewards * shares)
        means = self._compute_mean(terms.weights * rewards)
        values = terms.values + (is_filled - shares) @ means
        return Terms(values, terms.weights * shares, terms.residuals / shares)

    def _create_target_terms(self, target: TargetSlates, weighting: str) -> PolicyTerms:
        weights = self._compute_weights(target, weighting)
        if self._method in MODEL_FREE_METHODS:
            variants = {ROBUST: self._create_self_normalized_terms(weights, weighting)}
            values = (weights * self._merge_parts(self._rewards, weighting)).sum(axis=1)
        else:
            values, variants = self._create_doubly_robust_terms(target, weights, weighting)
        variants[ESTIMATE] = variants[ROBUST]
        if self._method in ("ips", "dm"):
            variants[ESTIMATE] = create_unweighted_terms(values, weights.shape[1])
        reports = self._check_support(target, weights, weighting)
        return PolicyTerms(variants, weights, reports, ASSUMPTIONS[weighting])

    def _create_doubly_robust_terms(
        self, target: TargetSlates, weights: FloatArray, weighting: str
    ) -> tuple[FloatArray, dict[str, Terms]]:
        """Return the direct method's terms, and the doubly robust variants."""
        allows_cascade = weighting != "position"
        if allows_cascade not in self._click_models:
            self._click_models[allows_cascade] = ClickModel(
                self._log, self._estimator, allows_cascade
            )
        model = self._click_models[allows_cascade]
        prediction = model.predict(target.actions)
        direct = model.compute_rewards(prediction).sum(axis=1)
        if weighting == "examination":
            weights = weights * model.compute_examination_ratios(prediction)
            residuals = model.compute_click_residuals(prediction)
        else:
            errors = self._log.is_logged * (self._rewards - model.compute_rewards(model.logged))
            residuals = self._merge_parts(errors, weighting)
        terms = Terms(direct + (weights * residuals).sum(axis=1), weights, residuals)
        if weighting != "examination" or model.continuation == 1:
            return direct, {ROBUST: terms}
        unadjusted = model.compute_rewards(prediction, model.logged.reach_probabilities).sum(axis=1)
        bias = UNEXPLAINED_VARIATION * self._compute_mean(unadjusted - direct)
        return direct, {ROBUST: terms, "variation": terms._replace(values=terms.values - bias)}

    def _check_support(
        self, target: TargetSlates, weights: FloatArray, weighting: str
    ) -> list[SupportReport]:
        log = self._log
        is_available = log.find_available(target.actions) | ~log.is_filled
        if weighting in ("cascade", "slate"):
            is_available = np.logical_and.accumulate(is_available, axis=1)
        if weighting == "slate":
            reports = [self._check_position(0, target, weights[:, 0], is_available[:, -1])]
        else:
            weights = weights / self._row_scales.max(axis=0)
            reports = [
                self._check_position(
                    position, target, weights[:, position], is_available[:, position]
                )
                for position in range(log.slate_size)
            ]
            reports = [
                report._replace(note=report.note and f"at position {number}, {report.note}")
                for number, report in enumerate(reports, 1)
            ]
        is_missing = (
            ~is_available[:, -1:] if weighting == "slate" else log.is_filled & ~is_available
        )
        if is_missing.any():
            share = self._compute_mean(is_missing.any(axis=1))
            note = f"{share:.1%} of the policy's slates have an action that was not available"
            missing_mass = float(self._compute_mean(is_missing.sum(axis=1)))
            reports.append(SupportReport(note, missing_mass, is_conclusive=True))
        return reports

    def _check_position(
        self, position: int, target: TargetSlates, weights: FloatArray, is_available: BoolArray
    ) -> SupportReport:
        log = self._log
        rows = np.flatnonzero(log.is_logged[:, position])
        if position not in self._checkers:
            tables = log.probabilities, log.marginal_probabilities
            columns = [table[:, position] for table in tables if table is not None]
            probabilities = (columns or [log.slate_probabilities])[0]
            items = log.rounds[rows].copy_with_decisions(
                log.actions[rows, position], log.rewards[rows], probabilities[rows]
            )
            self._checkers[position] = SupportChecker(items)
        actions = np.where(is_available, target.actions[:, position], log.actions[:, position])
        mass = PolicyMass(weights[rows], 1.0 * is_available[rows], actions[rows], None)
        return self._checkers[position].check_policy(mass)
