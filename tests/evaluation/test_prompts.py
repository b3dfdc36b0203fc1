import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from openai import OpenAI

import mulligan
from mulligan.cli.app import main
from mulligan.core.messages import Message
from mulligan.core.model import Guidance, Request, Sampling
from mulligan.core.tasks import Task
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.methods.reflexion.lessons import Lesson
from mulligan.models.prompting import Prompt, Prompted
from mulligan.pipeline.config import load_config
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller
from tests.support.server import calls, says, serve

ROOT = Path(__file__).parents[2]
EXACTLY = "exactly as the user gave it"


class Branch(Bank):
    """You move money."""

    @classmethod
    def tasks(cls, split):
        amounts = range(100, 124) if split == "train" else range(200, 208)
        return [Task(id=n, prompt=f"Deposit {n}.", data={"amount": n}) for n in amounts]


def teller(heeds):
    """Deposits one too many, unless `heeds` its messages."""

    def reply(body):
        messages = body["messages"]
        amount = int(re.search(r"\d+", messages[1]["content"])[0])
        if messages[-1]["role"] == "tool":
            return says("Done.")
        return calls("deposit", amount=amount + (not heeds(messages, amount)))

    return reply


def anywhere(messages, amount):
    return any(EXACTLY in (message["content"] or "") for message in messages)


def config(folder, url, patch=""):
    (folder / "mulligan.toml").write_text(
        f'run = "run"\nenv = "{__file__}:Branch"\nmodel = "m"\nbase_url = "{url}"\nmax_turns = 3\n'
        f'[collect]\ntasks = 4\n[eval]\nsuites = "clean"\n[prompt_patch]\n{patch}'
    )
    return folder / "mulligan.toml"


def test_a_patch_is_compared_at_its_own_endpoint_and_regressions_can_be_shown(tmp_path, capsys):
    (patch := tmp_path / "patch.md").write_bytes(b"\xef\xbb\xbfBe bold.\r\nVery.\r\n")
    bold = teller(lambda messages, amount: amount != 22)
    with serve(teller(lambda *_: True)) as old, serve(bold) as new:
        baseline = json.dumps({"name": "m", "base_url": old.url, "label": "old"})
        options = ["--env", "tests.support.bank:Bank", "--model", "m", "--base-url", new.url, "--baseline", baseline]
        main(["eval", str(tmp_path), *options, "--patch", str(patch), "--suites", "clean"])
    assert {body["messages"][0]["content"] for body in old.requests} == {"You move money."}
    assert {body["messages"][0]["content"] for body in new.requests} == {"You move money.\n\nBe bold.\nVery."}
    ((task, episode),) = re.findall(r"task (\d+), clean: mulligan show \S+ (\w+)", capsys.readouterr().out)
    main(["show", str(tmp_path), episode])
    assert task == "22"
    assert "deposit(amount=23)" in capsys.readouterr().out


def test_an_edited_prompt_is_a_new_job_on_the_same_histories(tmp_path):
    model, file, jobs = Scripted(careful_teller), tmp_path / "prompt.md", []
    for text in ("One.", "Two.", "Two."):
        file.write_text(text)
        model.requests.clear()
        result = mulligan.evaluate(tmp_path, env=Bank, model=model, system_prompt=file)
        jobs.append((result.model.job, {request.history[0].content for request in model.requests}))
        assert result.change["recovery"].pairs == 6
    assert [seen for _, seen in jobs] == [{"You move money.", "One."}, {"Two."}, set()]
    assert jobs[0][0] != jobs[1][0] == jobs[2][0]


def test_a_loop_without_a_system_prompt_gets_one():
    model, asked = Scripted(lambda request: "Hi."), (Message(role="user", content="Hello."),)
    request = Request(asked, (), Sampling(), 0, Guidance(text="Psst.", position=1))
    asyncio.run(Prompted(model, Prompt(patch="Be kind.")).complete(request))
    assert [message.content for message in model.requests[0].messages()] == ["Be kind.", "Hello.\n\nPsst."]


def test_tasks_that_taught_a_lesson_are_not_held_out(tmp_path):
    first, second, *_ = Bank.tasks("test")
    sources = (first.fingerprint, Task(id="", prompt=second.prompt).fingerprint)
    LessonFile(tmp_path / "lessons.jsonl").add(Lesson(text="Count twice.", tasks=sources), 10)
    result = mulligan.evaluate(tmp_path, env=Bank, model=Scripted(careful_teller), lessons=tmp_path / "lessons.jsonl")
    assert (result.tasks, result.learnt_from, result.baseline.suites["clean"].planned) == (4, 2, 4)
    assert result.model.prompt.patch.endswith("- Count twice.")


