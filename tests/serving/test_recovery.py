"""Reopening a store: settings, checkpoints, replay, and memory."""

import gc
import math
import tracemalloc

import pytest
from service_helpers import (
    HistoryAgent,
    RecordingAgent,
    run_sql,
    serve_rounds,
    wait_until,
)

import cb_agents
from cb_agents import Exp3, Exp4, FinitePolicies, Uniform, read_service_log


@pytest.mark.parametrize("is_closed", [False, True])
def test_reopening_resumes_the_agent(open_service, clock, path, is_closed):
    service = open_service(Exp3(3, seed=0), checkpoint_interval=20)
    for round_count in 30, 8:
        serve_rounds(service, clock, round_count)
        service.settle_expired()
    pending = service.decide(0, event_id="pending")
    expected = service.agent.probabilities(0)
    if is_closed:
        service.close()
    [(position,)] = run_sql(path, "SELECT position FROM {checkpoint}")
    assert position in ([29] if is_closed else [20, 21])
    reopened = open_service(Exp3(3))
    assert reopened.agent.probabilities(0).tolist() == expected.tolist()
    assert reopened.report_reward(pending.event_id, 1)


@pytest.mark.parametrize("agent", [cb_agents.Auto(5), Uniform(5), Exp3(3)], ids=repr)
def test_reopening_with_another_kind_of_agent_names_deploy(open_service, agent):
    open_service(Uniform(3), reward_timeout=5).close()
    with pytest.raises(ValueError, match=r"serves Uniform\(n_actions=3\).*deploy"):
        open_service(agent, reward_timeout=7)
    assert open_service(None, reward_timeout=None).settings["reward_timeout"] == 5


def test_omitted_settings_keep_their_stored_values(open_service, clock, path):
    settings = {
        "reward_timeout": 86400,
        "default_reward": -1,
        "reward_aggregation": "max",
        "exploration_floor": 0.2,
        "holdout": 0.3,
        "retention": 1e6,
        "checkpoint_interval": 7,
    }
    first = open_service(Uniform(2, reward_range=(-1, 0)), **settings)
    with cb_agents.DecisionService(None, path, clock=clock) as service:
        assert service.settings == settings
        event_ids = [service.decide(None).event_id for _ in range(2)]
        clock.now += 3600
        assert service.report_reward(event_ids[0], -0.5)
        clock.now += 86400
        assert service.read_log().rewards.tolist() == [-0.5, -1]
        first.close()
        open_service(None, reward_timeout=None, holdout=0, retention=math.inf)
        wait_until(lambda: service.settings == settings | {"holdout": 0, "retention": math.inf})


def test_names_separate_the_services_of_one_database(open_service, clock, path):
    names = ["default", "home", "Home", "home page; --", "x" * 100]
    for count, name in enumerate(names, 1):
        with open_service(Uniform(count), name=name) as service:
            service.decide(None, event_id="shared")
    clock.now += 10
    for count, name in enumerate(names, 1):
        assert open_service(None, name=name).settle_expired() == 1
        assert read_service_log(path, name=name).probabilities.tolist() == [
            pytest.approx(1 / count)
        ]
    with pytest.raises(ValueError, match=r"no decision service with name='other'.*'home'"):
        open_service(None, name="other")


@pytest.mark.parametrize("tables", [["checkpoint"], ["checkpoint", "deployments"]], ids=str)
def test_damaged_agent_is_rebuilt_from_the_decisions(open_service, clock, path, tables):
    with open_service(HistoryAgent()) as service:
        serve_rounds(service, clock, 30)
        service.settle_expired()
    for table in tables:
        data = bytearray(run_sql(path, f"SELECT agent FROM {{{table}}}")[0][0])
        data[100] ^= 1
        run_sql(path, f"UPDATE {{{table}}} SET agent = :data", data=bytes(data))
    if "deployments" in tables:
        with pytest.raises(ValueError, match=r"damaged.*newly constructed"):
            open_service(None)
    rebuilt = open_service(HistoryAgent() if "deployments" in tables else None)
    assert rebuilt.agent.history == service.agent.history != []
    assert open_service(None).agent.history == service.agent.history


def test_agent_that_moves_to_a_new_store_keeps_what_the_old_one_teaches(open_service, clock):
    old = open_service(HistoryAgent())
    old.report_reward(old.decide(1).event_id, 1.0)
    open_service(old.agent, name="new")
    clock.now += 10
    old.settle_expired()
    assert open_service(None, name="new").agent.history == [[1, 1.0]]


def test_idle_worker_skips_ahead_with_the_checkpoint(open_service, clock):
    busy = open_service(Exp3(3, seed=0), checkpoint_interval=10)
    idle = open_service(None, checkpoint_interval=10)
    idle.worker.trainer.stop()
    stale_agent = idle.agent
    serve_rounds(busy, clock, 55)
    busy.settle_expired()
    assert idle.settle_expired() == 46
    assert idle.agent is not stale_agent
    assert idle.agent.probabilities(0).tolist() == busy.agent.probabilities(0).tolist()


def test_restart_repeats_no_random_numbers(open_service):
    draws = []
    for _ in range(3):
        with open_service(Uniform(1000, seed=0)) as service:
            draws.append(tuple(service.decide(None).action for _ in range(5)))
    assert len(set(draws)) == 3


def test_seeded_service_is_reproducible(open_service, tmp_path):
    services = [open_service(Uniform(1000, seed=0), path=tmp_path / name) for name in "ab"]
    first, second = ([service.decide(0).action for _ in range(20)] for service in services)
    assert first == second


def test_user_policies_come_from_the_passed_agent(open_service, clock):
    policies = FinitePolicies([lambda context: 0, lambda context: context], n_actions=2)
    with open_service(Exp4(policies, seed=0)) as service:
        serve_rounds(service, clock, 30)
        service.settle_expired()
    expected = service.agent.probabilities(1)
    assert open_service(Exp4(policies)).agent.probabilities(1).tolist() == expected.tolist()
    with pytest.raises(ValueError, match="same code"):
        open_service(None)


def test_agent_that_cannot_be_saved_replays_every_decision_once(open_service, clock):
    agent = RecordingAgent()
    with open_service(agent, checkpoint_interval=5) as service:
        serve_rounds(service, clock, 30)
        service.settle_expired()
    assert len(agent.updates) == 21
    assert open_service(RecordingAgent()).agent.updates == agent.updates
    for unusable_agent in agent, None:
        with pytest.raises(ValueError, match="newly constructed agent with n_actions=2"):
            open_service(unusable_agent)


@pytest.mark.parametrize("backend", ["sqlite"])
def test_memory_does_not_grow_with_pending_or_settled_decisions(open_service, clock):
    service = open_service(Exp3(2), reward_timeout=300)
    serve_rounds(service, clock, 400)
    service.settle_expired()

    def measure_bytes():
        tracemalloc.start()
        try:
            serve_rounds(service, clock, 600)
            clock.now += 300
            service.settle_expired()
            gc.collect()  # also empties the interpreter's free lists
            return tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()

    # A leak shows in both measurements, and the resize of a process-wide table in only one.
    retained_bytes, peak_bytes = min(measure_bytes(), measure_bytes())
    assert retained_bytes < 100_000
    assert peak_bytes < 500_000
