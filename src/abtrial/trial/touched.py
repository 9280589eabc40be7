"""Find which of an agent's changes could sway a `verify` command, and how to undo them."""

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
_STARTUP_MODULES = {"sitecustomize", "usercustomize"}


def touched_by(changes: Iterable[Change], check: Verify, hidden: Iterable[str]) -> list[str]:
    """Return the changed files that could sway a check. The agent's own new tests do not count.

    `hidden` holds the check's own files, by their paths in the workspace.
    """
    hidden = set(hidden)
    replaced = replaced_by(hidden)
    test_folders = {PurePosixPath(name).parent for name in hidden} - {PurePosixPath()}
    touched = []
    for change in changes:
        file_name = PurePosixPath(change.name).name
        if (
            change.name in replaced
            or _configures(file_name, check)
            or (change.existed and _is_test(change.name, check))
            or _shadows_module(change, test_folders)
            or _test_settings_differ(file_name, change)
        ):
            touched.append(change.name)
    return touched


def _shadows_module(change: Change, test_folders: set[PurePosixPath]) -> bool:
    """Return whether a new Python file could be imported in place of one that the tests need."""
    path = PurePosixPath(change.name)
    if change.existed or not change.exists or path.suffix not in (".py", ".pyc"):
        return False
    module = path.parent if path.name in ("__init__.py", "__main__.py") else path
    if module.stem in _RUNNERS or module.stem in _STARTUP_MODULES:
        return True
    return module.parent in test_folders and module.stem in sys.stdlib_module_names


def replaced_by(hidden: Iterable[str]) -> set[str]:
    """Return the workspace paths that writing a check's own files takes over."""
    replaced = set()
    for name in hidden:
        path = PurePosixPath(name)
        replaced.add(str(path))
        replaced.update(map(str, path.parents))
    return replaced


def save_tests(
    sandbox: SandboxSession, checks: Sequence[Verify], before: Listing, frozen: Mapping[str, Path]
) -> dict[str, bytes]:
    """Copy the tests and test settings that the image or `setup` made, before the agent starts.

    The smallest come first, until `MAX_SAVED_MB` is reached.
    """
    guarded = [check for check in checks if not check.edits_tests]
    if not guarded:
        return {}
    names = []
    for name in before:
        if _belongs_to_tests(name, guarded) and not frozen_original(frozen, name, before):
            names.append(name)
    names.sort(key=lambda name: before[name][0])
    prefix = f"{sandbox.place.workspace}/"
    try:
        contents = sandbox.read([prefix + name for name in names], MAX_SAVED_MB << 20)
    except ExecFailed:
        return {}
    return {path.removeprefix(prefix): content for path, content in contents.items()}


def _belongs_to_tests(path: str, checks: Sequence[Verify]) -> bool:
    file_name = path.rpartition("/")[2]
    for check in checks:
        if _configures(file_name, check) or _is_test(path, check):
            return True
    return file_name in _SHARED_SETTINGS


def added_tests(changes: Iterable[Change], checks: Sequence[Verify]) -> list[Change]:
    """Return the agent's own new tests, except those that a command asks for by name."""
    added = []
    for change in changes:
        if change.existed or not _TEST_MODULE.search(change.name):
            continue
        if not any(_command_names(check, change.name) for check in checks):
            added.append(change)
    return added


def undo_entries(change: Change, workspace: str) -> list[Entry]:
    """Return the entries that undo a change. The file must be new, or have an `original`."""
    path = f"{workspace}/{change.name}"
    entries = []
    if path.endswith(".py"):
        # Python would trust the file that it compiled from the changed one.
        entries.append(Entry("absent", f"{path.rpartition('/')[0]}/__pycache__"))
    if isinstance(change.original, Path):
        entries += entries_of({path: change.original})
    elif change.original is not None:
        is_script = change.original.startswith(b"#!") or path.endswith(".sh")
        entries.append(Entry.file(path, change.original, 0o755 if is_script else 0o644))
    else:
        entries.append(Entry("absent", path))
    return entries


def command_words(check: Verify) -> set[str]:
    """Return the words of a check's command that could name a file or a program."""
    return set(re.findall(r"[\w.+-]+", check.run))


def _configures(file_name: str, check: Verify) -> bool:
    if file_name.lower() in ("makefile", "gnumakefile"):
        return bool(re.search(r"\bmake\b", check.run))
    return bool(_CONFIGURATION.fullmatch(file_name))


def _is_test(path: str, check: Verify) -> bool:
    if _TEST.search(path):
        return True
    return bool(_CHECKER.search(path.lower())) and _command_names(check, path)


def _command_names(check: Verify, path: str) -> bool:
    """Return whether the command holds the file's name as a word."""
    return path.rpartition("/")[2] in command_words(check)


def _test_settings_differ(file_name: str, change: Change) -> bool:
    """Return whether a shared file's test settings changed. Assume so if it cannot be read."""
    if file_name not in _SHARED_SETTINGS:
        return False
    if change.old is not None and change.new is not None:
        with suppress(ValueError, AttributeError, RecursionError):
            return _test_settings(file_name, change.old) != _test_settings(file_name, change.new)
    return True


def _test_settings(file_name: str, content: bytes) -> object:
    text = content.decode("utf-8-sig")
    if file_name == "package.json":
        package = json.loads(text or "{}")
        return [package.get(key) for key in _PACKAGE_KEYS]
    if file_name == "pyproject.toml":
        return tomllib.loads(text).get("tool", {}).get("pytest")
    return re.findall(r"(?ms)^\[tool:pytest\].*?(?=^\[|\Z)", text)
