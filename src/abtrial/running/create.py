"""Making a run of an experiment, taking one up again, and how it went."""

import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from abtrial.agents.agent import AGENTS
from abtrial.errors import DamagedFile, InputError, RunStopped
from abtrial.gateway.gateway import connect, prices_of, unpriced_models
from abtrial.gateway.money import DEAREST
from abtrial.loading.environments import environment_warnings, sandbox_faults
from abtrial.loading.expectations import expectation_warnings
from abtrial.loading.experiment import load, select
from abtrial.loading.sources import freeze
from abtrial.loading.starter import starter_path
from abtrial.model.budget import Budget
from abtrial.model.comparison import Comparison
from abtrial.model.experiment import UNJUDGED, Experiment
from abtrial.model.fingerprint import fingerprint
from abtrial.model.run import Night, Run, all_rounds
from abtrial.running.blocks import takes_turns
from abtrial.running.budget import with_resumed_cap, with_run_cap
from abtrial.running.dispatch import scored_trials
from abtrial.running.retry import check_reusable, on_failed_seeds, with_reuse
from abtrial.sandbox.session import SANDBOXES, Unavailable
from abtrial.schedulers.until_decided.rounds import check_design, propose, rules_of
from abtrial.schedulers.until_decided.sequential import SequentialTest
from abtrial.store.folder import RunFolder, new_run_id
from abtrial.store.lake import Lake
from abtrial.trial.saved import current_run, owning

Notify = Callable[[str], object]


@contextmanager
def create_run(
    experiment: Experiment,
    data: Path,
    rehearse: bool,
    notify: Notify,
    remote: bool = False,
    reuse: str | None = None,
    failed_in: str | None = None,
    night: Night | None = None,
) -> Iterator[RunFolder]:
    """Check all that can be checked for free, freeze the inputs, and own the new run.

    If its trials are `remote`, keys and engine are the workers' to check. `reuse` and
    `failed_in` are the ids of earlier runs, to keep trials from and to choose seeds by.
    """
    if reuse:
        check_reusable(RunFolder(data, reuse), rehearse)
    if failed_in:
        experiment = on_failed_seeds(experiment, Lake(data), failed_in)
    _check_size(experiment, notify)
    if not remote:
        connect(experiment, rehearse)
    experiment = with_run_cap(experiment, Lake(data), experiment.analysis.until_decided)
    for model in () if rehearse else unpriced_models(experiment):
        notify(
            f"The price of {model} is unknown, so its cost will be too. Toward caps it counts as "
            f"${DEAREST.input:g} in and ${DEAREST.output:g} out per million tokens. "
            "Give its price under `prices`."
        )
    if experiment.rubric and not experiment.judge:
        notify(UNJUDGED)
    for variant in experiment.variants.values():
        for tree in filter(None, (variant.workspace, variant.overlay, *variant.plugins)):
            if tree.left_out:
                links = ", ".join(tree.left_out[:5])
                notify(
                    f"{variant.name} goes without the links that lead out of {tree.origin}: {links}"
                )
    for warning in (*environment_warnings(experiment), *expectation_warnings(experiment)):
        notify(warning)
    versions = {"abtrial": version("abtrial"), "python": platform.python_version()}
    sandbox = experiment.sandbox
    try:
        versions |= {} if remote else SANDBOXES.find(sandbox).versions(experiment)
    except Unavailable as error:
        if not (rehearse and _is_bundled(experiment)):
            raise InputError(
                f"{error}\nTo run with no isolation instead, add --sandbox local."
            ) from None
        sandbox = "local"
        notify(f"{error}\nRehearsing in the local sandbox instead, which isolates nothing.")
    if not SANDBOXES.find(sandbox).takes_images:
        _refuse_images(experiment, sandbox)
    folder = RunFolder(data, new_run_id())
    try:
        run = Run(
            run_id=folder.run_id,
            experiment=freeze(_with_versions(experiment), folder.inputs),
            started_at=datetime.now(UTC),
            rehearsal=rehearse,
            sandbox=sandbox,
            versions=versions,
            prices=prices_of(experiment),
            post_hoc=(f"the seeds that failed in {failed_in} were chosen",) if failed_in else (),
            night=night,
            blocks=takes_turns(experiment, rehearse),
        )
        run = _with_first_round(run) if experiment.analysis.until_decided else run
        folder.write(with_reuse(run, RunFolder(data, reuse), notify) if reuse else run)
    except BaseException as error:
        shutil.rmtree(folder.path, ignore_errors=True)
        if isinstance(error, OSError):
            raise RunStopped(f"Cannot write to {data}: {error}. Set ABTRIAL_DATA.") from None
        raise
    with folder.owned():
        yield folder


def _check_size(experiment: Experiment, notify: Notify) -> None:
    trials = len(experiment.variants) * len(experiment.seeds) * experiment.fixed_repeats
    if trials > (cap := experiment.limits.max_trials or trials):
        raise InputError(
            f"The design has {trials} trials, over the cap of {cap}. Raise --max-trials, take "
            "fewer seeds or repeats, or add --until-decided."
        )
    if experiment.analysis.until_decided:
        check_design(experiment)
        if not rules_of(experiment).checkpoints:
            notify("This run looks only for harm, and cannot say `ship`: see `abtrial plan`.")


def _with_first_round(run: Run) -> Run:
    experiment, rules = run.experiment, rules_of(run.experiment)
    contests = {
        name: SequentialTest(rules) for name in experiment.variants if name != experiment.control
    }
    return run.model_copy(update={"rounds": (propose(run, contests),), "growing": True})


