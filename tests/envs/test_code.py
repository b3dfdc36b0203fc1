import asyncio
import json
import os
import random

import pytest

import mulligan
from mulligan import MulliganError
from mulligan.envs.code import AllHeldOut, Code, humaneval
from mulligan.envs.loading import EnvironmentFactory
from tests.support.sandbox import sandbox  # noqa: F401
from tests.support.scripted import in_turn, play

needs_sandbox = pytest.mark.usefixtures("sandbox")
DOUBLE = {
    "task_id": "double",
    "prompt": 'def double(x):\n    """\n    >>> double(2)\n    4\n    """\n',
    "entry_point": "double",
    "canonical_solution": "    return 2 * x\n",
    "test": "def check(candidate):\n    assert candidate(4321) == 8642",
}
NEGATE = {
    "prompt": "Write negate(x), «as in» arithmetic.",
    "tests": ["assert negate(4321) == -4321"],
    "solution": "def negate(x): return -x",
}


@pytest.fixture
def saved(tmp_path):
    def save(*problems, encoding="utf-8", newline="\n"):
        lines = [p if isinstance(p, str) else json.dumps(p, ensure_ascii=False) for p in problems]
        (tmp_path / "problems.jsonl").write_bytes(newline.join(lines).encode(encoding))
        return f"code:{tmp_path / 'problems.jsonl'}"

    return save


def feedback(env, answer):
    factory = EnvironmentFactory(env)
    return asyncio.run(factory.create(factory.tasks("train")[0]).feedback(answer))


def outcome(env, answer):
    return play(env, in_turn(answer)).verdict.outcome


@needs_sandbox
def test_humaneval_references_pass_and_empty_answers_fail():
    async def results(task):
        env = AllHeldOut(task)
        [reference] = await env.reference()
        said = await env.feedback(reference)
        scores = [await env.score(answer, None) for answer in (reference, "return None", "")]
        return task.id, (scores, said is None or said.passed)

    async def of_all(tasks):
        return dict(await asyncio.gather(*map(results, tasks)))

    tasks = AllHeldOut.tasks("test")
    tasks = tasks if os.environ.get("ALL_HUMANEVAL") else random.Random(0).sample(tasks, 8)
    assert asyncio.run(of_all(tasks)) == {task.id: ([1, 0, 0], True) for task in tasks}


def test_humaneval_is_divided_into_even_and_odd():
    def numbers(env, split):
        return [int(task.id.removeprefix("HumanEval/")) for task in EnvironmentFactory(env).tasks(split)]

    assert numbers("code", "train") == list(range(0, 164, 2))
    assert numbers("code", "test") == list(range(1, 164, 2))
    assert numbers("code:all", "test") == list(range(164))


def test_missing_humaneval_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(humaneval, "find_spec", lambda name: None)
    with pytest.raises(MulliganError, match="pip install human-eval"):
        Code.tasks("train")


@needs_sandbox
def test_check_env_finds_no_problem(saved):
    for env in ("code", saved(DOUBLE, NEGATE)):
        report = mulligan.check_env(env, tasks=1)
        assert (report.problems, report.with_reference) == ([], 2)


@needs_sandbox
def test_hidden_tests_give_the_verdict_and_nothing_else(saved):
    env, overfit = saved(DOUBLE), "def double(x):\n    assert x < 9, x\n    return 4"
    episode, said = play(env, in_turn(overfit)), feedback(env, overfit)
    assert Code.hidden_verifier
    assert (episode.verdict.outcome, said.passed) == ("failed", True)
    assert "4321" not in episode.model_dump_json() + said.text


@needs_sandbox
def test_feedback_shows_the_test_and_what_came_back(saved):
    said = feedback(saved(DOUBLE), "return x")
    assert not said.passed
    assert "assert double(2) == 4\nFailed: double returned 2" in said.text


