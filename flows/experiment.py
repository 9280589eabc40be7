"""The flows that take a run from its frozen inputs to a verdict."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from prefect import allow_failure, flow
from prefect.client.schemas.objects import State
from prefect.futures import PrefectFuture
from prefect.states import Cancelled, Completed, Failed

from abtrial.flows.runtime import artifacts, deployed
from abtrial.flows.runtime.deployed import Count, Dollars
from abtrial.flows.runtime.executor import Executor, Threads
from abtrial.flows.runtime.server import await_records
from abtrial.loading.experiment import load, select
from abtrial.model.budget import budget_notice
from abtrial.model.run import Trial
from abtrial.nightly.alert import NightResult
from abtrial.running.create import RunResult, create_run, discarded_if_unused, reopen
from abtrial.running.dispatch import Dispatcher, Progress
from abtrial.running.night import tell_resumed
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.tasks.analyze import analyze_task
from abtrial.text import printable
from abtrial.trial.attempts import Outcome
from abtrial.trial.provision import RunContext

MAX_EDGES = 500
"""Trials from which Prefect's graph shows an edge to `analyze`."""

# Dask pickles a flow with each of its tasks, so a flow must not close over live objects.
_body: ContextVar[Callable[[], RunResult]] = ContextVar("body")


def run_to_verdict(
    folder: RunFolder, executor: Executor, watch: Callable[[Progress], None]
) -> RunResult:
    """The body of any flow that owns the run: its unfinished trials, then `analyze`."""
    run, bar = folder.read(), artifacts.ProgressBar()
    latest: deque[PrefectFuture[Outcome]] = deque(maxlen=MAX_EDGES)

    def submit(what: Trial, first: bool, done: Callable[[Outcome], None]) -> None:
        latest.append(future := executor.submit(what, first))
        future.add_done_callback(lambda future: done(_outcome(future)))

    def tick(now: Progress) -> None:
        watch(now)
        bar.show(now)
        executor.check()

    dispatcher = Dispatcher(folder, submit, executor.window, tick, executor.line_up)
    try:
        dispatcher.run()
    except BaseException:
        executor.abort()  # or Prefect would wait for the running trials
        raise
    progress = dispatcher.progress
    bar.show(progress, last=True)
    comparison = None
    if Lake(folder.data).finished(folder.run_id):
        trials = [allow_failure(future) for future in latest]
        comparison = analyze_task(str(folder.data), folder.run_id, wait_for=trials)
    if comparison:
        artifacts.show_verdict(folder, comparison)
    unfinished = progress.finished < progress.planned or folder.read().growing
    return RunResult(
        run_id=folder.run_id,
        rehearsal=run.rehearsal,
        sandbox=run.sandbox,
        planned=progress.planned,
        finished=progress.finished,
        spent_usd=progress.spent_usd,
        stopped=dispatcher.stopped if unfinished else None,
        comparison=comparison,
        report=folder.index if comparison else None,
    )


def _outcome(future: PrefectFuture[Outcome]) -> Outcome:
    try:
        return future.result()
    except BaseException as error:  # a fault of ours must not pass for one of a variant
        return Outcome("interrupted", stop=f"abtrial failed on a trial: {error!r}")


def conduct(owning: AbstractContextManager[RunFolder]) -> RunResult:
    """For a deployed flow: own the run, take its name, and carry it out in this process."""
    with owning as folder, discarded_if_unused(folder):
        artifacts.name_flow_run(folder.run_id)
        if notice := budget_notice(folder.read().experiment):
            artifacts.say(notice)
        with RunContext.of(folder) as worker:
            worker.prepare()
            return run_to_verdict(folder, Threads(worker), lambda _: None)


def final_state(result: RunResult) -> State[Any]:
    """Whatever its verdict, a run that reached its end is complete, unless it is a night."""
    message, night = printable(result.summary), result.comparison.night if result.comparison else ()
    if result.stopped:
        return Failed(name="Unfinished", message=message)
    if night and night[0].outcome != "passed":
        return Failed(name=night[0].outcome.title(), message=message)
    return Completed(message=message)


