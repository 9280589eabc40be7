"""The scheduled flow: run, gate, and raise the alarm."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from abtrial.errors import AbtrialError
from abtrial.flows.experiment import conduct, night_state
from abtrial.flows.runtime import artifacts, deployed
from abtrial.flows.runtime.deployed import Count, Dollars
from abtrial.model.schedule import WEBHOOK_ENV
from abtrial.nightly.alert import NightResult, alert
from abtrial.running.night import NightSuite
from abtrial.store.folder import RunFolder


@flow(name="abtrial-nightly", persist_result=False)
def nightly(
    experiment: str,
    rehearse: bool = False,
    new_baseline: bool = False,
    webhook_env: str = WEBHOOK_ENV,
    data: str = "",
    more: tuple[str, ...] = (),
    budget: Dollars = 0,
    concurrency: Count = 0,
) -> State[Any]:
    """Run experiments as a regression gate. Anything but a pass fails, and is posted.

    Args:
        experiment: The absolute path of the experiment's file or folder.
        rehearse: Use the scripted model: free, and never evidence.
        new_baseline: Compare with no earlier night, so that all starts again from this one.
        webhook_env: The variable with the webhook's address, if the experiment cannot be read.
        data: The absolute path of the data folder. Empty means the worker's ABTRIAL_DATA.
        more: Further experiments, which run after it and share its budget and its alert.
        budget: Cap on the night's spend: US dollars, or none. 0 leaves each experiment its own.
        concurrency: The most trials at once. 0 leaves each experiment its own.
    """
    # The flow itself alerts, since a busy server can lose the event that an automation awaits.
    try:
        folder = deployed.data_path(data)
        paths = [deployed.absolute(path, "experiment") for path in (experiment, *more)]
    except AbtrialError as error:
        nights = [NightResult(experiment, rehearse, webhook_env, lines=(str(error),))]
        return night_state(nights, alert(nights, deployed.secret))
    suite = NightSuite(
        folder,
        conduct,
        artifacts.say,
        deployed.secret,
        deployed.load_keys,
        rehearse=rehearse,
        new_baseline=new_baseline,
        budget=budget or None,
        concurrency=concurrency or None,
        webhook_env=webhook_env,
        retrying=bool(deployed.retried_run(folder)),
    )
    nights, told = suite.run(paths)
    for night in nights:
        for comparison in night.against_baseline:
            artifacts.show_verdict(RunFolder(folder, night.run_id or ""), comparison, "baseline")
    return night_state(nights, told)
