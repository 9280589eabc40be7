"""Transcripts whose variant and seed are given by their paths, or by a CSV manifest."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import get_args

from abtrial.agents.transcripts import open_source, read_source
from abtrial.errors import InputError
from abtrial.files.sheet import Row, Sheet, read_sheet
from abtrial.files.text import missing, nearest
from abtrial.importers.entry import Found, RecordedTrial, natural
from abtrial.model.checks import check_name
from abtrial.model.transcript import Ending
from abtrial.text import some, storable

LAYOUT = (
    "Arrange them as VARIANT/SEED.jsonl or VARIANT/SEED/REPEAT.jsonl, "
    "or list them in a CSV file with the columns file, variant and seed."
)

_ASIDE = ("subagents", "tool-results", "__MACOSX")
_LINES = (".jsonl", ".ndjson")


def read_layout(folder: Path, format: str | None) -> Found:
    files, folders = _walk(folder)
    sessions: dict[Path, tuple[str | None, str]] = {}
    faults: dict[Path, str] = {}
    companions: set[Path] = set()
    for path in files:
        try:
            source = open_source(path)
            if source.pieces[0][1].strip():
                transcript = read_source(source, format)
                companions |= {path.parent / name for name in source.nearby}
                if "subagent_only" not in transcript.flags:
                    sessions[path] = transcript.session_id, transcript.format
            elif format == "text" or _surely_transcript(path, folder):
                sessions[path] = None, ""
        except InputError as error:
            faults[path] = str(error)
    homes = {path.parent for path in sessions}
    names = {(len(path.parts), path.name) for path in sessions}
    for path, fault in list(faults.items()):
        alone = path.suffix.lower() == ".json" and path.parent not in (*homes, folder)
        named_alike = (len(path.parts), path.name) in names and path.parent != folder
        if not (alone or named_alike or _surely_transcript(path, folder)):
            del faults[path]
        elif path not in companions and not sessions:
            raise InputError(f"{fault} If it is no trial, move it out of {folder}.")
    streams = {(p.parent, id_) for p, (id_, kind) in sessions.items() if "-session" not in kind}
    read_homes = {path.parent for path, (_, kind) in sessions.items() if kind}
    found, skipped, taken = Found(), [], set()
    for path in (path for path in files if path not in companions):
        session_id, kind = sessions.get(path, (None, None))
        twice = kind and "-session" in kind and session_id and (path.parent, session_id) in streams
        # A folder that is one repeat is one trial, however many of its files are unreadable.
        if not kind and len(path.relative_to(folder).parts) == 4:
            twice = path.parent in read_homes or path.parent in taken
        if twice or (path.parent == folder and format == "text"):
            skipped.append(str(path.relative_to(folder)))
        elif path in faults or kind is not None:
            found.entries.append(replace(_entry(path, folder), lost=faults.get(path, "")))
            taken.add(path.parent)
        else:
            skipped.append(str(path.relative_to(folder)))
    found.entries += _gaps(found.entries, folders, folder)
    found.entries.sort(key=lambda entry: natural(entry.path))
    if skipped:
        found.notes.append(f"Skipped as no transcript, or a second record of one: {some(skipped)}.")
    return found


def _gaps(entries: list[RecordedTrial], folders: list[Path], root: Path) -> list[RecordedTrial]:
    """Trials of which only the place is left: an emptied folder, or a hole in the numbering."""
    repeats: dict[Path, set[str]] = defaultdict(set)
    for entry in entries:
        parts = entry.path.relative_to(root).parts
        if len(parts) > 2:
            repeats[root.joinpath(*parts[:2])].add(parts[2])
    uses = Counter((seed.parent, name) for seed, names in repeats.items() for name in names)
    usual: dict[Path, list[str]] = defaultdict(list)
    for (variant, name), seeds in uses.items():
        if seeds > 1 and re.search(r"\d", name):
            usual[variant].append(name)
    places = [
        seed / name
        for seed, names in repeats.items()
        for name in usual[seed.parent]
        if name not in names and natural(name) < max(map(natural, names))
    ]
    seed_names = {seed.name for seed in repeats}
    repeat_names = {name for _, name in uses}
    filled = {place for entry in entries for place in entry.path.parents}
    filled |= {entry.path.with_suffix("") for entry in entries}
    for place in (place for place in folders if place not in filled):
        depth = len(place.relative_to(root).parts)
        if depth == 3 and place.name in repeat_names:
            places.append(place)
        elif depth == 2 and place.name in seed_names:
            places += [] if any(place / name in folders for name in repeat_names) else [place]
    gaps = []
    for place in dict.fromkeys(places):
        arm, task = map(storable, place.relative_to(root).parts[:2])
        gaps.append(RecordedTrial(arm, task, place, lost=f"There is no transcript at {place}."))
    return gaps


def _walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """Files, broken links among them, and folders. Follows links, but into no folder twice."""
    found, seen, entered = [], set(), []
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_refuse):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        entered.append(Path(parent))
        depth = len(Path(parent).relative_to(folder).parts)
        aside = _ASIDE if depth else ("__MACOSX",)  # a variant may well be named `subagents`
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in aside)
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    files = (path for path in found if path.is_file() or not path.exists())
    return sorted(files, key=natural), entered


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.")


def _surely_transcript(path: Path, folder: Path) -> bool:
    """A broken trial must not be passed over as clutter: that would favour its variant."""
    depth, suffix = len(path.relative_to(folder).parts), path.suffix.lower()
    return depth > 1 and (
        suffix in _LINES or (suffix == ".json" and (depth == 2 or path.stem[-1:].isdigit()))
    )


def _entry(path: Path, folder: Path) -> RecordedTrial:
    parts = path.relative_to(folder).parts
    if not 2 <= len(parts) <= 4:
        raise InputError(f"The path of {path} does not tell its variant and seed. {LAYOUT}")
    seed = path.stem if len(parts) == 2 else parts[1]
    return RecordedTrial(variant=storable(parts[0]), seed=storable(seed), path=path)


_FILE_COLUMNS = ("file", "path", "transcript")
_COLUMNS = (*_FILE_COLUMNS, "variant", "seed", "repeat", "ending", "prompt")
_ENDINGS: dict[str, Ending] = {ending: ending for ending in get_args(Ending)}


def read_manifest(path: Path) -> Found:
    sheet = read_sheet(path, expect=("file", "variant", "seed"))
    file = next((name for name in _FILE_COLUMNS if name in sheet.columns), "file")
    for name in (file, "variant", "seed"):
        if name not in sheet.columns:
            raise sheet.error(
                sheet.header_line,
                f"there is no column `{name}`. A manifest needs file, variant and seed.",
            )
    spellings: dict[tuple[str, str], str] = {}
    lines: dict[object, int] = {}
    listed = []
    for row in sheet:
        entry, repeat = _listed_entry(sheet, row, file), _folded(row.cells.get("repeat", ""))
        entry = replace(
            entry,
            variant=spellings.setdefault(("variant", _folded(entry.variant)), entry.variant),
            seed=spellings.setdefault(("seed", _folded(entry.seed)), entry.seed),
        )
        if (first := lines.setdefault(entry.path.resolve(), row.line)) != row.line:
            raise sheet.error(row.line, f"line {first} names this file too. List each file once.")
        first = lines.setdefault((entry.variant, entry.seed, repeat), row.line)
        if repeat and first != row.line:
            raise sheet.error(
                row.line, f"line {first} has the same variant, seed and repeat. Renumber one."
            )
        listed.append((natural(repeat), entry))
    return _with_seed_tags([entry for _, entry in sorted(listed, key=lambda pair: pair[0])])


def _folded(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold()


def _listed_entry(sheet: Sheet, row: Row, file: str) -> RecordedTrial:
    cells = row.cells
    for name in (file, "variant", "seed"):
        if not cells[name]:
            raise sheet.error(row.line, f"`{name}` is empty. Fill it in, or remove the row.")
    path = sheet.path.parent / cells[file].replace("\\", "/")
    try:
        if path.is_dir():
            raise sheet.error(row.line, f"{path} is a folder. Name the transcript in it.")
        lost = "" if path.is_file() else str(sheet.error(row.line, missing(path)))
    except OSError as error:
        raise sheet.error(row.line, f"`{file}` cannot be read: {error.strerror}.") from None
    ending = check_name(cells.get("ending", ""))
    if ending and ending not in _ENDINGS:
        raise sheet.error(
            row.line, f"`{cells['ending']}` is no ending. {nearest(ending, _ENDINGS)}"
        )
    return RecordedTrial(
        variant=cells["variant"],
        seed=cells["seed"],
        path=path,
        ending=_ENDINGS.get(ending),
        own_fault=ending == "agent_error",
        lost=lost,
        prompt=cells.get("prompt", ""),
        tags={name: cell for name, cell in cells.items() if cell and name not in _COLUMNS},
    )


def _with_seed_tags(entries: list[RecordedTrial]) -> Found:
    """Other columns are tags, if they describe the seed and not the trial."""
    first: dict[tuple[str, str], str] = {}
    varying = {
        name: None
        for entry in entries
        for name, value in entry.tags.items()
        if first.setdefault((entry.seed, name), value).casefold() != value.casefold()
    }
    note = f"Columns that vary within a seed are not tags, and were left out: {some([*varying])}."
    return Found(
        [replace(e, tags={k: v for k, v in e.tags.items() if k not in varying}) for e in entries],
        [note] if varying else [],
    )
