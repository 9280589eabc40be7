"""A small drawing with axes, as inline SVG in the page's colours."""

import math
from collections.abc import Iterable, Sequence

from markupsafe import Markup

Point = tuple[float, float]
GLYPHS = "●■◆▲▼✚"
"""One for each series, whose colour is `--seriesN`."""
_LEFT, _EDGE, _BELOW = 38, 8, 20


def ticks(low: float, high: float, most: int) -> list[float]:
    """Round numbers between the two."""
    rough = (high - low) / most
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= rough)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def label(value: float) -> str:
    size, suffix = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(value) >= pair[0]), (1, "")
    )
    return f"{value / size:.6g}{suffix}".replace("-", "−")


class Drawing:
    """Places are in the data's own units."""

    def __init__(self, size: Point, x: Point, y: Point, y_axis: bool = True) -> None:
        self._size, self._x, self._y = size, x, y
        self._left = _LEFT if y_axis else _EDGE
        self._parts: list[Markup] = []
        for value in ticks(*y, 4) if y_axis else ():
            self.line([(x[0], value), (x[1], value)], "rule")
            self._text(self._left - 5, self._at((0, value))[1] + 3, label(value), "soft", "end")
        self.line([(x[0], y[0]), (x[1], y[0])], "rule")

    def x_axis(self, marks: Iterable[tuple[float, str]]) -> None:
        for place, words in marks:
            self._text(self._at((place, 0))[0], self._size[1] - 6, words, "soft", "middle")

    def line(self, points: Sequence[Point], ink: str, dashed: bool = False) -> None:
        path = " ".join("{},{}".format(*self._at(point)) for point in points)
        self._add(
            '<polyline points="{}" fill="none" stroke="var(--{})" stroke-dasharray="{}"/>',
            *(path, ink, "4 3" if dashed else "none"),
        )

    def dot(self, point: Point, radius: float, ink: str) -> None:
        self._add(
            '<circle cx="{}" cy="{}" r="{}" fill="var(--{})"/>',
            *(*self._at(point), round(radius, 1), ink),
        )

    def text(self, point: Point, words: str, ink: str, anchor: str = "middle") -> None:
        self._text(*self._at(point), words, ink, anchor)

    def series(self, number: int, points: Sequence[Point | None]) -> None:
        """The line breaks at a gap."""
        ink, glyph = series_ink(number), GLYPHS[number % len(GLYPHS)]
        for before, point in zip((None, *points), points, strict=False):
            if point and before:
                self.line([before, point], ink)
            if point:
                x, y = self._at(point)
                self._text(x, y + 3, glyph, ink, "middle")

    def svg(self) -> Markup:
        opening = Markup('<svg viewBox="0 0 {} {}" font-size="9" aria-hidden="true">')
        return opening.format(*self._size) + Markup().join(self._parts) + Markup("</svg>")

    def _at(self, point: Point) -> Point:
        (width, height), (x0, x1), (y0, y1) = self._size, self._x, self._y
        x = self._left + (point[0] - x0) / (x1 - x0) * (width - self._left - _EDGE)
        y = height - _BELOW - (point[1] - y0) / (y1 - y0) * (height - _BELOW - _EDGE)
        return round(x, 1), round(y, 1)

    def _text(self, x: float, y: float, words: str, ink: str, anchor: str) -> None:
        self._add(
            '<text x="{}" y="{}" fill="var(--{})" text-anchor="{}">{}</text>',
            *(x, round(y, 1), ink, anchor, words),
        )

    def _add(self, element: str, *values: object) -> None:
        self._parts.append(Markup(element).format(*values))


def series_ink(number: int) -> str:
    return f"series{number % len(GLYPHS)}"
