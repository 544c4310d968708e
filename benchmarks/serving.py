"""`DecisionService` and `cbgym serve`, with `Auto`, 10 dict candidates and full durability."""

import itertools
import multiprocessing
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import cb_agents
from benchmarks.measure import print_table
from benchmarks.serving_http import measure_http
from cb_agents.serving.dashboard import render_dashboard
from cb_agents.serving.storage.schema import TABLES
from cb_agents.serving.storage.store import Store

ARTICLES = {f"a{index}": {"topic": f"t{index % 4}", "age_hours": index} for index in range(10)}
_rng = np.random.default_rng(0)
USERS = [
    {"country": f"c{_rng.integers(20)}", "age": int(_rng.integers(18, 80)), "score": _rng.random()}
    for _ in range(500)
]
FILL_BATCH_SIZE = 500
SHORT_TIMEOUT_SECONDS = 0.5  # so that the agent learns as fast as it decides
LONG_TIMEOUT_SECONDS = 10**6
PARTS = "throughput", "http", "latency", "backlog", "retention", "dashboard"

Row = list[object]


class OffsetClock:
    offset = 0.0

    def __call__(self) -> float:
        return time.time() + self.offset


class Services:
    """Opens new services, in SQLite files of `directory` or else in the database at `url`."""

    def __init__(self, directory: str, url: str) -> None:
        self.directory, self.url = directory, url

    @contextmanager
    def locate(self) -> Iterator[tuple[str, str]]:
        """Yield the path and the name of a service that does not exist yet."""
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            yield self.url or f"{directory}/service.db", f"bench_{uuid.uuid4().hex[:8]}"

    @contextmanager
    def open(self, timeout: float, **options) -> Iterator[cb_agents.DecisionService]:
        with self.locate() as (path, name):
            agent = cb_agents.Auto(seed=0)
            with cb_agents.DecisionService(agent, path, timeout, name=name, **options) as service:
                service.worker.compile_agent()
                yield service


def fill_store(service: cb_agents.DecisionService, count: int) -> None:
    """Make `count` decisions, in large commits, and reward every fifth."""
    worker = service.worker
    for start in range(0, count, FILL_BATCH_SIZE):
        calls = [
            worker.prepare_decision(USERS[i % len(USERS)], ARTICLES, None, None, i, "a0").call
            for i in range(start, min(start + FILL_BATCH_SIZE, count))
        ]
        rewards = [worker.prepare_reward(call.event_id, 1.0, None) for call in calls[::5]]
        worker.commit_calls([*calls, *rewards])


def warm_up(service: cb_agents.DecisionService) -> None:
    """Get past an agent's first decisions, which allocate its state and often renew its copy."""
    fill_store(service, 2 * FILL_BATCH_SIZE)
    time.sleep(SHORT_TIMEOUT_SECONDS)
    service.settle_expired()


def time_decisions(service: cb_agents.DecisionService, is_done: Callable[[], bool]) -> list[float]:
    durations = []
    for user in itertools.cycle(USERS):
        start = time.perf_counter()
        service.decide(user, ARTICLES)
        durations.append(time.perf_counter() - start)
        if is_done():
            break
    return durations


