"""Importance weights of slates, each under its own assumption about the rewards.

Position-wise weights follow Li and others (2018), cascade weights McInerney and others (2020), and
additive ones are the pseudoinverse estimator of Swaminathan and others (2017).
"""

import numpy as np

from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.slate_policies import TargetSlates
from cb_agents.offline.variant_evaluator import MIN_EXACT_SAMPLE_SIZE
from cb_agents.offline.weights import compute_effective_sample_size, compute_weights
from cb_core.arrays import FloatArray

ASSUMPTIONS = {
    "slate": "",
    "cascade": "assumes that a position's reward does not depend on later positions",
    "examination": "assumes that earlier positions matter only through whether one was clicked",
    "position": "assumes that a position's reward does not depend on the other positions",
    "additive": "assumes that the total is a sum of effects of each action at its position",
}
TOTAL_WEIGHTINGS = "slate", "additive"  # which weight a slate's total, and not each position


def find_obstacle(log: SlateLog, weighting: str, has_model: bool) -> str:
    """Return why `weighting` cannot be used, or "" if it can."""
    if weighting not in ASSUMPTIONS:
        return f"must be None or one of {', '.join(ASSUMPTIONS)}"
    if weighting != "position" and log.slate_probabilities is None:
        return "needs whole slates, but each row is one position; pass slate= to read_log"
    if weighting not in TOTAL_WEIGHTINGS and log.position_rewards is None:
        return 'needs a reward for each position, but the log has totals; use "slate"'
    if weighting == "cascade" and log.probabilities is None:
        return 'needs the propensity of each position, not of each slate; use "slate"'
    if weighting == "additive" and not log.is_uniform:
        return 'needs uniformly random slates; use "slate"'
    if weighting in ("position", "examination") and log.marginal_probabilities is None:
        return 'needs marginal_probabilities, which the log lacks; use "cascade"'
    if weighting == "examination" and not has_model:
        return 'needs a reward model; use method="dr"'
    return ""


def select_weighting(log: SlateLog, targets: list[TargetSlates], has_model: bool) -> str:
    """Return the weighting with the weakest assumption that the log has the rows for."""
    if log.slate_probabilities is None:
        return "position"
    exact, fallback = "cascade", "examination"
    if find_obstacle(log, exact, has_model):
        exact, fallback = TOTAL_WEIGHTINGS
    is_enough = all(
        compute_effective_sample_size(compute_slate_weights(log, target, exact)[:, -1])
        >= MIN_EXACT_SAMPLE_SIZE
        for target in targets
    )
    return exact if is_enough or not has_model or find_obstacle(log, fallback, True) else fallback


def compute_slate_weights(log: SlateLog, target: TargetSlates, weighting: str) -> FloatArray:
    """Return rows × positions weights, or one column for `TOTAL_WEIGHTINGS`."""
    if weighting == "additive":
        return _compute_pseudoinverse_weights(log, target)[:, None]
    if weighting == "slate" and log.slate_probabilities is not None:
        joint = np.where(log.is_logged, target.conditionals, 1).prod(axis=1)
        return compute_weights(joint, log.slate_probabilities)[:, None]
    if weighting == "cascade" and log.probabilities is not None:
        joint = log.is_logged * target.conditionals.cumprod(axis=1)
        return compute_weights(joint, log.probabilities.cumprod(axis=1))
    if log.marginal_probabilities is None:
        raise ValueError(f"weighting={weighting!r} {find_obstacle(log, weighting, True)}")
    return compute_weights(target.marginals, log.marginal_probabilities)


def _compute_pseudoinverse_weights(log: SlateLog, target: TargetSlates) -> FloatArray:
    """Return their closed form for uniformly random orderings."""
    counts, lengths = log.rounds.count_available_actions(), log.is_logged.sum(axis=1)
    matches, overlaps = target.marginals.sum(axis=1), target.inclusions.sum(axis=1)
    # If a slate shows every action, the overlap is complete, and its limit is -1.
    overlap_terms = np.where(
        counts > lengths, (overlaps - lengths) / (counts - lengths).clip(1), -1
    )
    return 1 + (counts - 1) * (matches + overlap_terms)
