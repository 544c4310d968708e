import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import AGENT_NAMES, make_small_env
from simulated_logs import (
    compute_mean_rewards,
    sample_actions,
    simulate_candidate_log,
    simulate_log,
    simulate_table,
)
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.tree import DecisionTreeClassifier

import cb_agents
from cb_agents import Log, estimate, learn_policy, read_log
from cb_agents.offline.forests import Forest
from cb_agents.offline.reward_models import BilinearRegression, CrossFittedRewards


def test_ridge_regression_solves_its_normal_equations(monkeypatch):
    monkeypatch.setattr(BilinearRegression, "_select_penalty", lambda self: (30.0, 0.0))
    log = simulate_log(0, 300)
    contexts = np.column_stack(
        [np.ones(300), (log.contexts - log.contexts.mean(0)) / log.contexts.std(0)]
    )

    def create_design(actions):
        indicators = np.column_stack([np.ones(300), np.eye(3)[actions]])
        return np.array([np.kron(*pair) for pair in zip(contexts, indicators, strict=True)])

    design, mean = create_design(log.actions), log.rewards.mean()
    gram = design.T @ design + np.diag([2.0] * 4 + [30.0] * 8)
    coefficients = np.linalg.solve(gram, design.T @ (log.rewards - mean))
    expected = [mean + create_design([action] * 300) @ coefficients for action in range(3)]
    predictions = BilinearRegression(log).fit_model().predict_log(log)
    np.testing.assert_allclose(predictions, np.transpose(expected), atol=0.005)


def test_cross_fitting_does_not_memorize_rewards():
    rng = np.random.default_rng(0)
    log = Log(np.arange(500), np.zeros(500, int), rng.random(500), "uniform")
    predictions = CrossFittedRewards(log).predict(slice(0, 500))[:, 0]
    assert np.corrcoef(predictions, log.rewards)[0, 1] < 0.1


def test_learned_policy_is_near_optimal_and_its_estimate_is_unbiased():
    learned = learn_policy(simulate_log(0, 6000))
    assert (learned.policy([0.8, -0.5]), learned.policy([-0.8, 0.5])) == (0, 1)
    contexts = np.random.default_rng(1).uniform(-1, 1, (20_000, 2))
    means = compute_mean_rewards(contexts)
    truth = (learned.policy.probabilities_batch(contexts) * means).sum(axis=1).mean()
    assert truth > 0.97 * means.max(axis=1).mean()
    assert learned.estimate.value == pytest.approx(truth, abs=0.05)


def test_holdout_estimate_exposes_overfitting():
    rng = np.random.default_rng(0)
    log = Log(
        rng.integers(1000, size=4000), rng.integers(2, size=4000), rng.random(4000), "uniform"
    )
    result = learn_policy(log, cb_agents.TabularPolicies(1000, 2)).estimate
    assert result.low < 0.5 < result.high


def test_learned_policy_uses_the_names_of_the_log():
    frame = simulate_table(0)
    policy = learn_policy(read_log(frame)).policy
    assert all(name in repr(policy) for name in ("city", "email", "push"))
    oslo_row = frame[frame["city"] == "Oslo"].iloc[0]
    for row in oslo_row, oslo_row[::-1], dict(oslo_row), {"city": "Oslo", "new": 1}:
        assert (policy(row), policy(row).id) == (1, "push")
    assert policy(oslo_row, mask=[True, False]).id == "email"
    with pytest.raises(ValueError, match="country"):
        policy({"country": "NO"})


def test_policy_transfers_to_the_same_rows_in_another_order():
    frame = simulate_table(0, 200, labels=(0, 1)).sort_values("city")
    policy = learn_policy(read_log(frame)).policy
    assert estimate(policy, read_log(frame[::-1])).value == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("attribute", ["contexts", "raw_contexts"])
