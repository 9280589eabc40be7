"""Waits as a table, and latency and errors drawn against load."""

import math
from collections.abc import Iterator, Mapping, Sequence

from markupsafe import Markup

from abtrial.analysis.words import format_value
from abtrial.explain.latency import Latency, Waits
from abtrial.model.checks import TIME_CHECKS
from abtrial.model.comparison import Comparison
from abtrial.report.svg import Drawing, series_ink
from abtrial.stats.percentile import Percentile

LEGEND = "Seconds, with 95% ranges. ? means too few turns or seeds to place that end."


def matters(c: Comparison) -> bool:
    """Whether the experiment asks about time."""
    gated = {*(row.check for row in c.rows if row.gated), *c.analysis.thresholds}
    return any(arm.first_token or arm.load for arm in c.latency) or bool(gated & {*TIME_CHECKS})


def measures(arms: Sequence[Latency]) -> dict[str, dict[str, Waits]]:
    """By name and arm, the most telling first. One that some arms lack goes last."""
    found = {
        "First token": {arm.variant: arm.first_token for arm in arms if arm.first_token},
        "Whole answer": {arm.variant: arm.whole_answer for arm in arms if arm.whole_answer},
    }
    return {
        name: found[name] for name in sorted(found, key=lambda n: -len(found[n])) if found[name]
    }


def table(arms: Sequence[Latency], name: str) -> list[Sequence[str]]:
    """Its headers, and then its rows."""
    rows = [(name, "At once", "Turns", "Median", "95th percentile", "Trials with errors")]
    for arm in arms:
        waits = measures([arm]).get(name, {}).get(arm.variant)
        found = (str(waits.turns), _ranged(waits.median), _ranged(waits.p95)) if waits else None
        errors = f"{arm.trials_with_errors} of {arm.trials}"
        rows.append((arm.variant, str(arm.load or ""), *(found or ("0", "–", "–")), errors))
    return [row if arms[0].load else (row[0], *row[2:]) for row in rows]


def _ranged(found: Percentile) -> str:
    low, high = (
        "?" if end is None else format_value(end, "positive") for end in (found.low, found.high)
    )
    return f"{format_value(found.value, 'positive')} ({low} to {high})"


def series_of(arms: Sequence[Latency]) -> dict[str, list[Latency]]:
    """By the names of its arms, which go from the lightest load to the heaviest."""
    grouped: dict[str, list[Latency]] = {}
    for arm in sorted(arms, key=lambda arm: arm.load or 0):
        if arm.load:
            grouped.setdefault(arm.series, []).append(arm)
    return {", ".join(arm.variant for arm in each): each for each in grouped.values()}


def load_charts(arms: Sequence[Latency]) -> Iterator[tuple[str, Markup]]:
    if not (series := list(series_of(arms).values())):
        return
    for name, waits in measures(arms).items():
        yield f"{name}, median (s)", _chart(series, {a: w.median for a, w in waits.items()})
        yield f"{name}, 95th percentile (s)", _chart(series, {a: w.p95 for a, w in waits.items()})
    shares = {arm.variant: 100 * arm.trials_with_errors / arm.trials for arm in arms}
    points = {arm: Percentile(value=share, low=share, high=share) for arm, share in shares.items()}
    yield "Trials with errors (%)", _chart(series, points)


def _chart(series: Sequence[Sequence[Latency]], points: Mapping[str, Percentile]) -> Markup:
    """Load is on a doubling scale. A range with no upper end is dashed up to the top."""
    places = {arm.load: math.log2(arm.load or 1) for each in series for arm in each}
    top = 1.1 * max(point.high or point.value for point in points.values()) or 1
    left, right = min(places.values()), max(places.values())
    pad = 0.08 * (right - left) or 1
    drawing = Drawing((240, 130), (left - pad, right + pad), (0, top))
    drawing.x_axis((place, str(load)) for load, place in places.items())
    for number, arms in enumerate(series):
        shift = (number - (len(series) - 1) / 2) * pad / max(3, len(series))
        own = [(places[arm.load] + shift, points.get(arm.variant)) for arm in arms]
        for x, point in own:
            if point:
                ends = [(x, point.low or 0), (x, top if point.high is None else point.high)]
                drawing.line(ends, series_ink(number), dashed=point.high is None)
        drawing.series(number, [(x, point.value) if point else None for x, point in own])
    return drawing.svg()
