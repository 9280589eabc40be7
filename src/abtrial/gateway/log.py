"""An attempt's log of requests and connections. Only what others wrote is redacted in it."""

import time
from pathlib import Path
from typing import Any

from abtrial.gateway.bill import Bill
from abtrial.gateway.call import Call
from abtrial.gateway.secrets import Redactor
from abtrial.model.run import Exchange
from abtrial.model.transcript import Usage
from abtrial.text import storable

_QUOTED = ("target", "error", "model", "served_model", "session_id", "message_id", "request_id")


def quote(text: str, redact: Redactor) -> str:
    """Redact the text and then shorten it. Half a key would not be recognised."""
    return storable(redact.text(text)[:500])


def append(path: Path, redact: Redactor, fields: dict[str, Any]) -> None:
    quoted = {name: quote(fields[name], redact) for name in _QUOTED if name in fields}
    with path.open("ab") as file:
        file.write(Exchange(**fields | quoted).model_dump_json().encode() + b"\n")


def fields_of(call: Call, bill: Bill) -> dict[str, Any]:
    """Return the fields of a finished call's line in the log."""
    admitted = call.admitted
    meter = call.meter
    headers = admitted.request.headers
    # Half a count would pass for all of it.
    usage = Usage() if bill.worst_case else meter.usage
    return {
        "kind": "count" if admitted.counting else "model",
        "target": admitted.request.url.path,
        "status": call.status,
        "stop": meter.stop,
        "model": admitted.model,
        "served_model": meter.model,
        "session_id": headers.get("x-claude-code-session-id") or headers.get("session-id", ""),
        "subagent": admitted.subagent,
        "request_id": call.request_id,
        "message_id": meter.message_id,
        "call_ids": [storable(call_id) for call_id in meter.call_ids],
        "usage": usage,
        "cost_usd": bill.cost_usd,
        "uncached_cost_usd": bill.uncached_cost_usd,
        "prices": {storable(model): price for model, price in bill.prices.items()},
        "seconds": time.monotonic() - call.began,
        "in_flight": call.in_flight,
    }
