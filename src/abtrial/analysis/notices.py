"""The warnings that stand beside the verdict, with the trials that they concern in each arm."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import numpy as np

from abtrial.analysis.choices import roles
from abtrial.analysis.dataset import Dataset, Mask, Pairs
from abtrial.analysis.model import Notice
from abtrial.analysis.words import by_arm, quoted
from abtrial.model import flags
from abtrial.model.checks import TIME_CHECKS, Analysis
from abtrial.model.experiment import Experiment
from abtrial.model.transcript import SCORED_ENDINGS
from abtrial.stats.sequential import MOST_REPEATS
from abtrial.text import some

if TYPE_CHECKING:  # A results file needs no lake, which is slow to import.
    from abtrial.analysis.stored import StoredRun

FLAGS = (
    "model_refused",
    "content_filtered",
    "request_rejected",
    "api_error_unseen",
    "model_changed",
    "reply_cut",
    "request_lost",
    "touched_tests",
    "not_interrupted",
)
"""The codes of the flags that are counted per arm, and shown beside the verdict."""
DISAGREEMENTS = {
    "model": "Trials in which another model answered than was asked for",
    "hook": "Trials in which a declared hook did not run as declared",
}
"""The same for findings whose witnesses disagree, by kind."""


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


def run_notices(stored: "StoredRun", data: Dataset, analysis: Analysis) -> Iterator[Notice]:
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
    for code in FLAGS:
        flagged = [(t.variant, t.flag_details[code]) for t in trials if code in t.flag_details]
        what = flags.sentence(flags.flag(code, "…")).removesuffix(": …").rstrip(".")
        yield from counted(code, f"{what}. Trials", variants, flagged)
    for kind, what in DISAGREEMENTS.items():
        found = [(t.variant, t.disagreements[kind]) for t in trials if kind in t.disagreements]
        yield from counted(kind, what, variants, found)
    yield from same_requests(stored, data)
    one_run = stored.run.experiment.variants.keys() >= set(variants)
    if len(variants) > 1 and one_run and not stored.run.blocks:
        yield from shared_server(stored.run.experiment, [*roles(data.checks, analysis)])


def same_requests(stored: "StoredRun", data: Dataset) -> Iterator[Notice]:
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


def _apart_from_requests(stored: "StoredRun", arm: str) -> object:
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


def design_notices(data: Dataset, pairs: Pairs, analysis: Analysis) -> Iterator[Notice]:
    if analysis.cluster_by and set(data.seeds) == {seed for _, seed in data.trials}:
        yield Notice(
            code="no_clusters",
            sentence=f"No seed has the tag `{analysis.cluster_by}` that `cluster_by` names, so "
            "each seed counted as a task of its own.",
        )
    if not analysis.primary or analysis.goal != "superior":
        return
    primary = [pairs[variant, analysis.primary] for variant in data.treatments]
    if any(each.seeds and np.median(each.variant.n) > MOST_REPEATS for each in primary):
        yield Notice(
            code="many_repeats",
            sentence=f"With over {MOST_REPEATS} trials of each task, `ship` comes too easily when "
            "most tasks gain a little and a few break. Spend the trials on more seeds.",
        )


def shared_server(experiment: Experiment, gated: Sequence[str]) -> Iterator[Notice]:
    """Arms that load one server at once slow each other, and the lighter one suffers most."""
    timed = [check for check in gated if check in TIME_CHECKS]
    sharing = {
        variant.name
        for pair in combinations(experiment.variants.values(), 2)
        if pair[0].base_url and _host(pair[0].base_url) == _host(pair[1].base_url)
        for variant in pair
    }
    if timed and sharing and experiment.limits.concurrency > 1:
        yield Notice(
            code="shared_server",
            sentence=f"{some(sorted(sharing))} run at the same time against one server. If that "
            f"keeps it busy, each slows the other and {some(timed)} can favour the heavier. In a "
            "new run with that check gated, they take turns.",
        )


def _host(url: str | None) -> str:
    """Two ports of one machine share its processors."""
    return urlsplit(url or "").hostname or ""
