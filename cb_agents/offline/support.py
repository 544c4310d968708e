"""Checks that a log has the rows that an estimate of a policy needs."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cb_agents.logs.design import DesignEncoder
from cb_agents.logs.log import Log
from cb_agents.offline.support_scan import SupportGap, SupportScanner
from cb_agents.offline.weights import compute_effective_sample_size, compute_weights
from cb_core.arrays import FloatArray, IntArray
from cb_core.rounds import FeatureRows

MIN_EFFECTIVE_SAMPLE_SIZE = 8
MAX_WEIGHT_Z_SCORE = 4  # standard errors between the mean weight and 1, beyond which it is wrong
SUSPECT_WEIGHT_Z_SCORE = 3  # beyond which a low mean weight widens the interval
ROUNDING_TOLERANCE = 0.025  # of the mean weight, for propensities such as 0.33 for a third
EXACT_TOLERANCE = 1e-3  # the same for a log with a propensity of 1
SUSPECT_GAP_EVIDENCE = 4.5  # log-likelihood ratio from which a gap widens the interval
CONCLUSIVE_GAP_EVIDENCE = 8.0  # from which it can make the estimate unreliable
MAX_SCANNED_ACTIONS = 16  # up to this many fixed actions are also scanned one by one
MAX_SCANNED_KEYS = 2**14  # sparse features
MAX_SCANNED_ELEMENTS = 2**22  # rows × dense features, within the limits below
SCANNED_ROW_LIMITS = 10_000, 100_000
MIN_SCANNED_ROWS = 50


class PolicyMass(NamedTuple):
    """A policy's probabilities on a shuffled log, or the part that its baseline does not share."""

    weights: FloatArray  # the importance weight of each row
    totals: FloatArray  # each row's probability on available actions: its expected weight
    modal_actions: IntArray
    distributions: FloatArray | None  # of the scanned rows, if actions are scanned one by one


class SupportReport(NamedTuple):
    note: str = ""
    missing_mass: float = 0.0  # the share of the policy's decisions that the log lacks
    is_conclusive: bool = False  # False if chance may explain the missing mass
    is_fatal: bool = False  # whether no estimate is possible, however small `missing_mass` is
    has_valid_weights: bool = True  # whether the weights still bound the policy's value


