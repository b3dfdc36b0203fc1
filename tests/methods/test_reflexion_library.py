import asyncio
import re
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from mulligan import MulliganError
from mulligan.core.environment import Feedback
from mulligan.core.errors import ModelError
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Usage
from mulligan.methods.reflexion.evaluators import find_loop
from mulligan.methods.reflexion.library import Reflexion
from mulligan.methods.reflexion.trial import Trace
from mulligan.methods.reflexion.vagueness import why_vague
from mulligan.pipeline.commands.lessons import list_lessons
from tests.support.scripted import Scripted

TASK = "Sort the numbers 3 1 2, largest first."
ADVICE = "I sorted them smallest first. Next time I will reverse the order."


class Spy:
    """Gives its replies in turn, and then the last again."""

    def __init__(self, *replies):
        self.replies, self.prompts = replies, []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies[min(len(self.prompts), len(self.replies)) - 1]
        if isinstance(reply, Exception):
            raise reply
        return reply


def sorter(prompt):
    return "3 2 1" if "reverse" in prompt else "1 2 3"


def is_right(answer):
    return answer == "3 2 1"


def solve(agent=sorter, task=TASK, **options):
    return Reflexion(agent, **{"reflector": Spy(ADVICE), "evaluator": is_right} | options).run(task)


# The six ways in which a Reflexion loop only seems to work.


def test_the_reflector_sees_the_trial_and_the_next_trial_sees_the_reflection():
    agent, reflector = Spy("1 2 3", "2 1 3", "3 2 1"), Spy(ADVICE)
    result = solve(agent, reflector=reflector, evaluator=lambda answer: (is_right(answer), "out of order"))
    assert all(part in reflector.prompts[0] for part in (TASK, "1 2 3", "out of order"))
    assert all(part in reflector.prompts[1] for part in ("2 1 3", ADVICE))
    assert agent.prompts[0] == TASK
    assert all(TASK in prompt and prompt.count(ADVICE) == 1 for prompt in agent.prompts[1:])
    assert (result.answer, result.verified, result.verified_on) == ("3 2 1", True, 3)


def test_self_evaluation_starts_a_retry_but_never_certifies(tmp_path):
    file = tmp_path / "lessons.jsonl"
    result = solve(evaluator=None, judge=Spy("**No**, it is ascending.", "YES"), lessons=file)
    assert (result.status, result.verified, result.verified_on, len(result.trials)) == ("unverified", False, None, 2)
    assert not file.exists()
    assert solve(Spy("1 2 3"), judge=Spy("YES")).status == "failed"


def test_trials_are_capped():
    agent, reflector = Spy("never right"), Spy(ADVICE)
    result = solve(agent, reflector=reflector)
    assert (result.status, result.answer, len(agent.prompts), len(reflector.prompts)) == ("failed", "never right", 5, 4)
    for unbounded in (None, 0, float("inf")):
        with pytest.raises(MulliganError, match="trials is"):
            solve(trials=unbounded)


def test_a_vague_reflection_is_asked_for_again_once_and_never_reaches_the_agent():
    reflector = Spy("I must try harder.", ADVICE)
    assert solve(reflector=reflector).trials[0].reflection.quality == "asked_again"
    assert "too vague" in reflector.prompts[1]

    agent, reflector = Spy("1 2 3"), Spy("I must try harder.")
    result = solve(agent, reflector=reflector, trials=2)
    assert (len(reflector.prompts), result.trials[0].reflection.quality) == (2, "vague")
    assert "harder" not in agent.prompts[1]
    assert '"1 2 3" was not accepted' in agent.prompts[1]


def test_the_prompt_holds_the_last_three_reflections_each_of_bounded_length():
    agent = Spy("1 2 3")
    solve(agent, reflector=Spy(*(f"Note{n}. {ADVICE * 500}" for n in range(12))), trials=12)
    assert re.findall(r"Note\d+", agent.prompts[-1]) == ["Note8", "Note9", "Note10"]
    assert len(agent.prompts[-1]) < 4500


