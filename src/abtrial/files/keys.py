"""Track which keys of another tool's file were read, so that the rest can be reported."""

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
        values = {}
        for name in names:
            value = self.take(name)
            if value is not None:
                values[name] = value
        return values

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
        """Return the keys that are not yet dealt with, without those that are null or empty."""
        return {key: value for key, value in self._rest.items() if value not in (None, "", [], {})}

    def unread(self) -> list[str]:
        """List the dotted names of the keys that nothing has read, here and in the parts."""
        names = [f"{self._prefix}{key}" for key in self.rest]
        for part in self._parts:
            names += part.unread()
        return names
