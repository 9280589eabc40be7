"""Gather what a run's HTML report shows, and have it written."""

from pathlib import Path

from abtrial.comparing.runs import compare_run
from abtrial.comparing.stored import read_run
from abtrial.model.checks import check_name
from abtrial.model.comparison import Comparison
from abtrial.model.experiment import Experiment
from abtrial.model.run import Run
from abtrial.nightly.baseline import failed_baselines
from abtrial.report.html import RunReport, TrialPages, delivered_to
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.snapshot import Snapshot

MAX_TAGS = 4
MAX_TAG_VALUES = 12


def write_report(lake: Lake, run_id: str, out: Path, comparison: Comparison | None = None) -> Path:
    """Write a run's report into the folder `out`, and return the path of its index."""
    own_folder = RunFolder(lake.data, run_id).report
    if out.resolve() == own_folder:
        _write_pages(lake, run_id, own_folder, comparison)
    else:
        with delivered_to(out) as scratch:
            _write_pages(lake, run_id, scratch, comparison)
    return out / "index.html"


def _write_pages(lake: Lake, run_id: str, out: Path, comparison: Comparison | None) -> None:
    run = lake.run(run_id)
    comparison = _comparison_with_slices(lake, run, comparison)
    report = RunReport(lake, run, comparison, out)

    def write_trial_pages(snapshot: Snapshot) -> TrialPages:
        return report.write_trial_pages(snapshot, read_run(snapshot, run))

    trial_pages = lake.read(write_trial_pages, run_id)
    report.write_seed_pages(trial_pages)
    report.write_index(trial_pages, baselines=failed_baselines(lake, comparison))


def _comparison_with_slices(lake: Lake, run: Run, comparison: Comparison | None) -> Comparison:
    """Add slices by the seeds' tags to the comparison, or compare the run if none is given."""
    tags = _tags_to_slice_by(run.experiment)
    if comparison is None:
        return compare_run(lake, run.run_id, by=tags)
    if not tags or not comparison.variants or comparison.slices:
        return comparison
    sliced = compare_run(lake, run.run_id, by=tags, bayes="closed-form")
    return comparison.model_copy(update={"slices": sliced.slices})


def _tags_to_slice_by(experiment: Experiment) -> tuple[str, ...]:
    """Pick the tags that put the seeds into a few groups, of at least two seeds on average."""
    tags_of_seeds = []
    names: dict[str, str] = {}
    for seed in experiment.seeds.values():
        tags = {check_name(name): value for name, value in seed.tags.items()}
        tags_of_seeds.append(tags)
        names.update(tags)
    max_groups = min(MAX_TAG_VALUES, len(tags_of_seeds) // 2)
    useful = []
    for name in names:
        groups = {tags.get(name) for tags in tags_of_seeds}
        if 2 <= len(groups) <= max_groups:
            useful.append(name)
    return tuple(useful[:MAX_TAGS])
