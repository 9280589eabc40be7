"""What the deployed flows share: their form's fields, their secrets and their way to fail."""

import os
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, ParamSpec

from prefect.blocks.system import Secret
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.states import Failed
from pydantic import Field

from abtrial.errors import AbtrialError, InputError
from abtrial.files.places import data_folder
from abtrial.gateway.gateway import endpoints
from abtrial.model.experiment import Experiment
from abtrial.providers.provider import provider_of
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.text import printable

P = ParamSpec("P")

# Zero stands for "not given": the form shows an optional number as an awkward pair of tabs.
Count = Annotated[int, Field(ge=0)]
Dollars = (
    Annotated[float, Field(ge=0, title="US dollars")]
    | Annotated[Literal["none"], Field(title="No cap")]
)


def absolute(path: str, field: str) -> Path:
    found = Path(path.strip()).expanduser()
    if not found.is_absolute():
        raise InputError(
            f"`{field}` should be an absolute path, not `{path}`: a worker runs each flow in a "
            "temporary folder."
        )
    return found.resolve()


def data_path(data: str) -> Path:
    if not (given := data.strip() or os.environ.get("ABTRIAL_DATA")):
        raise InputError("Name the data folder: fill in `data`, or set ABTRIAL_DATA on the worker.")
    data_folder(given)  # refuses an address
    return absolute(given, "data")


def find_run(data: str, run: str) -> RunFolder:
    lake = Lake(data_path(data))
    return RunFolder(lake.data, lake.resolve(run.strip()))


def load_secrets(variables: Iterable[str]) -> None:
    """Fill each unset variable from its Secret block: `MY_KEY` from `my-key`.

    A deployed flow has its process to itself, so nothing else sees the values.
    """
    for name in variables:
        if name and not os.environ.get(name):
            try:
                block: Any = Secret.load(name.lower().replace("_", "-"))
            except ValueError:  # there is none
                continue
            os.environ[name] = str(block.get())


def secret(variable: str) -> str | None:
    load_secrets([variable])
    return os.environ.get(variable)


def retried_run(data: Path) -> RunFolder | None:
    """The run that this flow run began, if it is being tried again: it took that run's name."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    folder = RunFolder(data, context.flow_run.name)
    return folder if context.flow_run.run_count > 1 and folder.exists else None


def load_keys(experiment: Experiment, rehearsal: bool) -> None:
    if not rehearsal:
        for endpoint in endpoints(experiment).values():
            load_secrets(endpoint.header_variables)
            if not (provider := provider_of(endpoint).connect(endpoint)).key:
                load_secrets(provider.key_variables if provider.cloud else ())
                load_secrets([provider.key_env])
    load_secrets({name for variant in experiment.variants.values() for name in variant.secrets})


def failing_plainly(body: Callable[P, State[Any]]) -> Callable[P, State[Any]]:
    """Our own errors become the flow run's message, with no traceback."""

    @wraps(body)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
        try:
            return body(*args, **kwargs)
        except AbtrialError as error:
            return Failed(message=printable(str(error)))

    return guarded
