import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import cb_agents
from cb_agents.cli import main

X, Y = np.array([[1.0, 2.5], [0.5, 0.0], [3.0, 1.5]]), np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]])


def compute_mean_total(means, slate, effects):
    """Enumerate the click vectors; `effects` is None for the cascade model."""
    total = 0.0
    for clicks in itertools.product([0, 1], repeat=len(slate)):
        probability = np.prod(np.where(clicks, means[list(slate)], 1 - means[list(slate)]))
        total += probability * (max(clicks) if effects is None else np.dot(effects, clicks))
    return total


@pytest.mark.parametrize("effects", [None, [0.3, 0.9]])
def test_slate_regret_and_rewards_match_enumeration(effects):
    settings = {"click_model": "cascade"} if effects is None else {"position_effects": effects}
    env = gym.make("cb/Slate-v0", n_candidates=4, slate_size=2, click_rate=0.4, **settings)
    errors = []
    for t in range(400):
        env.reset(seed=None if t else 0)
        _, reward, _, _, info = env.step([2, 0])
        expected = compute_mean_total(info["mean_rewards"], [2, 0], effects)
        errors.append(reward - expected)
        assert reward == info["position_rewards"].sum()
        if t < 20:
            slates = itertools.permutations(range(4), 2)
            best = max(compute_mean_total(info["mean_rewards"], s, effects) for s in slates)
            assert info["pseudo_regret"] == pytest.approx(best - expected)
    assert abs(np.mean(errors)) < 0.08


def test_repeated_item_earns_nothing():
    env = gym.make("cb/MultiLabel-v0", data=([[0.0]], [{"a", "b"}]), slate_size=2)
    env.reset(seed=0)
    info = env.step([1, 1])[4]
    assert (info["position_rewards"].tolist(), info["pseudo_regret"]) == ([1, 0], 1)


def test_every_form_of_multilabel_data_gives_the_same_rewards(tmp_path):
    table = pd.DataFrame(X, columns=["x", "y"])
    table.assign(**{f"Label {j}": Y[:, j] == 1 for j in range(3)}).to_csv(tmp_path / "a.csv")
    table.assign(labels=["a; c", None, "b|c"]).to_csv(tmp_path / "b.csv", index=False)
    dump_svmlight_file(X, Y, str(tmp_path / "c.svm"), multilabel=True)
    forms = [(X, Y), (X, sparse.csr_matrix(Y)), (X, [[0, 2], [], [1, 2]]), *tmp_path.iterdir()]
    rewards = []
    for data in forms:
        env = gym.make("cb/MultiLabel-v0", data=data, slate_size=2).unwrapped
        env.reset(seed=0)
        rewards.append(env.rounds(3).rewards.tolist())
    assert rewards == [rewards[0]] * len(forms)
    assert sorted(rewards[0]) == sorted(Y.tolist())


@pytest.mark.parametrize(("objective", "expected"), [("dose", [0.75, 0.5]), ("price", [0, 0.5])])
def test_regression_rewards(objective, expected):
    data = pd.DataFrame({"x": [0.0, 1.0, 2.0, 3.0], "dose": [10, 40, 40, None]})
    env = gym.make("cb/Regression-v0", data=data, objective=objective)
    rewards = [(env.reset(seed=None if t else 0), env.step([0.5])[1])[1] for t in range(3)]
    assert sorted(rewards) == sorted([*expected, expected[1]])


@pytest.mark.parametrize("noise", [0.002, 0.05, 1])
def test_best_price_matches_a_search(noise):
    env, prices = gym.make("cb/Pricing-v0", noise=noise).unwrapped, np.linspace(0, 1, 10_001)
    for context in np.random.default_rng(0).uniform(-1, 1, (5, 5)):
        expected = prices[env.compute_mean_rewards(context, prices).argmax()]
        assert env.compute_best_prices(context) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("env_id", ["cb/Slate-v0", "cb/MultiLabel-v0", "cb/Pricing-v0"])
def test_evaluate_equals_the_loop_and_gives_a_log(env_id):
    env = gym.make(env_id)
    agent, infos = cb_agents.make("linucb", env, seed=0), []
    for t in range(60):
        observation, _ = env.reset(seed=None if t else 0)
        _, reward, _, _, info = env.step(action := agent.act(observation))
        agent.observe(observation, action, info.get("position_rewards", reward))
        infos.append(info)
    result = cb_agents.evaluate("linucb", env, 60, record=True)
    assert result.total_reward == pytest.approx([sum(info["reward"] for info in infos)])
    assert result.pseudo_regret == pytest.approx([sum(info["pseudo_regret"] for info in infos)])
    assert result.to_log().rewards.tolist() == [info["reward"] for info in infos]
    if env_id == "cb/Pricing-v0":
        best_constant = sum(info["rewards"] for info in infos).max()
        assert result.regret + result.total_reward == pytest.approx([best_constant])


def test_agent_must_fit_the_action_space():
    for agent in cb_agents.SlateAgent(2), cb_agents.ContinuousAgent(5, 50):
        for env_id in "cb/Slate-v0", "cb/Pricing-v0":
            with pytest.raises(ValueError, match="action space"):
                cb_agents.evaluate(agent, env_id, 5)


@pytest.mark.parametrize("option", [["--objective", "price"], ["--slate-size", "1"]])
def test_command_compares_on_a_table(option, tmp_path, capsys):
    pd.DataFrame({"x": np.arange(30) / 7, "label": np.arange(30) % 3}).to_csv(tmp_path / "t.csv")
    arguments = ["--agents", "uniform", "linucb", "--seeds", "2", "--out", str(tmp_path)]
    assert main(["compare", str(tmp_path / "t.csv"), *option, *arguments]) == 0
    assert "pseudo-regret" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "env_id"),
    [
        ("PPO", "cb/Slate-v0"),
        ("PPO", "cb/MultiLabel-v0"),
        ("SAC", "cb/Regression-v0"),
        ("SAC", "cb/Pricing-v0"),
    ],
)
def test_stable_baselines_trains(name, env_id):
    algorithm = getattr(pytest.importorskip("stable_baselines3"), name)
    from cb_agents.sb3 import evaluate

    settings = {"learning_starts": 35, "buffer_size": 40, "batch_size": 8}
    settings = {"n_steps": 16, "batch_size": 16, "n_epochs": 1} if name == "PPO" else settings
    result = evaluate(algorithm, env_id, 40, **settings)
    assert result.horizon == 40
    assert result.pseudo_regret[0] > 0
