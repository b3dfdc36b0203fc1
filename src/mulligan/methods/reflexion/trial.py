"""What a trial leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mulligan.core.model import Usage

Quality = Literal["specific", "asked_again", "vague"]


@dataclass(frozen=True)
class Trace:
    """What an agent did in one trial. It holds nothing that the agent did not see."""

    answer: Any
    steps: Sequence[object] = ()
    """Its actions, in order. With its result in each, polling is not taken for a loop."""
    log: str = ""
    """The whole trial as text. Defaults to the steps and the answer."""

    @property
    def answer_text(self) -> str:
        return "" if self.answer is None else str(self.answer).strip()

    def __str__(self) -> str:
        return self.log or "\n".join([*map(str, self.steps), f"Answer: {self.answer_text}"])


@dataclass(frozen=True)
class Assessment:
    passed: bool
    feedback: str = ""
    certifies: bool = False
    """It comes from a check outside the agent. An opinion can start a retry, but verifies nothing."""
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Reflection:
    text: str
    quality: Quality
    """If it is `vague`, both replies were, and the text says only what was observed."""
    usage: Usage


@dataclass(frozen=True)
class Trial:
    number: int
    """From 1."""
    trace: Trace
    assessment: Assessment | None = None
    """None if the evaluator crashed."""
    reflection: Reflection | None = None

    @property
    def usage(self) -> Usage:
        """What it cost to evaluate the trial and reflect on it."""
        return sum((part.usage for part in (self.assessment, self.reflection) if part), Usage())


@dataclass(frozen=True)
class ReflexionResult:
    status: Literal["verified", "unverified", "failed", "unscored"]
    """`unverified` means that only heuristics or the model's own opinion accepted the answer."""
    trials: tuple[Trial, ...]
    error: str = ""
    """Why it is unscored."""

    @property
    def answer(self) -> Any:
        """The last trial's, whatever the status."""
        return self.trials[-1].trace.answer if self.trials else None

    @property
    def verified(self) -> bool:
        return self.status == "verified"

    @property
    def verified_on(self) -> int | None:
        """The number of the trial. Only 1 is a first attempt: later ones had the evaluator's verdicts to go on."""
        return self.trials[-1].number if self.verified else None

    @property
    def reflections(self) -> list[str]:
        return [trial.reflection.text for trial in self.trials if trial.reflection]
