"""General chat to train on beside a run's examples, as Agent-R does, so that the model keeps its other abilities."""

import heapq
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mulligan.core.episode import Episode
from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.core.tokens import TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.data.examples import Funnel
from mulligan.data.importers import JOINED, Found, read_episodes
from mulligan.data.review import trainable_turns
from mulligan.models.rendering import Renderer
from mulligan.pipeline.tokenizing import path_tokens

_SPARES = 1000
"""Drawn to stand in for chats that do not fit, with one more for each that is needed."""


def sample_chats(
    renderer: Renderer, settings: TrainSettings, examples: int
) -> tuple[list[TokenExample], Funnel | None]:
    """Fresh chats for every step, if the file has that many. It is streamed, and only what is drawn is tokenized."""
    needed = settings.steps_for(examples) * settings.chats_per_step
    if settings.chat_data is None or not needed:
        return [], None
    fates: Counter[str | None] = Counter()
    readable = _read(settings.chat_data, fates)
    chats: list[TokenExample] = []
    for episode in heapq.nsmallest(2 * needed + _SPARES, readable, key=lambda chat: digest(settings.seed, chat.id)):
        if len(chats) == needed:
            break
        if isinstance(rows := _tokens(renderer, episode), str):
            fates[rows] += 1
        else:
            chats.append(rows)
            fates[None] += 1
    funnel = Funnel.of(fates)
    if not chats:
        raise MulliganError(
            f"{settings.chat_data} has no chat to train on (rejected: {funnel.rejections}); "
            "give --chat-data conversations in ShareGPT or OpenAI format"
        )
    return chats, funnel


def _read(file: Path, skips: Counter[str | None]) -> Iterator[Episode]:
    for record in read_episodes(file, job=""):
        if isinstance(record, Found):
            yield record.episode
        elif record.reason != JOINED:
            skips[record.reason] += 1


def _tokens(renderer: Renderer, chat: Episode) -> TokenExample | str:
    """General chat has no outcome. A log that does mark a chat as failed or held out is believed."""
    if chat.split != "train":
        return "held_out_task"
    if chat.verdict.outcome == "failed":
        return "failed"
    return chat.omission or path_tokens(renderer, chat.path, trainable_turns(chat)) or "nothing_to_train"
