"""The base class of every record, and the field types that records share."""

import math
import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict


class Record(BaseModel):
    """Frozen, closed to unknown keys, and documented by the docstrings under its fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    # The fields that the first release hashed, whatever their values. Never add to such a set:
    # any other field is hashed only when it differs from its default, so stored hashes stay valid.
    ALWAYS_HASHED: ClassVar[frozenset[str]] = frozenset()
    # The fields that no hash includes.
    NEVER_HASHED: ClassVar[frozenset[str]] = frozenset()


def field_names(names: str) -> frozenset[str]:
    """Split names that are separated by spaces into a set."""
    return frozenset(names.split())


_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
_NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class Bare(str):
    """Text that was not quoted, so it may also stand for a number or a boolean."""

    @property
    def meaning(self) -> bool | int | float | str:
        """Return the boolean or number that the text spells, or else the text."""
        if self.lower() in _BOOLEANS:
            return _BOOLEANS[self.lower()]
        if not _NUMBER.fullmatch(self) or not math.isfinite(float(self)):
            return str(self)
        if self.lstrip("+-").isdigit():
            return int(self)
        return float(self)

    @property
    def ambiguous(self) -> bool:
        """Return whether parsing would lose the spelling, as with `no`, `1.10` and `007`."""
        return str(self.meaning).lower() != self.lower()


def parse_bare(value: Any, *, keep_spelling: bool = False) -> Any:
    """Convert each `Bare` text, at any depth, to the boolean or number that it spells.

    With `keep_spelling`, an ambiguous value such as `007` stays text.
    """
    if isinstance(value, Bare):
        if keep_spelling and value.ambiguous:
            return str(value)
        return value.meaning
    if isinstance(value, dict):
        return {key: parse_bare(item, keep_spelling=keep_spelling) for key, item in value.items()}
    if isinstance(value, list):
        return [parse_bare(item, keep_spelling=keep_spelling) for item in value]
    return value


def as_list(value: Any) -> Any:
    """Wrap a single text or mapping in a list, and leave any other value as it is."""
    if isinstance(value, str | dict):
        return [value]
    return value


Json = Annotated[Any, AfterValidator(parse_bare)]
Texts = Annotated[tuple[str, ...], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
