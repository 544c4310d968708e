"""Exp4 and its variants against plain transcriptions over enumerated classes."""

import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import POLICY_CLASS_NAMES, enumerate_policy_class
from scipy.special import softmax

import cb_agents


def play_and_compare(agent, contexts, rewards, compute_expected):
    """Assert in every round that the distribution equals `compute_expected(t)`."""
    for t, (context, row) in enumerate(zip(contexts, rewards, strict=True)):
        p = compute_expected(t)
        np.testing.assert_allclose(agent.probabilities(context), p, rtol=0, atol=1e-9)
        action = agent.act(context)
        agent.observe(context, action, row[action])
        p[action] = action.probability  # prevents rounding errors from compounding
        yield t, action, row[action], p


@pytest.mark.parametrize("kind", POLICY_CLASS_NAMES)
@pytest.mark.parametrize(
    "settings",
    [{"horizon": 400}, {}, {"eta": 0.3, "gamma": 0}, {"eta": 0.02, "estimator": "gain"}],
    ids=str,
)
def test_exp4_matches_transcription(kind, settings):
    rng = np.random.default_rng(0)
    policies, contexts, advice, prior = enumerate_policy_class(kind, rng, 400)
    agent, losses = cb_agents.Exp4(policies, seed=0, **settings), np.zeros(len(prior))
    assert policies.log_size == pytest.approx(math.log(len(prior)))
    complexity = 7 * math.log(2) + 4 * math.log(3) if kind == "tree" else policies.log_size

    def compute_eta(t):
        rounds = 2 ** int(math.log2(t + 1)) if kind in ("stump", "tree") else t + 1
        return settings.get("eta", math.sqrt(complexity / (3 * settings.get("horizon", rounds))))

    def compute_expected(t):
        return softmax(np.log(prior) - compute_eta(t) * losses) @ advice[t]

    for t, action, reward, p in play_and_compare(
        agent, contexts, rng.random((400, 3)).round(1), compute_expected
    ):
        estimate = (1 - reward) / (p[action] + settings.get("gamma", compute_eta(t) / 2))
        losses += advice[t, :, action] * (
            -reward / p[action] if "estimator" in settings else estimate
        )


@pytest.mark.parametrize("kind", ["tabular", "stump", "tree", "table"])
def test_exp4_recovers_from_weight_underflow(kind):
    rng, n, eta = np.random.default_rng(1), 30_000, 0.5
    policies, contexts, advice, prior = enumerate_policy_class(kind, rng, n, n_actions=2)
    actions = rng.integers(2, size=n)
    rewards = np.where(np.arange(n) < n / 2, actions, 1 - actions)
    agent, losses = cb_agents.Exp4(policies, eta=eta, gamma=0), np.zeros(len(prior))
    for rows in np.split(np.arange(n), 4):
        agent.observe_batch(contexts[rows], actions[rows], rewards[rows], np.full(len(rows), 0.5))
        losses += (2 * (1 - rewards[rows])) @ advice[rows, :, actions[rows]]
        expected = softmax(np.log(prior) - eta * losses) @ advice[:50]
        np.testing.assert_allclose(agent.probabilities_batch(contexts[:50]), expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["tabular", "stump", "table"])
def test_exp4_with_prior_matches_transcription(kind):
    rng = np.random.default_rng(2)
    policies, contexts, advice, prior = enumerate_policy_class(kind, rng, 100)
    prior = rng.random(len(prior)) * (np.arange(len(prior)) != 1)
    agent, weights = cb_agents.Exp4(policies, eta=0.1, prior=prior, seed=0), prior.copy()
    rounds = play_and_compare(
        agent, contexts, rng.random((100, 3)), lambda t: weights @ advice[t] / weights.sum()
    )
    for t, action, reward, p in rounds:
        weights *= np.exp(-0.1 * advice[t, :, action] * (1 - reward) / (p[action] + 0.05))


