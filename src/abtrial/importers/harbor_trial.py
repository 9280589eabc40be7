"""Read one of Harbor's trial folders: its transcript, its rewards, and how it ended."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abtrial.agents.transcripts import open_source, read_transcript
from abtrial.errors import InputError
from abtrial.importers.entry import RecordedTrial
from abtrial.model.checks import METRICS, check_name
from abtrial.model.endings import Ending
from abtrial.model.failures import is_own_fault, is_request_error, quoted_status
from abtrial.model.fingerprint import fingerprint
from abtrial.model.transcript import Transcript
from abtrial.text import storable
from abtrial.transcript.values import (
    Event,
    mapping,
    mappings,
    parse,
    parse_number,
    parse_time,
    string,
)

_TRAJECTORY = "trajectory.json"
_STREAMS = ("claude-code.txt", "codex.txt")
_BAD_REQUESTS = ("BadRequestError", "UnprocessableEntityError")
_UNNAMED_ERRORS = ("UnknownApiError", "ApiError", "APIError", "APIStatusError")
_NAMED_BY_WORDING = ("Api", "UnknownApi", "NetworkConnection", "AgentAuth")
"""How the names begin of the errors that Harbor recognises by words anywhere in the output."""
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
    """Read a JSON object, or return an empty one if the file is absent or damaged."""
    if not path.is_file():
        return {}
    return mapping(parse(open_source(path).pieces[0][1]))


def trial_entry(variant: str, seed: str, folder: Path, result: Event) -> RecordedTrial:
    """Build the entry for a trial's folder. `result` is its `result.json`, which may be empty."""
    if not result and not folder.is_dir():
        lost = "The job names this trial, but has no folder."
        return RecordedTrial(variant=variant, seed=seed, path=folder, lost=lost)
    # A task of several steps has a result for each, besides its own.
    results = [result, *mappings(result.get("step_results"))]
    exceptions = _objects_under("exception_info", results)
    transcripts = _read_transcripts(folder)
    rewards = _read_rewards(result)
    valid_rewards = {}
    if not any(map(_is_verifier_fault, exceptions)):
        valid_rewards = {name: value for name, value in rewards.items() if value is not None}
    entry = RecordedTrial(
        variant=variant,
        seed=seed,
        path=next(iter(transcripts), folder),
        text=None if transcripts else _fallback_transcript(folder, results),
        ending="completed",
        identity=_identity(variant, seed, result),
        rewards=valid_rewards,
        blank_rewards=tuple(name for name in rewards if name not in valid_rewards),
        started_at=parse_time(result.get("started_at")),
        duration_s=_agent_seconds(results),
    )
    if not result:
        reason = "Harbor's result for this trial is missing or damaged."
        return replace(entry, ending="interrupted", reason=reason)
    entry = _apply_exceptions(entry, exceptions, reward_valid=result.get("reward_valid") is True)
    return _apply_transcript_endings(entry, list(transcripts.values()))


def _objects_under(key: str, results: list[Event]) -> list[Event]:
    """Return the object that each result has under `key`, leaving out empty ones."""
    objects = []
    for result in results:
        value = mapping(result.get(key))
        if value:
            objects.append(value)
    return objects


def _is_verifier_fault(exception: Event) -> bool:
    return bool(_VERIFIER_FAULT.search(string(exception.get("exception_type"))))


def _identity(variant: str, seed: str, result: Event) -> str:
    """Return what a copied folder keeps: its id or, without one, its named result."""
    trial_id = string(result.get("id"))
    if not trial_id and string(result.get("trial_name")):
        return fingerprint([variant, seed, result])
    return trial_id


def _apply_exceptions(
    entry: RecordedTrial, exceptions: list[Event], reward_valid: bool
) -> RecordedTrial:
    """Set the entry's ending from the exceptions that Harbor recorded."""
    for exception in exceptions:
        kind = string(exception.get("exception_type"))
        message = string(exception.get("exception_message"))
        reason = f"{kind}: {message}"[:500]
        # A verifier that broke says nothing about how the agent stopped.
        if _is_verifier_fault(exception):
            entry = replace(entry, reason=entry.reason or reason)
            continue
        ending, own_fault = _classify_exception(kind, message, reward_valid)
        entry = replace(entry, ending=ending, reason=reason, own_fault=own_fault)
        if ending in ("infra_error", "interrupted"):
            break
    return entry


