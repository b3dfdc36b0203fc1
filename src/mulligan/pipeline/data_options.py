"""The settings of `import`, `audit` and `export`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from mulligan.core.record import Record
from mulligan.pipeline.options import EnvOptions, Named, Names


class RedactOptions(Record):
    redact: Named = None
    """Replace emails, phone numbers and credentials with stand-ins. Give it alone, or with a file.py:function that
    finds more. In Python: True, or the function."""


class SelectionOptions(Record):
    method: Names = Field(default=[])
    """Use only these methods' examples, with commas. The policy's own successes are `collect`."""
    recorded: bool = False
    """Also use imported successes that no environment has reproduced. They are not verified."""
    guided: bool = False
    """Let a preference pair hold an answer that was sampled with private guidance."""


class ExportOptions(RedactOptions, SelectionOptions):
    format: Literal["openai", "episodes", "trl", "trl-dpo", "llama-factory", "axolotl", "ms-swift", "verl"] = "openai"
    """The trainer to write for, or `episodes` for every episode."""
    out: Path
    """The file to write. The data card and the trainer's config are written beside it."""
    model: Named = None
    """The Hugging Face name or folder whose tokenizer and template to use, for a format that needs them."""
    provenance: bool = False
    """Add `meta` to each example."""
    overwrite: bool = False
    """Replace files even if they are not from an earlier export of this run."""


class ImportOptions(RedactOptions, EnvOptions):
    pass


class AuditOptions(RedactOptions, EnvOptions):
    pass
