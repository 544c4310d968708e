"""Agents read features by name and actions by label."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import AGENT_NAMES, draw_rounds, make_small_env, play_rounds
from sklearn.tree import DecisionTreeRegressor

import cb_agents
from cb_agents.interface.matching import find_labels

ENV = make_small_env("features")
CONTEXTS, REWARDS, _ = draw_rounds(ENV, 100)
TABLE = pd.DataFrame(CONTEXTS, columns=["mobile", "desktop"])
CONTEXTUAL_NAMES = [name for name in AGENT_NAMES if name not in ("uniform", "exp3")]
REGRESSION_NAMES = ["linucb", "lints", "epsilon-greedy", "squarecb", "kernel-ucb", "auto"]


def draw_city_rounds(round_count):
    """Action 1 is best in Oslo, which first appears after 20 rounds. Some ages are missing."""
    rng = np.random.default_rng(0)
    cities = ["Lima"] * 20 + rng.choice(["Lima", "Oslo", "Rome"], round_count - 20).tolist()
    contexts = [
        {"city": city, "age": rng.normal(40, 9) if rng.random() < 0.9 else None} for city in cities
    ]
    return contexts, np.array([[city != "Oslo", city == "Oslo"] for city in cities], float)


@pytest.mark.parametrize("name", CONTEXTUAL_NAMES)
def test_column_order_does_not_change_the_distribution(name):
    agent = cb_agents.make(name, ENV, 100, seed=0)
    play_rounds(agent, [row for _, row in TABLE.iterrows()], REWARDS)
    expected, reordered = agent.probabilities_batch(TABLE), TABLE[["desktop", "mobile"]]
    np.testing.assert_allclose(agent.probabilities_batch(reordered), expected)
    np.testing.assert_allclose(agent.probabilities_batch(CONTEXTS), expected)
    for row in range(10):
        for context in reordered.iloc[row], reordered.iloc[row].to_dict(), CONTEXTS[row]:
            np.testing.assert_allclose(agent.probabilities(context), expected[row])
    with pytest.raises(ValueError, match=r"desktop|mobile"):
        agent.act({"tablet": 1.0, "watch": 0.0})


def create_class_agents():
    table = pd.DataFrame(draw_city_rounds(100)[0])
    rules = [lambda row: 0, lambda row: int(row["city"] == "Oslo")]
    return {
        "stumps": cb_agents.Exp4(cb_agents.StumpPolicies.from_contexts(table, 2), eta=0.3, seed=0),
        "functions": cb_agents.Exp4(cb_agents.FinitePolicies(rules, 2), seed=0),
        "linear": cb_agents.EpochGreedy(cb_agents.LinearPolicies.from_contexts(table, 2), seed=0),
        "estimator": cb_agents.EpochGreedy(
            cb_agents.EstimatorPolicies(DecisionTreeRegressor(max_depth=1), 2), seed=0
        ),
    }


@pytest.mark.parametrize("name", [*REGRESSION_NAMES, "stumps", "functions", "linear", "estimator"])
def test_learns_from_categories_that_appear_later(name):
    agent = create_class_agents().get(name) or cb_agents.algorithms.registry.get_constructor(name)(
        2, seed=0
    )
    play_rounds(agent, *draw_city_rounds(400))
    probabilities = agent.probabilities_batch([{"city": "Oslo", "age": 41}, {"city": "Rome"}])
    assert probabilities[0, 1] > 0.8
    assert probabilities[1, 0] > 0.8
    assert agent.probabilities({"city": "Kyiv", "age": 30}).sum() == pytest.approx(1)


def test_growing_ridge_matches_a_fit_on_the_final_columns():
    rng = np.random.default_rng(0)
    codes, rewards = np.minimum(rng.integers(6, size=90), np.arange(90) // 10), rng.random(90)
    growing, fixed = cb_agents.LinUCB(1, alpha=1.0), cb_agents.LinUCB(1, alpha=1.0)
    for code, reward in zip(codes, rewards, strict=True):
        growing.observe({"code": f"c{code}"}, 0, reward)
    fixed.observe_batch(np.eye(6)[codes], [0] * 90, rewards)
    for code in range(6):
        assert growing.mean_rewards({"code": f"c{code}"}) == pytest.approx(
            fixed.mean_rewards(np.eye(6)[code])
        )


def test_fitted_policy_reads_rows_by_name():
    agent = cb_agents.ExploreThenERM(cb_agents.LinearPolicies(2, 3), 100, n_explore=99, seed=0)
    play_rounds(agent, TABLE.to_dict("records"), REWARDS)
    reordered = TABLE[["desktop", "mobile"]].to_dict("records")
    assert list(map(agent.policy, reordered)) == agent.probabilities_batch(TABLE).argmax(1).tolist()


@pytest.mark.parametrize("name", CONTEXTUAL_NAMES)
def test_sparse_rows_give_the_same_actions_as_dense_rows(name):
    dense, sparse = (cb_agents.make(name, ENV, 100, seed=0) for _ in range(2))
    matrix = scipy.sparse.csr_matrix(CONTEXTS)
    assert play_rounds(sparse, list(matrix), REWARDS) == play_rounds(dense, CONTEXTS, REWARDS)
    np.testing.assert_allclose(
        sparse.probabilities_batch(matrix), dense.probabilities_batch(CONTEXTS)
    )


def create_log(labels):
    actions = np.tile(labels, 100)
    table = pd.DataFrame(
        {"x": 1.0, "action": actions, "reward": actions == "push", "probability": 1 / len(labels)}
    )
    return cb_agents.read_log(table)


def test_warm_start_matches_actions_by_label():
    agent = cb_agents.LinUCB(3)
    agent.warm_start(create_log(["email", "push", "sms"]))
    agent.warm_start(create_log(["sms", "push"]))
    assert agent.mean_rewards({"x": 1.0}) == pytest.approx([0, 1, 0], abs=0.02)
    assert agent.act({"x": 1.0}).id == "push"
    agent.observe({"x": 1.0}, "push", 1.0)
    with pytest.raises(ValueError, match="'Push' is not among"):
        agent.observe({"x": 1.0}, "Push", 1.0)
    with pytest.raises(ValueError, match="'fax'"):
        agent.warm_start(create_log(["fax", "push"]))
    assert agent.labels == ["email", "push", "sms"]


@pytest.mark.parametrize(
    ("n_actions", "logged", "labels"),
    [(3, [1, 2, 3], ["1", "2", "3"]), (3, [5, 10, 20], ["5", "10", "20"]), (4, [1, 2, 3], None)],
)
def test_logged_integers_are_indices_only_if_they_fit(n_actions, logged, labels):
    agent = cb_agents.LinUCB(n_actions)
    agent.warm_start(create_log(logged))
    assert agent.labels == labels
    indices = find_labels(logged, agent.labels, agent.n_actions)
    assert indices.tolist() == (logged if labels is None else [0, 1, 2])
