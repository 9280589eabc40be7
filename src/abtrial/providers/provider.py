"""What the gateway, the judge and a simulated user need to know about a model API."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import httpx2

from abtrial.errors import InputError, RunStopped
from abtrial.model.endpoint import VARIABLE, Api, Endpoint
from abtrial.model.experiment import Setup
from abtrial.model.redaction import written_credentials
from abtrial.model.run import Stop
from abtrial.model.script import Move
from abtrial.model.transcript import Block, Usage, total
from abtrial.providers.credentials import Renewable, from_command
from abtrial.providers.messages import has_text
from abtrial.registry import Registry

Json = dict[str, Any]
Send = Callable[[httpx2.Request], httpx2.Response]

DUMMY_KEY = "abtrial-dummy-key"
"""What clients of the gateway send. The real key never leaves it."""
GATEWAY_URL = "http://gateway"
ANSWER_TIMEOUT_S = 900
ANSWER_TOOL, ANSWER_TOOL_USE = "give_answer", "Call this once, with your whole answer."
_NOT_PASSED_ON = ("host", "x-api-key", "content-length")
_NO_STRUCTURE = re.compile(
    r"^HTTP 4\d\d.*(output_config|output_format|response_format|json_schema|structured.output)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Question:
    """A request of our own: the judge's, or a simulated user's."""

    model: str
    system: str
    messages: Sequence[Mapping[str, str]]
    max_tokens: int | None = None
    schema: Json | None = None
    """The JSON Schema that the answer must follow."""
    effort: str | None = None
    settings: Json = field(default_factory=dict)
    """More fields for the request."""
    stream: bool = False
    """For a long answer, which an idle connection would not survive."""
    by_tool: bool = False
    """Ask for the answer as a call of `ANSWER_TOOL`, where a schema cannot be enforced."""


class Answer(NamedTuple):
    text: str
    stop: str
    """`complete`, `refused`, `filtered`, `cut_short`, `too_long`, or else the API's own word."""


class NoAnswer(Exception):
    """Why a request gave no usable answer, in words that follow "the judge failed:"."""


class Part(NamedTuple):
    """Tokens that are billed together."""

    model: str
    """Empty for the reply's own."""
    usage: Usage
    hour_writes: int = 0
    """Those of the cache writes that last an hour, and cost extra."""


class Meter:
    """Reads model, tokens and tool calls out of a reply as it passes, whole or as events."""

    def __init__(self, route: str = "") -> None:
        self.route = route
        self.model = self.message_id = ""
        self.error = ""
        """The API's error as JSON, or why the reply cannot be read."""
        self.stop: Stop | None = None
        self.call_ids: list[str] = []
        self.complete = False
        self.counts: Json = {}
        self.searches = 0
        """On the API's side."""
        self.surcharge = 1.0
        self.surcharge_known = True
        """If it is false, `surcharge` is the most that it may be."""
        self.events = self.output_bytes = 0
        """What has come so far, apart from keep-alives."""
        self.spoke = False
        """Whether text for the user has come."""
        self.kept: list[Json] | None = None
        """If it is a list, the events are added to it."""
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bool:
        """Whether the chunk brought an event, and not just a sign of life."""
        before, (ended, newline, rest) = self.events, chunk.rpartition(b"\n")
        if newline:
            for data in _data(bytes(self._held) + ended):
                if data == b"[DONE]":
                    self.complete = True
                else:
                    self.read(data)
            self._held.clear()
        self._held += rest
        return self.events > before

    def read(self, document: bytes) -> None:
        try:
            event = json.loads(document)
            if event and event.get("type") not in ("ping", "keepalive"):
                self.events += 1
                for key in ("delta", "choices", "content", "output"):
                    self.output_bytes += len(str(event.get(key) or ""))
                self.take(event)
                self.spoke = self.spoke or has_text(self.route, event)
                if self.kept is not None:
                    self.kept.append(event)
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            self.error = self.error or "the reply is malformed"

    def take(self, event: Json) -> None:
        """Read one event, or the whole reply."""
        raise NotImplementedError

    def parts(self) -> list[Part]:
        raise NotImplementedError

    @property
    def usage(self) -> Usage:
        return total(part.usage for part in self.parts())

    @property
    def counts_output(self) -> bool:
        """Whether the reply has said how many tokens it generated."""
        return self.usage.output_tokens > 0

    @property
    def lacks_counts(self) -> bool:
        """Whether the reply left out tokens that it must have used. Some say 0 for none given."""
        usage = self.usage
        if self.spoke or self.call_ids:
            prompt = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
            return not (prompt and self.counts_output)
        unbilled = bool(self.counts) and self.stop == "refused"
        return usage == Usage() and not unbilled

    def note(self, reply: Json, call_ids: Sequence[object]) -> None:
        """Keep what the APIs write alike."""
        if reply.get("type") == "error" or reply.get("error"):
            self.error = self.error or json.dumps(reply.get("error") or reply, ensure_ascii=False)
        self.model = self.model or str(reply.get("model") or "")
        self.message_id = self.message_id or str(reply.get("id") or "")
        self.counts |= {k: v for k, v in (reply.get("usage") or {}).items() if v is not None}
        self.call_ids += [str(id_) for id_ in call_ids if id_ not in self.call_ids]


