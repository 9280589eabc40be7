"""`agent: chat`: answers one user turn with a model and its tools, through the gateway.

The argument is a folder that holds `setup.json`, and the history between turns. Stdin is
`{"say": TEXT, "heard": TEXT OR NULL}`, and stdout the events that `agents/chat.py` reads.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

MAX_RESULT_BYTES = 100_000
NESTED_IN_RESPONSES = {
    "reasoning_effort": ("reasoning", "effort"),
    "response_format": ("text", "format"),
    "verbosity": ("text", "verbosity"),
}


class Refused(Exception):
    """The gateway or the endpoint answered with an error."""


class BrokeOff(Exception):
    """A stream ended before its reply did."""


def emit(kind: str, **fields: Any) -> None:
    print(json.dumps({"type": f"chat.{kind}", **fields}), flush=True)


class Model:
    """A conversation in one protocol. Replies go back as they came, with any signed thinking."""

    route = ""

    def __init__(self, setup: dict[str, Any], history: list[dict[str, Any]]) -> None:
        self.setup = setup
        self.history = history

    def fields(self) -> dict[str, Any]:
        """Return the next request, less the variant's settings."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        return dict(self.setup["settings"])

    def body(self) -> dict[str, Any]:
        """Return the next request."""
        fields = {key: value for key, value in self.fields().items() if value}
        fixed = {"model": self.setup["model"], "stream": self.setup["stream"]}
        return {**fields, **self.settings(), **fixed}

    def post(self) -> Any:
        setup = self.setup
        headers = {"content-type": "application/json", **setup["headers"]}
        gateway = HTTPConnection(setup["gateway"])
        gateway.request("POST", self.route, json.dumps(self.body()), headers)
        response = gateway.getresponse()
        if response.status == 200 and "event-stream" in response.getheader("content-type", ""):
            return self.join(read_events(response))
        content = response.read()
        if response.status != 200:
            raise Refused(f"HTTP {response.status} {content[:400].decode(errors='replace')}")
        return json.loads(content)

    def join(self, events: Iterator[Any]) -> Any:
        """Return a stream as the reply that would have come whole, and emit its text on the way."""
        raise NotImplementedError

    def ask(self) -> dict[str, Any]:
        """Get the next reply: `id`, `model`, `text`, `calls`, and whether it was `cut` short."""
        raise NotImplementedError

    def add_results(self, results: list[tuple[str, str, bool]]) -> None:
        """Add each call's id, result and success to the history."""
        raise NotImplementedError

    def cut_last_reply(self, heard: str) -> None:
        """Leave of the last reply only what the user heard before interrupting."""
        self.history[-1]["content"] = heard


