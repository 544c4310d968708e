"""Prometheus metrics: the requests of this server's workers, and the statistics of the store."""

import math
import os
import time
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MULTIPROCESS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # where several workers share their counts
DURATION_BUCKETS = 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5


class StoreCollector(Collector):
    """Counts are gauges, because deletions lower some of them."""

    def __init__(self, get_stats: Callable[[], dict[str, float]]) -> None:
        self._get_stats = get_stats

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            stats = self._get_stats() | {"store_up": 1}
        except OSError:
            stats = {"store_up": 0}
        for name, value in stats.items():
            if not math.isnan(value):
                yield GaugeMetricFamily(f"cbgym_{name}", name.replace("_", " "), value)


class Metrics:
    def __init__(self, get_stats: Callable[[], dict[str, float]]) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(StoreCollector(get_stats))
        is_shared = MULTIPROCESS_VARIABLE in os.environ
        if is_shared:
            multiprocess.MultiProcessCollector(self._registry)
        self.durations = Histogram(
            "cbgym_request_duration_seconds",
            "time from a request to the start of its response",
            ["route", "status"],
            buckets=DURATION_BUCKETS,
            registry=None if is_shared else self._registry,
        )

    def format_text(self) -> bytes:
        return generate_latest(self._registry)


class TimingMiddleware:
    def __init__(self, app: ASGIApp, durations: Histogram) -> None:
        self._app, self._durations = app, durations

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path_format", "none")  # it has no ids
                self._durations.labels(route, message["status"]).observe(
                    time.perf_counter() - start
                )
            await send(message)

        await self._app(scope, receive, send_and_record)
