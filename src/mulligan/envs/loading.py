"""An environment class, with its tasks sorted into splits."""

import copy
import inspect
import logging
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from mulligan.core.environment import Environment, TaskSource
from mulligan.core.episode import Episode
from mulligan.core.errors import MulliganError
from mulligan.core.imports import source_digest, users_code
from mulligan.core.record import derive_seed, digest
from mulligan.core.skills import Skill, load_skills
from mulligan.core.tasks import Split, Task, with_groups
from mulligan.envs.names import find_environment
from mulligan.envs.task_file import TaskFile
from mulligan.envs.tool_environment import ToolAdapter, ToolEnvironment
from mulligan.envs.tools import tools_of

log = logging.getLogger(__name__)


class EnvironmentFactory:
    """An environment class, ready to make one instance for each episode."""

    def __init__(self, env: str | type, *, allow_external: bool = False) -> None:
        cls = find_environment(env) if isinstance(env, str) else env
        if not (inspect.isclass(cls) and issubclass(cls, ToolEnvironment | Environment)):
            raise MulliganError(f"{env} is not an environment; derive it from mulligan.ToolEnvironment")
        missing = sorted(cls.__abstractmethods__)
        self._tools = tools_of(cls) if issubclass(cls, ToolEnvironment) else {}
        if issubclass(cls, ToolEnvironment):
            missing += [] if hasattr(cls, "verify") else ["verify"]
        if missing:
            raise MulliganError(f"{cls.__name__} is incomplete; give it {' and '.join(f'{m}()' for m in missing)}")
        self.cls: type[TaskSource] = cls
        self.name = cls.__name__
        self.allow_external = allow_external
        self.pass_mark = cls.pass_mark

    @cached_property
    def identity(self) -> str:
        """The name with a digest of the code, so that an edited environment starts a new job."""
        sources: list[object] = [
            source_digest(base) for base in self.cls.__mro__ if base not in ToolEnvironment.__mro__
        ]
        with users_code(f"{self.name}.inputs()"):
            if "inputs" not in self._tools and (inputs := self.cls.inputs()) is not None:
                sources.append(inputs)
        return f"{self.name}@{digest(sources)[:8]}"

    def with_pass_mark(self, pass_mark: float) -> "EnvironmentFactory":
        other = copy.copy(self)
        other.pass_mark = pass_mark
        return other

    def held_out(self, dev_share: float) -> set[str]:
        """The fingerprints of the tasks that must not feed examples or skills."""
        return {task.fingerprint for task in self.tasks("test") + self.tasks("dev", dev_share)}

    def with_relatives(self, fingerprints: Collection[str]) -> set[str]:
        """These tasks, and every task that is in a group with one of them."""
        return with_groups(fingerprints, [item for split in self._listed.values() for item in split.items()])

    def skills(self, file: Path | None) -> list[Skill]:
        """Those of a file, in place of the environment's own."""
        return load_skills(file) if file else list(self.cls.skills())

    def made(self, episode: Episode) -> bool:
        """Whether the episode comes from this class, in any version. Replay shows whether the versions agree."""
        return not episode.recorded and episode.environment.partition("@")[0] == self.name

    def create(self, task: Task) -> Environment:
        # The class's own task has the types it was written with; the copy stops episodes from sharing its data.
        task = self._by_content.get(task.fingerprint, task).model_copy(deep=True)
        if issubclass(self.cls, ToolEnvironment):
            return ToolAdapter(self.cls, task)
        assert issubclass(self.cls, Environment)
        return self.cls(task)

    def tasks(self, split: Split, dev_share: float = 0.0) -> list[Task]:
        if split == "test":
            return list(self._test.values())
        share = [
            task
            for task in self._train.values()
            if (derive_seed("dev", task.group or task.fingerprint) / 2**31 < dev_share) == (split == "dev")
        ]
        return [*self._dev.values(), *share] if split == "dev" else share

    @cached_property
    def _test(self) -> dict[str, Task]:
        return self._load("test")

    @cached_property
    def _dev(self) -> dict[str, Task]:
        return _apart(self._listed["dev"], "dev", self._test, "test")

    @cached_property
    def _train(self) -> dict[str, Task]:
        return _apart(_apart(self._listed["train"], "train", self._test, "test"), "train", self._dev, "dev")

    @cached_property
    def _listed(self) -> dict[Split, dict[str, Task]]:
        """Only a file is asked for "dev", which a class's own `tasks` would take for another split."""
        has_dev = isinstance(inspect.getattr_static(self.cls, "tasks"), TaskFile)
        return {"train": self._load("train"), "dev": self._load("dev") if has_dev else {}, "test": self._test}

    @cached_property
    def _by_content(self) -> dict[str, Task]:
        return self._train | self._dev | self._test

    def _load(self, split: str) -> dict[str, Task]:
        with users_code(f"{self.name}.tasks({split!r})"):
            tasks = list(self.cls.tasks(split))
        if not all(isinstance(task, Task) for task in tasks):
            raise MulliganError(f"{self.name}.tasks({split!r}) must return a list of mulligan.Task")
        distinct: dict[str, Task] = {}
        for task in tasks:
            distinct.setdefault(task.fingerprint, task)
        if repeats := len(tasks) - len(distinct):
            log.warning("%d %s tasks repeat another's prompt and data, and count once.", repeats, split)
        return distinct


def _apart(tasks: dict[str, Task], split: Split, held_out: dict[str, Task], other: Split) -> dict[str, Task]:
    use = "training" if split == "train" else split
    if shared := tasks.keys() & held_out.keys():
        log.warning("%d %s tasks are also %s tasks, and are left out of %s.", len(shared), split, other, use)
    groups = {task.group for task in held_out.values() if task.group}
    if related := {fingerprint for fingerprint, task in tasks.items() if task.group in groups} - shared:
        log.warning("%d %s tasks are in a %s task's group, and are left out of %s.", len(related), split, other, use)
    barred = shared | related
    return {fingerprint: task for fingerprint, task in tasks.items() if fingerprint not in barred}
