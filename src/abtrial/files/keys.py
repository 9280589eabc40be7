"""Accounting for each key of another tool's file: it is read, known, or named as not read."""

from collections.abc import Mapping
from typing import Any


class Keys:
    """One object of another tool's file. It remembers which keys its reader has dealt with."""

    def __init__(self, given: Mapping[str, Any], prefix: str = "") -> None:
        self._rest = dict(given)
        self._prefix = prefix
        self._parts: list[Keys] = []

    def __contains__(self, key: str) -> bool:
        return key in self._rest

    def take(self, *names: str) -> Any:
        """Return the value under the first of these names that has one. The others stay unread."""
        for name in names:
            if self._rest.get(name) is not None:
                return self._rest.pop(name)
        return None

    def take_all(self, *names: str) -> dict[str, Any]:
        """Return the values under all of these names that have one, in the order of the names."""
        return {name: value for name in names if (value := self.take(name)) is not None}

    def ignore(self, *names: str) -> None:
        """Mark keys as known to change neither the task nor its score."""
        self.take_all(*names)

    def part(self, name: str, given: Mapping[str, Any]) -> "Keys":
        """Return the keys of an object under `name`. Those left unread count as this one's."""
        part = Keys(given, f"{self._prefix}{name}.")
        self.include(part)
        return part

    def include(self, part: "Keys") -> None:
        """Count the keys that are left unread in another object as this one's."""
        self._parts.append(part)

    @property
    def rest(self) -> dict[str, Any]:
        """The keys not yet dealt with, without those that are null or empty."""
        return {key: value for key, value in self._rest.items() if value not in (None, "", [], {})}

    def unread(self) -> list[str]:
        own = [f"{self._prefix}{key}" for key in self.rest]
        return [*own, *(key for part in self._parts for key in part.unread())]
