"""Scores of planned trials, in the one shape that runs and results files are both read into."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, count, islice, product

import numpy as np
from numpy.typing import NDArray

from abtrial.errors import InputError
from abtrial.files.text import nearest
from abtrial.model.checks import Check, Measured, check_name
from abtrial.stats.paired import Cells, Counts, Floats, Interval, Paired, Scale

Mask = NDArray[np.bool_]
Pairs = Mapping[tuple[str, str], Paired]
"""By variant and check."""
Tags = Mapping[str, Mapping[str, str]]
"""By seed and tag."""
TrialKey = tuple[str, str, Hashable]
"""Variant, seed and repeat."""
MAX_ABSENT = 1_000_000
MAX_CELLS = 50_000_000
LARGEST = 1e100
"""Larger values would overflow when squared."""


def scale_of(check: Check) -> Scale:
    return Scale(check.type, check.better == "higher", check.levels)


def off_scale(check: Measured, values: Floats) -> Mask:
    """Which values the check's type does not allow."""
    if levels := scale_of(check).levels:
        return ~np.isnan(values) & ~np.isin(values, levels)
    return (values < 0) & (check.type == "positive")


def _tag_values(seeds: Tags, tag: str) -> dict[str, str]:
    """By seed, in one spelling whatever the letter case."""
    name = check_name(tag)
    values = {
        seed: value
        for seed, tags in seeds.items()
        for key, value in tags.items()
        if value and check_name(key) == name
    }
    spelling = {value.casefold(): value for value in sorted(values.values())}
    return {seed: spelling[value.casefold()] for seed, value in values.items()}


def clusters(seeds: Tags, tag: str | None) -> dict[str, str]:
    """What each seed counts as: its cluster or, if it lacks the tag, itself."""
    values = _tag_values(seeds, tag) if tag else {}
    return {seed: f"{tag}={values[seed]}" if seed in values else seed for seed in seeds}


@dataclass(frozen=True)
class Dataset:
    """Each array has one entry per planned trial. A missing value is NaN."""

    control: str
    variants: tuple[str, ...]
    """With the control."""
    checks: dict[str, Measured]
    trials: Sequence[tuple[str, str]]
    """Variant and seed."""
    values: dict[str, Floats]
    tags: Tags = field(default_factory=dict)
    skipped: Mapping[str, set[str]] = field(default_factory=dict)
    """By check, the seeds that it was declared not to apply to."""
    cluster_by: str | None = None
    """Seeds that share a value of this tag count as one."""
    alongside: Mapping[str, Mask] = field(default_factory=dict)
    """For a variant that left the run early: the trials that ran while it took part."""
    endings: Sequence[str] = ()
    """Where known, how each trial ended; empty for a trial that was lost or never ran."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """For each seed that sets the same task as an earlier one, that earlier seed."""
    copies_merged: bool = False
    """Whether a seed and its copies count as one."""
    tried: Mapping[str, set[str]] = field(default_factory=dict)
    """By variant, the seeds that an earlier try of it ran."""

    @property
    def treatments(self) -> tuple[str, ...]:
        return tuple(variant for variant in self.variants if variant != self.control)

    @cached_property
    def _unit_of(self) -> dict[str, str]:
        seeds = {seed: self.tags.get(seed, {}) for _, seed in self.trials}
        units = clusters(seeds, self.cluster_by)
        if self.copies_merged:
            for copy, original in self.copies.items():
                units[copy] = units.get(original, original)
        return units

    @cached_property
    def seeds(self) -> tuple[str, ...]:
        """The units of analysis: seeds, or their clusters."""
        return tuple(sorted(set(self._unit_of.values())))

    @cached_property
    def _places(self) -> dict[str, tuple[Counts, Counts]]:
        """By variant: its trials' positions, ordered by unit, and the unit of each."""
        number = {unit: index for index, unit in enumerate(self.seeds)}
        found: dict[str, list[tuple[int, int]]] = {variant: [] for variant in self.variants}
        for position, (variant, seed) in enumerate(self.trials):
            found[variant].append((number[self._unit_of[seed]], position))
        places = {}
        for variant, pairs in found.items():
            units, positions = np.array(sorted(pairs), dtype=np.int64).reshape(-1, 2).T
            places[variant] = positions, units
        widest = max(int(np.bincount(units).max(initial=0)) for _, units in places.values())
        if len(number) * widest * len(self.checks) * len(places) > MAX_CELLS:
            raise InputError(
                f"{len(places):,} variants × {len(number):,} seeds × up to {widest:,} repeats × "
                f"{len(self.checks):,} checks is over the limit of {MAX_CELLS:,} values. "
                "Compare fewer variants or checks at a time."
            )
        return places

    def cells(self, variant: str, check: str, among: Mask | None = None) -> Cells:
        positions, units = self._places[variant]
        if among is not None:
            positions, units = positions[among[positions]], units[among[positions]]
        if skipped := self.skipped.get(check):
            applies = np.array([self.trials[at][1] not in skipped for at in positions], dtype=bool)
            positions, units = positions[applies], units[applies]
        planned = np.bincount(units, minlength=len(self.seeds))
        return Cells.in_order(self.values[check][positions], planned)

    def paired(self, variant: str, check: str) -> Paired:
        scale = scale_of(self.checks[check])
        control = self.cells(self.control, check, self.alongside.get(variant))
        return Paired(control, self.cells(variant, check), scale)

    def pairs(self, checks: Collection[str]) -> Pairs:
        """Pair every variant with the control on these checks."""
        return {key: self.paired(*key) for key in product(self.treatments, checks)}

    def mean_range(self, variant: str, check: str) -> Interval | None:
        """The arm's mean had every missing trial scored lowest, or highest, if any is missing."""
        cells = self.cells(variant, check)
        if not cells.missing or not cells.trials:
            return None
        low, high = scale_of(self.checks[check]).extremes(self.values[check])
        return cells.filled(low).mean or 0.0, cells.filled(high).mean or 0.0

    def bad_endings(self, variant: str, among: Mask | None = None) -> tuple[int, int]:
        """Return how many of an arm's trials did not complete, and how many have an ending."""
        positions, _ = self._places[variant]
        if not self.endings:
            return 0, 0
        if among is not None:
            positions = positions[among[positions]]
        endings = Counter(self.endings[position] for position in positions)
        ended = endings.total() - endings[""]
        return ended - endings["completed"], ended

    def is_constant(self, check: str) -> bool:
        seen = self.values[check][~np.isnan(self.values[check])]
        return len(seen) > 1 and bool(seen.min() == seen.max())

    def only(self, keep: Sequence[bool] | Mask) -> "Dataset":
        """As if the other trials had never been planned."""
        mask = np.asarray(keep, dtype=bool)
        return replace(
            self,
            trials=[trial for trial, kept in zip(self.trials, mask, strict=True) if kept],
            values={check: values[mask] for check, values in self.values.items()},
            alongside={variant: among[mask] for variant, among in self.alongside.items()},
            endings=list(compress(self.endings, mask)),
        )

    def tag_values(self, tag: str) -> dict[str, str]:
        """By seed, for those that have the tag. Raises `InputError` if none has."""
        seeds = {seed: self.tags.get(seed, {}) for seed in self._unit_of}
        if values := _tag_values(seeds, tag):
            return values
        known = sorted({check_name(key) for tags in seeds.values() for key in tags})
        remedy = nearest(tag, known) if known else "Add it as front matter, or as a column."
        raise InputError(f"No seed has the tag `{tag}`. {remedy}")

    def seeds_at(self, mask: Mask) -> tuple[str, ...]:
        return tuple(self.seeds[index] for index in np.flatnonzero(mask))


