"""Runs repair methods over a run's failures."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from mulligan.core.episode import Episode, Origin, Review
from mulligan.core.errors import EnvError, ModelError
from mulligan.core.model import Usage
from mulligan.core.skills import BLAMELESS, Skill
from mulligan.diagnosis.skills import match_skills
from mulligan.methods.attempt import Attempt, Learner, Method
from mulligan.methods.job import Job
from mulligan.methods.tally import Tallied

_WAVES = 8


@dataclass
class Case:
    """One method's progress with one failure."""

    failure: str
    family: str
    method: str
    tries: int = 0
    accepted: int = 0
    closed: bool = False
    usage: dict[str, Usage] = field(default_factory=dict)
    """Of each try, by its candidate's id, in every role. The episodes of a search are not in it."""


@dataclass(frozen=True)
class Repairer:
    """Each method gets up to `attempts` tries at each failure, and stops once it has `keep` examples."""

    job: Job
    methods: Mapping[str, Method]
    skills: Sequence[Skill]
    attempts: int
    keep: int = 1

    def cases(self, families: Mapping[str, str]) -> list[Case]:
        """`families` has the family of each failure."""
        return [Case(failure, family, method) for failure, family in families.items() for method in self.methods]

    async def repair_all(self, cases: Sequence[Case]) -> None:
        async def finish(case: Case) -> None:
            while not case.closed:
                await self.advance(case)

        await self.job.for_each("repair", cases, finish)

    async def repair_within(self, budget: int, cases: Sequence[Case], pool: Counter[str], passed: Counter[str]) -> None:
        """Spend `budget` tries in waves, on the families that retain least of their `pool` of first attempts."""
        wave_size = -(-budget // _WAVES)
        while budget:
            repaired = {case.failure: case.family for case in cases if case.accepted}
            wave = steer(cases, pool, passed + Counter(repaired.values()), min(budget, wave_size))
            if not wave:
                return
            spent = sum(case.tries for case in wave)
            await self.job.for_each("repair", wave, self.advance)
            budget -= sum(case.tries for case in wave) - spent

    async def advance(self, case: Case) -> None:
        """Makes the case's next try, or reads it back."""
        store = self.job.store
        failure = store.episode(case.failure)
        assert failure is not None
        lineage = {"parent": failure.id, "faults": failure.faults}
        diagnosis = store.findings.diagnosis(failure.id)
        wrong_turn = diagnosis.message_index if diagnosis else None  # a corrected diagnosis gets new tries
        *earlier, origin = (
            self.job.origin(case.method, failure.task, "train", failure.seed, wrong_turn, number, **lineage)
            for number in range(case.tries + 1)
        )
        job = Tallied(self.job)
        if not job.stored(origin):
            await self._try(job, origin, failure, tuple(filter(None, (store.episode(other.id) for other in earlier))))
        decision, episode = store.review(origin.id), store.episode(origin.id)
        assert decision is not None
        if episode and decision.rejection is None and isinstance(method := self.methods[case.method], Learner):
            method.learn(episode)
        ran = episode is not None
        case.usage[origin.id] = episode.usage + episode.user_usage if episode else job.usage
        case.tries += ran
        case.accepted += decision.rejection is None
        outage = decision.rejection == "unscored"  # it must not use up the tries: the same command goes on from here
        case.closed = not ran or outage or case.accepted >= self.keep or case.tries >= self.attempts

    async def _try(self, job: Tallied, origin: Origin, failure: Episode, earlier: tuple[Episode, ...]) -> None:
        diagnosis = job.store.findings.diagnosis(failure.id)
        if job.lacks_loop_of(failure):
            job.store.reject(origin, Review(rejection="needs_its_agent"))
            return
        if diagnosis and diagnosis.cause in BLAMELESS:
            if diagnosis.source != "critic":
                job.store.reject(origin, Review(rejection=diagnosis.cause, detail=diagnosis.evidence))
                return
            diagnosis = None  # a guess that the agent is blameless is no reason not to try
        matched = match_skills(self.skills, failure.path, diagnosis)
        try:
            briefing = await job.runner.brief(origin.task)
            attempt = Attempt(job, origin, failure, diagnosis, briefing, matched[len(earlier) % len(matched)], earlier)
            branch = await self.methods[origin.method](attempt)
        except (ModelError, EnvError) as error:
            self.job.record_unscored(origin, error)
            return
        if isinstance(branch, str):
            job.store.reject(origin, Review(rejection=branch))
        else:  # a method with a model of its own reports more than the tally
            await job.run(replace(branch, spent=max(branch.spent, job.usage, key=lambda usage: usage.calls)), briefing)


def steer(cases: Sequence[Case], pool: Counter[str], retained: Counter[str], size: int) -> list[Case]:
    """Choose a wave. Each try goes to the family that would retain least if the tries before it all succeeded."""
    repaired = {case.failure for case in cases if case.accepted}
    waiting: defaultdict[str, deque[Case]] = defaultdict(deque)
    for case in sorted(cases, key=lambda case: (case.failure in repaired, case.tries)):
        if not case.closed:
            waiting[case.family].append(case)
    hoped, wave = retained.copy(), list[Case]()
    while waiting and len(wave) < size:
        family = min(waiting, key=lambda family: (hoped[family] / pool[family], family))
        wave.append(waiting[family].popleft())
        hoped[family] += 1
        if not waiting[family]:
            del waiting[family]
    return wave
