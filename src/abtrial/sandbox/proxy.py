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
_BEGIN_CERTIFICATE = "-----BEGIN CERTIFICATE-----"
_END_CERTIFICATE = "-----END CERTIFICATE-----"
_AUTHORITY_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
)


def authority() -> str:
    """Return the certificates in the host's `SSL_CERT_FILE`, or "" if that is not set."""
    path = os.environ.get("SSL_CERT_FILE")
    if not path:
        return ""
    try:
        text = Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"SSL_CERT_FILE names {path}: {error.strerror}. Correct it.") from None
    # Nothing else leaves the host, because such a file may hold a private key too.
    certificates = []
    for part in text.split(_BEGIN_CERTIFICATE)[1:]:
        content = part.partition(_END_CERTIFICATE)[0]
        certificates.append(f"{_BEGIN_CERTIFICATE}{content}{_END_CERTIFICATE}\n")
    return "".join(certificates)


def authority_env(path: str) -> dict[str, str]:
    """Return the variables that make the usual tools trust the certificates at `path`."""
    return dict.fromkeys(_AUTHORITY_VARIABLES, path)


def build_env() -> dict[str, str]:
    """Return the proxy's variables for a container, which cannot reach a proxy on loopback."""
    proxies = getproxies_environment()
    env = {}
    for scheme in ("http", "https"):
        if scheme in proxies and not is_loopback(_split(proxies[scheme]).hostname or ""):
            env[f"{scheme}_proxy"] = proxies[scheme]
    if env and "no" in proxies:
        env["no_proxy"] = proxies["no"]
    return env | {name.upper(): value for name, value in env.items()}


def without_password(log: str) -> str:
    for url in build_env().values():
        password = _split(url).password
        if password:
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
    if port:
        return host, (int(port),)
    return host, (80, 443)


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
    """Open a connection to the proxy, or a tunnel through it. Raises `OSError`."""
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
