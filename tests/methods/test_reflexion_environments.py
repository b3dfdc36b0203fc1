import asyncio

import pytest

import mulligan
from mulligan import MulliganError, Task, ToolEnvironment, call
from mulligan.core.environment import Feedback
from mulligan.core.errors import ModelError
from mulligan.core.reflexion_settings import ReflexionSettings
from mulligan.core.skills import Lift, load_skills
from mulligan.methods.job import Job
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.methods.reflexion.lessons import Lesson
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.method import ReflexionMethod
from mulligan.methods.repairing import Repairer
from mulligan.pipeline.commands.lessons import promote_lessons, remove_lessons
from mulligan.pipeline.commands.reflect import reflect
from mulligan.rollout.loop import Agent
from mulligan.store import Store
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careless_teller, contents, runner_of, stored

ADVICE = "My deposit was one too high. Next time I will copy the amount from the request."


def is_reflection(request):
    return request.history[0].content.startswith("This was your task")


def teller(policy=careless_teller, reflection=lambda prompt: ADVICE):
    return Scripted(lambda r: reflection(r.history[0].content) if is_reflection(r) else policy(r))


def never_learns(request):
    return "Done." if request.history[-1].role == "tool" else call("deposit", amount=99)


def repair(run, model, env=Bank, attempts=4, keep=1, collect=None, **settings):
    async def work(store):
        job = Job(store.jobs.start("repair", {}, {}), store, runner_of(env), Agent(model, model.name))
        repairer = Repairer(job, {"reflexion": ReflexionMethod(ReflexionSettings(**settings))}, [], attempts, keep)
        failures = store.episode_ids(method="collect", outcome="failed")
        await repairer.repair_all(repairer.cases(dict.fromkeys(failures, "family")))

    mulligan.collect(run, env=env, model=model, tasks=1, **(collect or {}))
    model.requests.clear()
    with Store.open(run, "write") as store:
        asyncio.run(work(store))
    return stored(run, method="reflexion")


def test_a_verified_retry_is_an_example_without_its_reflection_and_leaves_a_lesson(tmp_path):
    [(episode, review)] = repair(tmp_path, teller(), lessons=tmp_path / "lessons.jsonl")
    assert contents(episode) == ["deposit(amount=11)", "ok", "Done."]
    assert (review.trained, review.scope, episode.usage.calls) == ((2, 4), "replayed", 3)
    assert ADVICE in episode.guidance
    assert ADVICE not in str(episode.path)
    assert [lesson.text for lesson in LessonFile(tmp_path / "lessons.jsonl").read()] == [ADVICE]
    assert not mulligan.audit(tmp_path, env=Bank).violations


def test_the_reflector_sees_nothing_that_the_agent_did_not(tmp_path):
    class Secretive(Bank):
        @classmethod
        def tasks(cls, split):
            return [Task(id=split, prompt=f"Deposit 5 to {split}.", data={"amount": 7351})]

    model = teller()
    repair(tmp_path, model, Secretive, attempts=1)
    assert "deposit(amount=6)" in model.requests[0].history[0].content
    assert not any("7351" in str(request.messages()) for request in model.requests)


def test_reflections_add_up_across_tries_and_a_resumed_job_does_not_ask_again(tmp_path):
    numbers = iter(range(9))
    model = teller(never_learns, lambda prompt: f"Note{next(numbers)}: {ADVICE}")
    repair(tmp_path, model, attempts=2)
    tries = repair(tmp_path, model, attempts=4)
    assert sum(map(is_reflection, model.requests)) == 2
    memories = sorted([text[4] for text in Memory.read(episode.guidance).reflections] for episode, _ in tries)
    assert list(map("".join, memories)) == ["0", "01", "012", "123"]


def test_a_try_that_passed_is_not_reflected_on(tmp_path):
    model = teller()
    assert len(repair(tmp_path, model, keep=2)) == 2
    assert sum(map(is_reflection, model.requests)) == 1


def test_a_reflector_that_is_down_leaves_the_try_unscored(tmp_path):
    def down(prompt):
        raise ModelError("down")

    with pytest.raises(MulliganError, match="could not be scored: down"):
        repair(tmp_path, teller(reflection=down))
    assert [episode.verdict.outcome for episode, _ in repair(tmp_path, teller())] == ["passed"]


