"""The Codex CLI, as `codex exec`."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from abtrial.agents.agent import Agent, Fault
from abtrial.agents.codex.session import is_rollout, read_rollout
from abtrial.agents.codex.stream import BROKEN_SKILL, is_exec, read_exec
from abtrial.agents.plugins import Files, project_skills
from abtrial.model.evidence import Evidence
from abtrial.model.experiment import Plugin, Setup
from abtrial.model.results import Finding
from abtrial.providers.provider import DUMMY_KEY
from abtrial.sandbox.layout import Program
from abtrial.transcript.format import Finish, Format
from abtrial.transcript.source import Event, decode


class _Finish(Finish):
    def see(self, event: Event) -> None:
        if event.get("type") in ("turn.started", "turn.completed", "turn.failed"):
            self.reached = event["type"] != "turn.started"


class Codex(Agent):
    options = frozenset({"agent_version", "system_prompt", "settings", "mcp", "plugins"})
    formats = {
        "codex": Format(is_exec, read_exec, _Finish),
        "codex-session": Format(is_rollout, read_rollout),
    }
    api = "openai"
    route = "/v1/responses"
    program = Program("openai-codex-cli-bin", "0.169.0", "codex_cli_bin")
    instruction_file = "AGENTS.md"
    record_folder = ".codex/sessions"

    @classmethod
    def fault(cls, setup: Setup, plugins: Sequence[Plugin]) -> Fault | None:
        if not setup.model:
            return "agent", "Codex needs a model. Add `model:` with a full id."
        for name in (plugin.name for plugin in plugins if not plugin.skill_folders):
            return (
                "plugins",
                f"Codex takes only a plugin's skills, and `{name}` has none. Remove it.",
            )
        return None

    @classmethod
    def declared(cls, setup: Setup, layers: Sequence[Files], file: str) -> tuple[list[str], None]:
        return project_skills(layers, ".agents/skills", need_description=True), None

    def files(self) -> dict[str, str]:
        variant = self.variant
        gateway = {
            "name": "gateway",
            "base_url": f"{self.gateway_url}/v1",
            "env_key": "GATEWAY_KEY",
        }
        config = {
            "web_search": "live" if variant.network == "open" else "disabled",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "mcp_servers": variant.mcp,
            **({"developer_instructions": variant.system_prompt} if variant.system_prompt else {}),
            **variant.settings,
            "features": {"plugins": False, **variant.settings.get("features", {})},
            "skills": {"bundled": {"enabled": False}, **variant.settings.get("skills", {})},
            "model": variant.model,
            "model_provider": "gateway",
            "model_providers": {"gateway": {**gateway, "stream_idle_timeout_ms": 3_600_000}},
        }
        lines = [f"{_toml(key)} = {_toml(value)}\n" for key, value in config.items()]
        return {f"{self.place.home}/.codex/config.toml": "".join(lines)}

    def argv(self, turn: int) -> list[str]:
        codex = [f"{self.place.program}/bin/codex", "exec"]
        if turn > 1:
            codex += ["resume", "--last"]
        codex += ["--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        skills = [
            f"{root}/{folder}".removesuffix("/.")
            for plugin, root in zip(self.variant.plugins, self.place.plugins, strict=True)
            for folder in plugin.skill_folders
        ]
        # Codex knows no plugin folders, so their skills are linked in where it looks.
        script = (
            'mkdir -p ~/.agents/skills; while [ "$1" != -- ]; do ln -sf "$1" ~/.agents/skills; '
            'shift; done; shift; PATH="$PATH:$0"; exec "$@" -'
        )
        return ["sh", "-c", script, f"{self.place.program}/codex-path", *skills, "--", *codex]

    def env(self) -> dict[str, str]:
        return {"GATEWAY_KEY": DUMMY_KEY}

    def record_suffix(self, name: str) -> str | None:
        found = re.fullmatch(r"\d+/\d+/\d+(/rollout-[\w-]{1,100}\.jsonl)", name, re.ASCII)
        return found[1] if found else None

    @classmethod
    def cross_checks(cls, evidence: Evidence) -> Iterator[Finding]:
        """Codex tells of a skill that it cannot load only in its log."""
        if evidence.folder.stderr.is_file():
            with evidence.folder.stderr.open("rb") as log:
                told = BROKEN_SKILL.findall(decode(log.read(1 << 20)))
            for broken in list(dict.fromkeys(told))[:20]:
                yield Finding.of_variant("offered", "skills", "declared", "log", broken, False)


def _toml(value: Any) -> str:
    """Inline TOML, whose strings, numbers and booleans are JSON's."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
