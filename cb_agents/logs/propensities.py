"""Estimation of the logging policy, for a log without propensities."""

import warnings
from typing import Any

import numpy as np

from cb_agents.logs.design import DesignEncoder
from cb_agents.logs.folds import FOLD_COUNT
from cb_core.arrays import BoolArray, FloatArray, IntArray, iterate_chunks
from cb_core.rounds import FeatureRows

MAX_TRAINING_ROWS = 50_000
MAX_CATEGORY_COLUMNS = 512
MAX_BOOSTED_ACTIONS = 20  # boosting fits one tree for each action in each iteration
MAX_BOOSTED_COLUMNS = 128
INVERSE_PENALTIES = 0.01, 1.0, 100.0  # of the logistic regressions
MIN_ACTION_ROWS = 2 * FOLD_COUNT  # if no action has this many, the contexts are ignored


def estimate_propensities(
    contexts: FeatureRows,
    actions: IntArray,
    action_count: int,
    masks: BoolArray | None,
    folds: IntArray,
) -> FloatArray:
    """Return the out-of-fold probability of each action of a shuffled log.

    The classifier is the one with the lowest log loss on the first fold.
    """
    design = DesignEncoder.fit(contexts, MAX_CATEGORY_COLUMNS).encode(contexts)
    frequencies = np.bincount(actions, minlength=action_count) / len(actions)
    fold_rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

    def predict_fold(classifier: Any, fold: IntArray) -> FloatArray:
        training = np.delete(np.arange(len(actions)), fold)[:MAX_TRAINING_ROWS]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="sklearn")  # validation judges the fit
            classifier.fit(design[training], actions[training])
        parts = []
        for chunk in iterate_chunks(len(fold), action_count + design.shape[1]):
            rows = fold[chunk]
            # One pseudo-row keeps an action positive that the training rows lack.
            predicted = np.tile(frequencies / len(training), (len(rows), 1))
            predicted[:, classifier.classes_] += classifier.predict_proba(design[rows])
            if masks is not None:
                predicted *= masks[rows]
            parts.append(predicted[np.arange(len(rows)), actions[rows]] / predicted.sum(axis=1))
        return np.concatenate(parts)

    most_frequent_count = np.bincount(actions).max()
    has_one_action = any(len(np.unique(np.delete(actions, fold))) < 2 for fold in fold_rows)
    if has_one_action or most_frequent_count < MIN_ACTION_ROWS:
        return frequencies[actions] / (1 if masks is None else masks @ frequencies)
    best = max(
        _create_classifiers(action_count),
        key=lambda classifier: np.log(predict_fold(classifier, fold_rows[0])).sum(),
    )
    propensities = np.empty(len(actions))
    for fold in fold_rows:
        propensities[fold] = predict_fold(best, fold)
    return propensities


def _create_classifiers(action_count: int) -> list[Any]:
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    classifiers = [DummyClassifier(), *(LogisticRegression(C=c) for c in INVERSE_PENALTIES)]
    if action_count <= MAX_BOOSTED_ACTIONS:
        densify = FunctionTransformer(lambda design: design[:, :MAX_BOOSTED_COLUMNS].toarray())
        boosting = HistGradientBoostingClassifier(
            max_iter=50, max_leaf_nodes=8, early_stopping=False, random_state=0
        )
        classifiers.append(make_pipeline(densify, boosting))
    return classifiers
