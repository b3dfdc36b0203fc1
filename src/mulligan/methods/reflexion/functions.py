"""A user's plain functions, as the actor, evaluator and model that the loop expects."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, cast

from mulligan.core.environment import Feedback
from mulligan.core.errors import EnvError, ModelError, MulliganError, describe
from mulligan.core.model import Model, Sampling, Usage
from mulligan.methods.reflexion.asking import Ask, Question, ask_model
from mulligan.methods.reflexion.calling import Call, count_arguments
from mulligan.methods.reflexion.loop import Actor
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.trial import Assessment, Trace, Trial

Function = Callable[..., Any]
_ACTION = re.compile(r"^\s*Action(?: \d+)?:(.*(?:\n\s*(?:Action Input|Observation)(?: \d+)?:.*)*)", re.MULTILINE)


def as_actor(agent: Function, task: str, call: Call) -> Actor:
    wants_list = count_arguments(agent, "agent", "(prompt) or (task, reflections)") == 2

    async def act(memory: Memory, previous: Trial | None) -> Trace:
        arguments = (task, [*memory.lessons, *memory.reflections]) if wants_list else (memory.after(task),)
        with _crashes_as(ModelError, "agent"):
            reply = await call(agent, *arguments)
        if isinstance(reply, Trace):
            return reply
        if not isinstance(reply, str):
            return Trace(reply)
        steps = [" ".join(re.sub(r"Observation(?: \d+)?:", "gave", step).split()) for step in _ACTION.findall(reply)]
        return Trace(reply, steps, log=reply)

    return act


def as_external(evaluator: Function, task: str, call: Call) -> Callable[[Trace], Awaitable[Assessment]]:
    wants_task = count_arguments(evaluator, "evaluator", "(answer) or (task, answer)") == 2

    async def check(trace: Trace) -> Assessment:
        with _crashes_as(EnvError, "evaluator"):
            return _assessment(await call(evaluator, *([task] if wants_task else []), trace.answer))

    return check


def as_ask(model: Function | Model, role: str, sampling: Sampling, call: Call) -> Ask:
    if hasattr(model, "complete"):
        called = SimpleNamespace(complete=lambda request: call(model.complete, request))
        return ask_model(cast(Model, called), sampling, seed=0)
    wants_parts = count_arguments(model, role, "(prompt) or (task, trajectory)") == 2

    async def ask(question: Question) -> tuple[str, Usage]:
        with _crashes_as(ModelError, role):
            reply = await call(model, *((question.task, question.trial) if wants_parts else (str(question),)))
        if not isinstance(reply, str | bool | None):
            raise MulliganError(f"the {role} returned a {type(reply).__name__}; it must return the reply's text")
        return "" if reply is None else str(reply), Usage(calls=1)

    return ask


def _assessment(verdict: Any) -> Assessment:
    """Text alone is refused, since "FAILED" is as true to Python as "passed"."""
    match verdict:
        case Feedback(passed=score, text=feedback) | (score, feedback):
            pass
        case score:
            feedback = ""
    if isinstance(score, str) or not hasattr(score, "__float__") or not 0 <= float(score) <= 1:
        raise EnvError(
            f"the evaluator returned {verdict!r}; it must return a bool, a score from 0 to 1, or (bool, text)"
        )
    return Assessment(float(score) == 1, str(feedback or ""), certifies=True)


@contextmanager
def _crashes_as(kind: type[Exception], role: str) -> Iterator[None]:
    try:
        yield
    except (MulliganError, ModelError, EnvError):
        raise
    except Exception as error:
        raise kind(f"the {role} crashed: {describe(error)}") from error
