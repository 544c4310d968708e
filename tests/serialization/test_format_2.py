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


@pytest.mark.parametrize("case", sorted(CASES))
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