def test_skills_keep_their_conditions_and_are_not_measured_on_collected_tasks(tmp_path):
    (tmp_path / "skills.toml").write_text('[[skill]]\nwhen = "timeout"\ntext = "Check first."')
    options = {"env": Branch, "model": Scripted(careful_teller)}
    mulligan.collect(tmp_path, tasks=12, **options)
    result = mulligan.evaluate(tmp_path, skills=tmp_path / "skills.toml", split="dev", dev_share=0.99, **options)
    assert result.learnt_from == 12
    assert result.model.prompt.patch.endswith('If a tool\'s error has said "timeout": Check first.')


def test_the_recipe_ends_in_a_measured_patch_and_resumes(tmp_path):
    (tmp_path / "skills.toml").write_text(f'[[skill]]\ntext = "Deposit 203, {EXACTLY}."')
    held_out = Lesson(text=f"Pay {EXACTLY}.", tasks=(Branch.tasks("test")[0].fingerprint,))
    LessonFile(tmp_path / "lessons.jsonl").add(held_out, 10)
    with serve(teller(anywhere)) as server:
        file = config(tmp_path, server.url, 'skills = "skills.toml"\nlessons = "lessons.jsonl"')
        estimate = mulligan.run(file, dry_run=True)
        assert not server.requests
        assert not (tmp_path / "run").exists()
        with pytest.raises(mulligan.LimitError):
            mulligan.run(file, call_limit=15)
        result, asked = mulligan.run(file), list(server.requests)
        again = mulligan.run(file)
    assert (again.prompt_patch, again.evaluation, server.requests) == (result.prompt_patch, result.evaluation, asked)
    assert len(asked) <= estimate.at_most.calls
    patch = result.prompt_patch
    assert patch.file.read_text().splitlines()[1:] == [f"- Call deposit with amount {EXACTLY}."]
    assert {line.fate for line in patch.lines} == {"kept", "no_lift", "holds_a_task_value", "from_a_held_out_task"}
    assert (result.evaluation.split, result.evaluation.overall.difference) == ("test", 1)
    on_test = [body["messages"][1]["content"].startswith("Deposit 2") for body in asked]
    assert on_test == sorted(on_test)


def test_advice_that_helps_only_at_the_moment_gives_no_patch_and_torch_stays_out(tmp_path):
    (tmp_path / "run").mkdir()
    (stale := tmp_path / "run" / "prompt_patch.md").write_text("From other settings.")
    script = "import sys, mulligan.cli; mulligan.cli.main(['run', sys.argv[1]]); assert 'torch' not in sys.modules"
    with serve(teller(lambda messages, amount: anywhere(messages[1:], amount))) as server:
        command = [sys.executable, "-c", script, config(tmp_path, server.url)]
        shown = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "no_gain_on_dev" in shown
    assert "so no patch was written" in shown
    assert not stale.exists()


def test_config(tmp_path):
    assert load_config(ROOT / "examples" / "prompt_patch.toml").repair == []
    file, start = tmp_path / "mulligan.toml", 'run = "run"\nenv = "warehouse"\nmodel = "m"\n'
    file.write_text(f'{start}agent = "my.py:loop"\nredact = "my.py:hide"\n[eval]\nhistories = "h.jsonl"')
    loaded = load_config(file)
    assert (loaded.agent, loaded.redact) == (f"{tmp_path / 'my.py'}:loop", f"{tmp_path / 'my.py'}:hide")
    assert loaded.eval.histories == tmp_path / "h.jsonl"
    for rest in ('[eval]\nsplit = "dev"', "[train]"):
        file.write_text(f"{start}[prompt_patch]\n{rest}")
        with pytest.raises(mulligan.MulliganError, match="a prompt patch is"):
            load_config(file)


def own_loop(harness):
    client = OpenAI(base_url=harness.base_url, api_key=harness.api_key)
    messages = [{"role": "system", "content": "My own prompt."}, {"role": "user", "content": harness.task.prompt}]
    while True:
        said = client.chat.completions.create(model=harness.model, messages=messages, tools=harness.schemas)
        messages.append(turn := said.choices[0].message)
        if not turn.tool_calls:
            return
        for made in turn.tool_calls:
            result = harness.tools[made.function.name](**json.loads(made.function.arguments))
            messages.append({"role": "tool", "tool_call_id": made.id, "content": result})


def test_a_patch_reaches_the_system_prompt_of_the_users_own_loop(tmp_path):
    (patch := tmp_path / "patch.md").write_text("Be brief.")
    model = Scripted(careful_teller)
    result = mulligan.evaluate(tmp_path, env=Bank, model=model, agent=own_loop, patch=patch, tasks=1, suites="all")
    assert {request.history[0].content for request in model.requests} == {
        "My own prompt.",
        "My own prompt.\n\nBe brief.",
    }
    assert [change.pairs for change in result.change.values()] == [1] * 6
