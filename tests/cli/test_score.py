import numpy as np
import pandas as pd
import pytest
from simulated_logs import simulate_candidate_log, simulate_log, simulate_table

import cb_agents
from cb_agents import learn_policy, read_log
from cb_agents.cli import main


@pytest.fixture(scope="module")
def policy():
    return learn_policy(read_log(simulate_table(0)), "trees").policy


@pytest.fixture(autouse=True)
def _save_policy(policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy.save("policy.npz")


def test_table_is_unchanged_but_for_the_new_column(tmp_path):
    (tmp_path / "new.csv").write_text("id,City,balance\n007, Oslo ,-1.50\n008,Lima,=2\n", "utf-8")
    assert main(["score", "policy.npz", "new.csv", "--out", "out.csv"]) == 0
    expected = "id,City,balance,action\n007, Oslo ,-1.50,push\n008,Lima,'=2,email\n"
    assert (tmp_path / "out.csv").read_text("utf-8") == expected


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_command_equals_the_call(policy, suffix):
    frame = simulate_table(1, 30)
    frame.to_csv("new.csv", index=False)
    assert main(["score", "policy.npz", "new.csv", "--out", f"out.{suffix}"]) == 0
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}[suffix]
    pd.testing.assert_frame_equal(read(f"out.{suffix}"), policy(frame), check_dtype=False)
    expected = [policy(row).id for row in frame.to_dict("records")]
    assert policy(frame[::-1])["policy_action"].tolist() == expected[::-1]


def test_missing_column_and_overwriting_are_refused(capsys):
    simulate_table(1, 30).drop(columns="city").to_csv("new.csv", index=False)
    for out, message in ("out.csv", "the column 'city'"), ("new.csv", "would replace an input"):
        assert main(["score", "policy.npz", "new.csv", "--out", out]) == 1
        assert message in capsys.readouterr().err


def test_positional_and_candidate_policies_score_tables():
    log = simulate_log(0, 1500, skew=0)
    policy = learn_policy(log, "stumps").policy
    expected = policy.probabilities_batch(log.contexts).argmax(axis=1)
    np.testing.assert_array_equal(policy(log.get_table().iloc[:, ::-1])["action"], expected)
    policy = learn_policy(simulate_candidate_log(0)).policy
    articles = {"b1": {"topic": "art"}, "b2": {"topic": "food"}}
    assert policy(pd.DataFrame({"likes": ["food", "art"]}), articles)["action"].tolist() == [
        "b2",
        "b1",
    ]


def test_saved_agent_is_refused(capsys):
    cb_agents.Uniform(2).save("agent.npz")
    assert main(["score", "agent.npz", "new.csv", "--out", "out.csv"]) == 1
    assert "load it in Python" in capsys.readouterr().err


def test_new_categories_and_empty_cells_are_reported(tmp_path, capsys):
    (tmp_path / "new.csv").write_text("id,city\n1,Rome\n2,\n3,Oslo\n", "utf-8")
    assert main(["score", "policy.npz", "new.csv", "--out", "out.csv"]) == 0
    assert (
        "empty in 1 rows\ncolumn 'city' has new or rare categories: Rome" in capsys.readouterr().out
    )
