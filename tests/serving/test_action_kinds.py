"""Slates and continuous actions through the service."""

import numpy as np
import pytest

import cb_agents
from cb_agents import ContinuousAgent, LinUCB, SlateAgent

ITEMS = {name: {"price": float(index)} for index, name in enumerate("abcd")}


@pytest.mark.parametrize("actions", [ITEMS, None], ids=["candidates", "fixed"])
def test_slates_are_learned_as_direct_calls_do(open_service, clock, caplog, actions):
    agent = SlateAgent(2, agent=LinUCB(None if actions else 4), seed=0)
    reference, service = agent.copy_with_seed(0), open_service(agent, exploration_floor=0.5)
    decisions = [service.decide({"age": 3}, actions, event_id=index) for index in range(12)]
    for index, (event_id, slate, probability) in enumerate(decisions):
        assert probability == slate.probability == pytest.approx(1 / 12)
        reward = [[float(action == 1) for action in slate], [1.0, None], 2.0, [0.0, 0.0]][index % 4]
        if index % 4 < 3:
            assert service.report_reward(event_id, reward)
        reference.observe({"age": 3}, slate, reward)
    repeated = open_service(None).decide({"age": 3}, actions, event_id=0)
    assert (repeated, repeated.action.ids) == (decisions[0], decisions[0].action.ids)
    clock.now += 10
    log = service.read_log()
    assert log.rewards.tolist()[1:4] == [1, 2, 0]
    assert cb_agents.estimate("logged", log).value == pytest.approx(log.rewards.mean())
    service.close()
    np.testing.assert_allclose(
        open_service(None).agent.probabilities({"age": 3}, actions),
        reference.probabilities({"age": 3}, actions),
    )
    assert not caplog.records


def test_slate_reports_are_checked_and_summed_by_position(open_service, clock):
    service = open_service(SlateAgent(3, agent=cb_agents.Uniform()), reward_aggregation="sum")
    event_id = service.decide({}, ["a", "b"]).event_id
    for reward in [1, 0, 0], [], [1, 7], "1":
        with pytest.raises((TypeError, ValueError), match="reward"):
            service.report_reward(event_id, reward)
    assert service.report_reward(event_id, [1, None])
    assert service.report_reward(event_id, np.array([1, 0.5]))
    clock.now += 10
    assert service.read_log().rewards.tolist() == [2.5]
    assert service.get_stats()["failed_update_count"] == 0


def test_continuous_actions_are_learned_as_direct_calls_do(open_service, clock, caplog):
    agent = ContinuousAgent(5, 50, seed=0)
    reference, service = agent.copy_with_seed(0), open_service(agent, exploration_floor=0.2)
    for _ in range(2):
        decisions = [service.decide({"age": 3}) for _ in range(10)]
        for _, price, density in decisions:
            expected = 0.8 * reference.density({"age": 3}, price) + 0.2 / 45
            assert density == price.density == pytest.approx(expected)
        for event_id, price, _ in decisions:
            service.report_reward(event_id, price * (price < 30))
            reference.observe({"age": 3}, price, price * (price < 30))
        clock.now += 10
        log = service.read_log()
    assert log.actions[10:].tolist() == [decision.action for decision in decisions]
    assert service.decide({"age": 3}, event_id=decisions[0].event_id) == decisions[0]
    with pytest.raises(ValueError, match="actions must be left out"):
        service.decide({"age": 3}, ITEMS)
    assert not caplog.records


@pytest.mark.parametrize(
    ("create_agent", "actions", "baseline", "invalid_baselines"),
    [
        (cb_agents.Uniform, ITEMS, "c", ["z", 9, ["a"]]),
        (lambda: SlateAgent(2, agent=cb_agents.Uniform()), ITEMS, ["c", "a"], ["c", ["a", "a"]]),
        (lambda: ContinuousAgent(5, 50), None, 20, [4, "a"]),
    ],
    ids=["single", "slate", "continuous"],
)
def test_holdout_gets_the_baseline(
    open_service, create_agent, actions, baseline, invalid_baselines
):
    service = open_service(create_agent(), holdout=1)
    for _ in range(2):
        decision = service.decide({}, actions, baseline=baseline, event_id="e")
        action = decision.action
        assert getattr(action, "ids", getattr(action, "id", action)) == baseline
        assert (decision.is_holdout, decision.probability) == (True, 1)
    for invalid_baseline in invalid_baselines:
        with pytest.raises((TypeError, ValueError), match="baseline"):
            service.decide({}, actions, baseline=invalid_baseline)
