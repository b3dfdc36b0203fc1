"""Time a whole RL step, sampling and update, beside TRL's GRPOTrainer.

Both get the same prompts, sample at temperature 1 up to the same length, score the samples with a reference model and
update all the weights, in bf16 where that is fast. The prompts share a system prompt and ask for long replies, so
nearly every sample runs to the limit. The first step warms up and is not counted.
"""

import asyncio
import statistics
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.speed.comparison import Comparison, MismatchError
from benchmarks.speed.trainers import StepTimer, trl_settings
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
PROMPT_TOKENS, TRL_ROWS_PER_PASS = 300, 4
Chat = tuple[Message, ...]


class Work(NamedTuple):
    model: str
    prompts: int
    """In each step."""
    group_size: int
    tokens: int
    """The most in a sample."""
    steps: int = 1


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


def run_mulligan(options: Work, renderer: Renderer, prompts: Sequence[Chat], folder: Path) -> Timing:
    settings = PolicySettings(steps=1 + options.steps, group_size=options.group_size)
    fitting = TrainSettings(learning_rate=LEARNING_RATE, batch_size=options.prompts)
    groups, elapsed = ChatGroups(prompts, Sampling(max_tokens=options.tokens)), []
    outputs = Outputs(folder / "model", folder / "state", lambda result: elapsed.append(result.seconds))
    policy = Policy(options.model)
    training = OnPolicy(policy, policy, groups, settings, fitting, concurrency=256)
    result = asyncio.run(training.train(options.model, renderer, outputs))
    tokens = statistics.mean(step["tokens_per_rollout"] for step in result.metrics[1:])
    return Timing((elapsed[-1] - elapsed[0]) / options.steps, tokens)


def run_trl(options: Work, renderer: Renderer, prompts: Sequence[Chat], folder: Path) -> Timing:
    """It computes in pure bf16 where that is fast, which is its quickest setting."""
    device, timer = default_device(), StepTimer()
    config = GRPOConfig(
        **trl_settings(str(folder)),
        max_steps=1 + options.steps,
        num_generations=options.group_size,
        per_device_train_batch_size=TRL_ROWS_PER_PASS,
        gradient_accumulation_steps=options.prompts * options.group_size // TRL_ROWS_PER_PASS,
        max_completion_length=options.tokens,
        shuffle_dataset=False,
        loss_type="grpo",
        beta=PolicySettings().kl,
        learning_rate=LEARNING_RATE,
        model_init_kwargs={"dtype": fast_dtype(device)},
        activation_checkpointing=False,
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


def grpo(options: Namespace) -> Iterator[Comparison]:
    small = options.scale < 0.5
    work = Work(options.model, max(1, round(4 * options.scale)), 4 if small else 8, 8 if small else 48)
    renderer = Renderer.load(work.model)
    prompts = chats(renderer, (1 + work.steps) * work.prompts, PROMPT_TOKENS)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (run(work, renderer, prompts, Path(folder)) for run in (run_mulligan, run_trl))
    if abs(ours.tokens / theirs.tokens - 1) > LENGTH_TOLERANCE:
        raise MismatchError(f"Mulligan's samples have {ours.tokens:.1f} tokens, and TRL's {theirs.tokens:.1f}")
    note = (
        f"{work.prompts} prompts of {len(renderer.prompt(prompts[0], ()))} tokens, each with {work.group_size} samples "
        f"of {ours.tokens:.0f}"
    )
    yield Comparison("GRPO step, sampling included", "TRL `GRPOTrainer`", "2x", ours.seconds, theirs.seconds, note)


ROWS: dict[str, Callable[[Namespace], Iterable[Comparison]]] = {"grpo": grpo}
