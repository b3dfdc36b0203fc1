"""Optimiser steps of 16 examples, beside TRL's `SFTTrainer` and `DPOTrainer` on the same batches.

The batches are Mulligan's default ones, and those timed are the most typical in what they share. A step on the ends
of the rows warms up. Long episodes use two random layers of the shape of `--model`, with the vocabulary cut in
proportion, so that attention, the MLP and the head keep their shares of the work.
"""

import math
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from statistics import fmean, median

import torch
from transformers import AutoConfig, LlamaConfig, LlamaForCausalLM

from benchmarks.speed import corpora
from benchmarks.speed.comparison import Comparison, MismatchError, NotRunError
from benchmarks.speed.corpora import Item
from benchmarks.speed.savings import saving
from benchmarks.speed.trainers import Batch, Step, run_mulligan, run_trl
from mulligan.core.tokens import Row
from mulligan.models.engine.loading import default_device, fast_dtype
from mulligan.models.rendering import Renderer
from mulligan.training.allocator import keeping_freed_memory
from mulligan.training.architectures import head_shape
from mulligan.training.batching import plan_batches
from mulligan.training.memory import Room
from mulligan.training.packing import trie_size

BATCH_SIZE = 16
FLAT_TOKENS = 30_000  # to time at scale 1, but always a whole step
CPU_ACTIVATION_BYTES = 6 * 2**30  # the cap for both sides; on a GPU it is half the card
TRL_TOKENS_ON_A_CPU = 2048  # in a pass: enough for efficient products, with little padding
WARM_UP_TOKENS = 48
LOSS_TOLERANCE, NORM_TOLERANCE = 0.03, 0.1
SMALL_LAYERS, SMALL_EFFORT = 2, 4
LONG_WINDOW = 65536


def demo(options: Namespace) -> Iterator[Comparison]:
    items = corpora.demo_examples(options.demo, Renderer.load(options.model))
    yield compare("SFT step on the demo's corpus", "5x", options.model, items, options.scale)


def bfcl(options: Namespace) -> Iterator[Comparison]:
    items = corpora.perturbed_bfcl(long_renderer(options.model), tasks=math.ceil(120 * options.scale))
    yield compare_small("SFT step on perturbed BFCL episodes", "5x", options, items)


def tau2(domain: str, options: Namespace) -> Iterator[Comparison]:
    target = "85% of the FLOPs saving" + (", and 2x" if domain == "telecom" else "")
    items = corpora.recorded_tau2(options.data, domain, long_renderer(options.model), max(2, round(48 * options.scale)))
    yield compare_small(f"SFT step on tau2 {domain}", target, options, items)


def unshared(options: Namespace) -> Iterator[Comparison]:
    items = corpora.unrelated(Renderer.load(options.model), max(2, round(48 * options.scale)))
    yield compare("SFT step on rows that share nothing", "1x", options.model, items, options.scale, effort=0.7)


def dpo(options: Namespace) -> Iterator[Comparison]:
    items = corpora.demo_pairs(options.demo, Renderer.load(options.model))
    yield compare("DPO step on the demo's repair pairs", "3x", options.model, items, options.scale, effort=0.7)


ROWS: dict[str, Callable[[Namespace], Iterable[Comparison]]] = {
    "sft-demo": demo,
    "sft-bfcl": bfcl,
    **{f"sft-tau2-{domain}": partial(tau2, domain) for domain in ("airline", "retail", "telecom")},
    "sft-unshared": unshared,
    "dpo": dpo,
}


