"""Claude on Amazon Bedrock: its Messages endpoint, called Mantle, and the older InvokeModel."""

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import quote

import httpx2

from abtrial.errors import InputError
from abtrial.model.endpoint import Endpoint
from abtrial.model.failures import classify
from abtrial.providers import eventstream
from abtrial.providers.anthropic import COUNT_ROUTE, MESSAGES_ROUTE, Anthropic
from abtrial.providers.bedrock_ids import profiles_for
from abtrial.providers.credentials import FRESH_S, Issued, Renewable
from abtrial.providers.provider import Json, Provider, Send, body_of, with_body

_STREAMING, _COUNTING = "invoke-with-response-stream", "count-tokens"
_ROUTE = re.compile(f"/model/(.+)/(invoke|{_STREAMING}|{_COUNTING})")


def _region() -> str:
    if named := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return named.strip()
    if not find_spec("botocore"):  # in a rehearsal
        return ""
    from botocore.exceptions import BotoCoreError
    from botocore.session import get_session

    try:
        return get_session().get_config_variable("region") or ""
    except BotoCoreError as error:
        raise InputError(f"{error}. Check AWS_PROFILE.") from None


def _signing_key() -> Issued:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import get_session

    try:
        found = get_session().get_credentials()
        key = found and found.get_frozen_credentials()
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise InputError(f"AWS gave no credential: {error}. Sign in again.") from None
    if not key:
        raise InputError(
            "No AWS credential was found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK."
        )
    ending = hasattr(found, "refresh_needed") and found.refresh_needed(2 * FRESH_S)
    return Issued((key.access_key, key.secret_key, key.token or ""), 0 if ending else FRESH_S)


