"""A model's answers to a benchmark's items. They are kept in a file as they arrive, so that scoring resumes."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from mulligan.core.errors import ContextFullError, ModelError, MulliganError
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Model, Request, Sampling
from mulligan.core.record import Record, derive_seed, storable
from mulligan.evaluation.bench.items import Item
from mulligan.methods.job import for_each

log = logging.getLogger(__name__)
Decoder = Callable[[Sequence[int]], str]
_OUTAGE_LENGTH = 32


class Sample(Record):
    prompt: str
    number: int
    message: Message
    cut: bool = False
    """It ran into the token limit."""


class Samples:
    """Those of one model under one set of sampling settings."""

    def __init__(self, file: Path, items: Sequence[Item], count: int) -> None:
        self._file, self._items, self._count = file, {item.prompt: item for item in items}, count
        self._kept: dict[tuple[str, int], Sample] = {}
        for line in file.read_bytes().splitlines() if file.exists() else ():
            with suppress(ValueError):  # a kill can tear a line, whose sample is then drawn again
                sample = Sample.model_validate_json(line)
                self._kept[sample.prompt, sample.number] = sample

    def of(self, item: Item) -> list[Sample] | None:
        """None unless all are there: an item with an outage is unscored."""
        prompt = item.prompt
        found = [self._kept[prompt, number] for number in range(self._count) if (prompt, number) in self._kept]
        return found if len(found) == self._count else None

    def missing(self) -> list[tuple[str, int]]:
        return [(prompt, n) for prompt in self._items for n in range(self._count) if (prompt, n) not in self._kept]

    async def draw(self, model: Model, sampling: Sampling, seed: int, concurrency: int, decode: Decoder | None) -> None:
        """`decode` is the embedded engine's."""
        errors: list[str] = []
        unanswered = 0

        async def ask(key: tuple[str, int]) -> None:
            nonlocal unanswered
            item = self._items[key[0]]
            try:
                completion = await model.complete(Request(item.history, item.tools, sampling, derive_seed(seed, *key)))
            except ModelError as error:
                errors.append(str(error))
                unanswered += not isinstance(error, ContextFullError)
                if unanswered >= _OUTAGE_LENGTH:
                    raise MulliganError(f"the model keeps failing ({error}); run the same command to resume") from None
                return
            unanswered = 0
            message = completion.message if item.tools else _unparsed(completion, decode)
            self._kept[key] = Sample(prompt=key[0], number=key[1], message=message, cut=completion.finish == "length")
            stream.write(f"\n{self._kept[key].to_json()}")
            stream.flush()

        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("a", encoding="utf-8", newline="\n") as stream:
            await for_each("sample", self.missing(), ask, concurrency)
        if errors and not self._kept:
            raise MulliganError(f"the model gave no answer ({errors[0]}); mend that, then run the same command")
        if errors:
            log.warning("%d samples failed: %s. The same command tries them again.", len(errors), errors[0])


def _unparsed(completion: Completion, decode: Decoder | None) -> Message:
    """The embedded engine takes any tagged call for a call, even one that a reflection only quotes."""
    if not (decode and completion.tokens and completion.finish == "stop"):
        return completion.message
    text = decode(completion.tokens.sampled_ids[:-1])
    text = text.partition("</think>")[2] if completion.message.reasoning else text
    return Message(role="assistant", content=storable(text))
