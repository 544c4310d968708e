"""Detection of columns that were recorded after the decision, and so must not be features."""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from cb_agents.logs.clusters import find_independent_rows
from cb_agents.logs.digests import Digests
from cb_core.arrays import FloatArray, IntArray
from cb_core.inputs import Table

FALSE_DETECTION_RATE = 1e-3  # the probability of taking any feature of a log for an outcome
MAX_COINCIDENCE_PROBABILITY = 1e-9  # that a column implies the reward by chance
QUANTILES = 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99  # at which a numeric column is split
MAX_TESTED_CATEGORIES = 16  # the most frequent ones of a column
PROPENSITY_TOLERANCE = 0.1  # relative error allowed in propensities that vary with the context
MIN_PROPENSITY = 1e-50
DEPENDENCE_REASON = "an outcome: it depends on the randomized action"
LEAK_REASON = "an outcome: non-zero only where the reward is"


def find_outcome_columns(
    features: Table,
    actions: IntArray,
    rewards: FloatArray,
    propensities: FloatArray | None,
    clusters: Digests | None,
) -> dict[str, str]:
    """Return the columns of typed `features` that are outcomes, each with the reason."""
    reasons = dict.fromkeys(_find_leaking_columns(features, actions, rewards), LEAK_REASON)
    if propensities is not None and features.shape[1]:
        rows = find_independent_rows(clusters, actions, propensities)
        names = _find_dependent_columns(features.iloc[rows], actions[rows], propensities[rows])
        reasons |= dict.fromkeys(names, DEPENDENCE_REASON)
    return reasons


def _find_leaking_columns(features: Table, actions: IntArray, rewards: FloatArray) -> Iterator[str]:
    """Yield the numeric columns that are non-zero only where the reward is.

    If that holds under every action, such a column either leaks the outcome, which biases a reward
    model, or marks rounds in which the choice of action does not matter.
    """
    is_rewarded = rewards != 0
    for name, column in features.select_dtypes("number").items():
        is_nonzero = np.nan_to_num(column.to_numpy()) != 0
        if (
            is_rewarded[is_nonzero].all()
            and is_rewarded.mean() ** is_nonzero.sum() < MAX_COINCIDENCE_PROBABILITY
            and len(np.unique(actions[is_nonzero])) == len(np.unique(actions))
        ):
            yield name


def _find_dependent_columns(
    features: Table, actions: IntArray, propensities: FloatArray
) -> Iterator[str]:
    """Yield the columns with a range of values in which some action is too frequent.

    In any set of rows that was fixed before the decisions, an action's inverse propensities sum
    to at most the number of rows, in expectation. Missing support only lowers that sum, so the
    test is one-sided, and does not mistake a gap in the support for an outcome.
    """
    weights, actions = (
        1 / propensities.clip(MIN_PROPENSITY),
        np.unique(actions, return_inverse=True)[1],
    )
    action_count = int(actions.max()) + 1
    totals = np.bincount(actions, weights)
    is_constant = np.allclose(weights, (totals / np.bincount(actions))[actions])
    weights /= (totals / len(actions)).clip(1)[actions] * (
        1 if is_constant else 1 + PROPENSITY_TOLERANCE
    )
    for name, column in features.items():
        codes, regions = _split_column(column)
        cells, shape = codes * action_count + actions, (regions.shape[1], action_count)
        sums, squares = (
            regions @ np.bincount(cells, values, math.prod(shape)).reshape(shape)
            for values in (weights, weights**2)
        )
        sizes = (regions @ np.bincount(codes, minlength=regions.shape[1]))[:, None]
        # The larger of two estimates: the observed one, and the one if the column is a feature.
        variances = np.maximum(squares - 2 * sums + sizes, squares - sums).clip(1)
        level = FALSE_DETECTION_RATE / (features.shape[1] * sums.size)
        if ((sums - sizes) / np.sqrt(variances)).max() > -NormalDist().inv_cdf(level):
            yield name


def _split_column(column: Table) -> tuple[IntArray, FloatArray]:
    """Return each row's bin, and regions × bins: the unions of bins that are tested."""
    import pandas as pd

    values = column.to_numpy()
    if values.dtype.kind != "f":
        codes, categories = pd.factorize(column.map(str), sort=True)
        ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        regions = np.eye(min(len(categories), MAX_TESTED_CATEGORIES + 1))
        return ranks[codes].clip(max=MAX_TESTED_CATEGORIES), np.vstack([regions, 1 - regions])
    is_missing = np.isnan(values)
    numbers = np.zeros(1) if is_missing.all() else values[~is_missing]
    edges = np.unique(np.quantile(numbers, QUANTILES, method="lower"))
    # Each edge is a bin of its own, since one value may fill most of a column.
    codes = edges.searchsorted(values) + edges.searchsorted(values, "right")
    codes = np.where(is_missing, 2 * len(edges) + 1, codes)
    codes = np.unique(codes, return_inverse=True)[1]
    prefixes = np.tri(codes.max() + 1)
    return codes, np.vstack([prefixes, 1 - prefixes, np.eye(len(prefixes))])
