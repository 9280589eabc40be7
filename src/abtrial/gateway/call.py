"""One request on its way to a model: what may be sent, and how long its reply is waited for."""

import json
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import httpx2

from abtrial.gateway.secrets import Redactor
from abtrial.providers import sse
from abtrial.providers.meter import Meter
from abtrial.providers.openai import omits_usage
from abtrial.providers.provider import GATEWAY_URL, Provider

MAX_REPLY_MB = 256
MAX_REPLY_S = 3600
CONNECT_S = 15
USUAL_OUTPUT_TOKENS = 4096
"""Assumed for a request that sets no limit."""
MOST_OUTPUT_TOKENS = 128_000
"""The longest reply that current models can give."""

HOOK_TOOL = "StructuredOutput"
"""Claude Code offers it only to the agent of a `type: agent` hook, whose requests bear no mark."""

_REQUEST_IDS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")
_SUBAGENT_HEADERS = ("x-claude-code-agent-id", "x-openai-subagent")
_FORWARDED = re.compile(
    r"accept$|content-type|user-agent|originator|anthropic-|openai-beta|x-app|x-stainless-"
    r"|x-claude-code-|x-codex-|x-openai-|x-client-request-id|(session|thread)[-_]id|x-api-key$"
)
_REACHES_OUT = re.compile(r"web_search|web_fetch|mcp")
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, OSError)


@dataclass(frozen=True)
class Admitted:
    """A request that may be forwarded, with what it asks for."""

    request: httpx2.Request
    model: str
    streamed: bool
    max_tokens: int
    most_tokens: int
    """All the output that it allows, over all the answers that it asks for."""
    omits_usage: bool = False
    """Its sender expects no token counts in the stream."""
    subagent: bool = False
    """It comes from a subagent or a hook's agent, and not from the main one."""

    @property
    def counting(self) -> bool:
        """Return whether it asks only for a count of tokens, which is free and ends no trial."""
        return self.request.url.path.endswith("count_tokens")


def admit(request: httpx2.Request, provider: Provider, web: bool) -> Admitted:
    """Read a request that may be forwarded, or raise `ValueError` with the reason to refuse it."""
    if request.method != "POST" or request.url.path not in provider.routes:
        raise ValueError(f"the gateway forwards only {', '.join(provider.routes)}")
    try:
        body = json.loads(request.read())
        reaches_out = bool(body.get("mcp_servers")) or body.get("web_search_options") is not None
        is_hook = False
        for tool in body.get("tools") or []:
            reaches_out |= bool(_REACHES_OUT.match(str(tool.get("type", ""))))
            is_hook |= tool.get("name") == HOOK_TOOL
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise ValueError("the request is not a JSON object of the model API") from None
    if reaches_out and not web:
        raise ValueError("tools that reach the web from the API's side need `network: open`")
    limits = [body[key] for key in _OUTPUT_LIMITS if _is_plausible_count(body.get(key))]
    answers = body["n"] if _is_plausible_count(body.get("n")) else 1
    return Admitted(
        request=request,
        model=str(body.get("model") or "")[:200],
        streamed=bool(body.get("stream")),
        max_tokens=min(limits, default=USUAL_OUTPUT_TOKENS),
        most_tokens=answers * max(limits, default=MOST_OUTPUT_TOKENS),
        omits_usage=omits_usage(request.url.path, body),
        subagent=is_hook or any(header in request.headers for header in _SUBAGENT_HEADERS),
    )


def _is_plausible_count(value: object) -> bool:
    return isinstance(value, int) and 0 < value < 2**20


@dataclass(eq=False)
class Call:
    """One sending of a request. Keep-alive bytes do not count as hearing from the endpoint."""

    admitted: Admitted
    meter: Meter
    silence_s: float
    is_cancelled: Callable[[], bool] = lambda: False
    """Whether the reply should be waited for no longer."""
    status: int = 0
    reached_endpoint: bool = True
    retry_after: float = 0
    request_id: str = ""
    in_flight: int | None = None
    began: float = field(default_factory=time.monotonic)
    last_event_at: float = field(default_factory=time.monotonic)

    @property
    def stalled(self) -> bool:
        """Return whether the endpoint has been silent for so long that it may have hung."""
        return time.monotonic() - self.last_event_at > min(120, self.silence_s / 2)

    def outgoing(self) -> httpx2.Request:
        """Return the request, less all that could choose another address or account."""
        url = self.admitted.request.url
        headers = self.admitted.request.headers
        timeout = httpx2.Timeout(self.silence_s, connect=min(CONNECT_S, self.silence_s / 2))
        return httpx2.Request(
            "POST",
            GATEWAY_URL + url.path,
            params={"beta": "true"} if "beta" in url.params else None,
            headers={name: value for name, value in headers.items() if _FORWARDED.match(name)},
            content=self.admitted.request.content,
            extensions={"timeout": timeout.as_dict()},
        )

    def send(self, forward: Callable[[httpx2.Request], httpx2.Response]) -> httpx2.Response:
        """Wait for the reply to begin, in a thread: a socket's timeout restarts with every byte."""
        outcome: queue.SimpleQueue[httpx2.Response | Exception] = queue.SimpleQueue()

        def forward_in_thread() -> None:
            try:
                outcome.put(forward(self.outgoing()))
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=forward_in_thread, daemon=True).start()
        reply = None
        while reply is None:
            try:
                reply = outcome.get(timeout=min(0.1, self.silence_s))
            except queue.Empty:
                self._check_timeouts()
        if isinstance(reply, Exception):
            self.reached_endpoint = not isinstance(reply, _NEVER_SENT)
            raise reply
        retry_after = reply.headers.get("retry-after", "")
        if re.fullmatch(r"\d+(\.\d+)?", retry_after):
            self.retry_after = float(retry_after)
        for header in _REQUEST_IDS:
            self.request_id = self.request_id or reply.headers.get(header, "")
        self.status = reply.status_code
        return reply

    def receive(self, reply: httpx2.Response, redact: Redactor) -> Iterator[bytes]:
        """Yield the reply's bytes, without our keys. A stream is metered as it passes."""
        streamed = is_stream(reply)
        for chunk in redact.chunks(self._within_limits(reply)):
            if streamed and self.meter.feed(chunk):
                self.last_event_at = time.monotonic()
            yield chunk
        if streamed:
            self.meter.finish()

    def _within_limits(self, reply: httpx2.Response) -> Iterator[bytes]:
        size = 0
        with closing(reply):
            for chunk in reply.iter_bytes():
                size += len(chunk)
                if size > MAX_REPLY_MB << 20 or time.monotonic() - self.began > MAX_REPLY_S:
                    raise httpx2.ReadError("the reply does not end")
                yield chunk
                self._check_timeouts()

    def _check_timeouts(self) -> None:
        if time.monotonic() - self.last_event_at > self.silence_s:
            raise httpx2.ReadTimeout(f"no answer for {self.silence_s:g} s")
        if self.is_cancelled():
            raise httpx2.ReadTimeout("the run was interrupted")


def is_stream(reply: httpx2.Response) -> bool:
    return reply.status_code == 200 and sse.is_event_stream(reply)
