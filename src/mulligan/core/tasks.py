"""Tasks."""

import json
from collections.abc import Collection
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from mulligan.core.record import Record, digest

Split = Literal["train", "dev", "test"]


class Task(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    prompt: str
    family: str = "default"
    group: str = ""
    """Shared by versions of one problem, which then always fall in the same split."""
    data: dict[str, Any] = Field(default_factory=dict)
    """What the environment needs to set the task up and check it. The agent never sees it."""
    user: list[str] | str | None = None
    """The user's later turns, or a scenario for a simulated user."""

    @field_validator("data")
    @classmethod
    def _is_json(cls, data: dict[str, Any]) -> dict[str, Any]:
        try:
            json.dumps(data)
        except TypeError as error:
            raise ValueError(f"{error}; a task is stored, so its data must be JSON values") from None
        return data

    @property
    def fingerprint(self) -> str:
        """Identifies the task by content, whatever its id, family and group."""
        return digest(self.model_dump(mode="json", include={"prompt", "data", "user"}))


def with_groups(fingerprints: Collection[str], tasks: Collection[tuple[str, Task]]) -> set[str]:
    """These fingerprints, and that of every task in a group with one of them. `tasks` come with their own."""
    groups = {task.group for fingerprint, task in tasks if task.group and fingerprint in fingerprints}
    return {*fingerprints, *(fingerprint for fingerprint, task in tasks if task.group in groups)}
