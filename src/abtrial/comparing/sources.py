"""Comparing what a user named: a run, two runs, or the variants of a results file."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from abtrial.analysis.choices import CompareOptions, arms_compared, direction_known, roles
from abtrial.analysis.column_names import is_amount, plain_direction
from abtrial.analysis.compare import compare_dataset, decisions_of
from abtrial.analysis.dataset import (
    MAX_CELLS,
    Dataset,
    TrialKey,
    absent_trials,
    off_scale,
    scale_of,
)
from abtrial.analysis.notices import counted, missing_notices
from abtrial.comparing.files import find
from abtrial.comparing.files.results import Results, read_results
from abtrial.comparing.files.table import OTHER_FORMATS, ResultsTable, read_table, table_of
from abtrial.errors import InputError
from abtrial.files.places import data_folder
from abtrial.model.checks import Analysis, CheckType, Measured, check_name
from abtrial.model.comparison import Comparison, TrialCount
from abtrial.stats.verdict import Criteria
from abtrial.text import some

_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", *find.SUFFIXES, *OTHER_FORMATS)
MAX_ROWS = 10_000


def compare_sources(
    source: str | object,
    candidate: str | None,
    choices: CompareOptions,
    experiment: str | None = None,
    folder: Path | None = None,
) -> Comparison:
    """`source` is a run, a run's variant, a results file or a data frame."""
    folder = folder or data_folder()
    if not isinstance(source, str) or _names_a_file(source):
        given = Path(source) if isinstance(source, str) else source
        if candidate:
            paths = [Path(str(given)), Path(candidate)]
            if not all(p.is_dir() or p.suffix.lower() in find.SUFFIXES for p in paths):
                raise InputError(
                    "Give one results file, and name its arms with --control and --variant. Only "
                    "logs in JSON or from Inspect can come as two."
                )
            given = table_of(f"{candidate} against {source}", find.read_pair(paths))
        table = read_table(given, choices.columns)
        return compare_table(table, choices, folder if folder.is_dir() else None)

    # A results file needs none of these, and they are slow to import.
    from abtrial.comparing.between import compare_runs
    from abtrial.comparing.runs import compare_run
    from abtrial.store.lake import Lake

    lake = Lake(folder)
    sides = [
        (lake.resolve(run, experiment), variant or None)
        for run, _, variant in (text.partition(":") for text in (source, candidate) if text)
    ]
    if len(sides) == 2:
        return compare_runs(lake, sides[0], sides[1], choices)
    if not sides or sides[0][1]:
        raise InputError(
            "Give a RUN alone, or two arms as RUN:VARIANT RUN:VARIANT, baseline first."
        )
    return compare_run(lake, sides[0][0], choices)


def _names_a_file(source: str) -> bool:
    name = source.partition(":")[0]
    is_logs = os.path.isdir(source) and not re.fullmatch(r"latest|r[\d-]*\d[\w-]*", source)  # noqa: PTH112
    return is_logs or os.path.isfile(source) or "/" in name or name.lower().endswith(_FILE_SUFFIXES)  # noqa: PTH113


def compare_table(
    table: ResultsTable, choices: CompareOptions, folder: Path | None = None
) -> Comparison:
    """PyMC's fits are kept in the data `folder`, if one is given."""
    results = read_results(table, choices.named_checks, choices.named_tags)
    found = {name: _undeclared(name, results) for name in sorted(results.values)}
    settings = _settings(results, found, choices)
    found = {name: check for name, check in found.items() if name not in settings}
    results = replace(results, values={name: results.values[name] for name in found})
    checks, analysis = choices.apply(found, Analysis())
    if analysis.primary and checks[analysis.primary].type == "positive":
        _refuse_damaged_quality(results, choices)
    for check in checks.values():
        _refuse_off_scale(results, check)
    data = _dataset(results, checks, _variants(results, choices))
    _refuse_undirected(checks, analysis, choices.undirected(found, analysis))
    if analysis.cluster_by:
        data.tag_values(analysis.cluster_by)  # refuses a tag that no seed has
    comparison = compare_dataset(data, analysis, choices, folder=folder)

    scored = np.logical_or.reduce([~np.isnan(values) for values in data.values.values()])
    planned = Counter(variant for variant, _ in data.trials)
    lost = [(variant, "") for variant, _ in compress(data.trials, ~scored)]
    notices = (
        *counted("lost", "Trials without a row, or without any value", data.variants, lost),
        *missing_notices(data, analysis, scored),
        *comparison.notices,
    )
    losses = Counter(variant for variant, _ in lost)
    return comparison.model_copy(
        update={
            "source": table.source,
            "rehearsal": results.rehearsal,
            "post_hoc": tuple(_singled_out(results, data, comparison)),
            "trial_counts": {
                name: TrialCount(planned=planned[name], finished=planned[name], lost=losses[name])
                for name in data.variants
            },
            "notices": notices,
            "warnings": (*_assumptions(results, data, settings), *comparison.warnings),
        }
    )


