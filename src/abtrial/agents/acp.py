"""Any agent that speaks the Agent Client Protocol.

Its transcript comes from its model requests, since the protocol's events leave out tools' names,
failures and tokens. Those events are the second witness.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from abtrial.agents.agent import Agent, Fault
from abtrial.agents.command import SKILLS_FOLDER, Command
from abtrial.agents.plugins import Files, project_skills
from abtrial.files.places import CONTAINERS
from abtrial.model.evidence import Evidence
from abtrial.model.experiment import Plugin, Setup, Variant
from abtrial.model.results import Checked, Finding
from abtrial.model.transcript import Transcript
from abtrial.transcript.draft import Draft
from abtrial.transcript.source import MAX_BYTES, TranscriptSource, decode, mapping, string

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "QWEN.md")
_WITNESS = "ACP events"
_UNREPORTED = ("finish", "think", "TodoWrite", "task_tracker")
"""Tools whose calls an agent may report as a message, a thought or a plan."""


class Acp(Agent):
    options = frozenset({"command", "mcp"})
    formats = {"gateway": Command.formats["gateway"]}

    @classmethod
    def fault(cls, setup: Setup, plugins: Sequence[Plugin]) -> Fault | None:
        if not setup.command:
            return "agent", "agent `acp` needs the program that speaks it. Add `command`."
        if not setup.model:
            return "agent", "agent `acp` needs a model. Add `model:` with a full id."
        return None

    @classmethod
    def declared(cls, setup: Setup, layers: Sequence[Files], file: str) -> tuple[list[str], None]:
        return project_skills(layers, SKILLS_FOLDER, need_description=True), None

    @classmethod
    def instructions(cls, overlay: Files) -> dict[str, str]:
        """The longest line stands for a file. One that imports a file is not sent as it is."""
        found = {}
        for name in INSTRUCTION_FILES:
            lines = [line for line in (overlay.text(name) or "").splitlines() if "@" not in line]
            if longest := max(map(str.strip, lines), key=len, default=""):
                found[name] = longest[:200]
        return found

    @property
    def _folder(self) -> str:
        return f"{self.place.home}/.config/agent"

    def files(self) -> dict[str, str]:
        servers = [_server(name, settings) for name, settings in self.variant.mcp.items()]
        setup = {"command": self.variant.command, "mcp": servers}
        return {
            f"{self._folder}/setup.json": json.dumps(setup),
            f"{self._folder}/acp.py": (CONTAINERS / "acp.py").read_text(encoding="utf-8"),
        }

    def argv(self, turn: int) -> list[str]:
        return [self.place.python, "-ISB", f"{self._folder}/acp.py", self._folder]

    @classmethod
    def start_checks(cls, variant: Variant, transcript: Transcript) -> Iterator[Checked]:
        sent = (transcript.offered and transcript.offered.sent) or ""
        for turn in (step.text for step in transcript.steps if step.kind == "user"):
            sent = sent.replace(turn, "")
        advice = "Check that the agent reads it, and that it trusts the workspace."
        if variant.instructions:  # an agent may read only one of them
            arrived = any(line in sent for line in variant.instructions.values())
            files = " or ".join(variant.instructions)
            yield _sent("instructions", arrived, f"{files} did not reach the model. {advice}")
        for skill in variant.skills:
            fault = f"{SKILLS_FOLDER}/{skill} was not offered to the model. {advice}"
            yield _sent(f"skill {skill}", skill in sent, fault)

    @classmethod
    def cross_checks(cls, evidence: Evidence) -> Iterator[Finding]:
        if not (evidence.attempt.whole and evidence.folder.output.is_file()):
            return
        with evidence.folder.output.open("rb") as file:
            events = Draft().events(TranscriptSource([(None, decode(file.read(MAX_BYTES)))]))
        updates = [mapping(mapping(event.get("params")).get("update")) for event in events]
        begun = [update for update in updates if update.get("sessionUpdate") == "tool_call"]
        told = len({string(update.get("toolCallId")) for update in begun})
        calls = evidence.transcript.calls
        own = [call for call in calls if not call.subagent]
        least = sum(call.tool not in _UNREPORTED and call.ok is not False for call in own)
        agree = least <= told <= len(calls)
        yield Finding.against(_WITNESS, "calls", f"{len(own)} calls", f"{told} calls", agree)


def _sent(subject: str, found: bool, fault: str) -> Checked:
    said = "sent" if found else "not sent"
    finding = Finding.of_variant("offered", subject, "declared", "requests", said, found)
    return Checked(finding, "" if found else fault)


def _server(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    def listed(key: str) -> list[dict[str, str]]:
        return [{"name": k, "value": v} for k, v in settings.get(key, {}).items()]

    if url := settings.get("url"):
        kind = settings.get("type", "http")
        if kind == "streamable-http":
            kind = "http"
        return {"name": name, "type": kind, "url": url, "headers": listed("headers")}
    arguments = settings.get("args", [])
    return {"name": name, "command": settings["command"], "args": arguments, "env": listed("env")}
