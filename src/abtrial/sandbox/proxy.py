"""A company's proxy and certificate authority, as the host's usual variables name them."""

import base64
import http.client
import ipaddress
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from abtrial.errors import InputError

CONNECT_S = 30
_AUTHORITY_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
)


def authority() -> str:
    """The certificates in the host's `SSL_CERT_FILE`; empty if that is not set."""
    if not (named := os.environ.get("SSL_CERT_FILE")):
        return ""
    try:
        text = Path(named).read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"SSL_CERT_FILE names {named}: {error.strerror}. Correct it.") from None
    begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
    # Nothing else leaves the host: such a file may hold a private key too.
    return "".join(f"{begin}{part.partition(end)[0]}{end}\n" for part in text.split(begin)[1:])


def authority_env(path: str) -> dict[str, str]:
    """What makes the usual tools trust the certificates at that path."""
    return dict.fromkeys(_AUTHORITY_VARIABLES, path)


def build_env() -> dict[str, str]:
    """The proxy's variables for a container. One on loopback is out of a container's reach."""
    named = getproxies_environment()
    found = {
        f"{scheme}_proxy": named[scheme]
        for scheme in ("http", "https")
        if scheme in named and not is_loopback(_split(named[scheme]).hostname or "")
    }
    if found and "no" in named:
        found["no_proxy"] = named["no"]
    return found | {name.upper(): value for name, value in found.items()}


def without_password(log: str) -> str:
    for url in build_env().values():
        if password := _split(url).password:
            log = log.replace(f":{password}@", ":[redacted]@")
    return log


def proxy_for(scheme: str, host: str) -> SplitResult | None:
    url = getproxies_environment().get(scheme)
    if not url or is_loopback(host) or proxy_bypass(host):
        return None
    return _split(url)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_and_ports(entry: str) -> tuple[str, tuple[int, ...]]:
    """Return the host that an entry of `network` names, and the ports that it admits."""
    host, _, port = entry.lower().partition(":")
    return host, (int(port),) if port else (80, 443)


def loopback_targets(network: str | Sequence[str]) -> list[tuple[str, int]]:
    """Return the addresses in `network` that are on this machine's loopback."""
    if isinstance(network, str):
        return []
    targets = []
    for entry in network:
        host, ports = host_and_ports(entry)
        if is_loopback(host):
            targets += [(host, port) for port in ports if 0 < port < 1 << 16]
    return targets


def credentials(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def dial(proxy: SplitResult, tunnel_to: tuple[str, int] | None) -> socket.socket:
    """A connection to the proxy, or through it. Raises `OSError`."""
    if proxy.scheme != "http":
        raise OSError("allowed hosts are reached only through a proxy whose URL begins http://")
    connection = http.client.HTTPConnection(proxy.hostname or "", proxy.port, timeout=CONNECT_S)
    if tunnel_to:
        connection.set_tunnel(*tunnel_to, headers=credentials(proxy))
    try:
        connection.connect()
    except http.client.HTTPException as error:
        raise OSError(f"the proxy's answer is not HTTP: {error}") from None
    opened: socket.socket = connection.sock
    return opened


def _split(url: str) -> SplitResult:
    return urlsplit(url if "://" in url else f"http://{url}")