def compare(work: str, target: str, model: str, items: Sequence[Item], scale: float, effort: float = 1) -> Comparison:
    """`effort` multiplies the tokens to time, for a row where they cost more or less than usual."""
    size = min(BATCH_SIZE, max(2, int(BATCH_SIZE * scale)))
    batches = typical_batches(items, size, FLAT_TOKENS * scale * effort)
    steps = [[row for rows in batch for row in rows] for batch in batches]
    lengths = [len(row.ids) for rows in steps for row in rows]
    config, device = AutoConfig.from_pretrained(model), default_device()
    cap = CPU_ACTIVATION_BYTES if device.type == "cpu" else torch.cuda.get_device_properties(device).total_memory // 2
    room = Room.of(config, fast_dtype(device), cap)

    # Recomputing activations costs a third more, and lets a pass share more.
    plain, recomputed = (saving(config, steps, tokens).flops for tokens in (room.plain, room.checkpointed))
    largest = max(lengths) * len(batches[0][0])
    checkpointing = largest > room.plain or recomputed * 3 / 4 > plain
    trl_fits = (room.checkpointed if largest > room.plain else room.plain) // largest
    trl_wants = TRL_TOKENS_ON_A_CPU / fmean(lengths) / len(batches[0][0]) if device.type == "cpu" else size
    per_pass = min((n for n in range(1, max(1, trl_fits) + 1) if size % n == 0), key=lambda n: abs(n - trl_wants))

    all_batches = [[tuple(map(_end_of, rows)) for rows in batches[0]], *batches]
    with keeping_freed_memory():
        torch.ones(int(CPU_ACTIVATION_BYTES * min(1, scale)), dtype=torch.uint8)  # a long run's heap is mapped already
        ours = run_mulligan(model, all_batches, room.checkpointed if checkpointing else room.plain, checkpointing)
        theirs = run_trl(model, all_batches, per_pass, largest > room.plain)
    check_same(ours[1:], theirs[1:])

    bound, peer = saving(config, steps), "TRL `SFTTrainer`" if len(batches[0][0]) == 1 else "TRL `DPOTrainer`"
    seconds = [fmean(step.seconds for step in side[1:]) for side in (ours, theirs)]
    note = (
        f"Sharing saves {bound.tokens:.2f}x in tokens and {bound.flops:.2f}x in FLOPs; the ratio is "
        f"{seconds[1] / seconds[0] / bound.flops:.0%} of that. "
        f"Steps: {len(batches)}. Mean row: {fmean(lengths):,.0f} tokens"
    )
    return Comparison(work, peer, target, *seconds, note)


def typical_batches(items: Sequence[Item], size: int, flat_tokens: float) -> list[Batch]:
    examples, sources = [item.rows for item in items], [item.source for item in items]
    plan = plan_batches(examples, batch_size=size, epochs=1, seed=0, sources=sources)
    if not (batches := [[examples[index] for index in batch] for batch in plan if len(batch) == size]):
        raise NotRunError(f"there are only {len(items)} examples, and a step takes {size}")
    ids = [[row.ids for rows in batch for row in rows] for batch in batches]
    flat = [sum(map(len, rows)) for rows in ids]
    shares = [trie_size(rows) / tokens for rows, tokens in zip(ids, flat, strict=True)]
    middle = median(shares)
    typical = sorted(range(len(batches)), key=lambda index: abs(shares[index] - middle))
    return [batches[index] for index in typical[: max(1, round(flat_tokens / fmean(flat)))]]


def check_same(ours: Sequence[Step], theirs: Sequence[Step]) -> None:
    """The loss checks the forward pass and the updates before it, and the gradient's norm the backward pass."""
    for a, b in zip(ours, theirs, strict=True):
        if not (
            abs(a.loss - b.loss) <= LOSS_TOLERANCE and abs(a.gradient_norm / b.gradient_norm - 1) <= NORM_TOLERANCE
        ):
            raise MismatchError(f"Mulligan computed {a}, and TRL {b}")


def long_renderer(name: str) -> Renderer:
    return Renderer(Renderer.load(name).tokenizer, LONG_WINDOW)


def compare_small(work: str, target: str, options: Namespace, items: Sequence[Item]) -> Comparison:
    real = AutoConfig.from_pretrained(options.model)
    heads, key_heads, dim = head_shape(real)
    config = LlamaConfig(
        vocab_size=min(real.vocab_size, real.vocab_size * SMALL_LAYERS // real.num_hidden_layers // 64 * 64),
        hidden_size=real.hidden_size,
        intermediate_size=real.intermediate_size,
        num_hidden_layers=SMALL_LAYERS,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        head_dim=dim,
        max_position_embeddings=LONG_WINDOW,
    )

    def folded(row: Row) -> Row:
        return Row(tuple(id_ % config.vocab_size for id_ in row.ids), row.weights)

    items = [item._replace(rows=tuple(map(folded, item.rows))) for item in items]
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        LlamaForCausalLM(config).save_pretrained(folder)
        Renderer.load(options.model).tokenizer.save_pretrained(folder)
        return compare(f"{work}, on {SMALL_LAYERS} random layers", target, folder, items, options.scale, SMALL_EFFORT)


def _end_of(row: Row) -> Row:
    ids = row.ids[-WARM_UP_TOKENS:]
    return Row(ids, (0.0,) + (1.0,) * (len(ids) - 1))
