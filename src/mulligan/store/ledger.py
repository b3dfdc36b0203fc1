"""Every model call of a run, counted, and the replies that unfinished work has paid for."""

import sqlite3

from mulligan.core.messages import Message
from mulligan.core.model import Completion, Usage
from mulligan.core.spending import Spent


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, spent: Spent) -> None:
        with self._db:
            self._db.execute(
                "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
                " calls = calls + ?4, prompt_tokens = prompt_tokens + ?5, sampled_tokens = sampled_tokens + ?6,"
                " guessed_calls = guessed_calls + ?7, cost = coalesce(cost + ?8, cost, ?8)",
                (spent.stage, spent.role, spent.model, *dict(spent.usage).values(), spent.guessed_calls, spent.cost),
            )

    def spending(self) -> list[Spent]:
        return [
            Spent(
                stage=stage,
                role=role,
                model=model,
                usage=Usage(calls=calls, prompt_tokens=prompt, sampled_tokens=sampled),
                guessed_calls=guessed,
                cost=cost,
            )
            for stage, role, model, calls, prompt, sampled, guessed, cost in self._db.execute(
                "SELECT * FROM spending ORDER BY rowid"
            )
        ]

    def keep_reply(self, work: str, request: str, reply: Completion) -> None:
        with self._db:
            row = (work, request, reply.message.to_json(), reply.finish, reply.usage.to_json())
            self._db.execute("REPLACE INTO replies VALUES (?, ?, ?, ?, ?)", row)

    def kept_requests(self, work: str) -> set[str]:
        return {request for (request,) in self._db.execute("SELECT request FROM replies WHERE work = ?", (work,))}

    def reply(self, work: str, request: str) -> Completion:
        query = "SELECT message, finish, usage FROM replies WHERE work = ? AND request = ?"
        message, finish, usage = self._db.execute(query, (work, request)).fetchone()
        return Completion(Message.model_validate_json(message), finish, Usage.model_validate_json(usage))

    def forget_replies(self, work: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM replies WHERE work = ?", (work,))
