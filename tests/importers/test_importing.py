import json
from pathlib import Path

import pytest

import mulligan
from mulligan import MulliganError
from mulligan.core.tree import executed_calls
from mulligan.pipeline.commands.import_episodes import import_episodes
from mulligan.store import store as store_module
from mulligan.store.nodes import Tree
from tests.importers.logs import CHAT, deposit, save
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careless_teller, stored

RECORDED = Path(__file__).parents[3] / "shared" / "data"


def test_every_record_is_stored_or_counted_with_its_place(tmp_path):
    passed = {"messages": CHAT, "reward": 1, "task_id": 5, "family": "cash"}
    file = save(tmp_path, passed, {"note": 1}, passed, {"messages": CHAT}, {"messages": [{"role": "cat"}]})
    imported = import_episodes(tmp_path / "run", file)
    assert (imported.records, imported.new, imported.passed, imported.unscored) == (5, 3, 2, 1)
    assert [(skip.place, skip.reason) for skip in imported.skips] == [
        (f"{file}, line 2", "no_conversation"),
        (f"{file}, line 5", "unknown_role"),
    ]
    stats = mulligan.stats(tmp_path / "run")
    assert stats.funnel.rejections == {"not_replayed": 2, "unscored": 1}
    assert stats.outcomes_by_family["cash"].passed == 2
    assert mulligan.audit(tmp_path / "run").violations == []

    again = import_episodes(tmp_path / "run", file.rename(tmp_path / "moved.jsonl"))
    assert (again.episodes, again.new, len(stored(tmp_path / "run"))) == (3, 0, 3)


def test_tasks_that_open_alike_keep_their_own_ids(tmp_path):
    import_episodes(tmp_path / "run", save(tmp_path, *({"messages": CHAT, "task_id": id} for id in ("a", 5.0))))
    assert sorted(episode.task.id for episode, _ in stored(tmp_path / "run")) == ["5", "a"]


def test_an_import_that_was_stopped_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_EPISODES_PER_COMMIT", 2)
    file = save(tmp_path, *({"messages": deposit(n % 2)} for n in range(7)))
    put, written = Tree.put, []

    def dies_at_the_sixth(self, path):
        written.append(put(self, path))
        if len(written) == 6:
            raise KeyboardInterrupt
        return written[-1]

    monkeypatch.setattr(Tree, "put", dies_at_the_sixth)
    with pytest.raises(KeyboardInterrupt):
        import_episodes(tmp_path / "run", file)
    assert import_episodes(tmp_path / "run", file).new == 3
    import_episodes(tmp_path / "whole", file)
    assert stored(tmp_path / "run") == stored(tmp_path / "whole")


def test_a_file_that_holds_no_log_is_an_error(tmp_path):
    for files, expected in [
        ((), "no log was named"),
        ((tmp_path / "absent.json",), "there is no file"),
        ((tmp_path,), "is a folder"),
        ((save(tmp_path, name="empty.json"),), "holds no records"),
        ((save(tmp_path, {"prompt": "Hi."}),), r"line 1: it has no messages \(its keys: prompt\)"),
    ]:
        with pytest.raises(MulliganError, match=expected):
            import_episodes(tmp_path / "run", *files)


def test_a_runs_own_export_comes_back_with_its_context_and_its_held_out_tasks(tmp_path):
    first, second, model = tmp_path / "first", tmp_path / "second", Scripted(careless_teller)
    mulligan.collect(first, env=Bank, model=model, tasks=2)
    mulligan.repair(first, env=Bank, model=model, method="forward,ur")
    mulligan.evaluate(first, env=Bank, model=model, tasks=1)
    mulligan.export(first, format="episodes", out=tmp_path / "episodes.jsonl")
    assert set(import_episodes(second, tmp_path / "episodes.jsonl").formats) == {"mulligan"}

    def shown(episode):
        return [(event.kind, event.message) for event in episode.path]

    def facts(run):
        return sorted(
            str((e.task.id, e.split, e.verdict, shown(e), review.trained if review else ()))
            for e, review in stored(run)
        )

    assert any(review and review.trained for _, review in stored(first))
    assert facts(second) == facts(first)


def logged_calls(message):
    functions = [made.get("function", made) for made in message.get("tool_calls") or ()]
    return [(f["name"], json.loads(a) if isinstance(a := f["arguments"], str) else a) for f in functions]


@pytest.mark.skipif(not RECORDED.is_dir(), reason="the recorded tau-bench and tau2 results are not here")
@pytest.mark.parametrize(("benchmark", "passed", "total"), [("tau-bench", 84, 200), ("tau2-bench", 82, 140)])
def test_recorded_benchmarks_import_with_every_message_intact(tmp_path, benchmark, passed, total):
    files = sorted((RECORDED / benchmark).glob("*.json"))
    imported = import_episodes(tmp_path, *files)
    assert (imported.records, imported.new, imported.passed, imported.failed) == (total, total, passed, total - passed)

    logs = [json.loads(file.read_text("utf-8")) for file in files]
    if benchmark == "tau-bench":
        conversations = [record["traj"] for log in logs for record in log]
    else:
        conversations = [
            [{"role": "system", "content": None}, *simulation["messages"]]
            for log in logs
            for simulation in log["simulations"]
        ]
        for messages in conversations:
            if messages[-1]["role"] == "assistant":  # a solo agent's last call, which tau2 logs as words
                assert messages[-1]["content"] == "###STOP###"
                messages[-1] |= {"content": None, "tool_calls": [{"name": "done", "arguments": {}}]}
    episodes = [episode for episode, _ in stored(tmp_path)]

    def as_logged(message):
        content = "" if benchmark != "tau-bench" and message.role == "system" else message.content
        return message.role, content, [(made.name, made.arguments) for made in message.tool_calls]

    expected = [[(m["role"], m["content"] or "", logged_calls(m)) for m in messages] for messages in conversations]
    assert sorted(str([as_logged(event.message) for event in e.path]) for e in episodes) == sorted(map(str, expected))
    assert not any(episode.omission for episode in episodes)
    assert all(made.effect for episode in episodes for made in executed_calls(episode.path))
    assert mulligan.audit(tmp_path).violations == []
