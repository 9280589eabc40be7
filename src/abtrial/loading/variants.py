"""From `defaults` and a variant's own keys to a complete set-up."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from abtrial.agents.agent import AGENTS, OPTIONS
from abtrial.agents.plugins import Files, plugin_servers, read_plugin
from abtrial.errors import InputError
from abtrial.files.yamlfile import YamlFile
from abtrial.loading.plugins import find_layer, find_overlay, find_plugin
from abtrial.loading.schema import VariantFile
from abtrial.loading.sources import Sources
from abtrial.model.experiment import Plugin, Setup, Variant
from abtrial.providers.provider import PROVIDERS, key_variables, provider_of
from abtrial.sandbox.session import SANDBOXES


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, `null` removes a key, and all else is replaced."""
    merged = dict(base)
    for key, value in over.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            below = merged.get(key)
            merged[key] = merge(below if isinstance(below, dict) else {}, value)
        else:
            merged[key] = value
    return merged


def read_variant(document: YamlFile, name: str, sources: Sources, sandbox: str) -> Variant:
    own = document.data["variants"][name] or {}

    def place(key: str) -> tuple[str, ...]:
        inherited = key in written.model_fields_set and key not in own
        return ("defaults", key) if inherited else ("variants", name, key)

    def whole(found: Files) -> Files:
        if found.tree.left_out:
            raise InputError(
                f"{found.label(found.tree.left_out[0])} is a link that leads outside its "
                "folder, so the agent could not follow it. Replace it with a copy."
            )
        return found

    defaults = merge({}, document.data.get("defaults") or {})
    if own.get("image") or own.get("dockerfile"):
        defaults = merge(defaults, {"image": None, "dockerfile": None})
    written = document.validate(VariantFile, merge(defaults, own), ("variants", name))
    if fault := _fault(name, written, sandbox):
        raise document.error(place(fault[0]), f"variant `{name}`: {fault[1]}")

    agent = AGENTS.find(written.agent)
    layers: dict[str, Files] = {}
    for key, source in (("workspace", written.workspace), ("overlay", written.overlay)):
        with document.blaming(*place(key)):
            if source:
                found = find_layer(source, sources)
                layers[key] = whole(found) if key == "overlay" else found
    packages = []
    for source in written.plugins:
        under = layers["overlay"].tree if "overlay" in layers else None
        with document.blaming(*place("plugins")):
            if overlay := find_overlay(source, sources, agent, under):
                layers["overlay"] = whole(overlay)
            else:
                packages.append(whole(find_plugin(source, sources)))
    skills, hooks = agent.declared(written, list(layers.values()), str(document.path))
    plugins: dict[str, Plugin] = {}
    servers: dict[str, str] = {}
    for found in packages:
        plugin, declared = read_plugin(found)
        servers |= plugin_servers(found)
        if plugin.name in plugins:
            raise document.error(
                place("plugins"), f"two plugins are named `{plugin.name}`. Keep one."
            )
        plugins[plugin.name] = plugin
        if hooks is not None:
            hooks += declared
    if fault := agent.fault(written, list(plugins.values())):
        raise document.error(place(fault[0]), f"variant `{name}`: {fault[1]}")
    with document.blaming(*place("dockerfile")):
        context = sources.context(written.dockerfile) if written.dockerfile else None

    setup = written.model_dump(include=set(Setup.model_fields))
    setup["api"] = agent.api or provider_of(written).api
    setup["model"] = written.model or agent.default_model
    if written.augment:
        words = [word for side in written.augment.sides for word in side.command]
        setup["augment_files"] = program_hashes(words, document.path.parent)
    return Variant(
        **setup,
        **{key: layer.tree for key, layer in layers.items()},
        name=name,
        dockerfile=context,
        plugins=tuple(plugins.values()),
        skills=tuple(skills),
        hooks=tuple(hooks or ()),
        plugin_servers=servers,
        instructions=agent.instructions(layers["overlay"]) if "overlay" in layers else {},
        conversational=agent.conversational,
    )


def _fault(name: str, written: VariantFile, sandbox: str) -> tuple[str, str] | None:
    """The first key that could not take effect, and why."""
    agent, given = AGENTS.find(written.agent), written.model_dump(exclude_defaults=True)
    if not re.fullmatch(r"[^:]{1,100}", name.strip()) or not name.isprintable():
        return "", "its name should be 1 to 100 printable characters, with no colon."
    for key in sorted(OPTIONS - agent.options):
        if key in given:
            return key, (
                f"agent `{written.agent}` ignores `{key}`. Change `agent`, remove `{key}`, "
                f"or set `{key}: null` in this variant."
            )
    for key in ("api", "provider"):
        chosen = key in written.model_fields_set
        if chosen and agent.api not in (None, provider_of(written).api):
            return key, f"agent `{written.agent}` speaks only the {agent.api} API. Remove `{key}`."
    if written.provider and "api" in given and written.api != provider_of(written).api:
        return "api", f"`{written.provider}` does not speak the {written.api} API. Remove one."
    if written.image and written.dockerfile:
        return "dockerfile", "`image` and `dockerfile` both name a base image. Keep one."
    for key in ("image", "dockerfile"):
        if key in given and not SANDBOXES.find(sandbox).takes_images:
            return key, f"`sandbox: {sandbox}` ignores `{key}`. Remove one of them."
    if fault := _conversation_fault(written):
        return fault
    own_keys = {written.key_env or "", (written.driver and written.driver.key_env) or ""}
    if keys := (key_variables() | own_keys).intersection(written.secrets):
        return "secrets", (
            f"{keys.pop()} is a model key, which the gateway adds outside the sandbox. "
            "Remove it from `secrets`."
        )
    ours = key_variables() | {PROVIDERS.find(name).url_variable for name in PROVIDERS.built_in}
    if agent.api and (keys := ours.intersection(written.env)):
        return "env", (
            f"the gateway sets {keys.pop()} for the agent. "
            "Remove it, and use `base_url` or `key_env` to choose the endpoint."
        )
    for server, settings in written.mcp.items():
        if not (settings.get("command") or settings.get("url")):
            return "mcp", f"the MCP server `{server}` needs a `command` or a `url`."
    return None


def _conversation_fault(written: VariantFile) -> tuple[str, str] | None:
    for key in ("http", "driver", "augment"):
        if (part := getattr(written, key)) and (fault := part.fault()):
            return key, fault
    for name, tool in written.defined_tools.items():
        if fault := tool.fault():
            return "tools", f"the tool `{name}`: {fault}"
    for key in ("interrupt", "barge_in") if written.augment and not written.driver else ():
        if getattr(written.augment, key):
            return "augment", f"`{key}` needs a user who speaks again. Add a `driver`."
    return None


_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".r", ".jl")


def program_hashes(command: Sequence[str], folder: Path) -> dict[str, str]:
    """By relative path. Other files that it names may be its outputs, and are left out."""
    words = {*command, *re.findall(r"[\w./-]+", " ".join(command))}
    return {
        word: _hash(path)
        for word in sorted(words)
        if not word.startswith("/")
        and os.path.isfile(path := folder / word)  # noqa: PTH113 (a word may be too long for a name)
        and (
            path.suffix.lower() in _SCRIPTS or (os.access(path, os.X_OK) and not path.is_symlink())
        )
    }


def changed_program(hashes: Mapping[str, str], folder: Path) -> Path | None:
    return next(
        (folder / name for name, was in hashes.items() if _hash(folder / name) != was), None
    )


def _hash(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    except OSError:
        return ""
