"""Agents, a clock and waiting, for the tests of the decision service."""

import time
from contextlib import closing

import cb_agents
from cb_agents.serialization import register_class
from cb_agents.serving.storage.opening import open_database

TIMEOUT_SECONDS = 120  # of anything that a test waits for; it allows for compilation
ARTICLES = {"a17": {"topic": "sport", "age_hours": 3}, "a52": {"topic": "food", "age_hours": 40}}


class ManualClock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now


class RecordingAgent(cb_agents.Agent):
    """Always plays action 0, and keeps each update. It cannot be saved."""

    def __init__(self, n_actions=2, seed=0):
        super().__init__(n_actions, seed)
        self.updates = []

    def compute_probabilities(self, request):
        return [1.0] + [0.0] * (self.n_actions - 1)

    def update(self, request, feedback):
        self.updates.append((request.context, feedback.reward, feedback.probability))


@register_class("test-history-agent")
class HistoryAgent(cb_agents.Agent):
    """Its saved state lists every update, so that a lost or repeated one shows."""

    def __init__(self):
        super().__init__(n_actions=3, seed=0)
        self.history = []

    def compute_probabilities(self, request):
        return [0.5, 0.25, 0.25]

    def update(self, request, feedback):
        self.history.append([request.context, feedback.reward])

    def get_learned_state(self):
        return list(self.history)

    def set_learned_state(self, state):
        self.history = state


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"{condition} stayed false"
        time.sleep(0.01)


def run_sql(path, sql, **parameters):
    """Run a statement on the default service's tables, named as in `{decisions}`."""
    with closing(open_database(path, "default", create=True)) as database, database.write() as t:
        result = t.execute(sql, **parameters)
        return list(map(tuple, result)) if result.returns_rows else None


def count_rows(path, table):
    return run_sql(path, f"SELECT count(*) FROM {{{table}}}")[0][0]


def serve_rounds(service, clock, round_count):
    for index in range(round_count):
        decision = service.decide(index % 2)
        service.report_reward(decision.event_id, decision.action == 1)
        clock.now += 1
