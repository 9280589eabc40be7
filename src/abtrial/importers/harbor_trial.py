"""One of Harbor's trial folders: its transcript, its rewards, and how it ended."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abtrial.agents.transcripts import open_source, read_transcript
from abtrial.errors import InputError
from abtrial.importers.entry import RecordedTrial
from abtrial.model.checks import METRICS, check_name
from abtrial.model.failures import is_own_fault, is_request_error, quoted_status
from abtrial.model.fingerprint import fingerprint
from abtrial.model.transcript import Ending, Transcript
from abtrial.text import storable
from abtrial.transcript.source import Event, mapping, mappings, moment, parse, parse_number, string

_TRAJECTORY = "trajectory.json"
_STREAMS = ("claude-code.txt", "codex.txt")
_BAD_REQUESTS = ("BadRequestError", "UnprocessableEntityError")
_UNNAMED_ERRORS = ("UnknownApiError", "ApiError", "APIError", "APIStatusError")
_ENDINGS: dict[str, Ending] = {
    "AgentTimeoutError": "timeout",
    "CancelledError": "interrupted",
    "NonZeroAgentExitCodeError": "agent_error",
    "SandboxLikelyOutOfMemoryError": "agent_error",
    "MemoryLimitExceededError": "agent_error",
}
_VERIFIER_FAULT = re.compile("Verifier|Reward|AddTests")
_TOTALS = {
    "total_prompt_tokens": "n_input_tokens",
    "total_cached_tokens": "n_cache_tokens",
    "total_completion_tokens": "n_output_tokens",
    "total_cost_usd": "cost_usd",
}


def read_object(path: Path) -> Event:
    """Empty if the file is absent or damaged."""
    return mapping(parse(open_source(path).pieces[0][1])) if path.is_file() else {}


def trial_entry(variant: str, seed: str, folder: Path, result: Event) -> RecordedTrial:
    if not result and not folder.is_dir():
        return RecordedTrial(
            variant, seed, folder, lost="The job names this trial, but has no folder."
        )
    parts = [result, *mappings(result.get("step_results"))]
    faults = [fault for part in parts if (fault := mapping(part.get("exception_info")))]
    spans = [_seconds(mapping(part.get("agent_execution"))) for part in parts]
    timed = [span for span in spans if span is not None]
    records = _records(folder)
    unverified = any(_VERIFIER_FAULT.search(string(f.get("exception_type"))) for f in faults)
    rewards = _rewards(result)
    scored = {name: n for name, n in rewards.items() if n is not None and not unverified}
    # A copied folder keeps its id, or in a result without one, its name.
    name = string(result.get("trial_name"))
    identity = string(result.get("id")) or (name and fingerprint([variant, seed, result]))
    entry = RecordedTrial(
        variant=variant,
        seed=seed,
        path=next(iter(records), folder),
        text=None if records else _joined(folder, parts),
        ending="completed",
        identity=identity,
        rewards=scored,
        blank_rewards=tuple(name for name in rewards if name not in scored),
        started_at=moment(result.get("started_at")),
        duration_s=sum(timed) if timed else None,
    )
    if not result:
        reason = "Harbor's result for this trial is missing or damaged."
        return replace(entry, ending="interrupted", reason=reason)
    return _by_own_account(_by_exceptions(entry, result, faults), list(records.values()))


def _by_exceptions(entry: RecordedTrial, result: Event, faults: list[Event]) -> RecordedTrial:
    """A verifier that broke says nothing about how the agent stopped."""
    for fault in faults:
        kind, message = string(fault.get("exception_type")), string(fault.get("exception_message"))
        reason = f"{kind}: {message}"[:500]
        if _VERIFIER_FAULT.search(kind):
            entry = replace(entry, reason=entry.reason or reason)
            continue
        ending, own = _classified(kind, message, result.get("reward_valid") is True)
        entry = replace(entry, ending=ending, reason=reason, own_fault=own)
        if ending in ("infra_error", "interrupted"):
            break
    return entry


def _classified(kind: str, message: str, reward_valid: bool) -> tuple[Ending, bool]:
    """Return the ending, and whether the request's content caused it."""
    if kind in _ENDINGS:
        return _ENDINGS[kind], False
    if not is_request_error(kind):
        return "agent_error" if reward_valid else "infra_error", False
    # The message holds the agent's output. Its words count only where the name leaves doubt.
    vague = kind in _BAD_REQUESTS or (kind in _UNNAMED_ERRORS and quoted_status(message))
    own = is_own_fault(message if vague else "", error_type=kind)
    return "agent_error" if own else "infra_error", own


def _by_own_account(entry: RecordedTrial, records: list[Transcript]) -> RecordedTrial:
    """Harbor names an error by words anywhere in the output. The agent's events give its status."""
    by_wording = entry.reason.startswith(("Api", "UnknownApi", "NetworkConnection", "AgentAuth"))
    for record in reversed(records):  # the agent's own stream, before Harbor's rendering of it
        own = record.own_fault or record.ending in ("max_turns", "budget")
        told = own or record.ending in ("infra_error", "variant_error")
        vague = entry.ending in ("completed", "agent_error") and not entry.own_fault
        if (vague and told) or (by_wording and own):
            return replace(entry, ending=record.ending, reason=record.reason, own_fault=own)
    return entry


def _seconds(timing: Event) -> float | None:
    start, end = moment(timing.get("started_at")), moment(timing.get("finished_at"))
    return parse_number((end - start).total_seconds()) if start and end else None


def _rewards(result: Event) -> dict[str, float | None]:
    taken = {metric.name for metric in METRICS}
    rewards: dict[str, float | None] = {}
    for key, given in mapping(mapping(result.get("verifier_result")).get("rewards")).items():
        name = check_name(storable(key)) or "reward"
        value = parse(given) if isinstance(given, str) else given
        number = float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None
        if number is not None or not isinstance(given, dict | list):
            rewards[f"reward_{name}" if name in taken else name] = number
    return rewards


def _records(folder: Path) -> dict[Path, Transcript]:
    """The agent's records that can be read."""
    records = {}
    for path in (folder / "agent" / name for name in (_TRAJECTORY, *_STREAMS)):
        with suppress(InputError):
            if path.is_file():
                records[path] = read_transcript(path)
    return records


def _joined(folder: Path, parts: list[Event]) -> str:
    """The trajectories of a task's steps; failing those, one with the totals and no steps."""
    names = (Path(string(part.get("step_name"))).name[:200] for part in parts[1:])
    stages = [read_object(folder / "steps" / name / "agent" / _TRAJECTORY) for name in names]
    if not stages or not all(stage.get("steps") for stage in stages):
        counts = [c for part in parts if (c := mapping(part.get("agent_result")))]
        totals = {
            total: sum(known)
            for total, key in _TOTALS.items()
            if (known := [n for c in counts if (n := parse_number(c.get(key))) is not None])
        }
        stages = [{"schema_version": "ATIF-v1.6", "steps": [], "final_metrics": totals}]
    return "\n".join(map(json.dumps, stages))
