"""A night: each experiment of a suite is run and gated, and one alert tells of them all."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from abtrial.errors import CRASHED, AbtrialError, InputError, RunStopped, is_interrupt
from abtrial.files.git import commit_of
from abtrial.files.places import write_whole
from abtrial.gateway.money import SpendLedger
from abtrial.loading.experiment import load, select
from abtrial.model.budget import Budget, given_budget
from abtrial.model.experiment import Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.run import Night
from abtrial.model.schedule import WEBHOOK_ENV
from abtrial.nightly.alert import NightResult, Secrets, alert, result_of, webhook_of
from abtrial.nightly.gate import choose_baseline
from abtrial.running.create import Notify, RunResult, create_run, reopen
from abtrial.running.publish import analyze
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.trial.saved import current_run, owning

SAME_NIGHT_S = 12 * 3600
"""A night that was killed this recently, with the same inputs, stands for tonight."""


@dataclass(frozen=True)
class OpenNight:
    """A night's note that it has begun. It is removed once its outcome has been told."""

    data: Path
    experiment: str
    rehearsal: bool

    def _file(self, suffix: str) -> Path:
        return self.data / "nights" / f"{fingerprint(self.experiment, self.rehearsal)}.{suffix}"

    @property
    def lock(self) -> FileLock:
        """It holds across servers and workers, and cannot outlive a crash."""
        return FileLock(self._file("lock"), timeout=0)

    def write(self, run_id: str, inputs: str) -> None:
        write_whole(self._file("open"), json.dumps([run_id, inputs, time.time()]))

    def read(self) -> tuple[RunFolder, str, float] | None:
        """The run, a hash of its experiment, and when it began."""
        with suppress(OSError, ValueError):
            run_id, inputs, began = json.loads(self._file("open").read_bytes())
            if (folder := RunFolder(self.data, run_id)).exists:
                return folder, inputs, began
        return None

    def close(self, run_id: str | None = None) -> None:
        if run_id is None or ((found := self.read()) and found[0].run_id == run_id):
            self._file("open").unlink(missing_ok=True)


