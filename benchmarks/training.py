"""Time one optimiser step on recovery-shaped data, beside TRL's SFTTrainer on the same batches.

    python -m benchmarks.training [--examples 16] [--tokens 800]

Both fine-tune all the weights with fused AdamW and fp32 master weights, in bf16 where it is fast, without activation
checkpointing. The rows are equally long, so TRL pays for no padding, and it runs under Mulligan's allocator settings
too. The first step warms up and is not counted. Its loss checks the forward pass, and the later ones the update.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from datasets import Dataset  # type: ignore[import-untyped]
from transformers import AutoTokenizer, PreTrainedTokenizerBase, PrinterCallback, TrainerCallback
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from mulligan.core.tokens import Row
from mulligan.core.train_settings import TrainSettings
from mulligan.models.engine.loading import default_device, fast_dtype, load_model
from mulligan.training.allocator import keeping_freed_memory
from mulligan.training.learner import Learner
from mulligan.training.logprobs import pack_for
from mulligan.training.packing import pack
from mulligan.training.sft import sft_backward

SETTINGS = TrainSettings(learning_rate=2e-5, schedule="constant", warmup=0, weight_decay=0)
EXAMPLES_PER_HISTORY = 4
PROMPT_SHARE, HISTORY_SHARE = 0.7, 0.21  # of a row; the rest is its own repair, which is trained
LOSS_TOLERANCE = 0.02

Batch = Sequence[Row]


class Step(NamedTuple):
    loss: float
    seconds: float


def recovery_batches(tokenizer: PreTrainedTokenizerBase, steps: int, examples: int, tokens: int) -> list[Batch]:
    """One tool prompt, then a failed history shared by four examples, then each one's repair."""
    rng = random.Random(0)

    def text(line: str, length: int) -> tuple[int, ...]:
        ids: list[int] = []
        while len(ids) < length:
            verb, noun = rng.choice(["get", "find", "cancel", "update"]), rng.choice(["order", "stock", "user", "cart"])
            ids += tokenizer.encode(line.format(verb=verb, noun=noun, id=rng.randrange(1000)), add_special_tokens=False)
        return tuple(ids[:length])

    prompt = text("{verb}_{noun}(id: int): {verb} the {noun} with this id.\n", round(PROMPT_SHARE * tokens))
    batches: list[Batch] = []
    for _ in range(steps):
        rows = []
        for index in range(examples):
            if index % EXAMPLES_PER_HISTORY == 0:
                history = text("{verb}_{noun}(id={id})\nError: unknown {noun}\n", round(HISTORY_SHARE * tokens))
            context = prompt + history
            repair = text("{id} may be the right {noun}.\n{verb}_{noun}(id={id})\n", tokens - len(context))
            rows.append(Row(context + repair, (0.0,) * len(context) + (1.0,) * len(repair)))
        batches.append(rows)
    return batches


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def run_mulligan(model_name: str, batches: Sequence[Batch]) -> list[Step]:
    learner = Learner(model_name, SETTINGS, total_steps=len(batches))
    steps = []
    for number, rows in enumerate(batches, start=1):
        started = now()
        loss = sft_backward(learner.model, pack_for(learner.model, rows, SETTINGS.tokens_per_pass))
        learner.optimizer.step(number)
        steps.append(Step(loss, now() - started))
    return steps


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(now() - self._started)


def run_trl(model_name: str, batches: Sequence[Batch], rows_per_pass: int) -> list[Step]:
    rows = [row for batch in batches for row in batch]
    labels = [[token if weight else -100 for token, weight in zip(row.ids, row.weights, strict=True)] for row in rows]
    device, timer = default_device(), StepTimer()
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            output_dir=folder,
            num_train_epochs=1,
            per_device_train_batch_size=rows_per_pass,
            gradient_accumulation_steps=len(batches[0]) // rows_per_pass,
            train_sampling_strategy="sequential",
            learning_rate=SETTINGS.peak_learning_rate,
            lr_scheduler_type="constant",
            optim="adamw_torch_fused",
            bf16=fast_dtype(device) == torch.bfloat16,
            use_cpu=device.type == "cpu",
            activation_checkpointing=False,
            max_length=None,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            load_model(model_name, dtype=torch.float32),
            config,
            train_dataset=Dataset.from_dict({"input_ids": [row.ids for row in rows], "labels": labels}),
            processing_class=AutoTokenizer.from_pretrained(model_name),
            callbacks=[timer],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return [Step(*step) for step in zip(losses, timer.seconds, strict=True)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--examples", type=int, default=16, help="in each step")
    parser.add_argument("--tokens", type=int, default=800, help="in each example")
    parser.add_argument("--steps", type=int, default=1, help="timed steps, after one to warm up")
    parser.add_argument("--trl-rows-per-pass", type=int, default=2, help="TRL's micro-batch size")
    options = parser.parse_args()
    if min(options.examples, options.steps, options.trl_rows_per_pass) < 1 or options.tokens < 16:
        parser.error("sizes must be positive, and --tokens at least 16")
    if options.examples % options.trl_rows_per_pass:
        parser.error("--examples must be a multiple of --trl-rows-per-pass")
    return options


def main() -> None:
    options = parse_options()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    batches = recovery_batches(tokenizer, 1 + options.steps, options.examples, options.tokens)
    with keeping_freed_memory():
        ours = run_mulligan(options.model, batches)
        theirs = run_trl(options.model, batches, options.trl_rows_per_pass)

    flat = options.examples * options.tokens
    unique = statistics.mean(len(pack(rows, tokens_per_pass=flat)[0].ids) for rows in batches[1:])
    print(f"{options.model} on {default_device()}, {fast_dtype(default_device())}, {torch.get_num_threads()} threads")
    print(f"{flat:,} flat and {unique:,.0f} unique tokens a step: {flat / unique:.1f} flat tokens per unique token")
    seconds = [statistics.mean(step.seconds for step in steps[1:]) for steps in (theirs, ours)]
    for name, steps, mean in zip(("TRL SFTTrainer", "Mulligan"), (theirs, ours), seconds, strict=True):
        losses = " ".join(f"{step.loss:.4f}" for step in steps)
        print(f"{name:<15}{mean:7.2f} s a step {unique / mean:7,.0f} unique tokens/s   losses {losses}")
    print(f"Speed-up: {seconds[0] / seconds[1]:.1f}x")
    if not all(abs(a.loss - b.loss) <= LOSS_TOLERANCE for a, b in zip(ours, theirs, strict=True)):
        sys.exit(f"The losses differ by more than {LOSS_TOLERANCE}.")


if __name__ == "__main__":
    main()
