"""Look in a sandbox for a copy of a fix, such as an installed release of the package."""

import glob
import re
import shlex
from pathlib import PurePosixPath

from abtrial.authoring.drafting.commits import FixCommit, Repository

MAX_FILES = 3
MAX_LINES = 4
MIN_CHARS = 24
"""A shorter line could be anyone's."""

_FOUND = re.compile(r"^later code in: (.*)", re.MULTILINE)
_IMPORT = re.compile(r"(import|from|use|using|require|#include)\b")


def search_command(repository: Repository, fix: FixCommit, *, whole_disk: bool) -> str:
    """Return a shell command that fails if a file named like a fixed one has a line of the fix."""
    most_changed = sorted(fix.added, key=lambda path: -len(fix.added[path]))
    searches = []
    for path in most_changed[:MAX_FILES]:
        lines = _distinctive_lines(repository, fix, path)
        if lines:
            patterns = " ".join(f"-e {shlex.quote(line)}" for line in lines)
            path_glob = shlex.quote("*/" + glob.escape(_installed_path(path)))
            searches.append(f"-path {path_glob} -exec grep -lF {patterns} {{}} +")
    if not searches:
        return "true"
    roots = '/ "$PWD" "$HOME"' if whole_disk else '"$PWD" "$HOME"'
    find = f"find {roots} -xdev -type f \\( {' -o '.join(searches)} \\) 2>/dev/null"
    return f"! {find} | sed 's/^/later code in: /' | grep ."


def _distinctive_lines(repository: Repository, fix: FixCommit, path: str) -> list[str]:
    """Return the longest lines that a fix added to a file, if no file had them before."""
    candidates = set()
    for line in fix.added[path]:
        if len(line) >= MIN_CHARS and line.isprintable() and not _IMPORT.match(line):
            candidates.add(line[:200])
    longest = sorted(candidates, key=lambda line: (-len(line), line))[:MAX_LINES]
    return [line for line in longest if not repository.existed_before(fix.commit, line)]


def first_match(output: str) -> str | None:
    """Return the first file named in the output of `search_command`."""
    match = _FOUND.search(output)
    return match[1] if match else None


def _installed_path(path: str) -> str:
    """Return the end of a path, which an installed copy of the file would share."""
    *folders, name = PurePosixPath(path).parts
    if folders and folders[-1] not in ("src", "lib"):
        return f"{folders[-1]}/{name}"
    return name
