"""What the actor is told before a trial."""

from dataclasses import dataclass, replace

_LESSONS = "Advice from other tasks, which may not apply:"
_REFLECTIONS = "You have tried this task before and failed. Your own advice, oldest first:"


@dataclass(frozen=True)
class Memory:
    """Each entry is one line, so a stored episode's guidance reads back as the memory that it was."""

    lessons: tuple[str, ...] = ()
    reflections: tuple[str, ...] = ()

    @classmethod
    def read(cls, guidance: str) -> "Memory":
        blocks = {title: entries for title, *entries in (block.split("\n- ") for block in guidance.split("\n\n"))}
        return cls(tuple(blocks.get(_LESSONS, ())), tuple(blocks.get(_REFLECTIONS, ())))

    def adding(self, reflection: str, size: int) -> "Memory":
        others = (earlier for earlier in self.reflections if earlier != reflection)
        return replace(self, reflections=(*others, reflection)[-size:])

    def __str__(self) -> str:
        blocks = {_LESSONS: self.lessons, _REFLECTIONS: self.reflections}
        return "\n\n".join("\n- ".join([title, *entries]) for title, entries in blocks.items() if entries)

    def after(self, task: str) -> str:
        """The prompt, with the advice where an environment's agent would see it."""
        return "\n\n".join(filter(None, [task, str(self)]))