@pytest.mark.parametrize("kind", ["experts", "tabular", "stump"])
def test_exp4p_matches_transcription(kind):
    rng, n = np.random.default_rng(3), 300
    policies, contexts, advice, prior = enumerate_policy_class(kind, rng, n)
    floor = math.sqrt(math.log(len(prior)) / (3 * n))
    bonus, log_weights = math.sqrt(math.log(len(prior) / 0.05) / (3 * n)), np.zeros(len(prior))

    def compute_expected(t):
        return (1 - 3 * floor) * softmax(log_weights) @ advice[t] + floor

    agent = cb_agents.Exp4P(policies, n, seed=0)
    for t, action, reward, p in play_and_compare(
        agent, contexts, rng.random((n, 3)), compute_expected
    ):
        gain, variance = advice[t, :, action] * reward / p[action], advice[t] @ (1 / p)
        log_weights += floor / 2 * (gain + variance * bonus)


@pytest.mark.parametrize("kind", ["experts", "tabular", "stump"])
def test_fixed_share_matches_transcription(kind):
    rng, n = np.random.default_rng(4), 300
    policies, contexts, advice, prior = enumerate_policy_class(kind, rng, n)
    eta = math.sqrt((3 * math.log(len(prior)) + 2 * math.log(math.e * n / 2)) / (3 * n))
    agent, weights = cb_agents.FixedShareExp4(policies, n, n_switches=2, seed=0), prior.copy()
    rounds = play_and_compare(agent, contexts, rng.random((n, 3)), lambda t: weights @ advice[t])
    for t, action, reward, p in rounds:
        weights *= np.exp(-eta * advice[t, :, action] * (1 - reward) / (p[action] + eta / 2))
        weights[:] = (1 - 2 / n) * weights / weights.sum() + 2 / n * prior


def test_policy_exp3_updates_only_the_sampled_policy():
    rng, n = np.random.default_rng(5), 300
    policies, contexts, advice, prior = enumerate_policy_class("table", rng, n)
    agent, losses = cb_agents.PolicyExp3(policies, n, seed=0), np.zeros(len(prior))
    eta = math.sqrt(math.log(7) / (7 * n))
    rounds = play_and_compare(
        agent, contexts, rng.random((n, 3)), lambda t: softmax(-eta * losses) @ advice[t]
    )
    for t, action, reward, _ in rounds:
        arm = int(action.sampling_state[0])
        assert advice[t, arm, action] == 1
        losses[arm] += (1 - reward) / (softmax(-eta * losses)[arm] + eta / 2)


def test_agent_and_environment_streams_are_independent():
    env = gym.make("cb/Tabular-v0", means=np.full((2, 2), 0.5))
    log = cb_agents.evaluate("uniform", env, 20_000, record=True).to_log()
    correlations = np.corrcoef([log.contexts, log.actions, log.rewards])
    assert np.abs(correlations - np.eye(3)).max() < 0.03


@pytest.mark.parametrize(
    ("create_agent", "message"),
    [
        (lambda: cb_agents.Exp3(2, eta=0), "eta must be positive"),
        (lambda: cb_agents.Exp3(2, horizon=0), "horizon"),
        (lambda: cb_agents.Exp3(2, gamma=-1), "gamma"),
        (lambda: cb_agents.Exp4(cb_agents.ConstantPolicies(2), prior=[1]), "2 weights"),
        (lambda: cb_agents.Exp4(cb_agents.LinearPolicies(2, 2)), "StumpPolicies"),
        (lambda: cb_agents.PolicyExp3(cb_agents.TabularPolicies(100, 10)), r"10\^100 policies"),
        (lambda: cb_agents.FixedShareExp4(cb_agents.LinearPolicies(2, 2), 9), "FinitePolicies"),
        (lambda: cb_agents.Exp4(cb_agents.FinitePolicies([lambda x: 2], 2)).act(0), "policy"),
    ],
)
def test_invalid_parameter_error_names_the_cause(create_agent, message):
    with pytest.raises((ValueError, TypeError), match=message):
        create_agent()
