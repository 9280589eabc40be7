"""Alerts: text that is posted to a webhook, with links to reports."""

import json
import os
import re
import time
import urllib.request
from collections.abc import Iterable
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote

from abtrial.text import printable

REPORTS_URL = "ABTRIAL_REPORTS_URL"
"""The variable that names an address at which `RUN/report/` of each run is served."""
MAX_LINES, MAX_LINE = 35, 400
WAITS_S = (0, 1, 4)

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LIVE = re.compile(r"@|:(?=//)|\](?=\()|(?<=www)(?=\.)")


def report_url(run_id: str) -> str | None:
    base = os.environ.get(REPORTS_URL, "").strip().rstrip("/")
    return quote(f"{base}/{run_id}/report/index.html", safe="/:%") if base else None


def alert_message(lines: Iterable[str], link: str | None) -> dict[str, object]:
    """The lines as text: none can mention anyone, link anywhere or be formatted."""
    shown = [" ".join(printable(line).split()) for line in lines]
    if len(shown) > MAX_LINES:
        shown[MAX_LINES:] = [f"and {len(shown) - MAX_LINES} more"]
    cut = (line if len(line) <= MAX_LINE else line[:MAX_LINE] + "…" for line in shown)
    text = _LIVE.sub("\\g<0>\u200b", "\n".join(cut)).translate(_ENTITIES)
    return {"text": f"{text}\n{link}" if link else text, "mrkdwn": False, "unfurl_links": False}


def post(address: str, lines: Iterable[str], link: str | None = None) -> str | None:
    """Gives what went wrong, if the message was not delivered."""
    address, body = address.strip(), json.dumps(alert_message(lines, link)).encode()
    if not address.startswith(("https://", "http://")):
        return "does not begin with https://"
    fault = None
    for wait in WAITS_S:
        time.sleep(wait)
        try:
            # Not httpx, which logs each request's address.
            request = urllib.request.Request(address, body, {"content-type": "application/json"})
            with urllib.request.urlopen(request, timeout=15) as reply:
                return None if reply.url == address else "redirects, which loses the message"
        except HTTPError as error:
            fault = f"answered HTTP {error.code}"
            if error.code < 500 and error.code != 429:
                break
        except (OSError, ValueError, HTTPException) as error:
            fault = f"could not be reached ({type(getattr(error, 'reason', error)).__name__})"
    return fault
