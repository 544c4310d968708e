"""Off-policy evaluation of continuous actions."""

import numpy as np
import pytest
from scipy.integrate import quad

from benchmarks.continuous_logs import ContinuousFamily, compute_true_value, simulate_log
from cb_agents import ContinuousAgent, Log, estimate


@pytest.fixture(scope="module")
def normal_log():
    return simulate_log(ContinuousFamily(logger="normal", row_count=1500), 0)


@pytest.mark.parametrize("action", [0.4, 0.05])
def test_kernel_estimates_match_the_formula(normal_log, action):
    log, bandwidth = normal_log[0], 0.1

    def compute_kernel(value):
        return max(0, 0.75 * (1 - ((value - action) / bandwidth) ** 2)) / bandwidth

    low = max(log.action_range[0], action - bandwidth)
    mass, _ = quad(compute_kernel, low, action + bandwidth)
    weights = np.array(list(map(compute_kernel, log.actions))) / (mass * log.densities)
    expected = {
        "ips": np.mean(weights * log.rewards),
        "snips": np.average(log.rewards, None, weights),
    }
    for method, value in expected.items():
        assert estimate(action, log, method, bandwidth=bandwidth).value == pytest.approx(value)


@pytest.mark.parametrize(
    ("family", "max_width"),
    [
        (ContinuousFamily(row_count=2000), 0.08),
        (ContinuousFamily("dose", row_count=2000, noise=0.02), 0.06),
        (ContinuousFamily("price", -0.02, 2000, noise=0), 0.3),
        (ContinuousFamily("price", 0.0, 2000, noise=0), 0.8),
    ],
    ids=["parabola", "kink", "near the cliff", "at the cliff"],
)
def test_interval_covers_despite_the_smoothing_bias(family, max_width):
    truth, bounds = compute_true_value(family), []
    for seed in range(12):
        log, targets = simulate_log(family, seed)
        bounds.append(estimate(targets, log)[1:3])
    lows, highs = np.transpose(bounds)
    assert np.sum((lows <= truth) & (truth <= highs)) >= 10
    assert np.mean(highs - lows) < max_width


def test_result_does_not_depend_on_units_or_row_order(normal_log):
    log, targets = normal_log
    expected = np.array(estimate(targets, log)[:3])
    rows = 5 + 1000 * log.actions, 0.03 * log.rewards, log.densities / 1000
    scaled = Log(log.rounds.contexts, *rows)[::-1]
    np.testing.assert_allclose(
        estimate(5 + 1000 * targets[::-1], scaled)[:3], 0.03 * expected, 1e-4
    )


def test_every_form_of_policy_gives_the_same_value(normal_log):
    log = normal_log[0]
    expected = estimate(0.4, log)
    assert estimate(lambda context: 0.4, log) == estimate([0.4] * len(log), log) == expected
    lift = estimate(0.4, log, baseline="logged")
    assert lift.value == pytest.approx(expected.value - log.rewards.mean())
    assert estimate(0.4, log, baseline=0.4)[:3] == (0, 0, 0)


def test_agent_is_weighted_by_its_exact_density():
    agent, rng = ContinuousAgent(5, 50, seed=0), np.random.default_rng(0)
    contexts = [{"age": age} for age in rng.integers(18, 80, 400).tolist()]
    for context in contexts[:100]:
        price = agent.act(context)
        agent.observe(context, price, price * (price < 30))
    prices = [agent.act(context) for context in contexts]
    log = Log(contexts, prices, [price * (price < 30) for price in prices])
    result = estimate(agent, log, "ips")
    assert (result.value, result.mean_weight) == pytest.approx((log.rewards.mean(), 1))


def test_training_rows_are_left_out(normal_log):
    log, agent = normal_log[0][:400], ContinuousAgent(0, 1, seed=0)
    agent.warm_start(log[:100])
    assert "100 of 400 rows overlap" in estimate(agent, log, baseline=[0.4] * 400).note
    with pytest.raises(ValueError, match="use another log"):
        estimate(agent, log[:100])


def test_actions_without_support_are_flagged():
    log, targets = simulate_log(ContinuousFamily(logger="local", row_count=2000), 0)
    assert estimate(targets, log).reliable
    assert "lacks support" in estimate(0.4, log).note
    assert "outside the log's range" in estimate(2.0, log).note
    assert not any(estimate(policy, log).reliable for policy in (0.4, 2.0))


def test_ends_of_an_unknown_range_are_supported():
    log, _ = simulate_log(ContinuousFamily(row_count=2000), 0)
    assert all(estimate(action, log).reliable for action in (0, 1))


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (lambda context: np.nan, {}, "the action of policy must be a finite number"),
        (lambda context: "high", {}, "the action of policy must be a number"),
        ([0.1, 0.2], {}, "array of 1,500 numbers"),
        (0.4, {"bandwidth": 0}, "bandwidth must be positive"),
        (0.4, {"weighting": "cascade"}, "applies to slates"),
    ],
)
def test_bad_arguments(normal_log, policy, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimate(policy, normal_log[0], **options)