@needs_sandbox
def test_the_agents_own_tests_give_feedback_but_no_verdict(saved):
    env, answer = saved(NEGATE), "def negate(x): return -x\nassert negate(1) == -1\nassert negate(2) == 2"
    said = feedback(env, answer)
    assert not said.passed
    assert said.text.startswith("1 of 2 tests passed.\n\nYour own test")
    assert outcome(env, answer) == "passed"


@needs_sandbox
def test_with_no_visible_test_only_code_that_does_not_load_gets_feedback(saved):
    env = saved(NEGATE | {"entry_point": "negate"})
    assert feedback(env, "def negate(x): return x") is None
    assert "SyntaxError: expected ':', at `def negate(x)`" in feedback(env, "def negate(x)\n    return x").text
    assert "does not define negate" in feedback(env, "def minus(x): return -x").text
    assert not feedback(env, "I cannot.").passed


@needs_sandbox
def test_given_visible_tests_are_shown_and_run(saved):
    env = saved(NEGATE | {"visible_tests": "assert negate(7) == -7"})
    assert "assert negate(7) == -7" in EnvironmentFactory(env).tasks("train")[0].prompt
    assert not feedback(env, "def negate(x): return x").passed


@needs_sandbox
def test_tests_that_would_pass_anything_do_not(saved):
    wrong = "def negate(x): return x"
    assert outcome(saved(NEGATE | {"tests": "def test_it():\n    assert negate(1) == -1"}), wrong) == "failed"
    assert outcome(saved(NEGATE | {"tests": "def idle():\n    assert negate(1) == -1"}), wrong) == "unscored"


@needs_sandbox
def test_a_sandbox_that_breaks_during_a_run_leaves_the_episode_unscored(saved, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert outcome(saved(DOUBLE), "return 2 * x") == "unscored"


def test_the_identity_follows_the_files_content(saved):
    class Mine(Code):
        file = saved(DOUBLE, NEGATE).removeprefix("code:")

    def identities(*problems):
        return [EnvironmentFactory(env).identity for env in (saved(*problems), Mine)]

    before = identities(DOUBLE, NEGATE)
    assert identities(DOUBLE, NEGATE) == before
    assert not set(before) & set(identities(DOUBLE, NEGATE | {"visible_tests": ["assert negate(0) == 0"]}))


def test_a_file_saved_on_windows_gives_the_same_tasks(saved):
    def tasks(env):
        return [EnvironmentFactory(env).tasks(split) for split in ("train", "test")]

    plain = tasks(saved(DOUBLE, NEGATE))
    untidy = NEGATE | {"entry_point": None, "source": "a book"}
    assert tasks(saved("", DOUBLE, " ", untidy, "", encoding="utf-8-sig", newline="\r\n")) == plain
    assert [len(split) for split in tasks(saved(DOUBLE, NEGATE | {"split": "train"}))] == [2, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "x",', "not valid JSON"),
        ("[1]", "not a JSON object"),
        ({"prompt": "x"}, "tests: Field required"),
        (NEGATE | {"tests": "assert ("}, "tests is not valid Python"),
        (NEGATE | {"tests": "negate(1) == -1"}, "tests holds no assert"),
        (NEGATE | {"tests": "import pytest\nassert negate(1)"}, "tests imports pytest"),
        (DOUBLE | {"prompt": "import numpy\ndef double(x):"}, "prompt imports numpy"),
        (NEGATE | {"tests": DOUBLE["test"]}, "name the function to check in entry_point"),
        (NEGATE | {"split": "dev"}, "'train' or 'test'"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(saved, line, message):
    with pytest.raises(MulliganError, match=f"problems.jsonl, line 3: .*{message}"):
        EnvironmentFactory(saved(DOUBLE, "", line)).tasks("train")


def test_a_file_that_cannot_be_read_is_explained(saved):
    with pytest.raises(MulliganError, match="not UTF-8"):
        EnvironmentFactory(saved(NEGATE, encoding="utf-16")).tasks("train")
    with pytest.raises(MulliganError, match=r"cannot read .*absent\.jsonl"):
        EnvironmentFactory("code:absent.jsonl").tasks("train")
