"""promptfoo's output: `eval --output results.json`, or its JSON lines."""

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from abtrial.comparing.files.rows import Rows
from abtrial.files.keys import Keys
from abtrial.model.checks import check_name
from abtrial.model.fingerprint import fingerprint
from abtrial.text import pluralize
from abtrial.transcript.values import Event, mapping, mappings, parse_number, string

MAX_PROMPT_LABEL = 40
MAX_SEED_NAME = 60

_ERROR = 2
"""The `failureReason` of a test that could not be run or graded."""
_MODEL_GRADED = re.compile(
    "rubric|model-graded|factuality|g-eval|relevance|context-|similar|moderation|classifier|"
    "select-best|goal-success|redteam"
)
_JUDGE_FAILED = re.compile(
    r"(\w+ )?API (call |response )?error|No output$|Could not extract JSON|"
    r"Error parsing output|Could not perform remote grading|\S+ produced malformed response",
    re.IGNORECASE,
)
"""How the reason of a model-graded assertion begins, in versions that set no `graderError`."""
_KNOWN_KEYS = (
    "success score namedScores cost latencyMs provider prompt promptIdx testIdx testCase vars "
    "error failureReason gradingResult response id promptId evalId evaluationId traceId "
    "description metadata tokenUsage"
)
_RESERVED = ("variant", "seed", "repeat", "check", "success", "score", "cost_usd", "latency_ms")


class _Trial(NamedTuple):
    result: Event
    variant: str
    seed: str
    repeat: int


class _Column(NamedTuple):
    """A column of promptfoo's own table: one prompt with one provider."""

    provider: str
    prompt: str
    position: str


def results_of(document: Any) -> list[Event]:
    """Return the document's results, or an empty list if it is not promptfoo's."""
    for _ in range(2):
        if isinstance(document, dict):
            document = document.get("results")
    results = mappings(document)
    if results and {"success", "provider", "prompt"} <= results[0].keys():
        return results
    return []


def read_results(results: list[Event]) -> Rows:
    """Make a row of each result. A variant is a prompt with a provider.

    A test that appears again is a further repeat.
    """
    trials = _trials_of(results)
    copies = _cached_copies(trials)
    table = Rows([])
    unread = []
    for result, variant, seed, repeat in trials:
        keys = Keys(result)
        keys.ignore(*_KNOWN_KEYS.split())
        unread += keys.unread()
        if (seed, repeat) in copies:
            continue
        scores = _scores(result)
        table.scored_by |= dict.fromkeys(map(check_name, scores), "promptfoo")
        if _failed_to_run(result):
            values = {"success": None}
        elif _judge_failed(result):
            values = dict.fromkeys(scores) | _cost_and_time(result)
        else:
            values = scores | _cost_and_time(result)
        table.rows.append(values | {"variant": variant, "seed": seed, "repeat": repeat})
        table.tasks[seed] = fingerprint(_variables(result))

    table.note_missing(sum(map(_failed_to_run, results)), "result", "promptfoo logged an error")
    table.note_missing(sum(map(_judge_failed, results)), "result", "promptfoo's grader failed")
    if copies:
        table.notes.append(
            "Left out, as promptfoo copied an earlier answer from its cache: "
            f"{pluralize(len(copies), 'repeat')}. To get real repeats, run it with --no-cache."
        )
    table.note_unread(unread)
    return table


def _trials_of(results: list[Event]) -> list[_Trial]:
    """Give each result its variant, seed and repeat.

    promptfoo numbers each repeat as a test of its own, and old versions number nothing.
    """
    repeats_by_seed: dict[str, dict[str, int]] = defaultdict(dict)
    seen: Counter[tuple[str, str]] = Counter()
    trials = []
    variants = _variant_names(results)
    seeds = _seed_names(results)
    for result, variant, seed in zip(results, variants, seeds, strict=True):
        seen[variant, seed] += 1
        test = str(result.get("testIdx", seen[variant, seed]))
        repeats = repeats_by_seed[seed]
        repeat = repeats.setdefault(test, len(repeats) + 1)
        trials.append(_Trial(result, variant, seed, repeat))
    return trials