def _classify_exception(kind: str, message: str, reward_valid: bool) -> tuple[Ending, bool]:
    """Return the ending, and whether the request's content caused it."""
    if kind in _ENDINGS:
        return _ENDINGS[kind], False
    if not is_request_error(kind):
        if reward_valid:
            return "agent_error", False
        return "infra_error", False
    # The message holds the agent's output. Its words count only where the name leaves doubt.
    name_is_vague = kind in _BAD_REQUESTS or (kind in _UNNAMED_ERRORS and quoted_status(message))
    if is_own_fault(message if name_is_vague else "", error_type=kind):
        return "agent_error", True
    return "infra_error", False


def _apply_transcript_endings(entry: RecordedTrial, transcripts: list[Transcript]) -> RecordedTrial:
    """Prefer a transcript's ending where it names a cause, and Harbor's is vague or a guess."""
    harbor_guessed = entry.reason.startswith(_NAMED_BY_WORDING)
    harbor_is_vague = entry.ending in ("completed", "agent_error") and not entry.own_fault
    # The agent's own stream is asked before Harbor's rendering of it.
    for transcript in reversed(transcripts):
        own_fault = transcript.own_fault or transcript.ending in ("max_turns", "budget")
        names_cause = own_fault or transcript.ending in ("infra_error", "variant_error")
        if (harbor_is_vague and names_cause) or (harbor_guessed and own_fault):
            return replace(
                entry, ending=transcript.ending, reason=transcript.reason, own_fault=own_fault
            )
    return entry


def _agent_seconds(results: list[Event]) -> float | None:
    """Add up the time for which the agent ran, or return `None` if no result tells it."""
    durations = []
    for timing in _objects_under("agent_execution", results):
        start = parse_time(timing.get("started_at"))
        end = parse_time(timing.get("finished_at"))
        if start and end:
            durations.append(parse_number((end - start).total_seconds()))
    return _sum_known(durations)


def _sum_known(numbers: list[float | None]) -> float | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def _read_rewards(result: Event) -> dict[str, float | None]:
    """Return the rewards by check name. One that holds no number is `None`."""
    metric_names = {metric.name for metric in METRICS}
    rewards: dict[str, float | None] = {}
    for key, given in mapping(mapping(result.get("verifier_result")).get("rewards")).items():
        if isinstance(given, dict | list):
            continue
        name = check_name(storable(key)) or "reward"
        if name in metric_names:
            name = f"reward_{name}"
        value = parse(given) if isinstance(given, str) else given
        if isinstance(value, int | float) and abs(value) < 1e300:
            rewards[name] = float(value)
        else:
            rewards[name] = None
    return rewards


def _read_transcripts(folder: Path) -> dict[Path, Transcript]:
    """Read Harbor's trajectory and the agent's own stream, skipping any that is unreadable."""
    transcripts = {}
    for name in (_TRAJECTORY, *_STREAMS):
        path = folder / "agent" / name
        if path.is_file():
            with suppress(InputError):
                transcripts[path] = read_transcript(path)
    return transcripts


def _fallback_transcript(folder: Path, results: list[Event]) -> str:
    """Join the trajectories of a task's steps or, failing those, make one with only the totals."""
    trajectories = []
    for result in results[1:]:
        step = Path(string(result.get("step_name"))).name[:200]
        trajectories.append(read_object(folder / "steps" / step / "agent" / _TRAJECTORY))
    if trajectories and all(trajectory.get("steps") for trajectory in trajectories):
        return "\n".join(map(json.dumps, trajectories))
    usages = _objects_under("agent_result", results)
    totals = {}
    for name, key in _TOTALS.items():
        total = _sum_known([parse_number(usage.get(key)) for usage in usages])
        if total is not None:
            totals[name] = total
    return json.dumps({"schema_version": "ATIF-v1.6", "steps": [], "final_metrics": totals})
