"""Make a prompt of a commit's message, and look for signs that it says too much or too little."""

import re

from abtrial.authoring.drafting.commits import FixCommit, Repository
from abtrial.authoring.drafting.drafts import split_words
from abtrial.authoring.drafting.secrets import find_secret

MIN_WORDS = 6
MAX_CHARS = 20_000
MAX_SEARCHES = 20
"""How often the parent commit is searched for each kind of sign."""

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
    """Return a message without trailers and issue numbers, which name people and give hints."""
    text = message[:MAX_CHARS].replace("\r\n", "\n")
    text = _TRAILER.sub("", text)
    text = _REFERENCE.sub("", text)
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def draft_prompt(fix: FixCommit) -> str:
    return f"Make this change in the repository:\n\n{description(fix.commit.message)}".strip()


def review_notes(repository: Repository, fix: FixCommit) -> list[str]:
    """Return what a person should look at in a fix's prompt. No note does not prove it fair."""
    review = _PromptReview(repository, fix)
    notes = [review.too_little_note(), review.giveaway_note(), review.secret_note()]
    return [note for note in notes if note]


class _PromptReview:
    """Compares a commit's message with the code and the tests that the commit added."""

    def __init__(self, repository: Repository, fix: FixCommit) -> None:
        self._repository = repository
        self._commit = fix.commit
        self._message = description(fix.commit.message)
        self._tests = "\n".join(map(_without_comment, fix.added_to_tests))
        self._code: list[str] = []
        for lines in fix.added.values():
            self._code += map(_without_comment, lines)
        self._names = _defined_names(self._code)

    def too_little_note(self) -> str | None:
        unmentioned = []
        for name in self._names:
            if _uses(self._tests, name) and not _mentions(self._message, name):
                unmentioned.append(name)
        needed = self._only_new(unmentioned, whole_word=True)
        if needed:
            return f"Says too little: the tests need the new name {', '.join(needed[:5])}."
        if len(split_words(self._message)) < MIN_WORDS:
            return f"Says too little: it has fewer than {MIN_WORDS} words."
        return None

    def giveaway_note(self) -> str | None:
        quoted = self._only_new(self._quoted_code(), whole_word=False)
        if not quoted:
            quoted = self._only_new(self._quoted_names(), whole_word=True)
        if quoted:
            return f"May give the answer away: it quotes `{quoted[0][:60]}` from the fix."
        _, _, body = self._message.partition("\n")
        method = _METHOD.search(body.strip())
        if method:
            start = " ".join(method[1].split()[:5])
            return f"May give the answer away: it says how, from `{start}` on."
        return None

    def secret_note(self) -> str | None:
        kind = find_secret(self._message)
        return f"May hold a secret: {kind}." if kind else None

    def _quoted_code(self) -> list[str]:
        """Return code that is in both the message and the fix, and not in the tests."""
        quoted = [line for line in self._code if len(line) >= 16 and line in self._message]
        for span in re.findall(r"`([^`\n]{5,200})`", self._message):
            if any(span in line for line in self._code):
                quoted.append(span)
        return [text for text in quoted if re.search(r"[=(\[]", text) and text not in self._tests]

    def _quoted_names(self) -> list[str]:
        """Return the names that the fix defines and the message gives, but no test needs."""
        names = []
        for name in self._names:
            is_quoted = _looks_like_code(name) and _mentions(self._message, name)
            if is_quoted and not _mentions(self._tests, name):
                names.append(name)
        return names

    def _only_new(self, texts: list[str], *, whole_word: bool) -> list[str]:
        """Return those of the texts that no file held before the commit."""
        new = []
        for text in texts[:MAX_SEARCHES]:
            if not self._repository.existed_before(self._commit, text, whole_word=whole_word):
                new.append(text)
        return new


def _without_comment(line: str) -> str:
    return _COMMENT.sub("", line[:500])


def _defined_names(lines: list[str]) -> list[str]:
    """Return the functions, types, variables and options that the lines define, each once."""
    names: list[str] = []
    for line in lines:
        for groups in _DEFINITION.findall(line):
            names += filter(None, groups)
    return list(dict.fromkeys(names))


def _mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))


def _uses(tests: str, name: str) -> bool:
    """Return whether the tests use a name as an attribute, option, import, call or keyword."""
    name = re.escape(name)
    return bool(re.search(rf"(\.|--|\bimport .{{0,200}}\b){name}\b|\b{name}[(=]", tests))


def _looks_like_code(name: str) -> bool:
    """Return whether a name could not be an ordinary word of a sentence."""
    return bool(re.search(r"_|[a-z][A-Z]", name))
