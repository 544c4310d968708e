import pickle

import numpy as np
import pytest
from scipy import sparse, stats

import cb_agents
from cb_agents import ContinuousAgent
from cb_agents.algorithms.continuous import curves
from cb_agents.serialization import dump_bytes, load_bytes

REWARDS = {
    "dose": lambda action, target: 1 - abs(action - target),
    "price": lambda action, target: action * (action <= target),
    "bid": lambda action, target: (1 - action) * (action >= target),
    "two modes": lambda action, target: max(
        np.exp(-200 * (action - target) ** 2), 0.6 * np.exp(-200 * (action - 1 + target) ** 2)
    ),
}
FORMS = {
    "vector": lambda segment: [float(segment)],
    "dict": lambda segment: {"segment": "ab"[segment]},
    "text": lambda segment: ["a student from abroad", "the head of a firm"][segment],
    "sparse": lambda segment: sparse.csr_matrix(([1.0], [900 * segment], [0, 1]), (1, 5000)),
}
TARGETS = 0.3, 0.7


def train_agent(agent, round_count, objective="dose", form="vector", reward_scale=1):
    """Return the mean regret of the last quarter, and the actions on the unit scale."""
    contexts, actions, regrets = [FORMS[form](0), FORMS[form](1)], [], []
    for segment in np.random.default_rng(0).integers(2, size=round_count):
        action, target = agent.act(contexts[segment]), TARGETS[segment]
        actions.append((action - agent.low) / (agent.high - agent.low))
        reward = REWARDS[objective](actions[-1], target)
        agent.observe(contexts[segment], action, reward_scale * reward)
        regrets.append(REWARDS[objective](target, target) - reward)
    return np.mean(regrets[-round_count // 4 :]), actions


@pytest.mark.parametrize(
    ("objective", "form"),
    [*((o, "vector") for o in REWARDS), *(("price", f) for f in list(FORMS)[1:])],
)
def test_learns_the_best_action_of_each_context(objective, form):
    assert train_agent(ContinuousAgent(0, 1, seed=0), 1500, objective, form)[0] < 0.1


def test_units_do_not_matter():
    _, expected = train_agent(ContinuousAgent(0, 1, seed=0), 150)
    _, actual = train_agent(ContinuousAgent(-5e3, 3e3, seed=0), 150, reward_scale=2.0**-20)
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("settings", [{}, {"epsilon": 0.3}, {"agent": cb_agents.SquareCB(8)}])
def test_density_is_that_of_the_samples(settings):
    agent = ContinuousAgent(5, 50, seed=0, **settings)
    train_agent(agent, 60)
    actions = [agent.act([0.0]) for _ in range(1500)]
    assert [a.density for a in actions] == pytest.approx(agent.density([0.0], actions))
    edges = np.linspace(5, 50, 4097)
    cumulative = np.append(0, np.cumsum(agent.density([0.0], edges[:-1] + 1e-6) * np.diff(edges)))
    assert cumulative[-1] == pytest.approx(1)
    assert stats.kstest(actions, lambda x: np.interp(x, edges, cumulative)).pvalue > 1e-3
    assert agent.density([0.0], 51) == 0 < agent.density([0.0], edges).min()


@pytest.mark.parametrize("family", [curves.PEAK, curves.PRICE, curves.BID])
def test_gradients_follow_finite_differences(family):
    state, outputs = curves.Curves([family]), np.array([0.02, 0.1, -0.2])
    state.coefficients[0] = 0.1, 2.0, 0.3

    def evaluate_curve(outputs):
        total = np.zeros(1)
        state.add_curve(0, outputs, 1.0, np.array([0.45]), total)
        return total[0]

    expected = [evaluate_curve(outputs + d) - evaluate_curve(outputs - d) for d in 1e-6 * np.eye(3)]
    evaluate_curve(outputs)
    state.compute_gradients(0, outputs, 0.45, 1.0, 1e9, np.zeros(3))
    gains = np.array([1, curves.WIDTH_GAIN, curves.LEVEL_GAIN])
    if family != curves.PEAK:  # two of the slopes are divided by the noise
        gains = np.array([1e9, 1e9 * curves.WIDTH_GAIN, curves.AMPLITUDE_GAIN])
    assert gains * state.slopes == pytest.approx(np.array(expected) / 2e-6, rel=1e-5)


def test_recovers_from_a_change():
    agent = ContinuousAgent(0, 1, seed=0)
    for target, round_count in (0.7, 1500), (0.3, 1000):
        for _ in range(round_count):
            action = agent.act(None)
            agent.observe(None, action, REWARDS["price"](action, target))
        assert target - 0.05 < agent.best_action(None) <= target


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((51.0, 1), "action must be from low=5"),
        ((np.nan, 1), "action must be a finite"),
        ((10.0, 1, 0.0), "density must be positive"),
        ((10.0, np.inf), "reward must be a finite"),
        ((10.0, 51), "reward must be from 0 to 50"),
    ],
)
def test_invalid_feedback_changes_nothing(arguments, message):
    agent = ContinuousAgent(5, 50, agent=cb_agents.LinUCB(4), reward_range=(0, 50))
    train_agent(agent, 5)
    expected = pickle.dumps(agent)
    with pytest.raises(ValueError, match=message):
        agent.observe([0.0], *arguments)
    assert pickle.dumps(agent) == expected


@pytest.mark.parametrize("bounds", [(1, 1), (2, 1), (0, np.inf), (1e16, 1e16 + 2)])
def test_invalid_range_is_rejected(bounds):
    with pytest.raises(ValueError, match="high"):
        ContinuousAgent(*bounds)


def test_copies_continue_identically_and_take_late_rewards():
    agent, results = ContinuousAgent(5, 50, seed=0), []
    train_agent(agent, 100, form="text")
    pending = pickle.dumps(agent.act("a visitor"))
    for each in load_bytes(dump_bytes(agent)), pickle.loads(pickle.dumps(agent)), agent:
        each.observe("a visitor", pickle.loads(pending), 0.5)
        results.append(train_agent(each, 30, form="text"))
    assert results[0] == results[1] == results[2]


def test_warm_start_learns_from_a_uniform_log():
    rng = np.random.default_rng(0)
    segments, prices = rng.integers(2, size=1500), rng.uniform(0, 10, 1500)
    rewards = REWARDS["price"](prices, 10 * np.take(TARGETS, segments))
    agent = ContinuousAgent(0, 10)
    agent.warm_start(
        cb_agents.Log(1.0 * segments[:, None], prices, rewards, densities=[0.1] * 1500)
    )
    assert [agent.best_action([0.0]), agent.best_action([1.0])] == pytest.approx(
        [2.7, 6.7], abs=0.3
    )
