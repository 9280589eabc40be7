"""The assertions of an eval: plain words for the judge, or patterns that need none."""

import json
import posixpath
import re
from typing import Any, NamedTuple

import regex

from abtrial.errors import InputError
from abtrial.files.keys import Keys
from abtrial.model.expect import Grader
from abtrial.model.record import listed
from abtrial.scoring.javascript import javascript

_WORDING = ("text", "description", "statement", "assertion", "check", "criteria", "name")
_TEXT_TYPE = re.compile(
    r"(?P<negated>(must_|should_|does_)?not_?|no_)?(must_|should_)?(output_|response_)?"
    r"(?P<verb>i?contains?|includes?|content|regex|match(es)?|pattern|must|)"
    r"(_(?P<noun>pattern|regex|phrase|text|string|match))?(_(?P<any>any)|_all)?"
)
"""A `type` or key that tests the answer's text, such as `contains_any` or `must_not`."""
_PATTERN_WORDS = ("regex", "match", "matches", "pattern")
_ANSWER = (None, "output", "response", "answer", "final", "last_message")
_INLINE_FLAGS = re.compile(r"\(\?([ims]+)\)")


class _Search(NamedTuple):
    """A pattern that the answer, or the file at `path`, must have or lack."""

    pattern: str
    is_negated: bool = False
    path: str = ""


def as_list(value: Any) -> list[Any]:
    items = listed(value or [])
    return items if isinstance(items, list) else [items]


def as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_assertion(written: Any, entry: Keys, key: str) -> list[str | Grader]:
    """Return an assertion of the `entry` as a statement, or as graders if it is mechanical."""
    if not isinstance(written, dict):
        return [as_text(written)]
    wording = next((name for name in _WORDING if isinstance(written.get(name), str)), None)
    keys = Keys(written, f"{key}.")
    name = as_text(keys.take(wording) if wording else written)
    if graders := _graders(keys, name):
        entry.include(keys)
        return [*graders]
    if wording is None or {"command", "script"} & written.keys() or written.get("weight", 1) != 1:
        raise InputError(f"an assertion is not plain words: {as_text(written)[:100]}")
    # Whatever it holds besides its wording goes to the judge.
    rest = {k: v for k, v in written.items() if k not in (wording, "id", "name")}
    is_plain = rest.keys() <= {"type"} and not _text_type(rest.get("type"))
    return [name if is_plain else f"{name} {as_text(rest)}"]


def read_keywords(entry: Keys) -> list[Grader]:
    """Return a grader for each of an entry's own keys such as `must_contain`."""
    graders = []
    for key, value in entry.rest.items():
        kind = _text_type(key)
        is_test = kind and kind["verb"] not in ("", "must", "content", "pattern")
        if is_test and (searches := _text_searches(key, value)):
            name = f"{key}: {as_text(entry.take(key))}"
            graders.append(_regex_grader(name, searches, 1))
    return graders


def _graders(keys: Keys, name: str) -> list[Grader]:
    """Return none unless the whole of the assertion's test is understood."""
    keys.ignore("id", "name", "description")
    weight = keys.take("weight") or 1
    if not isinstance(weight, int | float) or not 0 < weight < 1e6:
        return []
    check = keys.take("check") if isinstance(keys.rest.get("check"), dict) else None
    searches, paths = _listed_tests(check) if check else _typed_test(keys)
    by_path: dict[str, list[_Search]] = {}
    for search in searches:
        by_path.setdefault(search.path, []).append(search)
    paths = [path for path in paths if path not in by_path]
    for path in filter(None, (*paths, *by_path)):
        if posixpath.normpath(path).startswith(("/", "..")) or not path.isprintable():
            raise InputError(f"an assertion's file `{path}` lies outside the workspace")
    share = weight / max(len(by_path) + len(paths), 1)
    graders = [_regex_grader(name, own, share) for own in by_path.values()]
    return graders + [Grader(name=name, type="file_exists", text=p, weight=share) for p in paths]


