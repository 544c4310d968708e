"""Reward models, and their cross-fitted predictions of every action's reward on a log."""

import copy
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.logs.candidate_pool import EncodedCandidates
from cb_agents.logs.design import DesignEncoder
from cb_agents.logs.folds import FOLD_COUNT, assign_folds, can_split_by_cluster
from cb_agents.logs.log import Log
from cb_agents.logs.raw_rows import expand_ranges
from cb_agents.serialization import register_class
from cb_core.arrays import BoolArray, FloatArray, IntArray, iterate_chunks
from cb_core.features.rows import compute_offsets, get_offsets, slice_rows
from cb_core.inputs import Table
from cb_core.rounds import FeatureRows
from cb_core.validation import check_array_size, format_value, validate_finite_array

MAX_COEFFICIENTS = 2**21  # of one model; rarer sparse features are left out
MAX_CANDIDATE_KEYS = 2**11  # the most frequent ids and categories of candidates, which get columns
MAX_TRAINING_ENTRIES = 2**22  # non-zero elements of the design; a longer log is subsampled
INTERCEPT_PENALTY = 2.0  # shrinks each action's mean as this many rows at the overall mean would
PENALTY_RATIO = 8.0  # between successive ridge penalties that are validated
MIN_PENALTY = 0.1
SOLVER_TOLERANCE = 1e-3  # relative residual at which conjugate gradients stop
MAX_SOLVER_ITERATIONS = 50
MAX_CACHED_CHUNKS = 16  # of predictions, which every further policy reuses


class Regressor(Protocol):
    """A scikit-learn regressor, or a classifier with `predict_proba`."""

    def fit(self, features: FloatArray, rewards: FloatArray, /) -> object: ...


class RewardModel(Protocol):
    def predict_log(self, log: Log) -> FloatArray:
        """Return rows × actions predictions, for a slice of the log that was fitted."""


def _pad_rows(values: ArrayLike, counts: IntArray, width: int) -> FloatArray:
    """Spread consecutive groups of `counts` values over the rows of a zero matrix."""
    padded = np.zeros((len(counts), width))
    padded[np.arange(width) < counts[:, None]] = values
    return padded


@register_class("bilinear-reward-model")
class BilinearModel:
    """Predicts xᵀ W a from the context's features x and the action's features a.

    Both begin with an intercept, and a fixed action's only feature is its index. The model
    therefore has effects that all actions share, and effects of each action.
    """

    def __init__(
        self, context_design: DesignEncoder, action_design: DesignEncoder, coefficients: FloatArray
    ) -> None:
        self.context_design, self.action_design = context_design, action_design
        self.coefficients = coefficients

    def predict_actions(self, contexts: FeatureRows, action_count: int) -> FloatArray:
        projections = self.context_design.encode(contexts).dot(self.coefficients)
        predictions = projections[:, :1].repeat(action_count, axis=1)
        predictions[:, self.action_design.keys] += projections[:, 1:]
        return predictions

    def predict_candidates(
        self, contexts: FeatureRows, candidates: EncodedCandidates, width: int
    ) -> FloatArray:
        design, counts = self.action_design.encode(candidates.rows), candidates.counts
        offsets, parts = compute_offsets(counts), []
        row_width = design.shape[1] + width * design.nnz // design.shape[0]
        for chunk in iterate_chunks(len(counts), row_width):
            rows = slice_rows(contexts, chunk.start, chunk.stop)
            projections = self.context_design.encode(rows).dot(self.coefficients)
            entries = design[candidates.codes[offsets[chunk.start] : offsets[chunk.stop]]]
            starts = np.arange(len(projections)).repeat(counts[chunk]) * design.shape[1]
            factors = projections.take(starts.repeat(np.diff(entries.indptr)) + entries.indices)
            parts.append(np.add.reduceat(entries.data * factors, entries.indptr[:-1]))
        return _pad_rows(np.concatenate(parts), counts, width)

    def predict_log(self, log: Log) -> FloatArray:
        contexts = log.get_context_rows()
        if log.candidates is None:
            return self.predict_actions(contexts, log.n_actions)
        return self.predict_candidates(contexts, log.get_candidate_rows(), log.n_actions)


