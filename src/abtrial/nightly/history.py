"""What earlier nights add to tonight's gate: evidence, lasting alarms, and when a failure began."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile, islice, takewhile

from abtrial.analysis.choices import margins, roles
from abtrial.analysis.dataset import Dataset, scale_of
from abtrial.analysis.words import p_text
from abtrial.comparing.doubt import Rereading, rereadings
from abtrial.comparing.runs import load_run
from abtrial.comparing.stored import StoredRun
from abtrial.model.catalog import checks_of
from abtrial.model.checks import Measured
from abtrial.model.doubt import JUDGE_CONTRADICTED, SHARED_CACHE, TESTS_CHANGED, Doubt
from abtrial.model.identity import seed_hash, setup_content
from abtrial.model.results import GateRow
from abtrial.model.run import Run
from abtrial.nightly.commits import commits_between
from abtrial.nightly.monitor import HISTORY, LEVEL, WINDOWS, Monitor, Trials, trials_in
from abtrial.stats.verdict import Criteria
from abtrial.store.catalog import CatalogEntry
from abtrial.store.lake import Lake
from abtrial.text import pluralize

_FIRST_READING = (SHARED_CACHE,)
"""Costs are added up without the cache that other trials paid for."""
_SECOND_READING = (SHARED_CACHE, TESTS_CHANGED, JUDGE_CONTRADICTED)
"""The doubts whose second reading is a measurement. Worst cases would add up to a false alarm."""


@dataclass
class _Night:
    stored: StoredRun
    rows: Sequence[GateRow]

    @property
    def run(self) -> Run:
        return self.stored.run

    @cached_property
    def checks(self) -> dict[str, Measured]:
        return checks_of(self.run.experiment)

    @cached_property
    def seeds(self) -> dict[str, str]:
        """A hash of each."""
        return {name: seed_hash(seed) for name, seed in self.run.experiment.seeds.items()}

    @cached_property
    def planned(self) -> StoredRun:
        """The trials that were planned beforehand."""
        assert self.run.night
        if self.run.experiment.analysis.until_decided:
            return self.stored
        most = self.run.night.repeats
        return replace(self.stored, trials=[t for t in self.stored.trials if t.repeat <= most])

    @cached_property
    def data(self) -> Dataset:
        return self.planned.dataset()

    @cached_property
    def rereadings(self) -> list[Rereading]:
        return rereadings(self.planned, self.data, self.run.experiment.analysis)

    def reading(self, check: str, doubts: Collection[Doubt]) -> Dataset:
        """Return the data with the check's second readings wherever one of `doubts` applies."""
        if not self.rereadings:
            return self.data
        values = self.data.values[check].copy()
        for again in self.rereadings:
            own = (change for change in again.changes if change.check == check)
            doubted = {id(change.trial) for change in own if change.doubt in doubts}
            for index, trial in enumerate(self.planned.trials):
                if id(trial) in doubted:
                    values[index] = again.data.values[check][index]
        return replace(self.data, values={check: values})

    def trials(
        self, variant: str, check: str, doubts: Collection[Doubt], like: "_Night | None" = None
    ) -> Trials:
        """With `like`, only on the seeds that are as that night has them."""
        data = self.reading(check, doubts)
        if like and like.seeds != self.seeds:
            data = data.only([like.seeds.get(seed) == self.seeds[seed] for _, seed in data.trials])
        return trials_in(data.seeds, data.cells(variant, check))

    def seeds_like(self, other: "_Night") -> list[str]:
        """Return the seeds that the other night has too, unchanged."""
        return [seed for seed, own in self.seeds.items() if other.seeds.get(seed) == own]

    def instrument(self, check: str, seeds: Sequence[str]) -> str | None:
        """Return the hash of how the check is scored on these seeds."""
        experiment = self.run.experiment
        chosen = {seed: experiment.seeds[seed] for seed in sorted(seeds)}
        found = checks_of(experiment.model_copy(update={"seeds": chosen})).get(check)
        return found.instrument if found else None

    def row_like(self, row: GateRow) -> GateRow | None:
        key = row.kind, row.variant, row.check_name
        return next((r for r in self.rows if (r.kind, r.variant, r.check_name) == key), None)

    def broke(self, variant: str, check: str) -> bool:
        """Whether this night alone showed the check to be worse."""
        own = (row for row in self.rows if row.kind in ("verdict", "baseline", "threshold"))
        return any(row.variant == variant and check in row.regressed for row in own)


