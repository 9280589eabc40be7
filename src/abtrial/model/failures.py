"""Decide whose fault a failed request is, whether the gateway saw it or a transcript reports it.

The status and the error's type or code decide. Vendors reword their messages, so wording only tells
apart errors that share both.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from abtrial.model.run import OWN_FAILURES, FailureKind

_CODES: dict[FailureKind, str] = {
    "key": """
        authentication_error authentication_failed unauthorized invalid_api_key UNAUTHENTICATED
        billing_error billing_hard_limit_reached billing_not_active insufficient_quota
        spend_limit_reached account_deactivated organization_deactivated access_terminated
        auth_error expired_key budget_exceeded
        ExpiredTokenException IncompleteSignatureException InvalidSignatureException
        UnrecognizedClientException
    """,
    "rate_limit": "ThrottlingException ServiceQuotaExceededException",
    "exhausted": "usage_limit_exceeded usage_limit_reached",
    "unavailable": "model_not_found model_decommissioned DeploymentNotFound",
    "too_long": """
        context_length_exceeded context_window_exceeded exceed_context_size_error
        request_too_large max_output_tokens ContextWindowExceededError ContextLengthExceededError
        OutputTokenExceededError OutputLengthExceededError
    """,
    "filtered": """
        refusal content_filter invalid_prompt AgentSafetyRefusalError ContentPolicyViolationError
    """,
    "rejected": "UnsupportedModelParametersError UnsupportedParamsError",
}
"""Codes that decide alone: the vendors', the agents', and the names of clients' exceptions."""


def _index_by_code() -> dict[str, FailureKind]:
    kinds = {}
    for kind, codes in _CODES.items():
        for code in codes.split():
            kinds[code.lower()] = kind
    return kinds


_KIND_BY_CODE = _index_by_code()
_POLICY_CODE = re.compile(r"\w+_policy(_violation)?")
_STATUS_OF_TYPE = {
    "bad_request": 400,
    "invalid_request": 400,
    "invalid_request_error": 400,
    "BadRequestError": 400,
    "permission_error": 403,
    "not_found_error": 404,
    "UnprocessableEntityError": 422,
    "rate_limit": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "api_error": 500,
    "internal_server_error": 500,
    "server_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
    "server_overloaded": 529,
    "server_is_overloaded": 529,
}
"""For an error that has no status of its own, such as one inside a reply of status 200."""
_DENIALS = ("permission_error", "PERMISSION_DENIED", "PermissionDenied")

# Vendors report these with the status and type of a malformed request.
_ACCOUNT = re.compile(
    r"credit balance|insufficient[ _](quota|credits|funds)|usage limits?\b|spend_limit"
    r"|billing[ _](error|hard|details|account|is\b|to be enabled)|anthropic-workspace-id"
    r"|(organization|account|workspace|project) (has been|was|is) "
    r"(disabled|deactivated|suspended|archived|not active)"
    # A message may go on to quote the request, in which such words are common.
    r"""|(^|message\\?["']: ?\\?["'])[^"'\[{]{0,80}("""
    r"(api[ _-]?key|(bearer|security|access|oauth) token)( included in the request)? "
    r"(is |has |has been |was )?(expired|revoked|invalid|not valid)"
    r"|(invalid|incorrect|expired) (x-)?api[ _-]?key|signature expired)",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|context[ _](window|length)|output token maximum", re.IGNORECASE
)
_NEVER_FITS = re.compile(r"request too large|long context (request|beta)", re.IGNORECASE)
_OUT_OF_CREDIT = re.compile(r"credit|insufficient|API usage limits|spend_limit", re.IGNORECASE)
_FILTERED = re.compile(r"content[ _]filter|usage polic|invalid_prompt|moderation", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|invalid model|not a valid model|model identifier is invalid"
    r"|on-demand throughput is|use case details have not been submitted"
    r"|\bmodel\b[^,]{0,80} (not found|does not exist|has been (deprecated|retired))",
    re.IGNORECASE,
)
_QUOTED_STATUS = re.compile(
    r"(?:API Error|status(?: code)?|Error code|HTTP)\W{1,3}([45]\d\d)\b", re.IGNORECASE
)
_QUOTED_CODE = re.compile(r"""["'](?:type|code|status)["']: ?["'](\w+)["']""")
_QUOTED_PARAM = re.compile(r"""["']param["']: ?["']([^"']+)["']""")
_AMAZON_EXCEPTION = re.compile(r"\b[A-Z]\w{1,60}Exception\b")
_CLIENT_ERROR = re.compile(
    "Api|API|Connect|Network|RateLimit|Server|Service|Timeout|Auth|HTTP|Permis|Credential|Quota"
    "|Billing|Overload|Gateway|AccessDenied|^NotFoundError"
)


