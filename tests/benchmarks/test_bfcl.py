import asyncio
import decimal
import json

import pytest

pytest.importorskip("bfcl_eval")

import mpmath

from benchmarks import gold
from mulligan import call, check_env
from mulligan.core.errors import MulliganError
from mulligan.core.faults import Fault
from mulligan.core.messages import ToolCall
from mulligan.core.tree import executed_calls, note
from mulligan.envs.benchmarks.bfcl import BFCL
from mulligan.envs.benchmarks.bfcl.environment import ASK, NO_TOOL
from mulligan.envs.benchmarks.bfcl.tasks import APIS
from mulligan.envs.benchmarks.bfcl.tools import WRITES, tools_of_api
from mulligan.envs.benchmarks.bfcl.world import World
from mulligan.envs.loading import EnvironmentFactory
from tests.support.scripted import play, runner_of

RUNNER = runner_of("bfcl:all")
TASKS = {task.id.removeprefix("multi_turn_"): task for task in RUNNER.factory.tasks("test")}


def reference(task):
    return list(asyncio.run(RUNNER.brief(task)).reference)


def using(api, category="base"):
    return next(task for task in TASKS.values() if api in task.data["apis"] and task.family == category)


def test_a_sample_agrees_with_the_official_checker():
    tally = gold.check("bfcl", sample=20)
    assert tally.problems == []
    assert tally.gold_passed == tally.restored_passed == 20
    assert tally.agreed == tally.corrupted > tally.corrupted_failed > 60


def test_the_gold_check_catches_a_lenient_verifier_and_a_broken_restore(monkeypatch):
    async def lenient(*_):
        return 1.0

    monkeypatch.setattr(BFCL, "score", lenient)
    monkeypatch.setattr(BFCL, "restore", lenient)
    tally = gold.check("bfcl", sample=6)
    assert tally.agreed < tally.corrupted and tally.restored_passed < tally.gold_passed


def test_check_env_finds_nothing():
    assert check_env("bfcl:brief", tasks=4).problems == []


def test_no_scenario_is_in_two_splits():
    factory = EnvironmentFactory("bfcl")
    splits = [factory.tasks(split, 0.2) for split in ("train", "dev", "test")]
    assert sum(map(len, splits)) == 800 and len(splits[2]) == 200 and splits[1]
    assert sum(len({task.group for task in tasks}) for tasks in splits) == 200


def test_a_variant_picks_tasks_and_keeps_their_split():
    chosen = EnvironmentFactory("bfcl:base,miss_func,TradingBot,MathAPI,brief")
    tasks, held_out = chosen.tasks("train") + chosen.tasks("test"), EnvironmentFactory("bfcl").held_out(0.2)
    assert len(tasks) == 50 and {task.family for task in tasks} == {"base", "miss_func"}
    assert chosen.held_out(0.2) == held_out & {task.fingerprint for task in tasks}
    with pytest.raises(MulliganError, match="no variant 'bas'; join any of base,"):
        EnvironmentFactory("bfcl:bas")
    with pytest.raises(MulliganError, match="no bfcl task uses only MathAPI"):
        EnvironmentFactory("bfcl:MathAPI")


@pytest.mark.parametrize("api", APIS)
def test_schemas_are_json_schema(api):
    full, brief = (json.dumps([t.to_openai() for t in tools_of_api(api, brief=brief)]) for brief in (False, True))
    assert '"type": "dict"' not in full and '"type": "float"' not in full
    assert len(brief) < len(full) * 0.7 and all(tool.description for tool in tools_of_api(api, brief=True))
    assert set(WRITES[api].split()) <= {tool.name for tool in tools_of_api(api)}


def test_a_brief_schema_keeps_the_allowed_values():
    fields = {tool.name: tool.parameters["properties"] for tool in tools_of_api("VehicleControlAPI", brief=True)}
    assert fields["startEngine"]["ignitionMode"] == {"type": "string", "enum": ["START", "STOP"]}
    assert "driver" in fields["lockDoors"]["door"]["items"]["enum"]


