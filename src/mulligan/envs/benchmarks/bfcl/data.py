"""The data files in BFCL's package. Its own loader is avoided, since importing that creates folders."""

import json
from importlib.resources import files
from typing import Any


def read_rows(name: str) -> list[dict[str, Any]]:
    lines = files("bfcl_eval").joinpath("data", name).read_text("utf-8").split("\n")
    return [json.loads(line) for line in lines if line.strip()]
