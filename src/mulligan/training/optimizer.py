"""AdamW on fp32 master weights, for a model that may compute in bf16."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import get_scheduler

from mulligan.core.errors import MulliganError
from mulligan.core.train_settings import TrainSettings
from mulligan.training.sharding import placed_like, whole


class MasterOptimizer:
    """Sums gradients and updates in fp32, where bf16 would round the small ones away, then refreshes the model.

    Unlike autocast, this casts each weight once a step and leaves the activations in bf16.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], masters: Mapping[str, Tensor], settings: TrainSettings, total_steps: int
    ) -> None:
        """`weights` are the model's trained parameters, and `masters` their fp32 values under the same names.

        A weight that is spread over ranks is its own master, since `fully_shard` does the casting.
        """
        self.masters = masters
        self._weights = {name: weight for name, weight in weights.items() if weight is not masters[name]}
        self._settings = settings
        matrices = [master for master in masters.values() if master.ndim > 1]
        vectors = [master for master in masters.values() if master.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
        self._adamw = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        # The schedule is zero at both ends. Steps count from 1 and stop short of its end, so none is wasted.
        shape = "constant_with_warmup" if settings.schedule == "constant" else settings.schedule
        warmup_steps = max(1, math.ceil(settings.warmup * total_steps))
        self._schedule = get_scheduler(shape, self._adamw, warmup_steps, total_steps + 1).lr_lambdas[0]
        for name, weight in self._weights.items():
            weight.register_post_accumulate_grad_hook(partial(_move_gradient, masters[name]))

    def step(self, number: int) -> float:
        """Apply the gradients summed since the last step, and give their norm. The first step is number 1."""
        gradients = [master.grad for master in self.masters.values() if master.grad is not None]
        norm = whole(torch.nn.utils.get_total_norm(gradients))
        if not norm.isfinite():
            raise diverged("gradient", number)
        torch.nn.utils.clip_grads_with_norm_(self.masters.values(), self._settings.max_grad_norm, norm)
        for group in self._adamw.param_groups:
            group["lr"] = self._settings.peak_learning_rate * self._schedule(number)
        self._adamw.step()
        self._adamw.zero_grad()
        self._refresh_model()
        return norm.item()

    def state(self) -> Iterator[tuple[str, Tensor]]:
        """Everything that later steps depend on, one whole tensor at a time."""
        for name, master in self.masters.items():
            for kind, tensor in {"master": master, **self._adamw.state.get(master, {})}.items():
                yield f"{kind}/{name}", whole(tensor.detach())

    def load_state(self, tensors: Iterable[tuple[str, Tensor]]) -> None:
        for key, tensor in tensors:
            kind, name = key.split("/", 1)
            master = self.masters[name]
            if kind == "master":
                master.detach().copy_(placed_like(master, tensor))
            else:
                self._adamw.state[master][kind] = placed_like(master, tensor)
        self._refresh_model()

    def _refresh_model(self) -> None:
        for name, weight in self._weights.items():
            weight.detach().copy_(self.masters[name])  # does nothing in fp32, where the two share their memory


def diverged(quantity: str, step: int) -> MulliganError:
    return MulliganError(
        f'The {quantity} is not finite at step {step}. Lower learning_rate, or set precision = "fp32".'
    )


def _move_gradient(master: Tensor, weight: Tensor) -> None:
    """Runs as soon as a weight's gradient is ready, so that the model never holds a second set."""
    if weight.grad is not None:
        master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
        weight.grad = None
