"""The examples that the training rows use, tokenized as `mulligan train` would."""

import json
import random
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import mulligan
from benchmarks.speed.comparison import NotRunError
from mulligan.core.episode import Episode
from mulligan.core.record import digest
from mulligan.core.tokens import Row, TokenExample
from mulligan.data.examples import load_example, select
from mulligan.data.pairs import select_pairs, turns_from
from mulligan.models.rendering import Renderer
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.commands.collect import demonstrate, train_tasks
from mulligan.pipeline.jobs import load_runner
from mulligan.pipeline.options import EnvOptions
from mulligan.pipeline.tokenizing import pair_tokens, path_tokens
from mulligan.store import Store
from mulligan.training import Source


class Item(NamedTuple):
    rows: TokenExample
    """One flat row for an episode, or two for a pair. Where a template gives an episode several, the last is kept."""
    source: Source


def demo_examples(run: Path | None, renderer: Renderer) -> list[Item]:
    with Store.open(_given(run, "--demo")) as store:
        return _examples(store, renderer)


def demo_pairs(run: Path | None, renderer: Renderer) -> list[Item]:
    with Store.open(_given(run, "--demo")) as store:
        pairs = [pair for pair in select_pairs(store, guided=True) if not isinstance(pair, str)]
    tokens = ((pair_tokens(renderer, pair), _source(pair.chosen)) for pair in pairs)
    return [Item((sides[0][-1], sides[1][-1]), source) for sides, source in tokens if not isinstance(sides, str)]


def perturbed_bfcl(renderer: Renderer, tasks: int) -> list[Item]:
    """Each of the four kinds of perturbation, on each task's reference solution."""
    with tempfile.TemporaryDirectory() as folder:
        runner = load_runner(EnvOptions(env="bfcl:base"))
        chosen = train_tasks(runner, dev_share=0)[:tasks]
        wait_for(demonstrate(Path(folder), runner, chosen))
        mulligan.repair(folder, env="bfcl:base", method="perturb")
        with Store.open(folder) as store:
            return _examples(store, renderer, "perturb")


def recorded_tau2(data: Path | None, domain: str, renderer: Renderer, episodes: int) -> list[Item]:
    """A seeded sample, passed or failed, with every assistant turn trained. Replay gives them their tools."""
    results = json.loads((_given(data, "--data") / f"gpt-4.1_{domain}.json").read_text("utf-8"))
    results["simulations"] = random.Random(0).sample(results["simulations"], min(episodes, len(results["simulations"])))
    with tempfile.TemporaryDirectory() as folder:
        file, run = Path(folder, "results.json"), Path(folder, "run")
        file.write_text(json.dumps(results), "utf-8")
        mulligan.import_episodes(run, file, env=f"tau2:{domain}")
        with Store.open(run) as store:
            with_tools = (episode for episode in store.episodes() if episode.path[0].tools)
            return _items(renderer, ((episode, turns_from(episode, 0)) for episode in with_tools))


def unrelated(renderer: Renderer, count: int) -> list[Item]:
    """Random tokens, from 100 to 1,600 in a row. The second half of each is trained."""
    rng, items = random.Random(0), []
    for number in range(count):
        half = round(50 * 2 ** rng.uniform(0, 4))
        ids = (100 + number, *rng.choices(range(100, renderer.tokenizer.vocab_size), k=2 * half - 1))
        items.append(Item((Row(ids, (0.0,) * half + (1.0,) * half),), Source(str(number), "")))
    return items


def _examples(store: Store, renderer: Renderer, *methods: str) -> list[Item]:
    examples = (load_example(store, candidate) for candidate, rejection in select(store, methods) if not rejection)
    return _items(renderer, ((example.episode, example.review.trained) for example in examples))


def _items(renderer: Renderer, episodes: Iterable[tuple[Episode, tuple[int, ...]]]) -> list[Item]:
    tokens = ((path_tokens(renderer, episode.path, trained), _source(episode)) for episode, trained in episodes)
    return [Item(rows[-1:], source) for rows, source in tokens if not isinstance(rows, str)]


def _source(episode: Episode) -> Source:
    return Source(episode.task.fingerprint, digest(episode.path[0].tools))


def _given(folder: Path | None, flag: str) -> Path:
    if folder is None:
        raise NotRunError(f"it needs {flag}")
    return folder
