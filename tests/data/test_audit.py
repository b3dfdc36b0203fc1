"""Each guarantee is broken on purpose in a stored run, and `audit` must say so."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import mulligan
from mulligan import Fault
from mulligan.core.episode import Review, Verdict
from mulligan.store import Store
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careless_teller, stored


@pytest.fixture(scope="module")
def clean_run(tmp_path_factory):
    run, options = tmp_path_factory.mktemp("clean"), {"env": Bank, "model": Scripted(careless_teller)}
    mulligan.collect(run, tasks=2, **options)
    mulligan.repair(run, method="sr,ur,forward", **options)
    mulligan.evaluate(run, tasks=1, **options)
    return run


@pytest.fixture
def run(clean_run, tmp_path):
    return shutil.copytree(clean_run, tmp_path / "run")


def restore(run, method, review=None, **changes):
    """Store a changed copy of an episode, as a faulty writer would, so that its hashes are in order."""
    episode, original = stored(run, method=method)[0]
    changes = {name: change(episode) if callable(change) else change for name, change in changes.items()}
    with Store.open(run, "write") as store:
        store.add(episode.model_copy(update=changes), review or original)


def reworded(index, **fields):
    def change(episode):
        path = list(episode.path)
        path[index] = path[index].model_copy(update={"message": path[index].message.model_copy(update=fields)})
        return tuple(path)

    return change


def sql(run, statement, *values):
    with closing(sqlite3.connect(run / "run.sqlite")) as db, db:
        assert db.execute(statement, values).rowcount


PLANTED = {
    "edited node": ("executed", lambda run: sql(run, "UPDATE nodes SET body = replace(body, '\"ok\"', '\"fine\"')")),
    "edited task": ("executed", lambda run: sql(run, "UPDATE tasks SET body = replace(body, ':11', ':12')")),
    "result of another call": ("executed", lambda run: restore(run, "sr", path=reworded(3, tool_call_id="other"))),
    "faults dropped": ("executed", lambda run: restore(run, "collect", faults=(Fault(kind="outage", tool="x"),))),
    "failure as example": ("verified", lambda run: restore(run, "collect", Review(trained=(2, 4)))),
    "pass without the score": (
        "verified",
        lambda run: restore(run, "sr", verdict=Verdict(outcome="passed", stop_reason="answered", score=0)),
    ),
    "leaked guidance": ("no_leak", lambda run: restore(run, "sr", path=reworded(-1, content="Done, per the hint."))),
    "quoted guidance": (
        "no_leak",
        lambda run: restore(run, "sr", path=reworded(-1, content="Done, with amount exactly as the user gave it.")),
    ),
    "value known only from guidance": (
        "no_leak",
        lambda run: restore(run, "sr", guidance="Use vault V77.", path=reworded(-1, content="Done, in V77.")),
    ),
    "unreadable node": ("nothing_vanishes", lambda run: sql(run, "UPDATE nodes SET body = '{' WHERE parent IS NULL")),
    "loss on the mistake": ("mistakes_not_imitated", lambda run: restore(run, "forward", Review(trained=(2, 4, 6)))),
    "loss on an interrupted call": ("mistakes_not_imitated", lambda run: restore(run, "ur", Review(trained=(2, 5)))),
    "outage as failure": (
        "three_outcomes",
        lambda run: restore(run, "collect", verdict=Verdict(outcome="failed", stop_reason="model_error")),
    ),
    "candidate lost": ("nothing_vanishes", lambda run: sql(run, "DELETE FROM candidates WHERE method = 'collect'")),
    "episode lost": ("nothing_vanishes", lambda run: sql(run, "DELETE FROM episodes WHERE method = 'sr'")),
    "test task as example": ("held_out", lambda run: restore(run, "sr", task=Bank.tasks("test")[0])),
}


def test_a_clean_run_has_no_violation(clean_run):
    report = mulligan.audit(clean_run, env=Bank)
    assert (report.replayed, report.violations) == (6, [])


@pytest.mark.parametrize("name", PLANTED)
def test_the_log_alone_shows(run, name):
    guarantee, plant = PLANTED[name]
    plant(run)
    assert guarantee in {violation.guarantee for violation in mulligan.audit(run).violations}


def test_tasks_with_one_content_keep_their_own_ids(run):
    restore(run, "sr", task=lambda episode: episode.task.model_copy(update={"id": "renamed"}))
    assert [episode.task.id for episode, _ in stored(run)].count("renamed") == 1


def test_only_replay_shows_a_result_that_was_never_given(run):
    restore(run, "sr", path=reworded(3, content="fine"))
    assert mulligan.audit(run).violations == []
    assert [violation.guarantee for violation in mulligan.audit(run, env=Bank).violations] == ["executed"]


def test_replay_shows_a_verifier_that_passes_doing_nothing(run):
    edited = type("Bank", (Bank,), {"verify": lambda self, answer: True})
    assert {violation.guarantee for violation in mulligan.audit(run, env=edited).violations} == {"verified"}


def test_another_environment_is_an_error_and_no_violation(run):
    with pytest.raises(mulligan.MulliganError, match="cannot replay examples of Bank"):
        mulligan.audit(run, env="warehouse")


def test_opening_a_run_imports_nothing_that_it_names(run, tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    sql(run, "UPDATE episodes SET body = json_set(body, '$.environment', ?)", f"{tmp_path / 'trap.py'}:Trap")
    sql(run, "UPDATE jobs SET settings = ?", json.dumps({"environment": f"{tmp_path / 'trap.py'}:Trap"}))
    mulligan.audit(run), mulligan.stats(run), mulligan.diagnose(run), mulligan.export(run, out=tmp_path / "out")
    with pytest.raises(mulligan.MulliganError, match="no environment was named"):
        mulligan.repair(run, model=Scripted(careless_teller))
    assert not (tmp_path / "sprung").exists()
