"""Weighs the sources of a diagnosis. A person's label comes first, then the environment, the rules and the critic."""

from dataclasses import dataclass, field

from mulligan.core.episode import Episode, Label
from mulligan.core.model import Model
from mulligan.core.skills import Diagnosis
from mulligan.core.tasks import Task
from mulligan.diagnosis.critic import criticize
from mulligan.diagnosis.divergence import Reference, last_turn, made_too_early
from mulligan.diagnosis.evidence import TaskCheck, check_task, weigh
from mulligan.diagnosis.rules import suspect_turns
from mulligan.diagnosis.users import user_error
from mulligan.rollout.branching import Runner
from mulligan.store import Store
from mulligan.store.findings import Basis


@dataclass
class Investigator:
    store: Store
    runner: Runner | None = None
    critic: Model | None = None
    critic_name: str | None = None
    checks: dict[str, TaskCheck] = field(default_factory=dict)
    """By task fingerprint."""

    async def diagnose(self, episode: Episode) -> Diagnosis | None:
        """Looks again only with a source that the stored diagnosis lacked, and keeps what the other sources found."""
        findings, runner = self.store.findings, self.runner_of(episode)
        known, basis = findings.diagnosis(episode.id), findings.basis(episode.id)
        new = Basis(
            environment=runner.factory.identity if runner else basis and basis.environment,
            critic=self.critic_name or (basis and basis.critic),
        )
        if new == basis:
            return known

        diagnosis = known
        if basis is None or new.environment != basis.environment:
            diagnosis = await self._examine(episode, runner)
            if known and known.source == "critic" and _is_weak(diagnosis, episode):
                diagnosis = known
        if self.critic and (basis is None or new.critic != basis.critic) and _is_weak(diagnosis, episode):
            diagnosis = await criticize(self.critic, episode, await self.reference(episode)) or diagnosis
        diagnosis = labelled(diagnosis, findings.label(episode.id), episode)
        findings.add_diagnosis(episode.id, diagnosis, new)
        return diagnosis

    def runner_of(self, episode: Episode) -> Runner | None:
        return self.runner if self.runner and self.runner.factory.made(episode) else None

    async def reference(self, episode: Episode) -> Reference:
        runner = self.runner_of(episode)
        reference = (await self.check(runner, episode.task)).reference if runner else Reference()
        return reference if reference.calls else Reference(episode.reference, reference.answer)

    async def check(self, runner: Runner, task: Task) -> TaskCheck:
        if task.fingerprint not in self.checks:
            self.checks[task.fingerprint] = await check_task(runner, task)
        return self.checks[task.fingerprint]

    async def _examine(self, episode: Episode, runner: Runner | None) -> Diagnosis | None:
        failed = episode.verdict.outcome == "failed"
        if runner and (await self.check(runner, episode.task)).reference_fails:
            evidence = "The task's own reference solution fails the verifier, so this verdict says nothing."
            blame = {"cause": "evaluator_error", "pattern": "the reference solution fails", "source": "reference"}
            return Diagnosis.model_validate(
                {"message_index": last_turn(episode.path) or 0, "evidence": evidence, **blame}
            )
        reference = await self.reference(episode)
        findings = suspect_turns(episode.path, reference)
        finding = next(iter(findings), None)
        if runner and failed:
            finding = await weigh(runner, episode, findings, made_too_early(episode.path, reference))
        if finding is None or (not failed and finding.diagnosis.cause == "answer_inconsistency"):
            return None
        return user_error(episode, finding) or finding.diagnosis


def _is_weak(diagnosis: Diagnosis | None, episode: Episode) -> bool:
    """Rules blame the last turn when they know that something is missing, but not where it began."""
    if diagnosis is None or diagnosis.source == "critic":
        return True
    settled = diagnosis.status == "verified" or diagnosis.source == "label" or diagnosis.cause == "evaluator_error"
    return not settled and diagnosis.message_index == last_turn(episode.path)


def labelled(diagnosis: Diagnosis | None, label: Label | None, episode: Episode) -> Diagnosis | None:
    if label is None or (label.message_index is None and label.cause is None):
        return diagnosis
    found_at = diagnosis.message_index if diagnosis else last_turn(episode.path) or 0
    index = found_at if label.message_index is None else label.message_index
    cause = label.cause or (diagnosis.cause if diagnosis and index == found_at else "wrong_plan")
    evidence = label.note or "A person's label."
    return Diagnosis(message_index=index, cause=cause, evidence=evidence, source="label", pattern="as labelled")
