"""Run git on repositories that users name."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from abtrial.errors import InputError

_TIMEOUT_S = 900
# Set inside git hooks, where they would turn our commands on the user's own repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def run_git(folder: Path, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
    """Run git without hooks or prompts, and return its result even if it failed."""
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    settings = ["-c", f"core.hooksPath={os.devnull}", "-c", "maintenance.auto=false"]
    settings += ["-c", "core.fsmonitor=false"]
    try:
        return subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=env | {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise InputError(
            "git is not installed. It is needed for a `git` source, and to leave out the files "
            "that it ignores. Install it."
        ) from None
    except subprocess.TimeoutExpired:
        raise InputError("git took too long. Clone the repository, and name the clone.") from None


def git(folder: Path, *arguments: str) -> str:
    """Run git and return what it prints. Raise `InputError` if it fails."""
    return _output(folder, *arguments).decode(errors="replace").strip()


def git_names(folder: Path, *arguments: str) -> list[str]:
    """Run a command with `-z`, and return the names that it prints, spelled as on disk."""
    return [os.fsdecode(name) for name in _output(folder, *arguments).split(b"\0") if name]


def _output(folder: Path, *arguments: str) -> bytes:
    done = run_git(folder, *arguments)
    if b"dubious ownership" in done.stderr:
        raise InputError(
            f"{git_error(done)} If you trust that repository, run "
            "`git config --global --add safe.directory` with its path."
        )
    if done.returncode:
        raise InputError(f"{git_error(done)} Check `git` and `ref`, and that you have access.")
    return done.stdout


def git_error(done: "subprocess.CompletedProcess[bytes]") -> str:
    """Return a sentence that quotes the first line of git's error."""
    first_line = done.stderr.decode(errors="replace").strip().partition("\n")[0]
    return f"git said: {first_line.rstrip('.')}."


def is_remote(address: str) -> bool:
    """Return whether a repository's address is a URL or `USER@HOST:PATH`, and not a path."""
    return bool(re.match(r"\w+://|[\w.-]+@[\w.-]+:", address))


def commit_of(repository: Path, ref: str) -> str | None:
    """Return the commit that `ref` names, or `None` if the repository has no such commit."""
    try:
        return git(repository, "rev-parse", "--verify", "--end-of-options", ref + "^{commit}")
    except InputError:
        return None


def repository_of(folder: Path) -> Path | None:
    """Return the top folder of the repository that holds `folder`, if there is one."""
    for candidate in (folder, *folder.parents):
        if os.path.lexists(candidate / ".git"):
            return candidate
    return None


def commits_behind(repository: Path, ref: str) -> tuple[str, int]:
    """Return a branch's upstream, and how many of its commits the branch lacks.

    Nothing is fetched. A tag, a commit or a branch with no upstream gives `("", 0)`.
    """
    for candidate in (f"{ref}@{{upstream}}", f"refs/remotes/origin/{ref}"):
        if not commit_of(repository, candidate) or candidate.endswith("/HEAD"):
            continue
        upstream = git(repository, "rev-parse", "--abbrev-ref", candidate)
        missing = git(repository, "rev-list", "--count", "--end-of-options", f"{ref}..{candidate}")
        return upstream, int(missing)
    return "", 0


def write_history(origin: str, commit: str, folder: Path) -> None:
    """Make `folder/.git`, on a branch `main` at the commit.

    A fetch brings only what the commit leads back to, so no later object, tag or remote is left.
    """
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    git(folder, "config", "core.logAllRefUpdates", "false")
    fetch = ("fetch", "--quiet", "--no-tags", "--update-shallow", "--keep", "--")
    try:
        git(folder, *fetch, origin, commit)
    except InputError:
        # A server may refuse to serve a commit by its hash, so fetch it through a full copy.
        with tempfile.TemporaryDirectory() as scratch:
            git(Path(scratch), "init", "--quiet", "--template=")
            git(
                Path(scratch), "fetch", "--quiet", "--tags", "--", origin, "refs/heads/*:refs/all/*"
            )
            git(folder, *fetch, scratch, commit)
    git(folder, "update-ref", "refs/heads/main", commit)
    git(folder, "read-tree", "main")
    (folder / ".git" / "FETCH_HEAD").unlink(missing_ok=True)
    git(folder, "config", "--unset", "core.logAllRefUpdates")
    git(folder, "config", "user.name", "agent")
    git(folder, "config", "user.email", "agent@sandbox.invalid")