def test_no_weights_change_since_nothing_that_could_train_is_even_imported():
    script = (
        "import sys, mulligan.pipeline.commands.reflect; from mulligan.methods.reflexion.library import Reflexion\n"
        "assert Reflexion(str, reflector=str, evaluator=lambda answer: False).run('Go.').status == 'failed'\n"
        "print([name for name in ('torch', 'transformers', 'mulligan.training') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/reflexion.md").read_text("utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example, {"llm": lambda prompt: ADVICE if "It failed" in prompt else sorter(prompt)})
    assert len(example.splitlines()) < 10
    assert capsys.readouterr().out == "3 2 1 verified 2\n"
    assert [lesson.text for lesson in list_lessons("lessons.jsonl").lessons] == [ADVICE]


@pytest.mark.parametrize("way", ["run", "arun", "notebook"])
def test_async_functions_of_two_arguments(way):
    async def agent(task, reflections):
        await asyncio.sleep(0)
        return sorter(" ".join(reflections))

    async def reflector(task, trajectory):
        return ADVICE if task == TASK and "1 2 3" in trajectory else ""

    async def in_a_running_loop():
        return await loop.arun(TASK) if way == "arun" else loop.run(TASK)

    loop = Reflexion(agent, reflector=reflector, evaluator=lambda task, answer: task == TASK and is_right(answer))
    assert (loop.run(TASK) if way == "run" else asyncio.run(in_a_running_loop())).verified_on == 2


def test_a_plain_function_keeps_its_thread_and_an_async_one_its_loop():
    db, loops = sqlite3.connect(":memory:"), set()

    async def reflector(prompt):
        loops.add(asyncio.get_running_loop())
        return ADVICE

    def agent(prompt):
        asyncio.run(asyncio.sleep(0))
        return db.execute("SELECT ?", (sorter(prompt),)).fetchone()[0]

    assert all(solve(agent, reflector=reflector).verified for _ in range(2))
    assert len(loops) == 1
    db.close()


def test_plain_functions_do_not_stall_each_other_under_arun():
    both = threading.Barrier(2, timeout=10)
    loop = Reflexion(lambda prompt: str(both.wait()), reflector=None, evaluator=lambda answer: True)

    async def together():
        return await asyncio.gather(loop.arun("a"), loop.arun("b"))

    assert all(result.verified for result in asyncio.run(together()))


def test_a_model_reflects_and_its_unfinished_sentence_is_dropped():
    cut = Completion(Message(role="assistant", content=f"{ADVICE} I must not"), "length", Usage(calls=1))
    model = Scripted(lambda request: cut)
    result = solve(reflector=model, reflection_tokens=40)
    assert (result.reflections, result.trials[0].usage.calls) == ([ADVICE], 1)
    assert model.requests[0].sampling.max_tokens == 40


def test_without_a_reflector_the_retries_are_plain():
    agent = Spy("1 2 3")
    assert solve(agent, reflector=None).status == "failed"
    assert agent.prompts == [TASK] * 5


@pytest.mark.parametrize("verdict", [KeyError("oops"), None, "FAILED", 7, float("nan"), ("no", "reason")])
def test_a_broken_evaluator_is_unscored_and_nothing_to_reflect_on(verdict):
    reflector = Spy(ADVICE)
    result = solve(reflector=reflector, evaluator=Spy(verdict))
    assert (result.status, result.answer, reflector.prompts) == ("unscored", "1 2 3", [])
    assert result.error.startswith("the evaluator")


@pytest.mark.parametrize("role", ["agent", "reflector", "judge"])
@pytest.mark.parametrize("error", [ConnectionError("down"), ModelError("down")])
def test_an_outage_is_unscored(role, error):
    result = solve(**{"evaluator": None, "judge": Spy("NO"), role: Spy(error)})
    assert (result.status, result.reflections, "down" in result.error) == ("unscored", [], True)


@pytest.mark.parametrize(("verdict", "status"), [(1.0, "verified"), (0.9, "failed"), (Feedback(False, "x"), "failed")])
def test_what_an_evaluator_may_return(verdict, status):
    assert solve(evaluator=Spy(verdict), trials=1).status == status


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "gpt"}, "the agent is not a function"),
        ({"evaluator": lambda a, b, c: True}, "the evaluator needs 3 arguments"),
        ({"reflector": lambda prompt: {"content": ADVICE}}, "the reflector returned a dict"),
        ({"lesson": "file"}, "did you mean lessons"),
        ({"task": 7}, "give it as text"),
    ],
)
def test_a_wrong_argument_is_explained(options, message):
    with pytest.raises(MulliganError, match=message):
        solve(**options)


