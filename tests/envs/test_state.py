import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

import mulligan
from mulligan import MulliganError, call, tool
from mulligan.envs.state.folder import Folder
from mulligan.envs.state.postgres import Postgres
from mulligan.envs.state.sqlite import SQLite
from tests.support.bank import Bank
from tests.support.postgres import PASSWORD, postgres  # noqa: F401
from tests.support.scripted import Scripted, careful_teller, contents, in_turn, play, runner_of

SCHEMA = """CREATE TABLE entries (amount integer CHECK (amount < 100), at text);
    CREATE TABLE owners (name text); INSERT INTO owners VALUES ('ada_1');"""


class Ledger(Bank):
    refusals = (sqlite3.IntegrityError,)

    def balance(self) -> int:
        return self.db.execute("SELECT coalesce(sum(amount), 0) FROM entries").fetchone()[0]

    def deposit(self, amount: int) -> str:
        self.db.execute("UPDATE owners SET name = name")
        self.db.execute(f"INSERT INTO entries VALUES ({amount}, '{os.urandom(4).hex()}')")
        return "ok"

    def verify(self, answer):
        return self.balance() == self.task.data["amount"]


def over(db, base=Ledger, **attributes):
    return type("Stored", (base,), {"db": db, **attributes})


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(params=["sqlite", "postgres"])
def original(request, tmp_path):
    """A way to declare a database, and a connection to it that stays open."""
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "bank.db", isolation_level=None)) as connection:
            connection.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")
            yield lambda **options: SQLite(tmp_path / "bank.db", **options), connection
    else:
        cluster = request.getfixturevalue("postgres")
        with cluster.connect(name := cluster.create(SCHEMA)) as connection:
            yield lambda **options: Postgres(cluster.url(name), **options), connection


@pytest.fixture
def cluster(postgres):  # noqa: F811
    return postgres


def test_branches_share_nothing_and_the_original_stays_as_it_was(original):
    declare, connection = original
    runner = runner_of(over(declare(ignore=["entries.at"])))
    first = play(runner, in_turn(call("deposit", amount=5), call("deposit", amount=1), "Done."))
    branches = [play(runner, Scripted(careful_teller), history=first.path[:4]) for _ in range(2)]
    assert [branch.passed for branch in branches] == [True, True]
    assert branches[0].state == branches[1].state != first.state
    assert connection.execute("SELECT count(*) FROM entries").fetchone() == (0,)
    assert '"ada_1"' in asyncio.run(runner.brief(first.task)).hidden


def test_a_refused_call_is_rolled_back_and_the_next_one_works(original):
    def pay(db, amount: int):
        db.execute("INSERT INTO entries VALUES (1, '')")
        db.execute(f"INSERT INTO entries VALUES ({amount}, '')")

    declare, connection = original
    env = over(declare(), tools=[tool(pay, effect="write")], refusals=[connection.IntegrityError])
    episode = play(env, in_turn(call("pay", amount=500), call("pay", amount=10), "Done."))
    assert episode.passed and episode.path[3].error == "refused"


def test_a_change_to_the_original_starts_a_new_job(original):
    declare, connection = original
    env = over(declare(ignore=["entries.at", "owners"]))
    identities = [runner_of(env).factory.identity for _ in range(2)]
    connection.execute("UPDATE owners SET name = 'bob'")
    assert identities[0] == identities[1] != runner_of(env).factory.identity


def test_a_function_that_opens_its_own_connection_finds_the_episodes(tmp_path):
    def pay(amount: int):
        with closing(sqlite3.connect(db.current)) as connection, connection:
            connection.row_factory = sqlite3.Row
            return connection.execute("INSERT INTO entries VALUES (?, '') RETURNING amount", [amount]).fetchall()

    with closing(sqlite3.connect(tmp_path / "bank.db")) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    db = SQLite(tmp_path / "bank.db", connect=str)
    env = over(db, Bank, tools=[tool(pay, effect="write")])
    assert contents(play(env, in_turn(call("pay", amount=3), "Done.")))[1] == '[{"amount": 3}]'
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    with pytest.raises(MulliganError, match="outside an episode"):
        pay(1)


def write(db, path: str, text: str):
    (db / path).write_text(text)
    return str(db / path)