def test_given_class_reads_the_contexts_that_it_was_built_from(attribute):
    frame = simulate_table(0)[["score", "city", "age", "action", "reward", "probability"]]
    log = read_log(frame)
    assert log.feature_names == ["score", "city=Lima", "city=Oslo", "age"]
    learned = learn_policy(log, cb_agents.StumpPolicies.from_contexts(getattr(log, attribute), 2))
    assert learned.estimate.value > 0.97
    assert "city" in repr(learned.policy)


@pytest.mark.parametrize("product_count", [300, 900])
def test_column_with_many_categories_is_learned(product_count):
    rng, row_count = np.random.default_rng(0), 20 * product_count
    products, actions = rng.integers(product_count, size=row_count), rng.integers(2, size=row_count)
    best_actions = rng.integers(2, size=product_count)[products]
    columns = {"product": [f"p{product}" for product in products], "action": actions}
    frame = pd.DataFrame(columns | {"reward": actions == best_actions})
    assert learn_policy(read_log(frame, probability="uniform")).estimate.value > 0.97


def test_near_greedy_log_does_not_give_an_unsupported_constant():
    for rng in map(np.random.default_rng, range(8)):
        contexts = rng.integers(2, size=400)
        actions, propensities = sample_actions(rng, 0.05 / 3 + 0.95 * np.eye(3)[contexts])
        policy = learn_policy(Log(contexts, actions, actions == contexts, propensities)).policy
        assert (policy(0), policy(1)) == (0, 1)


def test_candidates_need_no_context():
    log = Log(None, [0, 1] * 50, [0, 1] * 50, "uniform", candidates=[["a", "b"]] * 100)
    agent = cb_agents.LinUCB()
    agent.warm_start(log)
    assert agent.act({}, actions=["b", "a"]).id == "b"
    assert learn_policy(log).policy(None, ["b", "a"]).id == "b"


def test_policy_is_learned_from_candidates():
    learned = learn_policy(simulate_candidate_log(0))
    assert learned.estimate.value > 0.95
    new_articles = {"b1": {"topic": "art"}, "b2": {"topic": "food"}}
    assert learned.policy({"likes": "food"}, new_articles).id == "b2"
    with pytest.raises(ValueError, match="candidates in actions="):
        learned.policy({"likes": "food"})


@pytest.mark.parametrize("policies", [None, "constant", "stumps", "trees", "linear", "candidates"])
def test_learned_policy_survives_a_file(policies, tmp_path):
    if policies == "candidates":
        policies, (log, next_log) = None, map(simulate_candidate_log, (0, 1))
    else:
        log, next_log = (read_log(simulate_table(seed)) for seed in (0, 1))
    policy = learn_policy(log, policies).policy
    policy.save(tmp_path / "policy.npz")
    loaded = cb_agents.load(tmp_path / "policy.npz")
    assert repr(loaded) == repr(policy)
    assert estimate(loaded, next_log) == estimate(policy, next_log)
    assert "overlap" in estimate(loaded, log).note


def test_saving_a_fitted_estimator_is_refused(tmp_path):
    policies = cb_agents.EstimatorPolicies(DecisionTreeClassifier(), 2)
    policy = learn_policy(read_log(simulate_table(0)), policies).policy
    with pytest.raises(TypeError, match="use pickle"):
        policy.save(tmp_path / "policy.npz")
    assert pickle.loads(pickle.dumps(policy))({"city": "Oslo"}).id == "push"


@pytest.mark.parametrize("name", sorted(set(AGENT_NAMES) - {"uniform", "policy-exp3", "exp3"}))
def test_warm_start_improves_on_uniform_play(name):
    env = make_small_env("features")
    agent = cb_agents.make(name, env, 3000)
    agent.warm_start(cb_agents.evaluate("uniform", env, 3000, [9], record=True).to_log())
    contexts = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    advantages = contexts @ env.unwrapped.weights.T
    assert (agent.probabilities_batch(contexts) * advantages).sum(axis=1).mean() > 0.02


def test_warm_starts_match_actions_by_label():
    agent = cb_agents.LinUCB(n_actions=3)
    for labels in ("email", "push", "sms"), ("push", "sms"):
        frame = simulate_table(len(labels), labels=labels)
        agent.warm_start(read_log(frame.assign(reward=frame["action"] == "push")))
    assert agent.mean_rewards(frame.iloc[0]) == pytest.approx([0, 1, 0], abs=0.05)


