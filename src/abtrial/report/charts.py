"""The report's charts: inline SVG in the page's colours, and the geometry of its interval bars."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from abtrial.model.checks import Check, levels_of
from abtrial.model.comparison import Estimate, Interval
from abtrial.report.svg import Drawing, label, ticks
from abtrial.report.trend import Trend


def posterior(row: Estimate, quantiles: Sequence[float]) -> Markup:
    """A dot per quantile, so that chances can be counted. No stack lies across zero."""
    edge = None if row.margin is None else -row.margin if row.better == "higher" else row.margin
    low, high = min(0, edge or 0, *quantiles), max(0, edge or 0, *quantiles)
    width = (high - low) / 24 or 1
    tallest = max(8, *Counter(math.floor(value / width) for value in quantiles).values())
    across = (low - width, high + width)
    drawing = Drawing((320, 130), across, (-0.7, tallest * 1.22), y_axis=False)
    drawing.x_axis((value, label(value)) for value in ticks(*across, 6))
    stacks: Counter[int] = Counter()
    for value in quantiles:
        stack = math.floor(value / width)
        tone = "good" if (value > 0) == (row.better == "higher") else "bad"
        drawing.dot(((stack + 0.5) * width, stacks[stack]), 35 / tallest, tone if value else "soft")
        stacks[stack] += 1
    for place, words, ink in ((0, "no difference", "soft"), (edge, "margin", "warn")):
        if place is not None:
            top = tallest * (1.12 if place == 0 else 1)
            drawing.line([(place, -0.7), (place, top)], ink, dashed=place != 0)
            side = "start" if place < low + 3 * width else "middle"
            drawing.text(
                (place, top + 0.2), words, ink, "end" if place > high - 3 * width else side
            )
    return drawing.svg()


def trends(trend: Trend, checks: Mapping[str, Check], variants: Sequence[str]) -> dict[str, Markup]:
    """A small chart per check, with a dashed line before each run at which something changed."""
    runs, charts = dict(enumerate(trend.runs, 1)), {}
    for name in (name for name in checks if name in trend.means):
        seen = [mean for means in trend.means[name].values() for mean in means.values()]
        seen += levels_of(checks[name]) or [0]
        pad = (max(seen) - min(seen)) * 0.08 or 1
        low, high = min(seen) - pad, max(seen) + pad
        drawing = Drawing((240, 120), (0.6, len(runs) + 0.4), (low, high))
        drawing.x_axis((n, str(n)) for n in list(runs)[:: -math.ceil(len(runs) / 6)])
        for place in (n - 0.5 for n, past in runs.items() if past.changes):
            drawing.line([(place, low), (place, high)], "warn", dashed=True)
        for number, variant in enumerate(variants):
            means = trend.means[name].get(variant, {})
            own = [(n, means[p.run_id]) if p.run_id in means else None for n, p in runs.items()]
            drawing.series(number, own)
        charts[name] = drawing.svg()
    return charts


@dataclass(frozen=True)
class Bar:
    """A row's estimate on an axis with zero in the middle, in percent of the axis's width."""

    point: float
    interval: Interval | None
    beyond: Interval | None
    """The side of the margin where harm is unacceptable."""


def axis_reach(rows: Iterable[Estimate]) -> dict[str, float]:
    """How far each check's axis reaches. The checks that run from 0 to 1 share one."""
    reach: dict[str, float] = {}
    rates = set()
    for row in rows:
        drawn = (row.diff, row.margin, *(row.interval or ()), *(row.reading.interval or ()))
        reach[row.check] = max(reach.get(row.check, 0), *(abs(value or 0) for value in drawn))
        if row.type in ("binary", "three_level"):
            rates.add(row.check)
    return reach | dict.fromkeys(rates, max((reach[check] for check in rates), default=0))


def bar(row: Estimate, interval: Interval | None, reach: float) -> Bar | None:
    if row.diff is None:
        return None

    def at(value: float) -> float:
        return round(50 + 45 * value / (reach or 1), 1)

    beyond = None
    if row.margin is not None:
        beyond = (0, at(-row.margin)) if row.better == "higher" else (at(row.margin), 100)
    return Bar(at(row.diff), interval and (at(interval[0]), at(interval[1])), beyond)
