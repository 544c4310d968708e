"""The regression agents against plain transcriptions of their formulas."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.spatial.distance import cdist

import cb_agents
from cb_agents.algorithms.registry import get_constructor


def compute_posterior(contexts, actions, rewards, x, action_count, ridge=1.0):
    """Return each action's ridge estimate at x, and its standard deviation."""
    design, x = np.column_stack([contexts, np.ones(len(contexts))]), np.append(x, 1)
    moments = []
    for action in range(action_count):
        rows = design[actions == action]
        inverse = np.linalg.inv(rows.T @ rows + ridge * np.eye(len(x)))
        mean = x @ inverse @ rows.T @ rewards[actions == action]
        moments.append((mean, np.sqrt(x @ inverse @ x)))
    return np.array(moments).T


def train_on_random_data(agent, seed, row_count=60, feature_count=5):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(agent.n_actions))
    data = (
        rng.normal(size=(row_count, feature_count)),
        rng.choice(agent.n_actions, row_count, p=shares),
        rng.random(row_count),
    )
    agent.observe_batch(*data)
    return data, rng.normal(size=feature_count)


@pytest.mark.parametrize("seed", range(10))
def test_linucb_and_epsilon_greedy_match_ridge_regression(seed):
    ucb, greedy = cb_agents.LinUCB(3, 0.3, 2.0), cb_agents.EpsilonGreedy(3, 0.3, 2.0)
    data, x = train_on_random_data(ucb, seed, 300)
    train_on_random_data(greedy, seed, 300)
    means, deviations = compute_posterior(*data, x, 3, ridge=2.0)
    np.testing.assert_allclose(ucb.mean_rewards(x), means, atol=1e-10)
    np.testing.assert_allclose(greedy.mean_rewards(x), means, atol=1e-10)
    assert ucb.probabilities(x)[(means + 0.3 * deviations).argmax()] == 1
    np.testing.assert_allclose(greedy.probabilities(x), 0.1 + 0.7 * np.eye(3)[means.argmax()])


@pytest.mark.parametrize("seed", range(8))
def test_lints_reports_the_probability_that_its_sample_is_highest(seed):
    agent = cb_agents.LinTS(4, alpha=0.5)
    data, x = train_on_random_data(agent, seed, 20 * 3**seed)
    means, deviations = compute_posterior(*data, x, 4)
    scores, expected = stats.norm(means, 0.5 * deviations), []
    for action in range(4):
        grid = means[action] + 0.5 * deviations[action] * np.linspace(-7, 7, 20_001)[:, None]
        others = np.delete(scores.cdf(grid), action, axis=1).prod(axis=1)
        expected.append(integrate.trapezoid(scores.pdf(grid)[:, action] * others, grid[:, 0]))
    np.testing.assert_allclose(agent.probabilities(x), expected, atol=1e-4)


def test_ridge_matches_a_batch_fit_after_a_million_badly_scaled_updates():
    rng, row_count = np.random.default_rng(0), 10**6
    raw = rng.normal(size=(row_count, 3))
    contexts = raw[:, [0, 0, 1, 2, 2]] * [1e4, 1e4, 1, 1e-4, 1e-4]
    rewards = (0.5 + raw @ [0.05, 0.05, 0.05] + rng.normal(0, 0.05, row_count)).clip(0, 1)
    agent = cb_agents.LinUCB(2, alpha=1)
    agent.observe_batch(contexts, np.zeros(row_count, int), rewards)
    design = np.column_stack([contexts, np.ones(row_count)])
    augmented = np.vstack([design, np.eye(6)]), np.append(rewards, np.zeros(6))
    expected = design[:20] @ np.linalg.lstsq(*augmented, rcond=None)[0]
    np.testing.assert_allclose(
        [agent.mean_rewards(x)[0] for x in contexts[:20]], expected, atol=1e-8
    )
    assert np.isfinite(agent.probabilities_batch(contexts[:1000])).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_integer_contexts_equal_their_one_hot_form(intercept):
    rng = np.random.default_rng(0)
    contexts, actions, rewards = rng.integers(7, size=80), rng.integers(3, size=80), rng.random(80)
    weights, one_hot = rng.uniform(0.1, 3, 80), np.eye(8)
    tabular = cb_agents.LinTS(3, 0.5, 2.0, intercept, n_contexts=8)
    dense = cb_agents.LinTS(3, 0.5, 2.0, intercept)
    tabular.observe_batch(contexts, actions, rewards, weights=weights)
    dense.observe_batch(one_hot[contexts], actions, rewards, weights=weights)
    np.testing.assert_allclose(
        tabular.probabilities_batch(np.arange(8)), dense.probabilities_batch(one_hot), atol=1e-9
    )


