"""Files written by release 0.1.0 (format version 1) open and continue as they did then."""

import json

import numpy as np
import pytest
from fixtures.generate_agents import USER_POLICIES, play_rounds
from helpers import ROOT

import cb_agents
from cb_agents.serialization import classes
from cb_agents.serialization.archive import HEADER_KEY

BY_AGENT = ROOT / "tests/fixtures/agents-1"
BY_CLASS = ROOT / "tests/fixtures/agents-1-classes"
AGENT_CASES = json.loads((BY_AGENT / "expected.json").read_text(encoding="utf-8"))
CLASS_CASES = json.loads((BY_CLASS / "expected.json").read_text(encoding="utf-8"))


def load_and_resave(path, directory):
    """Return the migrated agent, and its copy through the current format."""
    policies = USER_POLICIES.get(path.stem)
    agent = cb_agents.load(path, policies)
    agent.save(directory / "resaved")
    return agent, cb_agents.load(directory / "resaved", policies)


@pytest.mark.parametrize("name", sorted(set(AGENT_CASES["actions"]) - {"auto"}))  # see test_auto
def test_every_agent_continues_identically(name, tmp_path):
    for agent in load_and_resave(BY_AGENT / f"{name}.npz", tmp_path):
        actions = play_rounds(agent, AGENT_CASES["contexts"], AGENT_CASES["rewards"])
        assert actions == AGENT_CASES["actions"][name]


@pytest.mark.parametrize("name", sorted(set(CLASS_CASES) - {"squarecb-one-hot"}))
def test_every_policy_class_and_context_type_continues_identically(name, tmp_path):
    case = CLASS_CASES[name]
    for agent in load_and_resave(BY_CLASS / f"{name}.npz", tmp_path):
        assert play_rounds(agent, case["contexts"], case["rewards"]) == case["actions"]


def test_squarecb_on_integer_contexts_keeps_its_predictions(tmp_path):
    """Its one-hot weights become a table of means, which is updated by another rule."""
    case = CLASS_CASES["squarecb-one-hot"]
    for agent in load_and_resave(BY_CLASS / "squarecb-one-hot.npz", tmp_path):
        probabilities = agent.probabilities_batch(case["contexts"])
        np.testing.assert_allclose(probabilities, case["probabilities"], atol=1e-5)


@pytest.mark.parametrize("name", ["linucb", "squarecb", "exp4"])
def test_registered_subclass_continues_identically(name, tmp_path, monkeypatch):
    monkeypatch.setattr(classes, "_classes_by_name", classes._classes_by_name.copy())
    members = dict(np.load(BY_AGENT / f"{name}.npz"))
    header = json.loads(members[HEADER_KEY].tobytes()) | {"agent": "subclass"}
    members[HEADER_KEY] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "agent.npz", **members)
    with pytest.raises(ValueError, match=r"^no class is registered as 'subclass'"):
        cb_agents.load(tmp_path / "agent.npz")
    subclass = classes.register_class("subclass")(type("Subclass", (classes.get_class(name),), {}))
    agent = cb_agents.load(tmp_path / "agent.npz")
    assert type(agent) is subclass
    actions = play_rounds(agent, AGENT_CASES["contexts"], AGENT_CASES["rewards"])
    assert actions == AGENT_CASES["actions"][name]