def test_no_link_leads_out_of_a_folders_copy(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (tmp_path / "outside").write_text("kept")
    (folder / "inside").write_text("kept")
    for name, target in {"out": "../outside", "in": folder / "inside", "dangling": tmp_path / "absent"}.items():
        (folder / name).symlink_to(target)
    seen = {}

    def verify(self, answer):
        seen.update({file.name: file.read_text() for file in self.db.iterdir()})
        return True

    env = over(Folder(folder), Bank, tools=[tool(write, effect="write")], verify=verify)
    play(env, in_turn(*(call("write", path=name, text=name) for name in ("out", "in", "dangling")), "Done."))
    assert seen == {"out": "out", "in": "in", "inside": "in", "dangling": "dangling"}
    assert (tmp_path / "outside").read_text() == (folder / "inside").read_text() == "kept"
    assert not (tmp_path / "absent").exists()

    (folder / "up").symlink_to(tmp_path)
    with pytest.raises(MulliganError, match="up leads to a folder that holds it"):
        play(env, in_turn("Done."))


def test_a_copys_path_reads_the_same_in_every_episode_and_can_be_given_back():
    runner = runner_of(over(Folder(), Bank, tools=[tool(write, effect="write")]))
    episode = play(runner, in_turn(call("write", path="/workspace/db/a.txt", text="hi"), "Done."))
    assert contents(episode)[1] == "/workspace/db/a.txt"
    asyncio.run(runner.replay(episode))


def test_a_database_in_a_folder_is_read_as_tables_and_a_run_there_changes_nothing(tmp_path):
    with closing(sqlite3.connect(tmp_path / "bank.db")) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")
        env = over(Folder(tmp_path), Bank)
        jobs = {mulligan.collect(tmp_path / "run", env=env, model=Scripted(careful_teller), tasks=1).job for _ in "ab"}
        hidden = asyncio.run(runner_of(env).brief(env.tasks("train")[0])).hidden
    state = json.loads(hidden.splitlines()[1])["db"]
    assert len(jobs) == 1 and list(state) == ["bank.db"] and state["bank.db"]["owners"]["values"] == [["ada_1"]]


def test_live_episodes_are_capped_and_a_holder_can_open_another(tmp_path):
    live, most = set(), []

    class Counted(Bank):
        files, max_live = Folder(), 2

        async def setup(self):
            live.add(self.files)
            await asyncio.sleep(0.01)
            most.append(len(live))

        def close(self):
            live.remove(self.files)

    assert mulligan.collect(tmp_path, env=Counted, model=Scripted(careful_teller)).passed == 6
    assert max(most) <= 2
    runner = runner_of(Counted)

    async def nested(task):
        async with runner.restored(task, (), ()):
            return await asyncio.gather(runner.brief(task), runner.brief(task))

    async def all_at_once():
        return await asyncio.wait_for(asyncio.gather(*map(nested, Counted.tasks("train"))), 60)

    assert len(asyncio.run(all_at_once())) == 6


def test_an_interrupted_episode_leaves_no_clone(cluster):
    class Stuck(Ledger):
        db = Postgres(cluster.url(cluster.create(SCHEMA)))

        async def setup(self):
            clones.append(self.db.info.dbname)
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

    clones = []
    with pytest.raises(asyncio.CancelledError):
        play(Stuck, in_turn("Done."))
    assert clones[0].startswith("mulligan_") and clones[0] not in cluster.databases()


HOLDS_AN_EPISODE = """
import asyncio, sys
from tests.envs.test_state import Bank, Folder, Postgres, over, runner_of
async def hold():
    async with runner_of(over(Postgres(sys.argv[1]), files=Folder())).restored(Bank.tasks("train")[0], (), ()):
        print(flush=True)
        sys.stdin.read()
asyncio.run(hold())
"""


def test_what_a_killed_run_left_is_removed_and_nothing_else(cluster, scratch):
    url = cluster.url(cluster.create(SCHEMA))
    theirs = cluster.create(name="mulligan_notes")
    (scratch / "mulligan-copies-mine").mkdir()

    def everything():
        return cluster.databases() | {folder for folder in scratch.iterdir() if folder.is_dir()}

    def another_run():
        assert play(over(Postgres(url), files=Folder()), Scripted(careful_teller)).passed

    before, pipes = everything(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", HOLDS_AN_EPISODE, url]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}, **pipes) as process:
        process.stdout.readline()
        held = everything() - before
        another_run()
        assert len(held) == 3 and held <= everything()
        process.send_signal(signal.SIGKILL)
    another_run()
    assert not held & everything() and {theirs, scratch / "mulligan-copies-mine"} <= everything()


def test_a_clone_has_the_databases_settings_and_is_the_same_however_it_was_made(cluster):
    view = "CREATE VIEW v AS SELECT * FROM owners WHERE name::varchar IN ('a', 'b');"
    name = cluster.create(f"CREATE SCHEMA bank; SET search_path = bank; {SCHEMA} {view}")
    with cluster.connect(name) as connection:
        connection.execute(f"ALTER DATABASE {name} SET search_path = bank, public")
        dumped = runner_of(over(Postgres(cluster.url(name)))).factory.identity
    episode = play(over(Postgres(cluster.url(name))), Scripted(careful_teller))
    assert episode.passed and episode.environment == dumped


def test_no_password_is_stored_or_shown(cluster, tmp_path):
    def where(db):
        return db

    def crash(db):
        raise ValueError(f"cannot reach {db}")

    name = cluster.create(SCHEMA)
    env = over(Postgres(cluster.url(name), connect=str), Bank, tools=[tool(f, effect="read") for f in (where, crash)])
    stored = play(env, in_turn(call("where"), call("crash"))).model_dump_json()
    assert stored.count(f"app:***@/{name}?") == 2 and "s3cret" not in stored

    unescaped = f"postgresql://app:{PASSWORD}@/{name}?host={cluster.socket_folder}"
    for url in (cluster.url(name, password="s3cret-wrong"), unescaped, "s3cret"):
        with pytest.raises(MulliganError) as raised:
            play(over(Postgres(url)), in_turn("Done."))
        assert "s3cret" not in str(raised.value) and "\n" not in str(raised.value)
