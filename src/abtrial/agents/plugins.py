"""What plugins and project files offer the agent, read as Claude Code reads them.

Claude Code skips a broken file and carries on, which would pass for a result. We refuse such a
file, and accept all that it accepts.
"""

import difflib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from abtrial.errors import InputError
from abtrial.files.text import read_text, split_front_matter
from abtrial.files.trees import Listing
from abtrial.files.yamlfile import YamlFile
from abtrial.model.experiment import DeclaredHook, Plugin, Variant
from abtrial.model.record import listed
from abtrial.model.tree import Tree

MANIFEST = ".claude-plugin/plugin.json"
_HOOKS = "hooks/hooks.json"
_PARTS = ("skills", "commands", "agents", "hooks", "output-styles", "bin", ".mcp.json", ".lsp.json")


@dataclass(frozen=True)
class Files:
    """A tree's files, named in messages as the user knows them."""

    tree: Tree
    listing: Listing

    def label(self, name: str = "") -> str:
        for place, path in self.tree.shape.take.items() if self.tree.shape else ():
            if PurePosixPath(name).is_relative_to(place):
                name = str(path / PurePosixPath(name).relative_to(place))
        if self.tree.commit:
            return f"{self.tree.origin}@{self.tree.ref}:{PurePosixPath(self.tree.path, name)}"
        return str(Path(self.tree.origin, name))

    def text(self, name: str, encoding: str = "utf-8-sig") -> str | None:
        path = self.listing.file(name)
        return path.read_text(encoding, errors="replace") if path else None

    def json(self, name: str, encoding: str = "utf-8-sig") -> dict[str, Any] | None:
        if (text := self.text(name, encoding)) is None:
            return None
        try:
            document = json.loads(text) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            said = str(error).replace("decode using utf-8-sig", "save it without one")
            raise InputError(f"{self.label(name)} is not valid JSON: {said}. Correct it.") from None
        if not isinstance(document, dict):
            raise InputError(f"{self.label(name)} should hold a JSON object, in braces.")
        return document


def read_plugin(files: Files) -> tuple[Plugin, list[DeclaredHook]]:
    manifest = _manifest(files)
    skills: dict[str, str | None] = {}
    homes = ["skills", *_paths(files, manifest, "skills")]
    if not files.listing.children("skills") and len(homes) == 1:
        homes = ["."] if files.listing.file("SKILL.md") else []
    for home in homes:
        alone = files.listing.file(f"{home}/SKILL.md") is not None
        for folder in [home] if alone else _skill_folders(files, home):
            front = _skill(files, folder, required=True)
            name = (alone and front.get("name")) or Path(files.label(folder)).name
            listed_as = _listed_as(name) if _is_listed(front) else None
            skills[files.listing.real(folder) if alone else folder] = listed_as
    plugin = Plugin(
        **files.tree.model_dump(),
        name=manifest["name"],
        skills=tuple(dict.fromkeys(filter(None, skills.values()))),
        skill_folders=tuple(skills),
    )
    return plugin, _plugin_hooks(files, manifest)


def plugin_servers(files: Files) -> dict[str, str]:
    """Return the file that declares each of a plugin's MCP servers."""
    return {name: file for name, (file, _) in server_settings(files).items()}


def server_settings(files: Files) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return the file and the settings of each of a plugin's MCP servers, by `PLUGIN:SERVER`."""
    manifest = _manifest(files)
    found = {}
    written = listed(manifest.get("mcpServers") or [])
    documents = {
        name: files.json(name) or {} for name in (".mcp.json", *_json_paths(files, manifest))
    }
    documents[MANIFEST] = {
        k: v for item in written if isinstance(item, dict) for k, v in item.items()
    }
    for name, document in documents.items():
        servers = document.get("mcpServers", document)
        for server, settings in servers.items() if isinstance(servers, dict) else ():
            if isinstance(settings, dict):
                found[f"{manifest['name']}:{server}"] = (files.label(name), settings)
    return found


def replaced_servers(variant: Variant, name: str) -> list[str]:
    """Return the plugins' servers that the entry `name` of `mcp` replaces, as `PLUGIN:SERVER`."""
    return [
        full_name
        for full_name in variant.plugin_servers
        if name in (full_name, full_name.partition(":")[2], f"plugin:{full_name}")
    ]


def _json_paths(files: Files, manifest: dict[str, Any]) -> list[str]:
    """A server may also come as a bundle or an address, whose names only the agent knows."""
    written = listed(manifest.get("mcpServers") or [])
    if not isinstance(written, list):
        return _paths(files, manifest, "mcpServers")
    local = [item for item in written if isinstance(item, str) and item.endswith(".json")]
    return _paths(files, {"mcpServers": local}, "mcpServers")


