"""Checks that a log has the rows that an estimate of a policy needs."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cb_agents.logs.clusters import find_independent_rows
from cb_agents.logs.design import DesignEncoder
from cb_agents.logs.log import Log
from cb_agents.offline.grouping import Grouping, convert_to_terms
from cb_agents.offline.support_scan import SupportGap, SupportScanner
from cb_agents.offline.tallies import MassSums
from cb_agents.offline.weights import compute_effective_sample_size, compute_weights
from cb_core.arrays import FloatArray, IntArray
from cb_core.rounds import FeatureRows

MIN_EFFECTIVE_SAMPLE_SIZE = 8
MAX_WEIGHT_Z_SCORE = 4  # standard errors between the mean weight and 1, beyond which it is wrong
SUSPECT_WEIGHT_Z_SCORE = 3  # beyond which a low mean weight widens the interval
ROUNDING_TOLERANCE = 0.025  # of the mean weight, for propensities such as 0.33 for a third
EXACT_TOLERANCE = 1e-3  # the same for a log with a propensity of 1
SUSPECT_GAP_EVIDENCE = 3.0  # log-likelihood ratio from which a gap widens the interval
NOTED_GAP_EVIDENCE = 5.0  # from which the estimate's note mentions it
MIN_SUSPECT_FRACTION = 0.5  # of the weight that a gap with less evidence must lack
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
    modal_actions: IntArray  # of the first rows, which are scanned
    distributions: FloatArray | None  # of the first rows, if actions are scanned one by one

    def record_rows(self, log: Log, chunk: slice, distributions: FloatArray) -> None:
        """Fill the rows `chunk` from the policy's rows × actions probabilities."""
        logged = distributions[np.arange(len(distributions)), log.actions[chunk]]
        self.weights[chunk] = compute_weights(logged, log.probabilities[chunk])
        self.totals[chunk] = np.einsum("ij->i", distributions)
        if len(self.modal_actions[chunk]):
            self.modal_actions[chunk] = distributions[: len(self.modal_actions[chunk])].argmax(
                axis=1
            )
        if self.distributions is not None:
            self.distributions[chunk] = distributions[: len(self.distributions[chunk])]


def sum_mass(mass: PolicyMass | None, grouping: Grouping) -> MassSums:
    if mass is None:
        return MassSums(np.zeros(1), np.zeros(1), 0.0)
    squared_weight_sum = float(np.square(grouping.weight_rows(mass.weights)).sum())
    return MassSums(
        grouping.sum_rows(mass.weights), grouping.sum_rows(mass.totals), squared_weight_sum
    )


class SupportReport(NamedTuple):
    note: str = ""
    missing_mass: float = 0.0  # the share of the policy's decisions that the log lacks
    is_conclusive: bool = False  # False if chance may explain the missing mass
    is_fatal: bool = False  # whether no estimate is possible, however small `missing_mass` is
    has_valid_weights: bool = True  # whether the weights still bound the policy's value


