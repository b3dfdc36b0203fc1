"""The result of a comparison, and how a run keeps it."""

from pathlib import Path

from mulligan.core.files import write_whole
from mulligan.core.record import Record
from mulligan.data.examples import Funnel
from mulligan.data.stats import Outcomes
from mulligan.evaluation.rates import Change, Rate
from mulligan.evaluation.results import Scores

START, SUCCESSES, RETRIES, PROMPT = "start", "successes", "retries", "prompt"
CONTROLS = (SUCCESSES, RETRIES, PROMPT)
ALL_SUITES = "all"


class Used(Record):
    """What an arm took, with one seed."""

    sampled_tokens: int = 0
    """In all roles, for the tries that fit under the cap."""
    discarded_tokens: int = 0
    """For tries that were under way when the cap was reached. Nothing of them is trained on."""
    reached_cap: bool = False
    """If not, the arm ran out of tries first."""
    own: Funnel = Funnel(candidates=0, examples=0, rejections={})
    """The arm's own candidates."""
    shared_examples: int = 0
    """The successes and the rehearsal, which every arm gets."""
    trained_tokens: int = 0
    passes: float = 0
    """How often a mean token of its examples was trained on."""
    steps: int = 0
    trained_less: bool = False
    """It had too few examples to reach the cap in `epochs` passes."""
    long_examples: int = 0
    """Its own examples with a turn of more than `max_tokens`. Evaluation would cut such a turn off, and fail it."""


class Trial(Record):
    """An arm with one seed."""

    seed: int
    used: Used = Used()
    scores: Scores | None = None
    """None if there was nothing to train on, or no skill to put in the prompt."""
    checkpoint: Path | None = None
    """None if nothing was trained, or the weights were dropped."""


class Standing(Record):
    """An arm in one suite, over its seeds. The intervals resample tasks, and say nothing of other seeds."""

    rate: Rate
    by_seed: dict[int, float | None]
    over_start: Change | None
    over_successes: Change | None
    over_best_control: Change | None


class ArmResult(Record):
    methods: list[str]
    trials: list[Trial]
    suites: dict[str, Standing]
    """With `all` for every suite together. It is empty for an arm that has no scores."""


class Stint(Record):
    dev: Rate
    chosen: bool


class Comparison(Record):
    run: Path
    environment: str
    split: str
    tasks: int
    model: str
    """The starting model."""
    stints: list[Stint]
    """Of a warm start that was repeated to level off."""
    levelled_off: bool | None
    collected: Outcomes
    sampled_cap: int
    trained_cap: int
    best_control: dict[str, str]
    """In each suite."""
    arms: dict[str, ArmResult]
    """The starting model, the controls, then the rest."""

    @property
    def file(self) -> Path:
        return self.run / f"comparison-{self.split}.json"

    def keep(self) -> None:
        with write_whole(self.file) as stream:
            stream.write(self.model_dump_json(indent=2) + "\n")
