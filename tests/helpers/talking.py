"""Conversations in tests."""

import json
import re
import time
from http.server import BaseHTTPRequestHandler

from abtrial.model.results import StepRow
from helpers.loopback import LoopbackServer

CHAT = {"agent": "chat", "model": "claude-sonnet-5-6"}
APIS = ["anthropic", "openai"]


def spoken(done, kinds=("user", "assistant"), **equal):
    """The texts of these steps, without the random token."""
    steps = sorted(done.rows(StepRow, **equal), key=lambda step: step.step)
    return [without_token(step.text) for step in steps if step.kind in kinds]


def without_token(text):
    return re.sub(r"\n\n\[ref \w{12}\]$", "", text)


class Bot(LoopbackServer):
    """Any endpoint on loopback. `answer(body)` gives a status and bytes or JSON.

    `None` hangs, and a function writes the raw reply.
    """

    def __init__(self, answer):
        super().__init__(_Handler)
        self.answer, self.requests = answer, []

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append({"path": self.path, "headers": self.headers, "body": body})
        if not (answer := self.server.answer(body)):
            return time.sleep(5)
        if callable(answer):
            return answer(self.wfile)
        status, content = answer
        self.send_response(status)
        self.end_headers()
        return self.wfile.write(content if type(content) is bytes else json.dumps(content).encode())


def completion(text, **more):
    """A Chat Completions reply, with the one id that a careless server gives them all."""
    choice = {"message": {"role": "assistant", "content": text, **more}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return 200, {"id": "same", "choices": [choice], "usage": usage}