def _dataset(results: Results, checks: dict[str, Measured], variants: tuple[str, ...]) -> Dataset:
    """These variants' trials, and a gap for each that is absent."""
    source = results.table.source
    if len(variants) * len(checks) > MAX_ROWS:
        raise InputError(f"{source} is over the limit of {MAX_ROWS:,} variants × checks. Split it.")
    compared = set(variants)
    keep = np.array([variant in compared for variant, _, _ in results.trials])
    found = list(compress(results.trials, keep))
    if all(np.isnan(values[keep]).all() for values in results.values.values()):
        raise InputError(f"Every value in {source} is empty, so there is nothing to compare.")
    _refuse_unpaired(found, variants, source)
    absent = absent_trials(found)
    if (len(found) + len(absent)) * len(checks) > MAX_CELLS:
        raise InputError(
            f"{source} lacks {len(absent):,} trials. Give all variants the same seeds."
        )
    gaps = np.full(len(absent), np.nan)
    return Dataset(
        control=variants[0],
        variants=variants,
        checks=checks,
        trials=[(variant, seed) for variant, seed, _ in (*found, *absent)],
        values={name: np.append(values[keep], gaps) for name, values in results.values.items()},
        tags=results.tags,
        skipped={name: _skipped(results, check) for name, check in checks.items()},
    )


def _singled_out(results: Results, data: Dataset, comparison: Comparison) -> Iterator[str]:
    """The best of many variants looks better than it is, unless the bar allows for them all."""
    treatments = len({variant for variant, _, _ in results.trials}) - 1
    if treatments > len(data.treatments) and "ship" in comparison.verdicts.values():
        plan, (variant,) = comparison.analysis, data.treatments
        if decisions_of(data, plan, Criteria(treatments, plan.scope))[variant].verdict != "ship":
            yield f"{variant} was singled out, and would not ship with all {treatments} counted"


def _undeclared(name: str, results: Results) -> Measured:
    """Describe a column by the narrowest type that holds its values, and by its name."""
    values = results.values[name]
    seen = set(np.unique(values[~np.isnan(values)]).tolist())
    tool = results.table.scored_by.get(name, "")
    is_yes_or_no = seen <= {0, 1}
    kind: CheckType = "score"
    if not tool and is_amount(name, is_yes_or_no) and min(seen, default=0) >= 0:
        kind = "positive"
    elif is_yes_or_no:
        kind = "binary"
    elif seen <= {0, 0.5, 1}:
        kind = "three_level"
    better = None if tool else plain_direction(name, is_yes_or_no)
    guess = "lower" if kind == "positive" else "higher"
    return Measured(name=name, type=kind, better=better or guess, declared=False, instrument=tool)


def _settings(results: Results, found: dict[str, Measured], choices: CompareOptions) -> list[str]:
    """Return the columns that describe the set-up: those with one value for each variant.

    A result can be constant too. So a column stays a check if the user names it, if it is known
    to be good or bad, or if the file calls it a check.
    """
    if "check" in results.table.columns:
        return []
    named = choices.named_checks
    unknown = [name for name in found if name not in named and not direction_known(found[name])]
    if not unknown:
        return []
    _, variant_of = np.unique([variant for variant, _, _ in results.trials], return_inverse=True)
    settings = []
    for name in unknown:
        known = ~np.isnan(results.values[name])
        pairs = set(zip(variant_of[known], results.values[name][known], strict=True))
        if len(pairs) == len(dict(pairs)) < known.sum():
            settings.append(name)
    return settings if len(settings) < len(found) else []