def _data(stream: bytes) -> Iterator[bytes]:
    lines = (line[5:].strip() for line in stream.split(b"\n") if line.startswith(b"data:"))
    return filter(None, lines)


def documents(response: httpx2.Response) -> list[Json]:
    """A reply's events, or the reply itself if it came whole."""
    if "event-stream" not in response.headers.get("content-type", ""):
        return [json.loads(response.read())]
    return [json.loads(data) for data in _data(response.read()) if data != b"[DONE]"]


def token_count(counts: Any, *path: str) -> int:
    """A figure of a reply's usage."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return max(counts, 0) if isinstance(counts, int) else 0


@dataclass(frozen=True)
class Provider:
    """One endpoint with its credential. Subclass the one whose protocol yours speaks."""

    url: str
    key_env: str = ""
    """The variable that the key is taken from; empty for an endpoint that takes none."""
    key: str = field(default="", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """The experiment's own, with their variables filled in."""
    header_secrets: tuple[str, ...] = field(default=(), repr=False)
    """The values of those variables, and any key written in a header or the query."""
    query: str = ""
    """That of the base URL."""
    renewable: Renewable | None = field(default=None, repr=False)
    """Gives the key for each request, in place of `key_env`."""

    api: ClassVar[Api]
    routes: ClassVar[tuple[str, ...]]
    """All that the gateway forwards."""
    meter: ClassVar[type[Meter]]
    default_url: ClassVar[str]
    url_variable: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    """The first that is set gives the key."""
    subscription_variable: ClassVar[str | None] = None
    """A token whose terms allow it for the vendor's own agent alone."""
    structured_output: ClassVar[bool] = True
    cloud: ClassVar[bool] = False
    """To name it as `provider` is to name its credential, whatever the `base_url`."""

    @classmethod
    def usual_url(cls) -> str:
        return cls.default_url

    @classmethod
    def url_of(cls, endpoint: Endpoint) -> str:
        url = (endpoint.base_url or os.environ.get(cls.url_variable) or cls.usual_url()).strip()
        if not url.startswith(("http://", "https://")):
            raise InputError(f"{cls.url_variable} must begin with https:// or http://.")
        return url if "?" in url else url.rstrip("/")

    @classmethod
    def connect(
        cls, endpoint: Endpoint, subscription: bool = False, folder: Path | None = None
    ) -> Self:
        """An experiment's own `base_url` gets no key but one that it names. `folder` is its own."""
        names = list(cls.key_variables)
        if subscription and cls.subscription_variable:
            names.append(cls.subscription_variable)
        if endpoint.key_env or endpoint.key_command or (endpoint.base_url and not cls.cloud):
            names = [endpoint.key_env or ""]
        name = next((name for name in names if os.environ.get(name)), names[0])
        values = {variable: _secret(variable) for variable in endpoint.header_variables}
        for variable in (variable for variable, value in values.items() if not value):
            raise InputError(f"`headers` names {variable}, which is not set. Export it.")
        headers = tuple(
            (header.lower(), VARIABLE.sub(lambda found: values[found[1]], value))
            for header, value in endpoint.headers.items()
        )
        url, _, query = cls.url_of(endpoint).partition("?")
        key, renewable = _secret(name), None
        if endpoint.key_command:
            renewable = from_command(endpoint.key_command, folder)
        elif not (key or endpoint.key_env) and (renewable := cls.ambient()):
            name = ""
        secrets = (*values.values(), *written_credentials(endpoint))
        return cls(url.rstrip("/"), name, key, headers, secrets, query, renewable)

    @classmethod
    def ambient(cls) -> Renewable | None:
        """The credential that the cloud's own library finds, for when no key is set."""
        return None

    @property
    def secrets(self) -> tuple[str, ...]:
        return (self.key, *self.header_secrets, *(self.renewable.seen if self.renewable else ()))

    @property
    def subscribed(self) -> bool:
        return self.key_env == self.subscription_variable

    @classmethod
    def accept(cls, request: httpx2.Request) -> httpx2.Request:
        """A client's request in the protocol's own form, if it came in a cloud's dialect."""
        return request

    @classmethod
    def present(cls, request: httpx2.Request, reply: httpx2.Response) -> httpx2.Response:
        """The reply in the dialect of the client's request."""
        return reply

    def send(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Forward it with a current credential, and once more if a refused one can be renewed."""
        if not self.renewable:
            return self.forward(request, send)
        try:
            parts = self.renewable.current()
            reply = self.holding(parts).forward(request, send)
            if reply.status_code not in (401, 403):
                return reply
            reply.read()
            renewed = self.renewable.current(refused=parts)
        except InputError as error:
            return httpx2.Response(401, json={"error": {"message": str(error)}})
        return reply if renewed == parts else self.holding(renewed).forward(request, send)

    def holding(self, parts: tuple[str, ...]) -> Self:
        return replace(self, key=parts[0])

    def forward(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Send a client's request on, to the real address and with the real credential."""
        return send(self.outgoing(request, self.address(request.url.path)))

    def outgoing(self, request: httpx2.Request, address: str) -> httpx2.Request:
        query = "&".join(filter(None, (self.query, request.url.query.decode())))
        headers = {k: v for k, v in request.headers.items() if k not in _NOT_PASSED_ON}
        headers |= self.credentials(request) if self.key else {}
        for name, value in self.headers:
            adds = name == "anthropic-beta" and name in headers
            headers[name] = f"{headers[name]},{value}" if adds else value
        return httpx2.Request(
            "POST",
            f"{address}?{query}" if query else address,
            headers=headers,
            content=request.content,
            extensions=request.extensions,
        )

    def address(self, route: str) -> str:
        return self.url + route

    def credentials(self, request: httpx2.Request) -> dict[str, str]:
        return {"authorization": f"Bearer {self.key}"}

    def key_advice(self, error: str) -> str:
        """Why the run stops when the endpoint refuses the key, and what to do."""
        key = self.renewable.source if self.renewable else self.key_env
        key = key or "none; name its variable with `key_env`"
        remedy = "Check that the key is valid, and that its account may use this model."
        if "anthropic-workspace-id" in error.lower():
            remedy = (
                "Use a key of one workspace, or add `headers: {anthropic-workspace-id: ID}` "
                "wherever the experiment names a model, and start a new run."
            )
        return f"The endpoint refused the key ({key}): {error}. {remedy}"

    @classmethod
    def client_env(cls, gateway_url: str, model: str | None) -> dict[str, str]:
        """The variables that send the vendor's SDK to the gateway."""
        raise NotImplementedError

    @classmethod
    def dialect_env(cls, gateway_url: str) -> dict[str, str]:
        """For a cloud, the variables that make the vendor's own agent speak its dialect."""
        return {}

    @classmethod
    def client_headers(cls) -> dict[str, str]:
        """For a request to the gateway that no SDK makes."""
        return {"authorization": f"Bearer {DUMMY_KEY}"}

    @classmethod
    def ask(cls, question: Question, http: httpx2.Client) -> Answer:
        """`http` leads to the gateway. Raises `NoAnswer`, or `RunStopped` if the run has ended."""
        if question.schema and not cls.structured_output:
            question = replace(question, by_tool=True)
        try:
            return cls.request(question, http)
        except NoAnswer as error:
            if question.by_tool or not (question.schema and _NO_STRUCTURE.search(str(error))):
                raise
            return cls.ask(replace(question, by_tool=True), http)
        except httpx2.HTTPError as error:
            raise NoAnswer(f"no reply ({error})") from None
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
            raise NoAnswer(f"the endpoint's reply is not of the {cls.api} protocol") from None

    @classmethod
    def request(cls, question: Question, http: httpx2.Client) -> Answer:
        raise NotImplementedError

    @classmethod
    def scripted(cls, route: str, head: Json, move: Move, usage: Usage) -> tuple[Json, list[Json]]:
        """The reply in which a model makes this move: whole, and as events.

        `head` holds the reply's `id` and `model`.
        """
        raise NotImplementedError


def _secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{variable} holds characters that no key has. Copy the key again.")
    return value


def answer_of(reply: Sequence[Block], stop: str, question: Question) -> Answer:
    for block in reply if question.by_tool else ():
        if block.kind == "call" and block.name == ANSWER_TOOL:
            called = stop in ("tool_use", "tool_calls")
            return Answer(json.dumps(block.input), "complete" if called else stop)
    return Answer("".join(block.text for block in reply if block.kind == "assistant"), stop)


def body_of(content: bytes) -> Json:
    """Raises `ValueError` unless it is a JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(content), dict):
            return body
    raise ValueError("the request is not a JSON object of the model API")


def with_body(request: httpx2.Request, route: str, body: Json) -> httpx2.Request:
    """The request on another route of the gateway, with another body."""
    framing = ("content-length", "transfer-encoding")
    return httpx2.Request(
        "POST",
        GATEWAY_URL + route,
        headers={name: value for name, value in request.headers.items() if name not in framing},
        content=json.dumps(body),
        extensions=request.extensions,
    )


def refused(response: httpx2.Response) -> Exception:
    if "x-abtrial-stop" in response.headers:
        return RunStopped(response.json()["error"]["message"])
    return NoAnswer(f"HTTP {response.status_code}: {response.text[:300]}")


PROVIDERS = Registry(
    Provider,
    "abtrial.providers",
    {
        "anthropic": "abtrial.providers.anthropic:Anthropic",
        "openai": "abtrial.providers.openai:OpenAI",
        "bedrock": "abtrial.providers.bedrock:Bedrock",
        "bedrock-mantle": "abtrial.providers.bedrock:Mantle",
        "vertex": "abtrial.providers.vertex:Vertex",
        "foundry": "abtrial.providers.foundry:Foundry",
    },
)


def provider_of(endpoint: Endpoint) -> type[Provider]:
    if isinstance(endpoint, Setup) and endpoint.http:
        return PROVIDERS.find("abtrial.providers.bot:Bot")
    return PROVIDERS.find(endpoint.provider or endpoint.api)


def key_variables() -> set[str]:
    """Where the built-in providers look for keys. No agent may be given these."""
    known = [PROVIDERS.find(name) for name in PROVIDERS.built_in]
    return {name for p in known for name in (*p.key_variables, p.subscription_variable) if name}
