"""A team's own bot, made to look like Chat Completions so that it is retried and logged alike."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import httpx2

from abtrial.model.conversation import Http
from abtrial.model.endpoint import Endpoint
from abtrial.model.experiment import Setup
from abtrial.providers.bot_reply import STREAM_TYPES, BotStream, whole_reply
from abtrial.providers.openai import OpenAI, OpenAIMeter
from abtrial.providers.provider import Json, Send


class BotMeter(OpenAIMeter):
    def take(self, event: Json) -> None:
        super().take(event)
        self.note({}, [call["id"] for call in event.get("bot_calls") or []])


@dataclass(frozen=True)
class Bot(OpenAI):
    http: Http = field(default_factory=Http)

    meter = BotMeter

    @classmethod
    def connect(
        cls, endpoint: Endpoint, subscription: bool = False, folder: Path | None = None
    ) -> Self:
        assert isinstance(endpoint, Setup) and endpoint.http and endpoint.base_url
        connected = super().connect(endpoint, folder=folder)
        return replace(connected, url=endpoint.base_url, http=endpoint.http)

    def forward(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Raises `httpx2.HTTPError` if the bot's reply lacks what `http` says that it holds."""
        http, key, asked = self.http, self.key, json.loads(request.content)
        try:
            body = _fill(http.body, _values(asked, request))
        except (LookupError, TypeError):
            return httpx2.Response(400, text="the request holds no messages")
        accepted = [*(STREAM_TYPES if asked.get("stream") else ()), "application/json"]
        headers = {"content-type": "application/json", "accept": ", ".join(accepted)}
        if key:
            headers |= (
                {http.key_header: key} if http.key_header else {"authorization": f"Bearer {key}"}
            )
        translated = httpx2.Request(
            "POST",
            self.url,
            headers=headers | dict(self.headers),
            content=json.dumps(body),
            extensions=request.extensions,
        )
        reply = send(translated)
        if not reply.is_success:
            return reply
        kind = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind in STREAM_TYPES or (asked.get("stream") and kind == "text/plain"):
            events = {"content-type": "text/event-stream"}
            return httpx2.Response(200, headers=events, stream=BotStream(http, reply, kind))
        return httpx2.Response(200, json=whole_reply(http, reply))


def _values(asked: Json, request: httpx2.Request) -> dict[str, Any]:
    messages = asked["messages"]
    return {
        "message": messages[-1]["content"],
        "messages": [message for message in messages if message["role"] != "system"],
        "system_prompt": messages[0]["content"] if messages[0]["role"] == "system" else "",
        "model": asked["model"],
        "session": request.headers.get("session-id", ""),
    }


def _fill(template: Any, values: dict[str, Any]) -> Any:
    """A placeholder that is the whole text keeps its value's type."""
    if isinstance(template, dict):
        return {key: _fill(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_fill(item, values) for item in template]
    if template == "${messages}":
        return values["messages"]
    if not isinstance(template, str):
        return template
    texts = values | {"messages": json.dumps(values["messages"], ensure_ascii=False)}
    return re.sub(r"\$\{(\w+)\}", lambda found: texts[found[1]], template)
