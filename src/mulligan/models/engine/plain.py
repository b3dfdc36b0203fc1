"""The slow path that suits any architecture: one job at a time, with the model's own attention and cache."""

from collections.abc import Sequence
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
        self._caches: dict[Job, dict[str, Any]] = {}

    @torch.no_grad()  # not inference mode: a model may keep tensors from this pass, and a trainer could not use them
    def advance(self, jobs: Sequence[Job]) -> tuple[list[Job], Tensor]:
        job = jobs[0]
        cache = self._caches.get(job, {})
        ids = torch.tensor([job.ids[-1:] if cache else job.ids], device=self._model.device)
        keep = {"logits_to_keep": 1} if self._model._supports_logits_to_keep() else {}
        output = self._model(input_ids=ids, use_cache=self._use_cache, **cache, **keep)
        self._caches[job] = {name: output[name] for name in _CACHE_NAMES if name in output.keys()}  # noqa: SIM118
        return [job], output.logits[:, -1]

    def release(self, job: Job) -> None:
        self._caches.pop(job, None)
