"""Compile regular expressions as JavaScript reads them."""

import re

import regex

_FLAGS = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL}
_TOKEN = re.compile(r"\\k<\w+>|\\u\{\w+\}|\\.|\[\^?\]|\[(?:\\.|[^\]\\])*\]|[$.^]", re.DOTALL)
_ESCAPE = re.compile(r"\\u\{\w+\}|\\.", re.DOTALL)
_HYPHEN = re.compile(r"(?<=\\[dswDSW])-|(?<!\\)-(?=\\[dswDSW])")
"""A hyphen that stands beside a class, as in `[\\w-.]`, and so makes no range."""
_INLINE_DOTALL = re.compile(r"\(\?[im]*s[im]*[:)]")
_CLASSES = {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\w": "0-9A-Z_a-z",
    # Without the four letters that equal an ASCII one when case is ignored.
    r"\W": r"\x00-/:-@\[-\^`{-\u012f\u0132-\u017e\u0180-\u2129\u212b-\U0010ffff",
    r"\s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
    r"\S": r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff",
}
"""Digits and word characters are ASCII whatever the flags, and white space never is."""
_WORD = "[0-9A-Z_a-z]"
_BOUNDARY = rf"(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD})"
_LINE_ENDS = r"\n\r\u2028\u2029"


def javascript(pattern: str, flags: str = "") -> "regex.Pattern[str]":
    """Compile a pattern as JavaScript reads it. Raises `regex.error`."""
    replacements = {name: f"[{members}]" for name, members in _CLASSES.items()}
    replacements |= {"[^]": r"[\s\S]", "[]": "(?!)"}
    replacements |= {r"\b": f"(?:{_BOUNDARY})", r"\B": f"(?!{_BOUNDARY})"}
    # Python's `$` would also match before a last newline, and not before a carriage return.
    replacements["$"] = f"(?![^{_LINE_ENDS}])" if "m" in flags else r"\Z"
    if "m" in flags:
        replacements["^"] = f"(?<![^{_LINE_ENDS}])"
    if "s" not in flags and not _INLINE_DOTALL.search(pattern):
        replacements["."] = f"[^{_LINE_ENDS}]"

    def translate(found: re.Match[str]) -> str:
        token = found[0]
        if token in replacements:
            return replacements[token]
        if token.startswith("\\k<"):
            return f"(?P={token[3:-1]})"
        return _ESCAPE.sub(_translate_escape, _HYPHEN.sub(r"\\-", token))

    options = sum(_FLAGS.get(letter, 0) for letter in set(flags))
    text = _TOKEN.sub(translate, pattern)
    if "y" in flags:
        text = rf"\A(?:{text})"
    return regex.compile(text, options)


def _translate_escape(found: re.Match[str]) -> str:
    r"""Translate a code point, or a class such as `\w` that stands within brackets."""
    escape = found[0]
    if escape.startswith("\\u{"):
        return f"\\U{escape[3:-1]:0>8}"
    return _CLASSES.get(escape, escape)
