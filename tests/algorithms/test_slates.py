import pickle
from collections import Counter

import numpy as np
import pytest

import cb_agents
from cb_agents import Log, SlateAgent
from cb_agents.serialization import dump_bytes, load_bytes

IDS = list("abcdef")
QUALITIES = np.array([0.1, 0.8, 0.2, 0.55, 0.35, 0.05])
EFFECTS = np.array([0.5, 1.0, 0.25])


def train_agent(agent, round_count, actions=None, is_total=False, seed=0):
    rng, slates, rewards = np.random.default_rng(seed), [], []
    for _ in range(round_count):
        slates.append(slate := agent.act([1.0], actions))
        rewards.append(clicks := 1.0 * (rng.random(3) < EFFECTS * QUALITIES[list(slate)]))
        agent.observe([1.0], slate, clicks.sum() if is_total else clicks)
    return slates, rewards


@pytest.mark.parametrize(
    ("settings", "actions"),
    [({"n_actions": 6}, None), ({}, IDS), ({"agent": cb_agents.SquareCB(6)}, None)],
)
def test_best_item_takes_the_best_position(settings, actions):
    agent = SlateAgent(3, seed=0, **settings)
    train_agent(agent, 2000, actions)
    assert agent.probabilities([1.0], actions).argmax(axis=1).tolist()[:2] == [3, 1]
    assert agent.position_effects == pytest.approx(EFFECTS, abs=0.12)


def test_learns_from_totals():
    agent = SlateAgent(3, 6, seed=0)
    slates, _ = train_agent(agent, 1500, is_total=True)
    assert (
        np.mean([EFFECTS @ QUALITIES[list(slate)] for slate in slates[-500:]]) > 0.9
    )  # 0.6 at random


@pytest.mark.parametrize(
    "inner", [cb_agents.Auto(6), cb_agents.EpsilonGreedy(6, epsilon=0.5), cb_agents.Exp3(6)]
)
def test_propensities_are_the_sampling_frequencies(inner):
    agent, mask = SlateAgent(3, agent=inner, epsilon=0.2, seed=0), [1, 1, 0, 1, 1, 1]
    train_agent(agent, 100)
    slates = [agent.act([1.0], mask=mask) for _ in range(1500)]
    marginals = agent.probabilities([1.0], mask=mask)
    for slate, count in Counter(slates).items():
        expected = len(slates) * slate.probability
        assert abs(count - expected) < 4.5 * np.sqrt(expected) + 1
        assert slate.marginal_probabilities == pytest.approx(marginals[range(3), slate])
        conditionals = agent.slate_probabilities([1.0], slate, mask=mask)
        assert conditionals == pytest.approx([action.probability for action in slate])
    assert not marginals[:, 2].any()
    assert agent.slate_probabilities([1.0], [0, 2, 1], mask=mask)[1:].tolist() == [0, 0]


def test_uniform_slates_are_uniform_and_shrink_to_the_candidates():
    agent = SlateAgent(3, agent=cb_agents.Uniform(None), seed=0)
    train_agent(agent, 50, IDS)
    assert [a.probability for a in agent.act(None, IDS)] == pytest.approx([1 / 6, 1 / 5, 1 / 4])
    slate = agent.act(None, ["x", "y"])
    assert sorted(slate.ids) == ["x", "y"]
    agent.observe(None, slate, [1, 0])


def test_scores_the_candidates_once():
    class CountingModel:
        supports_candidates, prediction_count = True, 0

        def predict(self, round, means, deviations):
            self.prediction_count += 1
            means[:] = round.actions

        def update(self, round, action, reward, weight):
            pass

    inner = cb_agents.RegressionAgent(CountingModel(), cb_agents.exploration.EpsilonGreedy(0))
    agent = SlateAgent(3, agent=inner)
    agent.act([1.0], IDS)
    previous_count = inner.model_state.prediction_count
    agent.observe([1.0], slate := agent.act([1.0], IDS), [0, 1, 0])
    assert inner.model_state.prediction_count == previous_count + 1
    assert sorted(slate) == [3, 4, 5]


def test_unseen_positions_are_not_learned():
    agent = SlateAgent(3, agent=cb_agents.LinUCB(6), seed=0)
    agent.observe([1.0], [0, 1, 2], [1, None, None])
    means = agent.agent.mean_rewards([1.0])
    assert means[0] != means[1] == means[2] == means[3]


@pytest.mark.parametrize(
    ("slate", "reward", "message"),
    [
        (["a", "b", "a"], [0, 1, 0], "repeats the action 'a'"),
        (["a", "b", "z"], [0, 1, 0], "'z' is not among"),
        (["a", "b", "c"], [0, 1], "2 entries"),
        (["a", "b", "c"], [0, 1, 2], r"reward\[2\]"),
        (["a", "b", "c"], [0, 1, np.nan], r"reward\[2\]"),
        (["a", "b", "c"], 3.5, "total of 3"),
        (list("abcd"), [0] * 4, "slate_size=3"),
        ("abc", [0, 1, 0], "must be the Slate"),
    ],
)
def test_invalid_feedback_changes_nothing(slate, reward, message):
    agent = SlateAgent(3, agent=cb_agents.LinUCB(), seed=0)
    train_agent(agent, 5, IDS)
    expected = pickle.dumps(agent)
    with pytest.raises((ValueError, TypeError), match=message):
        agent.observe([1.0], slate, reward, actions=IDS)
    assert pickle.dumps(agent) == expected


def test_copies_continue_identically_and_take_late_rewards():
    agent = SlateAgent(3, seed=0)
    train_agent(agent, 100, IDS)
    pending = pickle.dumps(agent.act([1.0], IDS))
    results = []
    for each in load_bytes(dump_bytes(agent)), pickle.loads(pickle.dumps(agent)), agent:
        each.observe([1.0], pickle.loads(pending), [1, None, 0])
        results.append([(s, s.probability) for s in train_agent(each, 30, IDS)[0]])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("actions", [None, IDS])
def test_warm_start_learns_items_and_positions(actions):
    n_actions = None if actions else 6
    logger = SlateAgent(3, n_actions, agent=cb_agents.Uniform(), seed=0)
    slates, rewards = train_agent(logger, 2000, actions)
    log = Log(np.ones((2000, 1)), slates, rewards, candidates=actions and [actions] * 2000)
    agent = SlateAgent(3, n_actions, seed=0)
    agent.warm_start(log)
    assert agent.probabilities([1.0], actions).argmax(axis=1).tolist() == [3, 1, 4]
    assert agent.find_training_rows(log.rounds.row_digests).all()


def test_position_that_is_often_unseen_is_a_bad_one():
    agent, rng = SlateAgent(3, agent=cb_agents.LinUCB(6), seed=0), np.random.default_rng(0)
    for _ in range(600):
        slate = agent.act([1.0])
        is_seen, clicks = rng.random(3) < EFFECTS, rng.random(3) < QUALITIES[list(slate)]
        agent.observe([1.0], slate, np.where(is_seen, clicks, None))
    assert agent.position_effects == pytest.approx(EFFECTS, abs=0.15)


def test_repeated_candidate_id_is_rejected():
    with pytest.raises(ValueError, match="repeats the id 'a'"):
        SlateAgent(2).act(None, ["a", "b", "a"])
