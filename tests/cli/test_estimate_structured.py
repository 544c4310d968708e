"""`cbgym estimate` on logs of slates and of continuous actions."""

import numpy as np
import pandas as pd
import pytest

import cb_agents
from cb_agents.cli import main

ROW_COUNT = 1200


@pytest.fixture
def run_estimate(tmp_path, capsys):
    def run(table, options):
        table.to_csv(tmp_path / "log.csv", index=False)
        arguments = ["estimate", str(tmp_path / "log.csv"), "--out", str(tmp_path)]
        assert main(arguments + options.split()) == 0
        return capsys.readouterr().out, (tmp_path / "report.html").read_text("utf-8")

    return run


def test_personalized_prices(run_estimate, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"plan": rng.choice(["basic", "pro"], ROW_COUNT)})
    table["action"] = rng.uniform(0, 50, ROW_COUNT)
    table["reward"] = 1 - abs(table["action"] - np.where(table["plan"] == "pro", 40, 10)) / 40
    output, report = run_estimate(table, "--density uniform --baseline 25")
    assert "always 25" in output
    assert "By plan" in report
    assert report.count("kernel-smoothed") == 1
    agent = cb_agents.load(tmp_path / "policy.npz")
    assert agent.best_action({"plan": "basic"}) < 20 < 30 < agent.best_action({"plan": "pro"})


@pytest.mark.parametrize("option", ["--slate page", "--ignore page"])
def test_best_constant_slate(run_estimate, option):
    rng = np.random.default_rng(0)
    slates = np.argsort(rng.random((ROW_COUNT // 2, 4)))[:, :2]
    clicks = rng.random(slates.shape) < np.array([0.05, 0.9, 0.05, 0.6])[slates] * [1, 0.5]
    pages, positions = np.indices(slates.shape)
    columns = {"page": pages, "position": positions, "action": np.array(list("abcd"))[slates]}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    table["reward"] = 1 * clicks.ravel()
    output, report = run_estimate(table, f"--probability uniform --position position {option}")
    assert "always [b, d]" in output
    assert "per slate" in report
