"""One arm with one seed: its repairs, its training and its evaluation."""

from dataclasses import dataclass, replace
from pathlib import Path

from mulligan.evaluation.results import Scores
from mulligan.evaluation.sheets import Sheet
from mulligan.models.prompting import Prompt
from mulligan.models.rendering import Renderer
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.commands.evaluate import Lineup, sit, summarise
from mulligan.pipeline.commands.repair import failures_and_skills
from mulligan.pipeline.comparison.examples import longest_turn, ration_for
from mulligan.pipeline.comparison.results import Trial, Used
from mulligan.pipeline.comparison.sampling import Sampled, sample_arm
from mulligan.pipeline.comparison.standings import Marks, marks_of
from mulligan.pipeline.comparison.trainees import Trainee
from mulligan.pipeline.courses import Planner
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.options import RepairOptions
from mulligan.pipeline.prompts import as_patch, skill_line
from mulligan.pipeline.roles import Role
from mulligan.pipeline.train_options import TrainOptions
from mulligan.rollout.branching import Runner
from mulligan.store import Store

Entrant = tuple[Trial, Marks | None]


@dataclass(frozen=True)
class Examiner:
    """Every model gets the same tasks, faults and sampling seeds."""

    run: Path
    runner: Runner
    options: EvalOptions
    lineup: Lineup

    def start(self, prompt: Prompt | None = None) -> Entrant:
        """The starting model. It must come first, so that the erroneous histories hold its mistakes."""
        role = replace(self.lineup.roles[0], prompt=prompt)
        sheet = wait_for(sit(self.run, self.runner, role, self.options, self.lineup.plan))
        return Trial(seed=self.options.seed, scores=self.scores(role, sheet)), marks_of(sheet)

    def scores(self, role: Role, sheet: Sheet) -> Scores:
        return summarise(self.run, self.runner, replace(self.lineup, roles=[role]), [sheet]).model


@dataclass(frozen=True)
class Terms:
    """What is the same for every arm."""

    examiner: Examiner
    collected: str
    demonstrated: list[str]
    rehearse: int
    training: TrainOptions
    renderer: Renderer
    sampled_cap: int
    trained_cap: int
    keep_checkpoints: bool

    def prompted(self, repairs: RepairOptions) -> Entrant:
        """The starting model, with the skills that these repairs would use in its system prompt."""
        examiner = self.examiner
        _, skills = wait_for(failures_and_skills(examiner.run, examiner.runner, repairs, self.collected))
        if not skills:
            return Trial(seed=repairs.seed), None
        return examiner.start(Prompt(patch=as_patch(map(skill_line, skills)), sources_known=not repairs.skills))

    def trained(self, repairs: RepairOptions | None, number: int) -> Entrant:
        """With no `repairs`, on successes only. `number` counts the arm's seeds from 0."""
        examiner, sampled, seed = self.examiner, Sampled(), self.examiner.options.seed + number
        if repairs:
            seeded = repairs.model_copy(update={"seed": seed})
            sampled = wait_for(sample_arm(examiner.run, examiner.runner, seeded, self.collected, self.sampled_cap))
        options = self.training.model_copy(update={"seed": self.training.seed + number})
        with Store.open(examiner.run, "write") as store:
            planner = Planner(store, self.renderer, options, [self.collected], self.demonstrated, self.rehearse)
            ration = ration_for(planner, sampled, self.trained_cap)
            used = Used(
                sampled_tokens=sampled.tokens,
                discarded_tokens=sampled.discarded_tokens,
                reached_cap=bool(sampled.discarded_tokens),
                own=ration.funnel,
                shared_examples=len(ration.shared),
                long_examples=sum(longest_turn(example) > options.max_tokens for example in ration.own),
            )
            if not (ration.own if repairs else ration.shared):
                return Trial(seed=seed, used=used), None
            planner = replace(planner, options=options.model_copy(update={"epochs": ration.epochs}))
            trainee = Trainee.of(planner, planner.sft_on(ration.epoch, ration.funnel), options.model)

        training = {name: trainee.trained().training[name] for name in ("trained_tokens", "steps")}
        used = used.model_copy(update=training | {"passes": ration.passes, "trained_less": ration.is_short})
        sheet = trainee.sit(examiner.runner, examiner.options, examiner.lineup.plan)
        if not self.keep_checkpoints and all(entry.scored for entry in sheet.entries.values()):
            trainee.drop()
        scores = examiner.scores(Role(str(trainee.folder)), sheet)
        checkpoint = trainee.folder if trainee.has_weights else None
        return Trial(seed=seed, used=used, scores=scores, checkpoint=checkpoint), marks_of(sheet)
