"""Wrong steps to take in place of a reference solution's, and the test that one is really wrong."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from mulligan.core.environment import Step
from mulligan.core.errors import EnvError
from mulligan.core.messages import ToolCall
from mulligan.core.record import derive_seed
from mulligan.core.tasks import Task
from mulligan.core.tree import Path
from mulligan.methods.perturb.turns import move
from mulligan.methods.planting import corrupt_argument, plant_mistake
from mulligan.rollout.branching import Briefing, Runner
from mulligan.rollout.loop import Conversation

_MOST_TRIED = 8
_DRAWS = 16


@dataclass(frozen=True)
class Misstep:
    kind: str
    before: Sequence[Step]
    step: ToolCall | str
    rest: Sequence[Step]
    """What the reference goes on to do."""


def wrong_calls(briefing: Briefing, seed: int) -> Iterator[Misstep]:
    """Calls that fit their schema, and that the reference does not make later."""
    for draw in range(_DRAWS):
        planted = plant_mistake(briefing, derive_seed(seed, draw))
        if planted and planted.kind != "missing_argument":
            *before, step = planted.steps
            rest = briefing.reference[len(before) + (planted.kind != "repeated_write") :]
            if isinstance(step, ToolCall) and step not in rest:
                yield Misstep(planted.kind, before, step, rest)


def wrong_moves(briefing: Briefing, seed: int) -> list[Misstep]:
    """A turn in words that is slightly off, or that comes one step too early. They are in a seeded order."""
    rng, reference, found = random.Random(seed), briefing.reference, []
    for position, step in enumerate(reference):
        if isinstance(step, str):
            before, rest = reference[:position], reference[position + 1 :]
            spoilt = dict(corrupt_argument(move(step), "text", None, rng)).get("near_miss")
            if spoilt and spoilt.arguments["text"] not in rest:
                found.append(Misstep("wrong_move", before, spoilt.arguments["text"], rest))
            if not briefing.tools and rest and isinstance(rest[0], str) and rest[0] != step:
                found.append(Misstep("early_move", before, rest[0], ()))
    return rng.sample(found, len(found))


async def harmful_misstep(runner: Runner, task: Task, missteps: Iterable[Misstep]) -> tuple[Misstep, Path, bool] | None:
    """The first that is refused, or after which the reference no longer passes; its path; and whether that ended."""
    for misstep in islice(missteps, _MOST_TRIED):
        async with runner.restored(task, (), ()) as session:
            with suppress(EnvError):  # a step that crashes a tool is of no use
                conversation = Conversation(session, task, seed=0)
                await conversation.follow([*misstep.before, misstep.step])
                path, ended = session.path, session.ended
                if path[-1].error:
                    return misstep, path, ended
                if misstep.kind != "early_move":  # the order of two moves may not matter, so that needs an error
                    await conversation.follow(() if ended else misstep.rest)
                    if (await session.judge("answered")).outcome == "failed":
                        return misstep, path, ended
    return None
