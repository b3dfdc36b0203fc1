"""Makes and drops clones on a PostgreSQL server. Nothing here writes to the original, or ends a connection to it."""

import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit
from uuid import uuid4

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL, Identifier

from mulligan.core.errors import EnvError, MulliganError
from mulligan.envs.resources import replaced

Connection = psycopg.Connection[tuple[Any, ...]]
# A clone's name starts with the name of a connection that its run keeps open, so the server knows which runs are live.
_ABANDONED = """
    SELECT datname FROM pg_database
    WHERE datname ~ '^mulligan_[0-9a-f]{32}_[0-9]+$' AND datname <> %s AND pg_get_userbyid(datdba) = current_user
    AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = left(pg_database.datname, 41))"""
_SETTINGS = """
    SELECT unnest(setconfig) FROM pg_db_role_setting JOIN pg_database ON oid = setdatabase
    WHERE datname = %s AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = current_user)) ORDER BY setrole"""


class Server:
    def __init__(self, url: str) -> None:
        self._url, self._parts = url, _parse(url)
        self._run = f"mulligan_{uuid4().hex}"
        self._numbers = itertools.count()
        self.original = self._parts["dbname"]
        password = self._parts.get("password")
        forms = {password, quote(password, safe=""), urlsplit(url).password or password} if password else set()
        self.secrets = {
            around.format(form): around.format("***") for form in forms for around in (":{}@", "password={}")
        }

    def url(self, database: str) -> str:
        parts = urlsplit(self._url)
        query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] != "dbname"], quote_via=quote)
        return f"{parts.scheme}://{parts.netloc}/{quote(database, safe='')}{query and '?' + query}"

    def connect(self, database: str = "postgres", **options: Any) -> Connection:
        return psycopg.connect(make_conninfo(**self._parts | {"dbname": database} | options), autocommit=True)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Marks this run as live, and drops the clones of runs that are not."""
        with self._reported(MulliganError):
            keeper = self.connect(application_name=self._run)
        with keeper:
            with self._reported(MulliganError):
                keeper.execute(
                    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
                )
                self._settings = [row[0].split("=", 1) for row in keeper.execute(_SETTINGS, [self.original])]
                for (name,) in keeper.execute(_ABANDONED, [self.original]).fetchall():
                    self._drop(name)
            yield

    @contextmanager
    def frozen(self) -> Iterator[str]:
        """A database that others are connected to cannot be a template, so it is dumped instead."""
        with self._new_name() as name:
            with self._reported(MulliganError), self.connect() as admin:
                in_use = "SELECT 1 FROM pg_stat_activity WHERE datname = %s AND usename IS NOT NULL"
                try:
                    if admin.execute(in_use, [self.original]).fetchone():
                        raise psycopg.errors.ObjectInUse
                    self._create(admin, name, self.original)
                except (psycopg.errors.ObjectInUse, psycopg.errors.InsufficientPrivilege):
                    self._dump_into(admin, name)
            yield name

    @contextmanager
    def clone(self, template: str) -> Iterator[str]:
        with self._new_name() as name:
            with self._reported(EnvError), self.connect() as admin:
                self._create(admin, name, template)
                for setting, value in self._settings:  # such as search_path, which a template does not pass on
                    if setting != "default_transaction_read_only":
                        admin.execute("SELECT set_config(%s, %s, false)", [setting, value])
                        admin.execute(
                            SQL("ALTER DATABASE {} SET {} FROM CURRENT").format(*map(Identifier, (name, setting)))
                        )
            yield name

    @contextmanager
    def _new_name(self) -> Iterator[str]:
        name = f"{self._run}_{next(self._numbers)}"
        try:
            yield name
        finally:
            self._drop(name)

    def _create(self, admin: Connection, name: str, template: str, options: Any = SQL("")) -> None:  # noqa: B008
        admin.execute(SQL("CREATE DATABASE {} TEMPLATE {} {}").format(Identifier(name), Identifier(template), options))
        admin.execute(SQL("REVOKE ALL ON DATABASE {} FROM PUBLIC").format(Identifier(name)))

    def _drop(self, name: str) -> None:
        with suppress(psycopg.Error), self.connect() as admin:  # what cannot be dropped now is left to the next run
            admin.execute(SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(Identifier(name)))

    def _dump_into(self, admin: Connection, name: str) -> None:
        locale = "SELECT pg_encoding_to_char(encoding), datcollate, datctype FROM pg_database WHERE datname = %s"
        [row] = admin.execute(locale, [self.original])
        self._create(admin, name, "template0", SQL("ENCODING {} LC_COLLATE {} LC_CTYPE {}").format(*row))
        with tempfile.TemporaryFile() as dump:
            self._client(
                ["pg_dump", "--format=custom", "--compress=0", "--no-subscriptions"], self.original, stdout=dump
            )
            dump.seek(0)
            self._client(["pg_restore", "--no-owner", "--no-acl", "--no-comments", "--exit-on-error"], name, stdin=dump)

    def _client(self, command: list[str], database: str, **streams: Any) -> None:
        if not shutil.which(command[0]):
            raise MulliganError(f"{self.original} is in use or another role's; disconnect from it, or install pg_dump")
        parts = self._parts | {"dbname": database}
        secret = {"PGPASSWORD": parts.pop("password")} if "password" in parts else {}  # others can see a command line
        command = [*command, "--no-password", "--dbname", make_conninfo(**parts)]
        done = subprocess.run(command, env=os.environ | secret, stderr=subprocess.PIPE, check=False, **streams)
        if done.returncode:
            raise MulliganError(f"cannot copy {self.original}: {self._one_line(done.stderr.decode(errors='replace'))}")

    @contextmanager
    def _reported(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            lacks_right = isinstance(error, psycopg.errors.InsufficientPrivilege)
            fix = "the role needs CREATEDB" if lacks_right else "check the URL and the server"
            raise kind(f"cannot clone {self.original}: {self._one_line(str(error))}; {fix}") from None

    def _one_line(self, message: str) -> str:
        return str(replaced(message.strip().partition("\n")[0], self.secrets))


def _parse(url: str) -> dict[str, Any]:
    """The driver's own complaints quote the URL, and a password with a bare @ or / ends up in the host or the name."""
    with suppress(psycopg.Error, ValueError):
        if re.match(r"postgres(ql)?(\+\w+)?://", url) and not urlsplit(url).fragment:
            parts: dict[str, Any] = conninfo_to_dict(re.sub(r"^(\w+)\+\w+", r"\1", url))  # SQLAlchemy names a driver
            place = "".join(parts.get(key, "") for key in ("host", "port", "dbname"))
            if parts.get("dbname") and "@" not in place:
                return parts
    raise MulliganError("Postgres() takes postgresql://user:password@host:port/name, with the password percent-encoded")
