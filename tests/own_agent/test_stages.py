"""The commands, with a user's own loop."""

import json
from functools import partial

import pytest

import mulligan
from mulligan import MulliganError
from mulligan.cli import main
from mulligan.core.contexts import context_at
from mulligan.data.pairs import Pair, select_pairs
from mulligan.rollout.own_agent.loading import OwnLoop
from mulligan.store import Store
from tests.support.bank import Bank
from tests.support.loops import SYSTEM, aside, converse
from tests.support.scripted import Scripted, careful_teller, careless_teller, stored
from tests.support.server import says, serve

SKILL = "Deposit exactly what was asked for."


def with_reminder(messages):
    """No request extends the last one, since the reminder moves to the end each time."""
    return [*messages, {"role": "system", "content": f"Reminder {len(messages)}: be brief."}]


def teller(request):
    """Careless at first, and careful when advised, corrected, or in one of every two samples of a retry."""
    if not request.tools:
        return "The deposit was one too many. Next time deposit the amount in the request."
    history = tuple(message for message in request.history if not message.content.startswith("Reminder"))
    request = type(request)(history, request.tools, request.sampling, request.seed, request.guidance)
    is_lucky = request.sampling.temperature < 1 and request.seed % 2
    is_revising = any(message.role == "assistant" and message.content for message in history)
    return careful_teller(request) if is_lucky or is_revising else careless_teller(request)


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "skills.toml").write_text(f'[[skill]]\ntext = "{SKILL}"')
    return {"env": Bank, "agent": partial(converse, shown=with_reminder), "model": Scripted(teller)}


