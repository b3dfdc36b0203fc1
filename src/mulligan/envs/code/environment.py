"""The environment: one problem, one answer, visible tests for feedback and hidden tests for the verdict."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from mulligan.core.environment import Environment, Feedback, Opening, Step
from mulligan.core.errors import EnvError
from mulligan.core.record import digest
from mulligan.core.tasks import Task
from mulligan.core.tree import Transcript
from mulligan.envs.code.answers import Answer, read_answer
from mulligan.envs.code.humaneval import read_humaneval
from mulligan.envs.code.problems import Problem, read_problems
from mulligan.envs.code.running import Program, Report, require_sandbox, run_tests
from mulligan.envs.code.sandbox import Limits

_FAILURES_SHOWN = 3
_LAST_READ: dict[type["Code"], dict[str, Problem]] = {}


class Code(Environment):
    """Python problems: HumanEval's, or those in `file`."""

    hidden_verifier = True
    file: ClassVar[str | os.PathLike[str] | None] = None
    limits: ClassVar[Limits] = Limits()
    system: ClassVar[str] = (
        "You write Python, with the standard library only. Reply with the whole function in one code block. "
        "You may add assert statements after it, to test it."
    )

    @classmethod
    def from_file(cls, file: str | os.PathLike[str]) -> type["Code"]:
        return type(cls.__name__, (cls,), {"file": Path(file).expanduser().absolute(), "__module__": cls.__module__})

    @classmethod
    def problems(cls) -> Sequence[Problem]:
        return read_humaneval() if cls.file is None else read_problems(Path(cls.file))

    @classmethod
    def tasks(cls, split: str) -> Sequence[Task]:
        # A task holds only a digest of its tests, since its data is stored in the run and shown to critics.
        return [
            Task(id=problem.id, prompt=_prompt(problem), family="code", data={"problem": key})
            for key, problem in _read(cls).items()
            if problem.split == split
        ]

    @classmethod
    def inputs(cls) -> object:
        sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.rglob("*.py"))]
        return [list(_read(cls).values()), cls.limits, cls.system, sources]

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        problems = _LAST_READ.get(type(self)) or _read(type(self))
        if not (problem := problems.get(task.data.get("problem", ""))):
            raise EnvError(f"{task.id} is not among the problems, or has changed")
        self._problem = problem

    async def start(self) -> Opening:
        require_sandbox()
        return Opening(self.system, self.task.prompt)

    async def score(self, answer: str, transcript: Transcript) -> float:
        code = read_answer(answer, self._problem.stub)
        if not code.source:
            return 0.0
        report = await self._test(code, [self._problem.hidden_tests])
        if report.passed and not report.calls:
            raise EnvError(f"the tests of {self.task.id} never called the answer; name its function in entry_point")
        return float(report.passed)

    async def feedback(self, answer: str) -> Feedback | None:
        """With no test to run, code that does not load still fails, and other code gets no opinion."""
        code, given = read_answer(answer, self._problem.stub), self._problem.feedback_tests
        if not code.source:
            return Feedback(False, "No solution was found in the answer. Write the whole function in a code block.")
        tests = list(dict.fromkeys([*given, *code.tests]))
        report = await self._test(code, tests)
        if report.passed and not tests:
            return None
        return Feedback(report.passed, _describe(report, tests, given))

    async def reference(self) -> Sequence[Step]:
        solution = self._problem.whole_solution
        return [_fenced(solution)] if solution else []

    async def _test(self, code: Answer, tests: Sequence[str]) -> Report:
        return await run_tests(Program(code.source, self._problem.function, self._problem.context), tests, self.limits)


class AllHeldOut(Code):
    """Every problem as a test task, to compare with published scores."""

    @classmethod
    def problems(cls) -> Sequence[Problem]:
        return [problem.model_copy(update={"split": "test"}) for problem in super().problems()]


def _read(cls: type[Code]) -> dict[str, Problem]:
    """Each command reads the problems afresh, and its episodes share that reading."""
    _LAST_READ[cls] = {digest(problem.prompt, problem.tests): problem for problem in cls.problems()}
    return _LAST_READ[cls]


def _prompt(problem: Problem) -> str:
    parts = [f"Complete this function.\n\n{_fenced(problem.prompt)}" if problem.stub else problem.prompt.strip()]
    if problem.function not in problem.prompt:
        parts.append(f"Name the function `{problem.function}`.")
    if problem.visible_tests:
        parts += ["It must pass these tests, among others:", _fenced("\n".join(problem.visible_tests))]
    return "\n\n".join(parts)


def _fenced(code: str) -> str:
    return f"```python\n{code.strip()}\n```"


def _describe(report: Report, tests: Sequence[str], given: Sequence[str]) -> str:
    def titled(test: str) -> str:
        return f"{'Test' if test in given else 'Your own test, which may itself be wrong'}:\n{test}"

    failed = [f"{titled(test)}\nFailed: {why}" for test, why in zip(tests, report.failures, strict=False) if why]
    summary = f"{report.failures.count('')} of {len(tests)} tests passed." if tests else ""
    return "\n\n".join(filter(None, [summary, *failed[:_FAILURES_SHOWN], report.stopped]))
