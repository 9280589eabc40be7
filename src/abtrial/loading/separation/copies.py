"""Find copies of a part under test in a folder: by name, by content, or inside another file."""

import filecmp
import json
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from abtrial.agents.plugins import MANIFEST, skill_name
from abtrial.files.trees import Listing
from abtrial.loading.separation.tested import EXAMPLE_FOLDERS, PROSE, PartUnderTest

_MIN_BYTES = 12
"""Shorter files are alike by chance."""
_MIN_QUOTED_CHARS = 80
_MAX_PROSE_BYTES = 1_000_000
_COPY_SHARE = 0.8
"""Two documents are versions of one when this share of each is in the other."""
_FRONT_MATTER = re.compile(r"\A\s*---\s*\n.*?\n---[ \t]*$", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?:;](?:\s|\Z)|\n\s*\n|\n\s*(?:[-*#|>]+|\d+\.)")
_INSTALLED_NAME = re.compile(r"(?:.*/)?\.\w+/((?:skills|commands|agents)/[^/]+)")
_SETTINGS = re.compile(r"\.\w+/settings(\.local)?\.json")
_COMMAND = re.compile(r'"command"\s*:\s*("(?:[^"\\]|\\.)+")')


@dataclass
class Copies:
    """What a search found of one part in one folder."""

    entries: set[str] = field(default_factory=set)
    """Files, folders and links that are copies, and can be left out."""
    quoting: set[str] = field(default_factory=set)
    """Files that hold a copy among other content, which only the user can take apart."""


class FolderIndex:
    """A folder's files, indexed once for all the parts that are looked for in it."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.entries = listing.entries
        self.installed = list(filter(None, map(_INSTALLED_NAME.fullmatch, self.entries)))
        self.skill_files: list[str] = []
        self.manifests: list[str] = []
        self.archives: list[str] = []
        self.settings: list[str] = []
        for name in listing.files:
            if name == "SKILL.md" or name.endswith("/SKILL.md"):
                self.skill_files.append(name)
            elif name.endswith(f"/{MANIFEST}"):
                self.manifests.append(name)
            elif name.endswith((".skill", ".zip")):
                self.archives.append(name)
            elif _SETTINGS.fullmatch(name):
                self.settings.append(name)

    @cached_property
    def files_by_size(self) -> dict[int, list[str]]:
        names = defaultdict(list)
        for name, path in self.listing.files.items():
            names[path.stat().st_size].append(name)
        return names

    @cached_property
    def sentences_by_document(self) -> dict[str, frozenset[str]]:
        files = self.listing.files
        return {name: _sentences_of(files[name]) for name in files if _is_prose(name)}


class CopyFinder:
    """Searches folders for one part."""

    def __init__(self, part: PartUnderTest, plugin_names: set[str]) -> None:
        self.part = part
        self._plugin_names = plugin_names
        self._guidance = [path for _, path in part.guidance]
        self._examples = []
        for name, path in part.bundled:
            if _is_prose(name) and PurePosixPath(name).parts[0] in EXAMPLE_FOLDERS:
                self._examples.append(path)
        self._sentences_of = cache(_sentences_of)

    def find(
        self, folder: FolderIndex, is_input: Callable[[str], bool], *, from_skill: bool
    ) -> Copies:
        """Return the copies in a folder.

        `is_input` says whether a prompt names a file, which then stays unless it is guidance.
        `from_skill` means that the files were picked from a skill's own folder, as an eval's are.
        """
        listing = folder.listing
        entries = set(self._find_by_name(folder))
        other_skills = set()
        for name in folder.skill_files:
            if self._is_this_skill(name, listing.files[name]):
                entries.add(self._skill_entry(name))
            elif "/" in name:
                other_skills.add(posixpath.dirname(name))

        by_content = self._find_files(folder, is_input, from_skill)
        # Skills by one author share files, and the other skill needs its own.
        entries |= {name for name in by_content.entries if not is_within(name, other_skills)}
        if entries:
            entries |= {name for name in listing.links if is_within(listing.real(name), entries)}
        accounted_for = entries | other_skills
        quoting = {name for name in by_content.quoting if not is_within(name, accounted_for)}
        return Copies(entries, quoting)

    def _find_files(
        self, folder: FolderIndex, is_input: Callable[[str], bool], from_skill: bool
    ) -> Copies:
        """Return the single files that repeat the part's guidance, bundled files or hooks."""
        copies = self._find_by_content(folder, self._guidance)
        if from_skill:
            bundled = self._find_bundled(folder.listing)
        else:
            bundled = self._find_by_content(folder, self._examples).entries
        for name in bundled:
            if not is_input(name):
                copies.entries.add(name)
        for name in folder.settings:
            if self._repeats_hooks(folder.listing.files[name]):
                copies.quoting.add(name)
        return copies

    def _find_by_name(self, folder: FolderIndex) -> Iterator[str]:
        """Yield what is installed or packed under the part's own names, in any version."""
        files = folder.listing.files
        own_names = {
            name for name, _ in self.part.guidance if name.startswith(("commands/", "agents/"))
        }
        for skill in self.part.skills:
            own_names |= {f"skills/{skill}", f"commands/{skill}.md"}
        for match in folder.installed:
            installed_name = match[1]
            if installed_name in own_names or installed_name.casefold() in own_names:
                yield match[0]
        for name in folder.manifests:
            if _manifest_name(files[name]) in self._plugin_names:
                yield name.removesuffix(f"/{MANIFEST}")
        for name in folder.archives:
            if self.part.skills and self.part.skills & _packed_skills(files[name]):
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

    def _find_by_content(self, folder: FolderIndex, originals: list[Path]) -> Copies:
        """Return the files that are copies of the originals, or that quote one whole."""
        found = Copies()
        for original in originals:
            size = original.stat().st_size
            if size < _MIN_BYTES:
                continue
            for name in folder.files_by_size.get(size, ()):
                if same_bytes(folder.listing.files[name], original):
                    found.entries.add(name)
            if not _is_prose(original.name):
                continue
            original_sentences = self._sentences_of(original)
            min_shared = max(_MIN_BYTES, _COPY_SHARE * _length(original_sentences))
            for name, sentences in folder.sentences_by_document.items():
                shared = _length(original_sentences & sentences)
                if shared < min_shared:
                    continue
                if shared >= _COPY_SHARE * _length(sentences):
                    found.entries.add(name)
                elif shared >= _MIN_QUOTED_CHARS:
                    found.quoting.add(name)
        return found

    def _find_bundled(self, listing: Listing) -> set[str]:
        """Return the files that the part has too, at the same path."""
        names = set()
        for name, original in self.part.bundled:
            if name in listing.files and same_bytes(listing.files[name], original):
                names.add(name)
        return names

    def _repeats_hooks(self, settings: Path) -> bool:
        """Return whether a project's settings run every hook command that the part has."""
        hooks = dict(self.part.guidance).get("hooks/hooks.json")
        if not hooks:
            return False
        commands = _hook_commands(hooks)
        return bool(commands) and commands <= _hook_commands(settings)


def same_bytes(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False)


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
    pieces = _SENTENCE_END.split(f"\n{text.casefold()}")
    return frozenset(" ".join(piece.split()) for piece in pieces) - {""}


def _length(sentences: frozenset[str]) -> int:
    return sum(map(len, sentences))


def _manifest_name(path: Path) -> str | None:
    try:
        return str(json.loads(path.read_bytes())["name"])
    except (ValueError, TypeError, KeyError, RecursionError):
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
