"""LinearExp4, Cover and FastCB against plain transcriptions of their formulas."""

import gymnasium as gym
import numpy as np
import pytest
from references import LaplaceReference, RunningScaler

import cb_agents
from cb_agents.algorithms.registry import get_constructor

ACTION_COUNT, FEATURE_COUNT = 3, 4


def draw_feedback(round_count, seed=0):
    """Yield logged rounds with masks: context, available actions, and arguments of `observe`."""
    rng = np.random.default_rng(seed)
    for _ in range(round_count):
        context = rng.normal(3, [1, 10, 0.1, 1])
        mask = rng.random(ACTION_COUNT) < 0.8
        mask[action := int(rng.integers(ACTION_COUNT))] = True
        reward = float(rng.random() < (0.8 if (context[0] > 3) == (action == 0) else 0.3))
        yield context, mask, (action, reward, rng.uniform(0.02, 1)), rng.uniform(0.5, 2)


def test_linear_exp4_probabilities_are_the_weights_of_sampled_policies():
    agent = cb_agents.LinearExp4(ACTION_COUNT, eta=0.5, gamma=0.2, exploration=0.4)
    reference = LaplaceReference(ACTION_COUNT, FEATURE_COUNT, ridge=0.25)
    for context, mask, (action, reward, probability), weight in draw_feedback(60):
        agent.observe(context, action, reward, probability, mask=mask, weight=weight)
        reference.update(context, action, reward, weight * 1.2 / (probability + 0.2))
    rng = np.random.default_rng(0)
    policies = np.array(
        [
            rng.multivariate_normal(mean, np.linalg.inv(0.5 * precision), 200_000)
            for mean, precision in zip(reference.means, reference.precisions, strict=True)
        ]
    )
    for context, mask, _, _ in draw_feedback(8, seed=1):
        scores = (policies @ reference.scaler.compute_features(context))[mask]
        n = mask.sum()
        floor = 0.4 / np.sqrt(n * 61)
        expected = np.zeros(ACTION_COUNT)
        expected[mask] = floor + (1 - n * floor) * np.eye(n)[scores.argmax(axis=0)].mean(axis=0)
        assert agent.probabilities(context, mask=mask) == pytest.approx(expected, abs=0.004)


def test_cover_matches_transcription():
    policy_count, psi, width = 3, 0.4, FEATURE_COUNT + 1
    agent = cb_agents.Cover(ACTION_COUNT, policy_count, psi, exploration=0.3)
    scaler, penalty = RunningScaler(), np.diag([10.0] * FEATURE_COUNT + [1])
    grams, moments = np.array([penalty] * ACTION_COUNT), np.eye(width)[[-1] * ACTION_COUNT]
    shared_gram, target_moments = penalty.copy(), np.zeros((policy_count, ACTION_COUNT, width))

    def compute_votes(x, mask):
        means = np.linalg.solve(grams, moments[..., None])[..., 0] @ x
        scores = np.where(mask, means + target_moments @ np.linalg.solve(shared_gram, x), -np.inf)
        is_best = scores >= scores.max(axis=1, keepdims=True) - 1e-12
        return means, is_best / is_best.sum(axis=1, keepdims=True) / policy_count

    split_count = 0
    for t, (context, mask, feedback, weight) in enumerate(draw_feedback(150), 1):
        (action, reward, probability), n = feedback, mask.sum()
        mu = min(1 / n, 1 / np.sqrt(n * t))
        votes = compute_votes(scaler.compute_features(context), mask)[1].sum(axis=0)
        split_count += votes.max() < 0.99
        expected = mask * ((1 - n * 0.3 * mu) * votes + 0.3 * mu)
        assert agent.probabilities(context, mask=mask) == pytest.approx(expected)
        agent.observe(context, *feedback, mask=mask, weight=weight)
        scaler.contexts.append(context)
        x = scaler.compute_features(context)
        means, votes = compute_votes(x, mask)
        for policy in range(policy_count):
            floored = np.maximum(votes[:policy].sum(axis=0), mu)
            targets = (policy > 0) * psi * mu / (floored / floored[mask].sum())
            targets[action] += (reward - means[action]) * min(1 / probability, 10)
            targets[~mask] = (target_moments[policy] @ np.linalg.solve(shared_gram, x))[~mask]
            target_moments[policy] += weight * np.outer(targets, x)
        shared_gram += weight * np.outer(x, x)
        grams[action] += weight * np.outer(x, x)
        moments[action] += weight * reward * x
    assert split_count > 5  # rounds on which the policies disagree


@pytest.mark.parametrize("name", ["exp4-linear", "cover", "fastcb"])
def test_new_named_feature_approximates_a_column_that_was_zero(name):
    growing, fixed = (get_constructor(name)(ACTION_COUNT) for _ in range(2))
    for t, (context, _, feedback, _) in enumerate(draw_feedback(400)):
        row = {"a": context[0], "b": context[1]} | ({"c": "yes"} if t > 50 and t % 2 else {})
        growing.observe(row, *feedback)
        fixed.observe([context[0], context[1], len(row) - 2], *feedback)
    contexts = np.random.default_rng(0).normal(3, [1, 10], (100, 2))
    actual = [growing.probabilities({"a": a, "b": b, "c": "yes"}) for a, b in contexts]
    expected = [fixed.probabilities([a, b, 1]) for a, b in contexts]
    assert np.abs(np.subtract(actual, expected)).mean() < 0.05


def test_fastcb_rule_matches_formula():
    means, probabilities = np.array([0.02, 0.05, -0.1, 0.04]), np.empty(4)
    gaps, gamma = 0.05 - means.clip(0), 3 * np.sqrt(4 * 100)
    expected = 0.05 / (4 * 0.05 + gamma * gaps)
    expected[1] += 1 - expected.sum()
    rule = cb_agents.exploration.FastCB(gamma_scale=3)
    rule.compute_probabilities(means, np.empty(0), 100.0, probabilities)
    assert probabilities == pytest.approx(expected)
    rule.compute_probabilities(-np.arange(4.0), np.empty(0), 100.0, probabilities)
    assert probabilities.tolist() == [0.25] * 4


def compute_mean_reward(agent, env, horizon, seeds=1, policies=None):
    result = cb_agents.evaluate(agent, env, horizon, seeds, policies, against="constant")
    return result.total_reward.mean() / horizon


@pytest.mark.parametrize("name", ["exp4-linear", "cover"])
def test_fewer_mistakes_than_explore_then_erm_on_digits(name):
    env = gym.make("cb/Classification-v0")
    baseline = compute_mean_reward("explore-then-erm", env, 8_000, policies="linear")
    assert 1 - compute_mean_reward(name, env, 8_000) < 0.7 * (1 - baseline)


def test_linear_exp4_returns_to_an_abandoned_action():
    rewards = [
        compute_mean_reward(name, "cb/Trap-v0", 20_000, 3) for name in ("exp4-linear", "exp4")
    ]
    assert rewards[0] > rewards[1] - 0.02


def test_fastcb_beats_squarecb_on_rare_clicks():
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(40_000, 6))
    click_rates = 1 / (1 + np.exp(4.35 - contexts @ rng.normal(0, 0.4, (6, 5))))
    env = gym.make(
        "cb/Sequence-v0", contexts=contexts, rewards=rng.random((40_000, 5)) < click_rates
    )
    fastcb, squarecb = (compute_mean_reward(n, env, 40_000, 3) for n in ("fastcb", "squarecb"))
    assert fastcb > squarecb > 1.5 * click_rates.mean()
