"""Hashes that are stored, and so must come out the same in every release."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

from abtrial.model.tree import Tree

_CHECK = "name type better levels description not_applicable"
_ENDPOINT = "model api base_url key_env"
_TREE = "digest origin ref commit path left_out"
_ALWAYS_HASHED = {
    "Seed": "id text meta verify",
    "Verify": f"{_CHECK} run files timeout_s",
    "Rule": f"{_CHECK} jq",
    "Dimension": f"{_CHECK} rubric twin neutral",
    "Judge": f"{_ENDPOINT} effort votes max_tokens max_chars",
    "Variant": f"{_ENDPOINT} agent agent_version image setup system_prompt settings mcp tools "
    "max_turns env secrets network command transcript http driver augment random_token "
    "name workspace overlay dockerfile plugins skills hooks augment_files",
    "Tree": _TREE,
    "Plugin": f"{_TREE} name skills skill_folders",
    "Driver": f"{_ENDPOINT} script persona open_with_seed settings max_turns stop first",
    "Augment": "typos interrupt command env metrics timeout_s",
    "AugmentMetric": "better type description",
    "Http": "body reply key_header",
    "Tool": "description parameters fixtures command",
    "Fixture": "when result ok",
}
"""The fields of the first release. Never add to them: any other counts only when it is set."""
_NEVER_HASHED = {"withheld", "include", "separated", "upstream", "behind"}


def fingerprint(*parts: object) -> str:
    """A 16-digit hash of records and JSON values."""
    text = json.dumps(parts, sort_keys=True, default=lambda part: hashed(part, mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def hashed(record: BaseModel, **options: Any) -> Any:
    """`record.model_dump(**options)`, less the later fields that are at their defaults."""
    return _pruned(record, record.model_dump(**options))


def _pruned(value: Any, dumped: Any, later: bool = False) -> Any:
    """Within a `later` field, a tree counts by what it holds and not by where it was found."""
    if later and isinstance(value, Tree):
        return value.digest
    if isinstance(value, BaseModel):
        always = _ALWAYS_HASHED.get(type(value).__name__, "").split()
        fields = type(value).model_fields
        return {
            name: _pruned(getattr(value, name), part, name not in always)
            for name, part in dumped.items()
            if name in always
            or (name not in _NEVER_HASHED and getattr(value, name) != fields[name].default)
        }
    if isinstance(value, dict):
        return {key: _pruned(value.get(key), part, later) for key, part in dumped.items()}
    if isinstance(value, list | tuple):
        return [_pruned(item, part, later) for item, part in zip(value, dumped, strict=True)]
    return dumped