class SupportChecker:
    """Checks any number of policies against one shuffled log."""

    def __init__(self, log: Log) -> None:
        self._log = log
        affordable_count = MAX_SCANNED_ELEMENTS // (log.dense_feature_count + 1)
        self._sample = log[: int(np.clip(affordable_count, *SCANNED_ROW_LIMITS))]
        self._action_gaps: dict[int, SupportGap] = {}

    def allocate_mass(self) -> PolicyMass:
        log, distributions = self._log, None
        if log.candidates is None and log.n_actions <= MAX_SCANNED_ACTIONS:
            distributions = np.zeros((len(self._sample), log.n_actions))
        weights, totals = np.zeros((2, len(log)))
        return PolicyMass(weights, totals, np.zeros(len(log), np.int64), distributions)

    def record_mass(self, mass: PolicyMass, chunk: slice, distributions: FloatArray) -> None:
        """Fill the rows `chunk` of `mass` from the policy's rows × actions probabilities."""
        logged = distributions[np.arange(len(distributions)), self._log.actions[chunk]]
        mass.weights[chunk] = compute_weights(logged, self._log.probabilities[chunk])
        mass.totals[chunk] = distributions.sum(axis=1)
        mass.modal_actions[chunk] = distributions.argmax(axis=1)
        if mass.distributions is not None:
            scanned = mass.distributions[chunk]
            scanned[:] = distributions[: len(scanned)]

    def check_policy(self, mass: PolicyMass) -> SupportReport:
        if not mass.totals.any():
            return SupportReport()
        size = compute_effective_sample_size(mass.weights)
        if size < MIN_EFFECTIVE_SAMPLE_SIZE:
            note = (
                f"effective_sample_size={size:.1f} is below the minimum of "
                f"{MIN_EFFECTIVE_SAMPLE_SIZE}"
            )
            return SupportReport(note, is_fatal=True, has_valid_weights=False)
        overall = self._check_mean_weight(mass)
        if overall.is_fatal or len(self._sample) < MIN_SCANNED_ROWS:
            return overall
        regional = self._check_regions(mass)
        return max(
            overall, regional, key=lambda report: (report.is_conclusive, report.missing_mass)
        )

    def _check_mean_weight(self, mass: PolicyMass) -> SupportReport:
        shortfalls = mass.totals - mass.weights
        shortfall, error = shortfalls.mean(), shortfalls.std() / math.sqrt(len(shortfalls))
        tolerance = EXACT_TOLERANCE if self._log.probabilities.max() == 1 else ROUNDING_TOLERANCE
        mean_weight = mass.weights.mean() / mass.totals.mean()
        note = f"the importance weights average {mean_weight:.3g} instead of 1: "
        is_fatal = abs(shortfall) > MAX_WEIGHT_Z_SCORE * error + tolerance * mass.totals.mean()
        if is_fatal and shortfall < 0:
            note += "check the logged probabilities"
            return SupportReport(note, is_fatal=True, has_valid_weights=False)
        if shortfall > SUSPECT_WEIGHT_Z_SCORE * error + EXACT_TOLERANCE * mass.totals.mean():
            note += "the log lacks support for some of the policy's actions"
            return SupportReport(note, float(shortfall), is_fatal=is_fatal)
        return SupportReport()

    def _check_regions(self, mass: PolicyMass) -> SupportReport:
        """Scan each action's support and, unless the policy is constant, the policy's own."""
        row_count, reports = len(self._sample), [SupportReport()]
        actions = []
        if mass.distributions is not None:
            actions = np.flatnonzero(mass.distributions.any(axis=0)).tolist()
            gaps = []
            for action in actions:
                gap = self._find_action_gap(action)
                gap = gap._replace(evidence=gap.evidence - math.log(len(actions)))
                gaps.append((gap, mass.distributions[:, action], repr(self._log.labels[action])))
            reports.append(_report_gaps(gaps))
        if len(actions) != 1:
            choices = self._sample.get_action_rows(mass.modal_actions[:row_count])
            scanner = self._create_scanner(self._sample.get_context_rows(), choices)
            gap = scanner.find_gap(mass.weights[:row_count], mass.totals[:row_count])
            reports.append(_report_gaps([(gap, mass.totals[:row_count], "the policy's actions")]))
        return max(reports, key=lambda report: (report.is_conclusive, report.missing_mass))

    def _find_action_gap(self, action: int) -> SupportGap:
        if action not in self._action_gaps:
            sample = self._sample
            weights = compute_weights(1.0 * (sample.actions == action), sample.probabilities)
            is_available = sample.get_availability(slice(None))[:, action]
            self._action_gaps[action] = self._context_scanner.find_gap(
                weights, is_available.astype(float)
            )
        return self._action_gaps[action]

    @cached_property
    def _context_scanner(self) -> SupportScanner:
        return self._create_scanner(self._sample.get_context_rows())

    def _create_scanner(self, *feature_groups: FeatureRows) -> SupportScanner:
        from scipy.sparse import csr_array, hstack

        designs = [(DesignEncoder.fit(rows, MAX_SCANNED_KEYS), rows) for rows in feature_groups]
        return SupportScanner(
            np.hstack([design.encode_dense(rows) for design, rows in designs]),
            csr_array(hstack([design.encode_sparse(rows) for design, rows in designs])),
            self._sample.probabilities,
        )


def _report_gaps(gaps: list[tuple[SupportGap, FloatArray, str]]) -> SupportReport:
    """Combine gaps, each given with the policy's probabilities and a name of what is missing."""
    gaps = [entry for entry in gaps if entry[0].evidence >= SUSPECT_GAP_EVIDENCE]
    if not gaps:
        return SupportReport()
    missing_masses = [gap.missing_fraction * np.mean(gap.rows * mass) for gap, mass, _ in gaps]
    gap, _, subject = gaps[int(np.argmax(missing_masses))]
    note = (
        f"the log lacks support for {subject} in a region with {gap.rows.mean():.1%} of the "
        f"contexts, where the importance weights average {1 - gap.missing_fraction:.2f} "
        "instead of 1"
    )
    return SupportReport(note, float(sum(missing_masses)), gap.evidence >= CONCLUSIVE_GAP_EVIDENCE)
