"""Estimation of the logging policy, for a log without propensities."""

import warnings
from typing import Any

import numpy as np

from cb_agents.logs.design import DesignEncoder
from cb_agents.logs.folds import FOLD_COUNT
from cb_agents.logs.raw_rows import take_rows
from cb_core.arrays import BoolArray, FloatArray, IntArray, iterate_chunks
from cb_core.inputs import Table
from cb_core.rounds import FeatureRows

MAX_TRAINING_ROWS = 50_000
MAX_CATEGORY_COLUMNS = 512
MAX_BOOSTED_ACTIONS = 20  # boosting fits one tree for each action in each iteration
MAX_BOOSTED_COLUMNS = 128
INVERSE_PENALTIES = 0.01, 1.0, 100.0  # of the logistic regressions
MIN_ACTION_ROWS = 2 * FOLD_COUNT  # if no action has this many, the contexts are ignored


class PropensityModel:
    """A classifier of the logged action, with the lowest log loss on the first fold.

    Args:
        contexts, actions, masks, folds: of a shuffled log.

    Attributes:
        propensities: the out-of-fold probability of each of `actions`.
    """

    def __init__(
        self,
        contexts: FeatureRows,
        actions: IntArray,
        action_count: int,
        masks: BoolArray | None,
        folds: IntArray,
    ) -> None:
        self._encoder = DesignEncoder.fit(contexts, MAX_CATEGORY_COLUMNS)
        self._frequencies = np.bincount(actions, minlength=action_count) / len(actions)
        self._classifier: Any = None
        self._row_count = len(actions)
        design = self._encoder.encode(contexts)
        fold_rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

        def predict_fold(classifier: Any, rows: IntArray) -> FloatArray:
            training = np.delete(np.arange(len(actions)), rows)[:MAX_TRAINING_ROWS]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="sklearn")  # validation judges the fit
                self._classifier = classifier.fit(design[training], actions[training])
            self._row_count = len(training)
            return self._predict(design[rows], actions[rows], take_rows(masks, rows))

        has_one_action = any(len(np.unique(np.delete(actions, rows))) < 2 for rows in fold_rows)
        if has_one_action or np.bincount(actions).max() < MIN_ACTION_ROWS:
            self.propensities = self._predict(design, actions, masks)
            return
        best = max(
            _create_classifiers(action_count),
            key=lambda classifier: np.log(predict_fold(classifier, fold_rows[0])).sum(),
        )
        self.propensities = np.empty(len(actions))
        for rows in fold_rows:
            self.propensities[rows] = predict_fold(best, rows)

    def predict_propensities(
        self, contexts: FeatureRows, actions: IntArray, masks: BoolArray | None
    ) -> FloatArray:
        """Return the probability of each action in other rows of the log."""
        propensities = self._predict(self._encoder.encode(contexts), actions, masks)
        return np.where(propensities > 0, propensities, 1 / self._row_count)  # an unseen action

    def _predict(self, design: Table, actions: IntArray, masks: BoolArray | None) -> FloatArray:
        parts = []
        for rows in iterate_chunks(len(actions), len(self._frequencies) + design.shape[1]):
            # One pseudo-row keeps an action positive that the training rows lack.
            predicted = np.tile(self._frequencies / self._row_count, (len(actions[rows]), 1))
            if self._classifier is not None:
                predicted[:, self._classifier.classes_] += self._classifier.predict_proba(
                    design[rows]
                )
            if masks is not None:
                predicted *= masks[rows]
            parts.append(
                predicted[np.arange(len(predicted)), actions[rows]] / predicted.sum(axis=1)
            )
        return np.concatenate(parts)


def _convert_to_dense(design: Table) -> FloatArray:
    return design[:, :MAX_BOOSTED_COLUMNS].toarray()


def _create_classifiers(action_count: int) -> list[object]:
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    classifiers = [DummyClassifier(), *(LogisticRegression(C=c) for c in INVERSE_PENALTIES)]
    if action_count <= MAX_BOOSTED_ACTIONS:
        densify = FunctionTransformer(_convert_to_dense)
        boosting = HistGradientBoostingClassifier(
            max_iter=50, max_leaf_nodes=8, early_stopping=False, random_state=0
        )
        classifiers.append(make_pipeline(densify, boosting))
    return classifiers
