"""Write tests/unit/store/format-1, the data folder that every later version must open.

    PYTHONPATH=tests python tests/unit/store/make_format_1.py

Its rows are invented. Once format 1 is released, the folder must never be written again.
"""

import shutil
from pathlib import Path

from abtrial.model.results import ScoreRow
from abtrial.running.publish import analyze
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.views import path_literal
from helpers.lakes import publish_rich, rich_result, rich_run, trials_of

FOLDER = Path(__file__).parent / "format-1"


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    lake = Lake(FOLDER)

    # Two revisions: in the second, a reviewer overrides the judge on the disputed trial.
    run = rich_run("r20260101-020000-0001", seeds=6, repeats=2)
    publish_rich(lake, run)
    (disputed,) = (t for t in trials_of(run) if (t.variant, t.seed, t.repeat) == ("new", "s00", 1))
    override = ScoreRow(trial_id=disputed.id, check_name="followed", source="human", value=0)
    scores = [*lake.rows(ScoreRow, run.run_id), override]
    analyze(lake, run, "review", scores=scores, bayes="closed-form")

    # A run that stopped after one trial, and was never published.
    stopped = rich_run("r20260102-020000-0002", seeds=6, repeats=2, day=1)
    RunFolder(lake.data, stopped.run_id).write(stopped)
    lake.stage(stopped.run_id, rich_result(stopped, trials_of(stopped)[0]))

    views = FOLDER / "lake/views.sql"
    views.write_text(views.read_text().replace(path_literal(lake.data / "lake"), "'data/lake'"))
    shutil.rmtree(FOLDER / "lake/.drafts")
    for lock in FOLDER.rglob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    main()
