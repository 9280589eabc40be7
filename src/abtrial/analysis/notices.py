"""The warnings that stand beside the verdict, with the trials that they concern in each arm."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from urllib.parse import urlsplit

import numpy as np

from abtrial.analysis.choices import roles
from abtrial.analysis.dataset import Dataset, Mask
from abtrial.analysis.words import by_arm, quoted
from abtrial.model import flags
from abtrial.model.checks import TIME_CHECKS, Analysis
from abtrial.model.comparison import Notice
from abtrial.model.experiment import Experiment
from abtrial.model.stored import StoredRun
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.text import some

DISAGREEMENTS = {
    "model": "Trials in which another model answered than was asked for",
    "hook": "Trials in which a declared hook did not run as declared",
}
"""The findings whose witnesses disagree that are counted per arm, by kind."""


def counted(
    code: str, what: str, variants: Sequence[str], trials: Iterable[tuple[str, str]]
) -> Iterator[Notice]:
    """A notice, if `trials` has any. Each is its variant and a detail, which may be empty."""
    listed = list(trials)
    if not listed:
        return
    times = Counter(variant for variant, _ in listed)
    counts = {variant: times[variant] for variant in variants}
    sentence = f"{what}: {by_arm(counts)}."
    for detail, _ in Counter(detail for _, detail in listed if detail).most_common(1):
        sentence += f" Most often: {quoted(detail)}"
    yield Notice(code=code, sentence=sentence, trials=counts)


def run_notices(stored: StoredRun, data: Dataset, analysis: Analysis) -> Iterator[Notice]:
    """What became of a run's trials. `data` holds them, in their order."""
    trials, variants = stored.trials, data.variants
    lost = [(trial.variant, trial.reason) for trial in trials if trial.lost]
    yield from counted("lost", "Trials lost", variants, lost)
    retried = [(trial.variant, "") for trial in trials if trial.attempts > 1]
    yield from counted("retried", "Trials retried", variants, retried)
    reused = [(trial.variant, "") for trial in trials if "reused" in trial.flag_details]
    yield from counted("reused", "Trials reused", variants, reused)
    scored = np.array([trial.ending in SCORED_ENDINGS for trial in trials], dtype=bool)
    yield from missing_notices(data, analysis, scored, [trial.errors for trial in trials])
    for code, declared in flags.FLAGS.items():
        if not declared.beside_verdict:
            continue
        flagged = [(t.variant, t.flag_details[code]) for t in trials if code in t.flag_details]
        what = flags.sentence(flags.flag(code, "…")).removesuffix(": …").rstrip(".")
        yield from counted(code, f"{what}. Trials", variants, flagged)
    for kind, what in DISAGREEMENTS.items():
        found = [(t.variant, t.disagreements[kind]) for t in trials if kind in t.disagreements]
        yield from counted(kind, what, variants, found)
    yield from same_requests(stored, data)
    timed = timed_on_one_server(stored, variants, [*roles(data.checks, analysis)])
    yield from shared_server(stored.run.experiment, timed)


def same_requests(stored: StoredRun, data: Dataset) -> Iterator[Notice]:
    """A change that never reaches the model gives a verdict on nothing."""
    sent: dict[str, dict[str, set[str]]] = {variant: {} for variant in data.variants}
    for trial in stored.trials:
        if trial.first_request and trial.variant in sent:
            sent[trial.variant].setdefault(trial.seed, set()).add(trial.first_request)
    for one, other in combinations(data.variants, 2):
        seeds = sent[one].keys() & sent[other].keys()
        if _apart_from_requests(stored, one) != _apart_from_requests(stored, other):
            continue
        if seeds and all(sent[one][seed] & sent[other][seed] for seed in seeds):
            yield Notice(
                code="same_requests",
                sentence=f"{one} and {other} sent the model the same first request on every seed. "
                "Unless they differ only later, as in a skill's body or a tool's hook, the change "
                "did not reach it.",
            )


def _apart_from_requests(stored: StoredRun, arm: str) -> object:
    """What a variant can set that is not meant to show in its first request."""
    variant = stored.run.experiment.variants.get(arm.rpartition(":")[2])
    augment = variant and variant.augment
    return variant and (variant.concurrency, augment and (augment.reply, augment.barge_in))


def missing_notices(
    data: Dataset, analysis: Analysis, scored: Mask, errors: Sequence[Mapping[str, str]] = ()
) -> Iterator[Notice]:
    """Gated checks without a value in trials that were not lost, each with its commonest error."""
    for check in dict.fromkeys([*roles(data.checks, analysis), *analysis.thresholds]):
        gaps = []
        for position in np.flatnonzero(scored & np.isnan(data.values[check])).tolist():
            variant, seed = data.trials[position]
            if seed not in data.skipped.get(check, ()):
                gaps.append((variant, errors[position].get(check, "") if errors else ""))
        yield from counted("missing", f"Trials without a value for {check}", data.variants, gaps)


def design_notices(data: Dataset, analysis: Analysis) -> Iterator[Notice]:
    yield from _endings(data)
    if analysis.cluster_by and set(data.seeds) == {seed for _, seed in data.trials}:
        yield Notice(
            code="no_clusters",
            sentence=f"No seed has the tag `{analysis.cluster_by}` that `cluster_by` names, so "
            "each seed counted as a task of its own.",
        )
    if copies := sorted(data.copies):
        sentence = f"Seeds that repeat the task of another, and add none: {some(copies)}."
        yield Notice(code="copies", sentence=sentence)


def _endings(data: Dataset) -> Iterator[Notice]:
    """Count each ending other than `completed`, by arm."""
    variants: dict[str, list[tuple[str, str]]] = {}
    for (variant, _), ending in zip(data.trials, data.endings, strict=False):
        if ending and ending != "completed":
            variants.setdefault(ending, []).append((variant, ""))
    for ending, trials in sorted(variants.items()):
        yield from counted("endings", f"Trials that ended as {ending}", data.variants, trials)


def timed_on_one_server(
    stored: StoredRun, variants: Sequence[str], checks: Sequence[str]
) -> list[str]:
    """Return those of the checks that are times, if the arms slowed each other in this run."""
    run = stored.run
    one_run = run.experiment.variants.keys() >= set(variants)
    if len(variants) < 2 or not one_run or run.blocks or run.rehearsal:
        return []
    if not _sharing_a_server(run.experiment):
        return []
    return [check for check in checks if check in TIME_CHECKS]


def shared_server(experiment: Experiment, gated: Sequence[str]) -> Iterator[Notice]:
    """Arms that load one server at once slow each other, and the lighter one suffers most."""
    timed = [check for check in gated if check in TIME_CHECKS]
    if timed and (sharing := _sharing_a_server(experiment)):
        yield Notice(
            code="shared_server",
            sentence=f"{some(sharing)} run at the same time against one server. If that "
            f"keeps it busy, each slows the other and {some(timed)} can favour the heavier. In a "
            "new run with that check gated, they take turns.",
        )


def _sharing_a_server(experiment: Experiment) -> list[str]:
    if experiment.limits.concurrency == 1:
        return []
    sharing = set()
    for one, other in combinations(experiment.variants.values(), 2):
        if one.base_url and _host(one.base_url) == _host(other.base_url):
            sharing |= {one.name, other.name}
    return sorted(sharing)


def _host(url: str | None) -> str:
    """Two ports of one machine share its processors."""
    return urlsplit(url or "").hostname or ""
