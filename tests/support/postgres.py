"""A real PostgreSQL server on a socket in a temporary folder. Import the `postgres` fixture into a test file."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

PASSWORD = "s3cret/p@ss"
_numbers = itertools.count()


@dataclass
class Cluster:
    socket_folder: Path

    def url(self, database, password=PASSWORD):
        """As `app`, a role that may create databases and is no superuser."""
        return f"postgresql://app:{quote(password, safe='')}@/{database}?host={self.socket_folder}"

    def connect(self, database="postgres"):
        import psycopg

        return psycopg.connect(self.url(database), autocommit=True)

    def create(self, script="", name=None):
        """The name of a new database, in which `script` has run."""
        name = name or f"shop{next(_numbers)}"
        with self.connect() as admin:
            admin.execute(f'CREATE DATABASE "{name}"')
        with self.connect(name) as connection:
            connection.execute(script)
        return name

    def databases(self):
        with self.connect() as admin:
            return {name for (name,) in admin.execute("SELECT datname FROM pg_database")}


@contextmanager
def run_postgres():
    pytest.importorskip("psycopg")
    installed = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")), shutil.which("pg_ctl")]
    if not any(installed):
        pytest.skip("PostgreSQL is not installed")
    programs = Path(next(filter(None, installed))).parent
    owner = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(prefix="pg", dir="/tmp") as name:  # short, and open to the server's user
        folder, data = Path(name), f"{name}/data"
        if owner:
            shutil.chown(folder, owner)

        def run(program, *arguments):
            subprocess.run([programs / program, *arguments], user=owner, cwd=folder, check=True, capture_output=True)

        run("initdb", data, "--username=postgres", "--no-sync", "--encoding=UTF8", "--locale=C")
        Path(data, "pg_hba.conf").write_text("local all postgres trust\nlocal all app password\n")
        options = f"-k {folder} -c listen_addresses='' -c fsync=off -c autovacuum=off -c shared_buffers=8MB"
        options += " -c wal_level=minimal -c max_wal_senders=0 -c checkpoint_flush_after=0"  # spares the disk
        run("pg_ctl", "start", "-D", data, "-l", f"{folder}/log", "-o", options)
        try:
            role = f"SET password_encryption = md5; CREATE ROLE app LOGIN CREATEDB PASSWORD '{PASSWORD}'"
            run("psql", "-h", name, "-p", os.environ.get("PGPORT", "5432"), "-U", "postgres", "-c", role)
            yield Cluster(folder)
        finally:
            run("pg_ctl", "stop", "-D", data, "-m", "immediate")


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as cluster:
        yield cluster
