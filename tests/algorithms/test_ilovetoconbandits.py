"""ILOVETOCONBANDITS against its optimization problem, checked on every policy of a small class."""

import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import draw_rounds, enumerate_policy_class, play_rounds
from sklearn.tree import DecisionTreeClassifier

import cb_agents
from cb_agents.algorithms.oracle.ilovetoconbandits import CoordinateDescent

TWO_BY_TWO = gym.make("cb/Tabular-v0", means=[[0.8, 0.5], [0.5, 0.8]])


@pytest.mark.parametrize("kind", ["tabular", "callables", "experts", "stump", "tree"])
@pytest.mark.parametrize(("mu", "psi"), [(0.01, 0.1), (0.01, 1), (0.03, 100), (1 / 6, 1)])
def test_mixture_satisfies_every_constraint(kind, mu, psi):
    rng, n, t = np.random.default_rng(0), 3, 200
    policies, contexts, advice, _ = enumerate_policy_class(kind, rng, t)
    rewards = n * np.eye(n)[rng.integers(n, size=t)] * (rng.random((t, n)) < [0.3, 0.5, 0.6])
    solver = CoordinateDescent(policies, contexts, rewards, mu, psi)
    mixture = solver.find_mixture()
    probabilities = mixture.advise(contexts)
    values = np.einsum("tpa,ta->p", advice, rewards) / t
    variances = np.einsum("tpa,ta->p", advice, 1 / probabilities) / t
    assert (variances <= 2 * n + (values.max() - values) / (psi * mu) + 1e-6).all()
    mixture_value = ((probabilities - mu) / (1 - n * mu) * rewards).sum() / t
    assert (values.max() - mixture_value) / (psi * mu) <= 2 * n + 1e-6
    assert mixture.weights.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(np.ones(t))
    assert solver.oracle_call_count <= 2 + 4 * math.log(1 / (n * mu)) / mu


def test_weights_match_algorithm_2():
    """Ties aside, both take the most violated constraint of the support, and else of the class."""
    rng, n, t, mu, psi = np.random.default_rng(1), 3, 100, 0.02, 2.0
    policies, contexts, advice, _ = enumerate_policy_class("weights", rng, t)
    rewards = rng.random((t, n))
    values = np.einsum("tpa,ta->p", advice, rewards) / t
    b, q = (values.max() - values) / (psi * mu), np.zeros(len(values))
    while True:
        if q @ (2 * n + b) > 2 * n:
            q *= 2 * n / (q @ (2 * n + b))
        smoothed = (1 - n * mu) * np.einsum("tpa,p->ta", advice, q) + mu
        v, s = (np.einsum("tpa,ta->p", advice, smoothed**-power) / t for power in (1, 2))
        d = v - (2 * n + b)
        if d.max() <= 1e-9:
            break
        support_violations = np.where(q > 0, d, 0)
        i = support_violations.argmax() if support_violations.max() > 1e-9 else d.argmax()
        q[i] += (v[i] + d[i]) / (2 * (1 - n * mu) * s[i])
    q[values.argmax()] += 1 - q.sum()
    assert np.count_nonzero(q) > 2
    mixture = CoordinateDescent(policies, contexts, rewards, mu, psi).find_mixture()
    expected = (1 - n * mu) * np.einsum("tpa,p->ta", advice, q) + mu
    assert mixture.advise(contexts) == pytest.approx(expected)


def test_regret_grows_as_the_square_root():
    regrets = [
        cb_agents.evaluate("ilovetoconbandits", TWO_BY_TWO, horizon, 10).pseudo_regret.mean()
        for horizon in (1_000, 50_000)
    ]
    assert 0.35 < np.log(regrets[1] / regrets[0]) / np.log(50) < 0.6


def test_bound_is_reported_only_for_the_paper_constants():
    paper = "ilovetoconbandits", {"psi": 100, "mu_scale": 1}
    log_terms = np.log(16 * np.array([128, 1024]) ** 2 * 4 / 0.05)
    expected = 938 * (8 * log_terms[0] + np.sqrt(16 * log_terms[1] * 1024))
    expected += np.sqrt(8_000 * np.log(40))
    assert cb_agents.evaluate(paper, TWO_BY_TWO, 1_000).bound == pytest.approx(expected, rel=1e-4)
    assert cb_agents.evaluate("ilovetoconbandits", TWO_BY_TWO, 1_000).bound is None
    assert cb_agents.evaluate(paper, "cb/Trap-v0", 1_000).bound is None


@pytest.mark.parametrize(
    "policies",
    [
        cb_agents.LinearPolicies(8, 4),
        cb_agents.EstimatorPolicies(DecisionTreeClassifier(max_depth=2), 4),
    ],
    ids=["linear", "estimator"],
)
def test_approximate_oracle_is_counted_and_saved(policies, tmp_path):
    contexts, rewards, _ = draw_rounds(gym.make("cb/Linear-v0"), 600)
    agent = cb_agents.ILOVETOCONBANDITS(policies, seed=0)
    play_rounds(agent, contexts[:300], rewards[:300])
    agent.save(tmp_path / "agent.npz")
    loaded = cb_agents.load(tmp_path / "agent.npz", policies)
    remaining = contexts[300:], rewards[300:]
    assert play_rounds(loaded, *remaining) == play_rounds(agent, *remaining)
    assert 2 * 10 <= loaded.oracle_call_count == agent.oracle_call_count < 100
