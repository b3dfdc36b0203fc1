"""What an episode's copy of a database costs: `python -m benchmarks.state ROWS`, from the repository's root."""

import asyncio
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from statistics import median

from mulligan.envs.state.postgres import Postgres
from mulligan.envs.state.sqlite import SQLite
from tests.support.bank import Bank
from tests.support.postgres import run_postgres
from tests.support.scripted import runner_of

FILL = """CREATE TABLE orders (id integer PRIMARY KEY, customer text, status text, cents integer);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
    INSERT INTO orders SELECT i, 'customer' || i % 9973, 'shipped', i % 5000 FROM n;"""


async def measure(original) -> None:
    class Shop(Bank):
        db = original

        def deposit(self, amount: int) -> str:
            self.db.execute("UPDATE orders SET status = 'refunded' WHERE id = 7")
            return "ok"

    runner, task = runner_of(Shop), Bank.tasks("train")[0]

    async def episode(steps) -> float:
        start = time.perf_counter()
        async with runner.restored(task, (), ()) as session:
            for step in steps:
                await session.play(step)
            await session.state()
        return time.perf_counter() - start

    first = await episode([])
    reading = median([await episode([]) for _ in range(3)])
    writing = median([await episode(Bank(task).reference()) for _ in range(3)])
    print(f"{type(original).__name__}: first {first:.2f} s, reading {reading:.2f} s, writing {writing:.2f} s")


if __name__ == "__main__":
    fill = FILL.format(rows=int(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(f"{folder}/shop.db")) as connection:
            connection.executescript(fill)
        asyncio.run(measure(SQLite(f"{folder}/shop.db")))
    with run_postgres() as cluster:
        asyncio.run(measure(Postgres(cluster.url(cluster.create(fill)))))
