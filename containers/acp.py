"""One user turn with an agent that speaks the Agent Client Protocol. Python 3.8, no libraries.

Usage: acp.py FOLDER, with the prompt on stdin. FOLDER holds `setup.json`. The first turn starts the
agent, which outlives this program behind two named pipes, so that later turns meet the same
session. All that the agent sends is printed.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

PROTOCOL_VERSION = 1
MAX_TURNS_EXIT = 98
AUTH_REQUIRED = -32000
AUTH_TIMEOUT_S = 20
"""For one way to authenticate. A way that waits for a person never answers."""
FINISHED = ("end_turn", "max_tokens", "refusal")


class Failed(Exception):
    """Why the turn has no proper end."""


class NeedsAuthentication(Failed):
    """The agent will not go on until the client has called `authenticate`."""


def start_agent(folder: Path, command: list[str], reading: int) -> None:
    """Start the agent, holding both ends of both pipes so that neither breaks between turns."""
    with (folder / "in").open("r+b", 0) as stdin, (folder / "out").open("wb") as stdout:
        with (folder / "stderr").open("wb") as stderr:
            subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=[reading])


class Connection:
    def __init__(self, folder: Path, command: list[str]) -> None:
        self.state_file = folder / "state.json"
        begun = self.state_file.exists()
        self.state: dict[str, Any] = {"id": 0, "held": ""}
        if begun:
            self.state = json.loads(self.state_file.read_text())
        self.held = self.state["held"].encode("latin-1")
        if not begun:
            os.mkfifo(folder / "in")
            os.mkfifo(folder / "out")
        self.writing = os.open(folder / "in", os.O_RDWR)
        self.reading = os.open(folder / "out", os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(self.reading, True)
        if not begun:
            start_agent(folder, command, self.reading)

    def save(self) -> None:
        self.state_file.write_text(json.dumps({**self.state, "held": self.held.decode("latin-1")}))

    def send(self, **message: Any) -> None:
        data = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        while data:
            data = data[os.write(self.writing, data) :]

    def receive(self) -> dict[str, Any]:
        while True:
            while b"\n" not in self.held:
                chunk = os.read(self.reading, 1 << 20)
                if not chunk:
                    raise Failed("the agent exited")
                self.held += chunk
            line, self.held = self.held.split(b"\n", 1)
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.flush()
            try:
                message = json.loads(line)
            except ValueError:
                continue
            if isinstance(message, dict):
                return message

    def ask(self, method: str, **params: Any) -> dict[str, Any]:
        self.state["id"] += 1
        self.send(id=self.state["id"], method=method, params=params)
        while True:
            message = self.receive()
            if "method" in message and "id" in message:
                self.send(id=message["id"], **response_to(message))
            elif "method" not in message and message.get("id") == self.state["id"]:
                if message.get("error"):
                    raise exception_for(method, message["error"])
                return dict(message.get("result") or {})

    def ask_authenticated(self, method: str, **params: Any) -> dict[str, Any]:
        """Ask, and try the agent's ways to authenticate for as long as it demands that."""
        while True:
            try:
                return self.ask(method, **params)
            except NeedsAuthentication as error:
                if not self.authenticate():
                    raise Failed(
                        f"{error}. The agent offers no way to authenticate that works without a "
                        "person. Have its `command` give it the gateway's key."
                    ) from None

    def authenticate(self) -> bool:
        """Try the ways that are left until the agent accepts one, and return whether it did."""
        signal.signal(signal.SIGALRM, give_up)
        while self.state["auth_methods"]:
            signal.alarm(AUTH_TIMEOUT_S)
            try:
                self.ask("authenticate", methodId=self.state["auth_methods"].pop(0))
                return True
            except Failed:
                continue
            finally:
                signal.alarm(0)
        return False


def give_up(number: int, frame: object) -> None:
    raise Failed("the agent did not answer")


