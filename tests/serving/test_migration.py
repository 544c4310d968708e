"""Files that release 0.2.0 wrote, in schema 1. Each has settled decisions and a pending one."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy.sparse import csr_matrix
from service_helpers import RecordingAgent, count_rows, run_sql

import cb_agents
from cb_agents.serving.storage import migration

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

FIXTURE_DIRECTORY = ROOT / "tests" / "fixtures" / "service-1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text(encoding="utf-8"))
ARGUMENTS = {
    "fixed-actions": {},
    "candidates": {"actions": EXPECTED["candidates"]["candidates"][0]},
    "labels-and-masks": {"mask": [True, False, True]},
    "array-candidates": {"actions": np.eye(2)},
    "sparse-candidates": {"actions": csr_matrix(np.eye(2))},
    "table-candidates": {"actions": pd.DataFrame({"price": [1.0, 2.0]}, index=[7, 3])},
    "policy": {},
    "unsaved": {},
}


def assert_log_equals(log, expected):
    assert list(log.raw_contexts) == expected["contexts"]
    for column in "actions", "rewards", "probabilities":
        assert getattr(log, column).tolist() == expected[column]


@pytest.mark.parametrize("name", ARGUMENTS)
def test_file_opens_whole(open_service, clock, path, caplog, name):
    shutil.copyfile(FIXTURE_DIRECTORY / f"{name}.db", path)
    expected, contents, arguments = EXPECTED[name], path.read_bytes(), ARGUMENTS[name]
    assert_log_equals(cb_agents.read_service_log(path), expected)
    assert path.read_bytes() == contents
    service = open_service(RecordingAgent() if name == "unsaved" else None)
    assert run_sql(path, "PRAGMA user_version") == [(2,)]
    assert_log_equals(service.read_log(), expected)
    assert count_rows(path, "candidates") == (2 if "actions" in arguments else 0)
    if name == "unsaved":
        assert [reward for _, reward, _ in service.agent.updates] == expected["rewards"]
    elif name != "table-candidates":  # whose `Auto` has since changed how it explores
        context = {"city": "Oslo"} if "pending_action" in expected else {}
        distribution = service.agent.probabilities(context, arguments.get("actions"))
        np.testing.assert_allclose(distribution, expected["distribution"])
    repeated = service.decide({"city": "Oslo"}, **arguments, event_id="pending")
    assert repeated.action.id == expected.get("pending_action", repeated.action.id)
    assert service.report_reward("pending", 1.0)
    stats = service.get_stats()
    assert (stats["decision_count"], stats["pending_count"]) == (7, 1)
    clock.now += 10**6
    assert service.settle_expired() == 1
    assert service.read_log().rewards.tolist() == [*expected["rewards"], 1]
    assert not caplog.records


def test_settings_come_from_the_last_decision(open_service, path):
    shutil.copyfile(FIXTURE_DIRECTORY / "labels-and-masks.db", path)
    with pytest.raises(ValueError, match="deploy"):
        open_service(cb_agents.Uniform(3))
    service = open_service(cb_agents.Exp3(3, reward_range=(-1, 1)), reward_timeout=None)
    assert (service.settings["reward_timeout"], service.settings["default_reward"]) == (4, -1)
    assert service.read_log().labels == ["email", "push", "sms"]
    assert service.report_reward(1, 1.0) is False
    assert service.get_stats()["duplicate_reward_count"] == 1


def test_interrupted_migration_changes_nothing(open_service, path, monkeypatch):
    shutil.copyfile(FIXTURE_DIRECTORY / "candidates.db", path)

    def dump_file():
        with closing(sqlite3.connect(path)) as connection:
            return list(connection.iterdump()), connection.execute("PRAGMA user_version").fetchall()

    def interrupt(*arguments):
        raise KeyboardInterrupt

    before = dump_file()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(migration, "add_to_counters", interrupt)
        open_service(None)
    assert dump_file() == before
    assert_log_equals(open_service(None).read_log(), EXPECTED["candidates"])


def test_damaged_checkpoint_is_rebuilt(open_service, path):
    shutil.copyfile(FIXTURE_DIRECTORY / "labels-and-masks.db", path)
    data = bytearray(run_sql(path, "SELECT agent FROM checkpoint")[0][0])
    data[100] ^= 1
    run_sql(path, "UPDATE checkpoint SET agent = :data", data=bytes(data))
    service = open_service(cb_agents.Exp3(3, reward_range=(-1, 1)))
    expected = EXPECTED["labels-and-masks"]["distribution"]
    np.testing.assert_allclose(service.agent.probabilities(None), expected)
    assert service.decide(None).action.id in ("email", "push", "sms")
