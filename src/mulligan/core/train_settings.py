"""How to train. Free of torch, so that a config can be read and checked without it."""

from typing import Any, Literal

from pydantic import Field

from mulligan.core.record import Record

FULL_LEARNING_RATE = 1e-5
LORA_LEARNING_RATE = 1e-4


class TrainSettings(Record):
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The peak rate of AdamW. None means 1e-5 for a full fine-tune and 1e-4 for LoRA."""
    epochs: int = Field(default=3, gt=0)
    """Passes over the examples."""
    batch_size: int = Field(default=16, gt=0)
    """Examples per optimiser step."""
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

    tokens_per_pass: int | None = Field(default=None, gt=0)
    """A step with more packed tokens is split into several passes, with the same gradients. A row is never split.

    None means 4,096, or twice the longest row if that is more, so that long prompts are still shared.
    """
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass: far less memory, about a third more time."""

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return FULL_LEARNING_RATE if self.lora_rank is None else LORA_LEARNING_RATE

    def identity(self) -> dict[str, Any]:
        """The settings that affect results. The others only trade memory for time."""
        return self.model_dump(mode="json", exclude={"tokens_per_pass", "activation_checkpointing"})
