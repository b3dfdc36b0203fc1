"""ScienceWorld, on the real simulator."""

import asyncio
import os
import select
import shutil
import subprocess
import sys

import pytest

from benchmarks.official.scienceworld import official_verdict, official_world
from mulligan.core.errors import MulliganError
from mulligan.data.mistakes import find_mistakes
from mulligan.envs.loading import EnvironmentFactory
from tests.support.scripted import contents, in_turn, play, runner_of

pytest.importorskip("scienceworld")
pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")


@pytest.fixture(scope="module")
def runner():
    runner = runner_of("scienceworld:find-non-living-thing")
    yield runner
    runner.factory.cls.pool.close()


@pytest.fixture(scope="module")
def gold(runner):
    return asyncio.run(runner.brief(runner.factory.tasks("train")[0])).reference


def test_gold_passes_also_when_restored_on_another_jvm(runner, gold):
    before = dict(os.environ)
    episode = play(runner, in_turn(*gold))
    assert (episode.verdict.outcome, episode.verdict.stop_reason) == ("passed", "ended")
    assert "Your task is to find" in episode.path[1].message.content and not find_mistakes(episode.path)
    runner.factory.cls.pool.close()
    assert contents(play(runner, in_turn(*gold), history=episode.path[:6])) == contents(episode)
    assert dict(os.environ) == before


def test_scores_are_the_official_ones(runner, gold):
    partial = play(runner, script=gold[:-1])
    lost = play("scienceworld:find-plant", script=[*gold[:2], "Action: focus on air"])
    assert partial.verdict.outcome == "failed" and 0 < partial.verdict.score < 1
    assert (lost.verdict.outcome, lost.verdict.stop_reason, lost.verdict.score) == ("failed", "ended", 0)
    episodes = partial, lost, play(runner, script=gold)
    assert [asyncio.run(official_verdict(episode.task, episode)) for episode in episodes] == [False, False, True]


def test_moves_that_do_not_work_are_mistakes(runner):
    moves = ["fly away", "go to kitchen", "pick up air", "open door to kitchen", "open door", "1", "look around"]
    episode = play(runner, script=[f"Action: {move}" for move in moves])
    assert [event.error for event in episode.path[3::2]] == ["invalid", "refused", "refused", None, None, None, None]
    assert [mistake.message_index for mistake in find_mistakes(episode.path)] == [2, 4, 6]


def test_a_variant_chooses_task_types_which_take_turns():
    tasks = EnvironmentFactory("scienceworld:find-*-thing, boil").tasks("test")
    assert [task.id for task in tasks[:4]] == [
        "boil/21",
        "find-living-thing/225",
        "find-non-living-thing/225",
        "boil/22",
    ]
    assert {task.family for task in tasks} == {"boil", "find-living-thing", "find-non-living-thing"}
    with pytest.raises(MulliganError, match="no task type 'bake'; use any of boil, melt"):
        EnvironmentFactory("scienceworld:boil,bake")


@pytest.mark.parametrize("step", [30, pytest.param(1, marks=pytest.mark.slow)])
def test_splits_are_the_official_ones(step):
    from mulligan.envs.benchmarks.scienceworld.tasks import VARIATIONS, variations

    world = official_world()
    assert list(VARIATIONS) == world.task_names
    for name in world.task_names[::step]:
        world.load(name)
        assert list(variations(name, "train")) == world.get_variations_train()
        assert list(variations(name, "test")) == world.get_variations_test()


@pytest.mark.slow
def test_a_reference_does_not_depend_on_what_the_jvm_did_before(runner):
    conductivity, plant = (
        runner_of(f"scienceworld:{n}").factory.tasks("train")[0] for n in ("test-cond*ty", "find-plant")
    )

    def gold_of(task):
        return asyncio.run(runner.factory.cls.pool.use(None, lambda simulator, _: simulator.gold_moves(task)))

    runner.factory.cls.pool.close()
    assert gold_of(conductivity) == (gold_of(plant) and gold_of(conductivity)) != []


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs Linux")
def test_no_jvm_outlives_a_killed_process():
    program = (
        "from mulligan.envs.benchmarks.scienceworld.simulator import Simulator\n"
        "simulator = Simulator(); print(simulator.process.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        jvm = os.pidfd_open(int(owner.stdout.readline()))
        owner.kill()
    ended, _, _ = select.select([jvm], [], [], 60)
    os.close(jvm)
    assert ended
