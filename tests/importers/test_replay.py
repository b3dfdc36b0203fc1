import asyncio
import itertools
import json

import pytest

import mulligan
from mulligan import tool
from mulligan.core.episode import Label, Origin
from mulligan.data.audit import audit_by_replay, audit_log
from mulligan.data.review import review
from mulligan.pipeline.commands.import_episodes import adopt_imports, import_episodes
from mulligan.rollout.branching import Branch
from mulligan.rollout.loop import Agent
from mulligan.store import Store
from tests.importers.logs import CHAT, calls, deposit, result, save, says, user
from tests.support.bank import Bank, ReplayedBank
from tests.support.scripted import in_turn, runner_of, stored

ticks = itertools.count()


class Clocked(Bank):
    @tool(effect="read")
    def statement(self) -> dict:
        """The balance, with the time."""
        return {"balance": sum(self.entries), "owner": "Zoë", "at": next(ticks)}

    @tool(effect="read")
    def limits(self) -> dict:
        """What may be deposited."""
        return {"low": 1, "high": 99.0}

    def normalize(self, result):
        return json.loads(result) | {"at": None} if result.startswith("{") else result


def replayed(folder, *records, env=Bank):
    imported = import_episodes(folder / "run", save(folder, *records), env=env)
    return imported, stored(folder / "run")


def test_a_reproduced_log_gets_the_environments_task_tools_and_verdict(tmp_path):
    own_prompts = [{"role": "system", "content": "Be brief."}, says("Hello!"), user("Put 11 in."), *CHAT[2:]]
    imported, [(episode, decision)] = replayed(tmp_path, {"messages": own_prompts, "task_id": 11})
    factory = runner_of(Bank).factory
    assert (imported.replay, imported.passed) == ({"reproduced": 1}, 1)
    assert (episode.recorded, episode.task, episode.environment) == (False, factory.tasks("train")[0], factory.identity)
    assert [spec.name for spec in episode.path[0].tools] == ["balance", "deposit"]
    assert [event.message.content for event in episode.path[:3]] == ["Be brief.", "Hello!", "Put 11 in."]
    assert (decision.trained, decision.scope) == ((3, 5), "replayed")
    audit = mulligan.audit(tmp_path / "run", env=Bank)
    assert (audit.replayed, audit.violations) == (1, [])


def test_results_may_differ_in_spelling_and_in_what_normalize_removes(tmp_path):
    turns = [
        *CHAT[:2],
        calls(("a", "deposit", {"amount": 0}), ("b", "statement", {}), ("c", "limits", {}), ("d", "fly", {})),
        result("a", "zero_amount", is_error=True),
        result("b", '{"at":-5,"owner":"Zo\\u00eb","balance":0}'),
        result("c", '{\n "high": 99,\n "low": 1\n}'),
        result("d", "Error: fly is not a valid tool"),
        *(calls(("e", "deposit", "{")), result("e", "cannot parse that")),
        *(CHAT[2], result("a", '"ok"'), CHAT[4], user("Thanks.")),
    ]
    imported, [(episode, decision)] = replayed(tmp_path, {"messages": turns, "success": True}, env=Clocked)
    assert imported.replay == {"reproduced": 1}
    assert (episode.path[3].message.content, episode.path[3].error) == ("Error: zero_amount", "refused")
    assert json.loads(episode.path[4].message.content)["at"] == -5
    assert decision.trained == (9, 11)
    assert mulligan.audit(tmp_path / "run", env=Clocked).violations == []


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"messages": deposit(gave="fine")}, "result_differs"),
        ({"messages": deposit(12), "reward": 1}, "verdict_differs"),
        ({"messages": deposit(asked=99), "id": 11}, "unknown_task"),
        ({"messages": CHAT[:3]}, "missing_result"),
        ({"messages": CHAT[:2]}, "no_agent_turn"),
        ({"messages": CHAT[:4], "error": "server down"}, "log_crashed"),
        ({"messages": [*CHAT, calls(("u", "pay", {})) | {"role": "user"}, result("u", "paid")]}, "user_calls"),
    ],
)
def test_a_log_that_is_not_reproduced_stays_recorded(tmp_path, record, reason):
    import_episodes(tmp_path / "run", save(tmp_path, record))
    before = stored(tmp_path / "run")
    imported, after = replayed(tmp_path, record)
    assert (imported.replay, after) == ({reason: 1}, before)


def test_a_test_task_is_held_out_whether_or_not_it_replays(tmp_path):
    records = [{"messages": deposit(21, asked=21, gave=gave), "reward": 1} for gave in ("ok", "fine")]
    imported, episodes = replayed(tmp_path, *records)
    assert imported.replay == {"reproduced": 1, "result_differs": 1}
    assert [(episode.split, decision.rejection) for episode, decision in episodes] == [("test", "held_out_task")] * 2


def test_an_environment_given_later_upgrades_the_same_episodes(tmp_path):
    records = [{"messages": deposit(amount)} for amount in (11, 12)]
    assert import_episodes(tmp_path / "run", save(tmp_path, *records)).unscored == 2
    before = {episode.id for episode, _ in stored(tmp_path / "run")}
    for _ in range(2):
        imported, episodes = replayed(tmp_path, *records)
        assert (imported.new, imported.passed, imported.failed, imported.replay) == (0, 1, 1, {"reproduced": 2})
        assert {episode.id for episode, _ in episodes} == before


def test_a_label_that_the_verifier_contradicts_keeps_the_episode_recorded(tmp_path):
    import_episodes(tmp_path / "run", save(tmp_path, {"messages": deposit(12)}))
    with Store.open(tmp_path / "run", "write") as store:
        store.findings.add_labels({store.episode_ids()[0]: Label(outcome="passed")})
        assert asyncio.run(adopt_imports(store, runner_of(Bank), 2)) == {"verdict_differs": 1}


@pytest.mark.parametrize("env", [Bank, ReplayedBank])
def test_a_reproduced_failure_can_be_branched_from(tmp_path, env):
    _, [(failure, _)] = replayed(tmp_path, {"messages": [says("Hello!"), *deposit(12)[1:]]}, env=env)
    runner = runner_of(env)
    teller = in_turn(None, None, mulligan.call("deposit", amount=-1), "Done.")
    origin = Origin(id="fix", job=failure.job, method="forward", task=failure.task, split="train", parent=failure.id)

    async def repaired():
        episode = await runner.run(Branch(origin, failure.path[:5]), Agent(teller, teller.name))
        return episode, await review(episode, "", runner), await audit_by_replay(runner, episode)

    episode, decision, violations = asyncio.run(repaired())
    assert (episode.path[:5], decision.trained, decision.scope) == (failure.path[:5], (5, 7), "replayed")
    with Store.open(tmp_path / "run", "write") as store:
        store.add(episode, decision)
        assert [*violations, *audit_log(store, episode, decision, ())] == []
