"""Checks that a log of slates has the rows that an estimate needs, at every position."""

import numpy as np

from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.slate_policies import TargetSlates
from cb_agents.offline.slate_weights import compute_slate_weights
from cb_agents.offline.support import PolicyMass, SupportChecker, SupportReport
from cb_core.arrays import BoolArray, FloatArray, IntArray


class SlateSupportChecker:
    """Checks any number of policies against one shuffled log."""

    def __init__(self, log: SlateLog) -> None:
        self._log = log
        self._checkers: dict[int, SupportChecker] = {}  # by position

    def check_policy(self, target: TargetSlates, weighting: str) -> list[SupportReport]:
        """Return a report on each column of the weights, and one on any unavailable actions."""
        log = self._log
        is_available = log.find_available(target.actions) | ~log.is_filled
        if weighting in ("cascade", "slate"):  # their weights are 0 after an unavailable action
            is_available = np.logical_and.accumulate(is_available, axis=1)
        is_missing = log.is_filled & ~is_available
        if weighting == "slate":
            is_available = is_available[:, -1:]
            is_missing = ~is_available
        weights = compute_slate_weights(log, target, weighting.replace("additive", "position"))
        columns = zip(target.actions.T, weights.T, is_available.T, strict=False)
        reports = [self._check_position(index, *column) for index, column in enumerate(columns)]
        worst = max(range(len(reports)), key=lambda index: _rank_severity(reports[index]))
        note = reports[worst].note
        reports = [report._replace(note="") for report in reports]
        if note:
            note = note if weighting == "slate" else f"at position {worst + 1}, {note}"
            if log.slate_probabilities is None and worst > 0 and reports[worst].missing_mass:
                note += " (if the propensities are conditional on earlier positions, pass slate=)"
            reports[worst] = reports[worst]._replace(note=note)
        if is_missing.any():
            share = np.average(is_missing.any(axis=1), weights=log.rounds.weights)
            note = f"{share:.1%} of the policy's slates have an action that was not available"
            missing_mass = np.average(is_missing.sum(axis=1), weights=log.rounds.weights)
            reports.append(SupportReport(note, float(missing_mass), is_conclusive=True))
        return reports

    def _check_position(
        self, position: int, actions: IntArray, weights: FloatArray, is_available: BoolArray
    ) -> SupportReport:
        log = self._log
        rows = np.flatnonzero(log.is_logged[:, position])
        logged = log.actions[rows, position]
        if position not in self._checkers:
            tables = log.probabilities, log.marginal_probabilities
            columns = [table[:, position] for table in tables if table is not None]
            probabilities = np.asarray(columns[0] if columns else log.slate_probabilities)[rows]
            items = log.rounds[rows].copy_with_decisions(logged, log.rewards[rows], probabilities)
            self._checkers[position] = SupportChecker(items, log.slate_size)
        choices = np.where(is_available[rows], actions[rows], logged)
        mass = PolicyMass(weights[rows], is_available[rows].astype(float), choices, None)
        return self._checkers[position].check_policy(mass)


def _rank_severity(report: SupportReport) -> tuple[bool, bool, float]:
    return report.is_fatal, report.is_conclusive, report.missing_mass
