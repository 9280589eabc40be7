"""Dropping the raw witnesses of old runs."""

from collections.abc import Iterator
from datetime import UTC, datetime

from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.witnesses import prunable


def prune(lake: Lake, days: float, dry_run: bool) -> Iterator[tuple[str, int]]:
    """Delete the raw output of runs older than `days`, and yield each id with the bytes freed.

    A run that `resume` may still need is skipped.
    """
    for run in lake.runs():
        folder = RunFolder(lake.data, run.run_id)
        age_days = (datetime.now(UTC) - run.started_at).total_seconds() / 86400
        if age_days < days or run.state != "finished" or not folder.exists or folder.busy:
            continue
        with folder.owned():
            frozen = folder.read()
            if frozen.planned_trials > run.finished and not frozen.imported:
                continue  # It was extended, and then killed before a trial was staged.
            files = prunable(folder)
            size = sum(path.stat().st_size for path in files)
            if not dry_run:
                for path in files:
                    path.unlink()
        if files:
            yield run.run_id, size
