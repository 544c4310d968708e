"""The migration of a SQLite file from schema 1, in one transaction.

Schema 1 numbered decisions without gaps, settled them in that order, and stored one reward for
each. It stored no settings, so the last decision's timeout and default reward become those.
"""

import io
import itertools
import json
from collections.abc import Sequence

from cb_agents.serialization.objects import FORMAT
from cb_agents.serving.json_codec import decode_json
from cb_agents.serving.location import DEFAULT_NAME
from cb_agents.serving.records import (
    ActionSpace,
    Deployment,
    StoredAction,
    StoredRequest,
    encode_candidates,
)
from cb_agents.serving.storage.calls import (
    DecisionCall,
    RewardCall,
    create_decision_row,
    create_report_row,
)
from cb_agents.serving.storage.candidates import CandidateKeys
from cb_agents.serving.storage.database import Row, Transaction
from cb_agents.serving.storage.schema import create_service
from cb_agents.serving.storage.sqlite import SQLiteDatabase
from cb_agents.serving.storage.store import insert_deployment
from cb_agents.serving.storage.totals import add_to_counters, add_to_totals
from cb_core.features import parse_candidates

OLD_TABLES = "service", "progress", "checkpoint", "first_request", "decisions", "rewards"
BATCH_SIZE = 500


def migrate_schema_1(database: SQLiteDatabase) -> None:
    with database.write() as named_transaction:
        transaction = Transaction(named_transaction.connection, table_prefix="")
        if transaction.execute("PRAGMA user_version").scalar() != 1:
            return  # another worker was first
        transaction.execute("DROP VIEW settled_decisions")
        for table in OLD_TABLES:
            transaction.execute(f"ALTER TABLE {table} RENAME TO schema_1_{table}")
        last_decision = transaction.execute(
            "SELECT reward_timeout, default_reward FROM schema_1_decisions "
            "ORDER BY sequence DESC LIMIT 1"
        ).first()
        settings = {} if last_decision is None else last_decision._asdict()
        create_service(transaction, DEFAULT_NAME, json.dumps(settings))
        transaction.execute(
            """UPDATE service SET settled_count = (SELECT settled_count FROM schema_1_progress),
                worker_count = (SELECT worker_count FROM schema_1_service)"""
        )
        _migrate_agent(transaction)
        _migrate_decisions(transaction)
        for table in OLD_TABLES:
            transaction.execute(f"DROP TABLE schema_1_{table}")


def _migrate_agent(transaction: Transaction) -> None:
    """The checkpoint becomes the agent of the first deployment."""
    n_actions, labels, first_decided_at = transaction.execute(
        """SELECT n_actions, labels,
            (SELECT decided_at FROM schema_1_decisions ORDER BY sequence LIMIT 1)
        FROM schema_1_service"""
    ).one()
    sql = "SELECT learned_count, agent FROM schema_1_checkpoint"
    position, agent = transaction.execute(sql).first() or (0, None)
    agent_class = None if agent is None else _read_class_name(agent)
    if agent_class is None:
        position = 0  # all decisions will be replayed
    action_space = ActionSpace("single", n_actions, decode_json(labels))
    description = agent_class or "agent"
    deployment = Deployment(1, first_decided_at, description, agent_class, action_space, position)
    insert_deployment(transaction, deployment, agent)


def _read_class_name(agent: bytes) -> str | None:
    """Return None if the checkpoint is damaged."""
    try:
        return FORMAT.read_stream(io.BytesIO(agent), "the checkpoint")[0]["root"]["class"]
    except ValueError:
        return None


def _migrate_decisions(transaction: Transaction) -> None:
    candidate_keys, last_sequence = CandidateKeys(), 0
    while rows := transaction.execute(
        """SELECT old.*, reward, sequence <= (SELECT settled_count FROM service) AS is_settled
        FROM schema_1_decisions AS old LEFT JOIN schema_1_rewards USING (sequence)
        WHERE sequence > :last ORDER BY sequence LIMIT :limit""",
        last=last_sequence,
        limit=BATCH_SIZE,
    ).all():
        _insert_decisions(transaction, rows, candidate_keys)
        last_sequence = rows[-1].sequence
    add_to_totals(transaction, 1, "TRUE")
    report_count = transaction.execute("SELECT count(*) FROM rewards").scalar_one()
    add_to_counters(transaction, {"accepted_reward_count": report_count})


def _insert_decisions(
    transaction: Transaction, rows: Sequence[Row], candidate_keys: CandidateKeys
) -> None:
    candidates = {
        text: encode_candidates(parse_candidates(decode_json(text)))
        for text in dict.fromkeys(row.candidates for row in rows)
        if text is not None
    }
    keys = candidate_keys.store_candidates(transaction, itertools.chain(*candidates.values()))
    decisions, reports = [], []
    for row in rows:
        action_id = str(row.action) if row.action_id is None else row.action_id
        call = DecisionCall(
            row.event_id,
            may_be_repeated=False,
            subject_id=None,
            deployment=1,
            decided_at=row.decided_at,
            reward_timeout=row.reward_timeout,
            default_reward=row.default_reward,
            default_outcome=row.default_reward if row.reward is None else row.reward,
            holdout=None,
            is_holdout=False,
            bucket=None,
            request=StoredRequest(row.context, candidates.get(row.candidates), row.mask),
            action=StoredAction(row.action, action_id, row.probability, row.sampling_state),
        )
        decisions.append(
            create_decision_row(call, keys)
            | {"sequence": row.sequence, "position": row.sequence if row.is_settled else None}
            | {"report_count": int(row.reward is not None)}
        )
        if row.reward is not None:
            report = RewardCall(row.event_id, None, row.decided_at, row.reward, "first")
            report.status = "accepted"
            reports.append(create_report_row(report))
    transaction.insert("decisions", decisions)
    transaction.insert("rewards", reports)
