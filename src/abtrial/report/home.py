"""The home page: each experiment's latest outcome and trend, and every run."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2
from filelock import FileLock
from markupsafe import Markup, escape

from abtrial.files.places import write_whole
from abtrial.report.pages import asset, environment, script_hash
from abtrial.report.svg import GLYPHS
from abtrial.store.catalog import CatalogEntry, read_catalog
from abtrial.store.destination import may_replace
from abtrial.store.files import Layout
from abtrial.store.lake import Lake
from abtrial.store.remote import local
from abtrial.text import printable

TREND_RUNS = 30
WIDTH, HEIGHT = 300, 60
_WORST_FIRST = ("regression", "invalid", "unfinished", "inconclusive", "passed", "ship")


class ExperimentCard(NamedTuple):
    """An experiment's real runs, or its rehearsals."""

    latest: CatalogEntry
    """Its newest night or, with none, its newest run."""
    runs: Sequence[CatalogEntry]
    """Oldest first."""

    @property
    def recent(self) -> Sequence[CatalogEntry]:
        nights = [run for run in self.runs if run.outcome]
        return (nights or self.runs)[-TREND_RUNS:]

    @property
    def lines(self) -> dict[str, list[tuple[float, float]]]:
        """By variant, the points of the latest run's first gated check."""
        drawn = [(n, run) for n, run in enumerate(self.recent) if run.check == self.latest.check]
        means = [mean for _, run in drawn for mean in run.means.values()]
        if not means:
            return {}
        low, high = min(0, *means), max(1 if max(means) <= 1 else 0, *means)
        step = WIDTH / len(self.recent)
        return {
            variant: [
                (round((n + 0.5) * step, 1), round(HEIGHT * (high - mean) / (high - low), 1))
                for n, run in drawn
                if (mean := run.means.get(variant)) is not None
            ]
            for variant in self.latest.variants[: len(GLYPHS)]
        }


def outcome_word(run: CatalogEntry) -> str:
    """A night's outcome, or else the worst verdict. Empty for a plain run of one variant."""
    if run.finished_trials < run.planned_trials:
        return run.outcome or "unfinished"
    return run.outcome or min(run.verdicts.values(), key=_WORST_FIRST.index, default="")


def report_link(run: CatalogEntry) -> str:
    return f"runs/{quote(run.run_id, safe='')}/report/index.html"


def _row(run: CatalogEntry) -> str:
    """Not in the template, which would take five times as long over a thousand runs."""
    word, arms = outcome_word(run), {name: run.means.get(name) for name in run.variants}
    verdicts = ", ".join(f"{name}: {verdict}" for name, verdict in run.verdicts.items())
    about = json.dumps([run.run_id, run.check, arms])
    return (
        f'<tr data-run="{escape(about)}"><td><a href="{report_link(run)}">{escape(run.run_id)}</a>'
        f"<td>{run.started_at[:10]} {run.started_at[11:16]}<td>{'night' if run.outcome else 'run'}"
        f'<td class="n">{run.finished_trials}/{run.planned_trials}'
        f'<td><span class="tag {escape(word)}">{escape(word) or "no verdict"}{run.remarks}</span>'
        f"<td>{escape(printable(verdicts))}"
    )


def home_page(entries: Sequence[CatalogEntry], served: bool = False) -> str:
    """When it is `served`, a comparison of two runs is one click. Else it gives the command."""
    groups: dict[tuple[bool, str], list[CatalogEntry]] = {}
    for entry in entries:
        groups.setdefault((entry.rehearsal, entry.experiment), []).append(entry)
    cards = [
        ExperimentCard(next((run for run in reversed(runs) if run.outcome), runs[-1]), runs)
        for _, runs in sorted(groups.items())
    ]
    return _template().render(cards=cards, served=served)


def write_home(lake: Lake) -> Path:
    """Under a lock, so that of two runs that publish at once, the later writer sees both."""
    with FileLock(lake.data / "cache" / "home.lock"):
        entries = read_catalog(Layout(lake.data), skip_damaged=True)
        if may_replace(local(lake.data), "index.html"):
            write_whole(lake.data / "index.html", home_page(entries))
    return lake.data / "index.html"


@cache
def _template() -> jinja2.Template:
    shared = {
        "outcome_word": outcome_word,
        "report_link": report_link,
        "rows": lambda runs: Markup("\n".join(map(_row, reversed(runs)))),
        "size": (WIDTH, HEIGHT),
        "script": Markup(asset("home.js")),
        "script_hash": script_hash("home.js"),
    }
    return environment().get_template("home.html", globals=shared)
