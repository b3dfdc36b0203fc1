"""Mulligan's engine and its peers, each as a `Sampler` with its fastest settings."""

import asyncio
import copy
import json
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig, PreTrainedModel

from benchmarks.speed.comparison import NotRunError
from benchmarks.speed.rollouts import Rollouts, Sampler
from mulligan.core.model import Sampling
from mulligan.models.engine import Engine

CACHE_BYTES = 4 * 2**30
GREEDY = {"do_sample": False, "repetition_penalty": 1.0, "pad_token_id": 0}
PAGE_TOKENS = 32
BATCHING_ON_A_CPU = {"max_batch_tokens": 128, "auto_switch_to_flash": False}
LLAMA_OPTIONS = ["--flash-attn", "off", "--cache-ram", 0]


@contextmanager
def engine(model: PreTrainedModel, rollouts: Rollouts) -> Iterator[Sampler]:
    async def sample(history: list[int], count: int, lane: int) -> Sequence[int]:
        sampling = Sampling(temperature=0, max_tokens=count)
        return (await running.generate(history, sampling=sampling, seed=0, stop_ids=())).sampled_ids

    with closing(Engine(model, cache_bytes=CACHE_BYTES)) as running:
        yield sample


@contextmanager
def generate(model: PreTrainedModel, rollouts: Rollouts) -> Iterator[Sampler]:
    """One call serves every waiting request. The prompt's cache is computed beforehand, and copied to each row."""
    waiting: list[tuple[list[int], int, asyncio.Future[list[int]]]] = []
    prompt = rollouts.prompt
    with torch.inference_mode():
        prompt_cache = model(torch.tensor([prompt], device=model.device), logits_to_keep=1).past_key_values

    @torch.inference_mode()
    def serve() -> None:
        width = max(len(history) for history, _, _ in waiting)
        rows = [prompt + [-1] * (width - len(history)) + history[len(prompt) :] for history, _, _ in waiting]
        ids, cache = torch.tensor(rows, device=model.device), copy.deepcopy(prompt_cache)
        cache.batch_repeat_interleave(len(rows))
        output = model.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            past_key_values=cache,  # the name that every supported version of transformers takes
            max_new_tokens=max(count for _, count, _ in waiting),
            eos_token_id=None,
            **GREEDY,
        )
        for (_, count, reply), sampled in zip(waiting, output[:, width:].tolist(), strict=True):
            reply.set_result(sampled[:count])
        waiting.clear()

    async def sample(history: list[int], count: int, lane: int) -> Sequence[int]:
        waiting.append((history, count, reply := asyncio.get_running_loop().create_future()))
        await asyncio.sleep(0.001)  # lets the other lanes ask
        if not reply.done():
            serve()
        return reply.result()

    yield sample


@contextmanager
def continuous_batching(model: PreTrainedModel, rollouts: Rollouts) -> Iterator[Sampler]:
    """Without flash attention each query is scored against the keys of every request, so short passes are best."""
    on_a_cpu = BATCHING_ON_A_CPU if model.device.type == "cpu" else {}
    pages = rollouts.lanes * -(-rollouts.longest // PAGE_TOKENS)
    settings = ContinuousBatchingConfig(page_size=PAGE_TOKENS, num_blocks=pages, **on_a_cpu)

    async def sample(history: list[int], count: int, lane: int) -> Sequence[int]:
        name, results = uuid.uuid4().hex, asyncio.Queue[Any]()
        manager.register_result_handler(name, results.put_nowait)
        manager.add_request(history, name, max_new_tokens=count, eos_token_id=-1)
        if (result := await results.get()).error:
            raise NotRunError(result.error)
        return result.generated_tokens

    manager = model.init_continuous_batching(GenerationConfig(**GREEDY), continuous_batching_config=settings)
    manager.warmup()
    manager.start()
    try:
        asyncio.run(sample([*rollouts.prompt, 0], 1, 0))  # requests that arrive together would each compute the prompt
        yield sample
    finally:
        manager.output_router.result_handlers.clear()  # their event loop has ended
        manager.stop(block=True, hard_stop=True)
        manager.destroy()


@contextmanager
def llama_cpp(model: PreTrainedModel, rollouts: Rollouts) -> Iterator[Sampler]:
    """A lane is a slot, and each slot holds the prompt beforehand."""
    from tests.support.gguf_file import as_checkpoint, write_gguf  # needs the dev extra
    from tests.support.real_servers import llama_server

    def post(path: str, **body: object) -> Any:
        request = Request(url.removesuffix("/v1") + path, json.dumps(body).encode())
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)

    def complete(history: list[int], count: int, lane: int) -> Sequence[int]:
        greedy = {"samplers": ["top_k"], "top_k": 1, "ignore_eos": True, "return_tokens": True}
        return post("/completion", prompt=history, n_predict=count, id_slot=lane, **greedy)["tokens"]

    async def sample(history: list[int], count: int, lane: int) -> Sequence[int]:
        return await asyncio.wrap_future(threads.submit(complete, history, count, lane))

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(rollouts.lanes) as threads:
        checkpoint = as_checkpoint(model.name_or_path, Path(folder, "checkpoint"))
        file = write_gguf(checkpoint, Path(folder, "model.gguf"), bf16=model.dtype == torch.bfloat16)
        sizes = {"context": rollouts.longest + 1, "slots": rollouts.lanes, "threads": torch.get_num_threads()}
        with llama_server(file, **sizes, options=[*LLAMA_OPTIONS, "--slot-save-path", folder]) as url:
            complete(rollouts.prompt, 1, 0)
            post("/slots/0?action=save", filename="prompt")
            for lane in range(1, rollouts.lanes):
                post(f"/slots/{lane}?action=restore", filename="prompt")
            yield sample
