"""OpenAI's Responses and Chat Completions APIs, and the servers that copy them."""

import json
import time
import uuid
from urllib.parse import urlsplit

import httpx2

from abtrial.model.endpoint import first_party_id
from abtrial.model.run import Stop
from abtrial.model.script import Move
from abtrial.model.transcript import Usage
from abtrial.providers.messages import chat_reply
from abtrial.providers.provider import (
    ANSWER_TIMEOUT_S,
    ANSWER_TOOL,
    ANSWER_TOOL_USE,
    DUMMY_KEY,
    GATEWAY_URL,
    Answer,
    Json,
    Meter,
    Part,
    Provider,
    Question,
    Send,
    answer_of,
    body_of,
    documents,
    refused,
    token_count,
    with_body,
)
from abtrial.transcript.source import mapping

CHAT_ROUTE = "/v1/chat/completions"
_STOPS: dict[str, Stop] = {
    "stop": "complete",
    "content_filter": "filtered",
    "length": "cut_short",
    "max_output_tokens": "cut_short",
}
_TIER_FACTORS = {"flex": 0.5, "priority": 2, "fast": 2, "ultrafast": 6}
"""Multiples of the standard price."""
_PRIORITY_FACTORS = {"gpt-5.5": 2.5, "gpt-5-mini": 1.8, "gpt-4.1": 1.75}
"""For the models whose priority price is not double."""


def _tier_factor(tier: str, model: str) -> float:
    usual = _TIER_FACTORS.get(tier, 1)
    if tier in ("priority", "fast"):
        return _PRIORITY_FACTORS.get(first_party_id(model), usual)
    return usual


def omits_usage(route: str, body: Json) -> bool:
    """Return whether the request is for a stream that will report no token counts."""
    options = mapping(body.get("stream_options"))
    return route == CHAT_ROUTE and bool(body.get("stream")) and not options.get("include_usage")


class OpenAIMeter(Meter):
    def __init__(self, route: str = "") -> None:
        super().__init__(route)
        self._search_ids: set[str] = set()

    def take(self, event: Json) -> None:
        kind, reply = event.get("type"), event.get("response") or event
        calls = [item["call_id"] for item in reply.get("output") or [] if "call_id" in item]
        for choice in event.get("choices") or []:
            said = choice.get("message") or choice.get("delta") or {}
            calls += [call["id"] for call in said.get("tool_calls") or [] if call.get("id")]
            self.complete |= bool(choice.get("finish_reason") or choice.get("message"))
            self._stopped(choice.get("finish_reason"), bool(said.get("refusal")))
            if choice.get("finish_reason") == "error":
                self.note({"error": choice.get("error") or event.get("error") or "error"}, ())
        blocks = [
            block for item in reply.get("output") or [] for block in item.get("content") or []
        ]
        refusal = any(isinstance(b, dict) and b.get("type") == "refusal" for b in blocks)
        self._stopped((reply.get("incomplete_details") or {}).get("reason"), refusal)
        self.note(reply, calls)
        self.note({"usage": (event.get("x_groq") or {}).get("usage")}, ())  # in Groq's streams
        self._note_charges(
            reply, event.get("item") if kind == "response.output_item.done" else None
        )
        if kind == "response.failed":
            self.error = self.error or "the reply broke off"
        self.complete |= kind in ("response.completed", "response.incomplete")
        self.complete |= "output" in event and not self.route.endswith("completions")

    def _note_charges(self, reply: Json, done: Json | None) -> None:
        """Read the service tier and the web searches. Opening a page is free."""
        if tier := reply.get("service_tier"):
            self.surcharge = _tier_factor(str(tier), self.model)
        for item in [done] if done else reply.get("output") or []:
            action = (item.get("action") or {}) if item.get("type") == "web_search_call" else None
            if action is not None and action.get("type", "search") == "search":
                self._search_ids.add(str(item.get("id") or len(self._search_ids)))
        self.searches = len(self._search_ids)

    def _stopped(self, reason: object, refusal: bool) -> None:
        if refusal or self.stop == "refused":
            self.stop = "refused"
        else:
            self.stop = _STOPS.get(str(reason), self.stop)

    def parts(self) -> list[Part]:
        """Cached tokens are within the input. Some servers show thinking only in the total."""
        chat = "prompt_tokens" in self.counts
        given, made = ("prompt", "completion") if chat else ("input", "output")
        read = token_count(self.counts, f"{given}_tokens_details", "cached_tokens")
        written = token_count(self.counts, f"{given}_tokens_details", "cache_write_tokens")
        prompt = token_count(self.counts, f"{given}_tokens")
        if written:  # OpenRouter also reports Gemini's new cache as read
            read = min(read, max(prompt - written, 0))
        apart = token_count(self.counts, "cache_read_input_tokens") + token_count(
            self.counts, "cache_creation_input_tokens"
        )
        rest = token_count(self.counts, "total_tokens") - prompt - apart
        usage = Usage(
            input_tokens=max(prompt - read - written, 0),
            output_tokens=max(token_count(self.counts, f"{made}_tokens"), rest),
            cache_read_tokens=read or token_count(self.counts, "cache_read_input_tokens"),
            cache_write_tokens=written or token_count(self.counts, "cache_creation_input_tokens"),
        )
        return [Part("", usage)]


