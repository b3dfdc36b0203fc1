"""Episodes, their verdicts, and the decision on whether to train on them."""

from typing import Literal

from pydantic import Field

from mulligan.core.faults import Schedule
from mulligan.core.messages import ToolCall
from mulligan.core.model import Sampling, Usage
from mulligan.core.record import Record
from mulligan.core.skills import Cause
from mulligan.core.tasks import Split, Task
from mulligan.core.tree import Path

Outcome = Literal["passed", "failed", "unscored"]
StopReason = Literal[
    "answered",
    "ended",  # the environment ended the episode
    "max_turns",
    "max_tokens",
    "context_full",
    "model_error",
    "environment_error",
    "agent_error",  # a user's own loop crashed, hung, or did what cannot be recorded
    "replay_differs",
    "log_ends",  # an imported log stops after a result or the user's words, and does not say why
    "aborted",  # a user's own loop, or the harness that wrote an imported log, gave up on the agent
]
FINISHED: tuple[StopReason, ...] = ("answered", "ended", "log_ends")
Scope = Literal["replayed", "executed", "recorded"]
Omission = Literal["non_text_content", "missing_result", "missing_call", "other_context"]
FIRST_ATTEMPTS = ("collect", "import")
"""The methods whose failures are diagnosed and repaired."""


class Verdict(Record):
    outcome: Outcome
    stop_reason: StopReason
    score: float | None = None
    pass_mark: float = 1.0
    judged: bool = False
    """The score came from a model judge."""
    labelled: bool = False
    """A person's label set the outcome."""
    error: str = ""
    """Why there is no score."""


class Origin(Record):
    """Where an episode comes from. It is all known before the episode runs."""

    id: str
    job: str
    method: str
    task: Task
    split: Split
    round: int = 0
    seed: int = 0
    faults: Schedule = ()
    parent: str | None = None
    """The episode that this one branched from."""
    skill: str = ""
    guidance: str = ""
    """The private text that shaped the episode. It is kept for audits, and is never part of the path."""
    keeps_mistake: bool = False
    """The branch point lies after a wrong turn."""
    variant: str = ""
    """The style of a correction, or the kind of a planted mistake or erroneous history."""


class Episode(Origin):
    path: Path = ()
    branch: int = 0
    """How many events of the path lead up to the branch point."""
    verdict: Verdict
    environment: str
    """The name and version of the environment, which holds the verifier."""
    state: str = ""
    """A digest of the final state."""
    agent: str = ""
    """The name and version of the user's own loop, if one ran."""
    model: str = ""
    sampling: Sampling | None = None
    max_turns: int | None = None
    """The policy's budget, from the branch point."""
    usage: Usage = Usage()
    user_usage: Usage = Usage()
    """What the simulated user cost."""
    recorded: bool = False
    """It was imported, and no environment has reproduced it."""
    reference: tuple[ToolCall, ...] = ()
    """The right calls, where an imported log gives them, or where they decide if a refused call gets loss."""
    source: str = ""
    """The file and line that it was imported from."""
    omission: Omission | None = None
    """What the agent saw or did that an imported path does not show. Such an episode is never an example."""

    @property
    def passed(self) -> bool:
        return self.verdict.outcome == "passed"


class Review(Record):
    """The decision on a candidate: the messages to train, or why there are none."""

    trained: tuple[int, ...] = ()
    scope: Scope = "executed"
    rejection: str | None = None
    detail: str = ""


class Label(Record):
    """What a person says about an episode. It overrides what a model or a rule said."""

    outcome: Literal["passed", "failed"] | None = None
    message_index: int | None = Field(default=None, ge=0)
    """The first wrong turn."""
    cause: Cause | None = None
    veto: bool = False
    """Never train on the episode, or on a repair of it."""
    note: str = ""


class History(Record):
    """An erroneous history, frozen so that every model is asked to recover from the same mistake."""

    kind: str
    damaging: bool
    """The mistake was a write that took effect."""
    faults: Schedule = ()
    path: Path
