"""From `--env` to an environment class, with its tasks sorted into splits."""

import importlib
import inspect
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType

from mulligan.core.environment import Environment, TaskSource
from mulligan.core.episode import Episode
from mulligan.core.errors import MulliganError, describe
from mulligan.core.record import derive_seed, digest
from mulligan.core.tasks import Split, Task
from mulligan.envs.tool_environment import ToolAdapter, ToolEnvironment
from mulligan.envs.tools import tools_of

log = logging.getLogger(__name__)
BUILT_IN = {"warehouse": "mulligan.envs.warehouse:Warehouse"}


class EnvironmentFactory:
    """An environment class, ready to make one instance for each episode."""

    def __init__(self, env: str | type, *, allow_external: bool = False) -> None:
        cls = _import_class(env) if isinstance(env, str) else env
        if not (inspect.isclass(cls) and issubclass(cls, ToolEnvironment | Environment)):
            raise MulliganError(f"{env} is not an environment; derive it from mulligan.ToolEnvironment")
        missing = sorted(cls.__abstractmethods__)
        if issubclass(cls, ToolEnvironment):
            tools_of(cls)
            missing += [] if hasattr(cls, "verify") else ["verify"]
        if missing:
            raise MulliganError(f"{cls.__name__} is incomplete; give it {' and '.join(f'{m}()' for m in missing)}")
        self.cls: type[TaskSource] = cls
        self.name = cls.__name__
        self.allow_external = allow_external

    @cached_property
    def identity(self) -> str:
        """The name with a digest of the code, so that an edited environment starts a new job."""
        sources = [_source(base) for base in self.cls.__mro__ if base not in ToolEnvironment.__mro__]
        return f"{self.name}@{digest(sources)[:8]}"

    def made(self, episode: Episode) -> bool:
        """Whether the episode comes from this class, in any version. Replay shows whether the versions agree."""
        return episode.environment.partition("@")[0] == self.name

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
        return [
            task
            for task in self._train.values()
            if (derive_seed("dev", task.fingerprint) / 2**31 < dev_share) == (split == "dev")
        ]

    @cached_property
    def _test(self) -> dict[str, Task]:
        return self._load("test")

    @cached_property
    def _train(self) -> dict[str, Task]:
        train = self._load("train")
        if shared := train.keys() & self._test.keys():
            log.warning("%d train tasks are also test tasks, and are left out of training.", len(shared))
        return {fingerprint: task for fingerprint, task in train.items() if fingerprint not in shared}

    @cached_property
    def _by_content(self) -> dict[str, Task]:
        return self._train | self._test

    def _load(self, split: str) -> dict[str, Task]:
        with _users_code(f"{self.name}.tasks({split!r})"):
            tasks = list(self.cls.tasks(split))
        if not all(isinstance(task, Task) for task in tasks):
            raise MulliganError(f"{self.name}.tasks({split!r}) must return a list of mulligan.Task")
        distinct: dict[str, Task] = {}
        for task in tasks:
            distinct.setdefault(task.fingerprint, task)
        if repeats := len(tasks) - len(distinct):
            log.warning("%d %s tasks repeat another's prompt and data, and count once.", repeats, split)
        return distinct


def _import_class(env: str) -> object:
    where, _, name = BUILT_IN.get(env, env).rpartition(":")
    if not where or not name.isidentifier():
        raise MulliganError(f"unknown environment {env!r}; use {', '.join(BUILT_IN)}, file.py:Class or module:Class")
    with _users_code(f"importing {where}"):
        if where.endswith(".py"):
            module = _import_file(Path(where))
        else:
            _make_importable(Path.cwd())
            module = importlib.import_module(where)
    if not hasattr(module, name):
        raise MulliganError(f"{where} has no class {name}; check the name after the colon")
    return getattr(module, name)


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise MulliganError(f"there is no file {file}; check the path in --env")
    _make_importable(file.resolve().parent)
    module = ModuleType(f"_environment_{digest(file.resolve())}")
    module.__file__ = str(file.resolve())
    sys.modules[module.__name__] = module
    # Compiled afresh: cached bytecode can miss an edit made within the same second.
    exec(compile(file.read_bytes(), module.__file__, "exec"), vars(module))
    return module


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _source(cls: type) -> object:
    """The class's file, or in a notebook its compiled methods."""
    if file := getattr(sys.modules.get(cls.__module__), "__file__", None):
        return Path(file).read_bytes().hex()
    codes = [member.__code__ for member in vars(cls).values() if inspect.isfunction(member)]
    constants = [repr(value) for code in codes for value in code.co_consts if isinstance(value, str | int | float)]
    return [cls.__doc__, constants, [(code.co_code.hex(), code.co_names) for code in codes]]


@contextmanager
def _users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except MulliganError:
        raise
    except Exception as error:
        raise MulliganError(f"{doing} failed: {describe(error)}") from error
