"""Threads, forked workers, `kill -9` and a full disk."""

import ctypes
import itertools
import multiprocessing
import os
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from service_helpers import HistoryAgent, wait_until

from cb_agents import DecisionService, Uniform
from cb_agents.serving.group_commit import GroupCommitter
from cb_agents.serving.location import is_url

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
PROCESS_TIMEOUT_SECONDS = 60


@contextmanager
def start_workers(target, worker_count):
    """Fork workers that run `target(index, sender)`; yield them with the pipes that they write."""
    context, workers = multiprocessing.get_context("fork"), []
    try:
        for index in range(worker_count):
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=target, args=(index, sender))
            process.start()
            sender.close()
            workers.append((process, receiver))
        yield workers
    finally:
        for process, _ in workers:
            process.kill()
            process.join()


def receive_message(receiver):
    assert receiver.poll(PROCESS_TIMEOUT_SECONDS)
    return receiver.recv()


def run_workers(function, worker_count):
    def send_result(index, sender):
        sender.send(function(index))

    with start_workers(send_result, worker_count) as workers:
        return [receive_message(receiver) for _, receiver in workers]


def assert_store_is_consistent(service, path):
    """Return the log, after checking that the agent has learned exactly its rows, in order."""
    log = service.read_log()
    rows = zip(service.agent.history, log.rewards.tolist(), strict=True)
    assert [context for context, _ in service.agent.history] == log.contexts.tolist()
    assert all(learned <= logged for (_, learned), logged in rows)  # a late reward is not learned
    assert service.get_stats()["decision_count"] == len(log)
    if not is_url(path):
        with closing(sqlite3.connect(path)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return log


def test_threads_share_one_service(open_service, clock, path):
    service = open_service(HistoryAgent(), checkpoint_interval=50)

    def serve_request(index):
        decision = service.decide(index // 2, event_id=index // 2)
        clock.now += 0.05
        return decision, service.report_reward(decision.event_id, 1.0)

    with ThreadPoolExecutor(8) as executor:
        decisions, is_accepted = zip(*executor.map(serve_request, range(300)), strict=True)
    clock.now += 10
    log = assert_store_is_consistent(service, path)
    assert decisions[::2] == decisions[1::2]
    assert sorted(log.contexts.tolist()) == list(range(150))
    assert sum(reward for _, reward in service.agent.history) == sum(is_accepted) > 0


def test_processes_create_one_file_and_agree_on_each_event(open_service, clock, path):
    def serve_requests(worker_index):
        with open_service(HistoryAgent()) as service:
            decisions = [service.decide(index, event_id=index) for index in range(40)]
            return decisions, [service.report_reward(index, 1.0) for index in range(40)]

    decisions, is_accepted = zip(*run_workers(serve_requests, 3), strict=True)
    clock.now += 10
    assert decisions[0] == decisions[1] == decisions[2]
    assert [sum(flags) for flags in zip(*is_accepted, strict=True)] == [1] * 40
    assert assert_store_is_consistent(open_service(None), path).rewards.tolist() == [1] * 40


def test_forked_workers_draw_different_numbers_and_outlive_the_parent(open_service, clock):
    service = open_service(Uniform(1000, seed=0))

    def draw_actions(worker_index=None):
        return tuple(service.decide(None).action for _ in range(5))

    def draw_after_parent_closes(worker_index, sender):
        sender.send(draw_actions())
        is_parent_closed.wait(PROCESS_TIMEOUT_SECONDS)
        sender.send(draw_actions())

    is_parent_closed, draws = multiprocessing.get_context("fork").Event(), [draw_actions()]
    with start_workers(draw_after_parent_closes, 2) as workers:
        draws += [draw_actions(), *(receive_message(receiver) for _, receiver in workers)]
        service.close()
        is_parent_closed.set()
        draws += [receive_message(receiver) for _, receiver in workers]
    clock.now += 10
    assert len(set(draws)) == 6
    assert len(open_service(None).read_log()) == 30


def test_killed_workers_lose_and_repeat_nothing(open_service, path):
    rng, acknowledged = random.Random(0), {}

    def serve_forever(worker_index, sender):
        service = DecisionService(HistoryAgent(), path, 0.02, checkpoint_interval=7, fsync=False)
        for context in itertools.count((2 * generation + worker_index) * 10**6):
            decision = service.decide(context)
            sender.send((context, int(decision.action), None))
            is_accepted = service.report_reward(decision.event_id, 1.0)
            sender.send((context, int(decision.action), float(is_accepted)))

    for generation in range(6):
        with start_workers(serve_forever, 2) as workers:
            messages = [receive_message(workers[0][1])] if generation else []
            time.sleep(rng.uniform(0, 0.08) if generation else 0.005)
        for _, receiver in workers:
            with pytest.raises(EOFError):  # noqa: PT012
                while True:
                    messages.append(receiver.recv())
        acknowledged |= {context: (action, reward) for context, action, reward in messages}

    service = open_service(HistoryAgent(), clock=lambda: time.time() + 1)
    log = assert_store_is_consistent(service, path)
    rows = {context: row for row, context in enumerate(log.contexts.tolist())}
    assert len(rows) == len(log) >= len(acknowledged) >= 5
    for context, (action, reward) in acknowledged.items():
        assert log.actions[rows[context]] == action
        assert reward is None or log.rewards[rows[context]] == 1
        assert reward in (None, service.agent.history[rows[context]][1])


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("fsync", [False, True])
def test_full_disk_raises_and_leaves_the_file_whole(open_service, clock, path, fsync):
    import resource

    def fill_disk(worker_index):
        service = open_service(HistoryAgent(), checkpoint_interval=3, fsync=fsync)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, limits[1]))
        stored_contexts, messages = [], []
        for context in range(100):
            try:
                service.decide(context)
                stored_contexts.append(context)
            except OSError as error:
                messages.append(str(error))
            clock.now += 1
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        service.decide(100)
        return [*stored_contexts, 100], messages

    [(stored_contexts, messages)] = run_workers(fill_disk, 1)
    clock.now += 1000
    assert 10 < len(messages) < 90
    assert all(f"cannot write {path}: the disk is full" in message for message in messages)
    assert assert_store_is_consistent(open_service(None), path).contexts.tolist() == stored_contexts


