"""Turning surveyed transcripts into an experiment and a run: copied, scored and published."""

import platform
import re
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from abtrial.agents.transcripts import IMPORTED_AS
from abtrial.analysis.choices import CompareOptions, find_variant
from abtrial.errors import InputError, RunStopped
from abtrial.files.places import write_whole
from abtrial.gateway.gateway import Gateway
from abtrial.importers.survey import Recorded, Survey
from abtrial.loading.experiment import load_instruments
from abtrial.model.budget import Budget
from abtrial.model.catalog import checks_of
from abtrial.model.checks import Analysis, Measured
from abtrial.model.comparison import Comparison
from abtrial.model.evidence import AttemptFolder
from abtrial.model.experiment import Experiment, Judge
from abtrial.model.run import Role, Run, Trial
from abtrial.running.budget import with_judging_cap
from abtrial.running.publish import analyze
from abtrial.store.folder import RunFolder, new_run_id
from abtrial.store.lake import Lake
from abtrial.text import some, storable
from abtrial.trial.score import Scorer, extract_metrics, judge, reconcile


@dataclass(frozen=True)
class ImportOptions:
    """What the transcripts cannot tell, apart from the analysis."""

    name: str | None = None
    hypothesis: str = ""
    rules: Path | None = None
    rubric: Path | None = None
    judge: str | None = None
    budget: Budget | None = None


def experiment_of(
    found: Survey, origin: Path, options: ImportOptions, choices: CompareOptions
) -> Experiment:
    if options.judge and not options.rubric:
        raise InputError("--judge needs a rubric to score. Add --rubric FILE.")
    origin = origin.resolve()
    name = options.name or (origin if origin.is_dir() else origin.parent).name
    experiment = Experiment(
        name=re.sub(r"[^\w.]+", "-", name).strip("-.") or "import",
        hypothesis=storable(options.hypothesis),
        file=storable(str(origin)),
        control=_control(choices.control, list(found.variants)),
        variants=found.variants,
        seeds=found.seeds,
        repeats=max(trial.repeat for trial in found.trials),
    )
    experiment = load_instruments(experiment, options.rules, options.rubric)
    if options.judge:
        experiment = experiment.model_copy(update={"judge": Judge(model=options.judge)})
    if options.judge or options.budget is not None:
        experiment = with_judging_cap(experiment, options.budget, len(found.trials))
    return _planned(experiment, choices)


def _control(given: str | None, variants: list[str]) -> str:
    """Never taken from the order of names: that would decide the sign of every difference."""
    if given is not None:
        return find_variant(given, variants, "This import")
    named = [name for name in variants if name.casefold() == "control" or len(variants) == 1]
    if len(named) != 1:
        raise InputError(f"Say which variant is the control, with --control: {some(variants)}.")
    return named[0]


def _planned(experiment: Experiment, choices: CompareOptions) -> Experiment:
    """Harbor's own headline, `reward`, is the primary unless the user chooses."""
    before = checks_of(experiment)
    rewards = {name for name, check in before.items() if check.source == "verify"}
    own = "reward" in rewards and "reward" not in choices.guardrails
    default = Analysis(primary="reward" if own else None)
    checks, analysis = replace(choices, control=None).apply(before, default)
    for key in ("early_stop", "until_decided"):
        if getattr(analysis, key):
            raise InputError(f"{choices.plan}: an import cannot stop early. Remove `{key}`.")
    if others := [name for name in choices.plan_file.checks if name not in rewards]:
        raise InputError(
            f"{choices.plan}: `checks` can describe only rewards here. Remove {some(others)}: "
            "rules and rubrics describe their own checks."
        )
    seeds = {
        id_: seed.model_copy(
            update={
                "verify": tuple(v.model_copy(update=_scale(checks[v.name])) for v in seed.verify)
            }
        )
        for id_, seed in experiment.seeds.items()
    }
    return experiment.model_copy(update={"analysis": analysis, "seeds": seeds})


def _scale(check: Measured) -> dict[str, object]:
    return check.model_dump(include={"type", "better", "levels", "description", "not_applicable"})


_UNDONE = "No run was made. Import again: judgements already paid for are reused."


def import_run(
    data: Path,
    experiment: Experiment,
    trials: list[Recorded],
    rehearsal: bool = False,
    progress: Callable[[int], None] = lambda done: None,
) -> tuple[Run, Comparison]:
    """Make the whole run or none of it: half an import could not be resumed."""
    run = Run(
        run_id=new_run_id(),
        experiment=experiment,
        started_at=datetime.now(UTC),
        rehearsal=rehearsal,
        sandbox="imported",
        versions={"abtrial": version("abtrial"), "python": platform.python_version()},
    )
    folder, lake = RunFolder(data, run.run_id), Lake(data)
    try:
        folder.write(run)
        with folder.owned():
            _score(folder, run, lake, trials, progress)
            return run, analyze(lake, run, "import")
    except RunStopped as stop:
        raise RunStopped(f"{stop} {_UNDONE}") from None
    except KeyboardInterrupt:
        raise RunStopped(f"Interrupted. {_UNDONE}") from None
    except OSError as error:
        raise RunStopped(f"{error.filename}: {error.strerror}. {_UNDONE}") from None
    finally:
        if not lake.revision(run.run_id):
            shutil.rmtree(folder.path, ignore_errors=True)


def _score(
    folder: RunFolder, run: Run, lake: Lake, trials: list[Recorded], progress: Callable[[int], None]
) -> None:
    def one(recorded: Recorded) -> None:
        entry = recorded.entry
        trial = Trial(
            run_id=run.run_id, variant=entry.variant, seed=entry.seed, repeat=recorded.repeat
        )
        attempt = folder.new_attempt(trial)
        _copy(recorded, attempt)
        measured = extract_metrics(scorer, scorer.evidence(trial))
        lake.stage(run.run_id, reconcile(scorer, judge(scorer, measured)))

    # A seed's variants are judged together, so drift in the API hits all alike.
    order = sorted(trials, key=lambda recorded: (recorded.repeat, recorded.entry.seed))
    workers = run.experiment.limits.concurrency if run.experiment.judge else 1
    roles: list[Role] = ["judge"]
    with (
        Gateway(folder, run, roles) as gateway,
        Scorer(folder, run, gateway) as scorer,
        ThreadPoolExecutor(workers) as pool,
    ):
        try:
            for done, _ in enumerate(pool.map(one, order), 1):
                progress(done)
        finally:
            gateway.stop("The import has ended.")
            pool.shutdown(cancel_futures=True)


def _copy(recorded: Recorded, attempt: AttemptFolder) -> None:
    entry = recorded.entry
    if entry.text is not None:
        write_whole(attempt.stdout, entry.text)
    elif not entry.lost:
        shutil.copyfile(entry.path, attempt.stdout)
    for name in recorded.nearby:
        kept = name
        if name.parts[:2] == (entry.path.stem, "subagents"):
            kept = Path(IMPORTED_AS.stem, *name.parts[1:])
        content = (entry.path.parent / name).read_bytes()
        write_whole(attempt.path / IMPORTED_AS.parent / kept, content)
    write_whole(attempt.record, recorded.attempt.model_dump_json(indent=1))