def _refuse_damaged_quality(results: Results, choices: CompareOptions) -> None:
    """Refuse a typo in a column of quality, since a saving would ship without that column."""
    quality = set()
    for name in results.damaged:
        if plain_direction(name, is_yes_or_no=True) and not is_amount(name, is_yes_or_no=False):
            quality.add(name)
    if quality:
        # As a named check, it raises the error that gives the line and the cell.
        read_results(results.table, quality | choices.named_checks, choices.named_tags)


def _refuse_undirected(
    checks: dict[str, Measured], analysis: Analysis, undirected: list[str]
) -> None:
    for name in roles(checks, analysis):
        if name in undirected:
            raise InputError(
                f"`{name}` decides the verdict, and its name does not say which way is better. "
                f"Add --higher {name} or --lower {name}, or give it `better` in the plan."
            )


def _refuse_off_scale(results: Results, check: Measured) -> None:
    values, rows = results.values[check.name], results.rows[check.name]
    if (wrong := off_scale(check, values)).any():
        allowed = ", ".join(f"{level:g}" for level in scale_of(check).levels) or "0 or more"
        raise results.table.error(
            rows[wrong][0],
            f"{values[wrong][0]:g} is no value of the {check.type} check `{check.name}`, which "
            f"takes {allowed}. Correct the value, or the check's type.",
        )


def _variants(results: Results, choices: CompareOptions) -> tuple[str, ...]:
    """The control first. It is never guessed from order or spelling, which could flip a sign."""
    names, source = sorted({key[0] for key in results.trials}), results.table.source
    for kind, column in (("variant", names), ("seed", sorted({key[1] for key in results.trials}))):
        spelling: dict[str, str] = {}
        for name in column:
            if (other := spelling.setdefault(_plain(name), name)) != name:
                raise InputError(
                    f"{source} has both `{other}` and `{name}` as a {kind}. Spell them alike if "
                    "they are one, and further apart if not."
                )
    given = choices.control or (results.table.control if results.table.control in names else None)
    if given is None and len(names) > 1 and "control" not in map(str.casefold, names):
        raise InputError(f"{source} has the variants {some(names)}. Name one with --control.")
    control = given or ("control" if len(names) > 1 else names[0])
    return arms_compared(control, choices.variant, names, source)


def _plain(name: str) -> str:
    """Without the typos that would quietly split a variant or seed in two."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".,;")


def _skipped(results: Results, check: Measured) -> set[str]:
    skipped = set()
    for tag, values in check.not_applicable.items():
        name, unwanted = check_name(tag), {value.casefold() for value in values}
        tags = {seed: own[name] for seed, own in results.tags.items() if name in own}
        if name in ("id", "seed"):
            tags = {seed: seed for _, seed, _ in results.trials}
        if not tags:
            raise InputError(
                f"`{check.name}` skips seeds by `{tag}`, and {results.table.source} has no such "
                "column with one value for each seed. Add it."
            )
        skipped |= {seed for seed, value in tags.items() if value.casefold() in unwanted}
    return skipped


def _refuse_unpaired(found: list[TrialKey], variants: tuple[str, ...], source: str) -> None:
    seeds: dict[str, set[str]] = {variant: set() for variant in variants}
    for variant, seed, _ in found:
        seeds[variant].add(seed)
    control, *treatments = variants
    for variant in treatments:
        if seeds[variant].isdisjoint(seeds[control]):
            ours, theirs = (some(sorted(seeds[name]), 3) for name in (control, variant))
            raise InputError(
                f"{source}: no shared seeds. `{control}` has {ours}, and `{variant}` has "
                f"{theirs}. Give a task the same seed name under every variant"
                f"{', or choose one with --variant' if len(treatments) > 1 else ''}."
            )


def _assumptions(results: Results, data: Dataset, settings: list[str]) -> Iterator[str]:
    yield from results.notes
    if settings:
        yield (
            f"Read as the set-up, with one value for each variant: {some(settings)}. "
            f"If one is a result, say --higher {settings[0]} or --lower {settings[0]}."
        )
    repeats = Counter((variant, seed) for variant, seed, _ in results.trials)
    if partial := [s for s in data.seeds if any((v, s) not in repeats for v in data.variants)]:
        yield f"Not under every variant, so counted as missing from the others: {some(partial)}."
    planned = Counter(data.trials)
    if ragged := [v for v in data.variants if len({planned[v, s] for s in data.seeds}) > 1]:
        yield (
            f"The repeats of {some(ragged)} vary from seed to seed. That is taken to be by design: "
            "if trials were dropped, add their rows with empty values."
        )
