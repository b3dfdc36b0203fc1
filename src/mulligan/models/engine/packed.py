"""Continuous batching: each forward pass packs the uncached tokens of many jobs, prompts and samples alike."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mulligan.models.engine.attention import IMPLEMENTATION, PackedPass
from mulligan.models.engine.grouping import Span
from mulligan.models.engine.job import Job
from mulligan.models.engine.key_values import KeyValueStore
from mulligan.models.engine.prefix_cache import PrefixCache

_PROMPT_TOKENS_PER_PASS = 512
_TOKEN_STEP = 8  # matrix kernels are built for each shape, so keep the shapes few


class PackedRunner:
    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        self._model = model
        self._cache = PrefixCache(capacity)
        self._store = KeyValueStore(capacity + 1, model.config.num_key_value_heads, model.device)
        self._spare_slot = capacity  # takes the keys that nobody will read
        self._paths: dict[Job, list[int]] = {}

    def advance(self, jobs: Sequence[Job]) -> tuple[list[Job], Tensor]:
        spans: list[Span] = []
        tokens: list[tuple[int, int, int]] = []  # id, position, and the slot to write
        last_rows: dict[int, int] = {}  # by slot, so that jobs with equal histories share a row
        ready: list[Job] = []
        budget = _PROMPT_TOKENS_PER_PASS
        for index, job in enumerate(jobs):
            path = self._paths.setdefault(job, [])
            # This also finds what older jobs add in this very pass: a layer writes all its keys before it reads any.
            self._cache.follow(path, job.ids)
            start = len(path)
            if not self._make_room(len(job.ids) - start, jobs[index + 1 :]):
                break
            new_ids = job.ids[start : start + budget + 1]
            if new_ids:
                budget -= len(new_ids) - 1
                self._cache.grow(path, new_ids)
                spans.append(Span(path, len(new_ids), len(tokens)))
                tokens += zip(new_ids, range(start, len(path)), path[start:], strict=True)
                last_rows[path[-1]] = len(tokens) - 1
            elif path[-1] not in last_rows:  # the cache has keys, but no logits
                spans.append(Span(path, 1, len(tokens)))
                tokens.append((job.ids[-1], start - 1, self._spare_slot))
                last_rows[path[-1]] = len(tokens) - 1
            if len(path) < len(job.ids):
                break
            ready.append(job)
        return ready, self._forward(tokens, spans, [last_rows[self._paths[job][-1]] for job in ready])

    def release(self, job: Job) -> None:
        self._cache.release(self._paths.pop(job, ()))

    def _make_room(self, needed: int, younger: Sequence[Job]) -> bool:
        """Take slots from the youngest jobs, which compute them again later. So the oldest job always advances."""
        for job in reversed(younger):
            if needed <= self._cache.available:
                break
            self.release(job)
        return needed <= self._cache.available

    @torch.inference_mode()
    def _forward(self, tokens: list[tuple[int, int, int]], spans: list[Span], rows: list[int]) -> Tensor:
        model = self._model
        padding = [(0, 0, self._spare_slot)] * (-len(tokens) % _TOKEN_STEP if len(tokens) > _TOKEN_STEP else 0)
        ids, positions, slots = zip(*tokens, *padding, strict=True)
        original = model.config._attn_implementation
        model.config._attn_implementation = IMPLEMENTATION
        try:
            # The whole model runs, not just its body, because some heads scale or cap their logits.
            logits: Tensor = model(
                input_ids=torch.tensor([ids], device=model.device),
                position_ids=torch.tensor([positions], device=model.device),
                logits_to_keep=torch.tensor(rows, dtype=torch.int64, device=model.device),
                use_cache=False,
                packed_pass=PackedPass(self._store, spans, slots),
            ).logits
        finally:
            model.config._attn_implementation = original
        return logits[0]
