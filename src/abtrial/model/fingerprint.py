"""Compute hashes that are stored, and so must come out the same in every release.

Each record declares which of its fields count, in `ALWAYS_HASHED` and `NEVER_HASHED`.
"""

import hashlib
import json
from typing import Any

from abtrial.model.record import Record
from abtrial.model.tree import Tree


def fingerprint(*parts: object) -> str:
    """Return a 16-digit hash of records and JSON values."""
    text = json.dumps(parts, sort_keys=True, default=_record_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def hashed_fields(record: Record, **options: Any) -> Any:
    """Return `record.model_dump(**options)` with only the fields that count toward a hash."""
    return _prune(record, record.model_dump(**options), in_later_field=False)


def _record_as_json(record: Record) -> Any:
    return hashed_fields(record, mode="json")


def _prune(value: Any, dumped: Any, in_later_field: bool) -> Any:
    """Remove from `dumped`, which is the dump of `value`, what does not count toward a hash.

    In a field that was added after the first release, a tree counts by its content alone.
    """
    if in_later_field and isinstance(value, Tree):
        return value.digest
    if isinstance(value, Record):
        return _prune_record(value, dumped)
    if isinstance(value, dict):
        return {key: _prune(value.get(key), part, in_later_field) for key, part in dumped.items()}
    if isinstance(value, list | tuple):
        pairs = zip(value, dumped, strict=True)
        return [_prune(item, part, in_later_field) for item, part in pairs]
    return dumped


def _prune_record(record: Record, dumped: dict[str, Any]) -> dict[str, Any]:
    fields = type(record).model_fields
    kept = {}
    for name, part in dumped.items():
        value = getattr(record, name)
        if name in record.ALWAYS_HASHED:
            kept[name] = _prune(value, part, in_later_field=False)
        elif name not in record.NEVER_HASHED and value != fields[name].default:
            kept[name] = _prune(value, part, in_later_field=True)
    return kept