def absent_trials(found: Iterable[TrialKey]) -> list[tuple[str, str, int]]:
    """The trials that a file or an import lacks, judging by those that it has.

    Neither states a plan, so a trial that was dropped would otherwise leave no gap. Each arm is
    taken to have planned every seed, with its usual number of repeats.
    """
    arms: dict[str, dict[str, set[Hashable]]] = {}
    for variant, seed, repeat in found:
        arms.setdefault(variant, {}).setdefault(seed, set()).add(repeat)
    reached = {variant: _repeats_reached(arm) for variant, arm in arms.items()}
    usual = {variant: _usual(reached[variant], arm) for variant, arm in arms.items()}
    most: dict[str, int] = {}
    for own in reached.values():
        most |= {seed: max(n, most.get(seed, 0)) for seed, n in own.items()}
    absent: list[tuple[str, str, int]] = []
    for variant, arm in arms.items():
        # Heavy losses lower an arm's own habit. Another's counts too, if this arm ever reaches it.
        top = max(reached[variant].values())
        planned = max((n for n in usual.values() if n <= top), default=0)
        for seed in most:
            has = arm.get(seed, set())
            wanted = max(planned, reached[variant].get(seed, 0)) or most[seed]
            free = (repeat for repeat in count(1) if repeat not in has)
            absent += [(variant, seed, repeat) for repeat in islice(free, wanted - len(has))]
            if len(absent) > MAX_ABSENT:
                raise InputError(
                    f"Over {MAX_ABSENT:,} trials are absent. Give every variant the same seeds."
                )
    return absent


def _repeats_reached(arm: Mapping[str, set[Hashable]]) -> dict[str, int]:
    """By seed. Where repeats are numbered within each seed, a third shows that there were three."""
    labels = set().union(*arm.values())
    numbers = {label for label in labels if isinstance(label, int)}
    first = min(numbers, default=0)
    numbered = numbers == labels and max(numbers) - first + 1 == len(numbers)
    if not numbered or 2 * len(numbers) > sum(map(len, arm.values())):
        return {seed: len(repeats) for seed, repeats in arm.items()}
    return {seed: max(numbers & repeats) - first + 1 for seed, repeats in arm.items()}


def _usual(reached: Mapping[str, int], arm: Mapping[str, set[Hashable]]) -> int:
    """The repeats of most seeds; 0 for an arm whose repeats vary by design."""
    seeds, repeats = max((n, repeats) for repeats, n in Counter(reached.values()).items())
    if 2 * seeds > len(arm):
        return repeats
    has_holes = any(reached[seed] > len(arm[seed]) for seed in arm)
    return max(reached.values()) if has_holes else 0
