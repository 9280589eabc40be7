"""The static HTML report: an index that stands alone, a page per trial and a page per seed."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from abtrial.analysis import words
from abtrial.comparing.runs import compare_run
from abtrial.comparing.stored import read_run
from abtrial.errors import DamagedFile, InputError
from abtrial.explain.actions import Actions
from abtrial.files.places import write_whole
from abtrial.model.checks import check_name
from abtrial.model.comparison import Comparison
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.flags import sentence
from abtrial.model.results import RunRow, TrialResult
from abtrial.model.run import Run, Trial
from abtrial.nightly.gate import against_baseline
from abtrial.report import charts, grid, latency, provenance, svg, trial, wording
from abtrial.report.divergence import Partings
from abtrial.report.grid import Grid, Mark
from abtrial.report.pages import asset, environment, script_hash
from abtrial.report.summary import feature_line, summarise
from abtrial.report.trend import trend_of
from abtrial.store.destination import deliver
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.remote import local
from abtrial.store.snapshot import Snapshot

MAX_TAGS, MAX_TAG_VALUES = 4, 12


def write_report(lake: Lake, run_id: str, out: Path, comparison: Comparison | None = None) -> Path:
    """Write a run's report into the folder `out`, and return the path of its index."""
    if out.resolve() == RunFolder(lake.data, run_id).report:
        _write_pages(lake, run_id, RunFolder(lake.data, run_id).report, comparison)
    else:
        with delivered_to(out) as folder:
            _write_pages(lake, run_id, folder, comparison)
    return out / "index.html"


