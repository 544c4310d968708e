"""Users' scikit-learn estimators: input that they overwrite, little data, routing and seeds."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import cb_agents
from cb_agents import exploration, models
from cb_agents.serialization import dump_bytes, find_user_objects, load_bytes

CONTEXTS = np.random.default_rng(0).uniform(10, 20, (400, 1))
REWARDS = (CONTEXTS[:, 0] - 10) / 10


def create_agent(estimator):
    return cb_agents.RegressionAgent(models.Estimator(estimator), exploration.SquareCB(), 1, seed=0)


def predict_after_training(estimator):
    agent = create_agent(estimator)
    agent.observe_batch(CONTEXTS, np.zeros(400), REWARDS, weights=1 + np.arange(400) % 2)
    return np.concatenate([agent.mean_rewards([x]) for x in (11.0, 19.0)])


@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(copy_X=False),
        make_pipeline(StandardScaler(copy=False), Ridge()),
        KNeighborsRegressor(100),
        GridSearchCV(DecisionTreeRegressor(), {"max_depth": [5, 6]}, cv=KFold(2, shuffle=True)),
    ],
    ids=["in place", "pipeline in place", "many neighbors", "shuffled folds"],
)
@pytest.mark.parametrize("is_routing_enabled", [False, True])
def test_estimator_learns_reproducibly(estimator, is_routing_enabled):
    with sklearn.config_context(enable_metadata_routing=is_routing_enabled):
        first, second = predict_after_training(estimator), predict_after_training(estimator)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, [0.1, 0.9], atol=0.08)


def test_policy_class_is_not_affected_by_an_estimator_that_overwrites_its_input():
    estimator = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False))
    best = cb_agents.EstimatorPolicies(estimator, 2).best(CONTEXTS, np.c_[REWARDS, 1 - REWARDS])
    assert [best.policy([x]) for x in (11.0, 19.0)] == [1, 0]


def test_different_estimators_under_one_parameter_name_are_kept_apart(tmp_path):
    def create_corral():
        return cb_agents.Corral([create_agent(DecisionTreeRegressor(max_depth=d)) for d in (1, 9)])

    create_corral().save(path := tmp_path / "corral.npz")
    for loaded in (
        cb_agents.load(path, like=create_corral()),
        load_bytes(dump_bytes(create_corral()), find_user_objects(create_corral())),
    ):
        assert [agent.model.estimator.max_depth for agent in loaded.agents] == [1, 9]
    with pytest.raises(ValueError, match="like=agent"):
        cb_agents.load(path, estimator=DecisionTreeRegressor())
