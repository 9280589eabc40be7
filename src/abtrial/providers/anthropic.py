"""Anthropic's Messages API."""

import json
import uuid
from typing import TYPE_CHECKING, Any, ClassVar

import httpx2

from abtrial.model.run import Stop
from abtrial.model.script import Move
from abtrial.model.transcript import Usage
from abtrial.providers.messages import messages_reply
from abtrial.providers.provider import (
    ANSWER_TIMEOUT_S,
    ANSWER_TOOL,
    ANSWER_TOOL_USE,
    DUMMY_KEY,
    GATEWAY_URL,
    Answer,
    Json,
    Meter,
    NoAnswer,
    Part,
    Provider,
    Question,
    answer_of,
    body_of,
    refused,
    token_count,
)

if TYPE_CHECKING:
    from anthropic.lib.streaming import MessageStream

SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"
MESSAGES_ROUTE, COUNT_ROUTE = "/v1/messages", "/v1/messages/count_tokens"
API_VERSION = "2023-06-01"
"""The one that agents use. The SDK's newer default refuses `temperature`, and older models on
Bedrock refuse that default."""
SCHEMA_FAILED = "schema_enforcement_failed"
"""The stop reason on which the request is to be sent again."""
_MOST_FOR_FAST_MODE = 6
"""Its price differs by model, and `genai-prices` does not list it."""
_STOPS: dict[str, Stop] = {
    "end_turn": "complete",
    "refusal": "refused",
    "max_tokens": "cut_short",
    "model_context_window_exceeded": "too_long",
}


class MessagesMeter(Meter):
    _provisional = False
    """Whether the only count of output is the one that a stream opened with."""

    @property
    def counts_output(self) -> bool:
        return super().counts_output and not self._provisional

    def take(self, event: Json) -> None:
        kind = event.get("type")
        blocks = [event.get("content_block") or {}, *(event.get("content") or [])]
        calls = [block["id"] for block in blocks if block.get("type") == "tool_use"]
        self.note(event["message"] if kind == "message_start" else event, calls)
        self.stop = _STOPS.get(_stop_reason(event), self.stop)
        self.searches = token_count(self.counts, "server_tool_use", "web_search_requests")
        self.surcharge = 1.1 if self.counts.get("inference_geo") == "us" else 1
        if self.counts.get("speed") == "fast":
            self.surcharge *= _MOST_FOR_FAST_MODE
            self.surcharge_known = False
        if kind == "message_start":
            self._provisional = True
        elif token_count(event, "usage", "output_tokens"):
            self._provisional = False
        whole = kind == "message" and isinstance(event.get("content"), list)
        counted = "input_tokens" in event and self.route != MESSAGES_ROUTE
        self.complete |= whole or counted or kind == "message_stop"

    def parts(self) -> list[Part]:
        """Compaction and an advisor are not in the totals. After a fallback, only rounds are."""
        listed = self.counts.get("iterations")
        rounds = [r for r in listed if isinstance(r, dict)] if isinstance(listed, list) else []
        if not any(r.get("type") == "fallback_message" for r in rounds):
            rounds = [self.counts, *(r for r in rounds if r.get("type") != "message")]
        return [_part(counts) for counts in rounds]


def _part(counts: Json) -> Part:
    usage = Usage(
        input_tokens=token_count(counts, "input_tokens"),
        output_tokens=token_count(counts, "output_tokens"),
        cache_read_tokens=token_count(counts, "cache_read_input_tokens"),
        cache_write_tokens=token_count(counts, "cache_creation_input_tokens"),
    )
    hour_writes = token_count(counts, "cache_creation", "ephemeral_1h_input_tokens")
    return Part(str(counts.get("model") or ""), usage, hour_writes)


def _stop_reason(event: Json) -> str:
    return str((event.get("delta") or event).get("stop_reason") or "")


