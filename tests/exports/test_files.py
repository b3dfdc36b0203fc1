"""What an export does to the folder that it writes into."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import mulligan
from mulligan.core.errors import MulliganError
from mulligan.data.exports.ms_swift import MsSwift
from tests.exports.runs import BUSY, RECOVERY, episode, opening, say, write_run


@pytest.fixture
def run():
    Path("data").mkdir()
    return write_run(Path("run"), [RECOVERY, BUSY])


def contents():
    return {file: file.read_bytes() for file in Path("data").rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", ["", ".card.md", ".yaml", ".dataset/dataset_info.json"])
def test_a_file_that_the_user_changed_stops_the_export_before_anything_is_written(run, name):
    mulligan.export(run, format="llama-factory", out="data/out.jsonl", method="ur")
    Path(f"data/out.jsonl{name}").write_text("precious")
    before = contents()
    with pytest.raises(MulliganError, match=f"out.jsonl{name} exists, .* --overwrite"):
        mulligan.export(run, format="llama-factory", out="data/out.jsonl")
    assert contents() == before
    mulligan.export(run, format="llama-factory", out="data/out.jsonl", overwrite=True)
    assert b"precious" not in contents().values()


def test_exports_in_one_folder_share_no_file_and_leave_no_stale_one(run):
    first = mulligan.export(run, format="llama-factory", out="data/out.jsonl")
    second = mulligan.export(run, format="llama-factory", out="data/out.json")
    assert sorted(contents()) == sorted(first.files + second.files)
    replaced = mulligan.export(run, format="openai", out="data/out.jsonl")
    assert sorted(contents()) == sorted(replaced.files + second.files)


def test_an_interrupted_export_leaves_the_earlier_one(run, monkeypatch):
    mulligan.export(run, format="trl", out="data/out.jsonl")
    before, answers = contents(), [[{"messages": []}]]

    def interrupted(self, chat):
        if not answers:
            raise KeyboardInterrupt
        return answers.pop()

    monkeypatch.setattr(MsSwift, "rows", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mulligan.export(run, format="ms-swift", out="data/out.jsonl")
    assert contents() == before


@pytest.mark.parametrize(
    ("format", "out", "message"),
    [
        ("openai", "data", "not a plain file"),
        ("openai", "run/run.sqlite", "the run's own data"),
        ("episodes", "run/run.sqlite/out.jsonl", "in the place of the folder"),
        ("ms-swift", "data/out.txt", "end --out in .jsonl"),
    ],
)
def test_a_bad_destination_is_the_users_error(run, format, out, message):
    with pytest.raises(MulliganError, match=message):
        mulligan.export(run, format=format, out=out, overwrite=True)
    assert contents() == {}


def test_an_empty_export_says_why(caplog):
    run = write_run("run", [episode("lost", [*opening(), say("zqno")], "failed")])
    assert mulligan.export(run, out="out.jsonl").rows == 0
    assert "Nothing was exported" in caplog.text and "(failed 1)" in caplog.text
    assert "The export is empty" in Path("out.jsonl.card.md").read_text()


@pytest.mark.parametrize("format", ["openai", "episodes"])
def test_rows_are_not_held_in_memory(format, monkeypatch):
    monkeypatch.setattr("mulligan.store.nodes.lru_cache", lambda maxsize: lambda read: read)  # it has its own bound
    run = write_run("run", (episode(str(n), [*opening(), say(f"zqgood{n}" + "x" * 50_000)]) for n in range(200)))
    export = mulligan.export
    tracemalloc.start()
    out = export(run, format=format, out="out.jsonl", provenance=True).out
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < out.stat().st_size / 4


def test_only_tokens_need_the_local_extra():
    write_run("run", [RECOVERY], address={"model": "some/model"})
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "peft", "jinja2", "pyarrow", "yaml"]))
import mulligan
for format in ("trl", "llama-factory", "axolotl", "ms-swift", "verl"):
    print(mulligan.export("run", format=format, out="out.jsonl").examples)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["1"] * 4
    assert "needs the `local` extra" in done.stderr
