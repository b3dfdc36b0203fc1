"""How to train. Free of torch, so that a config can be read and checked without it."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from mulligan.core.record import Record

FULL_LEARNING_RATE = 1e-5
LORA_LEARNING_RATE = 1e-4
# DPO and RL are usually run slower still, but in a short run the rounding of bf16 hides updates of 1e-6.
SLOW_RATE_SHARE = 0.5


class TrainSettings(Record):
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The peak rate of AdamW. None means 1e-5, or 1e-4 for LoRA, and half of that for DPO and GRPO."""
    epochs: int = Field(default=3, gt=0)
    """Passes over the examples."""
    batch_size: int = Field(default=16, gt=0)
    """Examples, pairs or groups of rollouts in a step."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """The share of the steps over which the learning rate rises to its peak."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """How the learning rate falls after the warm-up."""
    weight_decay: float = Field(default=0.1, ge=0, allow_inf_nan=False)
    """AdamW's decay, for matrices only."""
    max_grad_norm: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    """A longer gradient is scaled down to this norm."""
    lora_rank: int | None = Field(default=None, gt=0)
    """The rank of the adapters on every linear layer but the head. None trains all the weights."""
    seed: int = 0
    """Decides the batches and the adapters' first values."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of the forward and backward passes; updates are always summed in fp32. "auto" is bf16 where that is fast."""
    beta: float = Field(default=0.1, gt=0, allow_inf_nan=False)
    """For DPO: the higher, the nearer the model stays to its starting weights."""
    chat_data: Path | None = None
    """For SFT: a file of general chat, in ShareGPT or OpenAI format, to mix into every step."""
    eta: float = Field(default=0.8, gt=0, le=1)
    """With chat data, the share of the loss that the run's own examples keep."""

    tokens_per_pass: int | None = Field(default=None, gt=0)
    """A step with more packed tokens is split into several passes, with the same gradients. A row is never split.

    None means 4,096, or twice the longest row if that is more, so that long prompts are still shared. On a GPU it is
    at most what fits.
    """
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass: far less memory, about a third more time. A GPU does so unasked
    once a pass would not fit."""
    report_to: tuple[str, ...] = ()
    """Trackers to log each step to, besides the run: tensorboard, wandb, mlflow, or another that Accelerate knows."""

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return FULL_LEARNING_RATE if self.lora_rank is None else LORA_LEARNING_RATE

    def slowed(self) -> Self:
        rate = self.learning_rate or self.peak_learning_rate * SLOW_RATE_SHARE
        return self.model_copy(update={"learning_rate": rate})

    @property
    def chats_per_step(self) -> int:
        """In proportion to their share of the loss, but never more than the examples."""
        return min(self.batch_size, math.ceil(round(self.batch_size * (1 - self.eta) / self.eta, 9)))

    def steps_for(self, examples: int) -> int:
        return self.epochs * math.ceil(examples / self.batch_size)

    def identity(self) -> dict[str, Any]:
        """The settings that affect every objective's results. An objective adds its own, where it uses them."""
        no_effect = {"tokens_per_pass", "activation_checkpointing", "report_to"}
        return self.model_dump(mode="json", exclude=no_effect | {"beta", "chat_data", "eta"})
