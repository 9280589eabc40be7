"""Find copies of a part under test in a folder: by name, by content, or inside another file."""

import filecmp
import json
import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from abtrial.agents.plugins import MANIFEST, skill_name
from abtrial.files.trees import Listing
from abtrial.loading.tested import EXAMPLE_FOLDERS, PROSE, Part

_MIN_BYTES = 12
"""Shorter files are alike by chance."""
_MIN_QUOTED_CHARS = 80
_MAX_PROSE_BYTES = 1_000_000
_COPY_SHARE = 0.8
"""Two documents are versions of one when this share of each is in the other."""
_FRONT_MATTER = re.compile(r"\A\s*---\s*\n.*?\n---[ \t]*$", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?:;](?:\s|\Z)|\n\s*\n|\n\s*(?:[-*#|>]+|\d+\.)")
_COMMAND = re.compile(r'"command"\s*:\s*("(?:[^"\\]|\\.)+")')


@dataclass
class Copies:
    entries: set[str] = field(default_factory=set)
    """Files, folders and links that are copies, and can be left out."""
    quoting: set[str] = field(default_factory=set)
    """Files that hold a copy among other content, which only the user can take apart."""


class CopyFinder:
    """Searches folders for one part. Each file is read once, however many folders share it."""

    def __init__(self, part: Part, plugin_names: set[str]) -> None:
        self.part = part
        self._plugin_names = plugin_names
        self._sentences_of = cache(_sentences_of)
        self._examples = [
            path
            for name, path in part.bundled
            if _is_prose(name) and PurePosixPath(name).parts[0] in EXAMPLE_FOLDERS
        ]
        self._guidance = [path for _, path in part.guidance]
        self._by_size = defaultdict(list)
        self._by_sentence = defaultdict(list)
        for path in (*self._guidance, *self._examples):
            self._by_size[path.stat().st_size].append(path)
            if _is_prose(path.name):
                for sentence in self._sentences_of(path):
                    self._by_sentence[sentence].append(path)

    def find(self, listing: Listing, is_input: Callable[[str], bool], from_skill: bool) -> Copies:
        """Return the copies in `listing`.

        `is_input` says whether a prompt names a file, which then stays unless it is guidance.
        `from_skill` means that the files were picked from a skill's own folder, as an eval's are.
        """
        found = Copies(set(self._by_name(listing)))
        other_skills = set()
        for name, path in listing.files.items():
            if posixpath.basename(name) == "SKILL.md":
                if self._is_this_skill(name, path):
                    found.entries.add(self._skill_entry(name))
                elif "/" in name:
                    other_skills.add(PurePosixPath(name).parent)
        for name, path in listing.files.items():
            if other_skills and not other_skills.isdisjoint(PurePosixPath(name).parents):
                continue
            copied, quoted = self._originals(name, path)
            is_stray_example = bool(copied) and not from_skill and not is_input(name)
            if is_stray_example or copied.intersection(self._guidance):
                found.entries.add(name)
            elif quoted.intersection(self._guidance) or self._repeats_hook(name, path):
                found.quoting.add(name)
        for name, original in self.part.bundled if from_skill else ():
            path_here = listing.files.get(name)
            if path_here and not is_input(name) and filecmp.cmp(path_here, original, shallow=False):
                found.entries.add(name)
        for name in listing.links:
            if is_within(listing.real(name), found.entries):
                found.entries.add(name)
        found.quoting = {name for name in found.quoting if not is_within(name, found.entries)}
        return found

    def _by_name(self, listing: Listing) -> Iterator[str]:
        """Yield what is installed or packed under the part's own names, in any version."""
        commands = {name for name, _ in self.part.guidance if re.match("commands/|agents/", name)}
        commands |= {f"commands/{skill}.md" for skill in self.part.skills}
        for name in listing.entries:
            installed = re.fullmatch(r"(?:.*/)?\.\w+/((skills|commands|agents)/([^/]+))", name)
            if installed and installed[1] in commands:
                yield name
            if installed and installed[2] == "skills" and installed[3].lower() in self.part.skills:
                yield name
        for name, path in listing.files.items():
            if name.endswith(f"/{MANIFEST}") and _manifest_name(path) in self._plugin_names:
                yield name.removesuffix(f"/{MANIFEST}")
            if name.endswith((".skill", ".zip")) and self.part.skills & _packed_skills(path):
                yield name

    def _is_this_skill(self, name: str, path: Path) -> bool:
        """Return whether a SKILL.md has the part's name, or its text under another name."""
        names = {PurePosixPath(name).parent.name, skill_name(path.parent)}
        if not self.part.skills.isdisjoint(map(str.casefold, names)):
            return True
        sentences = self._sentences_of(path)
        if _length(sentences) < _MIN_BYTES:
            return False
        return any(sentences == self._sentences_of(original) for original in self._guidance)

    def _skill_entry(self, name: str) -> str:
        """Return a SKILL.md's folder if that is the skill's own, and otherwise the file."""
        folder = PurePosixPath(name).parent
        if folder.name.casefold() in self.part.skills or folder.parent.name == "skills":
            return str(folder)
        return name

    def _originals(self, name: str, path: Path) -> tuple[set[Path], set[Path]]:
        """Return the part's files that this one is a copy of, and those that it quotes whole."""
        size = path.stat().st_size
        copied = set()
        quoted = set()
        for original in self._by_size.get(size, ()):
            if size >= _MIN_BYTES and filecmp.cmp(path, original, shallow=False):
                copied.add(original)
        if copied or not self._by_sentence or not _is_prose(name):
            return copied, quoted
        sentences = self._sentences_of(path)
        shared: Counter[Path] = Counter()
        for sentence in sentences:
            for original in self._by_sentence.get(sentence, ()):
                shared[original] += len(sentence)
        for original, length in shared.items():
            if length < max(_MIN_BYTES, _COPY_SHARE * _length(self._sentences_of(original))):
                continue
            if length >= _COPY_SHARE * _length(sentences):
                copied.add(original)
            elif length >= _MIN_QUOTED_CHARS:
                quoted.add(original)
        return copied, quoted

    def _repeats_hook(self, name: str, path: Path) -> bool:
        """Return whether a project's settings run every hook command that the part has."""
        if not re.fullmatch(r"\.\w+/settings(\.local)?\.json", name):
            return False
        hooks = dict(self.part.guidance).get("hooks/hooks.json")
        commands = _hook_commands(hooks) if hooks else set()
        return bool(commands) and commands <= _hook_commands(path)


def is_within(name: str, entries: set[str]) -> bool:
    """Return whether `name` is one of the entries, or lies in one."""
    return name in entries or not entries.isdisjoint(map(str, PurePosixPath(name).parents))


def _is_prose(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in (*PROSE, "")


def _sentences_of(path: Path) -> frozenset[str]:
    """Return a document's sentences, whatever its front matter, wrapping and letter case."""
    if path.stat().st_size > _MAX_PROSE_BYTES:
        return frozenset()
    text = _FRONT_MATTER.sub("", path.read_text("utf-8-sig", errors="replace"))
    sentences = (" ".join(piece.split()) for piece in _SENTENCE_END.split(f"\n{text.casefold()}"))
    return frozenset(filter(None, sentences))


def _length(sentences: frozenset[str]) -> int:
    return sum(map(len, sentences))


def _manifest_name(path: Path) -> str | None:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return str(json.loads(path.read_bytes())["name"])
    return None


def _packed_skills(path: Path) -> set[str]:
    """Return the names of the skills in an archive, in lower case."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [PurePosixPath(path.stem, name) for name in archive.namelist()]
    except (OSError, ValueError, zipfile.BadZipFile, NotImplementedError):
        return set()
    return {name.parent.name.casefold() for name in names if name.name == "SKILL.md"}


def _hook_commands(path: Path) -> set[str]:
    return set(_COMMAND.findall(path.read_text("utf-8", errors="replace")))
