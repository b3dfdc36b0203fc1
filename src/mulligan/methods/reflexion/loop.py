"""The loop of trials, for a user's own agent and for an environment alike."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from mulligan.core.errors import EnvError, ModelError
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.reflector import Reflector
from mulligan.methods.reflexion.trial import Assessment, ReflexionResult, Trace, Trial

Actor = Callable[[Memory, Trial | None], Awaitable[Trace]]
"""Runs a trial, given the memory and the trial before it."""


async def run_trials(
    task: str,
    act: Actor,
    evaluate: Callable[[str, Trace], Awaitable[Assessment]],
    reflect: Reflector | None,
    memory: Memory,
    numbers: range,
) -> ReflexionResult:
    """Without a reflector these are plain retries, the control. `numbers` starts past 1 when a run resumes."""
    trials: list[Trial] = []
    try:
        for number in numbers:
            trace = await act(memory, trials[-1] if trials else None)
            trials.append(Trial(number, trace))  # now, so that a crash below does not lose the answer
            assessment = await evaluate(task, trace)
            trials[-1] = replace(trials[-1], assessment=assessment)
            if assessment.passed:
                return ReflexionResult("verified" if assessment.certifies else "unverified", tuple(trials))
            if reflect and number != numbers[-1]:
                reflection, memory = await reflect(task, trace, assessment.feedback, memory)
                trials[-1] = replace(trials[-1], reflection=reflection)
    except (ModelError, EnvError) as error:
        return ReflexionResult("unscored", tuple(trials), str(error))
    return ReflexionResult("failed", tuple(trials))
