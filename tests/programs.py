"""The programs outside Python that tests need: PostgreSQL and a browser."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

LOOPBACK = "127.0.0.1"
PASSWORD = "s3cret-Pa55"
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def find_program(name, *directories):
    """Return a program's path. Without it, skip the test; or fail it, as `.ci/run` requests."""
    search_path = os.pathsep.join([os.environ["PATH"], *map(str, directories)])
    if (path := shutil.which(name, path=search_path)) is None:
        report = pytest.fail if os.environ.get("CBGYM_REQUIRE_PROGRAMS") else pytest.skip
        report(f"{name} is not installed")
    return Path(path).resolve()


def find_free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


class PostgreSQLServer:
    """A new cluster on a loopback port. It refuses to run as root, so `nobody` then runs it."""

    def __init__(self):
        debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.bin_directory = find_program("initdb", *debian_directories).parent
        self.directory, self.port = Path(tempfile.mkdtemp(prefix="cbgym-pg-")), find_free_port()
        self.data_directory = self.directory / "data"
        self.url = f"postgresql://app:{PASSWORD}@{LOOPBACK}:{self.port}/postgres"
        if IS_ROOT:
            shutil.chown(self.directory, "nobody")
        (password_path := self.directory / "password").write_text(PASSWORD, encoding="utf-8")
        password_path.chmod(0o644)
        self.run_program(
            *("initdb", "--no-sync", "--username=app", "--auth=scram-sha-256", "--encoding=UTF8"),
            *("--locale=C", f"--pwfile={password_path}"),
        )
        self.start()

    def run_program(self, name, *arguments):
        subprocess.run(
            [self.bin_directory / name, "--pgdata", self.data_directory, *arguments],
            user="nobody" if IS_ROOT else None,
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def start(self):
        """The tests end processes and not the kernel, so the disk need not be flushed."""
        options = f"-h {LOOPBACK} -p {self.port} -k '' -c fsync=off -c shared_buffers=16MB"
        self.run_program("pg_ctl", "start", "-w", "-l", self.directory / "log", "-o", options)

    def stop(self):
        """Stop as a crash would, without a checkpoint."""
        self.run_program("pg_ctl", "stop", "-w", "-m", "immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self.directory)

    def clear_database(self):
        import psycopg

        with psycopg.connect(self.url) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