@dataclass
class NightSuite:
    """Experiments run one after another, so they share the machine and what is left to spend."""

    data: Path
    conduct: Callable[[AbstractContextManager[RunFolder]], RunResult]
    """Carries out the run that it is given to own."""
    notify: Notify
    secrets: Secrets
    load_keys: Callable[[Experiment, bool], None] = lambda experiment, rehearsal: None
    rehearse: bool = False
    new_baseline: bool = False
    budget: Budget | None = None
    concurrency: int | None = None
    webhook_env: str = WEBHOOK_ENV
    """For an experiment that names none, or cannot be read."""
    retrying: bool = False
    """A night that was killed stands for tonight, however old it is."""
    spent: float = 0

    def run(self, paths: Sequence[Path]) -> tuple[list[NightResult], list[str]]:
        """Each night's result, and whether anyone was told."""
        results: list[NightResult] = []
        opened: list[OpenNight] = []
        with ExitStack() as locks:
            for path in paths:
                blank = NightResult(str(path), self.rehearse, self.webhook_env)
                with _noting_failure(results, blank):
                    experiment = load(path)
                    results += self._locked(experiment, locks, opened)
            told = alert(results, self.secrets)
            for night in opened:
                night.close()
        return results, told

    def _locked(
        self, experiment: Experiment, locks: ExitStack, opened: list[OpenNight]
    ) -> list[NightResult]:
        night = OpenNight(self.data, experiment.name, self.rehearse)
        blank = NightResult(
            experiment.name, self.rehearse, webhook_of(experiment, self.webhook_env)
        )
        if night in opened:
            raise InputError(f"Two experiments are named {experiment.name}. Change one's `name`.")
        try:
            locks.enter_context(night.lock)
        except Timeout:
            return [
                blank.ended("skipped", "The night before is still running.", RunStopped.exit_code)
            ]
        opened.append(night)
        results: list[NightResult] = []
        if killed := night.read():
            folder, inputs, began = killed
            recent = inputs == fingerprint(experiment) and time.time() - began < SAME_NIGHT_S
            stands = self.retrying or (recent and not self.new_baseline)
            with _noting_failure(results, blank):
                results.append(self._take_up(folder, blank, stands))
            if stands:
                return results
        with _noting_failure(results, blank):
            results.append(self._begin(experiment, night, blank))
        return results

    def _begin(self, experiment: Experiment, night: OpenNight, blank: NightResult) -> NightResult:
        lake = Lake(self.data)
        chosen = select(experiment, budget=self._cap(experiment, 0))
        if self.concurrency:
            most = min(self.concurrency, chosen.limits.concurrency)
            limits = chosen.limits.model_copy(update={"concurrency": most})
            chosen = chosen.model_copy(update={"limits": limits})
            if chosen.most_at_once > self.concurrency:
                raise InputError(
                    f"A variant's load is {chosen.most_at_once}, over the night's concurrency of "
                    f"{self.concurrency}. Raise that, or run this experiment apart."
                )
        plan = Night(
            baseline={} if self.new_baseline else choose_baseline(lake, chosen, self.rehearse),
            repeats=chosen.repeats,
            afresh=self.new_baseline,
            commit=commit_of(Path(chosen.file).parent, "HEAD"),
        )
        self.load_keys(chosen, self.rehearse)

        @contextmanager
        def noted() -> Iterator[RunFolder]:
            with create_run(chosen, self.data, self.rehearse, self.notify, night=plan) as folder:
                night.write(folder.run_id, fingerprint(experiment))
                with self._counting(folder, 0):
                    yield folder

        return result_of(lake, self.conduct(noted()), blank)

    def _take_up(self, folder: RunFolder, blank: NightResult, tonight: bool) -> NightResult:
        """What it has spent already is `tonight`'s, or an earlier night's."""
        self.notify(f"The night {folder.run_id} was cut off. Taking it up.")
        frozen = folder.read().experiment
        earlier = 0 if tonight else SpendLedger(folder).total()
        self.load_keys(frozen, self.rehearse)
        owned = reopen(folder, None, self._cap(frozen, earlier), self.notify)
        with self._counting(folder, earlier):
            result = result_of(Lake(self.data), self.conduct(owned), blank)
        return replace(result, lines=(*result.lines, "This night was cut off, and then resumed."))

    def _cap(self, experiment: Experiment, earlier: float) -> Budget | None:
        if self.budget is None:
            return None
        own = given_budget(experiment)
        if self.budget == "none":
            return own or "none"
        if self.spent >= self.budget:
            raise RunStopped(f"It did not run: the night's budget of ${self.budget:g} was spent.")
        left = earlier + self.budget - self.spent
        return min(left, own or left)

    @contextmanager
    def _counting(self, folder: RunFolder, earlier: float) -> Iterator[None]:
        try:
            yield
        finally:
            self.spent += SpendLedger(folder).total() - earlier


@contextmanager
def _noting_failure(results: list[NightResult], blank: NightResult) -> Iterator[None]:
    """One experiment's failure, of any kind, is no reason to leave the others unrun."""
    try:
        yield
    except RunStopped as error:
        results.append(blank.ended("unfinished", str(error), error.exit_code))
    except AbtrialError as error:
        results.append(blank.ended("failed", str(error), InputError.exit_code))
    except Exception as error:
        if is_interrupt(error):
            raise
        results.append(blank.ended("failed", f"abtrial failed: {error!r}", CRASHED))


def tell_resumed(data: Path, result: RunResult, secrets: Secrets) -> tuple[NightResult, list[str]]:
    """For a night that `resume` has carried on: its outcome, posted as `nightly` would have."""
    lake = Lake(data)
    experiment = lake.run(result.run_id).experiment
    blank = NightResult(experiment.name, result.rehearsal, webhook_of(experiment))
    night = result_of(lake, result, blank)
    told = alert([night], secrets)
    OpenNight(data, experiment.name, result.rehearsal).close(result.run_id)
    return night, told


def acknowledge(lake: Lake, run_id: str, note: str) -> None:
    """Accept a night's alarm, in a new revision. Its own outcome stays as it was."""
    with owning(RunFolder(lake.data, run_id)):
        run = current_run(lake, run_id)
        rows = lake.gates(run_id) if run.night and lake.revision(run_id) else []
        if not run.night or not any(row.began_in for row in rows) or lake.staged(run_id):
            raise InputError(
                f"Run {run_id} has no alarm to acknowledge: that takes a night with a regression "
                "or a warning. `abtrial runs` lists them."
            )
        night = run.night.model_copy(update={"acknowledged": note})
        analyze(lake, run.model_copy(update={"night": night}), "acknowledge")
