"""The one file: the content as JSON, with the styles and scripts that show it."""

import base64
import hashlib
from importlib.resources import files
from string import Template

from mulligan.report.content import Content

_STYLES = ("base", "overview", "episodes")
_SCRIPTS = ("dom", "run", "charts", "evaluation", "funnel", "training", "steps", "tree", "overview", "browser", "app")


def page_of(content: Content) -> str:
    """The policy lets the page load nothing, and run no script or style but these two."""
    style = "\n".join(_static(f"{name}.css") for name in _STYLES)
    script = "\n".join(['"use strict";', *(_static(f"{name}.js") for name in _SCRIPTS)])
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    data = content.model_dump_json(exclude_defaults=True).replace("<", "\\u003c")  # so that no text can end its element
    return Template(_static("page.html")).substitute(policy=policy, style=style, script=script, data=data)


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