def test_a_value_from_a_lesson_never_reaches_training_data_or_another_lesson(tmp_path):
    def parrot(request):
        turn = careless_teller(request)
        return "Done. X91" if request.guidance and turn == "Done." else turn

    file = LessonFile(tmp_path / "lessons.jsonl")
    file.add(Lesson(text="After a deposit, the code is X91."), limit=9)
    [(_, review)] = repair(tmp_path, teller(parrot), attempts=1, lessons=file.file)
    assert review.rejection == "value_from_guidance"
    assert len(file.read()) == 1


class Puzzle(ToolEnvironment):
    """Say the word."""

    hidden_verifier = True

    @classmethod
    def tasks(cls, split):
        return [Task(id=split, prompt=f"Solve the {split} puzzle.")]

    def feedback(self, answer):
        return Feedback("neat" in answer, "The puzzle check wants it tidier.")

    def verify(self, answer):
        return "right" in answer


def puzzler(first, later):
    return teller(lambda r: later if r.guidance else first, lambda prompt: "I should make the puzzle tidier.")


@pytest.mark.parametrize(
    ("first", "later", "episodes", "passed", "wrongly_accepted", "spoiled"),
    [
        ("neat wrong", "neat right", 1, 0, 1, 0),
        ("right", "neat wrong", 2, 0, 1, 1),
        ("wrong", "neat right", 2, 1, 0, 0),
        ("wrong", "right", 5, 1, 0, 0),
    ],
)
def test_only_feedback_starts_a_retry_where_the_verifier_is_hidden(
    tmp_path, first, later, episodes, passed, wrongly_accepted, spoiled
):
    result = reflect(tmp_path, env=Puzzle, model=puzzler(first, later))
    arm = result.reflexion
    assert (arm.episodes, arm.passed, arm.wrongly_accepted, arm.spoiled) == (
        episodes,
        passed,
        wrongly_accepted,
        spoiled,
    )
    assert (result.retried_on, result.first_trial.passed) == ("feedback", "right" in first)


def test_a_hidden_verdict_changes_no_request(tmp_path):
    class Contrary(Puzzle):
        def verify(self, answer):
            return "right" not in answer

    models = [puzzler("right", "wrong"), puzzler("right", "wrong")]
    for env, model in zip((Puzzle, Contrary), models, strict=True):
        reflect(tmp_path / env.__name__, env=env, model=model)
    assert models[0].requests == models[1].requests
    assert any("wants it tidier" in str(request.history) for request in models[0].requests)


def test_repair_refuses_a_hidden_verifier(tmp_path):
    with pytest.raises(MulliganError, match="mulligan reflect"):
        repair(tmp_path, puzzler("wrong", "right"), Puzzle)


def test_crashed_feedback_is_unscored(tmp_path):
    class Broken(Puzzle):
        def feedback(self, answer):
            raise OSError("no space")

    model = puzzler("wrong", "right")
    result = reflect(tmp_path, env=Broken, model=model)
    assert (result.first_trial.scored, result.reflexion.planned, result.reflexion.scored) == (1, 1, 0)
    assert not any(map(is_reflection, model.requests))


def test_reflect_reports_the_control_at_the_same_cap_and_resumes_without_a_request(tmp_path):
    model = teller(reflection=lambda prompt: ADVICE if "too vague" in prompt else "Sorry.")
    options = {"env": Bank, "model": model, "trials": 3, "lessons": tmp_path / "lessons.jsonl"}
    result = reflect(tmp_path, **options)
    assert (result.first_trial.rate, result.reflexion.rate, result.retry.rate) == (0, 1, 0)
    assert (result.retried_on, result.change.difference, result.retry.episodes) == ("verifier", 1, 18)
    assert (result.reflections, result.vague, result.still_vague) == (6, 6, 0)
    assert result.reflexion.usage.calls + result.retry.usage.calls - result.first_trial.usage.calls == len(
        model.requests
    )
    model.requests.clear()
    assert reflect(tmp_path, **options) == result
    assert not model.requests


@pytest.mark.parametrize("split", ["test", "dev"])
def test_held_out_tasks_leave_no_example_and_no_lesson(tmp_path, split):
    file = tmp_path / "lessons.jsonl"
    result = reflect(tmp_path, env=Bank, model=teller(), split=split, dev_share=0.6, trials=2, lessons=file)
    assert result.reflexion.rate == 1
    assert not file.exists()
    assert mulligan.stats(tmp_path).funnel.candidates == 0


