"""Runs an imported log's calls again, to find out whether an environment gives what the log says."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from mulligan.core.episode import Episode, Verdict
from mulligan.core.errors import EnvError, ReplayError
from mulligan.core.record import as_text, digest
from mulligan.core.tasks import Task
from mulligan.core.tree import Event, Path, opening_of
from mulligan.rollout.branching import Runner
from mulligan.rollout.session import Session, environment_code, open_session

_ERROR_PREFIX = re.compile(r"^\s*error\b[:\s]*", re.IGNORECASE)


class NotReproducedError(Exception):
    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason


async def reproduce(runner: Runner, logged: Episode, task: Task) -> Episode:
    """The episode as the environment's own. Each message keeps its index, so diagnoses and labels still hold."""
    if logged.omission:
        raise NotReproducedError(logged.omission)
    if logged.verdict.stop_reason in ("model_error", "environment_error"):  # an outage is no failure to score
        raise NotReproducedError("log_crashed")
    if not any(event.kind == "action" for event in logged.path):
        raise NotReproducedError("no_agent_turn")
    try:
        async with open_session(runner.factory, task) as session:
            if any(event.kind == "aside" for event in logged.path) and not (session.persona and session.persona.tools):
                raise NotReproducedError("user_calls")
            await _follow(session, logged.path)
            if len(session.path) > len(logged.path) and logged.verdict.outcome == "unscored" and not session.ended:
                raise NotReproducedError("missing_result", "the log stops before its last call returns")
            state = digest(await session.state())
            verdict = await session.judge("ended" if session.ended else logged.verdict.stop_reason)
        if not _agree(logged.verdict, verdict):
            raise NotReproducedError(
                "verdict_differs", f"it {logged.verdict.outcome}, but its replay {verdict.outcome}"
            )
        played = {"task": task, "path": session.path, "verdict": verdict, "state": state}
        episode = logged.model_copy(update=played | {"environment": runner.factory.identity, "recorded": False})
        await runner.replay(episode)  # what an audit and a branch will do, which allows no difference in spelling
    except EnvError as error:
        reason = "result_differs" if isinstance(error, ReplayError) else "environment_error"
        raise NotReproducedError(reason, str(error)) from error
    return episode


async def _follow(session: Session, log: Path) -> None:
    root, *prompts = opening_of(log)
    session.path = (root.model_copy(update={"tools": session.path[0].tools}), *prompts)
    for index, logged in list(enumerate(log))[len(session.path) :]:
        if index < len(session.path):
            result = await _reconcile(session, session.path[index], logged, index)
            session.path = (*session.path[:index], result, *session.path[index + 1 :])
        elif logged.kind == "result" or (logged.kind, logged.author) == ("aside", "environment"):
            raise ReplayError(f"message {index} is a result, but replay gave none")
        elif logged.kind != "action":
            await session.play(logged)
        elif session.ended:
            raise ReplayError(f"the environment ended the episode before message {index}")
        else:
            await session.act(logged.message, logged.author)


async def _reconcile(session: Session, live: Event, logged: Event, index: int) -> Event:
    """The live result, with the log's clocks and ids where `normalize` allows, since later turns may quote them."""
    was, now = logged.message.content, live.message.content
    if logged.message.role == live.message.role:
        # An invalid call is answered by the harness, not by a tool, and each harness has its own words.
        if was == now or (live.error == "invalid" and logged.error) or _value(was) == _value(now):
            return live
        for spelling in _spellings(was, failed=bool(live.error)):
            if spelling == now or await _normalize_alike(session, spelling, now):
                session.aliases.learn(spelling, session.aliases.to_live(now))
                return live.model_copy(update={"message": live.message.model_copy(update={"content": spelling})})
    raise ReplayError(f"message {index} was {was[:200]!r}, but replay gave {now[:200]!r}")


def _spellings(result: str, *, failed: bool) -> Iterator[str]:
    """How an environment here might have written the same result."""
    texts = [result, result.strip()]
    with suppress(ValueError, RecursionError):
        value = json.loads(result)
        texts.append(as_text(value["error"] if failed and isinstance(value, dict) and [*value] == ["error"] else value))
    yield from texts
    if failed:
        yield from (f"Error: {_ERROR_PREFIX.sub('', text)}" for text in texts)


async def _normalize_alike(session: Session, logged: str, live: str) -> bool:
    with environment_code():
        expected = await session.environment.normalize(live)
    with suppress(EnvError), environment_code():  # `normalize` need only understand its own environment's results
        return await session.environment.normalize(logged) == expected
    return False


def _value(result: str) -> object:
    """What JSON text means. Numbers are wrapped so that 2 equals 2.0, while 1 does not equal true."""
    try:
        return json.loads(result, parse_int=_number, parse_float=_number)
    except (ValueError, ArithmeticError, RecursionError):
        return result


def _number(digits: str) -> tuple[Decimal]:
    return (Decimal(digits),)


def _agree(logged: Verdict, live: Verdict) -> bool:
    """A partial score was read against a pass mark of 1, which need not be the environment's."""
    if logged.outcome in ("unscored", live.outcome):
        return True
    score = logged.score or 0
    return not logged.labelled and 0 < score < 1 and math.isclose(score, live.score or 0, abs_tol=1e-6)
