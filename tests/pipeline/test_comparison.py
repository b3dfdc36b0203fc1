"""Whole comparisons. A tiny model is really trained, and in most tests a script then speaks for each checkpoint."""

import json
from pathlib import Path

import pytest

from mulligan import MulliganError
from mulligan.cli.display import display
from mulligan.models.lineage import read_lineage
from mulligan.models.local import LocalModel
from mulligan.pipeline.commands.compare import compare
from mulligan.pipeline.comparison.results import Comparison
from tests.support.scripted import Scripted, asked_amount, careful_teller, careless_teller

SKILLS = '[[skill]]\ntext = "Copy the amount exactly."\n'
CONFIG = """
run = "run"
env = "tests.support.bank:Bank"
model = '{model}'
{top}
[repair]
skills = "skills.toml"
attempts = 1
[train]
batch_size = 16
{train}
[eval]
tasks = 4
suites = "clean,recovery"
{rest}
"""


def teller(request):
    """Right on multiples of three, or when it is advised."""
    return careful_teller(request) if asked_amount(request) % 3 == 0 else careless_teller(request)


@pytest.fixture
def voices(monkeypatch):
    """Each model that was loaded, by its folder. `policy` chooses a script from a checkpoint's lineage."""

    class Voices(list):
        policy = staticmethod(lambda lineage: careful_teller if lineage and len(lineage.tasks) == 6 else teller)

        def calls(self):
            return sum(len(model.requests) for model in self)

    def load(name, *_):
        assert (Path(name) / "model.safetensors").exists()
        loaded.append(Scripted(loaded.policy(read_lineage(name)), name))
        return loaded[-1]

    loaded = Voices()
    monkeypatch.setattr(LocalModel, "load", load)
    return loaded


@pytest.fixture
def run_with(base, tmp_path):
    def run(rest, top="", train="epochs = 8"):
        (tmp_path / "skills.toml").write_text(SKILLS)
        (tmp_path / "c.toml").write_text(CONFIG.format(model=base, top=top, train=train, rest=rest))
        return compare(tmp_path / "c.toml")

    return run


def used(result, arm):
    return result.arms[arm].trials[0].used


def test_arms_are_kept_apart_trained_alike_and_paired(run_with, voices, capsys):
    caps = "[compare]\nsampled_tokens = 500\ntrained_tokens = 300\n"
    result = run_with(
        caps + "[compare.arms.sr]\nseeds = 2\n[compare.arms.kr]\n[compare.arms.perturb]", top="max_tokens = 30"
    )

    # SR and KR find the very same four examples, and neither loses them to the other.
    assert used(result, "sr").own == used(result, "kr").own
    assert (used(result, "kr").own.examples, used(result, "kr").sampled_tokens) == (4, 40)
    assert (used(result, "perturb").sampled_tokens, used(result, "perturb").own.examples > 0) == (0, True)
    assert len(read_lineage(result.arms["successes"].trials[0].checkpoint).tasks) == 2
    for arm in ("successes", "sr", "kr", "perturb"):
        assert 200 < used(result, arm).trained_tokens <= 300
        assert (used(result, arm).shared_examples, used(result, arm).trained_less) == (2, False)

    clean = result.arms["sr"].suites["clean"]
    assert (clean.by_seed, clean.over_start.pairs, clean.over_successes.difference) == ({0: 1, 1: 1}, 4, 0.5)
    assert any("Copy the amount" in request.history[0].content for model in voices for request in model.requests)
    assert Comparison.model_validate_json(result.file.read_text()) == result

    display(result)
    shown = capsys.readouterr().out
    assert "- perturb has" in shown and "- sr has" not in shown  # turns that are too long to sample
    assert "- retries has no examples (rejected: failed" in shown
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in shown.splitlines() if line.startswith("|")]
    assert rows[0] == ["arm", "clean", "recovery", "all"]
    assert ["sr", "100%, 100%"] in [row[:2] for row in rows]
    assert ["retries", "not trained"] in [[row[0], row[-3]] for row in rows]


