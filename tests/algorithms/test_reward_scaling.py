"""The default regression agents take the scale of the rewards from the rewards."""

import numpy as np
import pytest

import cb_agents
from cb_agents import exploration
from cb_agents.algorithms.registry import get_constructor

NAMES = "auto", "linucb", "lints", "squarecb", "epsilon-greedy", "kernel-ucb"
RNG = np.random.default_rng(0)
CONTEXTS = RNG.normal(size=(300, 3))
GRADED_REWARDS = np.exp(CONTEXTS @ RNG.normal(size=(3, 3)) / 2 + RNG.normal(size=(300, 3)) / 2)
BINARY_REWARDS = (GRADED_REWARDS > 2).astype(float)


def play_rounds(name, rewards, reward_range=None, contexts=CONTEXTS, **parameters):
    agent = get_constructor(name)(3, seed=0, reward_range=reward_range, **parameters)
    return agent, agent.play_rounds(contexts, rewards)[0]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rewards", [BINARY_REWARDS, GRADED_REWARDS, -GRADED_REWARDS])
@pytest.mark.parametrize("factor", [2.0**-14, 2.0**20])
def test_actions_do_not_depend_on_the_unit_or_the_range(name, rewards, factor):
    agent, expected = play_rounds(name, rewards)
    scaled_agent, actions = play_rounds(name, factor * rewards, (-1e12, 1e12))
    assert np.array_equal(actions, expected)
    np.testing.assert_allclose(
        scaled_agent.mean_rewards(CONTEXTS[0]), factor * agent.mean_rewards(CONTEXTS[0])
    )


@pytest.mark.parametrize("name", ["linucb", "lints", "kernel-ucb"])
def test_explicit_alpha_refers_to_the_reward_range(name):
    _, expected = play_rounds(name, BINARY_REWARDS / 4, (0, 1), alpha=0.5)
    assert np.array_equal(play_rounds(name, BINARY_REWARDS, (0, 4), alpha=0.5)[1], expected)
    assert not np.array_equal(play_rounds(name, BINARY_REWARDS, (0, 1), alpha=0.5)[1], expected)


@pytest.mark.parametrize("name", ["linucb", "kernel-ucb"])
@pytest.mark.parametrize("n_contexts", [None, 4])
def test_rescaling_equals_learning_on_the_final_scale(name, n_contexts):
    contexts = CONTEXTS if n_contexts is None else np.arange(300) % n_contexts
    actions, rewards = np.arange(300) % 3, 100 + np.sin(CONTEXTS[:, 0])
    model = cb_agents.models.Ridge() if name == "linucb" else cb_agents.models.Kernel()
    adaptive, fixed = (
        cb_agents.RegressionAgent(model, rule, 3, n_contexts=n_contexts, reward_range=reward_range)
        for rule, reward_range in [
            (exploration.UCB(), None),
            (exploration.UCB(alpha=1), (rewards.min(), rewards.max())),
        ]
    )
    for agent in adaptive, fixed:
        agent.observe_batch(contexts, actions, rewards)
    np.testing.assert_allclose(adaptive.mean_rewards(contexts[0]), fixed.mean_rewards(contexts[0]))


def test_batch_and_single_updates_are_equal():
    single, batch = (cb_agents.LinUCB(3, reward_range=None) for _ in range(2))
    actions, rewards = np.arange(300) % 3, GRADED_REWARDS[:, 0]
    batch.observe_batch(CONTEXTS, actions, rewards)
    for context, action, reward in zip(CONTEXTS, actions, rewards, strict=True):
        single.observe(context, action, reward)
    assert np.array_equal(single.mean_rewards(CONTEXTS[0]), batch.mean_rewards(CONTEXTS[0]))


class LastRewardModel:
    def __init__(self):
        self.rewards = np.zeros(2)

    def predict(self, round, means, deviations):
        means[:] = self.rewards[round.actions]

    def update(self, round, action, reward, weight):
        self.rewards[action] = reward


def test_a_users_model_works_in_the_users_unit():
    distributions = []
    for unit in 1, 1e-4:
        agent = cb_agents.RegressionAgent(LastRewardModel(), exploration.SquareCB(), 2)
        agent.observe_batch([[0.0], [0.0]], [0, 1], [0.2 * unit, 0.7 * unit])
        assert agent.mean_rewards([0.0]).tolist() == [0.2 * unit, 0.7 * unit]
        distributions.append(agent.probabilities([0.0]))
    np.testing.assert_allclose(*distributions)
