"""Reading decisions, with the candidates that they refer to."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cb_agents.serving.json_codec import decode_json
from cb_agents.serving.records import (
    Arguments,
    StoredAction,
    decode_candidate,
    decode_mask,
    join_candidates,
)
from cb_agents.serving.storage.candidates import parse_keys, read_candidates
from cb_agents.serving.storage.database import Database, Transaction
from cb_agents.serving.storage.schema import LOGGED_DECISIONS
from cb_core.arrays import IntArray
from cb_core.features import Candidate

SCAN_BATCH_SIZE = 50_000  # bounds the duration of a transaction that lists positions


class StoredDecision(NamedTuple):
    """Columns of the table `decisions`."""

    action: int | None
    action_id: str
    probability: float
    action_details: str | None
    event_id: str
    subject_id: str | None
    deployment: int
    position: int
    outcome: str
    learned_outcome: str
    context: str | None
    candidate_keys: str | None
    mask: str | None

    @property
    def stored_action(self) -> StoredAction:
        return StoredAction(self.action, self.action_id, self.probability, self.action_details)


SELECT_DECISIONS = f"SELECT {', '.join(StoredDecision._fields)} FROM {{decisions}}"


def read_training_batch(
    transaction: Transaction, start: int, stop: int, limit: int
) -> list[StoredDecision]:
    """Return the first `limit` stored decisions with `start < position <= stop`."""
    rows = transaction.execute(
        f"{SELECT_DECISIONS} WHERE position > :start AND position <= :stop "
        "ORDER BY position LIMIT :limit",
        start=start,
        stop=stop,
        limit=limit,
    )
    return list(map(StoredDecision._make, rows.all()))


def read_recent_decisions(transaction: Transaction, limit: int) -> list[StoredDecision]:
    """Return the agent's latest decisions that were shown, pending or not; the newest first."""
    rows = transaction.execute(
        f"{SELECT_DECISIONS} WHERE NOT is_canceled AND NOT is_holdout "
        "ORDER BY sequence DESC LIMIT :limit",
        limit=limit,
    )
    return list(map(StoredDecision._make, rows.all()))


def read_last_decision(transaction: Transaction) -> StoredDecision | None:
    row = transaction.execute(f"{SELECT_DECISIONS} ORDER BY sequence DESC LIMIT 1").first()
    return None if row is None else StoredDecision._make(row)


def read_decisions_at(transaction: Transaction, positions: list[int]) -> list[StoredDecision]:
    sql = f"{SELECT_DECISIONS} WHERE position IN :values ORDER BY position"
    return list(map(StoredDecision._make, transaction.select_in(sql, positions)))


class LogIndex(NamedTuple):
    """The positions of the decisions that belong in the log, and what they have in all."""

    positions: IntArray
    max_candidate_count: int
    has_masks: bool
    deployments: list[int]


def read_log_index(database: Database, settled_count: int) -> LogIndex:
    parts, max_candidate_count, has_masks = [np.empty(0, np.int64)], 0, False
    deployments: set[int] = set()
    for start in range(0, settled_count, SCAN_BATCH_SIZE):
        source = (
            f"{{decisions}} WHERE position > :start AND position <= :stop AND {LOGGED_DECISIONS}"
        )
        bounds = {"start": start, "stop": min(start + SCAN_BATCH_SIZE, settled_count)}
        with database.read() as transaction:
            rows = transaction.execute(f"SELECT position FROM {source} ORDER BY position", **bounds)
            parts.append(np.array(rows.scalars().all(), np.int64))
            groups = transaction.execute(
                "SELECT deployment, coalesce(max(candidate_count), 0), count(mask) "
                f"FROM {source} GROUP BY deployment",
                **bounds,
            ).all()
        for deployment, candidate_count, mask_count in groups:
            deployments.add(deployment)
            max_candidate_count = max(max_candidate_count, candidate_count)
            has_masks |= mask_count > 0
    return LogIndex(np.concatenate(parts), max_candidate_count, has_masks, sorted(deployments))


def load_candidates(transaction: Transaction, keys: Iterable[int]) -> dict[int, Candidate]:
    texts = read_candidates(transaction, set(keys))
    return {key: decode_candidate(text) for key, text in texts.items()}


def load_arguments(
    transaction: Transaction, decisions: Sequence[StoredDecision], cache: dict[int, Candidate]
) -> list[Arguments]:
    """Return each decision's arguments. Equal candidates are one object, which `cache` keeps."""
    key_lists = {text: parse_keys(text) for text in {each.candidate_keys for each in decisions}}
    cache |= load_candidates(transaction, set().union(*key_lists.values()) - cache.keys())
    actions = {
        text: join_candidates([cache[key] for key in keys]) if keys else None
        for text, keys in key_lists.items()
    }
    return [
        Arguments(decode_json(each.context), actions[each.candidate_keys], decode_mask(each.mask))
        for each in decisions
    ]
