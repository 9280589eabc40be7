"""Built-in metrics."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from abtrial.gateway.money import cost, price_of, prompt_tokens, rates_for
from abtrial.model.checks import Measured
from abtrial.model.evidence import Evidence
from abtrial.model.experiment import Price
from abtrial.model.flags import sentence
from abtrial.model.results import Score
from abtrial.model.run import OWN_FAILURES, Attempt, Exchange
from abtrial.model.transcript import Transcript, Usage, total
from abtrial.scoring.unseen import calls_are_unseen
from abtrial.transcript.tools import is_write


def spend(exchanges: Iterable[Exchange]) -> float | None:
    """US dollars; None when any cost is unknown."""
    return _sum(exchange.cost_usd for exchange in exchanges)


def _sum(costs: Iterable[float | None]) -> float | None:
    listed = list(costs)
    return None if None in listed else float(sum(filter(None, listed)))


def _own(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """A reply that the API broke off counts toward the run's cap, and not against the variant."""
    return [e for e in exchanges if e.failure not in ("cut", "outage", "rate_limit")]


def _answered(exchanges: Iterable[Exchange]) -> list[Exchange]:
    return [e for e in exchanges if e.status == 200 and not e.error]


def _gateway_has_tokens(exchanges: Sequence[Exchange]) -> bool:
    return bool(exchanges) and all(e.usage != Usage() for e in _answered(exchanges))


def metrics_of(
    transcript: Transcript, attempt: Attempt | None = None, exchanges: Sequence[Exchange] = ()
) -> dict[str, float | None]:
    """Each metric by name; None where no witness tells. The gateway outranks the transcript."""
    answered = _answered(exchanges)
    usage = transcript.usage
    usd = transcript.cost_usd
    uncached = None
    if _gateway_has_tokens(exchanges):
        own = _own(exchanges)
        usage = total(e.usage for e in own)
        usd = spend(own)
        uncached = _sum(e.uncached_cost_usd for e in own)
    replies = {
        step.message_id
        for step in transcript.steps
        if step.kind in ("assistant", "thinking", "call") and not step.subagent
    }
    shown = transcript.shows_calls
    turns = len(replies) if shown and "" not in replies else None
    if turns is None and answered:
        turns = sum(not e.subagent for e in answered)
    calls = transcript.calls
    timed = attempt.duration_s if attempt else None
    return {
        "duration_s": transcript.duration_s if timed is None else timed,
        "turns": turns,
        "tool_calls": len(calls) if shown else None,
        "tool_errors": sum(call.ok is False for call in calls) if shown else None,
        **(dict(usage) if usage else dict.fromkeys(Usage.model_fields)),
        "cost_usd": usd,
        "uncached_cost_usd": uncached,
        "first_write_call": next((n for n, call in enumerate(calls, 1) if is_write(call)), None),
        **(attempt.metrics if attempt else {}),
    }


def metric_scores(
    evidence: Evidence, checks: Iterable[Measured], prices: Mapping[str, Price]
) -> list[Score]:
    """A score for each of these metrics, and for any other that the runner measured."""
    values = metrics_of(evidence.transcript, evidence.attempt, evidence.exchanges)
    values = _waits_and_load(evidence) | values
    if calls_are_unseen(evidence):
        values |= {"tool_calls": None, "tool_errors": None}
    calls = evidence.transcript.calls
    cited = {
        "first_write_call": [call.step for call in calls if is_write(call)][:1],
        "tool_errors": [call.step for call in calls if call.ok is False][:100],
    }
    scores, instruments = [], {check.name: check.instrument for check in checks}
    for name in dict.fromkeys([*instruments, *evidence.attempt.metrics]):
        score = Score(
            check_name=name,
            source="metric",
            instrument=instruments.get(name, "built-in"),
            value=values.get(name),
            cited_steps=tuple(cited.get(name, ())),
        )
        if score.value is None:
            score = score.model_copy(update=_why_absent(name, evidence))
        elif name == "cost_usd":
            again = _cost_with_cold_start(score.value, evidence, prices)
            score = score.model_copy(update={"second_reading": again})
        scores.append(score)
    return scores


def _cost_with_cold_start(
    usd: float, evidence: Evidence, prices: Mapping[str, Price]
) -> float | None:
    """Return the trial's cost with its first request priced as if there were no prompt cache.

    Each model has its own cache, and subagents their own prompts, so each has a first request.
    The result is None if it makes no difference, or cannot be known.
    """
    if _gateway_has_tokens(evidence.exchanges):
        savings = _logged_savings(evidence.exchanges)
    else:
        savings = _recorded_savings(evidence.transcript, prices)
    saved = _sum(savings)
    if saved is None or math.isclose(usd + saved, usd):
        return None
    return max(usd + saved, 0)


def _logged_savings(exchanges: Sequence[Exchange]) -> list[float | None]:
    """Return what the cache saved each first request in the gateway's log. A write costs extra."""
    savings: dict[tuple[str, bool], float | None] = {}
    for exchange in _own(exchanges):
        key = exchange.model, exchange.subagent
        if key in savings or not prompt_tokens(exchange.usage):
            continue
        if exchange.cost_usd is None or exchange.uncached_cost_usd is None:
            savings[key] = None
        else:
            savings[key] = exchange.uncached_cost_usd - exchange.cost_usd
    return list(savings.values())


def _recorded_savings(transcript: Transcript, prices: Mapping[str, Price]) -> list[float | None]:
    """Return what the cache saved each first request in the transcript."""
    savings: list[float | None] = []
    for (model, _), request in transcript.opening_requests.items():
        usage = request.usage
        plain = Usage(input_tokens=prompt_tokens(usage), output_tokens=usage.output_tokens)
        if plain == usage:
            continue
        if price := price_of(model, prices):
            rates = rates_for(price, usage)
            savings.append(cost(rates, plain) - cost(rates, usage, request.hour_writes))
        else:
            savings.append(None)
    return savings


def _waits_and_load(evidence: Evidence) -> dict[str, float | None]:
    sent = [*(e for lost in evidence.lost for e in lost.exchanges), *evidence.exchanges]
    waits, met = evidence.first_tokens_s, [e.in_flight for e in evidence.exchanges if e.in_flight]
    all_timed = all(turn.first_token_s is not None for turn in evidence.attempt.turns)
    failed = sum(e.failure not in (None, *OWN_FAILURES) for e in sent)
    return {
        "first_token_s": fmean(waits) if waits and all_timed else None,
        "failed_requests": failed if sent else None,
        "requests_in_flight": fmean(met) if met else None,
    }


def _why_absent(name: str, evidence: Evidence) -> dict[str, str]:
    unknown = [e for e in _own(evidence.exchanges) if e.cost_usd is None]
    if name in ("cost_usd", "uncached_cost_usd") and unknown:
        why = "A model's price is unknown: add it to `prices`."
        if all(e.error or e.usage == Usage() for e in unknown):
            why = "A request's tokens were not reported, and it may have been billed."
        return {"status": "error", "rationale": why}
    if evidence.transcript.steps_missing:
        return {"status": "error", "rationale": sentence("no_steps")}
    if name == "first_write_call" and not calls_are_unseen(evidence):
        return {"status": "not_applicable", "rationale": "No file-writing tool was called."}
    return {"status": "not_applicable", "rationale": "No witness of this trial records it."}
