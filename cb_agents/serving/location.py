"""Where a store is: the path of a SQLite file, or the URL of a PostgreSQL database."""

import os
import re
from pathlib import Path

from cb_core.atomic import FilePath

DEFAULT_NAME = "default"
URL_PATTERN = re.compile(r"(\w[\w+]+)://?")  # `Path` collapses the two slashes
INVALID_PORT_PATTERN = re.compile(r"[^[:/?]*:(?!\d+([/?,]|$))")
POSTGRESQL_PREFIXES = "postgresql://", "postgres://"


def is_url(location: FilePath) -> bool:
    """Return whether `location` is a URL, and not the path of a file."""
    return URL_PATTERN.match(os.fspath(location)) is not None


def format_store(location: FilePath) -> str:
    """Return a store's location for a message or a page, without any password.

    Args:
        location: a path or a URL.

    Returns:
        The path as it is; or the URL without its user, password and query.

    >>> format_store("postgresql://app:secret@db/bandits?sslmode=require")
    'postgresql://db/bandits'
    """
    text = os.fspath(location)
    if not (match := URL_PATTERN.match(text)):
        return text
    before, _, address = text[match.end() :].rpartition("@")
    # The "@" may be within a password in the query, or be missing after a password.
    if "?" in before or INVALID_PORT_PATTERN.match(address):
        address = "..."
    return f"{match[1]}://{address.partition('?')[0]}"


def validate_url(location: FilePath) -> str:
    """Return a PostgreSQL URL in which the password cannot be mistaken for another part."""
    url = os.fspath(location)
    if not url.startswith(POSTGRESQL_PREFIXES):
        raise ValueError(
            "path must be the path of a SQLite file, or a string that starts with postgresql://, "
            f"not {format_store(url)}"
        )
    credentials, _, address = url.partition("//")[2].rpartition("@")
    if set(credentials) & set("@/?"):
        raise ValueError(
            "the user or password in the postgresql:// URL contains '@', '/' or '?'; write them "
            "as %40, %2F and %3F, or set the environment variable PGPASSWORD"
        )
    if INVALID_PORT_PATTERN.match(address):
        raise ValueError("the postgresql:// URL has an invalid port, or no '@' after its password")
    return url


def validate_path(location: FilePath, *, must_exist: bool) -> Path:
    """Return the absolute path of a SQLite file whose directory exists."""
    if os.fspath(location) in ("", ":memory:"):
        raise ValueError(f"path must name a file, not {os.fspath(location)!r}")
    if re.search(r"\b(password|dbname)\s*=", os.fspath(location)):
        raise ValueError("path is a libpq connection string; write it as a postgresql:// URL")
    path = Path(location).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"path must name a file, but {path} is a directory")
    if not (required_path := path if must_exist else path.parent).exists():
        raise FileNotFoundError(f"cannot open {location}: {required_path} does not exist")
    return path