@pytest.mark.parametrize("name", ["auto", "linucb", "lints", "squarecb", "epsilon-greedy"])
def test_a_million_integer_contexts_are_not_expanded(name):
    agent = get_constructor(name)(2, n_contexts=10**6, seed=0)
    agent.observe_batch([999_999] * 200, [0, 1] * 100, [0.0, 1.0] * 100)
    assert agent.runtime.layout.feature_count == 1
    np.testing.assert_allclose(agent.mean_rewards(999_999), [0, 1], atol=0.1)


@pytest.mark.parametrize("averaging", [False, True])
def test_squarecb_matches_normalized_least_mean_squares(averaging):
    agent, rng = cb_agents.SquareCB(3, gamma_scale=2, averaging=averaging), np.random.default_rng(0)
    contexts, actions = rng.normal(size=(100, 5)), rng.integers(3, size=100)
    rewards, x = rng.integers(2, size=100), rng.normal(size=5)
    agent.observe_batch(contexts, actions, rewards)
    iterates, counts, averaged_counts = np.tile([0.0] * 5 + [1], (3, 1)), np.zeros(3), np.zeros(3)
    averages = iterates.copy()
    for t, (a, reward) in enumerate(zip(actions, rewards, strict=True), 1):
        center = contexts[:t].mean(axis=0)
        if t < 32 or t % 32 == 0:
            deviation = contexts[:t].std(axis=0) if t > 1 else np.inf
        z = ((contexts[t - 1] - center) / deviation).clip(-5, 5)
        counts[a] += 1
        averaged_counts[a] += 1
        error = reward - iterates[a] @ [*z, 1]
        iterates[a, :5] += error * z / (1 + z @ z + np.sqrt(5 * counts[a]))
        iterates[a, 5] += (reward - iterates[a] @ [*z, 1]) / (1 + counts[a] ** 0.75)
        gap = iterates[a] - averages[a]
        averages[a] += min(1.2 / averaged_counts[a], 1) * gap
        averaged_counts[a] *= gap @ gap <= 0.45 * np.sqrt(5 / counts[a])
    z = np.append((x - center) / deviation, 1)
    means = (counts * (averages @ z) + 10) / (counts + 10) if averaging else iterates @ z
    expected = 1 / (3 + 2 * np.sqrt(3 * 100) * (means.max() - means))
    expected[means.argmax()] += 1 - expected.sum()
    np.testing.assert_allclose(agent.probabilities(x), expected, atol=1e-9)


@pytest.mark.parametrize("budget", [500, 16])
def test_kernel_ucb_matches_a_gaussian_process(budget):
    agent = cb_agents.KernelUCB(3, alpha=0.4, noise=0.2, length_scale=1, budget=budget)
    (contexts, actions, rewards), _ = train_on_random_data(agent, 3, 150)
    queries, scores = np.random.default_rng(0).normal(size=(300, 5)), []
    for action in range(3):
        rows = []
        for t in np.flatnonzero(actions == action):
            is_full = len(rows) == budget
            rows = rows[budget // 2 :] if is_full else rows
            if is_full or len(rows).bit_count() <= 1:
                unit = contexts[: t + 1].std(axis=0) * np.sqrt(5)
            rows.append(t)
        points = contexts[rows] / unit
        inverse = np.linalg.inv(np.exp(-cdist(points, points)) + 0.2 * np.eye(len(rows)))
        similarities = np.exp(-cdist(queries / unit, points))
        deviations = np.sqrt(1 - (similarities @ inverse * similarities).sum(axis=1))
        bonus = deviations + np.log(151) / (1 + sum(actions == action))
        scores.append(similarities @ inverse @ (rewards[rows] - 0.5) + 0.4 * bonus)
    assert np.array_equal(agent.probabilities_batch(queries), np.eye(3)[np.argmax(scores, axis=0)])


def test_errors_name_the_invalid_parameter():
    with pytest.raises(ValueError, match="ridge must be positive"):
        cb_agents.LinUCB(2, ridge=0)
    with pytest.raises(TypeError, match="n_contexts="):
        cb_agents.LinUCB(2).act(3)
    with pytest.raises(ValueError, match="SquareCB"):
        cb_agents.LinUCB(2).act(np.zeros(10**5))
    with pytest.raises(ValueError, match="without n_actions=2"):
        cb_agents.LinUCB(2, n_contexts=3).act(0, actions=["a", "b"])
