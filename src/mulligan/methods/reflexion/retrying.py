"""A task's retries in an environment, with reflections or plain, stored so that they resume."""

from dataclasses import dataclass, field
from typing import Literal

from mulligan.core.episode import Episode, Origin, Outcome
from mulligan.core.errors import EnvError, ModelError
from mulligan.core.model import Usage
from mulligan.methods.job import Job
from mulligan.methods.reflexion.episodes import answer_of, task_of, trace_of
from mulligan.methods.reflexion.evaluators import Evaluator
from mulligan.methods.reflexion.loop import run_trials
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.method import ReflexionMethod
from mulligan.methods.reflexion.reflector import Reflector
from mulligan.methods.reflexion.trial import Assessment, ReflexionResult, Trace, Trial
from mulligan.rollout.branching import Branch, Briefing
from mulligan.rollout.session import environment_code

Arm = Literal["reflexion", "retry"]
EvaluatorKind = Literal["external", "heuristic", "self"]


@dataclass(frozen=True)
class Series:
    """One arm's trials at one task, the first included."""

    episodes: list[Episode]
    result: ReflexionResult

    @property
    def outcome(self) -> Outcome:
        """The verifier's verdict on the last trial, even if an earlier one was better."""
        return "unscored" if self.result.status == "unscored" else self.episodes[-1].verdict.outcome

    @property
    def accepted(self) -> bool:
        """The evaluator saw no reason for another trial."""
        return self.result.status in ("verified", "unverified")

    @property
    def usage(self) -> Usage:
        """What it cost to evaluate and reflect on a trial is stored with the next one, and the last has no next."""
        last = [trial.usage for trial in self.result.trials[-1:] if trial.number == len(self.episodes)]
        return sum([episode.usage for episode in self.episodes] + last, Usage())


@dataclass
class Retrier:
    """Both arms start from the same first trial, and from the same assessment of it."""

    job: Job
    method: ReflexionMethod
    evaluator: EvaluatorKind
    first: Episode
    briefing: Briefing
    _assessments: dict[str, Assessment] = field(default_factory=dict)

    async def run(self, arm: Arm, trials: int) -> Series:
        episodes = [self.first]
        while len(episodes) < trials and (stored := self.job.stored(self.origin(arm, len(episodes) + 1))):
            episodes.append(stored)

        async def act(memory: Memory, previous: Trial | None) -> Trace:
            if previous:  # otherwise it is the last stored trial, which has yet to be evaluated
                episodes.append(await self._retry(arm, memory, previous))
            if (verdict := episodes[-1].verdict).outcome == "unscored":
                raise (ModelError if verdict.stop_reason == "model_error" else EnvError)(verdict.error)
            return trace_of(episodes[-1])

        async def evaluate(task: str, trace: Trace) -> Assessment:
            if (episode := episodes[-1]).id not in self._assessments:
                self._assessments[episode.id] = await self._evaluator_of(episode)(task, trace)
            return self._assessments[episode.id]

        reflect, memory = None, Memory()
        if arm == "reflexion":
            reflect = Reflector(self.method.asker(self.job, self.first.seed), self.method.settings)
            memory = self.method.memory_after(self.job, episodes[-1])
        result = await run_trials(task_of(self.first), act, evaluate, reflect, memory, range(len(episodes), trials + 1))
        return Series(episodes, result)

    def origin(self, method: str, key: object) -> Origin:
        first = self.first
        return self.job.origin(method, first.task, first.split, key, parent=first.id, faults=first.faults)

    async def run_guided(self, origin: Origin, memory: Memory, spent: Usage, **fields: object) -> Episode:
        """The origin keeps the guidance, which is how the review can check for leaks from it."""
        guided = origin.model_copy(update={"guidance": str(memory), **fields})
        return await self.job.run(Branch(guided, guidance=str(memory), spent=spent), self.briefing)

    async def _retry(self, arm: Arm, memory: Memory, previous: Trial) -> Episode:
        quality = previous.reflection.quality if previous.reflection else ""
        return await self.run_guided(self.origin(arm, previous.number + 1), memory, previous.usage, variant=quality)

    def _evaluator_of(self, episode: Episode) -> Evaluator:
        async def check(trace: Trace) -> Assessment | None:
            if not self.job.runner.factory.cls.hidden_verifier:
                return Assessment(episode.passed, certifies=True)
            async with self.job.runner.restored(episode.task, episode.faults, episode.path) as session:
                with environment_code():
                    feedback = await session.environment.feedback(answer_of(episode))
                    return Assessment(bool(feedback.passed), feedback.text) if feedback else None

        judge = self.method.asker(self.job, episode.seed, temperature=0) if self.evaluator == "self" else None
        return Evaluator(self.method.settings, external=check if self.evaluator == "external" else None, judge=judge)