def project_skills(layers: Sequence[Files], home: str, need_description: bool) -> list[str]:
    """The skills of a workspace and its overlay. A later layer's file wins."""
    owners = {folder: files for files in layers for folder in _skill_folders(files, home)}
    skills = []
    for folder, files in owners.items():
        front = _skill(files, folder, required=need_description)
        if _is_listed(front) and not front.get("paths"):
            skills.append(PurePosixPath(folder).name)
    return skills


def skill_name(folder: Path) -> str:
    """The name under which a skill is offered when it stands alone; empty if it gives none."""
    return _listed_as(skill_front_matter(folder / "SKILL.md").get("name") or "")


def skill_front_matter(file: Path) -> dict[str, Any]:
    """Empty if it cannot be read."""
    with suppress(InputError):
        block, line, _ = split_front_matter(file, read_text(file, 5))
        return _lenient_yaml(str(file), block or "", line)
    return {}


def _listed_as(name: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", str(name))


def _manifest(files: Files) -> dict[str, Any]:
    manifest = files.json(MANIFEST)
    if manifest is None:
        if not {*_PARTS, "SKILL.md"} & set(files.listing.children(".")):
            raise InputError(
                f"{files.label()} is not a plugin: it has no {MANIFEST}, SKILL.md, skills, "
                "commands, agents or hooks. Name the plugin's own folder or a file of instructions "
                "such as CLAUDE.md, or use `overlay`."
            )
        folder = PurePosixPath(files.tree.origin, files.tree.path).name.removesuffix(".git")
        return {"name": re.sub(r"\s+", "-", folder)}  # with a space, no skill would be listed
    where = files.label(MANIFEST)
    if not isinstance(name := manifest.get("name"), str) or not re.fullmatch(
        r"(?!\.\.?$)[^\s/\\\0]+", name
    ):
        raise InputError(
            f'{where} needs a name with no space or slash, such as "name": "my-plugin".'
        )
    for key in ("version", "description"):
        if not isinstance(manifest.get(key, ""), str):
            raise InputError(f"{where}: `{key}` should be text. Put it in quotes.")
    return manifest


def _paths(files: Files, manifest: dict[str, Any], key: str) -> list[str]:
    written = listed(manifest.get(key) or [])
    if not isinstance(written, list):
        raise InputError(f"{files.label(MANIFEST)}: `{key}` should be a path or a list of paths.")
    paths = [path for path in written if isinstance(path, str)]
    for path in paths:
        if not re.fullmatch(r"\.(/[^\0]*)?", path) or not (
            files.listing.file(path) or files.listing.real(path) in (".", *files.listing.folders)
        ):
            raise InputError(
                f"{files.label(MANIFEST)}: `{key}` names `{path}`. "
                "Give a path that starts with ./ and exists in the plugin."
            )
    return [files.listing.real(path) for path in paths]


def _plugin_hooks(files: Files, manifest: dict[str, Any]) -> list[DeclaredHook]:
    hooks = []
    for name in dict.fromkeys([_HOOKS, *_paths(files, manifest, "hooks")]):
        # Claude Code accepts a byte order mark in its other files, but not in this one.
        if (document := files.json(name, "utf-8")) is None:
            continue
        if not {"hooks", "modules"} & set(document):
            raise InputError(f'{files.label(name)}: put the events inside {{"hooks": {{...}}}}.')
        hooks += declared_hooks(document.get("hooks", {}), files.label(name))
    for inline in listed(manifest.get("hooks") or []):
        if not isinstance(inline, str):
            hooks += declared_hooks(inline, files.label(MANIFEST))
    return hooks


def _skill_folders(files: Files, home: str) -> list[str]:
    folders = []
    for child in files.listing.children(home):
        folder = PurePosixPath(home, child).as_posix()
        if files.listing.file(f"{folder}/SKILL.md"):
            folders.append(folder)
            continue
        for name in files.listing.children(folder):
            if name.lower() == "skill.md" and name != "SKILL.md":
                raise InputError(
                    f"{files.label(f'{folder}/{name}')} would not be found. Rename it SKILL.md."
                )
    return folders


def _skill(files: Files, folder: str, *, required: bool) -> dict[str, Any]:
    """A skill's front matter. Without a description, a plugin's skill is not offered at all."""
    label = files.label(f"{folder}/SKILL.md")
    block, line, _ = split_front_matter(label, files.text(f"{folder}/SKILL.md") or "")
    front = {} if block is None else _lenient_yaml(label, block, line)
    if line > 2:
        raise InputError(f"{label}: the front matter must start on line 1. Remove the blank lines.")
    if required and not _described(front) and not front.get("disable-model-invocation"):
        raise InputError(
            f"{label} has no `description` in its front matter, so the agent would never be "
            "offered this skill. Add one."
        )
    return front


def _lenient_yaml(label: str, block: str, line: int) -> dict[str, Any]:
    """Like Claude Code, try again with each plain value taken as text, and tabs as spaces."""
    quoted = re.sub(
        r"""^([\w-]+):[ \t]+([^\s"'|>].*)$""",
        lambda found: f"{found[1]}: {json.dumps(found[2].rstrip())}",
        re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), block, flags=re.MULTILINE),
        flags=re.MULTILINE,
    )
    try:
        front = YamlFile(Path(label), block, line, repeated_keys=True).data
    except InputError:
        front = YamlFile(Path(label), quoted, line, repeated_keys=True).data
    if not isinstance(front, dict | None):
        raise InputError(f"{label}: the front matter should be `key: value` lines.")
    return front or {}


