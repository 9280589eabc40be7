"""A team's own bot, made to look like Chat Completions so that it is retried and logged alike."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import httpx2

from abtrial.model.conversation import Http
from abtrial.model.endpoint import Endpoint
from abtrial.model.variant import Setup
from abtrial.providers import sse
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
        """Send the request in the bot's form, and return its reply as Chat Completions would.

        Raises `httpx2.HTTPError` if the reply lacks what `http` says that it holds.
        """
        chat_body = json.loads(request.content)
        streamed = bool(chat_body.get("stream"))
        try:
            body = _fill(self.http.body, _placeholder_values(chat_body, request))
        except (LookupError, TypeError):
            return httpx2.Response(400, text="the request holds no messages")
        translated = httpx2.Request(
            "POST",
            self.url,
            headers=self._request_headers(streamed),
            content=json.dumps(body),
            extensions=request.extensions,
        )
        reply = send(translated)
        if not reply.is_success:
            return reply
        content_type = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
        if content_type in STREAM_TYPES or (streamed and content_type == "text/plain"):
            stream = BotStream(self.http, reply, content_type)
            return httpx2.Response(200, headers={"content-type": sse.CONTENT_TYPE}, stream=stream)
        return httpx2.Response(200, json=whole_reply(self.http, reply))

    def _request_headers(self, streamed: bool) -> dict[str, str]:
        headers = {"content-type": "application/json", "accept": "application/json"}
        if streamed:
            headers["accept"] = ", ".join([*STREAM_TYPES, "application/json"])
        if self.key and self.http.key_header:
            headers[self.http.key_header] = self.key
        elif self.key:
            headers["authorization"] = f"Bearer {self.key}"
        return headers | dict(self.headers)


def _placeholder_values(chat_body: Json, request: httpx2.Request) -> dict[str, Any]:
    messages = chat_body["messages"]
    return {
        "message": messages[-1]["content"],
        "messages": [message for message in messages if message["role"] != "system"],
        "system_prompt": messages[0]["content"] if messages[0]["role"] == "system" else "",
        "model": chat_body["model"],
        "session": request.headers.get("session-id", ""),
    }


def _fill(template: Any, values: dict[str, Any]) -> Any:
    """Fill in the placeholders. `${messages}` stays a list where it is the whole text."""
    if isinstance(template, dict):
        return {key: _fill(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_fill(item, values) for item in template]
    if template == "${messages}":
        return values["messages"]
    if not isinstance(template, str):
        return template
    texts = values | {"messages": json.dumps(values["messages"], ensure_ascii=False)}
    return re.sub(r"\$\{(\w+)\}", lambda match: texts[match[1]], template)
