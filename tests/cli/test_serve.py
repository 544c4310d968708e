"""`cbgym serve`, with uvicorn replaced so that nothing listens."""

import os
import signal

import pytest
import uvicorn

import cb_agents
from cb_agents.cli import main


@pytest.fixture(autouse=True)
def server_options(monkeypatch, tmp_path):
    """Return the options with which a server would have started."""
    options = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {**os.environ, "CBGYM_API_KEY": ""})
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    monkeypatch.setattr(uvicorn, "run", lambda app, **keywords: options.update(keywords))
    return options


def describe_service():
    with cb_agents.DecisionService(None, "s.db") as service:
        return repr(service.agent), service.settings


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "server.test"])
def test_address_other_than_loopback_needs_the_api_key(server_options, capsys, host):
    assert main(["serve", "s.db", "--host", host]) == 1
    assert "CBGYM_API_KEY" in capsys.readouterr().err
    assert (server_options, os.listdir()) == ({}, [])
    os.environ["CBGYM_API_KEY"] = "key"
    assert main(["serve", "s.db", "--host", host]) == 0
    assert server_options["host"] == host


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "Auto()"),
        ("--actions email sms", "Auto(n_actions=2)"),
        ("--agent linucb:alpha=0.5 --n-actions 3", "LinUCB(n_actions=3, alpha=0.5)"),
        ("--reward-range 0 100", "Auto(reward_range=(0, 100))"),
        ("--slate-size 3", "SlateAgent(slate_size=3"),
        ("--action-range 5 50", "ContinuousAgent(low=5, high=50"),
    ],
)
def test_options_create_the_agent_and_a_restart_resumes_it(server_options, options, expected):
    assert main(["serve", "s.db", *options.split(), "--holdout", "0.1", "--retention", "inf"]) == 0
    assert main(["serve", "s.db", "--reward-timeout", "5"]) == 0
    agent, settings = describe_service()
    assert agent.startswith(expected)
    assert (settings["holdout"], settings["reward_timeout"]) == (0.1, 5)
    assert server_options["host"] == "127.0.0.1"


def test_another_agent_needs_deploy(capsys):
    cb_agents.LinUCB().save("agent.npz")
    assert main(["serve", "s.db", "--agent", "uniform"]) == 0
    assert main(["serve", "s.db", "--agent", "agent.npz"]) == 1
    assert "--deploy" in capsys.readouterr().err
    assert main(["serve", "s.db", "--agent", "agent.npz", "--deploy"]) == 0
    assert describe_service()[0] == "LinUCB()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--holdout 2", "holdout"),
        ("--workers 0", "--workers"),
        ("--port 70000", "--port"),
        ("--agent exp4", "policy class"),
        ("--agent absent", "no agent is named"),
        ("--action-range 0 1 --slate-size 2", "--action-range"),
        ("--deploy", "--agent"),
    ],
)
def test_invalid_option_is_named_and_creates_no_file(capsys, options, message):
    assert main(["serve", "s.db", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == []
