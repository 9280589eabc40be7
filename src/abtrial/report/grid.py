"""The seed × variant grid: a mark per trial, for any one check."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from abtrial.analysis.dataset import scale_of
from abtrial.analysis.words import format_value
from abtrial.comparing.stored import StoredRun
from abtrial.model.checks import Check, label_of, levels_of, spell
from abtrial.model.comparison import Comparison, Estimate
from abtrial.model.results import Score
from abtrial.model.run import Trial

Value = float | Literal["missing", "not applicable", "not run"]


class Look(NamedTuple):
    """How a value is drawn. Glyph and words say all that the colour says."""

    tone: str
    glyph: str
    words: str


_ABSENT = {
    "missing": Look("missing", "?", "missing"),
    "not applicable": Look("none", "–", "not applicable"),
    "not run": Look("none", "·", "not run"),
}


@dataclass(frozen=True)
class Mark:
    """One trial; or, for results that have no trials, one seed's mean in one variant."""

    variant: str
    seed: str
    repeat: int | None = None
    page: str | None = None
    """The trial's page, without folder or suffix. A trial that has not run has none."""
    values: dict[str, Value] = field(default_factory=dict)
    disputed: bool = False
    chase: bool = False

    def value(self, check: str) -> Value:
        return self.values.get(check, "missing" if self.page or not self.repeat else "not run")


def marks_of(stored: StoredRun) -> Iterator[Mark]:
    """Each trial, with the very values that the comparison counted; then the chases."""
    skipped = stored.dataset().skipped
    for number, each in enumerate((*stored.trials, *stored.chases)):
        values: dict[str, Value] = {**each.values}
        values |= {check: "not applicable" for check in skipped if each.seed in skipped[check]}
        page = page_of(each.variant, each.seed, each.repeat) if each.ending else None
        chase = number >= len(stored.trials)
        yield Mark(each.variant, each.seed, each.repeat, page, values, each.disputed, chase)


def page_of(variant: str, seed: str, repeat: int) -> str:
    return Trial(run_id="", variant=variant, seed=seed, repeat=repeat).key


def value_of(score: Score) -> Value:
    if score.status == "not_applicable":
        return "not applicable"
    return score.value if score.status == "scored" and score.value is not None else "missing"


def look(check: Check, value: Value) -> Look:
    """A check with no levels has no good or bad end, so its values are drawn plain."""
    if isinstance(value, str):
        return _ABSENT[value]
    if not levels_of(check):
        whole = value % 1 == 0 and abs(value) < 1e9
        said = f"{value:,.0f}" if whole else format_value(value, check.type)
        return Look("plain", said, said)
    worst, best = scale_of(check).worst_and_best()
    tone = "good" if value == best else "bad" if value == worst else "part"
    if check.type == "ordinal":
        end = {"good": " (best)", "bad": " (worst)", "part": ""}[tone]
        return Look(tone, spell(value), spell(value) + end)
    glyph, word = {"good": ("✓", "pass"), "bad": ("✕", "fail"), "part": ("½", "partial")}[tone]
    # Where lower is better, a pass is the answer "false": say both.
    answer = f" ({label_of(check, value)})" if check.better == "lower" and tone != "part" else ""
    return Look(tone, glyph, word + answer)


class Grid:
    """The marks in the order in which they are drawn: by seed, variant and repeat."""

    def __init__(self, comparison: Comparison, marks: Iterable[Mark]) -> None:
        self.checks = comparison.checks
        self.variants = (comparison.control, *comparison.variants)
        self.seeds: dict[str, dict[str, list[Mark]]] = {}
        for mark in sorted(marks, key=lambda mark: (mark.seed, mark.repeat or 0)):
            if mark.variant in self.variants:
                row = self.seeds.setdefault(mark.seed, {variant: [] for variant in self.variants})
                row[mark.variant].append(mark)
        self.marks = [mark for row in self.seeds.values() for cell in row.values() for mark in cell]
        self.of_means = not any(mark.repeat for mark in self.marks)

    @classmethod
    def from_means(cls, comparison: Comparison) -> "Grid":
        found: dict[tuple[str, str], dict[str, Value]] = {}
        for check, variants in comparison.seed_means.items():
            for variant, seeds in variants.items():
                for seed, mean in seeds.items():
                    found.setdefault((variant, seed), {})[check] = mean
        return cls(comparison, (Mark(*key, values=values) for key, values in found.items()))

    def layer(self, check: str) -> tuple[list[Look], list[int]]:
        """The looks that a check uses, lowest value first, and each mark's place among them."""
        values = [mark.value(check) for mark in self.marks]
        draw = self._drawer(self.checks[check], [v for v in values if not isinstance(v, str)])
        ordered = sorted(set(values), key=lambda value: (isinstance(value, str), value))
        drawn = {
            value: _ABSENT[value] if isinstance(value, str) else draw(value) for value in ordered
        }
        places = {made: place for place, made in enumerate(dict.fromkeys(drawn.values()))}
        return list(places), [places[drawn[value]] for value in values]

    def failures(self, rows: Iterable[Estimate]) -> list[tuple[list[Estimate], list[Mark]]]:
        """The rows with their failing trials. Rows that the very same trials failed go together."""
        groups: dict[object, tuple[list[Estimate], list[Mark]]] = {}
        for row in rows:
            only, check = row.only_failures, self.checks[row.check]
            marks = [
                mark
                for mark in self.marks
                if mark.page
                and mark.variant == (only.arm if only else row.variant)
                and (only or mark.seed in row.broken_seeds)
                and look(check, mark.value(row.check)).tone == "bad"
            ]
            key = (row.variant, *(mark.page for mark in marks)) if only and marks else id(row)
            groups.setdefault(key, ([], marks))[0].append(row)
        return list(groups.values())

    def _drawer(self, check: Check, values: Sequence[float]) -> Callable[[float], Look]:
        if self.of_means:
            return lambda v: Look(
                look(check, v).tone, format_value(v, check.type), format_value(v, check.type)
            )
        if levels_of(check) or not values:
            return lambda value: look(check, value)
        ordered = sorted(values)
        tops = sorted({ordered[(len(ordered) * n - 1) // 5] for n in range(1, 6)})
        bottoms = {bisect_left(tops, value): value for value in reversed(ordered)}

        def fifth(value: float) -> Look:
            band = bisect_left(tops, value)
            ends = dict.fromkeys(
                format_value(end, check.type) for end in (bottoms[band], tops[band])
            )
            return Look(f"band{band + 1}", str(band + 1), " to ".join(ends))

        return fifth
