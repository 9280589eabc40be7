"""Split text into lines, and make unified diffs of them.

`difflib` alone is quadratic in a file's lines. This takes nearly linear time, by first matching
the lines that occur once on each side.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

MAX_GAP = 10_000
"""The most pairs of lines between two anchors that `difflib` is asked to compare."""

_LINE_WITH_END = re.compile(r"[^\n]*\n|[^\n]+")


def split_lines(text: str, *, keep_ends: bool = False) -> list[str]:
    r"""Split text into the lines of a diff. Only `\n` and `\r\n` end a line.

    `str.splitlines` also splits at a form feed, at U+2028 and elsewhere. A diff does not record
    line ends, so those characters would come back as newlines when it is applied.
    """
    if keep_ends:
        return _LINE_WITH_END.findall(text)
    lines = text.replace("\r\n", "\n").split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def diff_lines(old_text: str, new_text: str) -> Iterator[str]:
    """Yield the hunks of a unified diff of two texts, line by line and without line ends."""
    return unified(split_lines(old_text), split_lines(new_text))


def unified(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield the lines of the hunks. The diff is always correct, but not always the shortest."""
    for group in _Matcher(old, new).get_grouped_opcodes():
        _, first_old, _, first_new, _ = group[0]
        _, _, last_old, _, last_new = group[-1]
        yield f"@@ -{_format_range(first_old, last_old)} +{_format_range(first_new, last_new)} @@"
        for tag, old_start, old_stop, new_start, new_stop in group:
            if tag == "equal":
                for line in old[old_start:old_stop]:
                    yield f" {line}"
                continue
            for line in old[old_start:old_stop]:
                yield f"-{line}"
            for line in new[new_start:new_stop]:
                yield f"+{line}"


def _format_range(start: int, stop: int) -> str:
    length = stop - start
    if length == 1:
        return str(stop)
    if length == 0:
        return f"{start},0"
    return f"{start + 1},{length}"


class _Matcher(SequenceMatcher[str]):
    """Uses `difflib` to group changes into hunks, with our own search for matching lines."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old = old
        self._new = new

    def get_matching_blocks(self) -> list[Match]:
        matches: list[Match] = []
        for old_index, new_index in _common_lines(self._old, self._new):
            if matches:
                last = matches[-1]
                if last.a + last.size == old_index and last.b + last.size == new_index:
                    matches[-1] = Match(last.a, last.b, last.size + 1)
                    continue
            matches.append(Match(old_index, new_index, 1))
        return [*matches, Match(len(self._old), len(self._new), 0)]


def _common_lines(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the old and new index of each line that both sides have, in ascending order."""
    old_start = 0
    new_start = 0
    for old_anchor, new_anchor in (*_anchors(old, new), (len(old), len(new))):
        # Match the lines at both ends of the gap before this anchor.
        while (
            old_start < old_anchor and new_start < new_anchor and old[old_start] == new[new_start]
        ):
            yield old_start, new_start
            old_start += 1
            new_start += 1
        old_end = old_anchor
        new_end = new_anchor
        while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end -= 1
            new_end -= 1

        if 1 < (old_end - old_start) * (new_end - new_start) <= MAX_GAP:
            gap = SequenceMatcher(None, old[old_start:old_end], new[new_start:new_end])
            for match in gap.get_matching_blocks():
                for offset in range(match.size):
                    yield old_start + match.a + offset, new_start + match.b + offset
        yield from zip(range(old_end, old_anchor), range(new_end, new_anchor), strict=True)
        if old_anchor < len(old):
            yield old_anchor, new_anchor
        old_start = old_anchor + 1
        new_start = new_anchor + 1


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Find the longest series of lines that each side has exactly once, in the same order.

    This is patience sorting. The result holds the old and the new index of each line.
    """
    old_counts = Counter(old)
    new_counts = Counter(new)
    unique_in_new = {}
    for index, line in enumerate(new):
        if new_counts[line] == 1 and old_counts[line] == 1:
            unique_in_new[line] = index

    pile_tops: list[int] = []
    # For each new index: its old index, and the new index before it in the series or -1.
    links: dict[int, tuple[int, int]] = {}
    for old_index, line in enumerate(old):
        new_index = unique_in_new.get(line)
        if new_index is None:
            continue
        pile = bisect_left(pile_tops, new_index)
        previous = pile_tops[pile - 1] if pile else -1
        links[new_index] = (old_index, previous)
        pile_tops[pile : pile + 1] = [new_index]

    series = []
    current = pile_tops[-1] if pile_tops else -1
    while current >= 0:
        old_index, previous = links[current]
        series.append((old_index, current))
        current = previous
    series.reverse()
    return series