def _cached_copies(trials: list[_Trial]) -> set[tuple[str, int]]:
    """Return the seeds' repeats in which the cache gave some variant an earlier answer again."""
    first_repeat: dict[tuple[str, str, str], int] = {}
    copies = set()
    for result, variant, seed, repeat in trials:
        output = mapping(result.get("response")).get("output")
        if output is not None:
            earlier = first_repeat.setdefault((variant, seed, str(output)), repeat)
            if earlier != repeat and _is_cached(result):
                copies.add((seed, repeat))
    return copies


def _is_cached(result: Event) -> bool:
    return mapping(result.get("response")).get("cached") is True


def _failed_to_run(result: Event) -> bool:
    if "failureReason" in result:
        return bool(result["failureReason"] == _ERROR)
    return bool(result.get("error") and not result.get("gradingResult"))


def _judge_failed(result: Event) -> bool:
    """Tell whether any assertion, at any depth, got no ruling from its judge."""
    pending = [mapping(result.get("gradingResult"))]
    while pending:
        grade = pending.pop()
        pending += mappings(grade.get("componentResults"))
        if mapping(grade.get("metadata")).get("graderError"):
            return True
        assertion_type = string(mapping(grade.get("assertion")).get("type"))
        reason = string(grade.get("reason"))
        if _MODEL_GRADED.search(assertion_type) and _JUDGE_FAILED.match(reason):
            return True
    return False


def _scores(result: Event) -> Event:
    scores = {}
    for name, value in mapping(result.get("namedScores")).items():
        if check_name(name) in _RESERVED:
            name = f"{name}_score"
        scores[name] = value
    return scores | {"success": result.get("success"), "score": result.get("score")}


def _cost_and_time(result: Event) -> Event:
    """Return the cost and time, which are unknown for an answer from the cache."""
    if _is_cached(result):
        return {"cost_usd": None, "latency_ms": None}
    return {
        "cost_usd": parse_number(result.get("cost")),
        "latency_ms": parse_number(result.get("latencyMs")),
    }


def _variant_names(results: list[Event]) -> list[str]:
    """Name each result's variant for what differs among the variants."""
    column_by_result = list(map(_column_of, results))
    columns = sorted(set(column_by_result), key=_column_order)
    prompts = list(dict.fromkeys(column.prompt for column in columns))
    providers = {column.provider for column in columns}
    names = {}
    for column in columns:
        label = column.prompt
        if not (0 < len(label) <= MAX_PROMPT_LABEL and label.isprintable()):
            label = f"prompt-{prompts.index(label) + 1}"
        if len(prompts) == 1:
            names[column] = column.provider or label
        elif len(providers) == 1:
            names[column] = label
        else:
            names[column] = f"{column.provider}/{label}"
    if len(set(names.values())) < len(names):  # One provider was set up in two ways.
        for number, column in enumerate(columns, 1):
            names[column] += f"-{number}"
    return [names[column] for column in column_by_result]


def _column_of(result: Event) -> _Column:
    provider = mapping(result.get("provider"))
    prompt = mapping(result.get("prompt"))
    return _Column(
        provider=string(provider.get("label") or provider.get("id")),
        prompt=string(prompt.get("label") or prompt.get("display")),
        position=str(result.get("promptIdx", "")),
    )


def _column_order(column: _Column) -> tuple[int, str, _Column]:
    # The position is a number as text, so a shorter one comes first.
    return len(column.position), column.position, column


def _variables(result: Event) -> Event:
    return mapping(mapping(result.get("testCase")).get("vars") or result.get("vars"))


def _seed_names(results: list[Event]) -> list[str]:
    """Name each result's seed by its test's description, with a hash if others share that."""
    tests = []
    for result in results:
        case = mapping(result.get("testCase"))
        variables = _variables(result)
        description = string(case.get("description")) or " ".join(map(str, variables.values()))
        name = " ".join(description.split())[:MAX_SEED_NAME].rstrip() or "test"
        tests.append((name, fingerprint(variables, case.get("assert"))))

    tests_by_name = Counter(name.casefold() for name, _ in set(tests))
    seeds = []
    for name, digest in tests:
        if tests_by_name[name.casefold()] > 1:
            name = f"{name} #{digest[:6]}"
        seeds.append(name)
    return seeds
