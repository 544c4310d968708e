"""Deleting a subject, and retention."""

import io
import subprocess
import zipfile

import numpy as np
import pytest
from service_helpers import HistoryAgent, count_rows, run_sql, serve_rounds

import cb_agents
from cb_agents.serving.storage import deletion

SECRET = "alice@example.org"


def find_secret(path, backend, request):
    """Return the names of the files and saved agents that contain the secret."""
    if backend == "sqlite":  # opening the file itself would release this process's locks
        copy_directory = request.getfixturevalue("tmp_path_factory").mktemp("copy")
        subprocess.run(["cp", *path.parent.glob(f"{path.name}*"), copy_directory], check=True)
        files = list(copy_directory.iterdir())
    else:
        run_sql(path, "CHECKPOINT")
        directory = request.getfixturevalue("postgresql_server").data_directory / "base"
        files = [file for file in directory.rglob("*") if file.is_file()]
    contents = {file.name: file.read_bytes() for file in files}
    for table in "checkpoint", "deployments":
        for (data,) in run_sql(path, f"SELECT agent FROM {{{table}}} WHERE agent IS NOT NULL"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            contents[table] = b"".join(map(archive.read, archive.namelist()))
    return {name for name, data in contents.items() if SECRET.encode() in data}


def serve_subjects(service, rng, round_count):
    for index in range(round_count):
        subject = f"u{index % 5}"
        email = SECRET if subject == "u0" else f"{subject}@example.org"
        context = {"email": email, "padding": "x" * rng.integers(1, 40)}
        actions = None if service.agent.n_actions else {"a": {"price": 1}, "b": {"for": email}}
        decision = service.decide(context, actions, subject_id=subject, baseline=0)
        service.report_reward(decision.event_id, 1, report_id=f"{email} {index}")


@pytest.mark.parametrize("is_warm_started", [False, True])
def test_deleted_subject_leaves_no_text(
    open_service, clock, path, backend, request, is_warm_started
):
    rng, service = (
        np.random.default_rng(0),
        open_service(cb_agents.LinUCB(2), checkpoint_interval=9),
    )
    other = open_service(None)
    serve_subjects(service, rng, 40)
    clock.now += 10
    if is_warm_started:
        (agent := cb_agents.LinUCB(2)).warm_start(service.read_log())
        service.deploy(agent)
    serve_subjects(other, rng, 10)
    clock.now += 10
    serve_subjects(service, rng, 10)
    service.settle_expired(), other.settle_expired()
    assert "checkpoint" in find_secret(path, backend, request)
    assert len(find_secret(path, backend, request)) > 1 + is_warm_started
    assert service.delete_subject("u0") == 12
    assert find_secret(path, backend, request) == set()
    clock.now += 10
    assert len(other.read_log()) == service.get_stats()["decision_count"] == 48
    service.close(), other.close()
    assert count_rows(path, "checkpoint") == 1
    assert find_secret(path, backend, request) == set()
    assert open_service(None).delete_subject("u0") == 0


def test_agent_is_rebuilt_from_the_other_subjects(open_service, clock, path):
    first, second = open_service(HistoryAgent(), checkpoint_interval=2), open_service(None)
    for index in range(6):
        first.report_reward(first.decide(index, subject_id=index % 3).event_id, 1)
    clock.now += 10
    second.settle_expired()
    assert first.delete_subject(0, vacuum=False) == first.delete_subject(1) == 2
    for service in first, second, open_service(None):
        service.settle_expired()
        assert service.agent.history == [[2, 1], [5, 1]]
    assert run_sql(path, "SELECT decision_count, reward_sum FROM {minute_totals}") == [(2, 2)]


def test_repeated_call_completes_an_interrupted_deletion(open_service, path, backend, request):
    service = open_service(cb_agents.Uniform())
    serve_subjects(service, np.random.default_rng(0), 5)
    assert deletion.delete_subject(service.worker.database, "u0") == 1
    assert find_secret(path, backend, request)
    assert service.delete_subject("u0") == 0
    assert not find_secret(path, backend, request)


def test_candidate_that_returns_during_or_after_a_sweep_is_kept(open_service, clock):
    service = open_service(cb_agents.Uniform())
    service.decide({}, ["a", "b"], subject_id="u0")
    service.delete_subject("u0", vacuum=False)
    sweep = deletion.CandidateSweep(service.worker.database)
    assert sweep.run_step()
    service.decide({}, ["a"])
    assert not sweep.run_step()
    service.decide({}, ["b"])
    clock.now += 10
    assert list(service.read_log().candidates) == [["a"], ["b"]]


def test_retention_bounds_every_table(open_service, clock, path):
    service, sizes = open_service(cb_agents.Uniform(), retention=300), []
    for index in range(60):
        decision = service.decide({}, [f"new{index}", "old"], subject_id=index)
        service.report_reward(decision.event_id, 1)
        with pytest.raises(KeyError):
            service.report_reward("absent", 1)
        clock.now += 30
        if index % 20 == 19:
            assert len(service.read_log()) == service.get_stats()["decision_count"] == 10
            sizes.append(
                [count_rows(path, name) for name in ("rewards", "candidates", "minute_totals")]
            )
    assert (np.array(sizes) <= [20, 14, 7]).all()


def test_retention_loses_no_learning(open_service, clock, path):
    busy, idle = open_service(HistoryAgent(), retention=15), open_service(None)
    idle.worker.trainer.stop()
    serve_rounds(busy, clock, 40)
    busy.settle_expired(), idle.settle_expired()
    assert count_rows(path, "decisions") == 15
    assert len(busy.agent.history) == 31
    assert idle.agent.history == open_service(None).agent.history == busy.agent.history
