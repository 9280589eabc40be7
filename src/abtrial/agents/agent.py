"""What abtrial needs to know about a kind of agent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from abtrial.agents.plugins import Files
from abtrial.model.endpoint import Api
from abtrial.model.evidence import Evidence
from abtrial.model.experiment import DeclaredHook, Plugin, Setup, Variant
from abtrial.model.results import Checked, Finding
from abtrial.model.script import Move
from abtrial.model.transcript import Transcript
from abtrial.providers.provider import provider_of
from abtrial.registry import Registry
from abtrial.sandbox.layout import Program
from abtrial.sandbox.session import SandboxPaths
from abtrial.transcript.format import Format

OPTIONS = frozenset(
    {"agent_version", "system_prompt", "settings", "mcp", "plugins"}
    | {"tools", "max_turns", "command", "transcript", "http", "stream"}
)
"""The keys of a variant that only some agents take."""

Fault = tuple[str, str]
"""A key of the variant, and why it cannot take effect."""


@dataclass(frozen=True)
class Agent:
    """A program that is started once per user turn. There is an instance for each attempt."""

    variant: Variant
    place: SandboxPaths
    gateway_url: str
    session_id: str
    rehearsal: bool
    subscription: bool

    options: ClassVar[frozenset[str]] = frozenset()
    """Those of `OPTIONS` that it honours. A variant that sets another is refused."""
    formats: ClassVar[Mapping[str, Format]] = {}
    """Its transcripts' formats by name. The first is that of its stdout."""
    api: ClassVar[Api | None] = None
    """The protocol that it speaks, if only one."""
    route: ClassVar[str] = ""
    """The route that it needs, if not that of a plain chat."""
    default_model: ClassVar[str | None] = None
    program: ClassVar[Program | None] = None
    """The wheel that holds its executable, which trials find in `place.program`."""
    takes_subscription: ClassVar[bool] = False
    conversational: ClassVar[bool] = False
    """People talk to it, so turns and their latency are among its checks."""
    may_fail_silently: ClassVar[bool] = False
    """Exiting with an error and no output is an outcome, and no sign of a broken set-up."""
    project_folder: ClassVar[str] = ""
    """Where a project keeps its settings. Given under `plugins`, it is laid over the workspace."""
    instruction_file: ClassVar[str] = ""
    """What it reads in the workspace at its start. A Markdown file under `plugins` becomes that."""
    record_folder: ClassVar[str] = ""
    """Where in its home it keeps its own record of the session."""

    # While the experiment is read.

    @classmethod
    def fault(cls, setup: Setup, plugins: Sequence[Plugin]) -> Fault | None:
        return None

    @classmethod
    def declared(
        cls, setup: Setup, layers: Sequence[Files], file: str
    ) -> tuple[list[str], list[DeclaredHook] | None]:
        """The skills and hooks that it will find in workspace, overlay and settings.

        The hooks are `None` for an agent that runs none, not even a plugin's.
        """
        return [], None

    @classmethod
    def instructions(cls, overlay: Files) -> dict[str, str]:
        """By file, a line that `start_checks` can look for in its requests."""
        return {}

    @classmethod
    def program_for(cls, variant: Variant) -> Program | None:
        if cls.program and variant.agent_version:
            return replace(cls.program, version=variant.agent_version)
        return cls.program

    @classmethod
    def rehearsal_moves(cls, variant: Variant) -> tuple[Move, ...]:
        """What the scripted model does when there is no script."""
        skills = [f"{plugin.name}:{skill}" for plugin in variant.plugins for skill in plugin.skills]
        loads = [Move(tool="Skill", input={"skill": name}) for name in (*skills, *variant.skills)]
        note = {"file_path": "${workspace}/REHEARSAL.md", "content": "Written in a rehearsal.\n"}
        listing = Move(tool="Bash", input={"command": "ls"})
        return (*loads[:1], listing, Move(tool="Write", input=note))

    # While a trial runs.

    @property
    def format(self) -> str:
        """The format of its stdout."""
        return next(iter(self.formats), "text")

    @property
    def rewinds(self) -> bool:
        """Whether its last reply can be cut back to what the user heard."""
        return False

    def files(self) -> dict[str, str]:
        """Text files to write before the first turn, by path."""
        return {}

    def argv(self, turn: int) -> list[str]:
        """The command for a user turn, counted from 1."""
        raise NotImplementedError

    def stdin(self, prompt: str, heard: str | None) -> str:
        """`heard` is the part of its last reply that came before an interruption."""
        return prompt

    def env(self) -> dict[str, str]:
        return provider_of(self.variant).client_env(self.gateway_url, self.variant.model)

    def record_suffix(self, name: str) -> str | None:
        """For a file in `record_folder` that is worth keeping, what follows `session` in its name.

        The agent chooses `name`, so match it against a fixed shape.
        """
        return None

    # Afterwards.

    @classmethod
    def start_checks(cls, variant: Variant, transcript: Transcript) -> Iterable[Checked]:
        """Whether the variant arrived, beyond what `Transcript.offered` lists."""
        return ()

    @classmethod
    def cross_checks(cls, evidence: Evidence) -> Iterable[Finding]:
        """The transcript against witnesses that only this agent has."""
        return ()


AGENTS = Registry(
    Agent,
    "abtrial.agents",
    {
        "claude-code": "abtrial.agents.claude_code.agent:ClaudeCode",
        "codex": "abtrial.agents.codex.agent:Codex",
        "command": "abtrial.agents.command:Command",
        "acp": "abtrial.agents.acp:Acp",
        "chat": "abtrial.agents.chat:Chat",
    },
)
