"""What is right and wrong with one answer to one item."""

from dataclasses import dataclass

from mulligan.core.episode import Episode
from mulligan.core.messages import Message, ToolCall
from mulligan.core.reflection import split_reflection, spoken
from mulligan.core.tree import Path, turn_end
from mulligan.evaluation.bench.items import Item
from mulligan.evaluation.bench.sampling import Sample
from mulligan.methods.perturb.retracing import Retracer
from mulligan.methods.perturb.reward import jaccard
from mulligan.methods.perturb.turns import Turn, canonical, counted, move
from mulligan.models.parsing import split_reasoning
from mulligan.rollout.branching import Runner


@dataclass(frozen=True)
class Marks:
    """From the text alone."""

    matches: bool
    """It has the gold calls. Where gold has none, it answers without a call."""
    structure: bool
    """A reflection, then calls or a final answer, and no other words."""
    parameters: float
    """The overlap of its tools and arguments with the gold's."""
    redundant: int
    """Its calls beyond the gold's that repeat another of the turn or of the history."""


@dataclass(frozen=True)
class Trial:
    """From executing it after the erroneous history."""

    executable: bool = False
    """It made calls, and none got an error that the gold's did not get."""
    consistent: bool = False
    """It got the gold's results, and the episode passes when the gold's later turns follow it."""


def mark(item: Item, sample: Sample) -> Marks:
    if sample.cut:
        return Marks(matches=False, structure=False, parameters=0.0, redundant=0)
    said, gold = item.read(sample.message), item.gold
    opens = bool(split_reflection(split_reasoning(sample.message.content)[1])[0])
    made, known = counted(said.calls), counted([*gold.calls, *_earlier_calls(item)])
    return Marks(
        matches=said.has_calls_of(gold) and bool(said.calls or said.final or said.prose),
        structure=opens and bool(said.calls or said.final) and not (said.prose or said.malformed),
        parameters=jaccard(_arguments(said), _arguments(gold)),
        redundant=sum(count - (call not in known) for call, count in (made - counted(gold.calls)).items()),
    )


async def try_out(runner: Runner, episode: Episode, said: Message) -> Trial:
    path, end = episode.path, turn_end(episode.path, episode.branch)
    expected = path[episode.branch + 1 : end]
    async with runner.restored(episode.task, episode.faults, path[: episode.branch]) as session:
        retracer = Retracer(session)
        results = await retracer.act(said)
        refusals = [result.message.content for result in expected if result.error]
        executable = bool(results) and all(r.message.content in refusals for r in results if r.error)
        if not (await _same_results(retracer, results, expected) and await retracer.follow(path[end:])):
            return Trial(executable)
        return Trial(executable, (await session.judge(episode.verdict.stop_reason)).outcome == "passed")


async def _same_results(retracer: Retracer, results: Path, expected: Path) -> bool:
    """In any order, as the calls may be."""
    left = list(expected)
    for result in results:
        for other in left:
            if await retracer.agrees(result, other):
                left.remove(other)
                break
        else:
            return False
    return not left


def _earlier_calls(item: Item) -> list[ToolCall]:
    turns = [message for message in item.history if message.role == "assistant"]
    if item.is_game:
        return [move(spoken(message.content)) for message in turns]
    return [call for message in turns for call in item.read(message).calls]


def _arguments(turn: Turn) -> set[str]:
    return {canonical([call.name, pair]) for call in turn.calls for pair in (call.arguments or {"": None}).items()}
