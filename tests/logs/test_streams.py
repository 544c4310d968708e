import numpy as np
import pandas as pd
import pytest
from simulated_logs import simulate_table

import cb_agents
from cb_agents import estimate, read_log
from cb_agents.logs import streams
from cb_agents.logs.table_schema import ColumnRoles
from cb_agents.offline.analysis import AnalysisOptions, analyze_log
from cb_agents.offline.estimators import PolicyEvaluator
from cb_agents.serving import open_service_log
from cb_core import tables


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(tables.chunks, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(tables.chunks, "CHUNK_CELLS", 5000)
    monkeypatch.setattr(streams, "SAMPLE_ROW_LIMITS", (600, 600))
    monkeypatch.setattr(streams, "MAX_STORE_SAMPLE_ROWS", 600)


def simulate_frame():
    frame = simulate_table(0, 3000, ("Malmö", "Oslo"))
    rng = np.random.default_rng(1)
    frame["reward"] ^= 1 * (rng.random(3000) < 0.2)
    return frame.assign(user_id=[f"u{user}" for user in rng.integers(300, size=3000)])


def estimate_stream(stream, policy, baseline=None, **options):
    evaluator = PolicyEvaluator(stream.sample, is_streamed=True, **options)
    comparison = evaluator.start_comparison(policy, baseline)
    for chunk in stream.iterate_remaining():
        evaluator.add_rows([comparison], chunk)
    return evaluator.finish_comparison(comparison)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "parquet"])
def test_streamed_estimate_uses_every_row(suffix, tmp_path):
    tables.write_table(simulate_frame(), path := tmp_path / f"log.{suffix}")
    stream, log = streams.open_table_stream(path, ColumnRoles()), read_log(path)
    assert (len(stream.sample), stream.row_count) == (600, 3000)
    assert len(list(stream.read_chunks())) > 2
    for options in {"method": "snips"}, {"method": "ips", "anytime": True}:
        result = estimate_stream(stream, "push", "logged", **options)
        expected = estimate("push", log, baseline="logged", **options)
        assert result.value == pytest.approx(expected.value)
        assert result[1:3] == pytest.approx(expected[1:3], abs=1e-3)
    assert estimate_stream(stream, "push")[:3] == pytest.approx(estimate("push", log)[:3], abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": ";", "decimal": ","},
        {"encoding": "utf-16"},
        {"encoding": "cp1252", "lineterminator": "\r\n"},
        {"lineterminator": "\r", "quoting": 1},
    ],
)
def test_chunks_equal_the_whole_table(options, tmp_path):
    frame = simulate_frame().assign(remark=['two\nlines, "quoted"', "plain", None] * 1000)
    frame.to_csv(path := tmp_path / "log.csv", index=False, **options)
    chunks = list(tables.iterate_table(path))
    assert len(chunks) > 2
    pd.testing.assert_frame_equal(pd.concat(chunks), tables.read_table(path))


@pytest.mark.parametrize(("column", "cell"), [("reward", ""), ("score", "1.2.3"), ("action", "")])
def test_invalid_cell_in_a_late_chunk_is_located(column, cell, tmp_path):
    frame = simulate_frame().astype(object)
    frame.loc[2900, column] = cell
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match=f"column '{column}', line 2902"):
        list(streams.open_table_stream(path, ColumnRoles()).read_chunks())


@pytest.mark.parametrize("probability", ["probability", "estimate"])
def test_analysis_of_a_stream_sees_rare_actions_and_rewards(probability, tmp_path):
    frame = simulate_frame().drop(columns="user_id").assign(new="Push")
    frame.loc[2900, ["action", "reward"]] = "sms", 50
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    stream = streams.open_table_stream(path, ColumnRoles(probability=probability, target="new"))
    findings, policy = analyze_log(stream, AnalysisOptions(target="new"))
    assert stream.sample.labels == ["email", "push", "sms"]
    results = findings.results
    assert results["the logging policy"].value.value == pytest.approx(frame["reward"].mean())
    assert results["target column new"].value.value == results["always push"].value.value
    assert (findings.holdout_count, policy({"city": "Oslo"}).id) == (2700, "push")


def test_service_store_is_streamed(tmp_path):
    path, times = tmp_path / "log.db", iter(range(10**6))
    agent = cb_agents.Uniform(seed=0)
    with cb_agents.DecisionService(agent, path, reward_timeout=20, clock=times.__next__) as service:
        for row in range(900):
            decision = service.decide(
                {"age": row % 7}, actions=["a", "b"], subject_id=f"u{row % 40}"
            )
            service.report_reward(decision.event_id, decision.action.id == "b" and row % 3 == 0)
    with open_service_log(path) as reader:
        stream = streams.open_reader_stream(reader)
        result = estimate_stream(stream, "b", method="snips")
        expected = estimate("b", reader.read_all(), "snips")
    assert len(stream.sample) < stream.row_count
    assert stream.sample.summary.startswith(f"{stream.row_count} rows")
    assert result[:3] == pytest.approx(expected[:3], abs=1e-3)
