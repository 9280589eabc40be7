"""Handing out a run's unfinished trials, and deciding when to stop."""

import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from abtrial.comparing.runs import contests_of
from abtrial.comparing.stored import early_stop, read_run
from abtrial.gateway.money import SpendLedger
from abtrial.loading.consistency import MAX_TRIALS
from abtrial.model.run import Run, Trial, all_rounds, trials_of
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.running.blocks import in_blocks
from abtrial.schedulers.until_decided.rounds import evidence_so_far, propose
from abtrial.schedulers.until_decided.sequential import budget_needed
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.trial.attempts import Outcome
from abtrial.trial.provision import is_proven

FAILURES_IN_A_ROW = 5
"""Trials lost to the infrastructure, in all or in one variant, before the run stops."""

Submit = Callable[[Trial, bool, Callable[[Outcome], None]], None]
"""Starts a trial, told whether it is its variant's first, and calls back with its outcome."""


@dataclass(frozen=True)
class Progress:
    planned: int
    finished: int
    running: int = 0
    failed: int = 0
    spent_usd: float = 0
    seconds_left: float | None = None
    evidence: str = ""
    """In a run until decided, how things stand."""
    under_way: tuple[Trial, ...] = ()
    """Those that were handed out, and have no outcome yet."""


def scored_trials(lake: Lake, run_id: str) -> set[str]:
    rows = lake.query("select trial_id, ending from trials", run_id=run_id).to_pylist()
    return {row["trial_id"] for row in rows if row["ending"] in SCORED_ENDINGS}


