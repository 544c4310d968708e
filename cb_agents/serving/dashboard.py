"""The dashboard. It reads running totals and the latest decisions, however many are stored."""

import datetime
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cb_agents.reports.rendering import format_number, render_page
from cb_agents.serving.preferences import describe_preferences, format_label, read_features
from cb_agents.serving.records import ActionSpace, Arguments
from cb_agents.serving.storage import reading, statistics
from cb_agents.serving.storage.totals import SECONDS_PER_MINUTE
from cb_agents.serving.summary import read_stats
from cb_agents.serving.worker import Worker

CHART_MINUTE_COUNT = 90 * 24 * 60
MIN_PERIOD_COUNT, MAX_PERIOD_COUNT = 10, 60
DECISIONS_PER_PERIOD = 200  # with fewer, the chart shows mostly noise
SHARE_DECISION_COUNT = 5000  # the latest decisions, for the share of each action
SAMPLE_REQUEST_COUNT = 300  # the latest requests, for the agent's preferences and feature names
MAX_LISTED_ACTIONS, MAX_LISTED_NAMES = 12, 5
BIN_COUNT = 10  # of continuous actions
MAX_LAG_SECONDS = 30  # a longer learning lag gets a warning
MIN_WARNING_COUNT = 20  # of decisions, before something that they all lack gets a warning


class Period(NamedTuple):
    """The mean reward of one group in the period that starts at `minute`."""

    minute: int
    is_holdout: bool
    mean: float

    @property
    def time(self) -> str:
        moment = datetime.datetime.fromtimestamp(self.minute * SECONDS_PER_MINUTE, datetime.UTC)
        return f"{moment:%Y-%m-%d %H:%M} UTC"


def render_dashboard(worker: Worker) -> str:
    """Return the page's HTML."""
    stats, trainer = read_stats(worker), worker.trainer
    replica, settings = trainer.replica, trainer.settings
    period_count = int(stats["decision_count"]) // DECISIONS_PER_PERIOD
    period_count = min(max(period_count, MIN_PERIOD_COUNT), MAX_PERIOD_COUNT)
    with worker.database.read() as transaction:
        periods = statistics.read_period_means(transaction, CHART_MINUTE_COUNT, period_count)
        recent_actions = statistics.read_recent_actions(transaction, SHARE_DECISION_COUNT)
        unrewarded_count = statistics.count_latest_unrewarded(transaction, SHARE_DECISION_COUNT)
        decisions = reading.read_recent_decisions(transaction, SAMPLE_REQUEST_COUNT)
        requests = reading.load_arguments(transaction, decisions, {})
    known_names = replica.call_agent(lambda agent: agent.input_names)
    has_learned = replica.position > 0
    return render_page(
        "dashboard.html",
        name=worker.name,
        location=worker.database.location,
        deployment=replica.deployment,
        settings=settings,
        stats=stats,
        has_interval=math.isfinite(stats["lift_low"]),
        periods=list(map(Period._make, periods)),
        shares=_compute_shares(recent_actions, replica.deployment.action_space),
        share_count=len(recent_actions),
        preferences=describe_preferences(replica, requests) if has_learned else None,
        warnings=[
            *_list_reward_warnings(stats, unrewarded_count, settings.reward_timeout),
            *_list_learning_warnings(stats, trainer.error, settings.holdout),
            *_list_feature_warnings(requests, known_names if has_learned else None),
        ],
    )


def _compute_shares(action_ids: Sequence[str], space: ActionSpace) -> list[tuple[str, float]]:
    """Return the share of the decisions that showed each action, or each interval of actions."""
    counts: dict[str, int] = defaultdict(int, dict.fromkeys(map(format_label, space.ids), 0))
    if space.bounds is not None:
        low, high = space.bounds
        edges = [format_number(low + (high - low) * i / BIN_COUNT) for i in range(BIN_COUNT + 1)]
        labels = [f"{edges[index]} to {edges[index + 1]}" for index in range(BIN_COUNT)]
        indices = Counter(
            min(max(int((float(text) - low) / (high - low) * BIN_COUNT), 0), BIN_COUNT - 1)
            for text in action_ids
        )
        rows = [(label, indices[index]) for index, label in enumerate(labels)]
    else:
        for text, count in Counter(action_ids).items():
            for action_id in json.loads(text) if space.kind == "slate" else [json.loads(text)]:
                is_tagged = isinstance(action_id, dict)  # a UUID
                counts[format_label(action_id["value"] if is_tagged else action_id)] += count
        rows = Counter(counts).most_common(MAX_LISTED_ACTIONS)
        if space.kind == "single" and (other_count := len(counts) - len(rows)):
            rows.append((f"{other_count:,} others", len(action_ids) - sum(n for _, n in rows)))
    return [(label, count / len(action_ids)) for label, count in rows] if action_ids else []


def _list_reward_warnings(
    stats: dict[str, float], unrewarded_count: int, reward_timeout: float
) -> Iterator[str]:
    settled_count = stats["decision_count"] - stats["pending_count"] - stats["canceled_count"]
    report_count = stats["accepted_reward_count"] + stats["late_reward_count"]
    if (settled_count > 0 and not report_count) or unrewarded_count == SHARE_DECISION_COUNT:
        yield (
            f"No rewards: none was reported for the last {unrewarded_count:,} settled decisions, "
            "so the agent learns that every action earns the default reward."
        )
    if count := stats["late_reward_count"]:
        yield (
            f"Late rewards: {count:,} of {report_count:,} arrived after the timeout of "
            f"{reward_timeout:,g} seconds. They are in the log, but the agent has not learned from "
            "them. If this count rises, raise reward_timeout."
        )
    if count := stats["unknown_reward_count"]:
        yield (
            f"Unknown rewards: {count:,} named an event_id that no stored decision has. Check that "
            "the application reports the id of the decision, and to this service."
        )


def _list_learning_warnings(
    stats: dict[str, float], error: str | None, holdout: float
) -> Iterator[str]:
    if error is not None:
        yield f"Learning is interrupted: {error}"
    if (lag := stats["learning_lag_seconds"]) > MAX_LAG_SECONDS:
        yield f"Learning lag: the agent is {lag:,.0f} seconds behind the decisions that are due."
    if count := stats["failed_update_count"]:
        yield f"Failed updates: the agent could not learn from {count:,} decisions; see the log."
    settled_count = stats["decision_count"] - stats["pending_count"] - stats["canceled_count"]
    has_groups = stats["agent_group_count"] or stats["holdout_group_count"]
    if holdout and settled_count >= MIN_WARNING_COUNT and not has_groups:
        yield "No holdout group: a holdout is set, but no settled decision had a baseline."


def _list_feature_warnings(
    requests: Sequence[Arguments], known_names: list[str] | None
) -> Iterator[str]:
    if not known_names:
        return
    names = {name for request in requests for name in read_features(request.context)}
    if unknown_names := names.difference(known_names):
        yield (
            f"Unknown feature names: recent requests have {_format_names(unknown_names)}, which "
            "the agent has not learned from yet. Check for a renamed or misspelled feature."
        )
    if len(requests) >= MIN_WARNING_COUNT and (missing_names := set(known_names) - names):
        yield (
            f"Missing feature names: the agent has learned from {_format_names(missing_names)}, "
            f"which none of the last {len(requests):,} requests has."
        )


def _format_names(names: set[str]) -> str:
    listed = ", ".join(f"“{format_label(name)}”" for name in sorted(names)[:MAX_LISTED_NAMES])
    other_count = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {other_count:,} more" if other_count > 0 else listed
