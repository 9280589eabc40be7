"""Recognise a credential that someone pasted into a prompt, by its shape or the words before it.

These patterns are not those of `model.redaction`. That module hides values in settings and
commands, where a false match costs little. Here the text is prose, a match discards a draft, and
the user is told what kind of secret it was.
"""

import re

_VALUE = r"""["'`]?(?![$<{\[*%/~.])"""
"""The start of a value that is no placeholder, variable or path."""
_NAME = r"(pass(word|wd|phrase)|pwd|secret|token|credentials?|(api|access|private|secret)[ _-]?key)"
_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY",
    "an API key": (
        r"\b((sk|rk)[-_](?=[\w-]{0,80}[\dA-Z])|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|ya29\."
        r"|whsec_|pypi-Ag)[\w-]{16}|\b(hf|npm)_[A-Za-z\d]{30}|\b(AKIA|ASIA)[A-Z\d]{16}"
    ),
    "a signed token": r"\beyJ[\w-]{8,2000}\.eyJ",
    "an address with a password": rf"://[^\s/:@]{{0,100}}:{_VALUE}[^\s/]{{1,200}}@",
    "a webhook or signed address": (
        r"hooks\.slack\.com/services/\w|/api/webhooks/\d|(?i:[?&](sig|[\w-]{0,20}signature)=\S{16})"
    ),
    "an authorization header": r"(?i:\b(bearer|basic) )(?=\S{0,80}[\d=])[\w.~+/=-]{12}",
    "a password or token": (
        # Named, and then quoted, or with a digit or symbol that prose and code would not have.
        rf"""(?i:{_NAME})["']?[ \t]{{0,9}}(=>?|:| is:?| was)\s{{0,9}}"""
        rf"""((?=["']){_VALUE}[^\s"']{{6,200}}["']|{_VALUE}(?=[^\s(\[]{{0,80}}[\d!@#])[^\s(]{{6}})"""
        rf"|(?i:password|passwd) {_VALUE}(?=\S{{0,40}}[a-zA-Z]\d)\S{{6}}"
        rf"|(?m:(?i:password|passwd): {_VALUE}[^\s(\[]{{8,80}}$)"
        rf"|(PASS(WORD|WD)?|SECRET|TOKEN|_KEY|--password|--token)={_VALUE}[^\s(]{{4}}"
        rf"|\bcurl\b.{{0,300}} (-u|--user) ?{_VALUE}[^\s:]{{1,80}}:{_VALUE}\S"
        rf"|\bmysql\w{{0,9}} .{{0,200}}(?<= )-p{_VALUE}\S{{4}}"
    ),
    "a random key": r"(?<![\w/-])([a-f\d]{32}|[a-f\d]{48}|[a-f\d]{64})(?![\w/-])",
}
_PATTERNS = {kind: re.compile(shape) for kind, shape in _SHAPES.items()}
_MIN_MEAN_WORD_LENGTH = 2.8


def find_secret(text: str) -> str | None:
    """Return the kind of the first secret in the text, and never its value."""
    for kind, pattern in _PATTERNS.items():
        if pattern.search(text):
            return kind
    if any(map(_looks_random, re.findall(r"[A-Za-z\d+/_-]{24,}", text))):
        return "a random key"
    return None


def _looks_random(token: str) -> bool:
    """Return whether a token switches between cases and digits too often to be made of words."""
    if not all(re.search(kind, token) for kind in ("[a-z]", "[A-Z]", r"\d")):
        return False
    if re.search(r"[a-f\d]{8}-[a-f\d]{4}-|[a-f\d]{20}", token):
        return False  # This is a path with an id or a commit in it.
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", token)
    return sum(map(len, words)) / len(words) < _MIN_MEAN_WORD_LENGTH
