"""Files written by release 0.2.0 (format version 2) open and predict as they did then."""

import json

import numpy as np
import pytest
from fixtures.generate_input_forms import (
    QUERY_ROUNDS,
    USER_OBJECTS,
    play_rounds,
    record_predictions,
)
from helpers import ROOT

import cb_agents

DIRECTORY = ROOT / "tests/fixtures/agents-2"
CASES = json.loads((DIRECTORY / "expected.json").read_text(encoding="utf-8"))
AUTO_CASES = {case for case in CASES if case.startswith("auto.")}


@pytest.mark.parametrize("case", sorted(set(CASES) - AUTO_CASES))
def test_saved_agent_predicts_and_continues_identically(case, tmp_path):
    name, form = case.split(".")
    user_objects = USER_OBJECTS.get(name, {})
    agent = cb_agents.load(DIRECTORY / f"{case}.npz", **user_objects)
    agent.save(tmp_path / "resaved")
    for copy in agent, cb_agents.load(tmp_path / "resaved", **user_objects):
        assert copy.labels == (["email", "push", "none"] if form == "dict" else None)
        for method, predictions in record_predictions(copy, form).items():
            np.testing.assert_allclose(predictions, CASES[case][method], atol=1e-5)
        actions = play_rounds(copy, form, QUERY_ROUNDS)
        if form != "containers":  # its list of integers gains the features of a vector
            assert actions == CASES[case]["actions"]


@pytest.mark.parametrize("case", sorted(AUTO_CASES))
def test_saved_auto_keeps_its_predictions(case, tmp_path):
    """A table of integer contexts is replayed, without its optimism about rare actions."""
    form = case.split(".")[1]
    agent = cb_agents.load(DIRECTORY / f"{case}.npz")
    agent.save(tmp_path / "resaved")
    expected = np.array(CASES[case]["mean_rewards"])
    for copy in agent, cb_agents.load(tmp_path / "resaved"):
        means = np.array(record_predictions(copy, form)["mean_rewards"])
        np.testing.assert_allclose(means.max(axis=1), expected.max(axis=1), atol=0.05)
        assert form == "index" or np.allclose(means, expected, atol=1e-3)
        assert np.array_equal(means.argmax(axis=1), expected.argmax(axis=1))
        actions = play_rounds(copy, form, QUERY_ROUNDS)
        assert np.mean(np.array(list(actions)) == list(CASES[case]["actions"])) >= 0.5