class Anthropic(Model):
    route = "/v1/messages"

    def join(self, events: Iterator[Any]) -> Any:
        reply: dict[str, Any] = {}
        blocks: dict[int, dict[str, Any]] = {}
        for event in events:
            kind = event["type"]
            delta = event.get("delta") or {}
            if kind == "message_start":
                reply = event["message"]
            elif kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            elif kind == "content_block_delta":
                block = blocks[event["index"]]
                for key in {"text", "thinking", "signature", "partial_json"}.intersection(delta):
                    block[key] = (block.get(key) or "") + delta[key]
                if delta.get("text"):
                    emit("text", text=delta["text"])
            elif kind == "message_delta":
                reply.update(delta)
            elif kind == "message_stop":
                for block in blocks.values():
                    with suppress(KeyError, ValueError):  # There is no input, or it was cut short.
                        block["input"] = json.loads(block.pop("partial_json"))
                return {**reply, "content": list(blocks.values())}
        raise BrokeOff

    def fields(self) -> dict[str, Any]:
        tools = [
            {"name": name, "description": tool["description"], "input_schema": tool["parameters"]}
            for name, tool in self.setup["tools"].items()
        ]
        system = self.setup["system_prompt"]
        return {"system": system, "messages": self.history, "tools": tools, "max_tokens": 4096}

    def ask(self) -> dict[str, Any]:
        reply = self.post()
        text = ""
        calls = []
        for block in reply["content"]:
            if block["type"] == "text":
                text += block["text"]
            elif block["type"] == "tool_use":
                calls.append((block["id"], block["name"], block["input"]))
        if text.strip() or calls:  # The API takes no empty message back.
            self.history.append({"role": "assistant", "content": reply["content"]})
        return {**reply, "text": text, "calls": calls, "cut": reply["stop_reason"] == "max_tokens"}

    def add_results(self, results: list[tuple[str, str, bool]]) -> None:
        blocks = [
            {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": not ok}
            for call_id, text, ok in results
        ]
        self.history.append({"role": "user", "content": blocks})


class OpenAI(Model):
    route = "/v1/chat/completions"

    def join(self, events: Iterator[Any]) -> Any:
        reply: dict[str, Any] = {}
        texts: list[str] = []
        calls: list[dict[str, Any]] = []
        finish_reason = None
        for event in events:
            if event.get("error"):
                raise BrokeOff
            reply.update({key: event[key] for key in ("id", "model", "bot_calls") if key in event})
            if not event.get("choices"):
                continue
            choice = event["choices"][0]
            finish_reason = choice.get("finish_reason") or finish_reason
            delta = choice.get("delta") or {}
            text = delta.get("content") or delta.get("refusal")
            if text:
                texts.append(text)
                emit("text", text=text)
            for piece in delta.get("tool_calls") or []:
                add_call_piece(calls, piece)
        if not finish_reason:
            raise BrokeOff
        for call in calls:
            del call["index"]
        message = {"content": "".join(texts), "tool_calls": calls}
        return {**reply, "choices": [{"message": message, "finish_reason": finish_reason}]}

    def fields(self) -> dict[str, Any]:
        messages = list(self.history)
        if self.setup["system_prompt"]:
            messages.insert(0, {"role": "system", "content": self.setup["system_prompt"]})
        tools = []
        for name, tool in self.setup["tools"].items():
            described = {"description": tool["description"], "parameters": tool["parameters"]}
            tools.append({"type": "function", "function": {"name": name, **described}})
        fields: dict[str, Any] = {"messages": messages, "tools": tools}
        if self.setup["stream"]:
            fields["stream_options"] = {"include_usage": True}
        return fields

    def ask(self) -> dict[str, Any]:
        reply = self.post()
        choice = reply["choices"][0]
        message = choice["message"]
        text = message.get("content") or message.get("refusal") or ""
        if not isinstance(text, str):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        tool_calls = message.get("tool_calls") or []
        calls = []
        for number, call in enumerate(tool_calls):
            if not call.get("id"):  # Some servers give none.
                call["id"] = f"call_{len(self.history)}_{number}"
            calls.append((call["id"], call["function"]["name"], call["function"].get("arguments")))
        entry: dict[str, Any] = {"role": "assistant", "content": text}
        if tool_calls:
            entry["tool_calls"] = tool_calls
        self.history.append(entry)
        cut = choice.get("finish_reason") == "length"
        return {**reply, "text": text, "calls": calls, "cut": cut}

    def add_results(self, results: list[tuple[str, str, bool]]) -> None:
        for call_id, text, _ in results:
            self.history.append({"role": "tool", "tool_call_id": call_id, "content": text})


class Responses(Model):
    """For OpenAI's reasoning models, which take no tools in Chat Completions."""

    route = "/v1/responses"

    def join(self, events: Iterator[Any]) -> Any:
        for event in events:
            if event.get("type") == "response.output_text.delta":
                emit("text", text=event["delta"])
            elif event.get("type") in ("response.completed", "response.incomplete"):
                return event["response"]
        raise BrokeOff

    def fields(self) -> dict[str, Any]:
        tools = []
        for name, tool in self.setup["tools"].items():
            described = {"description": tool["description"], "parameters": tool["parameters"]}
            tools.append({"type": "function", "name": name, "strict": False, **described})
        return {
            "instructions": self.setup["system_prompt"],
            "input": self.history,
            "tools": tools,
            "include": ["reasoning.encrypted_content"],
        }

    def settings(self) -> dict[str, Any]:
        """Return the settings, with those of Chat Completions renamed for this API."""
        settings: dict[str, Any] = {"store": False, **super().settings()}
        for key in ("max_tokens", "max_completion_tokens"):
            if key in settings:
                settings["max_output_tokens"] = settings.pop(key)
        if isinstance(settings.get("tool_choice"), dict):
            settings["tool_choice"] = flattened(settings["tool_choice"], "function")
        if "response_format" in settings:
            settings["response_format"] = flattened(settings["response_format"], "json_schema")
        for key, (group, name) in NESTED_IN_RESPONSES.items():
            if key in settings:
                settings[group] = {**settings.get(group, {}), name: settings.pop(key)}
        return settings

    def ask(self) -> dict[str, Any]:
        reply = self.post()
        text = ""
        calls = []
        for item in reply["output"]:
            if item["type"] == "function_call":
                calls.append((item["call_id"], item["name"], item.get("arguments")))
            elif item["type"] == "message":
                for part in item["content"]:
                    text += part.get("text") or part.get("refusal") or ""
        if text or calls:  # The API takes no reasoning back without what followed it.
            self.history += reply["output"]
        cut = (reply.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
        return {**reply, "text": text, "calls": calls, "cut": cut}

    def add_results(self, results: list[tuple[str, str, bool]]) -> None:
        for call, text, _ in results:
            self.history.append({"type": "function_call_output", "call_id": call, "output": text})

    def cut_last_reply(self, heard: str) -> None:
        self.history[-1]["content"] = [{"type": "output_text", "text": heard, "annotations": []}]


def flattened(setting: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the setting with the fields under `key` moved up a level."""
    rest = {name: value for name, value in setting.items() if name != key}
    return {**rest, **setting.get(key, {})}


def model_for(setup: dict[str, Any], history: list[dict[str, Any]]) -> Model:
    """Return the conversation in the protocol that the set-up's model takes its tools in."""
    if setup["api"] == "anthropic":
        return Anthropic(setup, history)
    match = re.match(r"gpt-(\d)(?:\.(\d+))?(?!\d)", setup["model"])
    if not (match and setup["tools"]) or "-chat" in setup["model"]:
        return OpenAI(setup, history)
    version = (int(match[1]), int(match[2] or 0))
    usual_effort = "medium" if version > (5, 4) else "none"
    reasons = setup["settings"].get("reasoning_effort", usual_effort) != "none"
    if version >= (5, 4) and reasons:
        return Responses(setup, history)
    return OpenAI(setup, history)


def read_events(stream: Iterable[bytes]) -> Iterator[Any]:
    """Yield the JSON of each server-sent event, given the stream in pieces that end with LF.

    Like the gateway's `JsonEventDecoder`, it ends an event whose one line is a whole object.
    """
    data_lines: list[bytes] = []
    for line in whole_lines(stream):
        field, _, value = line.partition(b":")
        if field == b"data":
            data_lines.append(value)
        if not line or (len(data_lines) == 1 and is_whole(data_lines[0])):
            data = b"\n".join(data_lines).strip()
            data_lines = []
            if data and data != b"[DONE]":
                yield json.loads(data)


def whole_lines(stream: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines without their ends. A last line that was cut off is dropped."""
    for number, piece in enumerate(stream):
        if number == 0 and piece.startswith(BOM_UTF8):
            piece = piece[len(BOM_UTF8) :]
        for line in piece.splitlines(keepends=True):
            if line.endswith((b"\n", b"\r")):
                yield line.rstrip(b"\r\n")


def is_whole(data: bytes) -> bool:
    try:
        return data.strip() == b"[DONE]" or isinstance(json.loads(data), dict)
    except ValueError:
        return False


def add_call_piece(calls: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Add a streamed piece of a tool call to the call that it continues, or begin a new one."""
    call = next((call for call in reversed(calls) if call["index"] == piece.get("index")), None)
    # Some servers give every call the index 0, so a new id also begins a new call.
    if call is None or piece.get("id") not in (None, "", call["id"]):
        call = {"index": piece.get("index"), "id": piece.get("id"), "type": "function"}
        call["function"] = {"name": "", "arguments": ""}
        calls.append(call)
    function = call["function"]
    addition = piece.get("function") or {}
    function["name"] = function["name"] or addition.get("name") or ""
    function["arguments"] += as_text(addition.get("arguments") or "")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def call_tool(tool: dict[str, Any] | None, tool_input: Any) -> tuple[str, bool]:
    """Return a call's result, and whether it succeeded. The model's mistakes are results too."""
    if tool is None:
        return "There is no such tool.", False
    arguments = tool_input or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            arguments = None
    if not isinstance(arguments, dict):
        return "The arguments are not a JSON object.", False
    for fixture in tool["fixtures"]:
        if all(as_text(arguments.get(key)) == value for key, value in fixture["when"].items()):
            return as_text(fixture["result"]), fixture["ok"]
    if not tool["command"]:
        return "There is no result for these arguments.", False
    return run_tool_command(tool["command"], arguments)


def run_tool_command(command: list[str], arguments: dict[str, Any]) -> tuple[str, bool]:
    # The output goes to files, since a process that is left running would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        stdin = json.dumps(arguments).encode()
        try:
            code = subprocess.run(command, input=stdin, stdout=out, stderr=err).returncode
        except OSError as error:
            return f"The tool could not be started: {error}", False
        out.seek(0)
        output = out.read(MAX_RESULT_BYTES + 1)
        if code:
            err.seek(0)
            output += err.read(MAX_RESULT_BYTES)
    text = output[:MAX_RESULT_BYTES].decode(errors="replace").rstrip()
    if len(output) > MAX_RESULT_BYTES:
        text += "\n[The rest is left out.]"
    if code and not text:
        text = f"Exit status {code}."
    return text, code == 0


def run_turn(model: Model) -> tuple[str, str]:
    """Ask the model until it calls no tool. Return the turn's ending, and the reason for it."""
    setup = model.setup
    for _ in range(setup["max_turns"]):
        try:
            reply = model.ask()
        except Refused as error:
            return "agent_error", f"the endpoint refused the request: {error}"
        except (BrokeOff, HTTPException, OSError):
            return "infra_error", "the reply broke off"
        except (LookupError, TypeError, ValueError, AttributeError):
            return "infra_error", f"the endpoint's reply is not of the {setup['api']} protocol"
        reported = {key: reply.get(key) for key in ("id", "model", "text", "cut", "bot_calls")}
        emit("reply", **reported)
        if not reply["calls"]:
            return "completed", ""
        results = []
        for call_id, name, tool_input in reply["calls"]:
            emit("call", id=call_id, name=name, input=tool_input)
            text, ok = call_tool(setup["tools"].get(str(name)), tool_input)
            emit("result", text=text, ok=ok)
            results.append((call_id, text, ok))
        model.add_results(results)
    return "max_turns", f"it was still calling tools after {setup['max_turns']} replies"


def main() -> None:
    folder = Path(sys.argv[1])
    turn = json.loads(sys.stdin.buffer.read())
    setup = json.loads((folder / "setup.json").read_bytes())
    history_file = folder / "history.json"
    history = []
    if history_file.exists():
        history = json.loads(history_file.read_bytes())
    emit("started", session_id=setup["session_id"], tools=list(setup["tools"]))
    model = model_for(setup, history)
    if turn["heard"] is not None and history[-1].get("role") == "assistant":
        model.cut_last_reply(turn["heard"] or "...")  # The APIs take no empty message.
    history.append({"role": "user", "content": turn["say"]})
    ending, reason = run_turn(model)
    history_file.write_text(json.dumps(history))
    emit("ended", ending=ending, reason=reason)


if __name__ == "__main__":
    main()
