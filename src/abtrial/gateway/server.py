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
    """The address to dial, if an entry of the form HOST, HOST:PORT or *.DOMAIN admits it.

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
        """The session keeps the log."""

    def do_POST(self) -> None:
        if self.command == "CONNECT" or not self.path.startswith("/"):
            self._proxy()
            return
        body = self._body()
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
                self.wfile.write(reply.content if self.command != "HEAD" else b"")
                return
            for chunk in reply.iter_bytes():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = do_POST

    def _body(self) -> bytes | None:
        room = MAX_REQUEST_MB << 20
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            size = int(self.headers.get("content-length", 0))
            return self.rfile.read(size) if 0 <= size <= room else None
        body = bytearray()
        while 0 <= (size := int(self.rfile.readline(100), 16)) <= room - len(body):
            body += self.rfile.read(size + 2)[:size]
            if not size:
                return bytes(body)
        return None

    def _proxy(self) -> None:
        tunnel = self.command == "CONNECT"
        url = urlsplit(f"//{self.path}" if tunnel else self.path)
        host, port, network = url.hostname or "", url.port or 80, self.session.variant.network
        target, self.close_connection = f"{host}:{port}"[:300], True
        via, remote = proxy.proxy_for("https" if tunnel else "http", host), None
        try:
            address = permitted_address(() if isinstance(network, str) else network, host, port)
            if address and via:
                remote = proxy.dial(via, (host, port) if tunnel else None)
            elif address:
                remote = socket.create_connection((address, port), timeout=proxy.CONNECT_S)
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
            if tunnel:
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                remote.sendall(self._passed_on(url, via))
            if tunnel or not via:  # a proxy would take a second request too, for any host
                threading.Thread(target=self._upload, args=[remote], daemon=True).start()
            try:
                while data := remote.recv(1 << 16):
                    self.wfile.write(data)
            finally:
                self.connection.shutdown(socket.SHUT_RDWR)

    def _passed_on(self, url: SplitResult, via: SplitResult | None) -> bytes:
        """A plain request's head for its host, or the whole of it for the host's own proxy."""
        path, body = url._replace(scheme="", netloc="").geturl() or "/", b""
        dropped = {"host", "connection", "proxy-connection", "proxy-authorization"}
        ours = {"Host": url.netloc, "Connection": "close"}
        if via:
            if (whole := self._body()) is None:
                raise ValueError("the request is too large")
            place = f"{url.hostname}:{url.port or 80}"
            path, body = f"http://{place}{path}", whole
            dropped.update(_FRAMING)
            ours |= {"Host": place, "Content-Length": str(len(body)), **proxy.credentials(via)}
        theirs = [(k, v) for k, v in self.headers.items() if k.lower() not in dropped]
        head = [
            f"{self.command} {path} HTTP/1.1",
            *(f"{k}: {v}" for k, v in (*ours.items(), *theirs)),
        ]
        return "\r\n".join([*head, "\r\n"]).encode("latin-1") + body

    def _upload(self, remote: socket.socket) -> None:
        with suppress(OSError, ValueError):
            while data := self.rfile.read1(1 << 16):
                remote.sendall(data)
            remote.shutdown(socket.SHUT_RDWR)
