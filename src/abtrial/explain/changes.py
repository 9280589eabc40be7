"""What changed between two variants: a diff of their files and settings, and their skills."""

import filecmp
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import yaml

from abtrial.agents.plugins import skill_front_matter
from abtrial.explain.contrast import differences
from abtrial.files.diff import unified
from abtrial.model.comparison import Changes, FileChange
from abtrial.model.experiment import Variant
from abtrial.model.redaction import redact, redact_file, redact_text
from abtrial.sandbox.layout import folder_files, workspace_files

MAX_FILES, MAX_FILE_KB = 200, 256
_SECRET_FILE = re.compile(
    r"\.env(rc|[.-].*)?|.*\.(env|pem|key|p12|pfx|tfvars)|\.(npmrc|netrc|pypirc|pgpass|dev\.vars)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*credentials.*"
    r"|(.*[._-])?(secret|token|auth)s?(\.\w+)?\.(json|ya?ml|toml|ini|txt)",
    re.IGNORECASE,
)
_PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}
_OFFERED = re.compile(r"\.\w+/skills/[^/]+/SKILL\.md")

Content = str | Path | None
"""A setting, a file, or neither."""


def plugin_label(number: int) -> str:
    """By position, since two arms may name one plugin differently."""
    return "plugin" if number == 1 else f"plugin-{number}"


@dataclass(frozen=True)
class SetupFiles:
    """A variant, with its run's frozen inputs. Those may be gone, if the lake was copied alone."""

    variant: Variant
    inputs: Path

    @cached_property
    def files(self) -> dict[str, Path]:
        """Those of the workspace by their paths in it, and the others under a label."""
        if not os.access(self.inputs, os.R_OK):  # only the run's owner may read them
            return {}
        variant = self.variant
        layers = (tree.digest for tree in (variant.workspace, variant.overlay) if tree)
        found = workspace_files(layers, self.inputs)
        labelled = {plugin_label(n): tree for n, tree in enumerate(variant.plugins, 1)}
        for label, tree in (*labelled.items(), ("image", variant.dockerfile)):
            own = folder_files(self.inputs / tree.digest) if tree else {}
            found |= {f"{label}/{name}": path for name, path in own.items()}
        return {
            name: path
            for name, path in found.items()
            if path.is_file() and not path.is_symlink() and not name.startswith(".git/")
        }

    @cached_property
    def skills(self) -> dict[str, str]:
        """Descriptions by name."""
        names = [name for name in self.files if _OFFERED.fullmatch(name)]
        for number, plugin in enumerate(self.variant.plugins, 1):
            folders = (PurePosixPath(plugin_label(number), f) for f in plugin.skill_folders)
            names += [str(folder / "SKILL.md") for folder in folders]
        found = {}
        for name in filter(self.files.__contains__, names):
            front = skill_front_matter(self.files[name])
            title = front.get("name") or PurePosixPath(name).parent.name
            found[str(title)] = str(front.get("description") or "")[:2000]
        return found

    @property
    def texts(self) -> dict[str, str]:
        """The settings that are too long to compare on a line."""
        variant = redact(self.variant)
        texts = {
            "system_prompt": variant.system_prompt,
            "setup": "\n".join(variant.setup),
            "settings": variant.settings and json.dumps(variant.settings, indent=1),
        }
        return {f"({key})": text for key, text in texts.items() if text}


def changes_between(control: SetupFiles, variant: SetupFiles, room: int) -> Changes:
    """The diffs take about `room` characters at most."""
    changed, files = list(_changed(control, variant)), []
    for name, old, new in changed[:MAX_FILES]:
        before, after = _text(name, old), _text(name, new)
        diff = ""
        if before is not None and after is not None and room > 0:
            diff = "\n".join(unified(before.splitlines(), after.splitlines()))
            diff = diff if len(diff) <= room else ""
            room -= len(diff)
        status = "added" if old is None else "removed" if new is None else "changed"
        files.append(FileChange.model_validate({"path": name, "status": status, "diff": diff}))
    return Changes(
        settings=tuple(differences(control.variant, variant.variant)),
        files=tuple(files),
        file_count=len(changed),
        control_skills=control.skills,
        variant_skills=variant.skills,
    )


def _changed(control: SetupFiles, variant: SetupFiles) -> Iterator[tuple[str, Content, Content]]:
    before: dict[str, str | Path] = {**control.texts, **control.files}
    after: dict[str, str | Path] = {**variant.texts, **variant.files}
    for name in sorted({*before, *after}, key=lambda n: (n not in before or n not in after, n)):
        old, new = before.get(name), after.get(name)
        both = isinstance(old, Path) and isinstance(new, Path)
        if old != new and not (both and filecmp.cmp(str(old), str(new), shallow=False)):
            yield name, old, new


def _text(name: str, source: Content) -> str | None:
    """`None` for what is not shown."""
    if not isinstance(source, Path):
        return source or ""
    if (
        _SECRET_FILE.fullmatch(PurePosixPath(name).name)
        or source.stat().st_size > MAX_FILE_KB << 10
    ):
        return None
    content = source.read_bytes()
    if b"\0" in content:
        return None
    text = content.decode(errors="replace")
    # YAML's aliases can make a small file stand for a huge one.
    if (parse := _PARSERS.get(source.suffix)) and len(re.findall(r"[\s\[,]\*\w", text)) < 20:
        with suppress(ValueError, RecursionError, yaml.YAMLError):
            return redact_file(text, parse(text))
    return redact_text(text)
