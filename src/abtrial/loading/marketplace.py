"""One plugin of a marketplace, as its manifest defines it."""

import json
import posixpath
import re
from pathlib import PurePosixPath
from typing import Any

from abtrial.agents.plugins import MANIFEST, Files
from abtrial.errors import InputError
from abtrial.files.text import nearest
from abtrial.loading.schema import Source
from abtrial.model.record import listed
from abtrial.model.tree import Shape

MARKETPLACE = ".claude-plugin/marketplace.json"
_COMPONENTS = ("skills", "commands", "agents", "hooks", "mcpServers", "lspServers", "outputStyles")

Entry = dict[str, Any]


def choose(market: Files, source: Source) -> tuple[Entry, Source]:
    """The entry that `source.plugin` names, or the only one, and where its files are."""
    manifest, where = market.json(MARKETPLACE) or {}, market.label(MARKETPLACE)
    written = manifest.get("plugins")
    entries = {
        entry["name"]: entry
        for entry in (written if isinstance(written, list) else [])
        if isinstance(entry, dict) and isinstance(entry.get("name"), str)
    }
    if not entries:
        raise InputError(f"{where} lists no plugins. Name a plugin's own folder.")
    if source.plugin is None and len(entries) > 1:
        raise InputError(
            f"{market.label()} is a marketplace of {len(entries)} plugins. Name one, as "
            f"`{{path: FOLDER, plugin: NAME}}` or `init --plugin FOLDER#NAME`. "
            + nearest("", entries)
        )
    name = source.plugin or next(iter(entries))
    if name not in entries:
        raise InputError(f"{where} has no plugin `{name}`. {nearest(name, entries)}")
    found = entries[name].get("source")
    if not isinstance(found, str):
        remote = _remote(found, f"{where}: the plugin `{name}`")
        return entries[name], remote.model_copy(update={"without": source.without})
    metadata = manifest.get("metadata")
    root = str(metadata.get("pluginRoot", ".")) if isinstance(metadata, dict) else "."
    places = [market.listing.real(path) for path in (found, posixpath.join(root, found))]
    for place in places if found.startswith(".") else reversed(places):
        if place in (".", *market.listing.folders):
            path = source.path if place == "." else posixpath.join(source.path, place)
            return entries[name], source.model_copy(update={"path": path, "plugin": None})
    raise InputError(
        f"{where}: the `source` of `{name}`, {found}, is no folder of the marketplace."
    )


def _remote(written: Any, subject: str) -> Source:
    given = (
        {k: v for k, v in written.items() if isinstance(v, str)}
        if isinstance(written, dict)
        else {}
    )
    address = given.get("url") or given.get("repo") or ""
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", address):
        address = f"https://github.com/{address}"
    if not re.match(r"https://|ssh://|git@", address):
        raise InputError(
            f"{subject} comes from {given.get('source', 'an unknown source')}, and not from a "
            "folder or a git repository. Download it, and name its folder."
        )
    return Source(git=address, ref=given.get("sha") or given.get("ref"), path=given.get("path", ""))


def defined_by(entry: Entry, files: Files) -> Shape | None:
    """The plugin's files with the manifest that the entry gives them; `None` if it adds nothing."""
    own = files.json(MANIFEST)
    parts = {key: entry[key] for key in _COMPONENTS if entry.get(key)}
    if own is not None and not parts:
        return None
    manifest = dict(own or {}) if entry.get("strict", True) else {}
    for key, value in parts.items():
        manifest[key] = [*listed(manifest[key]), *listed(value)] if manifest.get(key) else value
    drop = [MARKETPLACE]
    if isinstance(skills := listed(manifest.pop("skills", [])), list) and skills:
        paths = {files.listing.real(str(path)): path for path in skills}
        if "skills" in parts and files.listing.file(MARKETPLACE):
            drop += _other_skills(files, set(paths))  # entries that share a folder list their own
        # Those in `skills/` are found anyway, and a second mention would list them twice.
        manifest["skills"] = [
            written
            for path, written in paths.items()
            if posixpath.dirname(path) != "skills" or not files.listing.file(f"{path}/SKILL.md")
        ]
    manifest = {key: value for key, value in manifest.items() if value} | {"name": entry["name"]}
    return Shape(take={".": "."}, drop=tuple(drop), write={MANIFEST: json.dumps(manifest)})


def _other_skills(files: Files, wanted: set[str]) -> list[str]:
    folders = {PurePosixPath(n).parent for n in files.listing.files if n.endswith("/SKILL.md")}
    holding = {parent for path in wanted for parent in PurePosixPath(path).parents}
    return sorted(
        str(folder)
        for folder in folders - holding
        if wanted.isdisjoint(map(str, (folder, *folder.parents)))
    )
