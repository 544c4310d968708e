"""Policies saved by release 0.2.0 open and predict as they did then."""

import json

import numpy as np
import pytest
from fixtures.generate_policies import ROW_COUNT, create_log, record_predictions
from helpers import ROOT

import cb_agents

DIRECTORY = ROOT / "tests/fixtures/policies-2"
CASES = json.loads((DIRECTORY / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", sorted(CASES))
def test_saved_policy_predicts_identically(case, tmp_path):
    form = case.split(".")[1]
    policy = cb_agents.load(DIRECTORY / f"{case}.npz")
    policy.save(tmp_path / "resaved")
    for copy in policy, cb_agents.load(tmp_path / "resaved"):
        np.testing.assert_allclose(record_predictions(copy, form), CASES[case])


@pytest.mark.parametrize("case", ["default.vector", "trees.table", "default.candidate-dicts"])
def test_saved_policy_recognizes_its_training_rows(case):
    policy, log = cb_agents.load(DIRECTORY / f"{case}.npz"), create_log(case.split(".")[1])
    assert policy.find_training_rows(log.row_digests).sum() == ROW_COUNT // 2