def test_dropped_checkpoints_are_not_trained_again_until_they_are_needed(run_with, voices, tmp_path):
    table = "[compare]\nkeep_checkpoints = false\ntrained_tokens = 250\n[compare.arms.sr]\n"
    first = run_with(table, train="epochs = 1")
    assert first.arms["sr"].trials[0].checkpoint is None
    assert not list(tmp_path.rglob("*.safetensors"))
    assert (used(first, "successes").trained_less, used(first, "successes").passes) == (True, 1)

    def trainings():
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("mulligan.json")}

    calls, trained = voices.calls(), trainings()
    assert run_with(table, train="epochs = 1") == first
    assert (voices.calls(), trainings()) == (calls, trained)

    more = run_with(table + "[compare.arms.forward]", train="epochs = 1")
    assert more.arms["sr"] == first.arms["sr"]
    assert len(trainings().items() - trained.items()) == 1

    warmer = run_with("temperature = 0.5\n" + table, train="epochs = 1")
    assert warmer.arms["sr"].suites["clean"].rate.scored == 4
    assert len(trainings().items() & trained.items()) == 0


def test_the_cap_cuts_an_arms_own_examples_and_never_the_shared_ones(run_with, voices):
    result = run_with("[compare]\ntrained_tokens = 130\n[compare.arms.sr]")
    sr = used(result, "sr")
    assert (sr.shared_examples, sr.trained_less) == (2, False)
    assert sr.own.examples + sr.own.rejections["over_the_cap"] == sr.own.candidates == 4
    assert sr.trained_tokens <= 130
    with pytest.raises(MulliganError, match="leaves none for repairs"):
        run_with("[compare]\ntrained_tokens = 20\n[compare.arms.sr]")


def test_a_warm_start_levels_off_on_dev_and_its_best_stint_starts_every_arm(run_with, voices, tmp_path):
    def by_stint(lineage):
        is_second = read_lineage(lineage.base) and not read_lineage(read_lineage(lineage.base).base)
        return careful_teller if is_second else careless_teller

    voices.policy = by_stint
    tables = (
        'split = "dev"\n[warm_start]\ntasks = 2\nepochs = 1\n[compare]\nkeep_checkpoints = false\n'
        "trained_tokens = 200\nlevel_off.patience = 1\narms = {}"
    )
    result = run_with(tables, top="dev_share = 0.4", train="epochs = 1\nrehearse = 1")
    assert [(stint.dev.rate, stint.chosen) for stint in result.stints] == [(0, False), (1, True), (0, False)]
    assert (result.levelled_off, result.file.name) == (True, "comparison-dev.json")
    assert [file.parent for file in tmp_path.rglob("*.safetensors")] == [Path(result.model)]
    assert run_with(tables, top="dev_share = 0.4", train="epochs = 1\nrehearse = 1") == result


def test_with_the_real_engine_an_arm_without_examples_stops_nothing(run_with, tmp_path):
    tables = "[warm_start]\ntasks = 2\nepochs = 1\n[compare]\ntrained_tokens = 70\n[compare.arms.resft]"
    result = run_with(tables, top="max_tokens = 2\nmax_turns = 1", train="rehearse = 1")
    assert [name for name, arm in result.arms.items() if arm.suites] == ["start", "successes", "prompt"]
    assert 0 < used(result, "resft").sampled_tokens <= result.sampled_cap == 2 * 6 * 2
    assert json.loads(result.file.read_text())["arms"]["successes"]["suites"]["clean"]["over_start"]["pairs"] == 4


def test_an_unknown_method_is_found_before_anything_runs(run_with, tmp_path):
    with pytest.raises(MulliganError, match="there is no method resf"):
        run_with("[compare.arms.resf]")
    assert not (tmp_path / "run").exists()
