"""The policies that a scikit-learn estimator can fit."""

import numpy as np

from cb_agents.policies.base import ImmutablePolicies
from cb_agents.policies.constant import ConstantPolicy
from cb_agents.policies.encoders import ContextEncoder, Contexts
from cb_agents.policies.fitting import (
    Predictor,
    clone_with_seed,
    fit_unless_data_is_lacking,
    fit_with_weights,
    isolate_estimators,
)
from cb_agents.policies.named_encoders import FixedWidthEncoder
from cb_agents.policies.oracles import Best, CachingTally, Tally
from cb_agents.policies.policy import Advice, Names, Policy
from cb_core.arrays import FloatArray
from cb_core.features import FeatureEncoder, has_names
from cb_core.features.records import convert_to_dict
from cb_core.inputs import Context
from cb_core.validation import validate_indices

CATEGORY_COLUMNS, HASHED_COLUMNS = 128, 32  # dense columns reserved for named contexts
SPARE_NUMERIC_COLUMNS = 16  # reserved for numeric names that the first context lacks


class FittedPolicy(Policy):
    """One classifier's prediction, or the argmax of one regressor for each action."""

    def __init__(self, policies: "EstimatorPolicies", models: list[Predictor]) -> None:
        super().__init__(policies)
        self.models = models

    def advise(self, contexts: Contexts) -> Advice:
        features = contexts.reshape(len(contexts), -1)
        predictions = np.column_stack([model.predict(features.copy()) for model in self.models])
        if self.policies.is_classifier:
            return validate_indices("the predictions", predictions, self.policies.n_actions)
        return predictions.argmax(axis=1)

    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        return f"fitted {self.policies.estimator!r}"


class EstimatorPolicies(ImmutablePolicies):
    """The policies that a scikit-learn estimator can fit. The oracle is approximate.

    A regressor is fitted to each action's rewards. A classifier is fitted to the actions, each
    weighted by its advantage over the round's worst. A `random_state` of None is replaced by 0, so
    that runs are reproducible. An integer context is one feature.

    Args:
        estimator: an unfitted regressor or classifier.
        n_actions: the number of actions.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> policies = EstimatorPolicies(DecisionTreeClassifier(), n_actions=2)
    >>> policies.best([[0.0], [1.0]], [[1, 0], [0, 1]]).value
    2.0
    """

    def __init__(self, estimator: Predictor, n_actions: int) -> None:
        from sklearn.base import is_classifier

        super().__init__(n_actions, exact=False)
        self.estimator = clone_with_seed(estimator)
        self.is_classifier = is_classifier(estimator)

    def create_context_encoder(self, context: Context) -> ContextEncoder:
        if not has_names(context):
            return super().create_context_encoder(context)
        if (array := np.asarray(context)).dtype.kind in "biuf" and np.isfinite(array).all():
            return super().create_context_encoder(context)  # a numeric table keeps its width
        numeric_columns = len(convert_to_dict(context)) + SPARE_NUMERIC_COLUMNS
        feature_encoder = FeatureEncoder(CATEGORY_COLUMNS, HASHED_COLUMNS, numeric_columns)
        width = CATEGORY_COLUMNS + HASHED_COLUMNS + 2 * numeric_columns  # with missing indicators
        return FixedWidthEncoder(feature_encoder, width, is_adaptive=True)

    def tally(self) -> Tally:
        return CachingTally(self, self._find_best_policy)

    def _find_best_policy(self, contexts: Contexts, rewards: FloatArray) -> Best:
        policies: list[Policy] = [ConstantPolicy(self, int(rewards.sum(axis=0).argmax()))]
        counts = np.count_nonzero(rewards > rewards.min(axis=1, keepdims=True), axis=0)
        with isolate_estimators():
            fitted = fit_unless_data_is_lacking(
                lambda rows: self._fit_policy(contexts[rows], rewards[rows]), len(rewards), counts
            )
            policies[:0] = [] if fitted is None else [fitted]
            rows = np.arange(len(rewards))
            values = [float(rewards[rows, policy.advise(contexts)].sum()) for policy in policies]
        return Best(policies[int(np.argmax(values))], max(values), exact=False)

    def _fit_policy(self, contexts: Contexts, rewards: FloatArray) -> Policy:
        policy = FittedPolicy(self, self._fit_models(contexts.reshape(len(contexts), -1), rewards))
        policy.advise(contexts[:1])  # some estimators raise only in predict
        return policy

    def _fit_models(self, features: FloatArray, rewards: FloatArray) -> list[Predictor]:
        from sklearn.base import clone

        if not self.is_classifier:
            return [
                clone(self.estimator).fit(features.copy(), column.copy()) for column in rewards.T
            ]
        advantages = rewards - rewards.min(axis=1, keepdims=True)
        rows, actions = np.nonzero(advantages)
        weights = advantages[rows, actions]
        return [fit_with_weights(clone(self.estimator), features[rows], actions, weights)]
