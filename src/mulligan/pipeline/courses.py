"""What each objective trains on: chosen from a run, tokenized and weighted."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.core.tasks import Task
from mulligan.core.tokens import TokenExample
from mulligan.data.balance import retention
from mulligan.data.examples import Funnel, load_example, select
from mulligan.data.pairs import select_pairs
from mulligan.models.rendering import Renderer
from mulligan.pipeline.chat_mix import sample_chats
from mulligan.pipeline.tokenizing import pair_tokens, path_tokens
from mulligan.pipeline.train_options import TrainOptions
from mulligan.store import Candidate, Store
from mulligan.training import Source, TokenPair, TrainResult, scaled, train_dpo, train_sft

Tokens = TypeVar("Tokens")
Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Course:
    train: Callable[..., TrainResult]
    """Takes the model's name, then `settings` and `outputs` by name."""
    funnel: Funnel
    tasks: set[str]
    identity: dict[str, Any]
    """What decides the result, besides the model and the settings that every objective shares."""
    chats: Funnel | None = None


@dataclass(frozen=True)
class Item(Generic[Tokens]):
    task: Task
    content: str
    """Gives an order that depends on neither timing nor ids, so that a seed gives the same batches."""
    tokens: Tokens
    tools: str


@dataclass(frozen=True)
class Planner:
    """Takes what `jobs` gave, or the whole run, and `rehearse` more from the `earlier` jobs."""

    store: Store
    renderer: Renderer
    options: TrainOptions
    jobs: Collection[str]
    earlier: Collection[str]
    rehearse: int

    def sft(self) -> Course:
        items, funnel = sift(self.examples())
        if not items:
            raise MulliganError(
                f"{self.store.folder} has no examples to train on (rejected: {funnel.rejections}); repair some first"
            )
        return self.sft_on(items, funnel)

    def examples(self) -> list[Item[TokenExample] | str]:
        """For each candidate, its tokens or its rejection."""

        def choose(methods: Collection[str], jobs: Collection[str]) -> Iterator[Candidate | str]:
            return (why or each for each, why in select(self.store, methods, jobs, recorded=self.options.recorded))

        rehearsed = self._rehearsed(choose((), self.earlier), key=lambda candidate: candidate.content or "")
        return [self.example(choice) for choice in (*choose(self.options.method, self.jobs), *rehearsed)]

    def sft_on(self, items: Sequence[Item[TokenExample]], funnel: Funnel) -> Course:
        options = self.options
        weights, identity = self._weigh(items)
        examples = [scaled(item.tokens, weights[item.task.family]) if weights else item.tokens for item in items]
        chats, chat_funnel = sample_chats(self.renderer, options, len(examples))
        if chats:
            identity |= {"eta": options.eta, "chat_data": digest([digest(chat) for chat in chats])}
        # A step's loss is a weighted mean, so the families' weights would cancel in a step that holds only one.
        train = partial(train_sft, examples=examples, chats=chats, sources=() if weights else _sources(items))
        return Course(train, funnel, {item.task.fingerprint for item in items}, identity, chat_funnel)

    def dpo(self) -> Course:
        options = self.options
        if options.chat_data:
            raise MulliganError("chat data holds no preferences, so DPO cannot mix it in; leave out --chat-data")
        rehearsed = self._rehearsed(self._pairs((), self.earlier), key=lambda item: item.content)
        items, funnel = sift([*self._pairs(options.method, self.jobs), *rehearsed])
        if not items:
            guided = "; or let guided answers in with `--guided`" if "guided" in funnel.rejections else ""
            raise MulliganError(
                f"{self.store.folder} has no fair pair of a pass and a failure of one task (rejected: "
                f"{funnel.rejections}); get some with `collect --samples 4` or `repair --method retry-sr`, "
                f"under the sampling settings of the failures{guided}"
            )
        weights, identity = self._weigh(items)
        pairs = [TokenPair(*item.tokens, weight=weights.get(item.task.family, 1.0)) for item in items]
        identity |= {"objective": "dpo", "beta": options.beta}
        train = partial(train_dpo, pairs=pairs, sources=_sources(items))
        return Course(train, funnel, {item.task.fingerprint for item in items}, identity)

    def example(self, candidate: Candidate | str) -> Item[TokenExample] | str:
        if isinstance(candidate, str):
            return candidate
        episode = load_example(self.store, candidate).episode
        rows = path_tokens(self.renderer, episode.path, candidate.review.trained)
        if isinstance(rows, str):
            return rows
        return Item(episode.task, candidate.content or "", rows, digest(episode.path[0].tools))

    def _pairs(
        self, methods: Collection[str], jobs: Collection[str]
    ) -> Iterator[Item[tuple[TokenExample, TokenExample]] | str]:
        for pair in select_pairs(self.store, methods, jobs, guided=self.options.guided):
            if isinstance(pair, str):
                yield pair
            else:
                sides = pair_tokens(self.renderer, pair)
                tools = digest(pair.chosen.path[0].tools)
                yield sides if isinstance(sides, str) else Item(pair.chosen.task, digest(sides), sides, tools)

    def _rehearsed(self, choices: Iterable[Choice | str], key: Callable[[Choice], str]) -> list[Choice]:
        if not (self.earlier and self.rehearse):
            return []
        pool = sorted((choice for choice in choices if not isinstance(choice, str)), key=key)
        return random.Random(self.options.seed).sample(pool, min(self.rehearse, len(pool)))

    def _weigh(self, items: Sequence[Item[Any]]) -> tuple[dict[str, float], dict[str, Any]]:
        """Each family's weight if they are to be balanced, and what identifies the items so weighted."""
        identity: dict[str, Any] = {"examples": digest([item.content for item in items])}
        if not self.options.balance:
            return {}, identity
        jobs = {*self.jobs, *self.earlier} if self.jobs and self.rehearse else self.jobs  # never those of a later round
        tried = [candidate for candidate in self.store.candidates() if not jobs or candidate.job in jobs]
        families = retention(tried, tried, Counter(item.task.family for item in items))
        weights = {name: family.weight for name, family in families.items() if family.weight}
        return weights, identity | {"balance": weights}


def _sources(items: Sequence[Item[Any]]) -> list[Source]:
    return [Source(item.task.fingerprint, item.tools) for item in items]


def sift(fates: Iterable[Item[Tokens] | str]) -> tuple[list[Item[Tokens]], Funnel]:
    fates = list(fates)
    items = sorted((fate for fate in fates if not isinstance(fate, str)), key=lambda item: item.content)
    return items, Funnel.of(Counter(fate if isinstance(fate, str) else None for fate in fates))