class EarlierNights:
    """Those of the same experiment and kind that count. They are read as they are needed."""

    def __init__(self, lake: Lake, tonight: StoredRun) -> None:
        run = tonight.run
        self._lake, self._stored, self._read = lake, tonight, dict[str, _Night]()
        now = run.started_at.isoformat(timespec="microseconds"), run.run_id
        self._entries = [
            entry
            for entry in lake.catalog()
            if (entry.experiment, entry.rehearsal) == (run.experiment.name, run.rehearsal)
            and (entry.started_at, entry.run_id) < now
            and (
                entry.outcome in ("passed", "regression", "invalid") or _lost_its_gates(lake, entry)
            )
        ]

    def weigh(self, rows: Sequence[GateRow]) -> list[GateRow]:
        """Tonight's rows, failures with their beginnings, and one for each arm and gated check."""
        tonight = _Night(self._stored, rows)
        experiment = tonight.run.experiment
        before = next(self._back(tonight), None)
        dated = [
            self._begun(row, before.row_like(row) if before else None, tonight.run)
            if row.status == "failed"
            else row
            for row in rows
        ]
        gated = roles(tonight.checks, experiment.analysis)
        arms = (*tonight.data.treatments, experiment.control)
        return dated + [self._monitored(tonight, v, c, len(gated)) for v in arms for c in gated]

    def _back(self, tonight: _Night) -> Iterator[_Night]:
        """Newest first, up to an acknowledgement or a fresh start."""
        night = tonight
        for entry in reversed(self._entries):
            if entry.acknowledged or (night.run.night and night.run.night.afresh):
                return
            if self._counts(entry):
                night = self._load(entry)
                yield night

    def _counts(self, entry: CatalogEntry) -> bool:
        """Tell whether a night is evidence. An invalid one is, if it was weighed in its day."""
        if entry.outcome != "invalid" or entry.run_id in self._read:
            return True
        return any(row.kind in ("trend", "history") for row in self._lake.gates(entry.run_id))

    def _load(self, entry: CatalogEntry) -> _Night:
        if entry.run_id not in self._read:
            stored = load_run(self._lake, entry.run_id)
            self._read[entry.run_id] = _Night(stored, self._lake.gates(entry.run_id))
        return self._read[entry.run_id]

    def _counted(self, tonight: _Night, row: GateRow) -> list[_Night]:
        """The earlier nights whose evidence counts for the row, oldest first."""
        nights, most = [], WINDOWS[-1] - 1 + (HISTORY if row.kind == "history" else 0)
        for night in islice(self._back(tonight), most):
            if not _alike(night, tonight, row):
                break
            nights.append(night)
            if (then := night.row_like(row)) and then.verdict == "mended":
                break
        return nights[::-1]

    def _first_and_latest(self, tonight: _Night, row: GateRow) -> list[_Night]:
        """Return the nights that an only variant's history needs, oldest first.

        These are the first of the count, and those of the longest window. A break that was mended
        costs only its own nights.
        """
        assert row.variant and row.check_name
        back = islice(self._back(tonight), WINDOWS[-1] - 1)
        latest = list(takewhile(lambda night: _alike(night, tonight, row), back))
        kept = []
        mended = False
        for night in latest:
            if not (mended and night.broke(row.variant, row.check_name)):
                kept.append(night)
            if (then := night.row_like(row)) and then.verdict == "mended":
                mended = True
        if len(latest) < WINDOWS[-1] - 1:
            return kept[::-1]
        last = latest[0].row_like(row)
        entries = self._count_before(latest[-1], last.against_run if last else None)
        older = (self._load(entry) for entry in entries if self._counts(entry))
        # Nights that lack most of tonight's seeds are the history of another suite.
        older_alike = dropwhile(
            lambda n: 2 * len(n.seeds_like(tonight)) < len(tonight.seeds), older
        )
        sound = (
            night
            for night in older_alike
            if _alike(night, tonight, row) and not night.broke(row.variant, row.check_name)
        )
        return [*islice(sound, HISTORY), *reversed(kept)]

    def _count_before(self, night: _Night, first_run: str | None) -> list[CatalogEntry]:
        """Return the entries from the count's first night, or a later acknowledgement, to `night`.

        Each night stores its count's first, so that the nights between need not be read.
        """
        ids = [entry.run_id for entry in self._entries]
        end = ids.index(night.run.run_id)
        start = ids.index(first_run) if first_run in ids else max(0, end - HISTORY)
        newest_first = reversed(self._entries[start:end])
        return list(takewhile(lambda entry: not entry.acknowledged, newest_first))[::-1]

    def _monitored(self, tonight: _Night, variant: str, check: str, checks: int) -> GateRow:
        plan, control = tonight.run.experiment.analysis, tonight.data.control
        fresh, treatments = variant != control, max(1, len(tonight.data.treatments))
        row = GateRow(
            kind="trend" if fresh else "history",
            variant=variant,
            check_name=check,
            against_variant=control,
            status="passed",
            verdict="quiet",
            mean=tonight.data.cells(variant, check).mean,
            sentence="",
        )
        alone = not tonight.data.treatments
        earlier = self._first_and_latest(tonight, row) if alone else self._counted(tonight, row)
        nights = [*earlier, tonight]
        last = earlier[-1].row_like(row) if earlier else None
        if alone and last and last.status == "warning":
            last = None  # it rested on one test, and failing a night takes two

        def arms(doubts: Collection[Doubt]) -> tuple[list[Trials], list[Trials] | None]:
            if not fresh:
                return [night.trials(variant, check, doubts, tonight) for night in nights], None
            own = [night.trials(variant, check, doubts) for night in nights]
            return own, [night.trials(control, check, doubts) for night in nights]

        as_scored = arms(_FIRST_READING)
        monitor = Monitor(
            scale_of(tonight.checks[check]),
            LEVEL / (checks * treatments),
            margins(plan).get(check),
            Criteria(treatments, plan.scope),
            anchored=alone,
        )
        found = monitor.watch(
            *as_scored,
            [night.broke(variant, check) for night in nights],
            last.verdict if last else None,
        )
        p = min(found.p_by_window.values(), default=None)
        other = control if fresh else "its own earlier nights"
        said = {
            "quiet": f"Over {pluralize(len(nights), 'night')}, {variant} is not shown to be worse than "
            f"{other} at {check}.",
            "mended": f"{variant} is mended at {check}, so the nights that failed no longer count.",
        }
        update = {"verdict": found.state, "p_value": p, "against_run": nights[0].run.run_id}
        doubted = any(night.rereadings for night in nights)
        if found.state == "quiet" and doubted and (fresh or alone):
            reread = arms(_SECOND_READING)
            if reread != as_scored and (onset := monitor.evidence(*reread).onset):
                sentence = (
                    f"Across nights, {variant} is worse than {other} at {check} once its doubtful "
                    "scores are read again: passes on changed tests, or judgements that their twin "
                    "rule contradicts. Each night's report names the trials."
                )
                row = row.model_copy(update=update | {"status": "invalid", "sentence": sentence})
                return self._begun(row, last, nights[-onset].run)
        if found.state in said:
            return row.model_copy(update=update | {"sentence": said[found.state]})
        sentence = (
            f"{variant} was found worse than {other} at {check}, and that alarm still stands."
        )
        if found.onset:
            sentence = (
                f"Across nights, {variant} is worse than {other} at {check} "
                f"(p {p_text(p)}, needed {monitor.level:.2g})."
            )
        alarm = {"status": "failed" if fresh or alone else "warning", "regressed": (check,)}
        row = row.model_copy(update=update | alarm | {"sentence": sentence})
        return self._begun(row, last, nights[-(found.onset or 1)].run)

    def _begun(self, row: GateRow, last: GateRow | None, first: Run) -> GateRow:
        """The row with its beginning: that of the night before, if it failed there too."""
        if last and last.began_in:
            return row.model_copy(update={"began_in": last.began_in, "commits": last.commits})
        earlier = list(takewhile(lambda entry: entry.run_id != first.run_id, self._entries))
        before = next(filter(self._counts, reversed(earlier)), None)
        commits: tuple[str, ...] = ()
        if before and row.variant:
            commits = commits_between(
                self._lake.run(before.run_id), first, self._stored.run, row.variant
            )
        return row.model_copy(update={"began_in": first.run_id, "commits": commits})


