"""The support example, through the stages in its README, on real LangGraph and PostgreSQL, against a served model."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import mulligan
from tests.support.postgres import postgres  # noqa: F401
from tests.support.scripted import stored
from tests.support.server import calls, says, serve

pytest.importorskip("langgraph")
pytest.importorskip("langchain_openai")
EXAMPLE = Path(__file__).parents[2] / "examples" / "langgraph_support"
OWN = {"env": "support.py:Support", "agent": "support.py:agent"}


def hasty_clerk(body):
    """Refunds the customer's first order, unless it is advised to match the item."""
    said = " ".join(m["content"] for m in body["messages"] if m["role"] == "user")
    results = [m["content"] for m in body["messages"] if m["role"] == "tool"]
    if not (email := re.search(r"\w+@example.com", said)):
        return says("What is your email address?")
    if not (orders := next((json.loads(result) for result in results if result.endswith("}]")), None)):
        return calls("find_orders", email=email[0])
    if results[-1].endswith("is refunded") or "CannotRefund" in results[-1]:
        return says("That order is refunded.")
    fitting = [order for order in orders if order["item"] in said or "Match the item" not in said]
    return calls("refund", order_id=fitting[0]["id"])


def test_from_the_graph_to_diagnosis_repair_export_and_evaluation(postgres, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("runs")))
    monkeypatch.syspath_prepend(Path.cwd())  # other tests have a shop.py too
    monkeypatch.delitem(sys.modules, "shop", raising=False)
    database = postgres.create(Path("schema.sql").read_text())
    monkeypatch.setenv("DATABASE_URL", postgres.url(database))
    with serve(hasty_clerk) as server:
        assert mulligan.collect("run", **OWN, model="clerk", base_url=server.url, tasks=1).failed == 1
        mulligan.diagnose("run", env=OWN["env"])
        assert mulligan.repair("run", **OWN, method="sr", skills="skills.toml").repaired == 1
        last_request = server.requests[-1]
        suites = mulligan.evaluate("run", **OWN, tasks=1).model.suites
    assert [suites[suite].scored for suite in ("clean", "faulted", "recovery")] == [1, 1, 1]
    assert mulligan.audit("run", env=OWN["env"]).violations == []
    mulligan.export("run", format="openai", out="examples.jsonl")
    mulligan.export("run", format="episodes", out="episodes.jsonl")

    [example] = map(json.loads, Path("examples.jsonl").read_text().splitlines())
    assert [message.pop("weight") for message in example["messages"] if message["role"] == "assistant"] == [0, 0, 1, 1]
    assert example["messages"][0]["content"].startswith("You are the support agent of a shop.")
    assert example["messages"][:-1] == [m for m in last_request["messages"] if "Match the item" not in m["content"]]
    assert example["tools"] == last_request["tools"]
    failure = json.loads(Path("episodes.jsonl").read_text().splitlines()[0])
    assert (failure["diagnosis"]["cause"], failure["diagnosis"]["status"]) == ("wrong_arguments", "verified")
    del sys.modules["shop"]
    assert all(episode.agent.startswith("agent@") for episode, _ in stored("run"))
    with postgres.connect(database) as original:
        assert original.execute("SELECT DISTINCT status FROM orders").fetchall() == [("delivered",)]


def test_the_app_knows_nothing_of_mulligan_and_the_rest_is_short():
    assert "mulligan" not in (EXAMPLE / "shop.py").read_text().lower()
    assert sum(len((EXAMPLE / name).read_text().splitlines()) for name in ("support.py", "skills.toml")) < 60