@pytest.mark.parametrize(
    ("steps", "cycle"),
    [("ABAB", "AB"), ("XABCABCY", "ABC"), ("XAA", "A"), ("AAAB", "A"), ("AAB", ""), ("ABAC", ""), ("", "")],
)
def test_loops(steps, cycle):
    assert "".join(find_loop(list(steps))) == cycle


@pytest.mark.parametrize(
    ("reply", "symptom"),
    [
        ("Action 1: up\nAction 2: down\nAction 3: up\nAction 4: down\nDone", "loop: up, then down"),
        (Trace("Done", steps=range(31)), "took 31 steps"),
        (" ", "without an answer"),
        (None, "without an answer"),
    ],
)
def test_the_heuristics_start_a_retry_before_a_judge_is_asked(reply, symptom):
    reflector, judge = Spy(ADVICE), Spy("YES")
    result = solve(Spy(reply, "3 2 1"), evaluator=None, reflector=reflector, judge=judge)
    assert (result.status, len(result.trials), len(judge.prompts)) == ("unverified", 2, 1)
    assert symptom in reflector.prompts[0]


def test_polling_is_no_loop_and_a_verified_answer_outranks_the_heuristics():
    polling = "Action: poll\nObservation: running\nAction: poll\nObservation: done\n3 2 1"
    assert len(solve(Spy(polling), evaluator=None).trials) == 1
    assert solve(Spy(Trace("3 2 1", steps="ABAB"))).verified_on == 1


def test_a_long_trial_is_shortened_for_the_reflector_and_says_so():
    reflector = Spy(ADVICE)
    solve(Spy(f"start {'x' * 50_000} end"), reflector=reflector, trials=2)
    assert re.search(r"start x+ \[\d+ characters left out\] x+ end", reflector.prompts[0])
    assert len(reflector.prompts[0]) < 9000


@pytest.mark.parametrize(
    ("reflection", "vague"),
    [
        ("", True),
        ("Try harder.", True),
        ("I failed because I made a mistake. Next time I will be more careful and double-check my work.", True),
        ("I should be more thoughtful and strategic.", True),
        ("The numbers were in the wrong order.", True),
        ("Here is the function:\n```python\ndef order(numbers: list[int]):\n    return sorted(numbers, key=", True),
        ("I sorted upwards. I should write:\n```python\nsorted(numbers, reverse=True)\n```", False),
        (ADVICE, False),
        ("The list was ascending; sort it descending.", False),
        ("I compared strings, not integers. I should convert with int() and pass reverse=True.", False),
        ("Ich habe aufsteigend sortiert. Beim nächsten Mal sortiere ich absteigend.", False),
        ("我按升序排列了。下次应该按降序排列。", False),
    ],
)
def test_vagueness(reflection, vague):
    assert bool(why_vague(reflection, f"{TASK} 1 2 3")) == vague


def test_a_lesson_helps_the_first_trial_of_a_later_run_if_it_is_relevant(tmp_path):
    file, unrelated = tmp_path / "lessons.jsonl", Spy("Bonjour")
    assert solve(lessons=file).verified_on == 2
    assert solve(task="Sort 2 3 1, largest first.", lessons=file).verified_on == 1
    solve(unrelated, "Translate hello.", lessons=file, trials=1)
    assert unrelated.prompts == ["Translate hello."]


def test_a_held_out_task_leaves_no_lesson_and_is_not_told_its_own(tmp_path):
    loop = Reflexion(sorter, reflector=Spy(ADVICE), evaluator=is_right, lessons=tmp_path / "lessons.jsonl")
    assert loop.run(TASK, held_out=True).verified
    assert not (tmp_path / "lessons.jsonl").exists()
    loop.run(TASK)
    assert loop.run(TASK, held_out=True).verified_on == 2


def test_a_lesson_that_cannot_be_kept_does_not_cost_the_answer(tmp_path):
    def reflector(prompt):
        (tmp_path / "lessons.jsonl").write_text("Now it is something else.")
        return ADVICE

    assert solve(reflector=reflector, lessons=tmp_path / "lessons.jsonl").verified
    assert (tmp_path / "lessons.jsonl").read_text() == "Now it is something else."
