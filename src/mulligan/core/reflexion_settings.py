"""The settings of Reflexion, shared by the library, `repair` and `reflect`."""

from pathlib import Path
from typing import Any

from pydantic import Field

from mulligan.core.record import Record


class ReflexionSettings(Record):
    memory: int = Field(default=3, gt=0)
    """How many of the latest reflections the prompt holds."""
    reflection_tokens: int = Field(default=256, gt=0)
    """Tokens in a reflection."""
    trace_characters: int = Field(default=8000, ge=200)
    """How much of a trial the reflector is shown. A longer one loses its middle, and says so."""
    lessons: Path | None = None
    """A file that keeps lessons between runs. It is made if it is missing."""
    recall: int = Field(default=3, ge=0)
    """How many lessons from that file the prompt holds."""
    max_lessons: int = Field(default=200, gt=0)
    """How many lessons the file keeps."""

    def identity(self) -> dict[str, Any]:
        """What identifies a job. The lessons count by their file's name, since the job itself adds to them."""
        return self.model_dump(mode="json", include=set(ReflexionSettings.model_fields) - {"max_lessons"})