@dataclass(frozen=True)
class Mantle(Anthropic):
    region: str = ""
    signing: tuple[str, ...] = field(default=(), repr=False)
    """Access key, secret key and session token, where `key` holds no bearer token."""

    service: ClassVar[str] = "bedrock-mantle"
    mode: ClassVar[str] = "MANTLE"
    cloud = True
    structured_output = False
    url_variable = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    subscription_variable = None

    @classmethod
    def usual_url(cls) -> str:
        return f"https://bedrock-mantle.{_region()}.api.aws/anthropic"

    @classmethod
    def connect(
        cls, endpoint: Endpoint, subscription: bool = False, folder: Path | None = None
    ) -> Self:
        if not find_spec("botocore"):
            raise InputError("Amazon Bedrock needs: pip install 'abtrial[bedrock]'")
        if not (region := _region()):
            raise InputError("Amazon Bedrock needs a region. Export AWS_REGION.")
        return replace(super().connect(endpoint, folder=folder), region=region)

    @classmethod
    def ambient(cls) -> Renewable:
        return Renewable("your AWS credentials", _signing_key)

    def holding(self, parts: tuple[str, ...]) -> Self:
        return replace(self, signing=parts) if len(parts) > 1 else super().holding(parts)

    def credentials(self, request: httpx2.Request) -> dict[str, str]:
        return Provider.credentials(self, request)

    def outgoing(self, request: httpx2.Request, address: str) -> httpx2.Request:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        outgoing = super().outgoing(request, address)
        if self.signing:
            signed = AWSRequest("POST", str(outgoing.url), data=outgoing.content)
            SigV4Auth(Credentials(*self.signing), self.service, self.region).add_auth(signed)
            outgoing.headers.update(dict(signed.headers))
        return outgoing

    def forward(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        body = body_of(request.content)
        body["model"] = re.sub(r"^(?=claude-)", "anthropic.", str(body.get("model", "")))
        return super().forward(with_body(request, request.url.path, body), send)

    @classmethod
    def dialect_env(cls, gateway_url: str) -> dict[str, str]:
        return {
            f"CLAUDE_CODE_USE_{cls.mode}": "1",
            f"CLAUDE_CODE_SKIP_{cls.mode}_AUTH": "1",
            "AWS_REGION": _region() or "us-east-1",
            cls.url_variable: gateway_url,
        }


@dataclass(frozen=True)
class Bedrock(Mantle):
    declared_model: str | None = None
    absent_profiles: set[str] = field(default_factory=set, compare=False)
    """Those that Bedrock has said it does not know."""

    service = "bedrock"
    mode = "BEDROCK"
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"

    @classmethod
    def usual_url(cls) -> str:
        return f"https://bedrock-runtime.{_region()}.amazonaws.com"

    @classmethod
    def connect(
        cls, endpoint: Endpoint, subscription: bool = False, folder: Path | None = None
    ) -> Self:
        return replace(super().connect(endpoint, folder=folder), declared_model=endpoint.model)

    @classmethod
    def accept(cls, request: httpx2.Request) -> httpx2.Request:
        if request.method != "POST" or not (found := _ROUTE.fullmatch(request.url.path)):
            return request
        body, model = body_of(request.read()), {"model": found[1]}
        if found[2] != _COUNTING:
            streamed = {"stream": found[2] == _STREAMING}
            return with_body(request, MESSAGES_ROUTE, body | model | streamed)
        match body:
            case {"input": {"invokeModel": {"body": str(inner)}}}:
                return with_body(request, COUNT_ROUTE, body_of(base64.b64decode(inner)) | model)
        raise ValueError("the request holds no `invokeModel` body to count")

    @classmethod
    def present(cls, request: httpx2.Request, reply: httpx2.Response) -> httpx2.Response:
        verb = (found := _ROUTE.fullmatch(request.url.path)) and found[2]
        if reply.status_code == 200 and verb == _COUNTING:
            return httpx2.Response(200, json={"inputTokens": reply.json().get("input_tokens")})
        if reply.status_code == 200 and verb == _STREAMING:
            return _converted(reply, eventstream.to_frames, eventstream.CONTENT_TYPE)
        return reply

    def forward(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        body = {"anthropic_version": "bedrock-2023-05-31"} | body_of(request.content)
        *nearer, last = profiles_for(str(body.pop("model", "")), self.region, self.declared_model)
        verb = _STREAMING if body.pop("stream", False) else "invoke"
        if betas := self._betas(request, body):
            body["anthropic_beta"] = betas
        if request.url.path == COUNT_ROUTE:
            inner = base64.b64encode(json.dumps({"max_tokens": 1} | body).encode()).decode()
            verb = _COUNTING
            body = {"input": {"invokeModel": {"body": inner}}}

        def invoke(profile: str) -> httpx2.Response:
            address = f"{self.url}/model/{quote(profile, safe=':')}/{verb}"
            return _as_messages(send(self.outgoing(with_body(request, "/", body), address)), verb)

        for profile in nearer:
            if profile not in self.absent_profiles:
                reply = invoke(profile)
                if verb == _COUNTING or not _is_unknown_profile(reply):
                    return reply
                self.absent_profiles.add(profile)
        return invoke(last)

    def _betas(self, request: httpx2.Request, body: Json) -> list[str]:
        """Return the client's betas and the experiment's. InvokeModel reads them from the body."""
        # A client that fills in the body has chosen among those in its header.
        given = body.get("anthropic_beta", request.headers.get("anthropic-beta", ""))
        lists = [str(beta) for beta in given] if isinstance(given, list) else [str(given)]
        lists += [value for name, value in self.headers if name == "anthropic-beta"]
        betas = [beta.strip() for beta in ",".join(lists).split(",")]
        return list(dict.fromkeys(filter(None, betas)))


def _is_unknown_profile(reply: httpx2.Response) -> bool:
    if reply.status_code not in (400, 404):
        return False
    return classify(reply.status_code, reply.read().decode(errors="replace"), {}) == "unavailable"


def _as_messages(reply: httpx2.Response, verb: str) -> httpx2.Response:
    """The reply as the Messages API would have given it."""
    if reply.headers.get("content-type", "").startswith(eventstream.CONTENT_TYPE):
        return _converted(reply, eventstream.to_events, "text/event-stream")
    if exception := reply.headers.get("x-amzn-errortype"):
        content = json.dumps(eventstream.as_error(exception, reply.read().decode(errors="replace")))
    elif verb == _COUNTING:
        content = reply.read().decode(errors="replace").replace('"inputTokens"', '"input_tokens"')
    else:
        return reply
    headers = _kept(reply, "application/json")
    return httpx2.Response(reply.status_code, headers=headers, content=content)


def _converted(
    reply: httpx2.Response, convert: Callable[[Iterable[bytes]], Iterator[bytes]], kind: str
) -> httpx2.Response:
    class Stream(httpx2.SyncByteStream):
        def __iter__(self) -> Iterator[bytes]:
            with closing(reply):
                yield from filter(None, convert(reply.iter_bytes()))

        def close(self) -> None:
            reply.close()

    headers = _kept(reply, kind) | {"transfer-encoding": "chunked"}
    return httpx2.Response(reply.status_code, headers=headers, stream=Stream())


def _kept(reply: httpx2.Response, kind: str) -> dict[str, str]:
    names = ("x-amzn-requestid", "retry-after")
    return {k: reply.headers[k] for k in names if k in reply.headers} | {"content-type": kind}
