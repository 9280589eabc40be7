"""Trying a seed's `verify` with no agent: untouched it must fail, and with its solution pass."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from abtrial.errors import InputError
from abtrial.model.checks import Analysis, Verify, levels_of
from abtrial.model.experiment import Experiment, Seed
from abtrial.model.record import Record
from abtrial.model.run import Trial
from abtrial.running.create import create_run
from abtrial.sandbox.relay import SandboxLost
from abtrial.sandbox.session import ExecServerDied
from abtrial.scoring.verify import reading
from abtrial.trial.provision import RunContext, provision
from abtrial.trial.verify import Verifier

TIMES = 2

Finding = Literal["valid", "always_passes", "cannot_pass", "flaky", "broken", "no_solution"]
MEANINGS: dict[Finding, str] = {
    "valid": "It fails untouched, and passes with its solution.",
    "always_passes": "It passes untouched, so it cannot tell a good trial from an idle one.",
    "cannot_pass": "It fails with its own solution.",
    "flaky": "It gave different values for the same files.",
    "broken": "It gave no value with its solution, or its environment did not build.",
    "no_solution": "It fails untouched, but nothing shows that it can pass. Give it a `solution`.",
}


class Tried(Record):
    """One execution of a seed's commands."""

    values: dict[str, float | None]
    """By check."""
    output: str


class Validation(Record):
    """What a seed's commands did."""

    seed: str
    finding: Finding
    untouched: tuple[Tried, ...]
    solved: tuple[Tried, ...]

    @property
    def output(self) -> str:
        """That of the execution that tells most about the finding."""
        telling = self.untouched if self.finding == "always_passes" else self.solved
        return (telling or self.untouched)[-1].output


def validate(experiment: Experiment, notify: Callable[[str], object]) -> Iterator[Validation]:
    """Each seed that has a `verify`, in the control's set-up."""
    seeds = {name: seed for name, seed in experiment.seeds.items() if seed.verify}
    if not seeds:
        raise InputError("No seed has a `verify` command, so there is nothing to validate.")
    if without := len(experiment.seeds) - len(seeds):
        notify(f"{without} of the seeds have no `verify`, and are not tried.")
    with idle_worker(experiment.model_copy(update={"seeds": seeds}), notify) as worker:
        pool = ThreadPoolExecutor(experiment.limits.concurrency)
        try:
            yield from pool.map(lambda seed: validate_seed(worker, seed), seeds.values())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def idle_worker(experiment: Experiment, notify: Callable[[str], object]) -> Iterator[RunContext]:
    """One that makes the sandboxes of real trials, for a run that is thrown away."""
    control = experiment.variants[experiment.control]
    alone = {
        "variants": {control.name: control},
        "analysis": Analysis(),
        "limits": experiment.limits.model_copy(update={"max_trials": None}),
        "rubric": (),
        "expectations": {},
    }
    with (
        tempfile.TemporaryDirectory(prefix="abtrial-", ignore_cleanup_errors=True) as data,
        create_run(experiment.model_copy(update=alone), Path(data), True, notify) as folder,
        RunContext(folder) as worker,
    ):
        yield worker


def validate_seed(worker: RunContext, seed: Seed) -> Validation:
    solvable = any(check.solution for check in seed.verify)
    untouched = tuple(try_seed(worker, seed, solve=False) for _ in range(TIMES))
    solved = tuple(try_seed(worker, seed, solve=True) for _ in range(TIMES if solvable else 0))
    finding = finding_of(seed.verify, untouched, solved)
    return Validation(seed=seed.id, finding=finding, untouched=untouched, solved=solved)


def try_seed(worker: RunContext, seed: Seed, solve: bool) -> Tried:
    """Run the seed's commands in a fresh sandbox, after its solutions if told to `solve`."""
    run, said = worker.run, []
    control, repeat = run.experiment.control, 2 if solve else 1  # the two may run at once
    trial = Trial(run_id=run.run_id, variant=control, seed=seed.id, repeat=repeat)
    solutions = {check.solution: check for check in seed.verify if solve and check.solution}
    try:
        ready = provision(worker, trial)
        with ready.resources:
            box, env = ready.session.box, ready.session.env()
            verifier = Verifier(box, env, worker.folder.inputs, ready.since, worker.gateway.redact)
            for ran in map(verifier.solve, solutions.values()):
                if ran.exit_code != 0:
                    said.append(f"The solution failed:\n{ran.output.strip()}")
            verified = verifier.verify(seed.verify)
    except (SandboxLost, ExecServerDied) as error:
        worker.sandbox.check()
        return Tried(values={check.name: None for check in seed.verify}, output=str(error))
    values = {}
    for ran in verified:
        values[ran.name], why = reading(seed, ran.name, ran)
        said.insert(0, ran.output.strip() + (f"\n{why}" if values[ran.name] is None else ""))
    return Tried(values=values, output="\n".join(dict.fromkeys(said)).strip())


def finding_of(
    checks: Sequence[Verify], untouched: Sequence[Tried], solved: Sequence[Tried]
) -> Finding:
    """A check may pass untouched, as a guard does, so long as another of the seed's fails."""
    if any(each.values != tries[0].values for tries in (untouched, solved) for each in tries):
        return "flaky"
    before, after = untouched[0].values, (solved or untouched)[0].values
    if None in after.values():
        return "broken"
    if solved and not all(_passes(check, after[check.name]) for check in checks):
        return "cannot_pass"
    if solved and any(_improved(check, before[check.name], after[check.name]) for check in checks):
        return "valid"
    if solved or all(levels_of(check) and _passes(check, before[check.name]) for check in checks):
        return "always_passes"
    return "no_solution"


def _passes(check: Verify, value: float | None) -> bool:
    """A check with levels must be at its best. Of one without, only a reward of 0 is a failure."""
    if levels := levels_of(check):
        return value == (levels[-1] if check.better == "higher" else levels[0])
    return check.better == "lower" or value != 0


def _improved(check: Verify, before: float | None, after: float | None) -> bool:
    if before is None or after is None:
        return after is not None
    return after > before if check.better == "higher" else after < before
