"""The slow path that suits any architecture: one job at a time, with the model's own attention and cache."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mulligan.models.engine.architectures import rescales_positions
from mulligan.models.engine.job import Job

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # by version of transformers, and by architecture


class PlainRunner:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._use_cache = not rescales_positions(model.config)
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in signature(model.forward).parameters else {}
        self._caches: dict[Job, dict[str, Any]] = {}

    @torch.no_grad()  # not inference mode: a model may keep tensors from this pass, and a trainer could not use them
    def advance(self, jobs: Sequence[Job]) -> tuple[list[Job], Tensor]:
        job = jobs[0]
        cache = self._caches.get(job, {})
        ids = torch.tensor([job.ids[-1:] if cache else job.ids], device=self._model.device)
        output = self._model(input_ids=ids, use_cache=self._use_cache, **cache, **self._last_only)
        self._caches[job] = {name: value for name, value in output.items() if name in _CACHE_NAMES}
        return [job], output.logits[:, -1]

    def release(self, job: Job) -> None:
        self._caches.pop(job, None)
