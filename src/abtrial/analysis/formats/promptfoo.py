"""promptfoo's output: `eval --output results.json`, or its JSON lines."""

from collections import Counter, defaultdict
from typing import Any

from abtrial.analysis.formats.rows import Rows
from abtrial.model.fingerprint import fingerprint
from abtrial.text import count
from abtrial.transcript.source import Event, amount, mapping, mappings, string

_ERROR = 2
"""The `failureReason` of a test that could not be run or graded."""


def results_of(document: Any) -> list[Event]:
    """Empty unless the document is promptfoo's."""
    for _ in range(2):
        document = document.get("results") if isinstance(document, dict) else document
    listed = mappings(document)
    return listed if listed and {"success", "provider", "prompt"} <= listed[0].keys() else []


def read_results(results: list[Event]) -> Rows:
    """A variant is a prompt with a provider. A test that is there again is a further repeat."""
    variants, seeds = _variants(results), _seeds(results)
    found, errors, cached = Rows([]), 0, 0
    # promptfoo numbers each repeat as a test of its own. Old versions number nothing.
    numbers: dict[str, dict[object, int]] = defaultdict(dict)
    seen: Counter[tuple[str, str]] = Counter()
    for result, variant, seed in zip(results, variants, seeds, strict=True):
        seen[variant, seed] += 1
        test = str(result.get("testIdx", seen[variant, seed]))
        row = {
            "variant": variant,
            "seed": seed,
            "repeat": numbers[seed].setdefault(test, len(numbers[seed]) + 1),
        }
        ungraded = result.get("error") and not result.get("gradingResult")
        failed = result.get("failureReason") == _ERROR or (
            "failureReason" not in result and ungraded
        )
        from_cache = mapping(result.get("response")).get("cached") is True
        errors, cached = errors + bool(failed), cached + from_cache
        found.rows.append(({"success": None} if failed else _values(result, from_cache)) | row)
        found.tasks[seed] = fingerprint(_variables(result))
    if errors:
        found.notes.append(
            f"Counted as missing, as promptfoo logged an error: {count(errors, 'result')}."
        )
    if cached:
        found.notes.append(
            f"promptfoo answered {count(cached, 'test')} from its cache. Repeats from a cache are "
            "one sample, and overstate the evidence: run it with --no-cache."
        )
    return found


def _values(result: Event, from_cache: bool) -> Event:
    """A cached answer says nothing of time or cost."""
    spent = {"cost_usd": amount(result.get("cost")), "latency_ms": amount(result.get("latencyMs"))}
    named = {
        f"{name}_score"
        if name.lower() in ("variant", "seed", "repeat", "check", "success", "score")
        else name: value
        for name, value in mapping(result.get("namedScores")).items()
    }
    own = {"success": result.get("success"), "score": result.get("score")}
    return named | own | (dict.fromkeys(spent) if from_cache else spent)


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