def test_a_lesson_from_a_task_that_is_now_held_out_is_not_recalled(tmp_path):
    file, [test_task, *_], [train_task, *_] = LessonFile(tmp_path / "l"), Bank.tasks("test"), Bank.tasks("train")
    file.add(Lesson(text="A deposit from a test.", tasks=(test_task.fingerprint,)), limit=9)
    file.add(Lesson(text="Mind each deposit.", tasks=(train_task.fingerprint,)), limit=9)
    reflect(tmp_path, env=Bank, model=teller(), tasks=1, trials=2, lessons=file.file)
    [(episode, _)] = stored(tmp_path, method="reflexion")
    assert Memory.read(episode.guidance).lessons == ("Mind each deposit.",)


def test_a_stopped_run_ends_as_an_unbroken_one_does(tmp_path):
    def run(name, trials):
        model = teller(never_learns, lambda prompt: f"Note{len(prompt)}: {ADVICE}")
        result = reflect(tmp_path / name, env=Bank, model=model, tasks=2, trials=trials, faults=1)
        return result, stored(tmp_path / name)

    run("stopped", 3)
    result, episodes = run("stopped", 5)
    assert (result, episodes) == run("unbroken", 5)
    assert all(episode.faults for episode, _ in episodes)


def test_the_verifier_not_the_self_evaluation_decides_what_is_an_example(tmp_path):
    judge = Scripted(lambda request: "YES")
    result = reflect(tmp_path, env=Bank, model=teller(), split="train", evaluator="self", reflector_model=judge)
    assert (result.reflexion.episodes, result.reflexion.passed, result.reflexion.wrongly_accepted) == (6, 0, 6)
    assert (len(judge.requests), mulligan.stats(tmp_path).funnel.examples) == (6, 0)


def test_a_lesson_is_measured_on_other_tasks_and_becomes_a_skill(tmp_path):
    file, skills = tmp_path / "lessons.jsonl", tmp_path / "skills.toml"
    options = {"env": Bank, "model": teller(), "split": "train", "trials": 2, "lessons": file}
    reflect(tmp_path / "a", tasks=1, **options)
    with pytest.raises(MulliganError, match="--measure-lessons"):
        promote_lessons(file, out=skills)

    options["model"] = teller(reflection=lambda prompt: "Sorry.")
    result = reflect(tmp_path / "b", measure_lessons=True, **options)
    assert list(result.lifts.values()) == [Lift(failures=5, with_skill=5, without_skill=0)]
    promote_lessons(file, out=skills)
    assert [(skill.text, skill.lift.with_skill) for skill in load_skills(skills)] == [(ADVICE, 5)]
    assert not mulligan.audit(tmp_path / "b", env=Bank).violations


def test_resuming_neither_shows_a_job_its_own_lessons_nor_revives_a_removed_one(tmp_path):
    file = LessonFile(tmp_path / "lessons.jsonl")
    options = {"env": Bank, "model": teller(), "split": "train", "trials": 2, "lessons": file.file}
    reflect(tmp_path, tasks=1, **options)
    reflect(tmp_path, tasks=2, **options)
    assert not any(Memory.read(episode.guidance).lessons for episode, _ in stored(tmp_path))
    [lesson] = file.read()
    remove_lessons(file.file, lesson.id)
    reflect(tmp_path, tasks=2, **options)
    assert file.read() == []


@pytest.mark.parametrize(
    ("options", "message"), [({"measure_lessons": True}, "needs --lessons"), ({"split": "dev"}, "raise --dev-share")]
)
def test_reflect_explains_options_that_cannot_work(tmp_path, options, message):
    with pytest.raises(MulliganError, match=message):
        reflect(tmp_path, env=Bank, model=teller(), **options)


def test_an_environment_that_crashes_on_resuming_loses_no_stored_trial(tmp_path, monkeypatch):
    reflect(tmp_path, env=Bank, model=teller(), tasks=1, trials=2)
    before = stored(tmp_path)
    monkeypatch.setattr(Bank, "reference", lambda self: 1 / 0)
    assert reflect(tmp_path, env=Bank, model=teller(), tasks=1, trials=2).reflexion.scored == 0
    assert stored(tmp_path) == before
