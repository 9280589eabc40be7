"""The report's charts: inline SVG in the page's colours, and the geometry of its interval bars."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from abtrial.model.checks import Check, levels_of
from abtrial.model.comparison import Estimate, Interval
from abtrial.report.svg import Drawing, Point, tick_label, ticks
from abtrial.report.trend import Trend

_STACKS = 24
_FLOOR = -0.7
"""Where the posterior's axis lies, in dots below the centre of the lowest dot."""


def posterior_chart(row: Estimate) -> Markup:
    """Draw a dot for each quantile, so that chances can be counted. No stack lies across zero."""
    quantiles = row.posterior_quantiles
    margin = _signed_margin(row)
    low = min(0, margin or 0, *quantiles)
    high = max(0, margin or 0, *quantiles)
    stack_width = (high - low) / _STACKS or 1
    stacks = [math.floor(value / stack_width) for value in quantiles]
    tallest = max(8, *Counter(stacks).values())
    x_range = (low - stack_width, high + stack_width)
    drawing = Drawing(320, 130, x_range, y_range=(_FLOOR, tallest * 1.22), y_axis=False)
    for tick in ticks(*x_range, max_steps=6):
        drawing.x_label(tick, tick_label(tick))

    heights: Counter[int] = Counter()
    for value, stack in zip(quantiles, stacks, strict=True):
        centre = ((stack + 0.5) * stack_width, heights[stack])
        drawing.dot(centre, radius=35 / tallest, colour=_dot_colour(value, row))
        heights[stack] += 1

    def draw_marker(x: float, text: str, colour: str) -> None:
        top = tallest * 1.12 if x == 0 else tallest
        drawing.line([(x, _FLOOR), (x, top)], colour, dashed=x != 0)
        if x > high - 3 * stack_width:
            anchor = "end"
        elif x < low + 3 * stack_width:
            anchor = "start"
        else:
            anchor = "middle"
        drawing.text((x, top + 0.2), text, colour, anchor)

    draw_marker(0, "no difference", "soft")
    if margin is not None:
        draw_marker(margin, "margin", "warn")
    return drawing.svg()


def _signed_margin(row: Estimate) -> float | None:
    """Return the difference at which harm reaches the row's margin, if it has one."""
    if row.margin is not None and row.better == "higher":
        return -row.margin
    return row.margin


def _dot_colour(difference: float, row: Estimate) -> str:
    if not difference:
        return "soft"
    if (difference > 0) == (row.better == "higher"):
        return "good"
    return "bad"


def trend_charts(
    trend: Trend, checks: Mapping[str, Check], variants: Sequence[str]
) -> dict[str, Markup]:
    """Draw a small chart for each check that has means."""
    charts = {}
    for name, check in checks.items():
        if name in trend.means:
            charts[name] = _trend_chart(trend, check, trend.means[name], variants)
    return charts


def _trend_chart(
    trend: Trend, check: Check, means: Mapping[str, Mapping[str, float]], variants: Sequence[str]
) -> Markup:
    """Draw one check over time, with a dashed line before each run at which something changed."""
    values = list(levels_of(check) or [0])
    for means_by_run in means.values():
        values.extend(means_by_run.values())
    padding = (max(values) - min(values)) * 0.08 or 1
    low = min(values) - padding
    high = max(values) + padding
    run_count = len(trend.runs)
    drawing = Drawing(240, 120, x_range=(0.6, run_count + 0.4), y_range=(low, high))
    for number in range(run_count, 0, -math.ceil(run_count / 6)):
        drawing.x_label(number, str(number))
    for number, run in enumerate(trend.runs, 1):
        if run.changes:
            drawing.line([(number - 0.5, low), (number - 0.5, high)], "warn", dashed=True)
    for series, variant in enumerate(variants):
        points: list[Point | None] = []
        for number, run in enumerate(trend.runs, 1):
            mean = means.get(variant, {}).get(run.run_id)
            points.append(None if mean is None else (number, mean))
        drawing.series(series, points)
    return drawing.svg()


@dataclass(frozen=True)
class Bar:
    """A row's estimate on an axis with zero in the middle, in percent of the axis's width."""

    point: float
    interval: Interval | None
    beyond: Interval | None
    """The side of the margin where harm is unacceptable."""


def axis_limits(rows: Iterable[Estimate]) -> dict[str, float]:
    """Return how far from zero each check's axis reaches. Checks from 0 to 1 share one axis."""
    limits: dict[str, float] = {}
    rates = set()
    for row in rows:
        for value in (row.diff, row.margin, *(row.interval or ()), *(row.reading.interval or ())):
            limits[row.check] = max(limits.get(row.check, 0), abs(value or 0))
        if row.type in ("binary", "three_level"):
            rates.add(row.check)
    shared_limit = max((limits[check] for check in rates), default=0)
    return limits | dict.fromkeys(rates, shared_limit)


def bar(row: Estimate, interval: Interval | None, limit: float) -> Bar | None:
    """Place a row's difference, interval and margin on an axis from `-limit` to `limit`."""
    if row.diff is None:
        return None

    def percent(value: float) -> float:
        return round(50 + 45 * value / (limit or 1), 1)

    beyond: Interval | None = None
    if row.margin is not None and row.better == "higher":
        beyond = (0, percent(-row.margin))
    elif row.margin is not None:
        beyond = (percent(row.margin), 100)
    if interval:
        interval = (percent(interval[0]), percent(interval[1]))
    return Bar(percent(row.diff), interval, beyond)
