"""Multi-turn, branching rollouts: the embedded engine beside the fastest of its peers, at the same precision.

The peers may have the prompt cached before the clock starts, and the engine never has. `llama-server` is taken from
PATH, and is a peer only if it was built for this processor. On a GPU the weights are random, in Qwen3-1.7B's shape.
"""

import asyncio
import shutil
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, Qwen3Config

from benchmarks.speed import samplers
from benchmarks.speed.comparison import Comparison, NotRunError
from benchmarks.speed.rollouts import Played, Rollouts, Sampler, check, random_ids, stock_notes
from mulligan.models.engine import default_device, fast_dtype, load_model

Side = Callable[[PreTrainedModel, Rollouts], AbstractContextManager[Sampler]]
OTHER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QWEN3_1_7B = {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "tie_word_embeddings": True}
QWEN3_HEADS = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
QWEN3_0_6B = QWEN3_1_7B | {"hidden_size": 1024, "intermediate_size": 3072}
PATIENCE = 1.2  # a peer is stopped once it has taken this many times as long as the fastest so far


def large(options: Namespace) -> Iterator[Comparison]:
    if default_device().type == "cuda":
        yield compare(random_qwen3(QWEN3_1_7B), round(64 * options.scale), prompt=3000, typical=48)
    else:
        yield compare(load_model(options.model), round(32 * options.scale), prompt=700, typical=24)


def small(options: Namespace) -> Iterator[Comparison]:
    model = random_qwen3(QWEN3_0_6B) if default_device().type == "cuda" else load_model(OTHER_MODEL)
    yield compare(model, round(10 * options.scale), prompt=1100, typical=14)


ROWS: dict[str, Callable[[Namespace], Iterable[Comparison]]] = {"rollouts": large, "rollouts-small": small}


def random_qwen3(shape: dict[str, int]) -> PreTrainedModel:
    torch.manual_seed(0)
    with (device := default_device()):
        return AutoModelForCausalLM.from_config(Qwen3Config(**shape, **QWEN3_HEADS), dtype=fast_dtype(device)).eval()


def compare(model: PreTrainedModel, episodes: int, prompt: int, typical: int) -> Comparison:
    on_cpu = model.device.type == "cpu"
    text = stock_notes(AutoTokenizer.from_pretrained(model.name_or_path)) if model.name_or_path else random_ids
    rollouts = Rollouts.plan(text, max(2, episodes), prompt, typical)
    peers: dict[str, Side] = {"`generate`": samplers.generate, "continuous batching": samplers.continuous_batching}
    notes = []
    if on_cpu and model.config.model_type == "llama" and shutil.which("llama-server"):
        peers = {"llama.cpp": samplers.llama_cpp} | peers
    elif on_cpu:
        notes.append("llama.cpp was not run: it needs `llama-server` on PATH, and a SmolLM2 model")

    ours, played = timed("Mulligan", samplers.engine, model, rollouts, limit=None)
    seconds: dict[str, float] = {}
    for name, side in peers.items():
        limit = PATIENCE * min(seconds.values()) if seconds else None
        try:
            seconds[name], _ = timed(name, side, model, rollouts, limit)
            notes.append(f"{name} took {seconds[name]:.1f} s")
        except TimeoutError:
            notes.append(f"{name} was stopped after {limit:.0f} s")
        except NotRunError as error:
            notes.append(f"{name} failed ({error})")
    best = min(seconds, key=seconds.__getitem__)
    work = (
        f"Branching rollouts of {model.name_or_path.rpartition('/')[2] or 'a random Qwen3'}: "
        f"{len(rollouts.episodes)} episodes, {len(played)} turns, a {prompt}-token prompt"
    )
    rate = f"{sum(len(turn.reply) for turn in played) / ours:.0f} sampled tokens a second"
    return Comparison(work, best, "3x" if on_cpu else "8x", ours, seconds[best], "; ".join([rate, *notes]))


def timed(
    name: str, side: Side, model: PreTrainedModel, rollouts: Rollouts, limit: float | None
) -> tuple[float, list[Played]]:
    with side(model, rollouts) as sampler:
        if model.device.type == "cuda":  # graphs are captured for each shape, once
            asyncio.run(rollouts.reworded(keep_prompt=side is not samplers.engine).play(sampler))
        started = time.perf_counter()
        played = asyncio.run(asyncio.wait_for(rollouts.play(sampler), limit))
        seconds = time.perf_counter() - started
    check(name, model, played)
    return seconds, played
