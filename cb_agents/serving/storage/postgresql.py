"""What is particular to PostgreSQL: its connections, its write lock and its errors."""

import time
import zlib
from collections.abc import Sequence
from urllib.parse import quote

import sqlalchemy
from sqlalchemy import Connection

from cb_agents.serving.location import format_store
from cb_agents.serving.storage.database import LOCK_TIMEOUT_SECONDS, Database

try:
    import psycopg
except ImportError as error:
    raise ImportError(
        "a postgresql:// store needs the extra 'postgresql': pip install '.[postgresql]'"
    ) from error

# libpq's own defaults wait for minutes or hours on a server that has vanished.
CONNECTION_DEFAULTS = {
    "application_name": "cbgym",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "20000",
}
IDLE_TRANSACTION_TIMEOUT_SECONDS = 20  # after which a frozen worker loses the write lock
ADVISORY_LOCK_CLASS = 0x43424453  # "CBDS"
RETRY_INTERVAL_SECONDS = 0.01


class PostgreSQLDatabase(Database):
    """A PostgreSQL database. A broken connection is replaced by the next transaction."""

    begin_read_sql = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"

    def __init__(self, url: str, table_prefix: str) -> None:
        parameters = _parse_url(url)
        self._passwords = [str(value) for name, value in parameters.items() if "password" in name]

        def connect() -> psycopg.Connection[tuple[object, ...]]:
            connection = psycopg.connect(psycopg.conninfo.make_conninfo(**parameters))
            connection.execute(
                f"""SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s';
                SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_TIMEOUT_SECONDS}s';
                SET default_transaction_isolation = 'read committed';
                SET enable_seqscan = off; -- statistics lag behind a backlog, and indexes always fit
                SET jit = off;
                SELECT set_config('synchronous_commit', 'on', false)
                WHERE current_setting('synchronous_commit') = 'off'"""
            )
            connection.commit()
            return connection

        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://", creator=connect, pool_pre_ping=True, hide_parameters=True
        )
        lock_key = zlib.crc32(table_prefix.encode()) >> 1
        self._lock_sql = f"SELECT pg_advisory_xact_lock({ADVISORY_LOCK_CLASS}, {lock_key})"
        super().__init__(format_store(url), table_prefix, engine, engine)

    def prepare_for_writing(self) -> None:
        """The server's administrator configures it."""

    def erase_deleted_rows(self, tables: Sequence[str]) -> None:
        names = ", ".join(self.table_prefix + table for table in tables)
        with self._connect(self._write_engine, self._write_lock) as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            self._wait_for_older_transactions(connection)
            connection.exec_driver_sql(f"VACUUM FULL {names}")

    def _wait_for_older_transactions(self, connection: Connection) -> None:
        """A rewrite keeps the deleted rows that any open transaction could still see."""
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        transaction_id = connection.exec_driver_sql("SELECT pg_current_xact_id()::xid").scalar()
        while connection.exec_driver_sql(
            """SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (
                age(backend_xid) > age(%(id)s::xid)
                OR datname = current_database() AND age(backend_xmin) > age(%(id)s::xid)
            )""",
            {"id": transaction_id},
        ).scalar():
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"a transaction in {self.location} that is older than "
                    f"{LOCK_TIMEOUT_SECONDS:g} seconds keeps deleted rows on the disk; end it and "
                    "repeat the call"
                )
            time.sleep(RETRY_INTERVAL_SECONDS)

    def _begin_write(self, connection: Connection) -> None:
        connection.exec_driver_sql(self._lock_sql)

    def _translate_error(self, error: BaseException) -> Exception:
        reason = str(error).partition("\n")[0]  # later lines may quote a row
        for password in filter(None, self._passwords):
            reason = reason.replace(password, "***").replace(quote(password, safe=""), "***")
        message = f"cannot access {self.location}: {reason}"
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return TimeoutError(message)
        return (ConnectionError if isinstance(error, psycopg.OperationalError) else OSError)(
            message
        )


def _parse_url(url: str) -> dict[str, str]:
    try:
        parameters = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        parameters = None  # libpq's message quotes the URL, so it must not become the context
    if parameters is None:
        raise ValueError(
            f"{format_store(url)} is not a valid URL; write postgresql://user:password@host:port/"
            "database?parameter=value, with '%' as %25 and a space as %20"
        )
    return CONNECTION_DEFAULTS | {name: str(value) for name, value in parameters.items()}