class Failure(NamedTuple):
    """A failed request: the kind of failure, and the error's text."""

    kind: FailureKind
    error: str


def classify(status: int, body: str, headers: Mapping[str, str]) -> FailureKind:
    """Return why the gateway's request failed.

    `status` is 200 for an error inside a reply, and 0 when there was no reply.
    """
    error = _parse_error(body)
    codes = [str(error.get(key)) for key in ("code", "type", "status")]
    # Amazon names its exception at the start of the message.
    codes.append(str(error.get("message")).partition(":")[0])
    kind = _failure_kind(status, codes, text=body, param=str(error.get("param") or ""))
    if kind == "rate_limit" and status == 429 and headers.get("x-should-retry") == "false":
        return "exhausted"
    return kind


def is_own_fault(message: str, status: int | None = None, error_type: str = "") -> bool:
    """Return whether a request's content caused the failure that a transcript tells of."""
    if not status or status < 400:
        status = quoted_status(message) or 200
    codes = [*_QUOTED_CODE.findall(message), *_AMAZON_EXCEPTION.findall(message), error_type]
    quoted_param = _QUOTED_PARAM.search(message)
    param = quoted_param[1] if quoted_param else ""
    return _failure_kind(status, codes, text=message, param=param) in OWN_FAILURES


def is_request_error(exception: str) -> bool:
    """Return whether a client's exception of this name tells of a failed request, not a crash."""
    known = exception in _STATUS_OF_TYPE or exception.lower() in _KIND_BY_CODE
    return known or bool(_CLIENT_ERROR.search(exception))


def is_denial(body: str) -> bool:
    """Return whether the API itself denied access, and not some firewall in front of it."""
    error = _parse_error(body)
    return any(error.get(key) in _DENIALS for key in ("code", "type", "status"))


def quoted_status(message: str) -> int | None:
    """Return the HTTP status that an error message gives, as clients commonly write it."""
    quoted = _QUOTED_STATUS.search(message)
    return int(quoted[1]) if quoted else None


def _failure_kind(status: int, codes: Sequence[str], text: str, param: str) -> FailureKind:
    """Classify an error by its codes, then by its status, and only then by its wording."""
    if status in (401, 402):
        return "key"
    for code in codes:
        if code.lower() in _KIND_BY_CODE:
            return _KIND_BY_CODE[code.lower()]
        if _POLICY_CODE.fullmatch(code):
            return "filtered"
    status = _implied_status(status, codes)
    if status == 529:
        return "rate_limit"
    if status != 200 and (status in (408, 409, 424, 499) or not 400 <= status < 500):
        return "outage"
    return _client_error_kind(status, text, param)


def _client_error_kind(status: int, text: str, param: str) -> FailureKind:
    """Classify an error with a 4xx status, or with 200 for one inside a reply."""
    if status in (401, 402):
        return "key"
    if _ACCOUNT.search(text) and not _is_passing_rate_limit(status, text):
        return "key"
    if status == 429:
        return "too_long" if _NEVER_FITS.search(text) else "rate_limit"
    if status == 413 or _TOO_LONG.search(text):
        return "too_long"
    if _FILTERED.search(text):
        return "filtered"
    if status == 200:
        return "outage"
    if status != 403 and param not in ("", "model"):
        return "rejected"
    if status in (403, 404, 405, 407, 410) or _NO_MODEL.search(text):
        return "unavailable"
    return "rejected"


def _is_passing_rate_limit(status: int, text: str) -> bool:
    """Return whether waiting will lift this limit, although its advice may mention billing."""
    return status == 429 and not _OUT_OF_CREDIT.search(text)


def _implied_status(status: int, codes: Sequence[str]) -> int:
    """Return the status that the error's codes imply, where its own is absent or was lost."""
    implied = []
    for code in codes:
        # Some proxies give the status itself as the code.
        if re.fullmatch(r"[45]\d\d", code):
            implied.append(int(code))
        elif code in _STATUS_OF_TYPE:
            implied.append(_STATUS_OF_TYPE[code])
    if status == 200 and implied:
        return implied[0]
    # A proxy may pass on any error with status 400.
    if status == 400:
        for candidate in implied:
            if candidate in (403, 429, 529):
                return candidate
    return status


def _parse_error(body: str) -> dict[str, object]:
    """Return the error object in a reply's body, or an empty one if it has none."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    # Vertex wraps its errors in a list.
    if isinstance(document, list) and document:
        document = document[0]
    if not isinstance(document, dict):
        return {}
    error = document.get("error")
    if isinstance(error, dict):
        return error
    return document
