"""Sample a batch with the present weights, update them, and repeat."""

import logging
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass
from statistics import fmean

from mulligan.core.errors import MulliganError
from mulligan.core.model import Model
from mulligan.core.policy_settings import PolicySettings
from mulligan.core.train_settings import TrainSettings
from mulligan.methods.job import for_each
from mulligan.methods.on_policy.groups import Groups
from mulligan.methods.on_policy.places import Place
from mulligan.methods.on_policy.recording import Policy, Recorder
from mulligan.models.engine import Engine
from mulligan.models.local import LocalModel
from mulligan.models.rendering import Renderer
from mulligan.training import Loop, Outputs, PolicyBatch, Rollout, TrainResult

log = logging.getLogger(__name__)
Group = list[Rollout]


@dataclass(frozen=True)
class OnPolicy:
    policy: Policy
    counted: Model
    """The policy, behind whatever counts and limits its calls."""
    groups: Groups
    settings: PolicySettings
    fitting: TrainSettings
    concurrency: int

    async def train(self, model_name: str, renderer: Renderer, outputs: Outputs) -> TrainResult:
        settings = self.settings
        loop = Loop(model_name, self.fitting.slowed(), settings.steps, settings.updates, settings)
        self.policy.local = LocalModel(renderer, engine := Engine(loop.model))
        async with aclosing(self.policy):
            with loop.running(outputs) as steps:
                for step in steps:
                    groups, metrics = await self._sample(step)
                    engine.weights_changed()  # ahead of the update, which needs the caches' memory
                    batch = PolicyBatch(loop.learner, groups, settings, metrics)
                    loop.step(batch.backward)
        return loop.result

    async def _sample(self, step: int) -> tuple[list[Group], dict[str, float]]:
        """The reward that is logged is the first wave's, since replacing groups would bias it."""
        numbers = range(step * self.fitting.batch_size, (step + 1) * self.fitting.batch_size)
        unscored: Counter[str] = Counter()
        groups = await self._wave([Place(number, 0) for number in numbers], unscored)
        rewards = [rollout.reward for group in groups.values() for rollout in group]
        if unscored:
            summary = f"{unscored.total()} rollouts of step {step + 1} have no score: {unscored.most_common(1)[0][0]}"
            if not rewards:
                raise MulliganError(f"{summary}; mend that, then run the same command")
            log.warning("%s. They are left out.", summary)
        scored = len(rewards)
        for wave in range(1, 1 + self.settings.resample):
            places = [Place(number, wave) for number, group in groups.items() if not _varies(group)]
            others = await self._wave(places, unscored)
            groups |= {number: group for number, group in others.items() if group}
            scored += sum(map(len, others.values()))
        rollouts = [rollout for group in groups.values() for rollout in group]
        return list(groups.values()), {
            "reward": fmean(rewards),
            "varied_groups": fmean(map(_varies, groups.values())),
            "tokens_per_rollout": fmean(len(rollout.logprobs) for rollout in rollouts),
            "rollouts": len(rollouts),
            "replaced": scored - len(rollouts),
            "unscored": unscored.total(),
        }

    async def _wave(self, places: list[Place], unscored: Counter[str]) -> dict[int, Group]:
        """Each place's scored rollouts, by its number. The others are counted in `unscored`."""
        members = [(place, member) for place in places for member in range(self.settings.group_size)]
        sampled: dict[tuple[Place, int], Rollout | str] = {}

        async def sample(member: tuple[Place, int]) -> None:
            sampled[member] = await self.groups.sample(*member, Recorder(self.policy.local, self.counted))

        await for_each("rollouts", members, sample, self.concurrency)
        groups: dict[int, Group] = {place.number: [] for place in places}
        for place, member in members:
            if isinstance(rollout := sampled[place, member], str):
                unscored[rollout] += 1
            else:
                groups[place.number].append(rollout)
        return groups


def _varies(group: Group) -> bool:
    return len({rollout.reward for rollout in group}) > 1