def _described(front: dict[str, Any]) -> bool:
    return bool(front.get("description") or front.get("when_to_use"))


def _is_listed(front: dict[str, Any]) -> bool:
    """Whether the start-up event names it. One that users cannot invoke is offered unlisted."""
    return _described(front) and str(front.get("user-invocable", "true")).lower() == "true"


EVENTS = (
    *("Setup", "SessionStart", "SessionEnd", "InstructionsLoaded", "ConfigChange", "Notification"),
    *("UserPromptSubmit", "UserPromptExpansion", "MessageDisplay", "Stop", "StopFailure"),
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch"),
    *("PermissionRequest", "PermissionDenied", "Elicitation", "ElicitationResult"),
    *("SubagentStart", "SubagentStop", "TeammateIdle", "TaskCreated", "TaskCompleted"),
    *("PreCompact", "PostCompact", "PreModelSwitch", "PostModelSwitch"),
    *("WorktreeCreate", "WorktreeRemove", "CwdChanged", "FileChanged", "DirectoryAdded"),
)
_SHAPE = '{"EVENT": [{"hooks": [{"type": "command", "command": "..."}]}]}'
_NEEDS = {"command": "command", "prompt": "prompt", "agent": "prompt", "http": "url"}
_SETTING_TYPES = {
    "permissions": (dict, "a mapping"),
    "env": (dict, "a mapping"),
    "model": (str, "text"),
    "disableAllHooks": (bool, "true or false"),
    "includeCoAuthoredBy": (bool, "true or false"),
    "cleanupPeriodDays": (int, "a whole number"),
}


def settings_hooks(settings: dict[str, Any], file: str) -> list[DeclaredHook]:
    for key, (kind, words) in _SETTING_TYPES.items():
        if key in settings and not isinstance(settings[key], kind):
            raise InputError(
                f"{file}: the setting `{key}` should be {words}. "
                "Correct it, or Claude Code may ignore all of these settings."
            )
    return declared_hooks(settings.get("hooks", {}), file)


def declared_hooks(events: Any, file: str) -> list[DeclaredHook]:
    """Read `{EVENT: [GROUP, ...]}`. An event that resembles none of ours may be a newer one."""
    if not isinstance(events, dict) or "hooks" in events:
        raise InputError(f"{file}: `hooks` should have the form {_SHAPE}.")
    known = {event.lower(): event for event in EVENTS}
    found = []
    for event, groups in events.items():
        if event not in EVENTS:
            if close := difflib.get_close_matches(event.lower(), known, n=1, cutoff=0.7):
                raise InputError(
                    f"{file}: `{event}` is no hook event, so its hooks would never fire. "
                    f"Did you mean `{known[close[0]]}`?"
                )
            continue
        if not isinstance(groups, list) or not all(map(_well_formed, groups)):
            raise InputError(
                f"{file}: the `{event}` hooks would never fire. Give them the form {_SHAPE}, "
                "with any `matcher` as text and any `timeout` as a number."
            )
        for group in groups:
            if group["hooks"]:
                matcher, logged = group.get("matcher") or "", any(map(_is_logged, group["hooks"]))
                found.append(DeclaredHook(event=event, matcher=matcher, file=file, logged=logged))
    return found


def _is_logged(hook: dict[str, Any]) -> bool:
    sometimes = any(hook.get(key) for key in ("if", "once", "async", "asyncRewake"))
    return hook["type"] in ("command", "http") and not sometimes


def _well_formed(group: Any) -> bool:
    return (
        isinstance(group, dict)
        and isinstance(group.get("matcher") or "", str)
        and isinstance(group.get("hooks"), list)
        and all(
            isinstance(hook, dict)
            and isinstance(hook.get("type"), str)
            and isinstance(hook.get(_NEEDS.get(hook["type"], "type")), str)
            and isinstance(hook.get("timeout", 1), int | float)
            for hook in group["hooks"]
        )
    )
