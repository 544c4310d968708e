"""Readable descriptions of a policy of slates or of continuous actions, for the report."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.continuous_estimators import SMOOTHING_NOTE
from cb_agents.offline.findings import Findings, PolicyResult, Segment
from cb_agents.offline.insights import create_segments, list_columns
from cb_agents.offline.result import Estimate, join_notes
from cb_agents.offline.slate_weights import ASSUMPTIONS
from cb_core.arrays import FloatArray
from cb_core.inputs import Array

MAX_DESCRIBED_ROWS = 5000
MAX_SEGMENTED_COLUMNS = 3
MAX_LISTED_CHOICES = 3
MIN_SEGMENT_DISTANCE = 0.15  # mean total variation from the overall choices, to show a column


def format_slate(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def round_actions(actions: FloatArray, span: float) -> FloatArray:
    """Round to between a hundredth and a tenth of `span`."""
    return actions.round(1 - int(np.floor(np.log10(span))))


def describe_choices(findings: Findings, log: SlateLog | ContinuousLog, actions: Array) -> None:
    """Add a policy's most frequent `actions` on `log` to `findings`, overall and by segment."""
    log, actions = log[:MAX_DESCRIBED_ROWS], actions[:MAX_DESCRIBED_ROWS]
    if not (names := _name_choices(log, actions)):
        return
    shares = {name: count / len(names) for name, count in Counter(names).most_common()}
    listed = [f"{name} ({share:.0%})" for name, share in shares.items()][:MAX_LISTED_CHOICES]
    findings.description += f"\nIts most frequent choices: {'; '.join(listed)}"

    def measure_distance(segments: list[Segment]) -> float:
        return sum(
            segment.share * max(share - shares[name], 0)
            for segment in segments
            for name, share in segment.action_shares.items()
        )

    segments = {
        column: create_segments(values, np.array(names, object), None, None)
        for column, values in list_columns(log.raw_contexts).items()
    }
    distances = Counter({column: measure_distance(entry) for column, entry in segments.items()})
    findings.segments = {
        column: segments[column]
        for column, distance in distances.most_common(MAX_SEGMENTED_COLUMNS)
        if distance >= MIN_SEGMENT_DISTANCE
    }


def _name_choices(log: SlateLog | ContinuousLog, actions: Array) -> list[str]:
    """Return the text of each row's action; none if candidates have no ids."""
    if isinstance(log, ContinuousLog):
        rounded = round_actions(actions, float(np.ptp(log.action_range)))
        return [f"about {action:.10g}" for action in rounded]
    names = []
    for row, slate in enumerate(actions.tolist()):
        ids = log.labels if log.candidates is None else log.rounds.get_candidate_ids(row)
        if ids is None:
            return []
        names.append(format_slate(ids[action] for action in slate if action >= 0))
    return names


def collect_method_notes(findings: Findings) -> None:
    """State each assumption once, so that a result's own note is only about its support."""
    sentences = {note: f"The estimator {note}." for note in ASSUMPTIONS.values() if note}
    sentences[SMOOTHING_NOTE] = "Estimates are kernel-smoothed, and the intervals allow for that."
    notes: dict[str, None] = {}

    def remove_method_notes(result: Estimate) -> Estimate:
        parts = {part: sentences.get(part.partition("=")[0]) for part in result.note.split("; ")}
        notes.update(dict.fromkeys(filter(None, parts.values())))
        return result._replace(note=join_notes(part for part in parts if not parts[part]))

    for name, result in findings.results.items():
        findings.results[name] = PolicyResult(*map(remove_method_notes, result))
    findings.notes += notes
