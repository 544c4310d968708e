"""Replacing the agent of a running service."""

import pytest
from service_helpers import ARTICLES, HistoryAgent, RecordingAgent, wait_until

import cb_agents
from cb_agents import Exp3, LinUCB, Uniform


def create_labeled_agent(agent_class, labels):
    agent = agent_class(len(labels))
    agent.set_labels(labels)
    return agent


def test_every_worker_switches_and_pending_rewards_join(open_service, clock):
    first, second = open_service(Exp3(3)), open_service(None)
    second.decide(0)
    clock.now += 10
    first.settle_expired()
    pending = second.decide(1)
    first.deploy(HistoryAgent())
    wait_until(lambda: isinstance(second.agent, HistoryAgent))
    assert second.report_reward(pending.event_id, 1)
    second.decide(2)
    clock.now += 10
    for service in first, second, open_service(HistoryAgent()):
        assert service.read_log().contexts.tolist() == [0, 1, 2]
        assert service.agent.history == [[1, 1], [2, 0]]
        assert service.get_stats()["deployment"] == 2
    with pytest.raises(ValueError, match="deploy"):
        open_service(Exp3(3))


def test_labels_are_inherited_or_matched(open_service, clock, caplog):
    service = open_service(create_labeled_agent(Uniform, ["email", "sms"]))
    service.deploy(Uniform(2))
    service.report_reward(service.decide({}, mask=[0, 1]).event_id, 1)
    service.deploy(create_labeled_agent(LinUCB, ["sms", "push", "email"]))
    assert service.decide({}, mask=[0, 1, 0]).action.id == "push"
    clock.now += 10
    log = service.read_log()
    assert [log.labels[action] for action in log.actions] == ["sms", "push"]
    assert (log.labels, log.masks.tolist()) == (["email", "sms", "push"], [[0, 1, 0], [0, 0, 1]])
    assert service.agent.mean_rewards({}).argmax() == 0
    assert not caplog.records


@pytest.mark.parametrize(
    ("create_agent", "message"),
    [
        (lambda: RecordingAgent(), "cannot save"),
        (lambda: cb_agents.SlateAgent(2), "slate actions"),
        (lambda: Uniform(reward_range=(1, 2)), "default_reward"),
        (lambda: LinUCB(), "cannot serve the service's latest request"),
    ],
)
def test_unsuitable_agent_is_refused(open_service, create_agent, message):
    service = open_service(agent := Uniform())
    service.decide(7, ARTICLES)
    with pytest.raises((TypeError, ValueError), match=message):
        service.deploy(create_agent())
    assert service.agent is agent
    assert open_service(None).get_stats()["deployment"] == 1


def test_worker_without_the_users_code_keeps_serving(open_service, clock, caplog):
    first, second = open_service(Uniform(2)), open_service(None)
    first.deploy(cb_agents.Exp4(cb_agents.FinitePolicies([lambda context: 0], n_actions=2)))
    second.decide(0)
    clock.now += 10
    assert second.settle_expired() == first.settle_expired() == 1
    assert isinstance(second.agent, Uniform)
    assert "same code" in caplog.text