def simulate_biased_log(seed):
    """Action 0 is better everywhere, but action 1 is mostly taken where all rewards are high."""
    rng = np.random.default_rng(seed)
    contexts = rng.random((10_000, 1))
    is_high = contexts > 0.8
    actions, propensities = sample_actions(rng, np.where(is_high, [0.1, 0.9], [0.99, 0.01]))
    rewards = rng.random(10_000) < 0.05 + 0.5 * is_high[:, 0] + 0.1 * (actions == 0)
    return Log(contexts, actions, rewards, propensities)


@pytest.mark.parametrize("seed", range(3))
def test_biased_log_gives_the_action_that_is_better_everywhere(seed):
    log, agent = simulate_biased_log(seed), cb_agents.LinUCB(2)
    agent.warm_start(log)
    grid = np.linspace(0, 1, 50)[:, None]
    assert learn_policy(log).policy.probabilities_batch(grid)[:, 0].all()
    assert agent.probabilities_batch(grid)[:, 0].mean() > 0.8


@pytest.mark.parametrize("policies", [None, "linear", "stumps"])
def test_noise_gives_the_best_constant(policies):
    rng = np.random.default_rng(0)
    actions = rng.integers(3, size=1500)
    rewards = rng.random(1500) < 0.3 + 0.2 * (actions == 2)
    learned = learn_policy(Log(rng.normal(size=(1500, 5)), actions, rewards, "uniform"), policies)
    assert repr(learned.policy) == "always action 2"
    assert ("not shown to beat" in learned.estimate.note) == (policies is not None)


@pytest.mark.parametrize(
    ("policies", "select_rows"),
    [
        ("trees", lambda x: x[:, 1] * x[:, 3] > 0),
        (None, lambda x: x[:, 0] * (x[:, 1] + x[:, 2]) > 0),
    ],
)
def test_interactions_are_learned_and_saved(policies, select_rows, tmp_path):
    rng = np.random.default_rng(0)
    contexts, actions = rng.normal(size=(3000, 4)), rng.integers(2, size=3000)
    learned = learn_policy(
        Log(contexts, actions, actions == select_rows(contexts), "uniform"), policies
    )
    learned.policy.save(tmp_path / "policy.npz")
    choices = cb_agents.load(tmp_path / "policy.npz").probabilities_batch(contexts).argmax(axis=1)
    assert np.mean(choices == select_rows(contexts)) > 0.88


def test_forest_predicts_as_scikit_learn_does(monkeypatch):
    rng, regressors = np.random.default_rng(0), []
    features, scores = rng.normal(size=(500, 3)), rng.normal(size=(500, 3))
    fit = ExtraTreesRegressor.fit
    monkeypatch.setattr(ExtraTreesRegressor, "fit", lambda *args: regressors.append(fit(*args)))
    forest = Forest.fit(features, scores, np.arange(3))
    expected = regressors[0].predict((features - forest.means) / forest.scales)
    np.testing.assert_allclose(forest.predict_scores(features) / len(forest.roots), expected)


def test_rules_are_few_and_readable():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "mens": rng.integers(2, size=4000),
            "band": rng.choice(["1) $0 - $100", "2) $100 - $1,000"], 4000),
            "history": rng.uniform(0, 1000, 4000),
            "action": rng.choice(["mail", "none"], 4000),
        }
    )
    is_responsive = (frame["mens"] == 1) & (frame["history"] > 300)
    frame["reward"] = rng.random(4000) < 0.1 + 0.7 * (is_responsive == (frame["action"] == "mail"))
    assert repr(learn_policy(read_log(frame, probability="uniform"), "trees").policy).split(
        "\n"
    ) == [
        "a tree with 3 leaves:",
        "  'none' if mens = 0",
        "  'none' if mens = 1 and history ≤ 300",
        "  'mail' if mens = 1 and history > 300",
    ]
