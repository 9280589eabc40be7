"""The task that follows a run's trials."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from abtrial.model.comparison import Comparison
from abtrial.running import publish
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake


@task(name="analyze", task_run_name="analyze", cache_policy=NO_CACHE, persist_result=False)
def analyze(data: str, run_id: str) -> Comparison:
    """Publish the run's trials in the lake, compare its variants and write its report."""
    lake = Lake(data)
    reason = "resume" if lake.revision(run_id) else "run"
    return publish.analyze(lake, RunFolder(Path(data), run_id).read(), reason)
