"""Which of an agent's changes could sway a `verify` command, and how to undo them."""

import json
import re
import sys
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from abtrial.model.checks import Verify
from abtrial.sandbox.session import Entry, ExecFailed, SandboxSession, entries_of
from abtrial.trial.collect import Change, Listing, frozen_original

MAX_SAVED_MB = 32

_CONFIGURATION = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|(site|user)customize(\.py)?|noxfile\.py|tox\.ini"
    r"|(jest|vitest|karma|playwright|cypress|ava)\.(config|conf|setup|workspace)\.\w+"
    r"|\.mocharc(\.\w+)?|\.npmrc|bunfig\.toml|\.rspec|(spec|rails|test)_helper\.(rb|exs)"
    r"|phpunit\.xml(\.dist)?|nextest\.toml"
)
_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata)/"
    r"|(^|/)(test_[^/]+|(run[_-]?)?tests?\.\w+|check\.\w+)$|[._](test|spec)\.\w+$|Tests?\.\w+$"
)
_TEST_MODULE = re.compile(r"(^|/)test_[^/]+$|[._](test|spec)\.\w+$|Tests?\.\w+$")
_CHECKER = re.compile(r"(^|[\W_])(tests?|specs?|checks?|verify|grader?|expected|golden)($|[\W_])")
"""A file with such a word in its path is a test if the command names it."""
_SHARED_SETTINGS = ("package.json", "pyproject.toml", "setup.cfg")
"""Files that configure the tests among much else, such as dependencies."""
_RUNNERS = {"pytest", "_pytest", "pluggy", "unittest", "doctest", "nose2"}
_PACKAGE_KEYS = ("scripts", "jest", "mocha", "ava")


def touched_by(changes: Iterable[Change], check: Verify, hidden: Iterable[str]) -> list[str]:
    """`hidden` are the check's files, by workspace path. A new test of the agent's own is none."""
    hidden = set(hidden)
    replaced = replaced_by(hidden)
    folders = {PurePosixPath(name).parent for name in hidden} - {PurePosixPath()}

    def sways(change: Change) -> bool:
        path = PurePosixPath(change.name)
        module = path.parent if path.name in ("__init__.py", "__main__.py") else path
        importable = change.exists and not change.existed and path.suffix in (".py", ".pyc")
        return bool(
            change.name in replaced
            or _configures(path.name, check)
            or (change.existed and _is_test(change.name, check))
            or (importable and module.stem in {*_RUNNERS, "sitecustomize", "usercustomize"})
            or (importable and module.parent in folders and module.stem in sys.stdlib_module_names)
            or _test_settings_differ(path.name, change)
        )

    return [change.name for change in changes if sways(change)]


def replaced_by(hidden: Iterable[str]) -> set[str]:
    """Return the workspace paths that writing a check's own files takes over."""
    paths = [PurePosixPath(name) for name in hidden]
    return {str(part) for path in paths for part in (path, *path.parents)}


def save_tests(
    box: SandboxSession, checks: Sequence[Verify], before: Listing, frozen: Mapping[str, Path]
) -> dict[str, bytes]:
    """Copy the tests and test settings that the image or `setup` made, before the agent starts.

    The smallest come first, until `MAX_SAVED_MB` is reached.
    """
    guarded = [check for check in checks if not check.edits_tests]
    if not guarded:
        return {}
    names = []
    for name in before:
        base = name.rpartition("/")[2]
        matters = any(_configures(base, check) or _is_test(name, check) for check in guarded)
        if (matters or base in _SHARED_SETTINGS) and not frozen_original(frozen, name, before):
            names.append(name)
    names.sort(key=lambda name: before[name][0])
    inside = f"{box.place.workspace}/"
    try:
        found = box.read([inside + name for name in names], MAX_SAVED_MB << 20)
    except ExecFailed:
        return {}
    return {path.removeprefix(inside): content for path, content in found.items()}


def added_tests(changes: Iterable[Change], checks: Sequence[Verify]) -> list[Change]:
    """Return the agent's own new tests, except those that a command asks for by name."""
    added = []
    for change in changes:
        asked_for = any(_names(check, change.name) for check in checks)
        if not change.existed and _TEST_MODULE.search(change.name) and not asked_for:
            added.append(change)
    return added


def undoing(change: Change, workspace: str) -> list[Entry]:
    """Return the entries that undo a change. The file must be new, or have an `original`."""
    path = f"{workspace}/{change.name}"
    entries = []
    if path.endswith(".py"):  # Python would trust the file that it compiled from the changed one
        entries.append(Entry("absent", f"{path.rpartition('/')[0]}/__pycache__"))
    if isinstance(change.original, Path):
        entries += entries_of({path: change.original})
    elif change.original is not None:
        is_script = change.original.startswith(b"#!") or path.endswith(".sh")
        entries.append(Entry.file(path, change.original, 0o755 if is_script else 0o644))
    else:
        entries.append(Entry("absent", path))
    return entries


def _configures(name: str, check: Verify) -> bool:
    if name.lower() in ("makefile", "gnumakefile"):
        return bool(re.search(r"\bmake\b", check.run))
    return bool(_CONFIGURATION.fullmatch(name))


def _is_test(path: str, check: Verify) -> bool:
    return bool(_TEST.search(path) or (_CHECKER.search(path.lower()) and _names(check, path)))


def _names(check: Verify, path: str) -> bool:
    """Tell whether the command holds the file's name as a word."""
    return path.rpartition("/")[2] in re.findall(r"[\w.+-]+", check.run)


def _test_settings_differ(name: str, change: Change) -> bool:
    if name not in _SHARED_SETTINGS:
        return False
    if change.old is not None and change.new is not None:
        with suppress(ValueError, AttributeError, RecursionError):
            return _test_settings(name, change.old) != _test_settings(name, change.new)
    return True


def _test_settings(name: str, content: bytes) -> object:
    text = content.decode("utf-8-sig")
    if name == "package.json":
        package = json.loads(text or "{}")
        return [package.get(key) for key in _PACKAGE_KEYS]
    if name == "pyproject.toml":
        return tomllib.loads(text).get("tool", {}).get("pytest")
    return re.findall(r"(?ms)^\[tool:pytest\].*?(?=^\[|\Z)", text)