def start_timer(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline


def measure_throughput(services: Services, seconds: float) -> Iterator[Row]:
    for process_count, thread_count in (1, 1), (1, 4), (1, 16), (1, 64), (2, 1), (4, 1):
        with services.open(SHORT_TIMEOUT_SECONDS) as service:
            warm_up(service)
            counts = multiprocessing.get_context("fork").SimpleQueue()

            def run_clients(service=service, counts=counts, thread_count=thread_count) -> None:
                is_done, start = start_timer(seconds), time.process_time()
                with ThreadPoolExecutor(thread_count) as pool:
                    runs = pool.map(lambda _: time_decisions(service, is_done), range(thread_count))
                    counts.put((sum(map(len, runs)), time.process_time() - start))

            context = multiprocessing.get_context("fork")
            processes = [context.Process(target=run_clients) for _ in range(process_count - 1)]
            for process in processes:
                process.start()
            run_clients()
            for process in processes:
                process.join()
            count, cpu_seconds = np.sum([counts.get() for _ in range(process_count)], axis=0)
        yield [process_count, thread_count, round(count / seconds), 1e6 * cpu_seconds / count]


def measure_latency(services: Services, seconds: float) -> Iterator[Row]:
    def summarize(name: str, durations: list[float]) -> Row:
        median, high = 1e3 * np.percentile(durations, [50, 99])
        return [name, len(durations), median, high, high / median]

    for name, interval in ("Steady learning", 10**9), ("A checkpoint every 100 decisions", 100):
        with services.open(SHORT_TIMEOUT_SECONDS, checkpoint_interval=interval) as service:
            warm_up(service)
            yield summarize(name, time_decisions(service, start_timer(seconds)))
    with services.open(LONG_TIMEOUT_SECONDS, clock=(clock := OffsetClock())) as service:
        fill_store(service, backlog := 10_000)
        clock.offset += LONG_TIMEOUT_SECONDS
        durations = time_decisions(
            service, lambda: service.worker.trainer.replica.position >= backlog
        )
        yield summarize(f"A backlog of {backlog:,}", durations)
    with services.open(SHORT_TIMEOUT_SECONDS) as service:
        warm_up(service)
        is_done = start_timer(seconds)

        def deploy_repeatedly() -> None:
            while not is_done():
                service.deploy(cb_agents.Auto())
                time.sleep(0.5)

        (thread := threading.Thread(target=deploy_repeatedly)).start()
        yield summarize("A `deploy` every 0.5 s", time_decisions(service, is_done))
        thread.join()


def measure_backlog(services: Services, backlog: int) -> Iterator[Row]:
    for count in backlog // 10, backlog:
        with services.open(LONG_TIMEOUT_SECONDS, clock=(clock := OffsetClock())) as service:
            fill_store(service, count)
            clock.offset += LONG_TIMEOUT_SECONDS
            row: Row = [count]
            for job in service.settle_expired, service.read_log:
                start, cpu_start = time.perf_counter(), time.process_time()
                job()
                row += [time.perf_counter() - start, time.process_time() - cpu_start]
            yield row


def measure_retention(services: Services, retained_count: int) -> Iterator[Row]:
    """The clock advances by a day for each `retained_count` decisions, and a day is retained."""
    with services.open(1, clock=(clock := OffsetClock()), retention=86400) as service:
        for step in range(1, 33):
            fill_store(service, retained_count // 4)
            clock.offset += 86400 / 4
            service.settle_expired()
            if step in (4, 8, 16, 32):
                sizes = measure_store_megabytes(service), read_resident_megabytes()
                yield [step * retained_count // 4, *sizes]


def measure_store_megabytes(service: cb_agents.DecisionService) -> float:
    database = service.worker.database
    with database.read() as transaction:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        if transaction.connection.dialect.name == "postgresql":
            sql = "SELECT " + " + ".join(f"pg_total_relation_size('{{{t}}}')" for t in TABLES)
        return transaction.execute(sql).scalar() / 1e6


def read_resident_megabytes() -> float:
    page_count = int(Path("/proc/self/statm").read_text(encoding="ascii").split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_dashboard(services: Services, decision_count: int) -> Iterator[Row]:
    """A thousand real decisions are copied in SQL, over 90 days and as many subjects."""
    with services.open(1, clock=(clock := OffsetClock()), holdout=0.1) as service:
        fill_store(service, 1000)
        clock.offset += 10
        service.settle_expired()
        service.worker.trainer.stop()
        database, copy_count = service.worker.database, decision_count // 1000
        for index in range(1, copy_count):
            changes = {
                "event_id": f"'{index:07}' || event_id",
                "subject_id": f"'{index:07}' || subject_id",
                "minute": f"minute - {index * 129_600 // copy_count} + sequence % 130",
                "position": "NULL",
            }
            columns = TABLES["decisions"][1]
            values = ", ".join(changes.get(column, column) for column in columns)
            with database.write() as transaction:
                transaction.execute(
                    f"INSERT INTO {{decisions}} ({', '.join(columns)}) SELECT {values} "
                    "FROM {decisions} WHERE sequence <= :count",
                    count=1000,
                )
        while Store(database).settle_expired(clock(), clock, 20_000):
            pass
        row: Row = [service.get_stats()["decision_count"], measure_store_megabytes(service)]
        for job in lambda: render_dashboard(service.worker), lambda: service.delete_subject(1):
            start = time.perf_counter()
            job()
            row.append(time.perf_counter() - start)
        yield row


def main(
    parts: list[str] = PARTS,
    url: str = "",
    seconds: int = 5,
    backlog: int = 200_000,
    decision_count: int = 10**6,
    directory: str = ".",
) -> None:
    """SQLite files go in `directory`. With `url`, tables are left in that scratch database."""
    services = Services(directory, url)
    tables = {
        "throughput": (
            ["Processes", "Threads in each", "Decisions a second", "CPU µs a decision"],
            measure_throughput(services, seconds),
        ),
        "http": (
            ["Connections", "Empty route, a second", "Decisions a second", "Ratio", "By CPU time"],
            measure_http(services.locate, USERS, ARTICLES, seconds),
        ),
        "latency": (
            ["During", "Decisions", "Median, ms", "p99, ms", "Ratio"],
            measure_latency(services, seconds),
        ),
        "backlog": (
            ["Backlog", "settle_expired, s", "CPU s", "read_log, s", "CPU s"],
            measure_backlog(services, backlog),
        ),
        "retention": (
            ["Decisions", "Store, MB", "Resident memory, MB"],
            measure_retention(services, backlog // 40),
        ),
        "dashboard": (
            ["Decisions", "Store, MB", "Dashboard, s", "delete_subject, s"],
            measure_dashboard(services, decision_count),
        ),
    }
    for part in parts:
        print_table(*tables[part])
