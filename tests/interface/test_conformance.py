"""Conformance tests that every registered agent passes."""

import copy
import pickle
import random

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import AGENT_NAMES, draw_rounds, make_small_env, play_rounds

import cb_agents
from cb_agents.testing import check_agent

pytestmark = pytest.mark.parametrize("name", AGENT_NAMES)
ENV = make_small_env("features")
CONTEXTS, REWARDS, _ = draw_rounds(ENV, 120)


def make_agent(name, env=ENV, **settings):
    return cb_agents.make(name, env, horizon=120, seed=0, **settings)


def train_agent(name):
    agent = make_agent(name)
    play_rounds(agent, CONTEXTS[:60], REWARDS[:60])
    return agent


@pytest.mark.parametrize("kind", ["discrete", "features"])
def test_passes_check_agent(name, kind):
    check_agent(name, make_small_env(kind))


def test_evaluate_matches_single_calls_across_blocks(name):
    actions = play_rounds(
        cb_agents.make(name, ENV, 1500, seed=3), *draw_rounds(ENV, 1500, seed=3)[:2]
    )
    assert cb_agents.evaluate(name, ENV, 1500, [3], record=True).actions.tolist() == [actions]


def test_initial_distribution_is_uniform(name):
    assert make_agent(name).probabilities(CONTEXTS[0]) == pytest.approx(np.full(3, 1 / 3), abs=1e-9)


def test_sampling_frequencies_match_reported_probabilities(name):
    agent, n = make_agent(name), 20_000
    play_rounds(agent, CONTEXTS[:8], REWARDS[:8])
    p = agent.probabilities(CONTEXTS[9])
    actions, reported_probabilities = agent.act_batch(np.tile(CONTEXTS[9], (n, 1)))
    assert reported_probabilities == pytest.approx(p[actions], abs=1e-12)
    assert np.bincount(actions, minlength=3) / n == pytest.approx(p, abs=0.015)


def test_batch_calls_match_single_calls(name):
    single, batched = make_agent(name), make_agent(name)
    for x, all_rewards in zip(np.split(CONTEXTS, 3), np.split(REWARDS, 3), strict=True):
        actions, probabilities = batched.act_batch(x)
        assert [single.act(context) for context in x] == actions.tolist()
        rewards = all_rewards[np.arange(len(x)), actions]
        batched.observe_batch(x, actions, rewards, probabilities)
        for feedback in zip(x, actions, rewards, probabilities, strict=True):
            single.observe(*feedback)
    assert batched.probabilities_batch(CONTEXTS) == pytest.approx(
        single.probabilities_batch(CONTEXTS)
    )


def test_pickled_actions_give_the_same_update(name):
    agent = train_agent(name)
    pending = [(x, agent.act(x), row) for x, row in zip(CONTEXTS[60:], REWARDS[60:], strict=True)]
    random.Random(0).shuffle(pending)
    agent_copy = copy.deepcopy(agent)
    for learner, rounds in (agent, pending), (agent_copy, pickle.loads(pickle.dumps(pending))):
        for x, action, row in rounds[:40]:
            learner.observe(x, action, row[action])
    assert np.array_equal(
        agent.probabilities_batch(CONTEXTS), agent_copy.probabilities_batch(CONTEXTS)
    )


def test_plain_integer_needs_probability_except_for_last_action(name):
    agent = train_agent(name)
    action = agent.act(CONTEXTS[0])
    agent.observe(CONTEXTS[0], int(action), 1.0)
    if agent.requires_probability:
        with pytest.raises(ValueError, match="probability="):
            agent.observe(CONTEXTS[0], (action + 1) % 3, 1.0)
    else:
        agent.observe(CONTEXTS[1], (action + 1) % 3, 1.0)


def test_accepts_common_input_types(name):
    agent, x = train_agent(name), np.array([1.0, 0.0])
    read_only = x.copy()
    read_only.flags.writeable = False
    forms = [[1, 0], (1.0, 0.0), x.astype("f4"), x.astype("i1"), x.astype(">f8"), x > 0, read_only]
    for form in *forms, pd.Series(x), np.array([0.0, 7, 1])[::-2]:
        assert np.array_equal(agent.probabilities(form), agent.probabilities(x))
        agent.observe(form, np.int32(agent.act(form)), np.float32(0.5))


def test_observe_batch_is_atomic_on_invalid_input(name):
    agent = train_agent(name)
    before = agent.probabilities_batch(CONTEXTS)
    valid_arguments = [CONTEXTS[:3], [0, 1, 2], [1.0, 0.0, 1.0], [0.5] * 3]
    invalid_arguments = [[[0, 0], [0, 0], [0, np.inf]], [0, 1, 3], [1, 0, 2], [0.5, 0.5, 0]]
    for i, invalid_argument in enumerate(invalid_arguments):
        with pytest.raises(ValueError, match=["context", "action", "reward", "probabilit"][i]):
            agent.observe_batch(*valid_arguments[:i], invalid_argument, *valid_arguments[i + 1 :])
    assert np.array_equal(agent.probabilities_batch(CONTEXTS), before)


def test_rejects_contexts_of_another_shape(name):
    if name in ("uniform", "exp3"):
        assert train_agent(name).act("anything") in range(3)
        return
    with pytest.raises(ValueError, match="2 features, not 3"):
        train_agent(name).act(np.zeros(3))
    for context in -1, 3, 0.5:
        with pytest.raises(ValueError, match="from 0 to 2"):
            make_agent(name, make_small_env("discrete")).act(context)


def test_actions_are_invariant_to_reward_range(name):
    scaled = make_agent(name, reward_range=(-8, 8))
    assert play_rounds(scaled, CONTEXTS, 16 * REWARDS - 8) == play_rounds(
        make_agent(name), CONTEXTS, REWARDS
    )


@pytest.mark.parametrize("n_actions", [1, 3])
def test_accepts_degenerate_features(name, n_actions):
    x = CONTEXTS[:, :1]
    contexts = np.hstack([x * 1e9, x * 1e9, x * 1e-9, 0 * x, 0 * x + 5])
    contexts[::7] = 0
    env = gym.make("cb/Sequence-v0", contexts=contexts, rewards=REWARDS[:, :n_actions])
    agent = make_agent(name, env)
    play_rounds(agent, contexts, REWARDS)
    assert agent.probabilities_batch(contexts).sum(axis=1) == pytest.approx(np.ones(120))


@pytest.mark.parametrize("level", [0.0, 50.0])
def test_converges_to_the_better_action(name, level):
    rewards = np.random.default_rng(1).random((1200, 2)) < [0.3, 0.8]
    env = gym.make("cb/Sequence-v0", contexts=np.full((1200, 2), level), rewards=rewards)
    actions = cb_agents.evaluate(name, env, seeds=5, record=True).actions
    assert (actions[:, 1000:].mean(axis=1).min() > 0.8) == (name != "uniform")


def test_predict_accepts_single_and_batch_observations(name):
    agent = train_agent(name)
    actions, state = agent.predict(CONTEXTS, state=None, episode_start=None, deterministic=True)
    assert state is None
    assert np.array_equal(actions, agent.probabilities_batch(CONTEXTS).argmax(axis=1))
    assert agent.predict(CONTEXTS[0], deterministic=True)[0] == actions[0]
    assert make_agent(name, make_small_env("discrete")).predict(np.array([0, 2]))[0].shape == (2,)
