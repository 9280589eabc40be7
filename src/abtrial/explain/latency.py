"""How long users waited in each arm, turn by turn, and under what load."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from abtrial.model.record import Record
from abtrial.stats.percentile import Percentile, percentile

if TYPE_CHECKING:
    from abtrial.comparing.stored import StoredRun, StoredTrial


class Waits(Record):
    """In seconds."""

    turns: int
    median: Percentile
    p95: Percentile


class Latency(Record):
    """One arm's. A description: verdicts come from the checks."""

    variant: str
    first_token: Waits | None
    whole_answer: Waits | None
    trials: int
    trials_with_errors: int
    """They met a failed request, were tried again, or did not complete."""
    load: int | None = None
    """Conversations at once, if a variant sets that."""
    series: str = ""
    """The first of the variants that differ from this one in load alone."""


def latencies(stored: "StoredRun", arms: Sequence[str], units: dict[str, str]) -> Iterator[Latency]:
    """`units` are each seed's cluster."""
    experiment = stored.run.experiment
    setups = {
        name: variant.model_copy(update={"concurrency": None, "name": ""})
        for name, variant in experiment.variants.items()
    }
    for arm in arms:
        trials = [trial for trial in stored.of(arm).trials if not trial.waiting]
        first = _waits([(units[t.seed], t.first_tokens_s) for t in trials if t.first_tokens_s])
        whole = _waits([(units[t.seed], t.turn_latencies_s) for t in trials if t.turn_latencies_s])
        loaded = experiment.sets_load and arm in setups
        if first or whole:
            yield Latency(
                variant=arm,
                first_token=first,
                whole_answer=whole,
                trials=len(trials),
                trials_with_errors=sum(map(_met_an_error, trials)),
                load=experiment.load_of(arm) if loaded else None,
                series=next(name for name in arms if setups[name] == setups[arm]) if loaded else "",
            )


def _met_an_error(trial: "StoredTrial") -> bool:
    failed = trial.measured.get("failed_requests")
    return bool(failed) or trial.attempts > 1 or trial.ending != "completed"


def _waits(found: Sequence[tuple[str, Sequence[float]]]) -> Waits | None:
    by_unit: dict[str, list[float]] = defaultdict(list)
    for unit, seconds in found:
        by_unit[unit] += seconds
    if not (groups := list(by_unit.values())):
        return None
    return Waits(
        turns=sum(map(len, groups)), median=percentile(groups, 0.5), p95=percentile(groups, 0.95)
    )
