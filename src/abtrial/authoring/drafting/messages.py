"""A commit's message as a prompt, and signs that it says too much or too little."""

import re

from abtrial.authoring.drafting.commits import Fix, Repository
from abtrial.authoring.drafting.drafts import words
from abtrial.authoring.drafting.secrets import find_secret

MIN_WORDS = 6
MAX_CHARS = 20_000
MAX_SEARCHES = 20
"""Of the parent commit, for each sign."""

_TRAILER = re.compile(
    r"^(?:[\w-]{1,30}-(?:by|id|on|to)|cc|pr-url|reviewers?|differential revision): .*\n?"
    r"|^\(cherry picked from .*\n?|^\W{0,3}Generated with \[.*\n?",
    re.IGNORECASE | re.MULTILINE,
)
_ISSUE = r"(?:(?:fix(?:es|ed)?|close[sd]?|resolve[sd]?|refs?|see):? )?(?:#|gh-|issue ?#?)\d+"
_ISSUES = rf"{_ISSUE}(?:, {_ISSUE}){{0,9}}"
_REFERENCE = re.compile(rf" ?\({_ISSUES}\)|^{_ISSUES}(?:\.?$|: )", re.IGNORECASE | re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)(#|//)\s.*")
_DEFINITION = re.compile(
    r"\b(?:def|class|function|func|fn|struct|enum|type|const|interface) (\w{3,80})"
    r"|\b(\w{3,80})(?:: [\w\[\]| ]{1,40})? ?=(?!=)|[\"']--(\w[\w-]{2,80})"
)
_METHOD = re.compile(
    r"(?:^|[.:]\s+|\n\n)((?:(?:Use|Replace|Switch|Compare|Call|Move|Wrap|Check|Change)\b"
    r"|Add (?!.{0,40}\b(?:tests?|support)\b)|The (?:fix|solution) is|(?:Fix|Solve)\w{0,2} "
    r"(?:this |it )?by|[A-Z][^.]{0,100}\sinstead\.)[^\n]{0,50})"
)


def description(message: str) -> str:
    """Without trailers and issue numbers, which name people and lead to the answer."""
    text = _REFERENCE.sub("", _TRAILER.sub("", message[:MAX_CHARS].replace("\r\n", "\n")))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def prompt_of(fix: Fix) -> str:
    return f"Make this change in the repository:\n\n{description(fix.commit.message)}".strip()


def review(repository: Repository, fix: Fix) -> list[str]:
    """What a person should look at. These are signs: no note does not prove a prompt fair."""
    said = description(fix.commit.message)
    code = [_COMMENT.sub("", line[:500]) for lines in fix.added.values() for line in lines]
    tests = "\n".join(_COMMENT.sub("", line[:500]) for line in fix.added_to_tests)
    defined = (name for line in code for names in _DEFINITION.findall(line) for name in names)
    names = list(dict.fromkeys(filter(None, defined)))

    def new(candidates: list[str], whole_word: bool) -> list[str]:
        searched = candidates[:MAX_SEARCHES]
        return [text for text in searched if not repository.had(fix.commit, text, whole_word)]

    notes = []
    unsaid = [name for name in names if _uses(tests, name) and not _mentions(said, name)]
    if needed := new(unsaid, whole_word=True):
        notes.append(f"Says too little: the tests need the new name {', '.join(needed[:5])}.")
    elif len(words(said)) < MIN_WORDS:
        notes.append(f"Says too little: it has fewer than {MIN_WORDS} words.")
    private = [n for n in names if _is_code(n) and _mentions(said, n) and not _mentions(tests, n)]
    quoted = new(_quotations(said, code, tests), whole_word=False) or new(private, whole_word=True)
    if quoted:
        notes.append(f"May give the answer away: it quotes `{quoted[0][:60]}` from the fix.")
    elif method := _METHOD.search(said.partition("\n")[2].strip()):
        start = " ".join(method[1].split()[:5])
        notes.append(f"May give the answer away: it says how, from `{start}` on.")
    if kind := find_secret(said):
        notes.append(f"May hold a secret: {kind}.")
    return notes


def _quotations(said: str, code: list[str], tests: str) -> list[str]:
    """Code that is in both the message and the fix, and that the tests do not ask for."""
    lines = [line for line in code if len(line) >= 16 and line in said]
    spans = [s for s in re.findall(r"`([^`\n]{5,200})`", said) if any(s in line for line in code)]
    return [text for text in lines + spans if re.search(r"[=(\[]", text) and text not in tests]


def _mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))


def _uses(tests: str, name: str) -> bool:
    """As an attribute, option, import, call or keyword, and not as a variable of their own."""
    name = re.escape(name)
    return bool(re.search(rf"(\.|--|\bimport .{{0,200}}\b){name}\b|\b{name}[(=]", tests))


def _is_code(name: str) -> bool:
    """Whether it could not be a word of a sentence."""
    return bool(re.search(r"_|[a-z][A-Z]", name))
