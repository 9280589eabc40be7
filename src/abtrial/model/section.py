"""A titled list of lines, in which a summary explains one side of a result."""

from collections.abc import Sequence
from typing import NamedTuple

from abtrial.model.comparison import Example
from abtrial.text import short_list


class Line(NamedTuple):
    """One line: `text`, and then `figures` or `seeds`. A page links the seeds and the examples."""

    text: str
    seeds: Sequence[str] = ()
    examples: Sequence[Example] = ()
    figures: str = ""

    def __str__(self) -> str:
        return f"{self.text}  {self.figures}{short_list(self.seeds, 3)}".strip()


class Section(NamedTuple):
    """A title and its lines. One that has no lines is not shown."""

    kind: str
    """A code by which a layout can style, shorten or skip the section."""
    title: str
    lines: Sequence[Line]
    omitted: int = 0
    """The number of lines that were left out."""

    def shortened(self, max_lines: int) -> "Section":
        """Return the section with only its first lines, and a count of the others."""
        omitted = self.omitted + len(self.lines[max_lines:])
        return self._replace(lines=self.lines[:max_lines], omitted=omitted)


def text_section(kind: str, title: str, texts: Sequence[str]) -> Section:
    """Build a section whose lines are plain text."""
    return Section(kind, title, [Line(text) for text in texts])