@contextmanager
def reopen(
    folder: RunFolder,
    repeats: int | None,
    budget: Budget | None,
    notify: Notify,
    remote: bool = False,
    until_decided: bool = False,
    max_trials: int | None = None,
) -> Iterator[RunFolder]:
    """Own an existing run, with new caps or more repeats if they are given."""
    if not folder.exists:
        raise InputError(f"{folder.path} is gone, and with it the inputs that resuming needs.")
    with owning(folder) as damaged:
        lake = Lake(folder.data)
        run = current_run(lake, folder.run_id)
        before = run.experiment.repeats
        if run.imported:
            raise InputError(f"Run {run.run_id} was imported, so it has no agent to run.")
        if repeats is not None and repeats < before:
            raise InputError(f"The run has {before} repeats, and --repeats can only add to them.")
        if not remote:
            connect(run.experiment, run.rehearsal)
        experiment = select(run.experiment, (), repeats, budget, max_trials=max_trials)
        changes: dict[str, object] = {}
        if run.sequential or until_decided:
            if repeats is not None:
                raise InputError("Running until decided sets its own repeats. Drop --repeats.")
            if experiment.sets_load:
                raise InputError("Rounds are too small to hold a load. Add --repeats instead.")
            check_design(experiment, run.planned_trials)
            changes |= {"growing": True, "settling": run.settling or until_decided}
        else:
            _check_size(experiment, notify)
        if repeats is not None and repeats > before:
            extended = f"the run was extended from {before} to {repeats} repeats"
            changes |= {"post_hoc": (*run.post_hoc, extended)}
            changes |= {"stopped_early": None, "planned_repeats": None}
        for path in damaged:
            notify(f"{path} is damaged, so its trial is scored again.")
        for path in _set_damaged_records_aside(folder, run, scored_trials(lake, run.run_id)):
            notify(f"{path} is damaged, so its trial runs again.")
        changes["experiment"] = with_resumed_cap(experiment, run, folder, until_decided)
        folder.write(run.model_copy(update=changes))
        yield folder


def _set_damaged_records_aside(folder: RunFolder, run: Run, scored: set[str]) -> Iterator[Path]:
    """As after a power cut. Without its record, an attempt counts as interrupted."""
    for trial in chain.from_iterable(all_rounds(run)):
        for attempt in folder.attempts(trial) if trial.id not in scored else ():
            try:
                attempt.read()
            except DamagedFile:
                attempt.record.rename(attempt.record.with_suffix(".damaged"))
                yield attempt.record


@contextmanager
def discarded_if_unused(folder: RunFolder) -> Iterator[None]:
    """A new run whose set-up is wrong leaves nothing behind, since there is nothing to resume."""
    try:
        yield
    except InputError:
        if not (folder.path / "trials").exists():
            shutil.rmtree(folder.path, ignore_errors=True)
        raise


def _refuse_images(experiment: Experiment, sandbox: str) -> None:
    for fault in sandbox_faults(experiment, sandbox):
        raise InputError(f"{experiment.file}: {fault}")
    for variant in experiment.variants.values():
        if variant.image or variant.dockerfile:
            raise InputError(
                f"{experiment.file}: variant {variant.name} has an image, which the {sandbox} "
                "sandbox cannot use. Run it in Docker, or remove `image` and `dockerfile`."
            )


def _with_versions(experiment: Experiment) -> Experiment:
    """Name the default agent versions, so that a resume after an upgrade runs the same."""
    variants = {
        name: variant.model_copy(update={"agent_version": program.version})
        if (program := AGENTS.find(variant.agent).program_for(variant))
        else variant
        for name, variant in experiment.variants.items()
    }
    return experiment.model_copy(update={"variants": variants})


def _is_bundled(experiment: Experiment) -> bool:
    """Whether all that it would execute is the starter's own, as in a copy made by `init`."""
    trees = {"workspace", "overlay", "dockerfile"}
    paths = {name: {"origin"} for name in trees} | {"plugins": {"__all__": {"origin"}}}

    def executed(of: Experiment) -> set[str]:
        variants = [v.model_dump(exclude={**paths, "hooks": True}) for v in of.variants.values()]
        return {*map(fingerprint, [*variants, *of.seeds.values(), of.rehearsal])}

    return executed(experiment) <= executed(load(starter_path()))


@dataclass(frozen=True)
class RunResult:
    run_id: str
    rehearsal: bool
    sandbox: str
    planned: int
    finished: int
    """Trials that were scored. Those lost to the infrastructure are not among them."""
    spent_usd: float
    """As counted toward the budget. In a rehearsal, make-believe."""
    stopped: str | None
    """Why the run is unfinished. `abtrial resume` goes on with it."""
    comparison: Comparison | None
    """Absent if the run stopped before any trial ended."""
    report: Path | None

    @property
    def summary(self) -> str:
        """The verdicts with their caveats, or why the run stopped and how to go on."""
        count = f"{self.finished} of {self.planned} trials are finished."
        if self.stopped or not self.comparison:
            return f"{self.stopped or ''} {count} To go on, resume {self.run_id}.".strip()
        decisions = self.comparison.decisions.items()
        verdicts = [f"{name}: {made.verdict}. {made.sentence}" for name, made in decisions]
        return " ".join([*self.comparison.caveats, *verdicts, count])

    def as_json(self) -> dict[str, Any]:
        return {
            **(self.comparison.as_json() if self.comparison else {}),
            "run_id": self.run_id,
            "rehearsal": self.rehearsal,
            "sandbox": self.sandbox,
            "trials": {"planned": self.planned, "finished": self.finished},
            "spent_usd": self.spent_usd,
            "stopped": self.stopped,
            "report": self.report and str(self.report),
        }
