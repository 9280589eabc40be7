"""promptfoo's output: `eval --output results.json`, or its JSON lines."""

import re
from collections import Counter, defaultdict
from typing import Any

from abtrial.comparing.files.rows import Rows
from abtrial.files.keys import Keys
from abtrial.model.checks import check_name
from abtrial.model.fingerprint import fingerprint
from abtrial.text import pluralize
from abtrial.transcript.source import Event, mapping, mappings, parse_number, string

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
_KNOWN = (
    "success score namedScores cost latencyMs provider prompt promptIdx testIdx testCase vars "
    "error failureReason gradingResult response id promptId evalId evaluationId traceId "
    "description metadata tokenUsage"
)


def results_of(document: Any) -> list[Event]:
    """Empty unless the document is promptfoo's."""
    for _ in range(2):
        document = document.get("results") if isinstance(document, dict) else document
    listed = mappings(document)
    return listed if listed and {"success", "provider", "prompt"} <= listed[0].keys() else []


def read_results(results: list[Event]) -> Rows:
    """Make a row of each result. A variant is a prompt with a provider.

    A test that is there again is a further repeat.
    """
    variants = _variants(results)
    seeds = _seeds(results)
    repeats = _repeats(results, variants, seeds)
    copies = _cached_copies(results, variants, seeds, repeats)
    found = Rows([])
    unread = []
    for result, variant, seed, repeat in zip(results, variants, seeds, repeats, strict=True):
        keys = Keys(result)
        keys.ignore(*_KNOWN.split())
        unread += keys.unread()
        if (seed, repeat) in copies:
            continue
        scores = _scores(result)
        found.scored_by |= dict.fromkeys(map(check_name, scores), "promptfoo")
        if _failed_to_run(result):
            values = {"success": None}
        elif _judge_failed(result):
            values = dict.fromkeys(scores) | _spent(result)
        else:
            values = scores | _spent(result)
        found.rows.append(values | {"variant": variant, "seed": seed, "repeat": repeat})
        found.tasks[seed] = fingerprint(_variables(result))
    if errors := sum(map(_failed_to_run, results)):
        found.notes.append(
            f"Counted as missing, as promptfoo logged an error: {pluralize(errors, 'result')}."
        )
    if ungraded := sum(map(_judge_failed, results)):
        found.notes.append(
            f"Counted as missing, as promptfoo's grader failed: {pluralize(ungraded, 'result')}."
        )
    if copies:
        found.notes.append(
            f"Left out, as promptfoo copied an earlier answer from its cache: "
            f"{pluralize(len(copies), 'repeat')}. To get real repeats, run it with --no-cache."
        )
    found.note_unread(unread)
    return found


def _repeats(results: list[Event], variants: list[str], seeds: list[str]) -> list[int]:
    """Number the repeats. promptfoo numbers each as a test, and old versions number nothing."""
    numbers: dict[str, dict[str, int]] = defaultdict(dict)
    seen: Counter[tuple[str, str]] = Counter()
    repeats = []
    for result, variant, seed in zip(results, variants, seeds, strict=True):
        seen[variant, seed] += 1
        test = str(result.get("testIdx", seen[variant, seed]))
        repeats.append(numbers[seed].setdefault(test, len(numbers[seed]) + 1))
    return repeats


def _cached_copies(
    results: list[Event], variants: list[str], seeds: list[str], repeats: list[int]
) -> set[tuple[str, int]]:
    """Return the seeds' repeats in which the cache gave some variant an earlier answer again."""
    first: dict[tuple[str, str, str], int] = {}
    copies = set()
    for result, variant, seed, repeat in zip(results, variants, seeds, repeats, strict=True):
        response = mapping(result.get("response"))
        if response.get("output") is not None:
            earlier = first.setdefault((variant, seed, str(response["output"])), repeat)
            if earlier != repeat and response.get("cached") is True:
                copies.add((seed, repeat))
    return copies


def _failed_to_run(result: Event) -> bool:
    if "failureReason" in result:
        return bool(result["failureReason"] == _ERROR)
    return bool(result.get("error") and not result.get("gradingResult"))


def _judge_failed(result: Event) -> bool:
    """Return whether any assertion, at any depth, got no ruling from its judge."""
    pending = [mapping(result.get("gradingResult"))]
    while pending:
        grade = pending.pop()
        pending += mappings(grade.get("componentResults"))
        if mapping(grade.get("metadata")).get("graderError"):
            return True
        is_judged = _MODEL_GRADED.search(string(mapping(grade.get("assertion")).get("type")))
        if is_judged and _JUDGE_FAILED.match(string(grade.get("reason"))):
            return True
    return False


def _scores(result: Event) -> Event:
    taken = ("variant", "seed", "repeat", "check", "success", "score", "cost_usd", "latency_ms")
    scores = {}
    for name, value in mapping(result.get("namedScores")).items():
        scores[f"{name}_score" if check_name(name) in taken else name] = value
    return scores | {"success": result.get("success"), "score": result.get("score")}


def _spent(result: Event) -> Event:
    """Return the cost and time, which are unknown for an answer from the cache."""
    spent = {
        "cost_usd": parse_number(result.get("cost")),
        "latency_ms": parse_number(result.get("latencyMs")),
    }
    return dict.fromkeys(spent) if mapping(result.get("response")).get("cached") is True else spent


def _variants(results: list[Event]) -> list[str]:
    """Named for what differs among them. A long prompt goes by its number."""
    parts = []
    for result in results:
        provider, prompt = mapping(result.get("provider")), mapping(result.get("prompt"))
        label = string(prompt.get("label") or prompt.get("display"))
        parts.append(
            (
                string(provider.get("label") or provider.get("id")),
                label,
                str(result.get("promptIdx", "")),
            )
        )
    columns = sorted(set(parts), key=lambda part: (len(part[2]), part[2], part))
    prompts = list(dict.fromkeys(label for _, label, _ in columns))
    providers = {provider for provider, _, _ in columns}

    def name(provider: str, label: str) -> str:
        short = (
            label
            if 0 < len(label) <= 40 and label.isprintable()
            else f"prompt-{prompts.index(label) + 1}"
        )
        if len(prompts) == 1:
            return provider or short
        return short if len(providers) == 1 else f"{provider}/{short}"

    names = {column: name(*column[:2]) for column in columns}
    if len(set(names.values())) < len(names):  # one provider, set up in two ways
        names = {column: f"{names[column]}-{n}" for n, column in enumerate(columns, 1)}
    return [names[part] for part in parts]


def _variables(result: Event) -> Event:
    return mapping(mapping(result.get("testCase")).get("vars") or result.get("vars"))


def _seeds(results: list[Event]) -> list[str]:
    """A test's description, with a hash where that does not tell it from another."""
    tests = []
    for result in results:
        case = mapping(result.get("testCase"))
        said = string(case.get("description")) or " ".join(map(str, _variables(result).values()))
        tests.append(
            (
                " ".join(said.split())[:60].rstrip() or "test",
                fingerprint(_variables(result), case.get("assert")),
            )
        )
    shared = Counter(name.casefold() for name, _ in set(tests))
    return [
        f"{name} #{digest[:6]}" if shared[name.casefold()] > 1 else name for name, digest in tests
    ]
