"""Deleting decisions: those past the retention period, and those of one subject."""

import json
import re

from cb_agents.serving.json_codec import decode_json
from cb_agents.serving.redaction import find_strings, redact_agent
from cb_agents.serving.storage.candidates import parse_keys
from cb_agents.serving.storage.database import Database, Transaction
from cb_agents.serving.storage.schema import TABLES_WITH_SUBJECT_DATA
from cb_agents.serving.storage.store import delete_checkpoint, read_state
from cb_agents.serving.storage.totals import SECONDS_PER_MINUTE, add_to_totals

SWEEP_SHARE = 0.25  # of the stored decisions; once as many are deleted, a sweep is due
SWEEP_BATCH_SIZE = 256


def find_purgeable_position(database: Database, cutoff: float) -> int | None:
    """Return the position of the oldest settled decision, if it was made before `cutoff`."""
    with database.read() as transaction:
        return transaction.execute(
            """SELECT position FROM {decisions} WHERE position IS NOT NULL AND decided_at < :cutoff
            ORDER BY decided_at LIMIT 1""",
            cutoff=cutoff,
        ).scalar()


def purge_decisions(
    database: Database, cutoff: float, generation: int, max_position: int, limit: int
) -> int:
    """Delete up to `limit` settled decisions from before `cutoff`, and return their number.

    Args:
        generation, max_position: of a saved agent that has learned the decisions.
    """
    with database.write(durable=False) as transaction:
        if read_state(transaction).generation != generation:
            return 0
        rows = transaction.execute(
            """SELECT position FROM {decisions}
            WHERE position IS NOT NULL AND decided_at < :cutoff ORDER BY decided_at LIMIT :limit""",
            cutoff=cutoff,
            limit=limit,
        )
        positions = [position for position in rows.scalars() if position <= max_position]
        if positions:
            # The holdout's totals stay, because its interval is for a sample that only grows.
            condition = "position IN :positions"
            add_to_totals(transaction, -1, condition, ("minute_totals",), positions=positions)
            _delete_decisions(transaction, condition, positions=positions)
            transaction.execute(
                "UPDATE {service} SET purged_position = :last WHERE purged_position < :last",
                last=max(positions),
            )
            transaction.execute(
                "DELETE FROM {minute_totals} WHERE minute <= :minute AND decision_count = 0",
                minute=int(cutoff // SECONDS_PER_MINUTE),
            )
    return len(positions)


def purge_unknown_rewards(database: Database, cutoff: float, limit: int) -> int:
    query = "SELECT sequence FROM {rewards} WHERE status = 'unknown' AND reported_at < :cutoff"
    with database.read() as transaction:
        rows = transaction.execute(f"{query} LIMIT :limit", cutoff=cutoff, limit=limit)
        sequences = rows.scalars().all()
    if sequences:
        with database.write() as transaction:
            transaction.execute(
                "DELETE FROM {rewards} WHERE sequence IN :sequences AND status = 'unknown'",
                sequences=sequences,
            )
    return len(sequences)


def _delete_decisions(transaction: Transaction, condition: str, **parameters: object) -> int:
    source = f"FROM {{decisions}} WHERE {condition}"
    transaction.execute(
        f"DELETE FROM {{rewards}} WHERE event_id IN (SELECT event_id {source})", **parameters
    )
    transaction.execute(
        f"UPDATE {{service}} SET deleted_count = deleted_count + (SELECT count(position) {source})",
        **parameters,
    )
    return transaction.execute(f"DELETE {source}", **parameters).rowcount


# Subjects.


def delete_subject(database: Database, subject_id: str) -> int:
    """Delete a subject's decisions and rewards and the checkpoint; return the decision count."""
    condition = "subject_id = :subject_id"
    with database.write() as transaction:
        sql = f"SELECT DISTINCT context FROM {{decisions}} WHERE {condition}"
        contexts = transaction.execute(sql, subject_id=subject_id).scalars().all()
        # The agent may also have learned from decisions of the subject that retention has deleted.
        if not contexts and not read_state(transaction).purged_position:
            return 0
        add_to_totals(transaction, -1, condition, subject_id=subject_id)
        count = _delete_decisions(transaction, condition, subject_id=subject_id)
        delete_checkpoint(transaction)
        _redact_deployed_agent(transaction, find_strings(list(map(decode_json, contexts))))
        transaction.execute("UPDATE {service} SET deletion_count = deletion_count + 1")
    return count


def _redact_deployed_agent(transaction: Transaction, texts: set[str]) -> None:
    """An agent that was trained on the log before its deployment has the subject's categories."""

    def is_private(text: str) -> bool:
        pattern = re.sub("[!%_]", r"!\g<0>", json.dumps(text))
        sql = "SELECT 1 FROM {decisions} WHERE context LIKE :pattern ESCAPE '!' LIMIT 1"
        return transaction.execute(sql, pattern=f"%{pattern}%").first() is None

    sql = "SELECT agent FROM {deployments} WHERE agent IS NOT NULL"
    if (agent := transaction.execute(sql).scalar()) is not None:
        transaction.execute(
            "UPDATE {deployments} SET agent = :agent WHERE agent IS NOT NULL",
            agent=redact_agent(agent, texts, is_private),
        )


def erase_deleted_subjects(database: Database) -> None:
    """Remove what earlier deletions left in candidates and free space. It is safe to repeat."""
    with database.read() as transaction:
        sql = "SELECT deletion_count FROM {service} WHERE deletion_count > erased_deletion_count"
        deletion_count = transaction.execute(sql).scalar()
    if deletion_count is None:
        return
    sweep = CandidateSweep(database)
    while sweep.run_step():
        pass
    database.erase_deleted_rows(TABLES_WITH_SUBJECT_DATA)
    with database.write() as transaction:
        transaction.execute(
            "UPDATE {service} SET erased_deletion_count = :n WHERE erased_deletion_count < :n",
            n=deletion_count,
        )


# Candidates.


def is_sweep_due(database: Database) -> bool:
    """A sweep reads all decisions, so it waits until their number has turned over by a share."""
    with database.read() as transaction:
        settled_count, deleted_count, swept_count = transaction.execute(
            "SELECT settled_count, deleted_count, swept_deleted_count FROM {service}"
        ).one()
    return deleted_count - swept_count > SWEEP_SHARE * (settled_count - deleted_count)


class CandidateSweep:
    """Deletes the candidates that no decision refers to, in short steps between other work."""

    def __init__(self, database: Database) -> None:
        self._database, self._last_sequence = database, 0
        self._is_marked = False
        with database.read() as transaction:
            sql = "SELECT deleted_count FROM {service}"
            self._deleted_count = transaction.execute(sql).scalar_one()
            self._unused_keys = set(transaction.execute("SELECT key FROM {candidates}").scalars())

    def run_step(self) -> bool:
        """Return whether more steps remain."""
        if not self._is_marked:
            with self._database.read() as transaction:
                self._is_marked = not self._mark_used_keys(transaction)
            return True
        with self._database.write() as transaction:
            while self._mark_used_keys(transaction):  # of the decisions since the last step
                pass
            count = min(len(self._unused_keys), SWEEP_BATCH_SIZE)
            if keys := [self._unused_keys.pop() for _ in range(count)]:
                transaction.execute("DELETE FROM {candidates} WHERE key IN :keys", keys=keys)
                transaction.execute("UPDATE {service} SET sweep_count = sweep_count + 1")
            sql = "UPDATE {service} SET swept_deleted_count = :count"
            transaction.execute(sql, count=self._deleted_count)
        return bool(self._unused_keys)

    def _mark_used_keys(self, transaction: Transaction) -> bool:
        """Read the next decisions, and return whether more may follow."""
        if not self._unused_keys:
            return False
        rows = transaction.execute(
            "SELECT sequence, candidate_keys FROM {decisions} WHERE sequence > :last "
            "ORDER BY sequence LIMIT :limit",
            last=self._last_sequence,
            limit=SWEEP_BATCH_SIZE,
        ).all()
        for text in {row.candidate_keys for row in rows}:
            self._unused_keys.difference_update(parse_keys(text))
        self._last_sequence = rows[-1].sequence if rows else self._last_sequence
        return len(rows) == SWEEP_BATCH_SIZE