def test_calls_that_arrive_during_a_commit_share_the_next_one():
    batches, may_finish = [], threading.Event()

    def write_batch(items):
        batches.append(sorted(items))
        may_finish.wait(PROCESS_TIMEOUT_SECONDS)
        if len(batches) == 2:
            raise OSError("the disk is full")

    committer = GroupCommitter(write_batch)
    with ThreadPoolExecutor(6) as executor:
        first = executor.submit(committer.commit, [0])
        wait_until(lambda: batches)
        others = [executor.submit(committer.commit, [index]) for index in range(1, 6)]
        wait_until(lambda: len(committer._open_batch.items) == 5)
        assert not first.done()
        may_finish.set()
    assert batches == [[0], [1, 2, 3, 4, 5]]
    assert first.exception() is None
    assert [str(future.exception()) for future in others] == ["the disk is full"] * 5


@pytest.mark.parametrize("method", ["update", "get_learned_state"])
def test_request_waits_for_no_update_or_checkpoint(open_service, clock, monkeypatch, method):
    service = open_service(HistoryAgent(), checkpoint_interval=1)
    is_blocked, may_finish = threading.Event(), threading.Event()
    original = getattr(HistoryAgent, method)

    def block_call(*arguments):
        is_blocked.set()
        assert may_finish.wait(PROCESS_TIMEOUT_SECONDS)
        return original(*arguments)

    monkeypatch.setattr(HistoryAgent, method, block_call)
    service.decide(0), service.decide(1)
    clock.now += 10
    assert is_blocked.wait(PROCESS_TIMEOUT_SECONDS)
    assert service.report_reward(service.decide(2).event_id, 1.0)
    may_finish.set()
    clock.now += 10
    assert service.settle_expired() == 3
    assert service.agent.history == [[0, 0], [1, 0], [2, 1]]


def test_agent_that_cannot_be_copied_is_served(open_service, clock):
    agent = HistoryAgent()
    agent.connection = threading.Lock()
    service = open_service(agent)
    service.decide(0)
    clock.now += 10
    wait_until(lambda: agent.history == [[0, 0]])


def test_fork_from_c_is_an_error_and_not_a_lost_decision(open_service, path):
    service = open_service(Uniform(2))
    service.worker.trainer.stop()
    if (process_id := ctypes.PyDLL(None).fork()) == 0:
        error_count = 0
        for call in lambda: service.decide(None), lambda: DecisionService(None, path):
            try:
                call()
            except RuntimeError as error:
                error_count += "lazy-apps" in str(error)
        os._exit(error_count)
    assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == 2


@pytest.mark.parametrize("backend", ["postgresql"])
def test_database_crash_loses_nothing_and_workers_reconnect(open_service, path, postgresql_server):
    services = [
        open_service(HistoryAgent(), reward_timeout=0.05, clock=time.time, checkpoint_interval=9)
        for _ in range(3)
    ]
    acknowledged, errors, is_finished = [[] for _ in services], [], threading.Event()

    def serve_requests(index):
        for context in range(index * 10**6, (index + 1) * 10**6):
            while not is_finished.is_set():
                try:
                    services[index].decide(context, event_id=context)
                    services[index].report_reward(context, 1.0, report_id="click")
                    acknowledged[index].append(context)
                    break
                except ConnectionError as error:
                    errors.append(error)
                    time.sleep(0.02)
            else:
                return

    def wait_for_progress():
        counts = list(map(len, acknowledged))
        wait_until(lambda: all(len(a) > n + 10 for a, n in zip(acknowledged, counts, strict=True)))

    with ThreadPoolExecutor(len(services)) as executor:
        futures = [executor.submit(serve_requests, index) for index in range(len(services))]
        try:
            for _ in range(2):
                wait_for_progress()
                postgresql_server.stop()
                postgresql_server.start()
            wait_for_progress()
        finally:
            is_finished.set()
    assert [future.exception() for future in futures] == [None] * 3
    assert errors
    wait_until(lambda: services[0].get_stats()["pending_count"] == 0)
    for service in [*services, open_service(None)]:
        log = assert_store_is_consistent(service, path)
        rewards = dict(zip(log.contexts.tolist(), log.rewards.tolist(), strict=True))
        assert len(rewards) == len(log)
        assert {rewards[context] for context in itertools.chain(*acknowledged)} == {1}