class Dispatcher:
    def __init__(
        self,
        folder: RunFolder,
        submit: Submit,
        window: int,
        watch: Callable[[Progress], None],
        line_up: Callable[[Sequence[Trial]], None] = lambda block: None,
    ) -> None:
        """At most `window` trials are handed out at a time. `line_up` is told of each block."""
        self._line_up = line_up
        self._folder, self._submit, self._window, self._watch = folder, submit, window, watch
        self._lake, self._ledger, self._run = Lake(folder.data), SpendLedger(folder), folder.read()
        self._rounds = all_rounds(self._run)
        self._done = scored_trials(self._lake, folder.run_id)
        self._began, self._settled, self._failed_in_a_row = time.monotonic(), 0, 0
        self._lost_in_a_row: Counter[str] = Counter()
        self.progress = Progress(sum(map(len, self._rounds)), len(self._done))
        self.stopped: str | None = None

    def run(self) -> None:
        self._run_planned()
        while self._run.growing and not self.stopped and (added := self._grow()):
            self._run_batch(added)

    def _grow(self) -> list[Trial]:
        """Add the next round to the stored plan, if there is one and the cap allows it."""
        run = self._folder.read()
        stored = self._lake.read(lambda snapshot: read_run(snapshot, run), run.run_id)
        contests = contests_of(stored, stored.dataset(), run.experiment.analysis)
        added = propose(run, contests)
        trials = trials_of(run, added) if added else []
        if added and self._affordable(run, len(trials)):
            self._run = run.model_copy(update={"rounds": (*run.rounds, added)})
        else:
            self._run, trials = run.model_copy(update={"growing": False}), []
        self._folder.write(self._run)
        planned, evidence = self._run.planned_trials, evidence_so_far(contests)
        self.progress = replace(self.progress, planned=planned, evidence=evidence)
        return trials

    def _affordable(self, run: Run, trials: int) -> bool:
        limits, spent = run.experiment.limits, self._ledger.total()
        needed = budget_needed(spent, run.planned_trials, trials)
        within_budget = limits.budget_usd is None or needed <= limits.budget_usd
        return within_budget and run.planned_trials + trials <= (limits.max_trials or MAX_TRIALS)

    def _run_planned(self) -> None:
        """One whole trial per variant comes first, so that a wiring fault costs little."""
        rounds = [
            [trial for trial in batch if trial.id not in self._done] for batch in self._rounds
        ]
        waiting = [trial for batch in rounds for trial in batch]
        first = [] if self._run.blocks else self._opening(waiting)  # alone, it would meet no load
        self._run_batch(first, first=True)
        stepwise = self._run.experiment.analysis.early_stop and not self._run.post_hoc
        stepwise = stepwise and not self._run.settling
        for number, batch in enumerate(rounds if stepwise else [waiting], 1):
            self._run_batch([trial for trial in batch if trial not in first])
            later = (trial for batch in self._rounds[number:] for trial in batch)
            if (
                not stepwise
                or self.stopped
                or self._run.stopped_early
                or any(map(self._folder.attempts, later))
            ):
                continue
            if reason := early_stop(self._lake, self._run, number):
                self._drop_rounds_after(number, reason)
                return

    def _opening(self, waiting: Sequence[Trial]) -> list[Trial]:
        """An untried trial if there is one, so that a broken seed cannot stop every resume."""
        opening = []
        for variant in dict.fromkeys(trial.variant for trial in waiting):
            if not is_proven(self._folder, variant):
                own = [trial for trial in waiting if trial.variant == variant]
                opening.append(next((t for t in own if not self._folder.attempts(t)), own[0]))
        return opening

    def _run_batch(self, trials: Sequence[Trial], first: bool = False) -> None:
        if not self._run.blocks:
            self._hand_out(trials, trials if first else ())
            return
        for block in in_blocks(self._run.experiment, trials):
            if not self.stopped:
                self._line_up(block)
                self._hand_out(block, self._opening(block))

    def _hand_out(self, trials: Sequence[Trial], first: Sequence[Trial]) -> None:
        waiting, running = deque(trials), list[Trial]()
        outcomes: queue.SimpleQueue[tuple[Trial, Outcome]] = queue.SimpleQueue()

        def done(trial: Trial, outcome: Outcome) -> None:
            outcomes.put((trial, outcome))

        while running or (waiting and not self.stopped):
            if waiting and not self.stopped and len(running) < self._window:
                running.append(trial := waiting.popleft())
                self._submit(trial, trial in first, partial(done, trial))
                continue
            self._report(running)
            with suppress(queue.Empty):
                trial, outcome = outcomes.get(timeout=1)
                running.remove(trial)
                self._settle(trial.variant, outcome, trial in first)
        self._report([])

    def _settle(self, variant: str, outcome: Outcome, first: bool) -> None:
        self._settled += 1
        self.stopped = self.stopped or outcome.stop
        if outcome.ending in SCORED_ENDINGS:
            self._failed_in_a_row = self._lost_in_a_row[variant] = 0
            self.progress = replace(self.progress, finished=self.progress.finished + 1)
        elif outcome.ending != "interrupted":
            self._failed_in_a_row += 1
            self._lost_in_a_row[variant] += 1
            self.progress = replace(self.progress, failed=self.progress.failed + 1)
            if (
                first
                or max(self._failed_in_a_row, self._lost_in_a_row[variant]) >= FAILURES_IN_A_ROW
            ):
                self.stopped = self.stopped or f"Trials keep failing: {outcome.reason}"

    def _report(self, running: Sequence[Trial]) -> None:
        now = self.progress
        pace = (time.monotonic() - self._began) / self._settled if self._settled else None
        self.progress = replace(
            now,
            running=min(len(running), self._run.experiment.most_at_once),
            under_way=tuple(running),
            spent_usd=self._ledger.total(),
            seconds_left=pace and pace * (now.planned - now.finished - now.failed),
        )
        self._watch(self.progress)

    def _drop_rounds_after(self, number: int, reason: str) -> None:
        experiment = self._run.experiment
        cut = {
            "experiment": experiment.model_copy(update={"repeats": number}),
            "stopped_early": reason,
            "planned_repeats": experiment.repeats,
        }
        self._folder.write(self._run.model_copy(update=cut))
        self.progress = replace(self.progress, planned=sum(map(len, self._rounds[:number])))
