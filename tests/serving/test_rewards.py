"""Reward reports, their aggregation, cancellation and the statistics."""

import datetime
import enum

import pytest
from service_helpers import ARTICLES, HistoryAgent, count_rows, run_sql

import cb_agents


@pytest.mark.parametrize(
    ("aggregation", "learned", "logged"),
    [("first", 0.25, 0.25), ("last", 0.125, 0.75), ("sum", 0.875, 1.625), ("max", 0.5, 0.75)],
)
def test_reports_are_aggregated_and_a_late_one_corrects_only_the_log(
    open_service, clock, path, aggregation, learned, logged
):
    service, is_first = (
        open_service(HistoryAgent(), reward_aggregation=aggregation),
        aggregation == "first",
    )
    event_id = service.decide(0).event_id
    reports = [(0.25, "a"), (0.5, "b"), (0.5, "b"), (0.125, None)]
    results = [service.report_reward(event_id, reward, report_id=key) for reward, key in reports]
    assert results == [True, not is_first, False, not is_first]
    clock.now += 10
    service.settle_expired()
    for _ in range(2):
        assert service.report_reward(event_id, 0.75, report_id="c") is False
    assert service.read_log().rewards.tolist() == [logged]
    assert service.agent.history == open_service(None).agent.history == [[0, learned]]
    stats = service.get_stats()
    counts = [stats[f"{status}_reward_count"] for status in ("accepted", "duplicate", "late")]
    assert counts == ([1, 5, 0] if is_first else [3, 2, 1])
    assert count_rows(path, "rewards") == 6
    assert run_sql(path, "SELECT decision_count, reward_sum FROM {minute_totals}") == [(1, logged)]


def test_rewards_after_an_outage_are_stored_and_counted(open_service, clock):
    with open_service(HistoryAgent()) as service:
        event_ids = [service.decide(index).event_id for index in range(20)]
    clock.now += 3600
    service = open_service(None)
    assert not any(service.report_reward(event_id, 1) for event_id in event_ids)
    assert service.get_stats()["late_reward_count"] == 20
    assert service.read_log().rewards.tolist() == [1] * 20


def test_unknown_reward_is_stored_and_does_not_count_as_a_first_report(open_service, path):
    service = open_service(HistoryAgent())
    with pytest.raises(KeyError, match="early"):
        service.report_reward("early", 1, report_id="r")
    service.decide(0, event_id="early")
    assert service.report_reward("early", 1, report_id="r")
    assert service.get_stats()["unknown_reward_count"] == 1
    assert count_rows(path, "rewards") == 2


def test_sum_is_unbounded_for_an_agent_that_learns_on_any_scale(open_service, clock):
    service = open_service(cb_agents.Auto(seed=0), reward_aggregation="sum", exploration_floor=0.5)
    for _ in range(40):
        decision = service.decide({"age": 31}, ARTICLES)
        for report_id in "order-1", "order-2":
            amount = 40.0 if decision.action.id == "a52" else 10.0
            assert service.report_reward(decision.event_id, amount, report_id=report_id)
    clock.now += 10
    service.settle_expired()
    for agent in service.agent, open_service(None).agent:
        assert agent.mean_rewards({"age": 31}, ARTICLES) == pytest.approx([20, 80], abs=10)


def test_sum_is_clipped_for_a_bounded_agent_but_not_in_the_log(open_service, clock):
    service = open_service(HistoryAgent(), reward_aggregation="sum")
    event_id = service.decide(0).event_id
    assert service.report_reward(event_id, 1)
    assert service.report_reward(event_id, 1)
    clock.now += 10
    assert service.read_log().rewards.tolist() == [2]
    assert service.agent.history == [[0, 1]]


def test_canceled_decision_is_neither_learned_nor_logged(open_service, clock, path):
    service = open_service(HistoryAgent())
    for index in range(3):
        service.decide(index, event_id=index)
    assert service.cancel(0) is service.cancel(0) is True
    assert service.report_reward(0, 1) is False
    assert service.get_stats()["pending_count"] == 2
    clock.now += 10
    assert service.settle_expired() == 2
    assert service.cancel(1) is False
    assert service.read_log().contexts.tolist() == [2]
    assert service.agent.history == open_service(None).agent.history == [[1, 0], [2, 0]]
    assert service.get_stats()["canceled_count"] == 2
    assert run_sql(path, "SELECT event_id FROM {settled_decisions}") == [("2",)]
    with pytest.raises(KeyError, match="absent"):
        service.cancel("absent")


@pytest.mark.parametrize("first_context", [{"ping": 1}, {}], ids=str)
def test_new_feature_names_are_served_and_learned(open_service, clock, caplog, first_context):
    service = open_service(cb_agents.LinUCB(2))
    for name in "country", "city":
        service.decide(first_context)
        service.decide({name: "NO"})
        clock.now += 10
        service.settle_expired()
        assert name in service.agent.input_names
        service.close()
        service = open_service(None)
    assert not caplog.records


def test_context_may_hold_what_an_agent_accepts(open_service, clock):
    tier = enum.Enum("Tier", {"GOLD": "gold", "SILVER": 2})
    context = {
        "dwell": datetime.timedelta(seconds=90.5),
        "hour": datetime.time(13, 30),
        "tier": tier.GOLD,
        "level": tier.SILVER,
    }
    service, reference = open_service(cb_agents.LinUCB(2)), cb_agents.LinUCB(2)
    decision = service.decide(context)
    service.report_reward(decision.event_id, 1)
    reference.observe(context, decision.action, 1)
    clock.now += 10
    service.settle_expired()
    assert service.agent.mean_rewards(context).tolist() == reference.mean_rewards(context).tolist()


def test_each_distinct_candidate_is_stored_once(open_service, clock, path):
    services = open_service(cb_agents.Uniform()), open_service(None)
    catalog = {f"a{index}": {"price": index} for index in range(8)}
    offers = [dict(list(catalog.items())[start % 5 :][:4]) for start in range(20)]
    for index, offer in enumerate(offers):
        services[index % 2].decide({}, offer)
    clock.now += 10
    assert count_rows(path, "candidates") == 8
    assert list(services[0].read_log().candidates) == offers