class BilinearRegression:
    """Ridge regression of a `BilinearModel` on a shuffled log, with a validated penalty.

    Args:
        has_bins: whether numeric features also have an effect for each of their quantile bins.
        uses_contexts: if False, the model has only the actions' effects, and the rows are weighted
            by their inverse propensities instead.

    Attributes:
        row_count: how many of the log's first rows are used.
        validation_error: the mean squared error on the first fold.
    """

    def __init__(self, log: Log, has_bins: bool = False, uses_contexts: bool = True) -> None:
        entry_counts = _count_entries(log.encoding.context_rows, has_bins)[log.source_rows]
        entry_counts = entry_counts if uses_contexts else np.ones_like(entry_counts)
        entry_counts *= _count_entries(log.get_action_rows(log.actions), has_bins)
        row_count = max(entry_counts.cumsum().searchsorted(MAX_TRAINING_ENTRIES), FOLD_COUNT)
        self._folds, log = assign_folds(log.clusters, len(log))[:row_count], log[:row_count]
        contexts, actions = log.get_context_rows(), log.get_action_rows(log.actions)
        key_count = log.n_actions if log.candidates is None else MAX_CANDIDATE_KEYS
        self._action_design = DesignEncoder.fit(actions, key_count, has_bins)
        width = self._action_design.column_count
        contexts = contexts if uses_contexts else FeatureRows(contexts.dense[:, :0])
        self._context_design = DesignEncoder.fit(contexts, MAX_COEFFICIENTS // width, has_bins)
        self._intercept_count = width if uses_contexts else 1  # columns with INTERCEPT_PENALTY
        self._shape = self._context_design.column_count, width
        check_array_size("the reward model", FOLD_COUNT, *self._shape, hint="pass model=")
        chunks = iterate_chunks(len(log), int(entry_counts.mean()))
        self._design, self._columns = _stack_used_columns(
            [self._encode_products(contexts, actions, chunk) for chunk in chunks]
        )
        self._transposed_design = self._design.T
        self._transposed_squares = copy.copy(self._transposed_design)  # shares the indices
        self._transposed_squares.data = self._design.data**2
        self._rewards, self.row_count, self.has_bins = log.rewards, len(log), has_bins
        weights = log.compute_training_weights(balances_actions=not uses_contexts)
        self._weights = np.ones(len(log)) if weights is None else weights
        self._penalty, self.validation_error = self._select_penalty()

    def fit_model(self, excluded_fold: int | None = None) -> BilinearModel:
        """Fit on all rows but those in `excluded_fold`."""
        coefficients = np.zeros(self._shape)
        coefficients.flat[self._columns] = self._solve(self._folds == excluded_fold, self._penalty)
        return BilinearModel(self._context_design, self._action_design, coefficients)

    def _encode_products(self, contexts: FeatureRows, actions: FeatureRows, rows: slice) -> Table:
        return _multiply_rows(
            self._context_design.encode(slice_rows(contexts, rows.start, rows.stop)),
            self._action_design.encode(slice_rows(actions, rows.start, rows.stop)),
        )

    def _select_penalty(self) -> tuple[float, float]:
        """Return the best penalty and its validation error."""
        penalties = [float(len(self._rewards))]
        while penalties[-1] / PENALTY_RATIO >= MIN_PENALTY:
            penalties.append(penalties[-1] / PENALTY_RATIO)

        is_held_out, errors = self._folds == self._folds[0], []
        for penalty in penalties:
            residuals = self._design @ self._solve(is_held_out, penalty) - self._rewards
            errors.append(float(np.average(residuals**2, weights=self._weights * is_held_out)))
        return penalties[np.argmin(errors)], min(errors)

    def _solve(self, is_excluded: BoolArray, penalty: float) -> FloatArray:
        """Solve the normal equations, scaled to a unit diagonal, by conjugate gradients."""
        from scipy.sparse.linalg import LinearOperator, cg

        # A single row has no other fold.
        included = self._weights * (~is_excluded | is_excluded.all())
        mean = np.average(self._rewards, weights=included)
        is_intercept = self._columns < self._intercept_count
        penalties = np.where(is_intercept, INTERCEPT_PENALTY, penalty)
        scales = (self._transposed_squares @ included + penalties) ** -0.5

        def multiply(vector: FloatArray) -> FloatArray:
            predictions = included * (self._design @ (scales * vector))
            return scales * (self._transposed_design @ predictions + penalties * scales * vector)

        moments = scales * (self._transposed_design @ (included * (self._rewards - mean)))
        moment_scale = np.abs(moments).max() or 1.0
        moments /= moment_scale
        solution, _ = cg(
            LinearOperator((len(scales), len(scales)), multiply, dtype=float),
            moments,
            atol=SOLVER_TOLERANCE * np.linalg.norm(moments),
            maxiter=MAX_SOLVER_ITERATIONS,
        )
        coefficients = moment_scale * scales * solution
        coefficients[0] += mean
        return coefficients


def _count_entries(rows: FeatureRows, has_bins: bool) -> IntArray:
    return 1 + (1 + has_bins) * rows.dense.shape[1] + np.diff(get_offsets(rows))


def _multiply_rows(left: Table, right: Table) -> Table:
    """Return the row-wise Kronecker product of CSR matrices."""
    from scipy.sparse import csr_array

    left_lengths, right_lengths = np.diff(left.indptr), np.diff(right.indptr)
    repeats = right_lengths.repeat(left_lengths)
    right_entries = expand_ranges(right.indptr[:-1].repeat(left_lengths), repeats)
    values = left.data.repeat(repeats) * right.data[right_entries]
    columns = left.indices.astype(np.int64).repeat(repeats) * right.shape[1]
    columns += right.indices[right_entries]
    offsets = compute_offsets(left_lengths * right_lengths)
    shape = left.shape[0], left.shape[1] * right.shape[1]
    return csr_array((values, columns.astype(np.int32), offsets.astype(np.int32)), shape)


def _stack_used_columns(blocks: list[Table]) -> tuple[Any, IntArray]:
    """Stack CSR matrices without their empty columns, and return the columns that remain."""
    from scipy.sparse import csr_array, vstack

    matrix = vstack(blocks, "csr")
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[matrix.indices] = True
    columns = (is_used.cumsum(dtype=matrix.indices.dtype) - 1)[matrix.indices]
    return csr_array((matrix.data, columns, matrix.indptr)), np.flatnonzero(is_used)


class EstimatorModel:
    """Clones of a scikit-learn estimator: one for each action, or one for all candidates."""

    def __init__(self, estimator: Regressor, log: Log) -> None:
        from sklearn.base import clone, is_classifier

        self._is_classifier = is_classifier(estimator)
        if not hasattr(estimator, "predict_proba" if self._is_classifier else "predict"):
            raise TypeError(
                "model must be a scikit-learn regressor, or a classifier with predict_proba, not "
                f"{format_value(estimator)}"
            )
        features, groups = log.contexts.reshape(len(log), -1), log.actions
        if log.candidates is not None:
            features, groups = (
                np.hstack([features, log.get_action_rows(log.actions).dense]),
                0 * groups,
            )
        self._means = np.full(log.n_actions, log.rewards.mean())
        self._estimators = {}
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            self._means[group] = log.rewards[rows].mean()
            if not self._is_classifier or np.ptp(log.rewards[rows]) > 0:
                self._estimators[group] = clone(estimator).fit(features[rows], log.rewards[rows])

    def predict_log(self, log: Log) -> FloatArray:
        features = log.contexts.reshape(len(log), -1)
        if log.candidates is None:
            columns = [self._predict_group(action, features) for action in range(log.n_actions)]
            return np.column_stack(columns)
        candidates, codes, counts = log.get_candidate_rows()
        features = np.hstack([features.repeat(counts, axis=0), candidates.dense[codes]])
        return _pad_rows(self._predict_group(0, features), counts, log.n_actions)

    def _predict_group(self, group: int, features: FloatArray) -> FloatArray:
        estimator = self._estimators.get(group)
        if estimator is None:
            return np.full(len(features), self._means[group])
        if self._is_classifier:
            return estimator.predict_proba(features) @ estimator.classes_
        return validate_finite_array("the predictions of model", estimator.predict(features), 1)


def fit_reward_model(log: Log, estimator: Regressor | None = None) -> RewardModel:
    """Fit `estimator`, by default a `BilinearModel`, on all rows of a shuffled log."""
    if estimator is None:
        return BilinearRegression(log).fit_model()
    return EstimatorModel(estimator, log)


def select_regression(log: Log) -> BilinearRegression:
    """Return the linear regression or the one with bins, whichever validates better."""
    linear = BilinearRegression(log)
    if log.dense_feature_count + log.get_action_rows(log.actions).dense.shape[1] == 0:
        return linear
    binned = BilinearRegression(log, has_bins=True)
    row_count = min(linear.row_count, binned.row_count)
    if row_count < linear.row_count:  # errors are comparable only on the same rows
        is_better = binned.validation_error < BilinearRegression(log[:row_count]).validation_error
    else:
        is_better = binned.validation_error < linear.validation_error
    return binned if is_better else linear


class CrossFittedRewards:
    """Predicts each row of a shuffled log by a model that was fitted on the other folds.

    Args:
        estimator: a scikit-learn estimator, or a regression on `log`; by default a linear one.
    """

    def __init__(self, log: Log, estimator: Regressor | BilinearRegression | None = None) -> None:
        self._log, self._folds = log, assign_folds(log.clusters, len(log))
        self._splits_by_cluster = can_split_by_cluster(log.clusters)
        self._models: list[RewardModel]
        self._bounds = -np.inf, np.inf
        if estimator is None or isinstance(estimator, BilinearRegression):
            regression = estimator or BilinearRegression(log)
            self._models = list(map(regression.fit_model, range(FOLD_COUNT)))
            self._bounds = log.rewards.min(), log.rewards.max()
        else:
            masks = (self._folds != fold for fold in range(FOLD_COUNT))
            self._models = [EstimatorModel(estimator, log[m] if m.any() else log) for m in masks]
        self._cache: dict[tuple[int, int], FloatArray] = {}

    def copy_for_rows(self, log: Log) -> Self:
        """Return the same models as predictors of other rows, whose clusters keep their folds."""
        other = copy.copy(self)
        other._log, other._cache, other._folds = log, {}, np.zeros(len(log), np.int64)
        if self._splits_by_cluster and log.clusters is not None:
            other._folds = (log.clusters % np.uint64(FOLD_COUNT)).astype(np.int64)
        return other

    def predict(self, rows: slice) -> FloatArray:
        """Return rows × actions predictions. The array is shared; do not modify it."""
        key = rows.start, rows.stop
        if key in self._cache:
            return self._cache[key]
        row_indices = np.arange(rows.start, rows.stop)
        predictions = np.empty((len(row_indices), self._log.n_actions))
        for fold, model in enumerate(self._models):
            if (in_fold := self._folds[rows] == fold).any():
                predictions[in_fold] = model.predict_log(self._log[row_indices[in_fold]])
        predictions = predictions.clip(*self._bounds)
        if len(self._cache) < MAX_CACHED_CHUNKS:
            self._cache[key] = predictions
        return predictions

    def predict_logged(self) -> FloatArray:
        """Return the prediction for each row's own action."""
        tables = ((self.predict(chunk), chunk) for chunk in self._log.iterate_chunks())
        return np.concatenate(
            [table[np.arange(len(table)), self._log.actions[chunk]] for table, chunk in tables]
        )
