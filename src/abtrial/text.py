"""Text for messages: counts, long lists, and other people's words made harmless."""

import re
from collections.abc import Sequence

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def storable(text: str) -> str:
    """Replace lone surrogates, which JSON can spell but UTF-8, Parquet and jq cannot hold."""
    return _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out control and direction characters. Line breaks and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def pluralize(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def some(names: Sequence[str], most: int = 6) -> str:
    """The start of a list that may be long."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
