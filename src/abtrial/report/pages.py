"""What the HTML pages share: their templates, style and escaping."""

import base64
import hashlib
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from abtrial.text import pluralize, printable, some

TEMPLATES = Path(__file__).parent / "templates"


@cache
def asset(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def script_hash(name: str) -> str:
    """By which a page's policy allows its one script."""
    return base64.b64encode(hashlib.sha256(asset(name).encode()).digest()).decode()


def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals |= {"pluralize": pluralize, "some": some}
    made.globals["style"] = Markup(asset("report.css"))
    return made
