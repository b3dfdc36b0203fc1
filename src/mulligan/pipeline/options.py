"""The settings of the stages that run episodes, written once for the command line, Python and `mulligan.toml`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, SkipValidation, model_validator

from mulligan.core.agent_r_settings import AgentRSettings
from mulligan.core.policy_settings import Share as Share
from mulligan.core.record import Record
from mulligan.core.reflexion_settings import ReflexionSettings
from mulligan.core.spending import Price
from mulligan.pipeline.model_options import Count as Count
from mulligan.pipeline.model_options import Limits, Positive, Urls


def _names(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    split = (map(str.strip, item.split(",")) if isinstance(item, str) else [item] for item in items)
    return [name for names in split for name in names if name]


Names = Annotated[list[str], BeforeValidator(_names)]
"""A list, or one string with commas."""
if TYPE_CHECKING:
    Named = Any
    Methods = list[Any]
else:
    Methods = Annotated[list[SkipValidation[str]], BeforeValidator(_names)]
    Named = SkipValidation[str | None]
    """A name on the command line. In Python, a path or the object itself will do too."""
Temperature = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class EnvOptions(Record):
    env: Named = None
    """A built-in name, file.py:Class or module:Class. In Python, also the class itself."""
    allow_external: bool = False
    """Let tools that change the world run, again for every branch and replay."""
    concurrency: Count | None = None
    """Episodes at once. The default is 128 for the embedded engine, and otherwise 16 for each server."""


Stage = TypeVar("Stage", bound="AgentOptions")


class AgentOptions(Limits, EnvOptions):
    agent: Named = None
    """Your own loop, as file.py:function, to run in place of Mulligan's, which is named builtin."""
    model: Named = None
    """A served model's name with --base-url, else a Hugging Face name or folder. Defaults to the run's model."""
    base_url: Urls = None
    """An OpenAI-compatible endpoint, such as http://localhost:8000/v1. Repeat it, or use commas, to spread the work
    over several servers of one model."""
    api_key_env: str | None = None
    """The environment variable that holds the key for --base-url."""
    extra: Named = None
    """Fields to add to each request to --model, as JSON: '{"chat_template_kwargs": {"enable_thinking": false}}'."""
    price: Price | None = None
    """What --model costs for a million prompt tokens, and for a million sampled tokens."""
    max_requests: Count | None = None
    """Requests at once to any one endpoint, whichever roles share it."""
    timeout: Positive | None = None
    """Seconds to wait for a reply before trying again, and for --agent to do something. The default is 600."""
    user_model: Named = None
    """The model that plays a simulated user, and writes corrections. Any role's model is a name at --base-url, or
    JSON with name and any of label, base_url, api_key_env, local, extra, price, max_requests and timeout."""
    max_turns: Count = 30
    """Assistant turns in an episode, from its branch point."""
    max_tokens: Count = 2048
    """Tokens in a turn."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Nucleus sampling."""
    dev_share: float = Field(default=0.0, ge=0, lt=1)
    """The share of the train tasks that is set aside for `eval --split dev`."""
    seed: int = 0
    """Decides samples, faults and planted mistakes."""

    def for_stage(self, stage: type[Stage], **settings: Any) -> Stage:
        """Options for one stage of this command. What the stage spends counts against the same limits."""
        options = stage(**{name: getattr(self, name) for name in AgentOptions.model_fields} | settings)
        options._meter = self._meter
        return options


class CollectSettings(Record):
    tasks: Count | None = None
    """How many train tasks to run. Defaults to all."""
    samples: Count = 1
    """Episodes for each task."""
    faults: Share = 0.0
    """The share of episodes that meet a fault."""
    mistakes: Share = 0.0
    """The share of episodes that start from a mistake planted in the reference solution."""
    temperature: Temperature = 1.0
    """0 is greedy."""

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.faults + self.mistakes > 1 + 1e-9:
            raise ValueError("faults and mistakes are shares of the episodes, so they must add up to 1 at most")
        return self


class RepairSettings(Record):
    method: Methods = Field(default=["sr", "kr", "ur"], min_length=1)
    """With commas: sr, kr, ur, forward, agent-r, reflexion, perturb, the controls retry, retry-sr and retry-forward,
    or file.py:function."""
    skills: Path | None = None
    """A TOML file of skills, used in place of the environment's. With neither, skills are mined by rule."""
    attempts: Count = 4
    """The most tries for each failure and method."""
    keep: Count = 1
    """Examples to keep for each failure and method, after which its tries stop."""
    budget: Count | None = None
    """Tries in all. They go to the task families that retain least."""
    failures: Count | None = None
    """How many failures to repair. Defaults to all."""
    temperature: Temperature = 1.0
    """0 is greedy."""
    pass_mark: float | None = Field(default=None, gt=0, le=1)
    """The score at which a repair passes, in place of the environment's. Evaluation keeps the environment's."""
    agent_r: AgentRSettings = AgentRSettings()
    reflexion: ReflexionSettings = ReflexionSettings()


class DiagnoseSettings(Record):
    critic_model: Named = None
    """A model to ask where the rules find nothing, or can only blame the last turn."""
    replay_budget: int = Field(default=0, ge=0)
    """Episodes to spend on testing hypotheses by replay, with --env and the policy."""
    replay_samples: int = Field(default=8, ge=4)
    """Episodes from before a suspected turn, and as many from after it."""


class CollectOptions(CollectSettings, AgentOptions):
    def job_settings(self) -> dict[str, Any]:
        return self.model_dump(include={"temperature", "faults", "mistakes"})


class RepairOptions(RepairSettings, AgentOptions):
    pass


class DiagnoseOptions(DiagnoseSettings, AgentOptions):
    pass


class SkillsOptions(AgentOptions):
    out: Path = Path("skills.toml")
    """The TOML file to write."""
    overwrite: bool = False
    """Replace --out if it exists."""
    skills: Path | None = None
    """Measure the skills in this file, and mine none."""
    miner_model: Named = None
    """A model that writes skills too, beside the rules."""
    lift: int = Field(default=16, ge=0)
    """With --env, the most failures to measure each skill on. Each takes two episodes."""


class ReflectOptions(ReflexionSettings, AgentOptions):
    split: Literal["test", "dev", "train"] = "test"
    """Only train tasks leave examples and lessons."""
    tasks: Count | None = None
    """How many tasks to run. Defaults to all."""
    trials: Count = 5
    """The most trials for a task, the first included. Plain retries get as many."""
    evaluator: Literal["external", "heuristic", "self"] = "external"
    """What starts a retry. External is the verifier or, where that is hidden, the environment's feedback."""
    faults: Share = 0.0
    """The share of tasks that meet a fault, in every trial."""
    temperature: Temperature = 1.0
    """0 is greedy, which makes plain retries repeat the first trial."""
    measure_lessons: bool = False
    """Also retry failures with one lesson at a time, and store each lesson's lift over a plain retry."""
    reflector_model: Named = None
    """The model that reflects and self-evaluates. Defaults to --model."""

    @model_validator(mode="after")
    def _can_measure(self) -> Self:
        if self.measure_lessons and not (self.lessons and self.split == "train" and self.trials > 1):
            raise ValueError("measuring lessons needs --lessons FILE, --split train and at least 2 trials")
        return self

    def job_settings(self) -> dict[str, Any]:
        return self.model_dump(include={"temperature", "split", "evaluator", "faults"}) | self.identity()


class CheckOptions(EnvOptions):
    tasks: Count
