"""Running the flow from a command or a program, with all that must surround it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec

from abtrial.errors import InputError
from abtrial.flows.runtime.server import prefect_server
from abtrial.running.create import RunResult, discarded_if_unused
from abtrial.running.dispatch import Progress
from abtrial.store.folder import RunFolder
from abtrial.trial.provision import RunContext

Watch = Callable[[Progress], None]


def launch(folder: RunFolder, watch: Watch = lambda _: None, dask: str | None = None) -> RunResult:
    """The caller owns the run. Its trials run here, or on the Dask cluster at that address."""
    with discarded_if_unused(folder):
        return _on_dask(folder, watch, dask) if dask else _here(folder, watch)


def _here(folder: RunFolder, watch: Watch) -> RunResult:
    """Images are built while Prefect starts."""
    with ThreadPoolExecutor(1) as pool, RunContext.of(folder) as worker:

        def meanwhile() -> None:
            images = pool.submit(worker.prepare)
            import_module("abtrial.flows.experiment")
            images.result()
            pool.submit(_load_ahead)

        with prefect_server(meanwhile):
            from abtrial.flows.experiment import run_flow
            from abtrial.flows.runtime.executor import Threads

            return run_flow(folder, Threads(worker), watch)


def _load_ahead() -> None:
    """What Prefect, pyarrow and the report would load on first use, with the user waiting."""
    from abtrial.report.html import compile_templates

    import_module("fastapi")
    import_module("pandas")
    compile_templates()


def _on_dask(folder: RunFolder, watch: Watch, address: str) -> RunResult:
    if folder.read().experiment.sets_load:
        raise InputError("A variant's `concurrency` is held on one machine only. Drop --dask.")
    if not find_spec("prefect_dask"):
        raise InputError("--dask needs an extra. Install abtrial[dask], here and on the workers.")
    with prefect_server(lambda: import_module("abtrial.flows.runtime.cluster")):
        from abtrial.flows.experiment import run_flow
        from abtrial.flows.runtime.cluster import cluster

        with cluster(folder, address) as executor:
            return run_flow(folder, executor, watch)
