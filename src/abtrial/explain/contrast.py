"""What differs between two variants, in words."""

import json
from collections.abc import Iterator
from typing import Any

from abtrial.model.experiment import Plugin, Variant
from abtrial.model.record import Record
from abtrial.model.redaction import redact
from abtrial.model.tree import Tree

_WIDTH = 70


def differences(control: Variant, variant: Variant) -> Iterator[str]:
    """A line for each setting. Files count by content, wherever they were found."""
    control = redact(control)
    variant = redact(variant)
    for name in Variant.model_fields:
        before, after = getattr(control, name), getattr(variant, name)
        if name == "hooks":
            before, after = (
                sorted(f"{hook.event} {hook.matcher}".strip() for hook in hooks)
                for hooks in (before, after)
            )
        if name == "name" or _content(before) == _content(after):
            continue
        keys = _keys(before), _keys(after)
        if keys[0] is not None and keys[1] is not None and (changed := _changed(*keys)):
            yield f"{name}: differs in {', '.join(changed)}"
        else:
            old, new = _shown(before), _shown(after)
            if isinstance(before, str) and isinstance(after, str) and old == new:
                yield f"{name}: differs after its first {_WIDTH} characters"
            else:
                yield f"{name}: {old} → {new}"


def _keys(value: object) -> Any:
    """A setting that has parts, as a mapping; `None` for any other."""
    if isinstance(value, Record) and not isinstance(value, Tree):
        return value.model_dump(exclude_defaults=True)
    return {} if value is None else value if isinstance(value, dict) else None


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Paths only: the values may be credentials."""
    paths = []
    for key in sorted(before | after):
        old, new = before.get(key), after.get(key)
        if old != new:
            parts = _keys(old), _keys(new)
            inner = _changed(*parts) if old and new and None not in parts else []
            paths += [f"{key}.{path}" for path in inner] or [key]
    return paths


def _content(value: object) -> object:
    if isinstance(value, tuple):
        return [_content(each) for each in value]
    return value.digest if isinstance(value, Tree) else value


def _shown(value: object) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_shown, value)) or "none"
    if isinstance(value, Tree):
        name = value.path or value.origin.rstrip("/").split("/")[-1]
        skills = " ".join(value.skills) if isinstance(value, Plugin) else ""
        facts = filter(None, (value.ref, value.digest[:8], skills and f"skills: {skills}"))
        return f"{name} ({'; '.join(facts)})"
    if isinstance(value, dict | Record):
        return "set"
    if isinstance(value, str) and (len(value) > _WIDTH or len(value.split()) != 1):
        cut = value[:_WIDTH] + "…" if len(value) > _WIDTH else value
        return json.dumps(cut, ensure_ascii=False)
    return "not set" if value is None else str(value)
