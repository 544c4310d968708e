"""Opening a store: choosing the database, checking the schema, and creating the tables."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy

from cb_agents.serialization.archive import DamagedFileError
from cb_agents.serving.location import is_url, validate_path, validate_url
from cb_agents.serving.records import Deployment
from cb_agents.serving.storage.database import Database, Transaction
from cb_agents.serving.storage.migration import migrate_schema_1
from cb_agents.serving.storage.schema import (
    APPLICATION_ID,
    SCHEMA_VERSION,
    create_service,
    format_table_prefix,
)
from cb_agents.serving.storage.sqlite import SQLiteDatabase
from cb_agents.serving.storage.store import insert_deployment
from cb_core.atomic import FilePath


class MissingServiceError(ValueError):
    """The database has no service of the requested name."""


def open_database(location: FilePath, name: str, *, create: bool, fsync: bool = True) -> Database:
    if is_url(location):
        url = validate_url(location)
        from cb_agents.serving.storage.postgresql import PostgreSQLDatabase  # it needs an extra

        return PostgreSQLDatabase(url, format_table_prefix(name, is_sqlite=False))
    path = validate_path(location, must_exist=not create)
    prefix = format_table_prefix(name, is_sqlite=True)
    return SQLiteDatabase(path, prefix, create=create, fsync=fsync)


def read_file_version(database: Database) -> int | None:
    """Return the schema version in a SQLite header; None for an empty file or another database."""
    if not isinstance(database, SQLiteDatabase):
        return None
    with database.read() as transaction:
        application_id, version, table_count = transaction.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).one()
    if (application_id, table_count) == (0, 0):
        return None
    if application_id != APPLICATION_ID:
        raise DamagedFileError(
            f"{database.location} is another application's SQLite file, not a decision service file"
        )
    _check_version(database, version)
    return version


def prepare_database(database: Database) -> None:
    """Make a database ready for a service's writes, and migrate an earlier schema."""
    version = read_file_version(database)
    database.prepare_for_writing()
    if version == 1:
        assert isinstance(database, SQLiteDatabase)
        migrate_schema_1(database)


def create_missing_service(
    database: Database,
    name: str,
    settings: Mapping[str, object],
    deployment: Deployment,
    agent: bytes | None,
) -> bool:
    """Create the service `name`. Return False if another worker was first."""
    with database.write() as transaction:
        if _has_service_table(transaction):
            return False
        create_service(transaction, name, json.dumps(settings))
        insert_deployment(transaction, deployment, agent)
    return True


def has_service(database: Database) -> bool:
    with database.read() as transaction:
        if not _has_service_table(transaction):
            return False
        version = transaction.execute("SELECT schema_version FROM {service}").scalar_one()
    _check_version(database, version)
    return True


def check_service(database: Database, name: str) -> None:
    if has_service(database):
        return
    with database.read() as transaction:
        inspector = sqlalchemy.inspect(transaction.connection)
        tables = set(inspector.get_table_names())
        prefixes = [table.removesuffix("service") for table in tables if table.endswith("service")]
        names = [
            Transaction(transaction.connection, prefix)
            .execute("SELECT name FROM {service}")
            .scalar()
            for prefix in sorted(prefixes)
            if f"{prefix}holdout_totals" in tables and f"x{prefix}".isidentifier()
        ]
    raise MissingServiceError(
        f"{database.location} has no decision service with name={name!r}; "
        + (f"its services are {', '.join(map(repr, names))}" if names else "it is empty")
    )


@contextmanager
def open_for_reading(location: FilePath, name: str) -> Iterator[Database]:
    """Yield an existing service's database. A schema 1 file is migrated in a temporary copy."""
    with closing(open_database(location, name, create=False)) as database:
        if read_file_version(database) != 1:
            check_service(database, name)
            yield database
            return
        assert isinstance(database, SQLiteDatabase)
        with tempfile.TemporaryDirectory() as directory:
            database.copy_to(path := Path(directory, database.path.name))
            with closing(open_database(path, name, create=False, fsync=False)) as copy:
                copy.location = database.location
                prepare_database(copy)
                check_service(copy, name)
                yield copy


def _has_service_table(transaction: Transaction) -> bool:
    inspector = sqlalchemy.inspect(transaction.connection)
    return inspector.has_table(f"{transaction.table_prefix}service")


def _check_version(database: Database, version: int) -> None:
    if version > SCHEMA_VERSION:
        raise ValueError(
            f"{database.location} has schema version {version}, which is newer than this "
            f"release's {SCHEMA_VERSION}; upgrade contextual-bandit-gym"
        )