def night_state(nights: Sequence[NightResult], told: Sequence[str]) -> State[Any]:
    """That of the worst."""
    several = len(nights) > 1
    said = (line for n in nights for line in ((n.headline, *n.lines) if several else n.lines))
    message = printable("\n".join([*said, *told]))
    worst = max(
        nights, key=lambda night: (night.outcome not in ("passed", "skipped"), night.exit_code)
    )
    if worst.outcome == "passed":
        return Completed(message=message)
    state = Cancelled if worst.outcome == "skipped" else Failed
    return state(name=worst.outcome.title(), message=message)


@flow(name="abtrial-run", persist_result=False)
@deployed.failing_plainly
def run_experiment(
    experiment: str,
    rehearse: bool = False,
    seeds: str = "",
    repeats: Count = 0,
    budget: Dollars = 0,
    data: str = "",
    until_decided: bool = False,
    max_trials: Count = 0,
) -> State[Any]:
    """Run an experiment, and give the verdict.

    Args:
        experiment: The absolute path of the experiment's file or folder.
        rehearse: Use the scripted model: free, and never evidence.
        seeds: Only these seeds: ids, globs or TAG=VALUE, with commas between; or how many.
        repeats: Trials per seed and variant. 0 keeps the experiment's.
        budget: Cap on the run's whole spend: US dollars, or none. 0 keeps the experiment's.
        data: The absolute path of the data folder. Empty means the worker's ABTRIAL_DATA.
        until_decided: Go on in rounds until there is an answer, or a cap is spent.
        max_trials: Cap on the run's trials. 0 keeps the experiment's.
    """
    if begun := deployed.retried_run(deployed.data_path(data)):
        return _resume(begun, reopen(begun, None, None, artifacts.say))
    loaded = load(deployed.absolute(experiment, "experiment"))
    # Prefect's form sends 0 or "" for a field that was left empty.
    chosen = select(
        loaded,
        seeds=[seeds] if seeds.strip() else [],
        repeats=repeats or None,
        budget=budget or None,
        until_decided=until_decided,
        max_trials=max_trials or None,
    )
    deployed.load_keys(chosen, rehearse)
    return final_state(
        conduct(create_run(chosen, deployed.data_path(data), rehearse, artifacts.say))
    )


@flow(name="abtrial-resume", persist_result=False)
@deployed.failing_plainly
def resume_run(
    run: str,
    repeats: Count = 0,
    budget: Dollars = 0,
    data: str = "",
    until_decided: bool = False,
    max_trials: Count = 0,
) -> State[Any]:
    """Finish a run from its frozen inputs.

    Args:
        run: The run's id, which is its flow run's name; a unique prefix; or latest.
        repeats: Extend the run to this many repeats, which makes it post hoc. 0 keeps its own.
        budget: A new cap on the run's whole spend: US dollars, or none. 0 keeps its own.
        data: The absolute path of the data folder. Empty means the worker's ABTRIAL_DATA.
        until_decided: Settle the doubts that an inconclusive run has left.
        max_trials: A new cap on the run's trials. 0 keeps its own.
    """
    folder = deployed.find_run(data, run)
    owning = reopen(
        folder,
        repeats or None,
        budget or None,
        artifacts.say,
        until_decided=until_decided,
        max_trials=max_trials or None,
    )
    return _resume(folder, owning)


def _resume(folder: RunFolder, owning: AbstractContextManager[RunFolder]) -> State[Any]:
    frozen = Lake(folder.data).run(folder.run_id)
    deployed.load_keys(frozen.experiment, frozen.rehearsal)
    result = conduct(owning)
    if not frozen.night:
        return final_state(result)
    night, told = tell_resumed(folder.data, result, deployed.secret)
    return night_state([night], told)


@flow(name="abtrial-run", flow_run_name="{run_id}", persist_result=False)
def _command(data: str, run_id: str) -> State[Any]:
    return _call_body()


def _call_body() -> State[Any]:
    return final_state(_body.get()())


def run_flow(folder: RunFolder, executor: Executor, watch: Callable[[Progress], None]) -> RunResult:
    """For a command or a program that owns the run: carry it out as a flow run of its name."""
    results = []

    def body() -> RunResult:
        results.append(run_to_verdict(folder, executor, watch))
        return results[0]

    token = _body.set(body)
    try:
        command = _command.with_options(task_runner=executor.task_runner())
        state: State[Any] = command(str(folder.data), folder.run_id, return_state=True)
    finally:
        _body.reset(token)
    if not results:
        state.result()  # raises what the body raised
    if results[0].comparison:
        await_records(state.state_details.flow_run_id)
    return results[0]
