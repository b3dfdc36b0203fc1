"""From a failed trial to a reflection."""

from dataclasses import dataclass, replace

from mulligan.core.reflexion_settings import ReflexionSettings
from mulligan.methods.reflexion.asking import Ask, Question
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.trial import Reflection, Trace
from mulligan.methods.reflexion.vagueness import why_vague
from mulligan.methods.reflexion.words import one_line, shorten

_REQUEST = (
    "You will start this task again, and see only what you write now. Do not solve it here. In two or three "
    "sentences, name the exact step or value that was wrong, and then say what you will do instead."
)
_CHARACTERS_PER_TOKEN = 5
"""Bounds a reflection from a plain function, which no token limit reaches."""


@dataclass(frozen=True)
class Reflector:
    ask: Ask
    settings: ReflexionSettings

    async def __call__(self, task: str, trace: Trace, feedback: str, memory: Memory) -> tuple[Reflection, Memory]:
        """The reflection, and the memory for the next trial."""
        reflection = await self._reflect(task, trace, feedback, memory)
        return reflection, memory.adding(reflection.text, self.settings.memory)

    async def _reflect(self, task: str, trace: Trace, feedback: str, memory: Memory) -> Reflection:
        limit = self.settings.trace_characters
        account = f"{shorten(str(trace), limit)}\n\nIt failed. {shorten(feedback, limit // 4)}".strip()
        if memory.reflections:
            account += "\n- ".join(["\n\nYou had already told yourself this:", *memory.reflections])
        question, evidence = Question(task, account, _REQUEST), f"{task} {trace} {feedback}"

        reply, usage = await self.ask(question)
        if not (objection := why_vague(reply, evidence)):
            return Reflection(self._tidy(reply), "specific", usage)
        complaint = f'You then wrote "{self._tidy(reply)}", which is too vague: {objection}.'
        reply, more = await self.ask(replace(question, trial=f"{account}\n\n{complaint}"))
        if not why_vague(reply, evidence):
            return Reflection(self._tidy(reply), "asked_again", usage + more)
        observed = feedback or f'The answer "{shorten(trace.answer_text, 200)}" was not accepted.'
        return Reflection(self._tidy(f"An earlier trial failed. {observed}"), "vague", usage + more)

    def _tidy(self, text: str) -> str:
        return shorten(one_line(text), self.settings.reflection_tokens * _CHARACTERS_PER_TOKEN)
