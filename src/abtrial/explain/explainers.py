"""Why a run came out as it did, and what to do next."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from abtrial.comparing.stored import StoredRun
from abtrial.explain.changes import SetupFiles, changes_between
from abtrial.explain.features import ActionsByTrial, features_of, open_to_both
from abtrial.files.places import BUNDLED, shortest
from abtrial.model.comparison import BehaviourDifference, Comparison, NextStep
from abtrial.model.experiment import DEFAULT_SANDBOX
from abtrial.model.run import Run
from abtrial.text import pluralize

DIFF_CHARS = 500_000
"""For all variants together, so that a report's index stays small."""


def explained(
    comparison: Comparison,
    stored: StoredRun,
    conduct: ActionsByTrial,
    setups: Mapping[str, SetupFiles],
) -> Comparison:
    """`setups` are by arm. An imported arm has none."""
    control, variants = comparison.control, comparison.variants
    data = replace(stored.dataset(), control=control, variants=(control, *variants))
    features: list[BehaviourDifference] = []
    tested, changes = {}, {}
    for variant in variants:
        both = [setups[arm] for arm in (control, variant) if arm in setups]
        is_open = open_to_both(*both) if len(both) == 2 else bool
        found, tested[variant] = features_of(data, stored.trials, variant, conduct, is_open)
        features += found
        if len(both) == 2:
            changes[variant] = changes_between(both[0], both[1], DIFF_CHARS // len(variants))
    update = {"features": tuple(features), "features_tested": tested, "changes": changes}
    return comparison.model_copy(update=update)


def run_command(run: Run, *flags: str) -> str:
    """For the run's experiment, as its file is by then. The bundled one is copied first."""
    file = Path(run.experiment.file)
    if file.is_relative_to(BUNDLED):
        return "abtrial init starter && " + shlex.join(["abtrial", "run", "starter", *flags])
    file = file.parent if file.name == "experiment.yaml" else file
    return shlex.join(["abtrial", "run", shortest(file), *flags])


def next_steps(comparison: Comparison, run: Run) -> Iterator[NextStep]:
    """The most pressing first. An inconclusive verdict has its own."""
    counts, verdicts = comparison.trial_counts.values(), comparison.verdicts
    ours = not run.imported and bool(run.experiment.file)
    alike = ["--rehearse"] if run.rehearsal else []
    if run.sandbox != DEFAULT_SANDBOX:
        alike += ["--sandbox", run.sandbox]
    if ours and (comparison.unfinished or any(each.lost for each in counts)):
        yield NextStep(why="Run the missing trials", command=f"abtrial resume {run.run_id}")
    if run.experiment.judge and any(each.judge_errors for each in counts):
        yield NextStep(why="Ask the judge again", command=f"abtrial rescore {run.run_id}")
    leans = any(
        verdicts[name] == "regression" and second.verdict != "regression"
        for name, second in comparison.undisputed.items()
    )
    disputed = sum(each.disputed for each in counts)
    if leans and disputed and run.experiment.rubric:
        yield NextStep(
            why=f"The verdict leans on {pluralize(disputed, 'disputed trial')}. Settle them",
            command=f"abtrial review {run.run_id}",
        )
    if not ours:
        return
    for variant in [name for name, verdict in verdicts.items() if verdict == "regression"][:1]:
        only = _only(run, [variant])
        flags = *only, "--reuse", run.run_id, "--failed-in", run.run_id, *alike
        yield NextStep(why=f"Mend {variant}, and try again", command=run_command(run, *flags))
    if comparison.post_hoc:
        only = _only(run, comparison.variants)
        yield NextStep(why="Confirm it on fresh trials", command=run_command(run, *only, *alike))
    elif run.rehearsal and "regression" not in verdicts.values():
        why = "Run it with a real model"
        if _no_test_passed(comparison, run):
            why = f"A scripted model solves no task, so no test passed. {why}"
        yield NextStep(why=why, command=run_command(run))
    elif verdicts and set(verdicts.values()) == {"ship"}:
        yield NextStep(why="Release it", command=f"abtrial gate {run.run_id} --release")


def _no_test_passed(comparison: Comparison, run: Run) -> bool:
    tests = {check.name for seed in run.experiment.seeds.values() for check in seed.verify}
    rows = [row for row in comparison.rows if row.role == "primary" and row.check in tests]
    return bool(rows) and all(row.control_mean == row.variant_mean == 0 for row in rows)


def _only(run: Run, variants: Sequence[str]) -> list[str]:
    """No flag is needed for all the variants of a run that had all of its file's."""
    whole = len(variants) == len(run.experiment.variants) - 1 and not run.experiment.narrowed
    named = (name for name in variants if name != run.experiment.control)
    return [] if whole else [word for name in named for word in ("--variant", name)]
