"""A fingerprint that is equal for two requests when they differ only in ids, dates and paths."""

import json
import re
from collections.abc import Mapping

import httpx2

from abtrial.model.endpoint import Endpoint
from abtrial.model.fingerprint import fingerprint, hashed_fields

_BOOKKEEPING = ("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key")
"""Fields that name the session, and that the model never reads."""
_VARYING = re.compile(
    r"\[ref [0-9a-f]{12}\]"  # the trial's random token
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a session's id
    r"|\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*)?"
    r"|x-anthropic-billing-header:[^\"]*"  # holds a hash of the prompt, token included
)


def request_hash(request: httpx2.Request, endpoint: Endpoint, paths: Mapping[str, str]) -> str:
    """Return a hash of the request, without what varies from trial to trial.

    `paths` gives, for each path of the sandbox, the name that stands for it in every trial.
    """
    body = json.loads(request.content)
    for field in _BOOKKEEPING:
        body.pop(field, None)
    text = json.dumps(body, sort_keys=True)
    for path in sorted(paths, key=len, reverse=True):
        text = text.replace(json.dumps(path)[1:-1], paths[path])
        text = text.replace(re.sub(r"[^A-Za-z0-9]", "-", path), paths[path])  # as a folder's name
    where = hashed_fields(
        endpoint, mode="json", include={"base_url", "provider", "headers", "http"}
    )
    betas = request.headers.get("anthropic-beta", "")
    return fingerprint(where, request.url.path, betas, _VARYING.sub("", text))
