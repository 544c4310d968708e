"""Corral against a plain transcription, and on stochastic and adversarial environments."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import draw_rounds, make_small_env, play_rounds
from scipy.optimize import brentq

import cb_agents
from cb_agents import Corral, Exp3, LinUCB, Uniform
from cb_agents.testing import check_agent


class ConstantAgent:
    """Has only `act` and `observe`."""

    def __init__(self, action):
        self.action, self.observed_actions = action, set()

    def act(self, context):
        return self.action

    def observe(self, context, action, reward):
        self.observed_actions.add(action)


def create_factory(names, env, horizon):
    return lambda seed: Corral([cb_agents.make(n, env, horizon, seed) for n in names], seed=seed)


def test_weights_match_transcription():
    contexts = np.random.default_rng(0).normal(size=(300, 3))
    rewards = np.eye(3)[contexts.argmax(axis=1)]
    horizon, agents = 300, [LinUCB(3), Exp3(3), Uniform(3)]
    corral = Corral(agents, horizon, eta=0.4, seed=0)
    p, thresholds, rates = np.full(3, 1 / 3), np.full(3, 6.0), np.full(3, 0.4)
    smoothed = p
    for context, row in zip(contexts, rewards, strict=True):
        advice = np.array([agent.probabilities(context) for agent in agents])
        action = corral.act(context)
        assert action.probability == pytest.approx(smoothed @ advice[:, action])
        corral.observe(context, action, row[action])
        losses = (1 - row[action]) * advice[:, action] / action.probability
        inverses = 1 / p + rates * losses
        pole = (inverses / rates).min() - 1e-9
        root = brentq(lambda x, c=inverses: (1 / (c - rates * x)).sum() - 1, -1, pole)
        p = 1 / (inverses - rates * root)
        smoothed = (1 - 1 / horizon) * p + 1 / (3 * horizon)
        for i in np.flatnonzero(1 / smoothed > thresholds):
            thresholds[i], rates[i] = 2 / smoothed[i], rates[i] * np.exp(1 / np.log(horizon))
    assert corral.weights == pytest.approx(smoothed)
    assert rates.max() > 0.4


@pytest.mark.parametrize("kind", ["discrete", "features"])
def test_passes_the_conformance_checks(kind):
    env = make_small_env(kind)
    check_agent(create_factory(["linucb", "policy-exp3"], env, 150), env)


@pytest.mark.parametrize(
    ("env_id", "names"),
    [
        ("cb/Linear-v0", ["linucb", "exp3", "uniform"]),
        ("cb/Adaptive-v0", ["linucb", "exp4"]),
    ],
)
def test_reward_is_close_to_the_best_agent(env_id, names):
    env, horizon = gym.make(env_id), 4_000
    corral, *rewards = (
        cb_agents.evaluate(agent, env, horizon).total_reward.mean() / horizon
        for agent in (create_factory(names, env, horizon), *names)
    )
    assert corral > max(rewards) - 0.03 > min(rewards) + 0.1


def test_saved_agents_continue_identically(tmp_path):
    env = make_small_env("features")
    contexts, rewards, _ = draw_rounds(env, 200)
    inner = create_factory(["exp4p", "policy-exp3"], env, 200)(0)
    agent = Corral([inner, LinUCB(3), cb_agents.make("epoch-greedy", env)], seed=0)
    play_rounds(agent, contexts[:100], rewards[:100])
    agent.save(tmp_path / "corral.npz")
    loaded = cb_agents.load(tmp_path / "corral.npz")
    remaining = contexts[100:], rewards[100:]
    assert play_rounds(loaded, *remaining) == play_rounds(agent, *remaining)
    assert np.array_equal(loaded.weights, agent.weights)


def test_policy_exp3_and_plain_objects_learn():
    policy_exp3, plain = cb_agents.PolicyExp3(cb_agents.ConstantPolicies(3)), ConstantAgent(0)
    corral = Corral([policy_exp3, plain], seed=0)
    play_rounds(corral, [0] * 300, [[0.0, 1.0, 0.0]] * 300)
    assert policy_exp3.probabilities(0)[1] > 0.9
    assert corral.weights[0] > 0.9
    assert plain.observed_actions == {0}


def test_masked_action_has_probability_zero():
    corral = Corral([Exp3(3), ConstantAgent(0)], seed=0)
    assert corral.probabilities(None, mask=[False, True, True]).tolist() == [0, 0.5, 0.5]


def test_rejected_context_updates_no_agent():
    corral = Corral([Exp3(2), LinUCB(2)], seed=0)
    corral.observe([1.0], action := corral.act([1.0]), 1.0)
    with pytest.raises(ValueError, match="not 2"):
        corral.observe([1.0, 2.0], action, 0.0)
    assert corral.agents[0].probabilities(None).tolist() == [0.5, 0.5]


def test_extreme_importance_weights_keep_a_distribution():
    corral = Corral([LinUCB(2), Uniform(2)], seed=0)
    for action in 0, 1, 0, 1, 1, 0:
        corral.observe([1.0], action, 0.0, 1e-300, weight=1e50)
        assert corral.weights.sum() == pytest.approx(1)
        assert corral.weights.min() > 0


@pytest.mark.parametrize(
    ("agents", "settings", "message"),
    [
        ([], {}, "one or more"),
        ([Uniform(2)] * 2, {}, "distinct"),
        (["linucb"], {}, "list of agents"),
        ([Uniform(2), Uniform(3)], {}, "same n_actions"),
        ([Exp3(2)], {"reward_range": (0, 5)}, "reward_range"),
    ],
)
def test_invalid_arguments_are_rejected(agents, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Corral(agents, **settings)


def test_late_reward_of_a_candidate_reaches_every_agent():
    corral = Corral([LinUCB(), cb_agents.FastCB()], seed=0)
    candidates = {"a": {"size": 1.0}, "b": {"size": 2.0}}
    for action in [corral.act({"age": 30}, actions=candidates) for _ in range(30)]:
        corral.observe({"age": 30}, action, float(action.id == "b"))
    for agent in corral.agents:
        assert np.diff(agent.mean_rewards({"age": 30}, candidates)) > 0.2
