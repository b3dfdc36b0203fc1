"""The help desk example, through the stages in its README, against a served model."""

import json
import shutil
from pathlib import Path

import pytest

import mulligan
from tests.support.server import calls, says, serve

pytest.importorskip("mcp")
EXAMPLE = Path(__file__).parents[2] / "examples" / "mcp_helpdesk"
ENV = "environment.py:HelpDesk"


def hasty_clerk(body):
    """Closes the customer's first ticket, unless it is advised to compare subjects."""
    request, results = body["messages"][1]["content"], [m["content"] for m in body["messages"] if m["role"] == "tool"]
    found = next((json.loads(result) for result in results if result.endswith("}}")), None)  # a fault can spoil one
    if not found:
        return calls("find_tickets", customer=request.split()[0])
    if results[-1].endswith("is closed"):
        return says(f"I closed {results[-1].split()[0]}.")
    is_advised = "Compare each subject" in json.dumps(body)
    tickets = [id for id, ticket in found.items() if ticket["subject"] in request or not is_advised]
    return calls("set_status", ticket=tickets[0], status="closed")


@pytest.fixture(autouse=True)
def in_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("runs")))


def test_from_the_server_to_diagnosis_export_and_evaluation():
    with serve(hasty_clerk) as server:
        assert mulligan.collect("run", env=ENV, model="clerk", base_url=server.url, tasks=1).failed == 1
        mulligan.diagnose("run", env=ENV)
        assert mulligan.repair("run", env=ENV, method="sr", skills="skills.toml").repaired == 1
        mulligan.evaluate("run", env=ENV, tasks=1, suites="clean")  # each episode starts the server anew
    mulligan.export("run", format="openai", out="examples.jsonl")
    mulligan.export("run", format="episodes", out="episodes.jsonl")

    [example] = map(json.loads, Path("examples.jsonl").read_text().splitlines())
    assert [message["weight"] for message in example["messages"] if message["role"] == "assistant"] == [0, 1, 1]
    failure, _, evaluated, *_ = map(json.loads, Path("episodes.jsonl").read_text().splitlines())
    assert (failure["diagnosis"]["cause"], failure["diagnosis"]["status"]) == ("wrong_arguments", "verified")
    assert (evaluated["task_id"], evaluated["outcome"]) == ("T102", "failed")
    assert Path("desk/tickets.json").read_bytes() == (EXAMPLE / "desk/tickets.json").read_bytes()
    assert len(Path("environment.py").read_text().splitlines()) < 60


@pytest.mark.slow
def test_check_env_finds_nothing_and_the_other_suites_are_scored():
    assert mulligan.check_env(ENV, tasks=1).problems == []
    with serve(hasty_clerk) as server:
        suites = mulligan.evaluate("run", env=ENV, model="clerk", base_url=server.url, tasks=1).model.suites
    assert [suites[suite].scored for suite in ("faulted", "recovery")] == [1, 1]
