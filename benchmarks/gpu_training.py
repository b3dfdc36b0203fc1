"""Train Qwen3-8B's shape with LoRA on 32,768-token examples, on one GPU, with random weights and default settings.

    python -m benchmarks.gpu_training [--tiny]

It checks a small tree against plain transformers, row by row. It then takes steps on trees of several sizes, and prints
the time, the peak memory and the compilations of each. It writes 16 GB to a temporary folder, and `--save` 33 GB more.
"""

import argparse
import random
import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch._dynamo.utils import counters
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks.speed.savings import flops
from mulligan.core.tokens import Row
from mulligan.core.train_settings import TrainSettings
from mulligan.models.engine.loading import default_device
from mulligan.training.attention import TREE_ATTENTION
from mulligan.training.block_attention import BLOCK_ATTENTION
from mulligan.training.learner import Learner
from mulligan.training.passes import pack_for
from mulligan.training.sft import sft_backward

QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
TINY = QWEN3_8B | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 8, "vocab_size": 512}
LOSS_TOLERANCE, MIN_COSINE = 0.02, 0.98
ON_GPU = torch.cuda.is_available()


def tree_rows(tokens: int, examples: int, prompt_share: float, vocabulary: int) -> list[Row]:
    """Under one prompt, two examples to a history. The last quarter of what follows the prompt is trained."""
    rng = random.Random(tokens + examples)
    own = (tokens - int(prompt_share * tokens)) // 4
    prompt, *histories = (rng.choices(range(vocabulary), k=k) for k in (tokens - 4 * own, *[3 * own] * examples))
    weights = (0.0,) * (tokens - own) + (1.0,) * own
    return [
        Row((*prompt, *histories[n // 2], *rng.choices(range(vocabulary), k=own)), weights) for n in range(examples)
    ]


def take_gradient(learner: Learner) -> torch.Tensor:
    masters = learner.optimizer.masters.values()
    gradient = torch.cat([master.grad.flatten() for master in masters])
    for master in masters:
        master.grad = None
    return gradient


def agrees_with_unshared(learner: Learner, rows: Sequence[Row]) -> bool:
    model, attention = learner.model, learner.model.config._attn_implementation
    loss, gradient = sft_backward(model, pack_for(model, rows, None)), take_gradient(learner)
    model.set_attn_implementation("sdpa")
    flat_loss = sum(sft_backward(model, pack_for(model, [row], None)) for row in rows) / len(rows)
    flat_gradient = take_gradient(learner) / len(rows)
    model.set_attn_implementation(attention)
    cosine, ratio = torch.cosine_similarity(gradient, flat_gradient, dim=0), gradient.norm() / flat_gradient.norm()
    print(f"Loss {loss:.4f}, and unshared {flat_loss:.4f}. Gradients: cosine {cosine:.4f}, ratio of norms {ratio:.3f}")
    return bool(abs(loss - flat_loss) < LOSS_TOLERANCE and cosine > MIN_COSINE and abs(ratio - 1) < 0.05)


def timed_step(learner: Learner, rows: Sequence[Row], number: int) -> int:
    """Prints a line, and gives the number of compilations."""
    model, graphs, started = learner.model, counters["stats"]["unique_graphs"], time.perf_counter()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    trees = pack_for(model, rows, learner.make_room([rows]))
    loss = sft_backward(model, trees)
    learner.optimizer.step(number)  # it waits for the device
    seconds, compiled = time.perf_counter() - started, counters["stats"]["unique_graphs"] - graphs
    packed, peak = sum(len(tree.ids) for tree in trees), torch.cuda.max_memory_allocated() / 1e9 if ON_GPU else 0
    print(
        f"{model.config._attn_implementation}: {len(rows)} x {len(rows[0].ids):,} tokens, packed to {packed:,} in "
        f"{len(trees)} passes: loss {loss:.3f}, {seconds:.2f} s, {packed / seconds:,.0f} packed tokens/s "
        f"(as a full fine-tune, {flops(model.config, trees) / seconds / 1e12:.0f} TFLOP/s), peak {peak:.1f} GB, "
        f"checkpointing {learner.checkpointing}, {compiled} compilations",
        flush=True,
    )
    return compiled


def run(folder: Path, options: argparse.Namespace) -> list[str]:
    config = Qwen3Config(**TINY if options.tiny else QWEN3_8B, max_position_embeddings=40960)
    longest, vocabulary = 512 if options.tiny else 32768, config.vocab_size
    with default_device():
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder / "base")
    started = time.perf_counter()
    learner = Learner(str(folder / "base"), TrainSettings(lora_rank=16), total_steps=8)
    print(f"Loaded and checked in {time.perf_counter() - started:.0f} s. {learner.room}")

    problems = []
    if ON_GPU and learner.model.config._attn_implementation != BLOCK_ATTENTION:
        problems.append("block-sparse attention is not in use")
    if not agrees_with_unshared(learner, tree_rows(longest // 32, 4, 0.5, vocabulary)):
        problems.append("the packed and unshared results differ")
    shapes = [(longest // 8, 16, 0.7), (longest // 8 - 37, 16, 0.7), (longest // 11, 7, 0.4)]
    shapes += [(longest, 1, 0.5), (longest, 8, 0.75)]
    if sum(timed_step(learner, tree_rows(*shape, vocabulary), n) for n, shape in enumerate(shapes, start=1)):
        problems.append("a step compiled")
    if options.save:
        learner.save(folder / "trained")
    print(f"Peak host memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
    learner.model.set_attn_implementation(TREE_ATTENTION)  # what is used if the kernel fails its check
    for number, shape in enumerate((shapes[0], shapes[-1]), start=len(shapes) + 1):
        timed_step(learner, tree_rows(*shape, vocabulary), number)
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="a shape that a CPU can run")
    parser.add_argument("--save", action="store_true", help="also write the checkpoint, to measure host memory")
    options = parser.parse_args()
    if not (ON_GPU or options.tiny):
        parser.error("there is no GPU; pass --tiny")
    print(f"{torch.cuda.get_device_name() if ON_GPU else 'CPU'}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit("; ".join(run(Path(folder), options)) or None)


if __name__ == "__main__":
    main()
