"""The data card and provenance."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import mulligan
from mulligan.core.episode import Verdict
from mulligan.data.exports import configs
from tests.exports.runs import RECOVERY, episode, opening, read, say, write_run


def answer(id, text="zqgood", outcome="passed", **fields):
    return episode(id, [*opening(f"Task {id}"), say(text)], outcome, **fields)


def card():
    return Path("out.jsonl.card.md").read_text()


def test_weights_restore_the_pool_from_what_was_really_exported():
    easy = [answer(f"e{n}", outcome="passed" if n < 45 else "failed", family="easy") for n in range(50)]
    hard = [answer(f"h{n}", "zqgood" if n < 10 else "zqgood <image>", family="hard") for n in range(50)]
    exported = mulligan.export(write_run("run", easy + hard), format="ms-swift", out="out.jsonl", provenance=True)
    weights = {row["meta"]["family"]: row["meta"]["weight"] for row in read(exported.out)}
    assert weights["easy"] * 45 == pytest.approx(weights["hard"] * 10) == 27.5
    assert "| `easy` | 50 | 45 | 90.0% | 50.0% | 81.8% | 0.611 |" in card()
    assert "100 = 55 exported + 45 left out" in card()
    assert "| `placeholder` | 40 | Its text holds a placeholder" in card()
    assert "does not undo selection bias" in card() and "paraphrase" in card()
    assert "swift sft out.jsonl.yaml --model MODEL" in card()


def test_provenance_names_the_skill_and_never_gives_its_text():
    guided = RECOVERY.model_copy(update={"skill": "look-again", "guidance": "zqsecret", "keeps_mistake": True})
    run = write_run("run", [guided, answer("first", method="sr", parent="failure"), answer("own")])
    exported = mulligan.export(run, out="out.jsonl", provenance=True)
    metas = {row["meta"]["kind"]: row["meta"] for row in read(exported.out)}
    assert [metas[kind]["id"] for kind in ("recovery", "first_action", "success")] == ["recovery", "first", "own"]
    assert (metas["recovery"]["skill"], metas["recovery"]["branch"]) == ("look-again", 4)
    assert not any("zqsecret" in file.read_text() for file in exported.files)


def test_recorded_examples_need_asking_for_and_are_not_called_verified():
    judged = Verdict(outcome="passed", stop_reason="answered", score=1, judged=True)
    run = write_run("run", [answer("logged", recorded=True), answer("judged", verdict=judged)])
    assert mulligan.export(run, out="out.jsonl").rejections == {"not_replayed": 1}
    assert mulligan.export(run, out="out.jsonl", recorded=True).examples == 2
    assert "| scope | `recorded` | 1 |" in card() and "| verdict | `judged` | 1 |" in card()
    assert card().count("verified") == card().count("not verified") == 1


def test_names_from_a_run_stay_text():
    name = "x` | [a](b) \\| <img src=x>\n\n# Title\u2028\nmask_history: false"
    run = write_run("run", [answer("a", family=name, environment=name, model=name, method=name)], {"model": name})
    mulligan.export(run, format="llama-factory", out="out.jsonl")
    page = MarkdownIt("commonmark").enable("table").render(card())
    assert not any(tag in page for tag in ("<img", "<a ", "Title</h1>"))
    assert page.count("mask_history: false</code></td>") == 4
    settings = yaml.safe_load(Path("out.jsonl.yaml").read_text())
    assert (settings["model_name_or_path"], settings["mask_history"]) == (name, True)


@given(st.text())
def test_any_text_is_one_value_of_a_config(text):
    settings = {"model": text, "datasets": [{"path": text, "roles": []}], "data": {"files": [text]}}
    assert yaml.safe_load(configs.yaml(settings)) == settings


def test_a_name_cannot_make_omegaconf_read_the_environment():
    written = configs.omegaconf({"model": {"path": r"${oc.env:KEY} \${oc.env:KEY}"}})
    assert yaml.safe_load(written)["model"]["path"] == r"\${oc.env:KEY} \\\${oc.env:KEY}"