class OpenAI(Provider):
    api = "openai"
    routes = ("/v1/responses", "/v1/responses/compact", CHAT_ROUTE)
    meter = OpenAIMeter
    default_url = "https://api.openai.com"
    url_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)

    def address(self, route: str) -> str:
        """By convention, a base URL that has a path holds the version."""
        return self.url + (route.removeprefix("/v1") if urlsplit(self.url).path else route)

    def forward(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Ask for a stream's token counts, unless the server will not take the request then."""
        body = body_of(request.content)
        if omits_usage(request.url.path, body):
            body["stream_options"] = mapping(body.get("stream_options")) | {"include_usage": True}
            reply = super().forward(with_body(request, CHAT_ROUTE, body), send)
            if reply.status_code not in (400, 422):
                return reply
            reply.close()
        return super().forward(request, send)

    @classmethod
    def client_env(cls, gateway_url: str, model: str | None) -> dict[str, str]:
        env = {"OPENAI_BASE_URL": f"{gateway_url}/v1", "OPENAI_API_KEY": DUMMY_KEY}
        return env | ({"OPENAI_MODEL": model} if model else {})

    @classmethod
    def request(cls, question: Question, http: httpx2.Client) -> Answer:
        messages = [{"role": "system", "content": question.system}, *question.messages]
        body: Json = {"model": question.model, "messages": messages}
        if question.max_tokens:
            body["max_completion_tokens"] = question.max_tokens
        if question.by_tool:
            function = {
                "name": ANSWER_TOOL,
                "description": ANSWER_TOOL_USE,
                "parameters": question.schema,
            }
            body["tools"] = [{"type": "function", "function": function}]
            body["tool_choice"] = "required"
        elif question.schema:
            schema = {"name": "scores", "strict": True, "schema": question.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if question.effort:
            body["reasoning_effort"] = question.effort
        if question.stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        response = http.post(
            GATEWAY_URL + CHAT_ROUTE,
            json=body | question.settings,
            headers=cls.client_headers(),
            timeout=ANSWER_TIMEOUT_S,
        )
        if response.status_code != 200:
            raise refused(response)
        events, stop, refusal = documents(response), "", False
        for event in events:
            for choice in (event.get("choices") or [])[:1]:
                said = choice.get("message") or choice.get("delta") or {}
                refusal |= bool(said.get("refusal"))
                stop = choice.get("finish_reason") or stop
        stop = "refused" if refusal else _STOPS.get(stop, stop)
        return answer_of(chat_reply(events), stop, question)

    @classmethod
    def scripted(cls, route: str, head: Json, move: Move, usage: Usage) -> tuple[Json, list[Json]]:
        write = _chat if route.endswith("completions") else _responses
        return write(head, move, f"toolu_{uuid.uuid4().hex}", usage)


def _responses(head: Json, move: Move, call: str, usage: Usage) -> tuple[Json, list[Json]]:
    items: list[Json] = []
    if move.say or not move.tool:
        content = [{"type": "output_text", "text": move.say, "annotations": []}]
        items.append({"type": "message", "id": head["id"], "role": "assistant", "content": content})
    if move.tool:
        use = {"call_id": call, "name": move.tool, "arguments": json.dumps(move.input)}
        items.append({"type": "function_call", "id": f"fc_{call}", **use})
    items = [item | {"status": "completed"} for item in items]
    counts = usage.model_dump(include={"input_tokens", "output_tokens"})
    details = {
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    # Some clients refuse a reply that lacks a field which the API always has.
    head = head | {"object": "response", "created_at": int(time.time()), "output": []}
    head |= {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    response = {
        **head,
        "status": "completed",
        "output": items,
        "usage": counts | details | {"total_tokens": sum(counts.values())},
    }
    return response, [
        {"type": "response.created", "response": head},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": response},
    ]


def _chat(head: Json, move: Move, call: str, usage: Usage) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": move.say}
    if move.tool:
        function = {"name": move.tool, "arguments": json.dumps(move.input)}
        message["tool_calls"] = [{"index": 0, "id": call, "type": "function", "function": function}]
    choice = {"index": 0, "finish_reason": "tool_calls" if move.tool else "stop"}
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    counts["total_tokens"] = sum(counts.values())
    reply = {**head, "created": int(time.time()), "usage": counts}
    whole = {**reply, "object": "chat.completion", "choices": [{**choice, "message": message}]}
    chunk = {**reply, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
    return whole, [chunk]
