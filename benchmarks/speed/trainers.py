"""The same optimiser steps, by Mulligan and by TRL.

Both train all the weights with fused AdamW and fp32 master weights, in bf16 where that is fast. DPO's reference is
computed beforehand on both sides, and is not timed.
"""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from datasets import Dataset
from transformers import AutoTokenizer, PrinterCallback, TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from mulligan.core.tokens import Row, TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.data.exports.tokens import IGNORED
from mulligan.models.engine.loading import default_device, fast_dtype, load_model
from mulligan.training import TokenPair
from mulligan.training.dpo import dpo_backward, fixed_margins
from mulligan.training.learner import Learner
from mulligan.training.passes import pack_for
from mulligan.training.sft import sft_backward

SETTINGS = TrainSettings(learning_rate=1e-5, schedule="constant", warmup=0, weight_decay=0)
Batch = Sequence[TokenExample]
"""An SFT example is one row. A DPO pair is two: the chosen, then the rejected."""


class Step(NamedTuple):
    loss: float
    gradient_norm: float
    seconds: float


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def run_mulligan(model: str, batches: Sequence[Batch], tokens_per_pass: int, checkpointing: bool) -> list[Step]:
    fitted = {"tokens_per_pass": tokens_per_pass, "activation_checkpointing": checkpointing}
    learner = Learner(model, SETTINGS.model_copy(update=fitted), total_steps=len(batches))
    pairs = [[TokenPair(rows[:1], rows[1:]) for rows in batch if rows[1:]] for batch in batches]
    references = [fixed_margins(learner, batch) for batch in pairs]
    steps = []
    for index, batch in enumerate(batches):
        started = now()
        if pairs[index]:
            loss = dpo_backward(learner, pairs[index], references[index], SETTINGS.beta).loss
        else:
            loss = sft_backward(learner.model, pack_for(learner.model, [row for (row,) in batch], tokens_per_pass))
        steps.append(Step(loss, learner.optimizer.step(index + 1), now() - started))
    return steps


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(now() - self._started)


def trl_settings(folder: str) -> dict[str, Any]:
    device = default_device()
    return {
        "output_dir": folder,
        "optim": "adamw_torch_fused",
        "bf16": fast_dtype(device) == torch.bfloat16,
        "use_cpu": device.type == "cpu",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


@dataclass(frozen=True)
class Collator:
    """Padding comes last, where no real token sees it, so it is left unmasked and the fast causal kernel is used."""

    examples: Sequence[TokenExample]

    def __call__(self, records: Sequence[dict[str, Any]]) -> dict[str, torch.Tensor]:
        sides = zip(*(self.examples[record["number"]] for record in records), strict=True)
        rows: list[Row] = [row for side in sides for row in side]
        ids, weights = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(getattr(row, name)) for row in rows], batch_first=True)
            for name in ("ids", "weights")
        )
        batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if len(rows) == len(records):
            return batch | {"labels": ids.masked_fill(weights == 0, IGNORED)}
        kept = {name: torch.tensor([record[name] for record in records]) for name in records[0] if "ref_" in name}
        return batch | kept | {"completion_mask": (weights > 0).long()}


class TokenDPOTrainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Dataset, *_: Any, **__: Any) -> Dataset:
        """TRL would tokenize text, and score the tool results in it."""
        return dataset


def run_trl(model: str, batches: Sequence[Batch], per_pass: int, checkpointing: bool) -> list[Step]:
    """Each step's examples are sorted by length. The time for what padding is left is taken off."""
    batches = [sorted(batch, key=lambda rows: max(len(row.ids) for row in rows)) for batch in batches]
    examples, timer = [rows for batch in batches for rows in batch], StepTimer()
    with tempfile.TemporaryDirectory() as folder:
        settings = trl_settings(folder) | {
            "num_train_epochs": 1,
            "per_device_train_batch_size": per_pass,
            "gradient_accumulation_steps": len(batches[0]) // per_pass,
            "train_sampling_strategy": "sequential",
            "learning_rate": SETTINGS.peak_learning_rate,
            "lr_scheduler_type": "constant",
            "activation_checkpointing": checkpointing,
            "max_length": None,
            "remove_unused_columns": False,
        }
        if len(examples[0]) == 1:
            kind, config = SFTTrainer, SFTConfig(**settings, dataset_kwargs={"skip_prepare_dataset": True})
        else:
            kind, config = TokenDPOTrainer, DPOConfig(**settings, beta=SETTINGS.beta, precompute_ref_log_probs=True)
        trainer = kind(
            load_model(model, dtype=torch.float32),
            args=config,
            data_collator=Collator(examples),
            train_dataset=Dataset.from_dict({"number": range(len(examples))}),
            processing_class=AutoTokenizer.from_pretrained(model),
            callbacks=[timer],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    logged = [entry for entry in trainer.state.log_history if "loss" in entry]
    return [
        Step(entry["loss"], entry["grad_norm"], seconds * _unpadded_share(batch, per_pass))
        for entry, seconds, batch in zip(logged, timer.seconds, batches, strict=True)
    ]


def _unpadded_share(batch: Batch, per_pass: int) -> float:
    starts = range(0, len(batch), per_pass)
    passes = [[len(row.ids) for rows in batch[start : start + per_pass] for row in rows] for start in starts]
    return sum(map(sum, passes)) / sum(max(lengths) * len(lengths) for lengths in passes)
