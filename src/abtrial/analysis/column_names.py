"""What the name of a results file's column says of its type and direction.

The rules lean toward saying nothing: a missing direction costs the user one flag, and a wrong
one turns a verdict round.
"""

import re

from abtrial.model.checks import CONVERSATION_METRICS, METRICS, Better

_BUILT_IN = {metric.name: metric.better for metric in (*METRICS, *CONVERSATION_METRICS)}
_GOOD = re.compile(
    "pass(ed|es|ing)?|passrate|accuracy|acc|accurate|correct(ness)?|solved|resolved|f1|precision|"
    "recall|rewards?|quality|helpful(ness)?|succeeded|em|bleu|rouge[l12]?|auc|safe"
)
_GOOD_ALONE = re.compile(
    "scores?|success(es|ful)?|ratings?|grades?|graded|ok|wins?|won|completed?|match(es|ed)?|exact|"
    "verify|verified|met|right|valid|good|followed"
)
"""Good unless another word says of what, as in `toxicity_score` and `attack_success`."""
_AMOUNT = re.compile(
    "costs?|usd|dollars|cents|price|spend|time|runtime|walltime|duration|latency|elapsed|"
    "seconds|secs?|ms|minutes|tokens?"
)
_FAULT = re.compile(
    "errors?|errored|fail(s|ed|ures?)?|timeouts|crash(es|ed)?|retries|hallucinat(ed|ions?)|"
    "violations?|mistakes?|incorrect|wrong"
)
_COUNT = re.compile("steps|turns|calls|requests|count|num")
_SHARE = re.compile("rate|ratio|share|pct|percent|fraction")
_NEUTRAL = re.compile(
    r"\d+|[kns]|at|is|was|has|of|all|mean|avg|average|median|total|overall|final|rate|ratio|share|"
    "pct|percent|fraction|count|num|number|results?|metrics?|tasks?|tests?|evals?|judge|graders?|"
    "rubric|llm|model|qa|human|answers?|statements|skills?|plugin|input|output|wall|working"
)
_REVERSING = re.compile(
    "no|not|non|never|without|free|false|anti|inverse|on|in|within|under|over|below|above|to|"
    "until|before|between|saved|savings?|reduction|reduced|drop|loss|lost|gap|delta|diff|left|"
    "remaining|handled|handling|recovered|recovery|fixed|found|caught|detected|reported|avoided|"
    "prevented|blocked|efficiency|throughput|speed|max|min|limit|budget|threshold|expected|"
    "should|attack|jailbreak|injection|exploit"
)
"""Words that may turn a name's sense round, or make it a setting: `error_free`, `max_tokens`."""


def plain_direction(name: str, is_yes_or_no: bool) -> Better | None:
    """Return the direction that the name leaves in no doubt, or None."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    words = _subject(name)
    if _has(_REVERSING, words):
        return None
    is_good = _has(_GOOD, words) or _has(_GOOD_ALONE, words)
    is_bad = _has(_FAULT, words) or _has(_AMOUNT, words)
    if words == ["timeout"] and is_yes_or_no:
        return "lower"
    if is_good == is_bad:
        return None
    if is_good:
        return "higher" if _has(_GOOD, words) or _only(_GOOD_ALONE, words) else None
    # A yes or no about an amount, such as `cost_acceptable`, is as likely to be a success.
    if is_yes_or_no and not (_has(_FAULT, words) or _only(_AMOUNT, words)):
        return None
    return "lower"


def is_amount(name: str, is_yes_or_no: bool) -> bool:
    """Return whether the name is that of a cost, a time or a count."""
    if name in _BUILT_IN:
        return True
    words = _subject(name)
    if any(_has(kind, words) for kind in (_GOOD, _GOOD_ALONE, _SHARE, _REVERSING)):
        return False
    if is_yes_or_no:
        return _has(_AMOUNT, words) and _only(_AMOUNT, words)
    return any(_has(kind, words) for kind in (_AMOUNT, _FAULT, _COUNT))


def _subject(name: str) -> list[str]:
    """Return the words that say what is measured. A speed, such as `tokens_per_s`, has none."""
    spelt_out = re.sub("^no_of_", "number_of_", re.sub("_s$", "_seconds", name))
    subject, _, unit = spelt_out.partition("_per_")
    if _has(_AMOUNT, unit.split("_")) or unit in ("second", "minute", "min", "hour", "dollar"):
        return []
    return subject.split("_")


def _has(kind: re.Pattern[str], words: list[str]) -> bool:
    return any(map(kind.fullmatch, words))


def _only(kind: re.Pattern[str], words: list[str]) -> bool:
    return all(kind.fullmatch(word) or _NEUTRAL.fullmatch(word) for word in words)
