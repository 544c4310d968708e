"""Transactions on SQLAlchemy, with the errors and locking that both databases share."""

import functools
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeAlias

import sqlalchemy
from sqlalchemy import BindParameter, Connection, Engine, TextClause
from sqlalchemy.exc import DBAPIError

from cb_agents.serving.forking import list_suspendables, suspend_during_forks

LOCK_TIMEOUT_SECONDS = 60.0
MAX_LIST_LENGTH = 10_000  # of a parameter; SQLite allows 32,766 values in a statement

# SQLAlchemy's `CursorResult` and `Row`, whose columns it cannot type for textual SQL.
Result: TypeAlias = Any
Row: TypeAlias = Any


class Transaction:
    """Runs SQL in which `{name}` is a table of one service, and `IN :name` takes a list."""

    def __init__(self, connection: Connection, table_prefix: str) -> None:
        self.connection, self.table_prefix = connection, table_prefix

    def execute(self, sql: str, **parameters: object) -> Result:
        statement = _parse_sql(sql, self.table_prefix)
        if not parameters:  # there is nothing to compile
            return self.connection.exec_driver_sql(statement.text)
        return self.connection.execute(statement, parameters)

    def execute_many(self, sql: str, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self.connection.execute(_parse_sql(sql, self.table_prefix), rows)

    def select_in(self, sql: str, values: Sequence[object]) -> list[Row]:
        """Return the rows of a query with `IN :values`, for any number of values."""
        return [
            row
            for start in range(0, len(values), MAX_LIST_LENGTH)
            for row in self.execute(sql, values=values[start : start + MAX_LIST_LENGTH]).all()
        ]

    def insert(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Insert `rows`, which have the same keys in the same order."""
        if rows:
            marker = "?" if self.connection.dialect.paramstyle == "qmark" else "%s"
            self.connection.exec_driver_sql(
                f"INSERT INTO {self.table_prefix}{table} ({', '.join(rows[0])}) "
                f"VALUES ({', '.join([marker] * len(rows[0]))})",
                [tuple(row.values()) for row in rows],
            )


@functools.lru_cache(1024)
def _parse_sql(sql: str, table_prefix: str) -> TextClause:
    lists: list[BindParameter[object]] = [
        sqlalchemy.bindparam(name, expanding=True) for name in re.findall(r"IN :(\w+)", sql)
    ]
    return sqlalchemy.text(re.sub(r"\{(\w+)\}", rf"{table_prefix}\1", sql)).bindparams(*lists)


class Database(ABC):
    """One process's access to the tables of one service. Threads may share it.

    Write transactions run one at a time, across all processes and machines.

    Args:
        location: names the database in messages, so it has no password.
        table_prefix: starts the name of each of the service's tables.
    """

    lock_order: ClassVar[int] = 1
    begin_read_sql: ClassVar[str]

    def __init__(
        self, location: str, table_prefix: str, write_engine: Engine, read_engine: Engine
    ) -> None:
        self.location, self.table_prefix = location, table_prefix
        self.is_closed = False
        self._write_engine, self._read_engine = write_engine, read_engine
        self._write_lock, self._read_lock = threading.RLock(), threading.RLock()
        self._process_id = os.getpid()
        for other in list_suspendables():
            if isinstance(other, Database) and other.location == location and not other.is_closed:
                other.check_usable()
        suspend_during_forks(self)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Yield a transaction whose queries all see the same committed state."""
        with self._connect(self._read_engine, self._read_lock) as connection:
            connection.exec_driver_sql(self.begin_read_sql)
            yield Transaction(connection, self.table_prefix)

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Transaction]:
        """Yield a transaction that holds the write lock, and commit it if the block completes.

        Args:
            durable: False lets a power cut undo the commit, if that ends all workers too.
        """
        with self._connect(self._write_engine, self._write_lock) as connection:
            self._begin_write(connection)
            yield Transaction(connection, self.table_prefix)
            connection.commit()

    def check_usable(self) -> None:
        if self.is_closed:
            raise ValueError(f"the service on {self.location} is closed; open a new one")
        if self._process_id != os.getpid():
            raise RuntimeError(
                f"this process inherited a connection to {self.location} through a fork that "
                "bypassed os.fork, so its writes could be lost; open the DecisionService only "
                "after the fork (with uWSGI, set lazy-apps = true)"
            )

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Close the connections, whose locks and sockets a child process cannot share."""
        with self._write_lock, self._read_lock:
            self._write_engine.dispose()
            self._read_engine.dispose()
            yield
            self._process_id = os.getpid()

    def close(self) -> None:
        with self.suspend():
            self.is_closed = True

    @contextmanager
    def _connect(self, engine: Engine, lock: threading.RLock) -> Iterator[Connection]:
        with lock:
            self.check_usable()
            try:
                with engine.connect() as connection:
                    yield connection
                return
            except DBAPIError as error:
                translated = self._translate_error(error.orig or error)
            except engine.dialect.loaded_dbapi.Error as error:
                translated = self._translate_error(error)
        raise translated from None  # the driver's error may quote the URL or a context

    @abstractmethod
    def prepare_for_writing(self) -> None:
        """Configure a database that is known to be a store, or empty."""

    @abstractmethod
    def erase_deleted_rows(self, tables: Sequence[str]) -> None:
        """Rewrite the files of `tables`, so that their free space holds no deleted data."""

    @abstractmethod
    def _begin_write(self, connection: Connection) -> None: ...

    @abstractmethod
    def _translate_error(self, error: BaseException) -> Exception:
        """Return the built-in error for an `error` of the driver."""
