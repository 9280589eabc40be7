"""How long users waited in each arm, turn by turn, and under what load."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from abtrial.analysis.dataset import clusters
from abtrial.explain.compared_run import ComparedRun, ComparisonFields
from abtrial.model.comparison import Latency, Waits
from abtrial.model.experiment import Experiment
from abtrial.model.stored import StoredTrial
from abtrial.stats.percentile import percentile


def explain_latency(compared: ComparedRun) -> ComparisonFields:
    """Describe the waits of each arm that recorded any."""
    tags = {seed.id: seed.tags for seed in compared.stored.run.experiment.seeds.values()}
    cluster_of = clusters(tags, compared.comparison.analysis.cluster_by)
    latencies = []
    for arm in compared.arms:
        latency = _latency_of(compared, arm, cluster_of)
        if latency.first_token or latency.whole_answer:
            latencies.append(latency)
    return {"latency": tuple(latencies)}


def _latency_of(compared: ComparedRun, arm: str, cluster_of: Mapping[str, str]) -> Latency:
    trials = [trial for trial in compared.stored.of(arm).trials if not trial.waiting]
    first_tokens: dict[str, list[float]] = defaultdict(list)
    whole_answers: dict[str, list[float]] = defaultdict(list)
    for trial in trials:
        if trial.first_tokens_s:
            first_tokens[cluster_of[trial.seed]] += trial.first_tokens_s
        if trial.turn_latencies_s:
            whole_answers[cluster_of[trial.seed]] += trial.turn_latencies_s

    experiment = compared.stored.run.experiment
    load = None
    series = ""
    if experiment.sets_load and arm in experiment.variants:
        load = experiment.load_of(arm)
        series = _series_of(experiment, arm, compared.arms)
    return Latency(
        variant=arm,
        first_token=_summarise_waits(first_tokens),
        whole_answer=_summarise_waits(whole_answers),
        trials=len(trials),
        trials_with_errors=sum(map(_had_an_error, trials)),
        load=load,
        series=series,
    )


def _series_of(experiment: Experiment, arm: str, arms: Sequence[str]) -> str:
    """Return the first of the arms that differ from this one in load alone."""
    ignored = {"concurrency": None, "name": ""}
    setup = experiment.variants[arm].model_copy(update=ignored)
    for other in arms:
        if experiment.variants[other].model_copy(update=ignored) == setup:
            return other
    return arm


def _had_an_error(trial: StoredTrial) -> bool:
    failed_requests = trial.measured.get("failed_requests")
    return bool(failed_requests) or trial.attempts > 1 or trial.ending != "completed"


def _summarise_waits(seconds_by_cluster: Mapping[str, list[float]]) -> Waits | None:
    groups = list(seconds_by_cluster.values())
    if not groups:
        return None
    return Waits(
        turns=sum(map(len, groups)), median=percentile(groups, 0.5), p95=percentile(groups, 0.95)
    )
