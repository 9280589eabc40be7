"""Reading a repository's history, and choosing the commits that could become seeds."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from abtrial.authoring.drafting.drafts import Skip, Skipped
from abtrial.errors import InputError
from abtrial.files.git import complaint, run_git
from abtrial.model.fingerprint import fingerprint

MAX_COMMITS = 10_000
MAX_FILES = 50
MAX_FILE_BYTES = 2_000_000

_TEST_FILE = re.compile(
    r"(^|/)(test_[^/]*\.(py|rb|sh|c|cc|cpp|lua)|tests?\.py|[^/]*_(test|spec)\.(py|go|rb|exs|cc|dart)"
    r"|[^/]*\.(test|spec)\.[cm]?[jt]sx?|[^/]*Tests?\.(java|kt|cs|php|swift|scala))$"
)
_TEST_SUPPORT = re.compile(
    r"(^|/)((tests?|specs?|__tests__|__snapshots__|__mocks__|test_?data)/|conftest\.py$)", re.I
)
_PROSE = re.compile(
    r"^(docs?|changelog\.d|\.changeset|\.github)/"
    r"|(^|/)(readme|change(s|log)|history|news|authors|contributors)(\.(md|rst|txt))?$",
    re.I,
)
_REGULAR_MODES = ("000000", "100644", "100755")


@dataclass(frozen=True)
class Commit:
    """One entry of the log."""

    id: str
    parents: tuple[str, ...]
    message: str

    @property
    def short(self) -> str:
        return self.id[:10]

    @property
    def title(self) -> str:
        return f"{self.short} {self.message.strip().partition(chr(10))[0][:60]}".strip()


@dataclass(frozen=True)
class CommitChange:
    """A file as a commit left it."""

    path: str
    mode: str
    blob: str

    @property
    def deleted(self) -> bool:
        return self.mode == "000000"


@dataclass(frozen=True)
class Fix:
    """A commit that changed both code and tests."""

    commit: Commit
    tests: tuple[CommitChange, ...]
    """Test files, with their helpers and data."""
    runnable: tuple[str, ...]
    """Those of them that a test runner takes as arguments."""
    patch: bytes
    """All other changes."""
    added: dict[str, list[str]]
    """New lines of code, by file."""
    added_to_tests: list[str]


class Repository:
    """Only reads. In a folder below the top, it sees that folder alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def git(self, *arguments: str, accept: Sequence[int] = (0,)) -> bytes:
        done = run_git(self.folder, "--literal-pathspecs", *arguments)
        if done.returncode not in accept:
            raise InputError(f"{complaint(done)} Check the repository and --ref.")
        return done.stdout

    def log(self, ref: str) -> list[Commit]:
        """Newest first."""
        options = ("-z", "--no-show-signature", "--encoding=UTF-8", "--date-order")
        listed = self.git(
            *("log", *options, f"--max-count={MAX_COMMITS}", "--format=%H %P%n%B"),
            *("--end-of-options", ref, "--"),
        )
        commits = []
        for entry in listed.decode(errors="replace").split("\0")[:-1]:
            ids, _, message = entry.partition("\n")
            commits.append(Commit(ids.split()[0], tuple(ids.split()[1:]), message))
        return commits

    def changes(self, commit: Commit) -> list[CommitChange]:
        fields = self._diff(commit, "-z", "--raw").decode(errors="surrogateescape").split("\0")
        return [
            CommitChange(path, mode=status.split()[1], blob=status.split()[3])
            for status, path in zip(fields[:-1:2], fields[1::2], strict=True)
        ]

    def patch(self, commit: Commit, changes: Sequence[CommitChange]) -> bytes:
        return self._diff(commit, "--patch", "--binary", paths=[c.path for c in changes])

    def lines(self, commit: Commit, change: CommitChange) -> tuple[list[str], list[str]]:
        """Those added and those removed, without their indentation."""
        patch = self._diff(commit, "--patch", "--unified=0", paths=[change.path])
        hunks = patch.decode(errors="replace").partition("\n@@")[2].split("\n")
        added = [line[1:].strip() for line in hunks if line.startswith("+")]
        removed = [line[1:].strip() for line in hunks if line.startswith("-")]
        return added, removed

    def content(self, change: CommitChange) -> bytes:
        return self.git("cat-file", "blob", change.blob)

    def had(self, commit: Commit, text: str, whole_word: bool = False) -> bool:
        """Whether any file held the text before the commit."""
        options = ["-l", "--fixed-strings", *(["--word-regexp"] if whole_word else [])]
        return bool(self.git("grep", *options, "-e", text, commit.parents[0], "--", accept=(0, 1)))

    def _diff(self, commit: Commit, *options: str, paths: Sequence[str] = ()) -> bytes:
        """Unlike `diff`, this ignores the user's settings for colour, prefixes and tools."""
        trees = (commit.parents[0], commit.id)
        return self.git("diff-tree", "-r", "--relative", *options, *trees, "--", *paths)


