"""The size of a typical episode, from the run's own where it has any, and otherwise from the environment."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from mulligan.core.episode import Episode
from mulligan.core.errors import EnvError, MulliganError
from mulligan.core.tasks import Task
from mulligan.models.counting import guess_tokens, tokens_in
from mulligan.rollout.branching import Runner

_UNKNOWN_TURNS = 5
REPLY_TOKENS = 100
_RESULT_TOKENS = 100
_LONG_RESULT_TOKENS = 1000


@dataclass(frozen=True)
class Pace:
    source: str
    turns: float
    prompt: float
    """Tokens of a mean call, as is `reply`."""
    reply: float
    longest_opening: int
    longest_result: int = _LONG_RESULT_TOKENS
    user_turns: float = 3
    failure_rate: float = 0.5


def pace_of_episodes(episodes: Sequence[Episode]) -> Pace:
    turns, prompts, replies, openings, results = [], [], [], [], [_LONG_RESULT_TOKENS]
    for episode in episodes:
        sizes = [guess_tokens([event.message], event.tools) for event in episode.path]
        taken = [index for index, event in enumerate(episode.path) if event.message.role == "assistant"]
        turns.append(len(taken))
        openings.append(sum(sizes[: min(taken, default=len(sizes))]))
        results += [size for size, event in zip(sizes, episode.path, strict=True) if event.kind in ("result", "reply")]
        if (usage := episode.usage).prompt_tokens:
            prompts += [usage.prompt_tokens / usage.calls] * usage.calls
            replies += [usage.sampled_tokens / usage.calls] * usage.calls
        else:
            prompts += [sum(sizes[:index]) for index in taken]
            replies += [sizes[index] for index in taken]
    return Pace(
        source=f"{len(episodes)} stored episodes",
        turns=fmean(turns),
        prompt=fmean(prompts or openings),
        reply=fmean(replies or [REPLY_TOKENS]),
        longest_opening=max(openings),
        longest_result=max(results),
        user_turns=fmean(sum(event.author == "user" for event in episode.path) for episode in episodes),
        failure_rate=fmean(not episode.passed for episode in episodes),
    )


async def pace_of_tasks(runner: Runner, tasks: Sequence[Task]) -> Pace:
    turns, openings = [], []
    for task in tasks:
        try:
            turns.append(len((await runner.brief(task)).reference) or _UNKNOWN_TURNS)
            async with runner.restored(task, (), ()) as session:
                openings.append(guess_tokens((event.message for event in session.path), session.path[0].tools))
        except EnvError as error:
            raise MulliganError(f"task {task.id} cannot be set up: {error}; `check-env` says more") from error
    longest_prompt = max(tokens_in(task.prompt) for split in ("train", "test") for task in runner.factory.tasks(split))
    return Pace(
        source=f"the prompts and references of {len(tasks)} tasks, with a guess of {REPLY_TOKENS} tokens a reply",
        turns=fmean(turns),
        prompt=fmean(openings) + (fmean(turns) - 1) / 2 * (REPLY_TOKENS + _RESULT_TOKENS),
        reply=REPLY_TOKENS,
        longest_opening=max(openings) + longest_prompt,
    )
