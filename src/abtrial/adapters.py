"""The public names for adding an agent, a provider or a sandbox."""

from abtrial.agents.agent import Agent
from abtrial.providers.anthropic import Anthropic
from abtrial.providers.openai import OpenAI
from abtrial.providers.provider import Provider
from abtrial.sandbox.docker.sandbox import DockerSandbox
from abtrial.sandbox.local import LocalSandbox
from abtrial.sandbox.session import Sandbox
from abtrial.transcript.draft import Draft
from abtrial.transcript.format import Format

__all__ = [
    "Agent",
    "Anthropic",
    "DockerSandbox",
    "Draft",
    "Format",
    "LocalSandbox",
    "OpenAI",
    "Provider",
    "Sandbox",
]
