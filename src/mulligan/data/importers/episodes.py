"""From a file to episodes. Every record ends as an episode or as a named skip."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.episode import Episode, StopReason, Verdict
from mulligan.core.record import Record, derive_seed, digest, storable
from mulligan.core.redaction import Redactor
from mulligan.core.tasks import Task
from mulligan.core.tree import Event
from mulligan.data.importers.exchanges import Exchanges
from mulligan.data.importers.log import Log, UnreadableError, text
from mulligan.data.importers.paths import build_path
from mulligan.data.importers.recognising import read_log
from mulligan.data.importers.records import read_records

MAX_MESSAGES = 10_000
JOINED = "continued_later"
"""The reason for a request whose turns are all in a later one, so that nothing is lost."""


class Skip(Record):
    place: str
    reason: str
    detail: str = ""


@dataclass(frozen=True)
class Found:
    format: str
    episode: Episode


def read_episodes(
    file: Path, job: str, on_read: Callable[[int], object] = int, redact: Redactor | None = None
) -> Iterator[Found | Skip]:
    """`on_read` is told the size of each chunk that is read."""
    trials: Counter[str] = Counter()
    exchanges = Exchanges()

    def skip(line: int, reason: str, detail: str = "") -> Skip:
        return Skip(place=storable(f"{file}, line {line}"), reason=reason, detail=detail)

    def found(line: int, log: Log) -> Found:
        episode, name = _episode(log, job, storable(f"{file.name}, line {line}")), log.name
        if redact:
            redact.forget()  # an episode must come out the same wherever it stands, for an import to resume
            episode, name = redact((episode, name))
        return Found(log.format, _identified(episode, name, trials))

    for line, record in read_records(file, on_read):
        try:
            log = _checked(read_log(record))
            if not (log.exchange or log.previous):
                yield found(line, log)
            elif earlier := exchanges.add(line, log):
                yield skip(earlier, JOINED)
        except UnreadableError as error:
            yield skip(line, error.reason, str(error))
        except RecursionError:
            yield skip(line, "unreadable", "it is nested too deeply")
        yield from (found(*held) for held in exchanges.finished())
    yield from (found(*held) for held in exchanges.finished(keep=0))


def _checked(log: Log) -> Log:
    if not log.turns and log.stop_reason not in ("model_error", "environment_error"):
        raise UnreadableError("its list of messages is empty", "no_conversation")
    if (size := sum(1 + len(turn.calls) for turn in log.turns)) > MAX_MESSAGES:
        raise UnreadableError(f"it has {size} messages and calls, and the limit is {MAX_MESSAGES}", "too_long")
    return log


def _identified(episode: Episode, name: str, trials: Counter[str]) -> Episode:
    """The id depends on the content and on how many like it came before, but not on the file's name or layout.

    It is made after any redaction, since a hash of a raw value would confirm a guess at it.
    """
    task, verdict = episode.task, episode.verdict
    if not task.id:
        task_id = f"log-{digest(task.prompt)[:8]}"
        task = task.model_copy(update={"id": task_id, "data": task.data | {"id": task_id}})
    said = [
        (message.role, message.content, message.reasoning, [(call.name, call.arguments) for call in message.tool_calls])
        for message in (event.message for event in episode.path)
    ]
    content = digest(said, task.id, task.family, name, episode.model, verdict.outcome, verdict.score)
    trials[content] += 1
    id = digest("import", content, trials[content])
    # Repairs of two failures of one task must not share their samples, so each has a seed of its own.
    return episode.model_copy(update={"id": id, "task": task, "seed": derive_seed(id)})


def _episode(log: Log, job: str, source: str) -> Episode:
    built = build_path(log)
    return Episode(
        id="",
        job=job,
        method="import",
        task=_task(log),
        split=log.split,
        path=built.path,
        branch=built.branch,
        verdict=_verdict(log, built.path[-1]),
        environment="",
        model=log.model,
        recorded=True,
        reference=log.reference,
        source=source,
        omission=built.omission,
    )


def _task(log: Log) -> Task:
    prompt = log.prompt or next((turn.content for turn in log.turns if turn.role == "user" and not turn.calls), "")
    id = log.task_id or ("" if log.exchange else log.name)
    # Tasks are told apart by content, and different tasks can open with the same words.
    data = {"id": id, "family": log.family, "id_is_the_tasks": bool(log.task_id)}
    if log.definition:
        data["definition"] = json.loads(text(log.definition))  # without what cannot be stored
    return Task(id=id, prompt=prompt, family=log.family or "default", data=data)


def _verdict(log: Log, last: Event) -> Verdict:
    answered = last.kind == "action" and not (last.message.tool_calls or last.message.malformed)
    stop_reason: StopReason = log.stop_reason or ("answered" if answered else "log_ends")
    if log.passed is None:
        return Verdict(outcome="unscored", stop_reason=stop_reason, error=log.error or "the log gives no outcome")
    outcome = "passed" if log.passed else "failed"
    return Verdict(outcome=outcome, stop_reason=stop_reason, score=log.score, judged=log.judged)