def _lost_its_gates(lake: Lake, entry: CatalogEntry) -> bool:
    """Such a night may have raised an alarm, so it cannot be passed over."""
    return not entry.has_gates and lake.run(entry.run_id).night is not None


def _alike(then: _Night, now: _Night, row: GateRow) -> bool:
    """Whether an earlier night measured the same thing against the same yardstick."""
    assert row.variant and row.check_name
    old, new = then.run.experiment, now.run.experiment
    if not _scored_alike(then, now, row.check_name):
        return False
    if old.control != new.control or row.variant not in then.data.variants:
        return False
    was, is_now = (setup_content(each.variants[new.control]) for each in (old, new))
    if row.kind == "history":
        places = [(n.run.sandbox, n.run.experiment.limits.of_one_trial) for n in (then, now)]
        # An only variant's commits are what its history is there to judge.
        return (was == is_now or not now.data.treatments) and places[0] == places[1]
    # What both arms share may move, such as their model or workspace: the control keeps step.
    arms = [setup_content(each.variants[row.variant]) for each in (old, new)]
    moved = (key for key in was | is_now if was.get(key) != is_now.get(key))
    return all((was.get(k), is_now.get(k)) == (arms[0].get(k), arms[1].get(k)) for k in moved)


def _scored_alike(then: _Night, now: _Night, check: str) -> bool:
    """Tell whether a check is defined alike. Adding or editing a seed does not redefine it."""
    old = then.checks.get(check)
    new = now.checks[check]
    if old is None or (old.type, old.better) != (new.type, new.better):
        return False
    if old.instrument == new.instrument:
        return True
    seeds = then.seeds_like(now)
    shared = then.instrument(check, seeds)
    return shared is not None and shared == now.instrument(check, seeds)
