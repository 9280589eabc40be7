"""HTTP on a trial's connections: model requests, and a proxy to the allow-listed hosts."""

import ipaddress
import socket
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import SplitResult, urlsplit

import httpx2

from abtrial.gateway.session import ModelSession
from abtrial.gateway.token import RandomToken
from abtrial.sandbox import proxy

MAX_REQUEST_MB = 64
_FRAMING = ("content-length", "transfer-encoding")


def serve(session: ModelSession, token: RandomToken, connection: socket.socket) -> None:
    with connection, suppress(OSError, ValueError, httpx2.InvalidURL):
        _Handler(connection, session, token)


def permitted_address(allowed: Sequence[str], host: str, port: int) -> str | None:
    """Return the address to dial, if an entry of the form HOST, HOST:PORT or *.DOMAIN admits it.

    A wildcard admits public addresses only, since anyone's DNS can point inward.
    """
    for entry in allowed:
        name, ports = proxy.host_and_ports(entry)
        if port not in ports:
            continue
        if host == name:
            return host
        if name.startswith("*.") and host.endswith(name[1:]):
            address = str(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][4][0])
            if ipaddress.ip_address(address).is_global:
                return address
    return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(
        self, connection: socket.socket, session: ModelSession, token: RandomToken
    ) -> None:
        self.session = session
        self._token = token
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since the session keeps the log."""

    def do_POST(self) -> None:
        if self.command == "CONNECT" or not self.path.startswith("/"):
            self._proxy()
            return
        body = self._read_body()
        if body is None:
            self.send_error(413, f"The gateway takes requests of up to {MAX_REQUEST_MB} MB")
            return
        body = self._token.add_to_request(body)
        url = f"http://gateway{self.path}"
        headers = [header for header in self.headers.items() if header[0].lower() not in _FRAMING]
        reply = self.session.handle(
            httpx2.Request(self.command, url, headers=headers, content=body)
        )
        with closing(reply):
            self.send_response(reply.status_code)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if "content-length" in reply.headers:
                if self.command != "HEAD":
                    self.wfile.write(reply.content)
                return
            for chunk in reply.iter_bytes():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = do_POST

    def _read_body(self) -> bytes | None:
        """Return the request's body, or `None` if it is too large."""
        max_bytes = MAX_REQUEST_MB << 20
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            size = int(self.headers.get("content-length", 0))
            return self.rfile.read(size) if 0 <= size <= max_bytes else None
        body = bytearray()
        while True:
            size = int(self.rfile.readline(100), 16)
            if not 0 <= size <= max_bytes - len(body):
                return None
            body += self.rfile.read(size + 2)[:size]  # A CRLF follows each chunk.
            if not size:
                return bytes(body)

    def _proxy(self) -> None:
        """Connect the agent to a host of the allow-list, or refuse."""
        self.close_connection = True
        is_tunnel = self.command == "CONNECT"
        url = urlsplit(f"//{self.path}" if is_tunnel else self.path)
        host = url.hostname or ""
        port = url.port or 80
        target = f"{host}:{port}"[:300]
        upstream = proxy.proxy_for("https" if is_tunnel else "http", host)
        try:
            remote = self._connect_if_allowed(host, port, upstream)
        except OSError as error:
            self.session.log(kind="egress", target=target, status=0, error=str(error))
            self.send_error(502)
            return
        if remote is None:
            self.session.log(kind="refused", target=target, status=403, error="not in `network`")
            self.send_error(403, "This host is not in the trial's allow-list")
            return
        self.session.log(kind="egress", target=target, status=200)
        with remote:
            remote.settimeout(None)
            if is_tunnel:
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                remote.sendall(self._forwarded_request(url, upstream))
            if is_tunnel or not upstream:  # A proxy would take a second request too, for any host.
                threading.Thread(target=self._upload, args=[remote], daemon=True).start()
            try:
                while data := remote.recv(1 << 16):
                    self.wfile.write(data)
            finally:
                self.connection.shutdown(socket.SHUT_RDWR)

    def _connect_if_allowed(
        self, host: str, port: int, upstream: SplitResult | None
    ) -> socket.socket | None:
        """Connect to the host, through the `upstream` proxy if this machine has one."""
        network = self.session.variant.network
        if isinstance(network, str):
            return None
        address = permitted_address(network, host, port)
        if not address:
            return None
        if not upstream:
            return socket.create_connection((address, port), timeout=proxy.CONNECT_S)
        if self.command == "CONNECT":
            return proxy.dial(upstream, tunnel_to=(host, port))
        return proxy.dial(upstream, tunnel_to=None)

    def _forwarded_request(self, url: SplitResult, upstream: SplitResult | None) -> bytes:
        """Return a plain request's head for its host, or the whole of it for an upstream proxy."""
        path = url._replace(scheme="", netloc="").geturl() or "/"
        body = b""
        dropped = {"host", "connection", "proxy-connection", "proxy-authorization"}
        our_headers = {"Host": url.netloc, "Connection": "close"}
        if upstream:
            content = self._read_body()
            if content is None:
                raise ValueError("the request is too large")
            body = content
            host = f"{url.hostname}:{url.port or 80}"
            path = f"http://{host}{path}"
            dropped.update(_FRAMING)
            our_headers |= {"Host": host, "Content-Length": str(len(body))}
            our_headers |= proxy.credentials(upstream)
        lines = [f"{self.command} {path} HTTP/1.1"]
        for name, value in our_headers.items():
            lines.append(f"{name}: {value}")
        for name, value in self.headers.items():
            if name.lower() not in dropped:
                lines.append(f"{name}: {value}")
        return "\r\n".join([*lines, "\r\n"]).encode("latin-1") + body

    def _upload(self, remote: socket.socket) -> None:
        with suppress(OSError, ValueError):
            while data := self.rfile.read1(1 << 16):
                remote.sendall(data)
            remote.shutdown(socket.SHUT_RDWR)
