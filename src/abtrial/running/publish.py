"""Stage 6: a new revision of the run in the lake, with its comparison, gate and report."""

from collections.abc import Iterable, Iterator

from abtrial.analysis.choices import CompareOptions
from abtrial.comparing.runs import compare_stored
from abtrial.comparing.stored import read_run
from abtrial.explain.actions import Actions
from abtrial.explain.features import read_conduct
from abtrial.model.comparison import Bayes, Comparison
from abtrial.model.results import ComparisonRow, FindingRow, ScoreRow, TrialRow
from abtrial.model.run import Run
from abtrial.nightly.gate import gate_night
from abtrial.report.home import write_home
from abtrial.report.html import write_report
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.witnesses import compress
from abtrial.trial.across_trials import AcrossTrials


def analyze(
    lake: Lake,
    run: Run,
    reason: str,
    *,
    scores: Iterable[ScoreRow] | None = None,
    findings: Iterable[FindingRow] | None = None,
    trials: Iterable[TrialRow] | None = None,
    bayes: Bayes | None = None,
) -> Comparison:
    """Commit the last revision with all staged trials. Rows that are given replace their table."""
    if bayes is None:
        bayes = "closed-form" if run.rehearsal else "pymc"
    folder = RunFolder(lake.data, run.run_id)
    across = AcrossTrials(lake, run)
    run, scores = across.run, across.scores(scores)
    with lake.revise(run, reason, trials=trials, scores=scores, findings=findings) as revision:
        stored = read_run(revision.snapshot, run)
        conduct = read_conduct(revision.snapshot, Actions(run))
        comparison = compare_stored(stored, conduct, CompareOptions(bayes=bayes), lake.data)
        if run.night:
            gates = gate_night(lake, stored, conduct, comparison)
            comparison = comparison.model_copy(update={"night": gates})
        folder.index.unlink(missing_ok=True)  # it must never outlive its verdict
        revision.commit(_flattened(comparison), comparison.night)
    write_home(lake)
    write_report(lake, run.run_id, folder.report, comparison)
    compress(folder)
    return comparison


def _flattened(comparison: Comparison) -> Iterator[ComparisonRow]:
    for row in comparison.rows:
        fields = {name: value for name, value in row if name in ComparisonRow.model_fields}
        for prefix, ends in (
            ("interval", row.interval),
            ("suite_interval", row.suite_interval),
            ("credible", row.credible_interval),
        ):
            fields[f"{prefix}_low"], fields[f"{prefix}_high"] = ends or (None, None)
        fields |= {
            "check_name": row.check,
            "check_type": row.type,
            "control": comparison.control,
            "verdict": comparison.verdicts[row.variant],
            "post_hoc": bool(comparison.post_hoc),
            "pass_k": row.pass_k and row.pass_k.k,
            "control_pass_k": row.pass_k and row.pass_k.control,
            "variant_pass_k": row.pass_k and row.pass_k.variant,
        }
        yield ComparisonRow(**fields)