def _typed_test(keys: Keys) -> tuple[list[_Search], list[str]]:
    """Read a test such as `{"type": "must_not", "pattern": "TODO"}`."""
    kind = keys.take("type") or ("regex" if "pattern" in keys or "regex" in keys else "")
    path = keys.take("path", "file") or ""
    if not isinstance(path, str) or keys.take("target") not in _ANSWER:
        return [], []
    if kind == "file_exists" and path:
        return [], [path]
    if path and kind in ("file_contains", "file_not_contains", "file_matches"):
        kind = kind.removeprefix("file_")
    is_pattern = "pattern" in keys or "regex" in keys
    wanted = keys.take("pattern", "regex", "phrase", "value", "values")
    searches = _text_searches(kind, wanted, is_pattern)
    return [search._replace(path=path) for search in searches], []


def _listed_tests(check: dict[str, Any]) -> tuple[list[_Search], list[str]]:
    """Read tests such as `{"contains_any": [...], "files_exist": [...]}`, which must all hold."""
    searches = []
    paths: list[str] = []
    for key, value in check.items():
        if key == "files_exist":
            paths += map(str, as_list(value))
        elif key == "file_contains":
            for test in as_list(value):
                if not isinstance(test, dict) or test.keys() != {"path", "contains"}:
                    return [], []
                searches.append(_Search(re.escape(str(test["contains"])), path=str(test["path"])))
        elif own := _text_searches(key, value):
            searches += own
        else:
            return [], []
    return searches, paths


def _text_type(kind: Any) -> re.Match[str] | None:
    found = _TEXT_TYPE.fullmatch(str(kind).lower().replace("-", "_"))
    return found if found and (found["verb"] or found["negated"]) else None


def _text_searches(kind: Any, wanted: Any, is_pattern: bool = False) -> list[_Search]:
    """Return the searches that must all hold. Phrases are found in any letter case."""
    found = _text_type(kind)
    texts = as_list(wanted)
    if not (found and texts and all(isinstance(text, str) and text for text in texts)):
        return []
    if is_pattern or found["verb"] in _PATTERN_WORDS or found["noun"] in _PATTERN_WORDS:
        patterns = list(map(_with_scoped_flags, texts))
    else:
        patterns = [f"(?i:{re.escape(text)})" for text in texts]
    if found["any"]:
        patterns = ["|".join(patterns)]
    return [_Search(pattern, bool(found["negated"])) for pattern in patterns]


def _with_scoped_flags(pattern: str) -> str:
    """Turn a leading `(?i)` into `(?i:...)`, so that it does not reach a neighbouring pattern."""
    flags = _INLINE_FLAGS.match(pattern)
    return f"(?{flags[1]}:{pattern[flags.end() :]})" if flags else pattern


def _regex_grader(name: str, searches: list[_Search], weight: float) -> Grader:
    """Make one grader that passes if all the searches, which share a path, hold."""
    first = searches[0]
    fields: dict[str, Any] = {"text": first.pattern}
    if len(searches) > 1:
        ahead = [rf"(?{'!' if s.is_negated else '='}[\s\S]*?(?:{s.pattern}))" for s in searches]
        fields["text"] = r"(?<![\s\S])" + "".join(ahead)
    elif first.is_negated:
        fields |= {"least": 0, "most": 0}
    if re.search(r"\(\?[is]*m[is]*:", fields["text"]):
        fields["flags"] = "m"
    target = "file" if first.path else "last_message"
    path = first.path and posixpath.normpath(first.path)
    grader = Grader(name=name, type="regex", weight=weight, target=target, path=path, **fields)
    try:
        javascript(grader.text, grader.flags)
    except (regex.error, RecursionError) as error:
        raise InputError(f"an assertion has a pattern that cannot be read: {error}") from None
    return grader
