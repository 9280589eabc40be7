"""A task in another tool's format, on its way to becoming a seed."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from abtrial.model.checks import check_name
from abtrial.model.expect import Expect
from abtrial.model.fingerprint import fingerprint
from abtrial.model.record import typed
from abtrial.model.tree import Tree


@dataclass
class Task:
    """`verify` and `environment` are as in a seed's front matter. Paths start beside `file`."""

    file: Path
    where: str
    id: str
    text: str = ""
    tags: dict[str, Any] = field(default_factory=dict)
    verify: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    workspace: Tree | None = None
    expect: Expect | None = None
    should_trigger: bool | None = None
    skill_names: tuple[str, ...] = ()
    """What the skill that should trigger, or not, may be called. The variants settle which."""
    sibling_skills: tuple[str, ...] = ()
    """Expected skills that lie beside its own, and that an experiment need not offer."""
    hidden: list[Path] = field(default_factory=list)
    """Its definition and answers, which no agent may see."""
    asks: dict[str, Any] = field(default_factory=dict)
    """What only the experiment can grant: `network`, `tools`, and keys of `limits`."""
    refused: list[str] = field(default_factory=list)
    """Why it cannot run as its author meant."""
    caveats: list[str] = field(default_factory=list)
    """How it runs otherwise than in its own tool."""
    unread: list[str] = field(default_factory=list)
    """The keys and files of its definition that are neither read nor known to change nothing."""


def id_from_text(text: str) -> str:
    """Made from the text and not the position, so that runs still pair after a row is added."""
    words = "-".join(check_name(text).strip("_").split("_")[:5])[:40]
    return f"{words or 'seed'}-{fingerprint(unicodedata.normalize('NFC', text).split())[:6]}"


def tags_from(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that can label a seed: no prose, and nobody's name or address."""

    def is_label(value: Any) -> bool:
        return isinstance(value, str | int | float) and len(str(value)) <= 100 and value == value

    return {
        key: typed(value, keep_spelling=True)
        for key, value in values.items()
        if not re.match("author|email", key)
        and all(map(is_label, value if isinstance(value, list) else [value]))
    }
