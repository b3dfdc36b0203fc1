"""The engine's public face."""

import asyncio
import logging
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Self

from transformers import PreTrainedModel

from mulligan.core.errors import ContextFullError, MulliganError
from mulligan.core.model import Sampling, TokenTrace
from mulligan.models.engine import architectures
from mulligan.models.engine.job import Job, Runner
from mulligan.models.engine.loading import load_model
from mulligan.models.engine.packed import PackedRunner
from mulligan.models.engine.plain import PlainRunner
from mulligan.models.engine.worker import Worker

logger = logging.getLogger(__name__)


class Engine:
    """Samples for many concurrent callers, computing each distinct prefix once.

    Others may use or train the model whenever no call to `generate` is pending.
    """

    def __init__(self, model: PreTrainedModel, *, max_batch: int = 256, cache_bytes: int = 4 * 2**30) -> None:
        if max_batch < 1:
            raise MulliganError(f"max_batch is {max_batch}. Make it at least 1.")
        self.model = model
        self.context_length = architectures.window(model.config)
        """The most tokens in a prompt and its reply together: the model's window, or the cache if that is smaller."""
        eos = model.generation_config.eos_token_id
        self.stop_ids: frozenset[int] = frozenset([eos] if isinstance(eos, int) else eos or ())
        self._vocabulary = model.config.get_text_config().vocab_size

        new_runner: Callable[[], Runner] = partial(PlainRunner, model)
        if architectures.can_pack(model.config):
            capacity = cache_bytes // architectures.cache_bytes_per_token(model)
            if capacity < 2:
                raise MulliganError(f"A cache of {cache_bytes} bytes holds no prompt. Raise cache_bytes.")
            self.context_length = min(self.context_length, capacity)
            new_runner = partial(PackedRunner, model, capacity)
        else:
            logger.warning(
                "This %s model cannot share a cache, so it samples one request at a time. For speed, serve it.",
                model.config.model_type,
            )
        self._worker = Worker(model, new_runner, max_batch)
        # This also runs at exit, where a thread still inside torch would abort the interpreter.
        self._close = weakref.finalize(self, self._worker.close)

    @classmethod
    def load(cls, name: str) -> Self:
        return cls(load_model(name))

    @property
    def weights_version(self) -> int:
        return self._worker.weights_version

    async def generate(
        self, prompt_ids: Sequence[int], *, sampling: Sampling, seed: int, stop_ids: Collection[int]
    ) -> TokenTrace:
        """Sample until a stop token, `sampling.max_tokens`, or the end of the window."""
        self._check(prompt_ids)
        max_length = min(len(prompt_ids) + sampling.max_tokens, self.context_length)
        job = Job(tuple(prompt_ids), sampling, seed, frozenset(stop_ids), max_length)
        self._worker.submit(job)
        outcome = asyncio.wrap_future(job.outcome)
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            job.cancelled = True
            await asyncio.wait([outcome])  # the caller may use the model next, so let the current pass end
            raise

    def weights_changed(self) -> None:
        """Drop the caches and their memory. Pending requests start again, so that no trace mixes two versions."""
        self._worker.weights_changed()

    def close(self) -> None:
        """Fail any pending requests and free the caches. The model stays usable."""
        self._close()

    def _check(self, prompt_ids: Sequence[int]) -> None:
        """Refuse here what would otherwise crash the whole batch."""
        if len(prompt_ids) >= self.context_length:
            raise ContextFullError(
                f"A prompt of {len(prompt_ids)} tokens leaves no room to reply in a window of {self.context_length}."
            )
        if not prompt_ids:
            raise MulliganError("The prompt is empty. Give at least one token.")
        if min(prompt_ids) < 0 or max(prompt_ids) >= self._vocabulary:
            raise MulliganError("The prompt has a token outside the model's vocabulary. Use the model's own tokenizer.")