def test_declared_effects_match_what_gold_calls_do():
    called, changed = set(), set()
    for task in TASKS.values():
        if task.family == "base":
            world = World(task)
            state = world.state()
            for made in (world.read_gold(source) for turn in task.data["gold"] for source in turn):
                assert world.run(made).error != "invalid"
                called.add(made.name)
                if state != (state := world.state()):
                    changed.add(made.name)
    assert changed == called & set(" ".join(WRITES.values()).split())


def test_a_withheld_tool_arrives_in_a_later_turn():
    task = TASKS["miss_func_1"]
    episode = play(RUNNER, task=task, script=reference(task))
    said = [event.message.content for event in episode.path]
    assert episode.passed and "mv" not in {tool.name for tool in episode.path[0].tools}
    assert said[said.index(NO_TOOL) + 1].startswith('[{"name": "mv", ')


def test_a_turn_that_lacks_a_value_asks_for_it():
    task = TASKS["miss_param_1"]
    steps = reference(task)
    assert not isinstance(steps[steps.index(ASK) - 1], ToolCall)
    assert play(RUNNER, task=task, script=steps).passed
    steps.insert(steps.index(ASK), call("mkdir", dir_name="guess"))
    assert not play(RUNNER, task=task, script=steps).passed


def test_each_turn_is_checked_and_a_correction_starts_none():
    task = TASKS["base_1"]
    first, done, *rest = reference(task)
    assert not play(RUNNER, task=task, script=[done, first, *rest]).passed
    answered_too_soon = play(RUNNER, task=task, script=[done]).path[:3]
    assert play(RUNNER, task=task, history=answered_too_soon, script=[note("No."), first, done, *rest]).passed


@pytest.mark.parametrize(("kind", "passes"), [("lost_timeout", False), ("committed_timeout", True)])
def test_a_faulted_write_counts_if_it_took_effect(kind, passes):
    task = TASKS["base_1"]
    assert play(RUNNER, task=task, script=reference(task), faults=(Fault(kind=kind, tool="mv"),)).passed == passes


def test_bad_calls_are_marked_and_text_is_never_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    script = [
        call(code),
        call("_load_scenario", scenario={}),
        call("cd", **{f"folder={code},x": 1}),
        call("cd", folder=code),
        call("cd", folder=7),
        call("pwd"),
    ]
    episode = play(RUNNER, task=TASKS["base_1"], script=[*script, *reference(TASKS["base_1"])])
    assert [made.error for made in executed_calls(episode.path)][:6] == [*["invalid"] * 3, "refused", "refused", None]
    assert episode.passed and not list(tmp_path.iterdir())


def test_math_tools_neither_stall_nor_change_the_process():
    world, before = World(using("MathAPI")), (mpmath.mp.prec, decimal.getcontext().prec)
    assert "1.41" in world.run(call("square_root", number=2, precision=3)).text
    assert world.run(call("logarithm", value=8, base=2, precision=3)).error is None
    assert world.run(call("power", base=9, exponent=10**10)).error == "refused"
    assert (mpmath.mp.prec, decimal.getcontext().prec) == before


def test_episodes_share_no_state():
    tweeting, travelling = using("TwitterAPI"), using("TravelAPI", "long_context")

    def tweet():
        world = World(tweeting)
        world.instances["TwitterAPI"].authenticated = True
        posted = world.run(call("post_tweet", content="Hello")).text
        assert not world.run(call("mention", tweet_id=json.loads(posted)["id"], mentioned_usernames=["@a"])).error
        return posted

    assert tweet() == tweet()
    before = World(travelling).state()
    for card in World(travelling).instances["TravelAPI"].credit_card_list.values():
        card["balance"] = -1
    assert World(travelling).state() == before


def test_an_error_that_lists_a_set_replays_in_any_order():
    task = using("TicketAPI")
    world, environment = World(task), BFCL(task)
    world.instances["TicketAPI"].ticket_queue = [{"id": 1}]
    text = world.run(call("edit_ticket", ticket_id=1, updates={"aa": 1, "bb": 2})).text
    swapped = text.replace("aa, bb", "bb, aa") if "aa, bb" in text else text.replace("bb, aa", "aa, bb")
    assert swapped != text
    assert asyncio.run(environment.normalize(swapped)) == asyncio.run(environment.normalize(text))
