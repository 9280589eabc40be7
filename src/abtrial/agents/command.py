"""Any program that takes a prompt on stdin."""

from collections.abc import Sequence

from abtrial.agents.agent import Agent, Fault
from abtrial.agents.plugins import Files, project_skills
from abtrial.model.variant import Plugin, Setup
from abtrial.transcript.atif import is_atif, read_atif
from abtrial.transcript.format import Format, read_text
from abtrial.transcript.requests import is_request, read_requests

SKILLS_FOLDER = ".agents/skills"


class Command(Agent):
    options = frozenset({"command", "transcript"})
    formats = {
        "atif": Format(is_atif, read_atif),
        "gateway": Format(is_request, read_requests, from_gateway=True),
        "text": Format(lambda event: False, read_text),
    }
    may_fail_silently = True

    @classmethod
    def fault(cls, setup: Setup, plugins: Sequence[Plugin]) -> Fault | None:
        if not setup.command:
            return "agent", "agent `command` needs a program. Add `command: [PROGRAM, ARGUMENT]`."
        return None

    @classmethod
    def declared(cls, setup: Setup, layers: Sequence[Files], file: str) -> tuple[list[str], None]:
        if setup.transcript != "gateway":
            # Only the agent's requests can show that it offered a skill to the model.
            return [], None
        return project_skills(layers, SKILLS_FOLDER, need_description=False), None

    @property
    def format(self) -> str:
        return self.variant.transcript

    def argv(self, turn: int) -> list[str]:
        return list(self.variant.command)
