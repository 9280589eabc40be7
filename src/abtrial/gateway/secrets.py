"""Keeping secret values out of what is stored."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

MARK = b"[redacted]"
MIN_LENGTH = 4
"""A shorter value would blank out ordinary text."""
MIN_KEY_LENGTH = 12
"""A shorter key is a placeholder, such as a local server asks for."""
_MATCHES_NOTHING = b"(?!)"


def is_ordinary(value: str) -> bool:
    """Return whether the value may occur by chance, where redacting it would change scores."""
    is_word = value.isalpha() and value[1:] in (value[1:].lower(), value[1:].upper())
    return len(value) < 6 or (len(value) < MIN_KEY_LENGTH and (is_word or value.isdigit()))


class Redactor:
    """Replaces each value, as it is and as JSON spells it once or twice over."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values: set[str] = set()
        self._spellings: list[bytes] = []
        """Longest first."""
        self._pattern = re.compile(_MATCHES_NOTHING)
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        new_values = set(values) - self._values
        if not new_values:
            return
        self._values |= new_values
        spellings = set()
        for value in self._values:
            for text in _json_spellings(value):
                spelling = text.encode(errors="surrogateescape")
                if len(spelling) >= MIN_LENGTH:
                    spellings.add(spelling)
        longest_first = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first)) or _MATCHES_NOTHING)
        self._spellings = longest_first

    def __call__(self, data: bytes) -> bytes:
        return self._pattern.sub(MARK, data)

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")

    def stream(self, write: Callable[[bytes], object]) -> Callable[[bytes], None]:
        """Return a function that redacts chunks on their way to `write`. An empty one ends it."""
        held = b""

        def feed(chunk: bytes) -> None:
            nonlocal held
            data = held + chunk
            cut = self._safe_length(data) if chunk else len(data)
            held = data[cut:]
            write(self(data[:cut]))

        return feed

    def chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the chunks redacted, even where a secret lies across two of them."""
        written: list[bytes] = []
        feed = self.stream(written.append)
        for chunk in filter(None, chunks):
            feed(chunk)
            redacted = written.pop()
            if redacted:
                yield redacted
        feed(b"")
        yield from filter(None, written)

    def _safe_length(self, data: bytes) -> int:
        """Return how much of the data can be passed on without splitting what may be a secret."""
        cut = len(data)
        if not self._spellings:
            return cut
        longest = len(self._spellings[0])
        for start in range(max(len(data) - longest + 1, 0), len(data)):
            tail = data[start:]
            if any(spelling.startswith(tail) for spelling in self._spellings):
                cut = start
                break
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.start()
        return cut


def _json_spellings(value: str) -> set[str]:
    spellings = {value}
    for ascii_only in (True, False):
        once = json.dumps(value, ensure_ascii=ascii_only)[1:-1]
        twice = json.dumps(once, ensure_ascii=ascii_only)[1:-1]
        spellings |= {once, twice}
    return spellings