def test_every_method_gives_examples_in_the_loops_own_context(own, tmp_path, capsys):
    assert mulligan.collect("run", **own, tasks=1).failed == 1
    methods = ["sr", "kr", "ur", "forward", "retry", "retry-sr", "reflexion", "agent-r"]
    repaired = mulligan.repair("run", **own, method=methods, skills="skills.toml", temperature=0.5, attempts=6)
    mulligan.collect("run", **own | {"model": Scripted(lambda request: teller(advised(request)), "other")}, tasks=2)
    mulligan.repair("run", env=Bank, agent=own["agent"], method="perturb", failures=1)

    assert "unscored" not in repaired.rejections
    examples = [(episode, review) for episode, review in stored("run") if not review.rejection]
    assert {episode.method for episode, _ in examples} >= {*methods, "perturb"}
    for episode, review in examples:
        for turn in review.trained:
            messages = context_at(episode.path, turn).messages
            assert messages[0].content == SYSTEM
            assert any(message.content.startswith("Reminder") for message in messages)
    assert mulligan.audit("run", env=Bank).violations == []

    exported = mulligan.export("run", format="openai", out="rows.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert len(rows) > exported.examples
    assert all(sum(message.get("weight", 0) for message in row["messages"]) == 1 for row in rows)
    assert SKILL not in json.dumps(rows)
    with Store.open("run") as store:
        pairs = [pair for pair in select_pairs(store) if isinstance(pair, Pair)]
    assert pairs
    assert all(context_at(p.chosen.path, p.branch) == context_at(p.rejected.path, p.branch) for p in pairs)
    main(["show", "run", stored("run")[0][0].id])
    assert "[the model saw, as system: Reminder 2: be brief.]" in capsys.readouterr().out


def advised(request):
    return type(request)(request.history, request.tools, request.sampling, request.seed, "advice")


def test_eval_puts_frozen_histories_to_a_changed_loop(own):
    for agent in (own["agent"], partial(converse, system="You are terse.", talks=False)):
        suites = mulligan.evaluate("run", **own | {"agent": agent}, tasks=3).model.suites
        assert [suites[suite].scored for suite in ("clean", "faulted", "recovery")] == [3, 3, 3]
    assert len(stored("run")) == 18


def test_later_stages_never_fall_back_to_our_loop(own):
    mulligan.collect("run", **own, tasks=1)
    plain = {"env": Bank, "model": own["model"]}
    for stage in (mulligan.collect, mulligan.repair, mulligan.evaluate):
        with pytest.raises(MulliganError, match="made with your own agent, converse; pass --agent again"):
            stage("run", **plain)
    assert mulligan.repair("run", **plain, agent="builtin", method="kr").rejections == {"needs_its_agent": 1}
    assert mulligan.evaluate("run", **plain, agent="builtin", tasks=1).model.suites["clean"].scored == 1


def test_a_job_resumes_until_the_agents_code_changes(own, tmp_path):
    (tmp_path / "teller_prompt.py").write_text("def prompt():\n    return 'Be kind.'")
    (tmp_path / "loop.py").write_text(
        "from teller_prompt import prompt\nfrom tests.support.loops import converse\n"
        "def run(harness):\n    converse(harness, system=prompt())"
    )
    options = own | {"agent": "loop.py:run", "tasks": 1}
    first = mulligan.collect("run", **options)
    assert (mulligan.collect("run", **options).job, len(own["model"].requests)) == (first.job, 2)
    (tmp_path / "teller_prompt.py").write_text("def prompt():\n    return 'Be brief.'")
    assert mulligan.collect("run", **options).job != first.job


def test_a_limit_stops_the_loop_and_the_same_command_resumes(own):
    with pytest.raises(mulligan.LimitError):
        mulligan.collect("run", **own, tasks=2, concurrency=1, call_limit=3)
    assert mulligan.collect("run", **own, tasks=2).failed == 2
    assert len(own["model"].requests) == 4


@pytest.mark.parametrize(("agent", "complaint"), [("loop.py", "names no function"), (lambda: None, "one argument")])
def test_a_wrong_agent_is_named(agent, complaint):
    with pytest.raises(MulliganError, match=complaint):
        OwnLoop(agent)


def test_a_prompt_under_test_reaches_turns_and_not_side_calls(own, tmp_path):
    def loop(harness):
        aside(harness, "Which desk?")
        converse(harness)

    (tmp_path / "prompt.txt").write_text("Be exact.")
    mulligan.evaluate("run", **own | {"agent": loop}, tasks=1, system_prompt="prompt.txt")
    openings = {(bool(request.tools), request.history[0].content) for request in own["model"].requests}
    assert openings == {(False, "Which desk?"), (True, SYSTEM), (True, "Be exact.")}


def test_redaction_covers_what_only_the_loop_showed(own, tmp_path):
    agent = partial(converse, shown=lambda messages: [*messages, {"role": "user", "content": "I am ada@shop.org."}])
    assert mulligan.collect("run", **own | {"agent": agent}, tasks=1).passed == 1
    for format in ("openai", "episodes"):
        mulligan.export("run", format=format, out=f"{format}.jsonl", redact=True)
        text = (tmp_path / f"{format}.jsonl").read_text()
        assert "I am " in text
        assert "ada@shop.org" not in text


def test_a_config_names_the_agent_relative_to_itself(own, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "loop.py").write_text("from tests.support.loops import converse")
    with serve(lambda body: says("Done.")) as server:
        (folder / "mulligan.toml").write_text(
            'run = "run"\nenv = "tests.support.bank:Bank"\nagent = "loop.py:converse"\nmodel = "clerk"\n'
            f'base_url = "{server.url}"\n[collect]\ntasks = 1\n[eval]\ntasks = 1\n[repair]\nmethod = "kr"\n'
            "attempts = 1\npass_mark = 0.9"
        )
        mulligan.run(folder / "mulligan.toml")
    assert {request["messages"][0]["content"] for request in server.requests} == {SYSTEM}
    assert {episode.method for episode, _ in stored(folder / "run")} >= {"collect", "kr", "eval-clean"}


def test_an_export_with_recorded_contexts_is_no_example_once_imported(own):
    mulligan.collect("run", **own | {"agent": converse, "model": Scripted(careful_teller)}, tasks=1)
    mulligan.export("run", format="episodes", out="episodes.jsonl")
    mulligan.import_episodes("again", "episodes.jsonl")
    assert mulligan.stats("again").funnel.rejections == {"other_context": 1}