class Anthropic(Provider):
    api = "anthropic"
    routes = (MESSAGES_ROUTE, COUNT_ROUTE)
    meter = MessagesMeter
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    subscription_variable: ClassVar[str | None] = SUBSCRIPTION

    def address(self, route: str) -> str:
        return self.url.removesuffix("/v1") + route

    def credentials(self, request: httpx2.Request) -> dict[str, str]:
        """An API key goes in the header that the client chose for its dummy."""
        token = self.key_env in ("ANTHROPIC_AUTH_TOKEN", SUBSCRIPTION)
        if self.renewable:  # it may be either, and Claude Code's `apiKeyHelper` sends both
            return {"x-api-key": self.key} | super().credentials(request)
        if "x-api-key" in request.headers and not token:
            return {"x-api-key": self.key}
        return super().credentials(request)

    @classmethod
    def client_env(cls, gateway_url: str, model: str | None) -> dict[str, str]:
        env = {"ANTHROPIC_BASE_URL": gateway_url, "ANTHROPIC_API_KEY": DUMMY_KEY}
        return env | ({"ANTHROPIC_MODEL": model} if model else {})

    @classmethod
    def client_headers(cls) -> dict[str, str]:
        return {"x-api-key": DUMMY_KEY, "anthropic-version": API_VERSION}

    @classmethod
    def request(cls, question: Question, http: httpx2.Client) -> Answer:
        import anthropic

        client = anthropic.Anthropic(
            api_key=DUMMY_KEY,
            base_url=GATEWAY_URL,
            default_headers={"anthropic-version": API_VERSION},
            http_client=http,
            max_retries=0,
            timeout=ANSWER_TIMEOUT_S,
        )
        parameters = _parameters(question)
        try:
            if question.stream:
                with client.messages.stream(**parameters) as stream:
                    message = _final_message(stream)
            else:
                message = client.messages.create(**parameters).to_dict(warnings=False)
        except anthropic.APIStatusError as error:
            raise refused(error.response) from None
        except anthropic.APIError as error:
            raise NoAnswer(f"no reply ({error.__cause__ or error})") from None
        stop = _stop_reason(message)
        return answer_of(messages_reply([message]), _STOPS.get(stop, stop), question)

    @classmethod
    def scripted(cls, route: str, head: Json, move: Move, usage: Usage) -> tuple[Json, list[Json]]:
        if route.endswith("count_tokens"):
            return {"input_tokens": usage.input_tokens}, []
        return _message(head, move, usage.model_dump(include={"input_tokens", "output_tokens"}))


def _parameters(question: Question) -> Json:
    parameters: Json = {
        "model": question.model,
        "max_tokens": question.max_tokens or 4096,
        "system": question.system,
        "messages": question.messages,
        "extra_body": question.settings,
    }
    output: Json = {}
    if question.by_tool:  # not forced, since a model that thinks refuses that
        parameters["tools"] = [
            {"name": ANSWER_TOOL, "description": ANSWER_TOOL_USE, "input_schema": question.schema}
        ]
        parameters["system"] += f"\n\nGive your answer by calling {ANSWER_TOOL}."
    elif question.schema:
        output["format"] = {"type": "json_schema", "schema": question.schema}
    if question.effort:
        output["effort"] = question.effort
    if output:
        parameters["output_config"] = output
    return parameters


def _final_message(stream: "MessageStream[Any]") -> Json:
    if "event-stream" in stream.response.headers.get("content-type", ""):
        return stream.get_final_message().to_dict(warnings=False)
    return body_of(stream.response.read())  # some proxies answer a stream in one piece


def _message(head: Json, move: Move, usage: Json) -> tuple[Json, list[Json]]:
    blocks: list[tuple[Json, Json, Json]] = []  # whole, as it starts, and the delta
    if move.say or not move.tool:
        text = move.say or "Done."
        blocks.append(
            ({"type": "text", "text": text}, {"text": ""}, {"type": "text_delta", "text": text})
        )
    if move.tool:
        use = {
            "type": "tool_use",
            "id": f"toolu_{uuid.uuid4().hex}",
            "name": move.tool,
            "input": move.input,
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(move.input)}
        blocks.append((use, {"input": {}}, delta))
    stop = {"stop_reason": "tool_use" if move.tool else "end_turn", "stop_sequence": None}
    message = {**head, "type": "message", "role": "assistant", "usage": usage, **stop}
    opening: Json = {
        **message,
        "content": [],
        "stop_reason": None,
        "usage": {**usage, "output_tokens": 1},
    }
    events: list[Json] = [{"type": "message_start", "message": opening}]
    for index, (block, empty, change) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": change},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return {**message, "content": [block for block, _, _ in blocks]}, events
