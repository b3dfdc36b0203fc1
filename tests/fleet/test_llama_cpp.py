"""A command brings each checkpoint to a real llama.cpp server."""

import shutil
import socket
import sys
import time
from pathlib import Path

import pytest
import tomli_w

import mulligan
from mulligan import Task, ToolEnvironment
from tests.support.real_servers import _is_healthy

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")]


class Password(ToolEnvironment):
    """You guard a door."""

    @classmethod
    def tasks(cls, split):
        return [Task(id=n, prompt=f"Visitor {n} knocks.") for n in (range(8) if split == "train" else range(8, 10))]

    def __init__(self, task):
        self.task = task

    def verify(self, answer):
        return answer.strip() == "Swordfish."

    def reference(self):
        return ["Swordfish."]


def test_the_server_answers_with_what_was_trained(tmp_path, monkeypatch):
    converter = pytest.importorskip("tests.support.gguf_file")
    from tests.fleet import llama_restart

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    base = converter.as_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "base")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    fitting = {"epochs": 4, "batch_size": 2, "learning_rate": 1e-3, "lora_rank": 4}
    settings = {
        **{"run": "run", "env": f"{__file__}:Password", "max_tokens": 8, "repair": [], "eval": {"suites": "clean"}},
        **{"model": "m", "base_url": f"http://127.0.0.1:{port}/v1"},
        "serve": {"via": "command", "weights": "base", "command": [sys.executable, llama_restart.__file__]},
        "warm_start": {"tasks": 6, **fitting},
        "collect": {"tasks": 2, "temperature": 0},
        "train": fitting | {"epochs": 1, "learning_rate": 1e-5},
    }
    Path("mulligan.toml").write_text(tomli_w.dumps(settings))
    with llama_restart.start(base, "m", port) as first:
        try:
            while first.poll() is None and not _is_healthy(port):
                time.sleep(0.1)
            untrained = {"env": Password, "max_tokens": 8, "suites": "clean", "base_url": settings["base_url"]}
            before = mulligan.evaluate("before", model="m", **untrained).model
            result = mulligan.run()
        finally:
            llama_restart.stop(port)
    assert before.suites["clean"].rate == 0
    assert result.rounds[0].collected.passed == 2
    assert (result.evaluation.model.lineage, result.evaluation.model.suites["clean"].rate) == ("checked", 1)
    assert len(list(tmp_path.glob("mulligan-*.gguf"))) == 2