class SupportChecker:
    """Checks any number of policies against one shuffled log.

    Args:
        scan_count: how many such logs are scanned for one estimate, as the positions of a slate.
    """

    def __init__(self, log: Log, scan_count: int = 1) -> None:
        self._log, self._search_cost = log, math.log(scan_count)
        max_count = MAX_SCANNED_ELEMENTS // (log.dense_feature_count + 1)
        head = log[: int(np.clip(max_count, *SCANNED_ROW_LIMITS))]
        self._rows = find_independent_rows(head.clusters, head.actions, head.probabilities)
        self._head_size, self._sample = len(head), head[self._rows]
        self._row_weights = np.ones(len(self._rows))
        if self._sample.weights is not None:
            self._row_weights = self._sample.weights / self._sample.weights.mean()
        self._action_gaps: dict[int, SupportGap] = {}

    def allocate_mass(self, log: Log) -> PolicyMass:
        """Return zeros for the rows of `log`. Only the checker's own log is scanned."""
        scanned_count, distributions = self._head_size if log is self._log else 0, None
        if log.candidates is None and log.n_actions <= MAX_SCANNED_ACTIONS:
            distributions = np.zeros((scanned_count, log.n_actions))
        weights, totals = np.zeros((2, len(log)))
        return PolicyMass(weights, totals, np.zeros(scanned_count, np.int64), distributions)

    def check_policy(self, mass: PolicyMass) -> SupportReport:
        """Run every check on the checker's own log."""
        log = self._log
        grouping = Grouping.create(len(log), log.clusters, log.weights)
        sizes = grouping.sum_rows(np.ones(len(log)))
        return self.check_sums(sum_mass(mass, grouping), sizes, self.find_gaps(mass))

    def find_gaps(self, mass: PolicyMass | None) -> SupportReport:
        """Search the contexts for a region in which the policy lacks support."""
        if mass is None or not mass.totals[self._rows].any():
            return SupportReport()
        if len(self._rows) < self._head_size:  # whole clusters were randomized
            size = compute_effective_sample_size(mass.weights[self._rows])
            if size < MIN_EFFECTIVE_SAMPLE_SIZE:
                return _report_small_sample(size, " clusters")
        return self._check_regions(mass) if len(self._rows) >= MIN_SCANNED_ROWS else SupportReport()

    def check_sums(self, sums: MassSums, sizes: FloatArray, gaps: SupportReport) -> SupportReport:
        """Check the weights of all rows, and combine the result with that of `find_gaps`."""
        if not sums.totals.any():
            return SupportReport()
        size = sums.weights.sum() ** 2 / (sums.squared_weight_sum or 1)
        if size < MIN_EFFECTIVE_SAMPLE_SIZE:
            return _report_small_sample(size)
        return max(
            self._check_mean_weight(sums, sizes),
            gaps,
            key=lambda report: (report.is_fatal, report.is_conclusive, report.missing_mass),
        )

    def _check_mean_weight(self, sums: MassSums, sizes: FloatArray) -> SupportReport:
        deficits = convert_to_terms(sums.totals - sums.weights, sizes)
        deficit, error = deficits.mean(), deficits.std() / math.sqrt(len(deficits))
        if self._log.clusters is not None:  # few clusters may understate the error
            error = max(
                error, math.sqrt(max(sums.squared_weight_sum - sums.weights.sum(), 0)) / sizes.sum()
            )
        tolerance = EXACT_TOLERANCE if self._log.probabilities.max() == 1 else ROUNDING_TOLERANCE
        mean_total = sums.totals.sum() / sizes.sum()
        mean_weight = sums.weights.sum() / sums.totals.sum()
        note = f"the importance weights average {mean_weight:.3g} instead of 1: "
        is_fatal = abs(deficit) > MAX_WEIGHT_Z_SCORE * error + tolerance * mean_total
        if is_fatal and deficit < 0:
            note += "check the logged probabilities"
            return SupportReport(note, is_fatal=True, has_valid_weights=False)
        if deficit > SUSPECT_WEIGHT_Z_SCORE * error + EXACT_TOLERANCE * mean_total:
            note += "the log lacks support for some of the policy's actions"
            return SupportReport(note, float(deficit), is_fatal=is_fatal)
        return SupportReport()

    def _check_regions(self, mass: PolicyMass) -> SupportReport:
        """Scan each action's support and, unless the policy is constant, the policy's own."""
        rows, reports = self._rows, [SupportReport()]
        actions = []
        if mass.distributions is not None:
            actions = np.flatnonzero(mass.distributions[rows].any(axis=0)).tolist()
            gaps = []
            for action in actions:
                gap = self._find_action_gap(action)
                gap = gap._replace(evidence=gap.evidence - math.log(len(actions)))
                gaps.append((gap, mass.distributions[rows, action], repr(self._log.labels[action])))
            reports.append(_report_gaps(gaps))
        if len(actions) != 1:
            choices = self._sample.get_action_rows(mass.modal_actions[rows])
            scanner = self._create_scanner(self._sample.get_context_rows(), choices)
            gap = scanner.find_gap(
                mass.weights[rows] * self._row_weights, mass.totals[rows] * self._row_weights
            )
            gap = gap._replace(evidence=gap.evidence - self._search_cost)
            reports.append(_report_gaps([(gap, mass.totals[rows], "the policy's actions")]))
        return max(reports, key=lambda report: (report.is_conclusive, report.missing_mass))

    def _find_action_gap(self, action: int) -> SupportGap:
        if action not in self._action_gaps:
            sample = self._sample
            weights = compute_weights(1.0 * (sample.actions == action), sample.probabilities)
            is_available = sample.get_availability(slice(None))[:, action]
            self._action_gaps[action] = self._context_scanner.find_gap(
                weights * self._row_weights, is_available * self._row_weights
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


def _report_small_sample(size: float, unit: str = "") -> SupportReport:
    note = (
        f"effective_sample_size={size:.1f}{unit} is below the minimum of "
        f"{MIN_EFFECTIVE_SAMPLE_SIZE}"
    )
    return SupportReport(note, is_fatal=True, has_valid_weights=False)


def _is_suspect(gap: SupportGap) -> bool:
    is_deep = gap.missing_fraction >= MIN_SUSPECT_FRACTION
    return gap.evidence >= (SUSPECT_GAP_EVIDENCE if is_deep else NOTED_GAP_EVIDENCE)


def _report_gaps(gaps: list[tuple[SupportGap, FloatArray, str]]) -> SupportReport:
    """Combine gaps, each given with the policy's probabilities and a name of what is missing."""
    gaps = [entry for entry in gaps if _is_suspect(entry[0])]
    if not gaps:
        return SupportReport()
    missing_masses = [gap.missing_fraction * np.mean(gap.rows * mass) for gap, mass, _ in gaps]
    gap, _, subject = gaps[int(np.argmax(missing_masses))]
    is_conclusive = gap.evidence >= CONCLUSIVE_GAP_EVIDENCE
    verb = "lacks" if is_conclusive else "may lack"
    note = (
        f"the log {verb} support for {subject} in a region with {gap.rows.mean():.1%} of the "
        f"contexts, where the importance weights average {1 - gap.missing_fraction:.2f} "
        "instead of 1"
    )
    return SupportReport(
        note if gap.evidence >= NOTED_GAP_EVIDENCE else "",
        float(sum(missing_masses)),
        is_conclusive,
    )
