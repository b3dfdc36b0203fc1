"""Continuous batching: each forward pass packs the uncached tokens of many jobs, prompts and samples alike."""

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mulligan.models.engine.attention import IMPLEMENTATION, PackedPass, Token
from mulligan.models.engine.blocked_weights import BlockedWeights
from mulligan.models.engine.graphs import Graphs, can_capture
from mulligan.models.engine.grouping import Span, group_spans, static_group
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
        self._graphs = Graphs(model) if can_capture(model) else None

    def advance(self, jobs: Sequence[Job]) -> tuple[list[Job], Tensor]:
        spans: list[Span] = []
        tokens: list[Token] = []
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

    @cached_property
    def _weights(self) -> BlockedWeights:
        """Copied on the first pass, since the weights may still change after a runner is made."""
        return BlockedWeights(self._model)

    @torch.inference_mode()
    def _forward(self, tokens: list[Token], spans: list[Span], rows: list[int]) -> Tensor:
        eager = partial(self._run_eagerly, tokens, spans, rows)
        if rows and self._graphs and self._graphs.usable and (group := static_group(spans)):
            static = PackedPass(self._store, [group], self._padded(tokens, len(group.spans)))
            return self._graphs.run(static, rows, self._run_model, eager)
        return eager()

    def _run_eagerly(self, tokens: list[Token], spans: list[Span], rows: list[int]) -> Tensor:
        padded = self._padded(tokens, _TOKEN_STEP) if len(tokens) > _TOKEN_STEP else tokens
        kept = torch.tensor(rows, dtype=torch.int64, device=self._model.device)
        return self._run_model(PackedPass(self._store, list(group_spans(spans)), padded), kept)

    def _padded(self, tokens: list[Token], step: int) -> list[Token]:
        return tokens + [(0, 0, self._spare_slot)] * (-len(tokens) % step)

    def _run_model(self, packed: PackedPass, rows: Tensor | None = None) -> Tensor:
        """The logits of these rows, or of all."""
        model = self._model
        packed.forget_masks()
        original = model.config._attn_implementation
        model.config._attn_implementation = IMPLEMENTATION
        try:
            # The whole model runs, not just its body, because some heads scale or cap their logits.
            with self._weights.in_use():
                logits: Tensor = model(
                    input_ids=packed.ids,
                    position_ids=packed.positions,
                    logits_to_keep=0 if rows is None else rows,
                    use_cache=False,
                    packed_pass=packed,
                ).logits
        finally:
            model.config._attn_implementation = original
        return logits[0]
