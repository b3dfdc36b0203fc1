import json

import pytest

pytest.importorskip("tau2")

import mulligan
from mulligan import call
from tests.importers.test_importing import RECORDED
from tests.support.scripted import Scripted, play, runner_of, stored

pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="the recorded tau2 results are not here")
FILES = {"airline": "airline", "retail": "retail", "telecom": "telecom", "telecom-solo": "telecom_no-user"}


def recorded(domain, each=None):
    """With `each`, only so many failures and so many passes."""
    results = json.loads((RECORDED / "tau2-bench" / f"gpt-4.1_{FILES[domain]}.json").read_text("utf-8"))
    by_reward = [[s for s in results["simulations"] if s["reward_info"]["reward"] == reward] for reward in (0, 1)]
    return results | {"simulations": [simulation for alike in by_reward for simulation in alike[:each]]}


def imported(folder, results, domain):
    (folder / "results.json").write_text(json.dumps(results))
    return mulligan.import_episodes(folder / "run", folder / "results.json", env=f"tau2:{domain}")


@pytest.mark.parametrize("each", [1, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("domain", FILES)
def test_recorded_episodes_are_reproduced_and_a_failure_branches_at_any_turn(tmp_path, domain, each):
    results = recorded(domain, each)
    assert imported(tmp_path, results, domain).replay == {"reproduced": len(results["simulations"])}
    (tmp_path / "results.json").unlink()

    runner, episodes = runner_of(f"tau2:{domain}"), [episode for episode, _ in stored(tmp_path / "run")]
    rewards = {simulation["task_id"]: simulation["reward_info"]["reward"] for simulation in results["simulations"]}
    assert {episode.task.id: episode.verdict.score for episode in episodes} == rewards
    assert {episode.task.fingerprint for episode in episodes} <= runner.factory.held_out(0)
    assert {episode.split for episode in episodes} == {"test"}
    agent = Scripted(lambda request: call("done") if domain == "telecom-solo" else "Goodbye.")
    user = Scripted(lambda request: "###STOP###")
    for failure in (episode for episode in episodes if not episode.passed):
        for index, event in enumerate(failure.path):
            if event.kind != "prompt" and event.author in ("policy", "user"):
                branch = play(runner, agent, user=user, task=failure.task, history=failure.path[:index])
                assert (branch.path[:index], branch.verdict.error) == (failure.path[:index], "")


def test_an_episode_is_graded_by_the_task_in_its_own_file_and_stays_held_out(tmp_path):
    results = recorded("telecom", 1)
    failure = results["simulations"][0]
    next(task for task in results["tasks"] if task["id"] == failure["task_id"])["evaluation_criteria"] = None
    assert imported(tmp_path, results, "telecom").replay == {"reproduced": 1, "verdict_differs": 1}

    failure["reward_info"]["reward"] = 1
    assert imported(tmp_path, results, "telecom").replay == {"reproduced": 2, "verdict_differs": 1}
    assert {episode.split for episode, _ in stored(tmp_path / "run")} == {"test"}
    (regraded,) = (e for e, _ in stored(tmp_path / "run") if e.task.id == failure["task_id"] and e.passed)
    assert play(runner_of("tau2:telecom"), task=regraded.task, history=regraded.path).passed


@pytest.mark.parametrize(("domain", "other"), [("airline", "retail"), ("telecom", "telecom-solo")])
def test_a_log_is_not_taken_for_another_domains_task_of_the_same_id(tmp_path, domain, other):
    assert imported(tmp_path, recorded(domain, 1), other).replay == {"unknown_task": 2}


def test_a_task_that_tau2_cannot_read_costs_only_its_own_episode(tmp_path):
    results = recorded("retail", 1)
    next(task for task in results["tasks"] if task["id"] == results["simulations"][0]["task_id"])["user_scenario"] = 3
    assert imported(tmp_path, results, "retail").replay == {"reproduced": 1, "environment_error": 1}
