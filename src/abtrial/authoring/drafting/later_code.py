"""Looking in a sandbox for a copy of a fix, such as an installed release of the package."""

import glob
import re
import shlex
from pathlib import PurePosixPath

from abtrial.authoring.drafting.commits import Fix, Repository

MAX_FILES, MAX_LINES = 3, 4
MIN_CHARS = 24
"""A shorter line could be anyone's."""

_FOUND = re.compile(r"^later code in: (.*)", re.MULTILINE)
_IMPORT = re.compile(r"(import|from|use|using|require|#include)\b")


def search_command(repository: Repository, fix: Fix, whole_disk: bool) -> str:
    """A shell command that fails if a file named like a fixed one already has a line of the fix."""
    roots = '/ "$PWD" "$HOME"' if whole_disk else '"$PWD" "$HOME"'
    searches = []
    for path, added in sorted(fix.added.items(), key=lambda item: -len(item[1]))[:MAX_FILES]:
        own = [line for line in added if line.isprintable() and not _IMPORT.match(line)]
        longest = sorted({line[:200] for line in own}, key=lambda line: (-len(line), line))
        telling = [line for line in longest[:MAX_LINES] if len(line) >= MIN_CHARS]
        if new := [line for line in telling if not repository.had(fix.commit, line)]:
            patterns = " ".join(f"-e {shlex.quote(line)}" for line in new)
            place = shlex.quote("*/" + glob.escape(_installed_path(path)))
            searches.append(f"-path {place} -exec grep -lF {patterns} {{}} +")
    if not searches:
        return "true"
    find = f"find {roots} -xdev -type f \\( {' -o '.join(searches)} \\) 2>/dev/null"
    return f"! {find} | sed 's/^/later code in: /' | grep ."


def found_in(output: str) -> str | None:
    """The first file that the command named."""
    found = _FOUND.search(output)
    return found[1] if found else None


def _installed_path(path: str) -> str:
    """The end of the path, which an installed copy would share."""
    *folders, name = PurePosixPath(path).parts
    return f"{folders[-1]}/{name}" if folders and folders[-1] not in ("src", "lib") else name
