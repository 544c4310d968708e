"""Off-policy evaluation of slates. The doubly robust cascade is Kiyohara and others' (2022)."""

import numpy as np

from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.click_model import ClickModel, split_rewards
from cb_agents.offline.inference import MODEL_FREE_METHODS
from cb_agents.offline.result import Estimate, validate_reward_range
from cb_agents.offline.reward_models import Regressor
from cb_agents.offline.slate_policies import TargetSlates, apply_slate_policy
from cb_agents.offline.slate_support import SlateSupportChecker
from cb_agents.offline.slate_weights import (
    ASSUMPTIONS,
    TOTAL_WEIGHTINGS,
    compute_slate_weights,
    find_obstacle,
    select_weighting,
)
from cb_agents.offline.variant_evaluator import (
    ESTIMATE,
    ROBUST,
    PolicyTerms,
    Terms,
    VariantEvaluator,
    create_unweighted_terms,
)
from cb_core.arrays import FloatArray
from cb_core.validation import format_value

# The squared coefficient of variation of click rates that the reward model may have missed. The
# examination weights have a bias of about this fraction of their adjustment for earlier clicks.
UNEXPLAINED_VARIATION = 0.25


class SlateEvaluator(VariantEvaluator[TargetSlates]):
    """Evaluates slate policies. The arguments are those of `estimate`."""

    def __init__(
        self,
        log: SlateLog,
        method: str = "dr",
        model: Regressor | None = None,
        reward_range: tuple[float, float] | None = None,
        weighting: str | None = None,
    ) -> None:
        self._order = log.compute_shuffled_order()
        self._log = log = log[self._order]
        super().__init__(log.rounds, method)
        self._weighting, self._estimator = weighting, model
        self._has_model = method not in MODEL_FREE_METHODS
        if weighting is not None and (reason := find_obstacle(log, weighting, self._has_model)):
            raise ValueError(f"weighting={format_value(weighting)} {reason}")
        self._rewards = split_rewards(log)
        parts = log.rewards if log.position_rewards is None else self._rewards[log.is_logged]
        self._reward_range = validate_reward_range(reward_range, parts, False)
        self._filled_shares = self._compute_mean(log.is_filled)
        # A log of single positions shows each position in a fraction of its rows.
        self._position_scales = self._filled_shares / self._compute_mean(log.is_logged)
        self._click_models: dict[bool, ClickModel] = {}
        self._support = SlateSupportChecker(log)

    def evaluate(self, policy: object, baseline: object = None) -> Estimate:
        log, targets = self._log, self._list_targets(policy, baseline)
        weighting = self._weighting or select_weighting(
            log, list(filter(None, targets)), self._has_model
        )
        terms = [self._create_terms(target, weighting) for target in targets]
        if weighting not in TOTAL_WEIGHTINGS:
            return self._summarize(terms, self._reward_range, self._filled_shares.sum())
        scale = 1 if log.position_rewards is None else log.slate_size
        low, high = self._reward_range
        return self._summarize(terms, (min(low, scale * low), max(high, scale * high)), 1)

    def _apply_policy(self, name: str, policy: object) -> TargetSlates:
        return apply_slate_policy(name, policy, self._log, self._order)

    def _create_terms(self, target: TargetSlates | None, weighting: str) -> PolicyTerms:
        """Return the terms of `target`; of the logging policy if it is None."""
        log, is_total = self._log, weighting in TOTAL_WEIGHTINGS
        rewards = log.rewards[:, None] if is_total else self._rewards
        if target is None:
            weights = np.ones_like(rewards) if is_total else log.is_logged * self._position_scales
            terms = self._create_self_normalized_terms(weights, rewards)
            return PolicyTerms({ESTIMATE: terms, ROBUST: terms}, weights, [])
        weights = compute_slate_weights(log, target, weighting)
        weights *= 1 if is_total else self._position_scales
        if self._has_model:
            values, terms, bias = self._create_doubly_robust_terms(target, weights, weighting)
        else:
            values, bias = (weights * rewards).sum(axis=1), 0.0
            terms = self._create_self_normalized_terms(weights, rewards)
        variants = {ESTIMATE: terms, ROBUST: terms}
        if self._method in ("ips", "dm"):
            variants[ESTIMATE] = create_unweighted_terms(values, weights.shape[1])
        if weighting == "additive":
            bias = self._estimate_saturation_bias(float(self._compute_mean(terms.values)))
        if bias:
            variants["debiased"] = terms._replace(values=terms.values - bias)
        reports = self._support.check_policy(target, weighting)
        return PolicyTerms(variants, weights, reports, ASSUMPTIONS[weighting])

    def _create_self_normalized_terms(self, weights: FloatArray, rewards: FloatArray) -> Terms:
        """Normalize each position's weights. It counts in the share of slates that have it."""
        part_count = weights.shape[1]
        is_filled, shares = self._log.is_filled[:, :part_count], self._filled_shares[:part_count]
        terms = self._normalize_terms(0.0, weights, rewards * shares)
        means = self._compute_mean(terms.weights * rewards)
        values = terms.values + (is_filled - shares) @ means
        return Terms(values, terms.weights * shares, terms.residuals / shares)

    def _create_doubly_robust_terms(
        self, target: TargetSlates, weights: FloatArray, weighting: str
    ) -> tuple[FloatArray, Terms, float]:
        """Return the direct method's terms, the doubly robust ones, and their possible bias."""
        allows_cascade = weighting not in ("position", "additive")
        if allows_cascade not in self._click_models:
            self._click_models[allows_cascade] = ClickModel(
                self._log, self._estimator, allows_cascade
            )
        model, bias = self._click_models[allows_cascade], 0.0
        prediction = model.predict(target.actions)
        direct = model.compute_rewards(prediction).sum(axis=1)
        if weighting == "examination":
            weights = weights * model.compute_examination_ratios(prediction)
            residuals = model.compute_click_residuals(prediction)
            unadjusted = model.compute_rewards(prediction, model.logged.reach_probabilities)
            bias = UNEXPLAINED_VARIATION * float(
                self._compute_mean(unadjusted.sum(axis=1) - direct)
            )
        else:
            residuals = self._log.is_logged * (self._rewards - model.compute_rewards(model.logged))
        if weighting in TOTAL_WEIGHTINGS:
            residuals = residuals.sum(axis=1, keepdims=True)
        return direct, Terms(direct + (weights * residuals).sum(axis=1), weights, residuals), bias

    def _estimate_saturation_bias(self, value: float) -> float:
        """Return the bias of an additive `value` if binary totals mean a click at any position."""
        rewards, length = self._log.rewards, self._filled_shares.sum()
        gap = float(rewards.max() - self._compute_mean(rewards))
        if gap <= 0 or not self._has_binary_rewards():
            return 0.0
        lift = value - float(self._compute_mean(rewards))
        return lift - gap * (1 - max(1 - lift / (length * gap), 0) ** length)
