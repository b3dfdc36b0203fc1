"""How to train on the policy's own rollouts."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mulligan.core.record import Record

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_DAPO = {"clip_high": 0.28, "mean": "token"}
PRESETS: dict[str, dict[str, Any]] = {
    "grpo": {},
    "dapo-gspo": _DAPO | {"ratio": "sequence", "kl": 0.05, "group_size": 4, "resample": 3, "reward": "reflection"},
    "agent-reflex": _DAPO | {"kl": 0.01, "distill": 0.01, "faults": 0.25},
}


class PolicySettings(Record):
    preset: Literal["grpo", "dapo-gspo", "agent-reflex"] = "grpo"
    """Gives the defaults of the other on-policy settings. Those shown are grpo's."""
    steps: int = Field(default=100, gt=0)
    """How many batches to sample and train on."""
    group_size: int = Field(default=8, ge=2)
    """Rollouts from one start, under one fault schedule."""
    updates: int = Field(default=1, gt=0)
    """Optimiser updates on each batch. Clipping acts only from the second."""
    temperature: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    """Of sampling, and so of the log-probabilities in the loss."""

    reward: Literal["verifier", "reflection"] = "verifier"
    """The environment's score, or the reflection reward of one turn after each of the run's perturbations."""
    faults: Share = 0.0
    """The share of groups that meet a fault."""
    mistakes: Share = 0.0
    """The share of groups that start from a mistake planted in the reference solution."""
    from_failures: Share = 0.0
    """The share of groups that start from one of the run's failures, just after its first wrong turn."""
    resample: int = Field(default=0, ge=0)
    """How many times a group whose rewards are all equal is replaced by another."""

    ratio: Literal["token", "sequence"] = "token"
    """Whether each token has its own probability ratio, or a rollout has one, as in GSPO."""
    mean: Literal["token", "sequence"] = "sequence"
    """Whether every token of a step weighs the same, as in DAPO, or every rollout."""
    clip_low: float = Field(default=0.2, ge=0, lt=1)
    """The ratio is clipped at 1 less this."""
    clip_high: Weight = 0.2
    """The ratio is clipped at 1 plus this."""
    kl: Weight = 0.04
    """The weight of the divergence from the starting model. At 0, no reference is held or run."""
    distill: Weight = 0.0
    """The weight of gated skill distillation."""
    distill_on: Literal["passed", "all"] = "passed"
    """Passed rollouts that have a matching skill, or all rollouts, as in Agent-Reflex's own code."""

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: Any) -> Any:
        return PRESETS.get(str(given.get("preset")), {}) | given if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _starts_fit(self) -> Self:
        troubled = self.faults + self.mistakes + self.from_failures
        if troubled > 1 + 1e-9:
            raise ValueError("faults, mistakes and from_failures are shares; make them add up to 1 at most")
        if self.reward == "reflection" and (troubled or self.distill):
            raise ValueError(
                "the reflection reward scores one turn after a perturbation; "
                "set faults, mistakes, from_failures and distill to 0, or use the verifier's reward"
            )
        return self