def find_fixes(
    repository: Repository, commits: Sequence[Commit], test_globs: Sequence[str], max_lines: int
) -> Iterator[Fix | Skipped]:
    """Each commit in turn, as a fix or with the reason why it is none."""
    reverted: dict[str, str] = {}
    seen: dict[str, str] = {}
    for commit in commits:
        try:
            _require_lasting(commit, reverted)
            yield _fix(repository, commit, test_globs, max_lines, seen)
        except Skip as skip:
            yield Skipped(commit.title, *skip.args)
        except InputError as error:
            yield Skipped(commit.title, "unreadable", str(error))


def _require_lasting(commit: Commit, reverted: dict[str, str]) -> None:
    """A revert that was itself reverted undoes nothing."""
    if by := next((by for id, by in reverted.items() if commit.id.startswith(id)), None):
        raise Skip("reverted later", f"by {by}")
    undone = re.findall(r"This reverts commit ([0-9a-f]{7,64})", commit.message)
    reverted |= dict.fromkeys(undone, commit.short)
    if len(commit.parents) > 1:
        raise Skip("merge")
    if undone or re.match(r"revert\b", commit.message, re.I):
        raise Skip("revert")
    if not commit.parents:
        raise Skip("no parent", "the first commit, or the end of a shallow clone")


def _fix(
    repository: Repository,
    commit: Commit,
    test_globs: Sequence[str],
    max_lines: int,
    seen: dict[str, str],
) -> Fix:
    def is_runnable(path: str) -> bool:
        return bool(_TEST_FILE.search(path)) or any(fnmatchcase(path, g) for g in test_globs)

    changes = repository.changes(commit)
    tests = [c for c in changes if is_runnable(c.path) or _TEST_SUPPORT.search(c.path)]
    if all(change.deleted for change in tests):
        raise Skip("no test change")
    hidden = set(tests)
    others = [change for change in changes if change not in hidden]
    code = [change for change in others if not _PROSE.search(change.path)]
    if not code:
        raise Skip("only tests")
    if len(changes) > MAX_FILES:
        raise Skip("too large", f"{len(changes)} files")
    for change in changes:
        _require_ordinary(repository, change, change in hidden)
    lines = {change.path: repository.lines(commit, change) for change in code}
    if (size := sum(len(added) + len(removed) for added, removed in lines.values())) > max_lines:
        raise Skip("too large", f"{size} lines of code")
    if size:  # a binary file has no lines to compare
        if undone := seen.get(fingerprint({path: pair[::-1] for path, pair in lines.items()})):
            raise Skip("reverted later", f"by {undone}")
        if (twin := seen.setdefault(fingerprint(lines), commit.short)) != commit.short:
            raise Skip("duplicate", f"of {twin}")
    if len(patch := repository.patch(commit, others)) > MAX_FILE_BYTES:
        raise Skip("too large", f"a patch of {len(patch):,} bytes")
    return Fix(
        commit,
        tests=tuple(tests),
        runnable=tuple(c.path for c in tests if is_runnable(c.path) and not c.deleted),
        patch=patch,
        added={path: added for path, (added, _) in lines.items()},
        added_to_tests=[line for change in tests for line in repository.lines(commit, change)[0]],
    )


def _require_ordinary(repository: Repository, change: CommitChange, is_test: bool) -> None:
    if not change.path.isprintable() or {"", ".", "..", ".git"} & {*change.path.lower().split("/")}:
        raise Skip("unusual file", f"the name {change.path!a}")
    if change.mode == "160000" or (is_test and change.mode not in _REGULAR_MODES):
        raise Skip("unusual file", f"{change.path} is a link or a submodule")
    if not change.deleted and int(repository.git("cat-file", "-s", change.blob)) > MAX_FILE_BYTES:
        raise Skip("too large", f"{change.path} is over {MAX_FILE_BYTES:,} bytes")