def exception_for(method: str, error: Any) -> Failed:
    reason = f"{method} failed: {json.dumps(error)[:300]}"
    if not isinstance(error, dict) or error.get("code") != AUTH_REQUIRED:
        return Failed(reason)
    # Agents also use this code for other errors, and a prompt must not be worked on twice.
    if method == "session/prompt" and "auth" not in str(error.get("message")).lower():
        return Failed(reason)
    return NeedsAuthentication(reason)


def auth_methods(initialized: dict[str, Any]) -> list[str]:
    """Return the ids of the agent's ways to authenticate, with those that take a key first."""
    with_key = []
    others = []
    for method in initialized.get("authMethods") or []:
        if method.get("type") == "terminal":  # the client would have to run it for a person
            continue
        if (
            method.get("type") == "env_var"
            or "key" in f"{method['id']} {method.get('name')}".lower()
        ):
            with_key.append(method["id"])
        else:
            others.append(method["id"])
    return with_key + others


def check_support(initialized: dict[str, Any], servers: list[dict[str, Any]]) -> None:
    """Fail unless the agent speaks our version and takes each server, or it would ignore one."""
    version = initialized.get("protocolVersion")
    if version != PROTOCOL_VERSION:
        raise Failed(
            f"the agent speaks version {version!r} of the protocol, and abtrial speaks version "
            f"{PROTOCOL_VERSION}. Use a release of the agent that does too."
        )
    transports = (initialized.get("agentCapabilities") or {}).get("mcpCapabilities") or {}
    for server in servers:
        if "type" in server and not transports.get(server["type"]):
            raise Failed(
                f"the agent takes no MCP server of the type {server['type']}, so it would not have "
                f"`{server['name']}`. Give that server a `command` in `mcp`, or use another agent."
            )


def response_to(request: dict[str, Any]) -> dict[str, Any]:
    """Permit everything. We offer the agent neither files nor a terminal: it has its own."""
    if request["method"] != "session/request_permission":
        return {"error": {"code": -32601, "message": "Method not found"}}
    for kind in ("allow_once", "allow_always"):
        for option in request["params"]["options"]:
            if option.get("kind") == kind:
                chosen = {"outcome": "selected", "optionId": option["optionId"]}
                return {"result": {"outcome": chosen}}
    return {"result": {"outcome": {"outcome": "cancelled"}}}


def run_turn(folder: Path, prompt: str) -> None:
    setup = json.loads((folder / "setup.json").read_text(encoding="utf-8"))
    agent = Connection(folder, setup["command"])
    if "session" not in agent.state:
        initialized = agent.ask(
            "initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities={}
        )
        check_support(initialized, setup["mcp"])
        agent.state["auth_methods"] = auth_methods(initialized)
        opened = agent.ask_authenticated(
            "session/new", cwd=str(Path.cwd()), mcpServers=setup["mcp"]
        )
        agent.state["session"] = opened["sessionId"]
    blocks = [{"type": "text", "text": prompt}]
    ended = agent.ask_authenticated(
        "session/prompt", sessionId=agent.state["session"], prompt=blocks
    )
    agent.save()
    if ended.get("stopReason") == "max_turn_requests":
        sys.exit(MAX_TURNS_EXIT)
    if ended.get("stopReason") not in FINISHED:
        raise Failed(f"the agent stopped for the reason {ended.get('stopReason')}")


def main() -> None:
    folder = Path(sys.argv[1])
    try:
        run_turn(folder, sys.stdin.buffer.read().decode(errors="replace"))
    except (Failed, OSError, LookupError, TypeError, ValueError, KeyboardInterrupt) as error:
        log = folder / "stderr"
        if log.exists():
            sys.stderr.buffer.write(log.read_bytes()[-20_000:])
        if isinstance(error, (Failed, OSError)):
            sys.exit(f"ACP: {error}")
        sys.exit(f"ACP: {error!r}")


if __name__ == "__main__":
    main()
