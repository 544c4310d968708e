"""Versioned archives: named arrays and a JSON header in NumPy's .npz format, without pickles."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cb_core.atomic import FilePath, write_atomically
from cb_core.inputs import Array

Header = dict[str, Any]
Arrays = dict[str, Array]
Migration = Callable[[Header, Arrays], tuple[Header, Arrays]]

HEADER_KEY = "header.json"
CORRUPTION_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, OSError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


class DamagedFileError(ValueError):
    """The file is corrupt, truncated or of another format."""


class ArchiveFormat(NamedTuple):
    """A file format. `migrations[i]` converts the contents of version i + 1 to version i + 2."""

    name: str
    migrations: tuple[Migration, ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def write(self, path: FilePath, header: Header, arrays: Arrays) -> None:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            self.write_stream(file, header, arrays)

    def write_stream(self, file: IO[bytes], header: Header, arrays: Arrays) -> None:
        text = json.dumps(header | {"format": self.name, "version": self.version})
        members: dict[str, Any] = {HEADER_KEY: np.frombuffer(text.encode(), np.uint8)} | arrays
        np.savez_compressed(file, **members)

    def read(self, path: FilePath) -> tuple[Header, Arrays]:
        """Return the contents of `path`, migrated to the current version."""
        with Path(path).expanduser().open("rb") as file:
            return self.read_stream(file, path)

    def read_stream(self, file: IO[bytes], path: FilePath) -> tuple[Header, Arrays]:
        with self.translate_errors(path):
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(archive[HEADER_KEY].tobytes())
            if header["format"] != self.name:
                raise ValueError(f"it is a {header['format']}")
            if header["version"] <= self.version:
                arrays = {key: archive[key] for key in archive if key != HEADER_KEY}
                for migrate in self.migrations[header["version"] - 1 :]:
                    header, arrays = migrate(header, arrays)
                return header, arrays
        raise ValueError(
            f"{path} has format version {header['version']}, which is newer than this release's "
            f"{self.version}; upgrade contextual-bandit-gym"
        )

    @contextmanager
    def translate_errors(self, path: FilePath) -> Iterator[None]:
        """Re-raise parse errors for `path` as `DamagedFileError`."""
        try:
            yield
        except CORRUPTION_ERRORS as error:
            raise DamagedFileError(
                f"{path} is not a {self.name}, or is truncated or damaged ({error})"
            ) from error
