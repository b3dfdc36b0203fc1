"""Multi-turn sampling: the embedded engine beside batched `generate` from transformers.

Both sample greedily, with no stop token, so they do the same amount of work. `generate` gets the same weights and
dtype, fused attention, its cache within a turn, and full batches with no padding. It is given the engine's histories,
so that one near-tie broken differently does not make all later turns differ.
"""

import argparse
import asyncio
import random
import sys
import time
from collections.abc import Sequence

import torch
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from mulligan.core.model import Sampling, TokenTrace
from mulligan.models.engine import Engine, load_model

REQUIRED_SPEEDUP = 5
RESULT_TOKENS = 24
# Mean and worst difference in a log-probability that rounding can explain.
TOLERANCES = {torch.bfloat16: (0.06, 0.6), torch.float32: (1e-4, 1e-2)}


def stock_notes(tokenizer: PreTrainedTokenizerBase, length: int, seed: str) -> list[int]:
    rng = random.Random(seed)
    items = ["bolts", "lamps", "cables", "hinges", "valves", "filters", "brushes"]
    notes = (f"Shelf {rng.randrange(999)} holds {rng.randrange(99)} {rng.choice(items)}." for _ in range(length // 4))
    return list(tokenizer.encode(" ".join(notes), add_special_tokens=False)[:length])


async def run_engine(
    model: PreTrainedModel, prompt: list[int], results: Sequence[Sequence[list[int]]], new_tokens: int
) -> list[list[TokenTrace]]:
    engine, sampling = Engine(model), Sampling(temperature=0, max_tokens=new_tokens)

    async def episode(own_results: Sequence[list[int]]) -> list[TokenTrace]:
        history, traces = list(prompt), []
        for result in own_results:
            history += result
            traces.append(await engine.generate(history, sampling=sampling, seed=0, stop_ids=()))
            history += traces[-1].sampled_ids
        return traces

    try:
        return await asyncio.gather(*map(episode, results))
    finally:
        engine.close()


def run_generate(model: PreTrainedModel, traces: Sequence[TokenTrace]) -> tuple[float, list[float], int]:
    """Seconds taken, the gaps between the two sides' log-probabilities, and how many replies were identical."""
    ids = torch.tensor([trace.prompt_ids for trace in traces], device=model.device)
    started = time.perf_counter()
    with torch.inference_mode():
        output = model.generate(  # type: ignore[operator]
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=len(traces[0].sampled_ids),
            eos_token_id=None,
            repetition_penalty=1.0,
            output_logits=True,
            return_dict_in_generate=True,
        )
    replies = output.sequences[:, ids.shape[1] :].tolist()
    seconds = time.perf_counter() - started

    gaps = []
    for row, (trace, reply) in enumerate(zip(traces, replies, strict=True)):
        for step, (token, logprob) in enumerate(zip(trace.sampled_ids, trace.logprobs, strict=True)):
            gaps.append(abs(output.logits[step][row].log_softmax(-1)[token].item() - logprob))
            if token != reply[step]:  # from here on, the two sides read different text
                break
    return seconds, gaps, sum(list(trace.sampled_ids) == reply for trace, reply in zip(traces, replies, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, default=32)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--prompt-tokens", type=int, default=700)
    parser.add_argument("--new-tokens", type=int, default=24, help="sampled in each turn")
    parser.add_argument("--generate-batch", type=int, default=32, help="episodes in each call to `generate`")
    options = parser.parse_args()

    model, tokenizer = load_model(options.model), AutoTokenizer.from_pretrained(options.model)
    prompt = stock_notes(tokenizer, options.prompt_tokens, "prompt")
    results = [
        [stock_notes(tokenizer, RESULT_TOKENS, f"{episode} {turn}") for turn in range(options.turns)]
        for episode in range(options.episodes)
    ]
    run_generate(model, asyncio.run(run_engine(model, prompt[:32], [results[0][:1]], 2))[0])  # warms up both sides

    started = time.perf_counter()
    episodes = asyncio.run(run_engine(model, prompt, results, options.new_tokens))
    engine_seconds = time.perf_counter() - started
    batches = [
        run_generate(model, turn[start : start + options.generate_batch])
        for turn in zip(*episodes, strict=True)
        for start in range(0, options.episodes, options.generate_batch)
    ]
    generate_seconds = sum(seconds for seconds, _, _ in batches)
    gaps = [gap for _, batch_gaps, _ in batches for gap in batch_gaps]
    identical, replies = sum(count for _, _, count in batches), options.episodes * options.turns
    mean_gap, speedup = sum(gaps) / len(gaps), generate_seconds / engine_seconds

    print(f"{options.model}, {model.dtype}, {model.device}, {torch.get_num_threads()} threads")
    print(f"{options.episodes} episodes of {options.turns} turns under a {len(prompt)}-token prompt")
    for name, seconds in [("transformers generate", generate_seconds), ("mulligan engine", engine_seconds)]:
        print(f"{name:<22}{seconds:8.1f} s{replies * options.new_tokens / seconds:8.0f} sampled tokens/s")
    print(f"identical replies: {identical} of {replies}")
    print(f"log-probability gap over {len(gaps)} tokens: mean {mean_gap:.2g}, worst {max(gaps):.2g}")
    print(f"speed-up: {speedup:.1f}x")
    mean_allowed, worst_allowed = TOLERANCES[model.dtype]
    if mean_gap > mean_allowed or max(gaps) > worst_allowed:
        sys.exit("The two sides differ by more than rounding explains.")
    if speedup < REQUIRED_SPEEDUP:
        sys.exit(f"The speed-up is below the required {REQUIRED_SPEEDUP}x.")


if __name__ == "__main__":
    main()
