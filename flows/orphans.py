"""Flow runs whose process was killed, which Prefect goes on showing as Running.

`python -m abtrial.flows.orphans` deals with those of ABTRIAL_DATA, before a worker starts.
"""

from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Crashed, Scheduled

from abtrial.errors import RunStopped
from abtrial.flows.runtime import deployed
from abtrial.nightly.alert import NightResult, alert, webhook_of
from abtrial.running.night import OpenNight
from abtrial.store.folder import RunFolder
from abtrial.text import printable

MAX_TRIES = 3
"""A night that keeps killing its worker is left to the next schedule."""


def mark_orphans_crashed(data: Path) -> list[str]:
    """Mark each as crashed and post that. A night is then started again, and so resumed."""
    ours = FlowFilter.model_validate({"name": {"like_": "abtrial-"}})
    wanted = {
        "state": {"type": {"any_": ["RUNNING", "CRASHED"]}},
        "deployment_id": {"is_null_": False},
    }
    said = []
    with get_client(sync_client=True) as client:
        for flow_run in client.read_flow_runs(
            flow_filter=ours,
            flow_run_filter=FlowRunFilter.model_validate(wanted),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        ):
            folder = RunFolder(data, flow_run.name)  # a flow run takes its run's name
            if not folder.exists or folder.busy:
                continue
            again = _is_open_night(flow_run, folder)
            if flow_run.state and flow_run.state.is_running():
                remedy = "It is resumed now." if again else f"To go on, resume {folder.run_id}."
                why = f"The process of run {folder.run_id} was killed. {remedy}"
                client.set_flow_run_state(flow_run.id, Crashed(message=why), force=True)
                run = folder.read()
                blank = NightResult(run.experiment.name, run.rehearsal, webhook_of(run.experiment))
                crashed = blank.ended("crashed", why, RunStopped.exit_code)
                said += [why, *alert([crashed], deployed.secret)]
            if again:
                client.set_flow_run_state(flow_run.id, Scheduled(name="AwaitingRetry"), force=True)
    return said


def _is_open_night(flow_run: FlowRun, folder: RunFolder) -> bool:
    run = folder.read()
    found = OpenNight(folder.data, run.experiment.name, run.rehearsal).read()
    return bool(found and found[0] == folder) and flow_run.run_count < MAX_TRIES


if __name__ == "__main__":
    for line in mark_orphans_crashed(deployed.data_path("")):
        print(printable(line))