@contextmanager
def delivered_to(out: Path) -> Iterator[Path]:
    """Give a folder to write in, whose files then go to `out` without replacing the user's."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield folder
        names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
        # The index goes last, so that it leads only to pages that are there.
        names.sort(key=lambda name: name == "index.html")
        _make_folders(out)
        deliver(folder, names, local(out.resolve()))


def _write_pages(lake: Lake, run_id: str, out: Path, comparison: Comparison | None) -> None:
    run = lake.run(run_id)
    tags = _slice_tags(run.experiment)
    if comparison is None:
        comparison = compare_run(lake, run_id, by=tags)
    elif tags and comparison.variants and not comparison.slices:
        sliced = compare_run(lake, run_id, by=tags, bayes="closed-form")
        comparison = comparison.model_copy(update={"slices": sliced.slices})
    _make_folders(out, "trials", "seeds")
    for name in ("report.css", "report.js"):
        write_whole(out / name, asset(name))
    folder = RunFolder(lake.data, run_id)
    marks, tally, partings = lake.read(
        lambda rows: _write_trials(rows, run, folder, comparison, out), run_id
    )
    table = Grid(comparison, (mark for mark in marks if not mark.chase))
    for seed, cells in Grid(comparison, marks).seeds.items():
        page = _render("seed.html", comparison, seed=seed, cells=cells, parting=partings.of(seed))
        (out / "seeds" / f"{fingerprint(seed)}.html").write_bytes(page)
    try:
        trend = trend_of(lake, run)
    except DamagedFile:  # another run's, which is no reason to withhold this one's report
        trend = None
    index = _index(
        comparison,
        table,
        run=run,
        at_home=out == folder.report,
        against=_write_baselines(lake, comparison, out),
        record=next(lake.rows(RunRow, run_id)),
        revision=lake.revision(run_id),
        tally=tally,
        trend=trend,
        trend_charts=trend and charts.trends(trend, comparison.checks, table.variants),
    )
    write_whole(out / "index.html", index)


def _write_baselines(lake: Lake, comparison: Comparison, out: Path) -> list[str]:
    """For a night, a page for each variant that did not pass against a stored run."""
    failing = [row for row in comparison.night if row.status != "passed"]
    pairs = against_baseline(lake, comparison.run_id or "", failing)
    for variant, pair in pairs.items():
        write_whole(out / "against" / fingerprint(variant) / "index.html", comparison_page(pair))
    return list(pairs)


def write_comparison(comparison: Comparison, out: Path) -> Path:
    """Write the parts that need no transcripts, as one `index.html` in the folder `out`."""
    with delivered_to(out) as folder:
        (folder / "index.html").write_bytes(comparison_page(comparison))
    return out / "index.html"


def comparison_page(comparison: Comparison) -> bytes:
    return _index(comparison, Grid.from_means(comparison), run=None, trend=None)


def _index(comparison: Comparison, table: Grid, **context: Any) -> bytes:
    posteriors = {
        row.variant: charts.posterior(row, row.posterior_quantiles)
        for row in comparison.rows
        if row.role == "primary" and row.posterior_quantiles
    }
    layers = {check: table.layer(check) for check in comparison.checks}
    return _render(
        "index.html", comparison, table=table, layers=layers, posteriors=posteriors, **context
    )


def _write_trials(
    snapshot: Snapshot, run: Run, folder: RunFolder, comparison: Comparison, out: Path
) -> tuple[list[Mark], provenance.RunTotals, Partings]:
    marks = {(m.variant, m.seed, m.repeat): m for m in grid.marks_of(read_run(snapshot, run))}
    partings = Partings(comparison, Actions(run), marks.values())
    tally = provenance.RunTotals()
    for result in snapshot.results():
        tally.add(result)
        if mark := marks.get((result.trial.variant, result.trial.seed, result.trial.repeat)):
            _write_trial(result, mark, folder, comparison, out / "trials")
            partings.add(mark.page or "", result)
    return list(marks.values()), tally, partings


def _write_trial(
    result: TrialResult, mark: Mark, folder: RunFolder, comparison: Comparison, pages: Path
) -> None:
    row = result.trial
    planned = Trial(run_id=folder.run_id, variant=row.variant, seed=row.seed, repeat=row.repeat)
    attachments = {}
    if attempts := folder.attempts(planned):
        attachments = trial.copy_attachments(attempts[-1].attachments, pages, planned.key)
    scores, citers = defaultdict(list), defaultdict(list)
    for score in sorted(result.scores, key=lambda score: score.source != "human"):
        scores[score.check_name].append(score)
        for step in score.cited_steps if score.source != "metric" else ():
            citers[step].append(score.check_name)
    page = _render(
        "trial.html",
        comparison,
        result=result,
        mark=mark,
        scores=scores,
        citers=citers,
        nodes=trial.nest(result.steps, attachments),
    )
    (pages / f"{planned.key}.html").write_bytes(page)


def _slice_tags(experiment: Experiment) -> tuple[str, ...]:
    """The tags that put the seeds into a few groups, with two seeds to a group on average."""
    seeds = [{check_name(k): v for k, v in s.tags.items()} for s in experiment.seeds.values()]
    most = min(MAX_TAG_VALUES, len(seeds) // 2)
    names = dict.fromkeys(name for tags in seeds for name in tags)
    return tuple(n for n in names if 2 <= len({tags.get(n) for tags in seeds}) <= most)[:MAX_TAGS]


def _make_folders(out: Path, *inside: str) -> None:
    try:
        for name in ("", *inside):
            (out / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write the report into {out}: {error.strerror}. Name a folder you can write to."
        ) from None


def compile_templates() -> None:
    for name in _environment().list_templates(["html"]):
        _environment().get_template(name)


def _render(template: str, comparison: Comparison, **context: Any) -> bytes:
    return _environment().get_template(template).render(c=comparison, **context).encode()


@cache
def _environment() -> jinja2.Environment:
    made = environment()
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    made.filters |= {"clip": trial.clip, "digest": fingerprint}
    made.globals |= {
        "words": words,
        "sentence": sentence,
        "summarise": summarise,
        "feature_line": feature_line,
        "wording": wording,
        "charts": charts,
        "glyphs": svg.GLYPHS,
        "latency": latency,
        "grid": grid,
        "provenance": provenance,
        "diff_lines": trial.diff_lines,
        "script": Markup(asset("report.js")),
        "script_hash": script_hash("report.js"),
    }
    return made
