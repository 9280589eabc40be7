"""A stand-in for the vendors' APIs: it demands a key, plays moves, and fails on request."""

import json
import re
import time
from http.server import BaseHTTPRequestHandler

import httpx2

from abtrial.gateway.scripted import read_request, write_reply
from abtrial.model.script import Move
from abtrial.providers.anthropic import Anthropic
from abtrial.providers.openai import OpenAI
from abtrial.providers.provider import ANSWER_TOOL
from helpers.loopback import LoopbackServer

KEY = "sk-the-real-key-0123456789"


def drip(opening, beat):
    """A fault: these raw bytes, and then keep-alives for as long as anyone listens."""

    def answer(wire):
        wire.write(opening)
        for _ in range(400):
            wire.write(beat)
            time.sleep(0.05)

    return answer


class ModelServer(LoopbackServer):
    """`fault(number, body)` may give a status, (status, message[, headers]), a `drip`, "cut",
    "junk", "hang" or "refusal"."""

    def __init__(self):
        super().__init__(_Handler)
        self.environment = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
        }
        self.requests = []
        self.moves = [Move(tool="Bash", input={"command": "echo made > made.txt"})]
        self.fault = lambda number, body: None
        self.retry_after = "0.2"

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""

    def move(self, asked):
        if "format" in asked.body.get("output_config", {}) or ANSWER_TOOL in asked.tools:
            defined = json.dumps(asked.schema)
            best = "1" if '"1"' in defined else "5"
            answer = {"score": best, "rationale": "See step 1.", "steps": [1]}
            return asked.answering(dict.fromkeys(asked.schema["properties"], answer))
        moves = [move for move in map(asked.playable, self.moves) if move]
        return (moves[asked.replies :] or [asked.playable(Move(say="Done."))])[0]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.requests.append({"path": self.path, "headers": self.headers, "body": {}})
        self._send(200, b"a package")

    def do_POST(self):
        server, content = self.server, self.rfile.read(int(self.headers["content-length"]))
        request = httpx2.Request(
            "POST", server.url + self.path, headers=list(self.headers.items()), content=content
        )
        asked = read_request(request)
        server.requests.append({"path": self.path, "headers": self.headers, "body": asked.body})
        key = self.headers["x-api-key"] or self.headers.get("authorization", "")[7:]
        fault = server.fault(len(server.requests), asked.body) if key == KEY else 401
        if isinstance(fault, int | tuple):
            status, message, *headers = (
                fault if isinstance(fault, tuple) else (fault, f"No, {key}.")
            )
            error = json.dumps({"type": "error", "error": {"message": message}})
            if status == 200:
                return self._send(200, f"data: {error}\n\n".encode(), "text/event-stream")
            return self._send(status, error.encode(), **dict(*headers))
        if callable(fault):
            return fault(self.wfile)
        if fault == "hang":
            return time.sleep(30)
        request = httpx2.Request("POST", request.url, json=asked.body)  # a fault may change it
        reply = write_reply(
            Anthropic if "/messages" in self.path else OpenAI, request, server.move(asked)
        )
        body = {"junk": b"<html>", "cut": reply.content[: len(reply.content) // 2]}
        body["refusal"] = re.sub(rb'(?<="stop_reason":) ?"\w+"', b'"refusal"', reply.content)
        return self._send(200, body.get(fault, reply.content), reply.headers["content-type"])

    def _send(self, status, body, kind="application/json", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("content-type", kind)
        self.send_header("retry-after", self.server.retry_after)
        self.end_headers()
        self.wfile.write(body)
