"""Detection of regions of the contexts in which a log lacks support for a policy.

Under full support the importance weights average 1 in every region. A scan statistic looks for the
region, a box over the features and over a few fitted scores, in which they fall furthest short.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cb_agents.logs.folds import FOLDS
from cb_core.arrays import BoolArray, FloatArray, IntArray

BIN_COUNT = 40  # of each axis; the bins are narrowest in the tails
BIN_QUANTILES = (1 - np.cos(np.pi * np.arange(1, BIN_COUNT) / BIN_COUNT)) / 2
INTERVAL_STARTS, INTERVAL_STOPS = np.triu_indices(BIN_COUNT + 1, 1)  # all runs of adjacent bins
MAX_BOX_DIMENSIONS = 3
BEAM_WIDTH = 3  # one-dimensional regions that the search tries to narrow
MAX_CATEGORY_AXES = 32  # the most frequent sparse features, which get an axis each
MAX_FITTED_FEATURES = 256  # on which the fitted scores are regressed
MAX_SQUARED_FEATURES = 32  # the fitted scores are quadratic up to this many dense features
CATEGORY_PRIOR_ROWS = 2.0  # shrinks the mean of a rare sparse feature
RIDGE_PENALTY = 1.0
MAX_BOUNDARY_ROWS, MAX_BOUNDARY_FEATURES = 20_000, 32  # on which a half-space is fitted
BOUNDARY_STEP_COUNT = 20
BOUNDARY_SLOPE = 6.0  # of the logit of support, per standard deviation across the boundary
BOUNDARY_DISTANCE = 1.3  # of the boundary from the mean, in standard deviations


class SupportGap(NamedTuple):
    """A region in which the importance weights average less than 1."""

    rows: BoolArray
    missing_fraction: float  # of the weight that is expected in the region
    evidence: float  # log-likelihood ratio against full support, minus the cost of the search


class _Axes(NamedTuple):
    """Binned features or scores."""

    bins: IntArray  # rows × axes
    search_costs: FloatArray  # axes × intervals: the log of the number of comparable regions


class _Region(NamedTuple):
    rows: IntArray
    log_likelihood_ratio: float
    search_cost: float

    @property
    def evidence(self) -> float:
        return self.log_likelihood_ratio - self.search_cost


def _predict_out_of_fold(design: FloatArray, targets: FloatArray, included: Any) -> FloatArray:
    """Predict every row by a ridge regression on the `included` rows of the other folds."""
    grams, moments = [], []
    for fold in FOLDS:
        rows = design[fold][included[fold]]
        grams.append(rows.T @ rows)
        moments.append(targets[fold][included[fold]] @ rows)
    total_gram = sum(grams) + RIDGE_PENALTY * np.eye(design.shape[1])
    predictions = np.empty(len(design))
    for fold, gram, moment in zip(FOLDS, grams, moments, strict=True):
        predictions[fold] = design[fold] @ np.linalg.solve(total_gram - gram, sum(moments) - moment)
    return predictions


def _fit_boundary(features: FloatArray, observed: FloatArray, expected: FloatArray) -> FloatArray:
    """Return the unit normal of a half-space in which `observed` falls short of `expected`.

    It maximizes the Poisson likelihood of a support that fades across the boundary. Only rows near
    the boundary count, so it finds a direction more precisely than a regression on all rows does.
    """
    from scipy.special import expit

    normal = (expected - observed) @ features
    for _ in range(BOUNDARY_STEP_COUNT):
        normal /= np.linalg.norm(normal) or 1
        gaps = expit(BOUNDARY_SLOPE * (features @ normal - BOUNDARY_DISTANCE))
        gradient = ((expected * (1 - gaps) - observed) * gaps) @ features
        curvature = BOUNDARY_SLOPE * (expected * (1 - gaps) + observed) @ (gaps * (1 - gaps))
        normal += (gradient - (gradient @ normal) * normal) / max(curvature, 1)
    return normal / (np.linalg.norm(normal) or 1)


class SupportScanner:
    """Searches one log's contexts for gaps in the support of any number of policies.

    Args:
        dense: standardized features, rows × features.
        sparse: a CSR matrix of further features.
        probabilities: the logged propensities. Where an action is withheld those of the others
            differ, so their regression on the contexts often outlines the region.
    """

    def __init__(self, dense: FloatArray, sparse: Any, probabilities: FloatArray) -> None:
        self._indicators = (sparse != 0).astype(np.float64)
        frequent = np.argsort(-self._indicators.sum(axis=0), kind="stable")[:MAX_CATEGORY_AXES]
        features = np.column_stack([self._indicators[:, frequent].toarray(), dense])
        squares = dense**2 if dense.shape[1] <= MAX_SQUARED_FEATURES else dense[:, :0]
        self._design = np.column_stack(
            [np.ones(len(dense)), features[:, :MAX_FITTED_FEATURES], squares]
        )
        self._linear_width = self._design.shape[1] - squares.shape[1]
        self._dense = dense if dense.shape[1] <= MAX_BOUNDARY_FEATURES else dense[:, :0]
        self._axes = [_bin_axes(features)]
        if np.ptp(probabilities) > 0:
            self._axes.append(_bin_axes(self._fit_scores(np.log(probabilities))))

    def find_gap(self, weights: FloatArray, mean_weights: FloatArray) -> SupportGap:
        """Return the region with the strongest evidence that `weights` are too low on average.

        Args:
            mean_weights: each row's expected weight under full support, which is the probability
                that the policy gives to the actions in question.
        """
        # Dividing by a bound on the weight gives counts that vary no more than Poisson counts do.
        bounds = self._estimate_weight_bounds(weights)
        expected, observed = mean_weights / bounds, weights / bounds
        scores = [self._fit_scores(observed - expected), *self._fit_distances(observed, expected)]
        groups = [*self._axes, _bin_axes(np.column_stack(scores))]
        axes = _Axes(
            np.hstack([group.bins for group in groups]),
            np.vstack([group.search_costs for group in groups]),
        )
        whole_log = _Region(np.arange(len(weights)), 0.0, 0.0)
        regions = _narrow_region(whole_log, axes, expected, observed, BEAM_WIDTH)
        for region in regions.copy():
            for _ in range(MAX_BOX_DIMENSIONS - 1):
                (region,) = _narrow_region(region, axes, expected, observed, 1)
                regions.append(region)
        best = max(regions, key=lambda region: region.evidence)
        rows = np.zeros(len(weights), bool)
        rows[best.rows] = True
        missing_fraction = 1 - observed[rows].sum() / expected[rows].sum()
        return SupportGap(rows, float(missing_fraction), best.evidence)

    def _fit_scores(self, targets: FloatArray) -> FloatArray:
        """Return out-of-fold predictions: linear, quadratic, and from the sparse features."""
        centered = targets - targets.mean()
        all_rows = np.ones(len(targets), bool)
        scores = [
            _predict_out_of_fold(self._design[:, :width], centered, all_rows)
            for width in sorted({self._linear_width, self._design.shape[1]})
        ]
        if self._indicators.nnz:
            scores.append(np.empty(len(targets)))
            for fold in FOLDS:
                in_training = np.ones(len(targets))
                in_training[fold] = 0
                sums = (in_training * centered) @ self._indicators
                counts = in_training @ self._indicators + CATEGORY_PRIOR_ROWS
                scores[-1][fold] = (self._indicators @ (sums / counts))[fold]
        return np.column_stack(scores)

    def _fit_distances(self, observed: FloatArray, expected: FloatArray) -> list[FloatArray]:
        """Return out-of-fold distances along a fitted normal, if there are several features."""
        if self._dense.shape[1] < 2:
            return []
        distances = np.empty(len(observed))
        for fold in FOLDS:
            rows = np.delete(np.arange(min(len(observed), MAX_BOUNDARY_ROWS)), fold)
            normal = _fit_boundary(self._dense[rows], observed[rows], expected[rows])
            distances[fold] = self._dense[fold] @ normal
        return [distances]

    def _estimate_weight_bounds(self, weights: FloatArray) -> FloatArray:
        """Return for each context a high estimate of the weight that a matching row would have."""
        from scipy.special import logsumexp

        matched = weights > 0
        largest = max(weights.max(), 1.0)
        if matched.sum() <= 2 * self._design.shape[1] or np.ptp(weights[matched]) == 0:
            return np.full(len(weights), largest)
        targets = np.log(np.where(matched, weights, 1))
        predicted = _predict_out_of_fold(self._design, targets - targets[matched].mean(), matched)
        # Calibrate to the weights' second moment, and add a margin for the errors of the fit.
        errors = (targets - predicted)[matched]
        predicted += logsumexp(errors, b=weights[matched] / weights.sum()) + errors.std()
        return np.exp(predicted.clip(0, math.log(largest)))


def _bin_axes(values: FloatArray) -> _Axes:
    bins = np.empty(values.shape, np.int64)
    search_costs = np.empty((values.shape[1], len(INTERVAL_STARTS)))
    for axis, column in enumerate(values.T):
        edges = np.unique(np.sort(column)[(BIN_QUANTILES * len(column)).astype(int)])
        bins[:, axis] = edges.searchsorted(column)
        cut_counts = (INTERVAL_STARTS > 0).astype(int) + (len(edges) >= INTERVAL_STOPS)
        # Adjacent cuts give nearly the same region, hence the square root.
        search_costs[axis] = math.log(values.shape[1]) + cut_counts * math.log(len(edges)) / 2
    return _Axes(bins, search_costs)


def _narrow_region(
    region: _Region, axes: _Axes, expected: FloatArray, observed: FloatArray, count: int
) -> list[_Region]:
    """Return the best intersections of `region` with an interval, each on another axis."""
    bins = axes.bins[region.rows]
    expected_sums = _sum_over_intervals(bins, expected[region.rows])
    observed_sums = _sum_over_intervals(bins, observed[region.rows]).clip(0, expected_sums)
    ratios = observed_sums / expected_sums.clip(1e-300)
    deviances = expected_sums - observed_sums + observed_sums * np.log(ratios.clip(1e-300))
    scores = np.where(expected_sums > 0, deviances - axes.search_costs, -np.inf)
    regions = []
    for axis in np.argsort(-scores.max(axis=1), kind="stable")[:count]:
        interval = scores[axis].argmax()
        inside = (bins[:, axis] >= INTERVAL_STARTS[interval]) & (
            bins[:, axis] < INTERVAL_STOPS[interval]
        )
        search_cost = region.search_cost + axes.search_costs[axis, interval]
        regions.append(_Region(region.rows[inside], deviances[axis, interval], search_cost))
    return regions


def _sum_over_intervals(bins: IntArray, values: FloatArray) -> FloatArray:
    """Return the sum of `values` over the rows in each interval, as axes × intervals."""
    nonzero = np.flatnonzero(values)
    axis_count = bins.shape[1]
    cells = bins[nonzero] + 1 + (BIN_COUNT + 1) * np.arange(axis_count)
    sums = np.bincount(
        cells.ravel(), values[nonzero].repeat(axis_count), axis_count * (BIN_COUNT + 1)
    )
    cumulative = sums.reshape(axis_count, -1).cumsum(axis=1)
    return cumulative[:, INTERVAL_STOPS] - cumulative[:, INTERVAL_STARTS]
