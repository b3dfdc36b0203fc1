"""Branching, multi-turn rollouts of uneven lengths, which any sampler can play.

Sampling is greedy and has no stop token, so every sampler does the same amount of work.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from benchmarks.speed.comparison import MismatchError

Sampler = Callable[[list[int], int, int], Awaitable[Sequence[int]]]
"""From a history, the number of tokens to sample and a lane, to those tokens. A lane has one request at a time."""
Words = Callable[[random.Random, int], list[int]]
"""Gives a text of that many tokens."""
BRANCHES = 2
CHECKED_TURNS = 4
MEAN_SHORTFALL, WORST_SHORTFALL = 0.05, 0.75  # of a sampled token's logit, which bf16 rounding can explain


def stock_notes(tokenizer: PreTrainedTokenizerBase) -> Words:
    items = ["bolts", "lamps", "cables", "hinges", "valves", "filters", "brushes"]

    def words(rng: random.Random, length: int) -> list[int]:
        notes = (f"Shelf {rng.randrange(999)} holds {rng.randrange(99)} {rng.choice(items)}." for _ in range(length))
        return list(tokenizer.encode(" ".join(notes), add_special_tokens=False, verbose=False)[:length])

    return words


def random_ids(rng: random.Random, length: int) -> list[int]:
    return rng.choices(range(1000, 30_000), k=length)


class Turn(NamedTuple):
    heard: list[int]
    sampled: int


class Played(NamedTuple):
    history: list[int]
    reply: list[int]


@dataclass(frozen=True)
class Episode:
    turns: list[Turn]
    branch_point: int
    branches: list[list[Turn]]
    """They start when the episode has ended, from its history before the turn at `branch_point`."""


@dataclass(frozen=True)
class Rollouts:
    prompt: list[int]
    episodes: list[Episode]

    @classmethod
    def plan(cls, words: Words, episodes: int, prompt_tokens: int, typical: int) -> "Rollouts":
        """Results and replies have half to one and a half times the `typical` tokens. Every other episode branches."""
        rng = random.Random(0)
        text = partial(words, rng)

        def turns(least: int, most: int) -> list[Turn]:
            sizes = range(typical // 2, typical * 3 // 2 + 1)
            return [Turn(text(rng.choice(sizes)), rng.choice(sizes)) for _ in range(rng.randint(least, most))]

        def episode(branches: int) -> Episode:
            own = turns(2, 5)
            return Episode(own, rng.randrange(1, len(own)), [turns(1, 2) for _ in range(branches)])

        return cls(text(prompt_tokens), [episode(BRANCHES * (number % 2)) for number in range(episodes)])

    @property
    def lanes(self) -> int:
        return len(self.episodes) + sum(len(episode.branches[1:]) for episode in self.episodes)

    @property
    def longest(self) -> int:
        """No history is longer."""
        paths = (
            turns
            for episode in self.episodes
            for turns in (episode.turns, *(episode.turns[: episode.branch_point] + more for more in episode.branches))
        )
        return len(self.prompt) + max(sum(len(heard) + sampled for heard, sampled in turns) for turns in paths)

    def reworded(self, *, keep_prompt: bool) -> "Rollouts":
        """The same shapes with other first words, for a warm-up that leaves nothing of use in a cache."""
        episodes = []
        for episode in self.episodes:
            (heard, sampled), *later = episode.turns
            episodes.append(replace(episode, turns=[Turn([1, *heard[1:]], sampled), *later]))
        return Rollouts(self.prompt if keep_prompt else [1, *self.prompt[1:]], episodes)

    async def play(self, sampler: Sampler) -> list[Played]:
        """An episode's first branch stays in its lane, and each other branch has a new one."""
        new_lanes = iter(range(len(self.episodes), self.lanes))

        async def go_on(history: list[int], turns: list[Turn], lane: int) -> list[Played]:
            played = []
            for heard, sampled in turns:
                reply = list(await sampler(history + heard, sampled, lane))
                if len(reply) != sampled:
                    raise MismatchError(f"a reply has {len(reply)} tokens in place of {sampled}")
                played.append(Played(history + heard, reply))
                history = history + heard + reply
            return played

        async def tree(lane: int, episode: Episode) -> list[Played]:
            played = await go_on(self.prompt, episode.turns, lane)
            history, reply = played[episode.branch_point - 1]
            branches = (
                go_on(history + reply, turns, next(new_lanes) if number else lane)
                for number, turns in enumerate(episode.branches)
            )
            return played + [turn for branch in await asyncio.gather(*branches) for turn in branch]

        trees = await asyncio.gather(*(tree(*each) for each in enumerate(self.episodes)))
        return [turn for played in trees for turn in played]


@torch.inference_mode()
def check(name: str, model: PreTrainedModel, played: Sequence[Played]) -> None:
    """Under a plain forward pass, each sampled token must be the likeliest, or within rounding of it."""
    shortfalls = []
    for history, reply in played[:: -max(1, len(played) // CHECKED_TURNS)][:CHECKED_TURNS]:
        ids = torch.tensor([history + reply[:-1]], device=model.device)
        logits = model(ids, use_cache=False, logits_to_keep=len(reply)).logits[0].float()
        shortfalls.append(logits.amax(-1) - logits[range(len(reply)), reply])
    mean, worst = torch.cat(shortfalls).mean().item(), torch.cat(shortfalls).max().item()
    if not (mean <= MEAN_SHORTFALL and worst <= WORST_SHORTFALL):
        raise MismatchError(
            f"the tokens of {name} are {mean:.2g} below the top logit on average, and up to {worst:.2g}"
        )
