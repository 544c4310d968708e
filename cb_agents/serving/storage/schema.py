"""Schema 2: the tables of one service.

A decision gets a `sequence` when it is stored, and a `position` when it settles. Positions count
1, 2, ... in the order of learning, and settlement freezes `learned_outcome`, so every worker
reads the same training data. Columns that hold lists, ids or contexts are JSON.
"""

import hashlib
import re

import sqlalchemy
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text, text
from sqlalchemy.types import TypeEngine

from cb_agents.serving.location import DEFAULT_NAME
from cb_agents.serving.storage.database import Transaction

APPLICATION_ID = 0x43424453  # "CBDS", in the header of a SQLite file
SCHEMA_VERSION = 2
PLAIN_NAME = re.compile(r"(?!.{33})[a-z0-9]+(_[a-z0-9]+)*")  # fits PostgreSQL's identifiers
SERIAL = BigInteger().with_variant(Integer(), "sqlite")
TABLES_WITH_SUBJECT_DATA = "decisions", "rewards", "candidates", "checkpoint", "deployments"
LOGGED_DECISIONS = "position IS NOT NULL AND NOT is_canceled AND NOT is_holdout"

ColumnTypes = dict[str, type[TypeEngine] | TypeEngine]

TOTAL_COLUMNS: ColumnTypes = {"decision_count": BigInteger, "reward_sum": Double}
TABLES: dict[str, tuple[ColumnTypes, ColumnTypes]] = {  # the primary key, and the other columns
    "service": (
        {"name": Text},
        {
            "schema_version": Integer,
            "settings": Text,
            "deployment": Integer,  # the current one
            "generation": Integer,  # rises when the workers must replace their agents
            "settled_count": BigInteger,  # the last position
            "checkpoint_position": BigInteger,  # NULL without a checkpoint
            "purged_position": BigInteger,  # the last one that retention has deleted
            "deleted_count": BigInteger,  # of settled decisions
            "swept_deleted_count": BigInteger,  # its value when unused candidates were deleted
            "sweep_count": Integer,  # rises when candidates are deleted
            "deletion_count": Integer,  # of subjects
            "erased_deletion_count": Integer,  # its value when the free space was erased
            "worker_count": BigInteger,
        },
    ),
    "deployments": (
        {"number": Integer},
        {
            "deployed_at": Double,
            "description": Text,
            "agent_class": Text,
            "action_space": Text,
            "start_position": BigInteger,
            "agent": LargeBinary,  # as deployed; NULL if it cannot be saved, or has been replaced
        },
    ),
    "checkpoint": ({"position": BigInteger}, {"agent": LargeBinary}),
    "decisions": (
        {"sequence": SERIAL},
        {
            "event_id": Text,
            "subject_id": Text,
            "deployment": Integer,
            "decided_at": Double,
            "minute": BigInteger,
            "expires_at": Double,
            "default_reward": Double,
            "position": BigInteger,
            "is_canceled": Boolean,
            "is_holdout": Boolean,
            "holdout": Double,  # the share; NULL if the decision is in neither group
            "bucket": Integer,
            "report_count": Integer,
            "reward": Double,  # the total of `outcome`
            "outcome": Text,  # a reward, or one for each position of a slate; late ones included
            "learned_outcome": Text,  # without late reports; NULL if it is not to be learned
            "action": Integer,  # the index of a single action
            "action_id": Text,
            "probability": Double,
            "action_details": Text,
            "candidate_count": Integer,
            "candidate_keys": Text,
            "mask": Text,
            "context": Text,
        },
    ),
    "candidates": ({"key": SERIAL}, {"digest": LargeBinary, "candidate": Text}),
    "rewards": (
        {"sequence": SERIAL},
        {
            "event_id": Text,
            "report_id": Text,
            "reported_at": Double,
            "outcome": Text,
            "status": Text,
        },
    ),
    "counters": ({"name": Text}, {"value": BigInteger}),
    "minute_totals": ({"minute": BigInteger, "is_holdout": Boolean}, TOTAL_COLUMNS),
    "holdout_totals": (
        {"holdout": Double, "is_holdout": Boolean, "bucket": Integer},
        TOTAL_COLUMNS,
    ),
}
INDEXES = {  # by name: the table, the columns, and the condition of a partial index
    "unique_event": ("decisions", "event_id", None),
    "unique_position": ("decisions", "position", "position IS NOT NULL"),
    "by_subject": ("decisions", "subject_id", "subject_id IS NOT NULL"),
    "pending": ("decisions", "expires_at sequence", "position IS NULL"),
    "settled": ("decisions", "decided_at", "position IS NOT NULL"),
    "unique_digest": ("candidates", "digest", None),
    "by_report": ("rewards", "event_id report_id", None),
    "unknown": ("rewards", "reported_at", "status = 'unknown'"),
}
VIEW = f"""CREATE VIEW {{settled_decisions}} AS
    SELECT sequence, position, event_id, subject_id, deployment, decided_at,
        expires_at - decided_at AS reward_timeout, default_reward, action, action_id, probability,
        context, candidate_keys, mask, reward, outcome
    FROM {{decisions}} WHERE {LOGGED_DECISIONS}"""


def format_table_prefix(name: str, is_sqlite: bool) -> str:
    """Return what starts the table names of the service `name`. It is safe to put into SQL."""
    if is_sqlite and name == DEFAULT_NAME:
        return ""
    if not PLAIN_NAME.fullmatch(name):
        name = f"x{hashlib.sha256(name.encode()).hexdigest()[:24]}"
    return f"cbgym_{name}__"


def create_service(transaction: Transaction, name: str, settings: str) -> None:
    """Create the tables of a service that has no deployment yet."""
    _create_tables(transaction)
    row = dict.fromkeys(TABLES["service"][1], 0) | {"schema_version": SCHEMA_VERSION}
    transaction.insert("service", [{**row, "name": name, "settings": settings}])


def _create_tables(transaction: Transaction) -> None:
    metadata, prefix = sqlalchemy.MetaData(), transaction.table_prefix
    tables = {
        name: sqlalchemy.Table(
            prefix + name,
            metadata,
            *(Column(key, kind, primary_key=True) for key, kind in keys.items()),
            *(Column(column, kind) for column, kind in columns.items()),
            sqlite_autoincrement=name in ("decisions", "candidates"),  # sweeps rely on unique keys
        )
        for name, (keys, columns) in TABLES.items()
    }
    for name, (table, columns, condition) in INDEXES.items():
        where = None if condition is None else text(condition)
        Index(
            prefix + name,
            *(tables[table].c[column] for column in columns.split()),
            unique=name.startswith("unique"),
            sqlite_where=where,
            postgresql_where=where,
        )
    metadata.create_all(transaction.connection, checkfirst=False)
    transaction.execute(VIEW)
    if transaction.connection.dialect.name == "sqlite":
        transaction.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        transaction.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        return
    for table in TABLES_WITH_SUBJECT_DATA:  # the planner's statistics would keep sample values
        for column, kind in TABLES[table][1].items():
            if kind in (Text, LargeBinary) and column != "status":
                transaction.execute(f"ALTER TABLE {{{table}}} ALTER {column} SET STATISTICS 0")
