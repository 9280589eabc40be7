"""Writing down what an agent and its model said, from the requests and replies that pass."""

import json
from collections import Counter
from pathlib import Path

from abtrial.gateway.call import Call
from abtrial.gateway.secrets import Redactor
from abtrial.model.transcript import Block
from abtrial.providers.messages import reply_blocks, request_blocks, tools_of
from abtrial.transcript.requests import EVENT
from abtrial.transcript.values import as_json, mapping, parse, string


class Recorder:
    """A line for each answered request. Each repeats the last, so a block is written only once."""

    def __init__(self, path: Path, redact: Redactor) -> None:
        self._path = path
        self._redact = redact
        self._numbers: dict[tuple[str, int], int] = {}
        """The number of each block written so far, by its JSON and its occurrence in a request."""
        self.written = 0

    def add(self, call: Call) -> None:
        """Append the line of an answered call. Only one thread may call this at a time."""
        request = call.admitted.request
        meter = call.meter
        body = mapping(parse(request.content.decode(errors="replace")))
        tools = tools_of(body)
        blocks = []
        for name, tool in tools.items():
            blocks.append(Block(kind="system", name=name, text=as_json(tool)))
        blocks += request_blocks(body)
        first_new_number = len(self._numbers)
        new_blocks, spans = self._number_blocks(blocks)
        reply = reply_blocks(request.url.path, meter.kept or [])
        entry = {
            "type": EVENT,
            "id": string(meter.message_id),
            "model": string(meter.model or call.admitted.model),
            "stop": meter.stop,
            "tools": len(tools),
            "subagent": call.admitted.subagent,
            "first": first_new_number,
            "new": new_blocks,
            "request": spans,
            "reply": [block.model_dump(exclude_defaults=True) for block in reply],
        }
        line = self._redact(json.dumps(entry, ensure_ascii=False).encode())
        with self._path.open("ab") as file:
            self.written += file.write(line + b"\n")

    def _number_blocks(self, blocks: list[Block]) -> tuple[list[object], list[list[int]]]:
        """Return the blocks not seen before, and the numbers of all as [start, end) spans."""
        occurrences = Counter[str]()
        new_blocks = []
        spans: list[list[int]] = []
        for block in blocks:
            text = block.model_dump_json(exclude_defaults=True)
            occurrences[text] += 1  # A block that is said twice is two blocks.
            key = (text, occurrences[text])
            if key not in self._numbers:
                new_blocks.append(json.loads(text))
                self._numbers[key] = len(self._numbers)
            number = self._numbers[key]
            if spans and spans[-1][1] == number:
                spans[-1][1] += 1
            else:
                spans.append([number, number + 1])
        return new_blocks, spans
