"""Time a whole RL step, sampling and update, beside TRL's GRPOTrainer.

    python -m benchmarks.on_policy_speed [--prompts 4] [--group-size 8] [--prompt-tokens 300] [--tokens 48]

Both get the same prompts, sample at temperature 1 up to the same length, score the samples with a reference model and
update all the weights, in bf16 where that is fast. The prompts share a system prompt and ask for long replies, so
nearly every sample runs to the limit. The first step warms up and is not counted.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.training import StepTimer
from mulligan import Task
from mulligan.core.messages import Message
from mulligan.core.model import Request, Sampling
from mulligan.core.policy_settings import PolicySettings
from mulligan.core.record import derive_seed
from mulligan.core.train_settings import TrainSettings
from mulligan.methods.on_policy.loop import OnPolicy
from mulligan.methods.on_policy.places import Place
from mulligan.methods.on_policy.recording import Policy, Recorder
from mulligan.models.engine.loading import default_device, fast_dtype, load_model
from mulligan.models.rendering import Renderer
from mulligan.training import Outputs, Rollout
from mulligan.training.allocator import keeping_freed_memory

LEARNING_RATE = 1e-6
LENGTH_TOLERANCE = 0.1
Chat = tuple[Message, ...]


class Timing(NamedTuple):
    seconds: float
    tokens: float
    """In a sample, on average."""


def reward(text: str) -> float:
    """Cheap, and different for nearly every sample, so that no advantage is zero."""
    return text.count("e") / max(1, len(text))


def chats(renderer: Renderer, count: int, prompt_tokens: int) -> list[Chat]:
    rules = " ".join(f"Rule {number}: aisle {7 * number} is counted on day {number % 5}." for number in range(9999))
    system = renderer.decode(renderer.tokenizer.encode(rules[: 8 * prompt_tokens])[: max(1, prompt_tokens - 32)])
    asks = (f"Write a very long story about warehouse robot number {number}." for number in range(count))
    return [(Message(role="system", content=system), Message(role="user", content=ask)) for ask in asks]


@dataclass(frozen=True)
class ChatGroups:
    chats: Sequence[Chat]
    sampling: Sampling

    def task(self, place: Place) -> Task:
        return Task(id=str(place.number), prompt=place.pick(self.chats)[-1].content)

    async def sample(self, place: Place, member: int, policy: Recorder) -> Rollout | str:
        request = Request(place.pick(self.chats), (), self.sampling, derive_seed(place.number, member))
        return policy.rollout(reward((await policy.complete(request)).message.content))


def run_mulligan(options: argparse.Namespace, renderer: Renderer, prompts: Sequence[Chat], folder: Path) -> Timing:
    settings = PolicySettings(steps=1 + options.steps, group_size=options.group_size)
    fitting = TrainSettings(learning_rate=LEARNING_RATE, batch_size=options.prompts)
    groups, elapsed = ChatGroups(prompts, Sampling(max_tokens=options.tokens)), []
    outputs = Outputs(folder / "model", folder / "state", lambda result: elapsed.append(result.seconds))
    policy = Policy(options.model)
    training = OnPolicy(policy, policy, groups, settings, fitting, concurrency=256)
    result = asyncio.run(training.train(options.model, renderer, outputs))
    tokens = statistics.mean(step["tokens_per_rollout"] for step in result.metrics[1:])
    return Timing((elapsed[-1] - elapsed[0]) / options.steps, tokens)


def run_trl(options: argparse.Namespace, renderer: Renderer, prompts: Sequence[Chat], folder: Path) -> Timing:
    """It computes in pure bf16 where that is fast, which is its quickest setting."""
    device, timer = default_device(), StepTimer()
    config = GRPOConfig(
        output_dir=str(folder),
        max_steps=1 + options.steps,
        num_generations=options.group_size,
        per_device_train_batch_size=options.trl_rows_per_pass,
        gradient_accumulation_steps=options.prompts * options.group_size // options.trl_rows_per_pass,
        max_completion_length=options.tokens,
        shuffle_dataset=False,
        loss_type="grpo",
        beta=PolicySettings().kl,
        learning_rate=LEARNING_RATE,
        optim="adamw_torch_fused",
        model_init_kwargs={"dtype": fast_dtype(device)},
        bf16=fast_dtype(device) == torch.bfloat16,
        use_cpu=device.type == "cpu",
        activation_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        load_model(options.model),
        lambda completions, **_: [reward(text) for text in completions],
        config,
        train_dataset=Dataset.from_dict({"prompt": [renderer.decode(renderer.prompt(chat, ())) for chat in prompts]}),
        processing_class=renderer.tokenizer,
        callbacks=[timer],
    )
    trainer.remove_callback(PrinterCallback)
    with keeping_freed_memory():
        trainer.train()
    lengths = [entry["completions/mean_length"] for entry in trainer.state.log_history if "loss" in entry]
    return Timing(statistics.mean(timer.seconds[1:]), statistics.mean(lengths[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=4, help="in each step")
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--prompt-tokens", type=int, default=300)
    parser.add_argument("--tokens", type=int, default=48, help="the most in a sample")
    parser.add_argument("--steps", type=int, default=1, help="timed steps, after one to warm up")
    parser.add_argument("--trl-rows-per-pass", type=int, default=4, help="TRL's micro-batch size")
    options = parser.parse_args()

    renderer = Renderer.load(options.model)
    prompts = chats(renderer, (1 + options.steps) * options.prompts, options.prompt_tokens)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (run(options, renderer, prompts, Path(folder)) for run in (run_mulligan, run_trl))
    print(f"{options.model} on {default_device()}, {fast_dtype(default_device())}, {torch.get_num_threads()} threads")
    print(
        f"{options.prompts} prompts of {len(renderer.prompt(prompts[0], ()))} tokens, {options.group_size} samples each"
    )
    for name, timing in (("TRL GRPOTrainer", theirs), ("Mulligan", ours)):
        print(f"{name:<16}{timing.seconds:7.2f} s a step, {timing.tokens:.1f} tokens a sample")
    print(f"Speed-up: {theirs.seconds / ours.seconds:.1f}x")
    if abs(ours.tokens / theirs.tokens - 1) > LENGTH_TOLERANCE:
        sys.exit("The two sides' samples differ too much in length to compare.")


if __name__ == "__main__":
    main()
