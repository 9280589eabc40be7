"""A company's proxy, which asks for a password and answers TLS under its own authority."""

import base64
import ssl
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from abtrial.sandbox import proxy
from abtrial.sandbox.docker import engine
from abtrial.sandbox.docker.bases import default_image
from helpers.running import files_holding, run_one, shell

PASSWORD = "made-up-proxy-password"
FETCH = "curl -sSf https://packages.example/one"


class Intercepting(BaseHTTPRequestHandler):
    """It answers for every host itself, and dials none."""

    def log_message(self, *args):
        pass

    def admitted(self):
        pair = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        self.server.asked.append(f"{self.command} {self.path}")
        if not (found := self.headers["proxy-authorization"] == f"Basic {pair}"):
            self.send_error(407)
        return found

    def do_GET(self):
        if self.admitted():
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nplain\n")

    def do_CONNECT(self):
        if self.admitted():
            self.wfile.write(b"HTTP/1.0 200 Connected\r\n\r\n")
            with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
                inner.recv(4096)
                inner.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 10\r\n\r\na package\n")


@pytest.fixture
def company(tmp_path, monkeypatch):
    """On the address that this machine has in the engine's bridge network."""
    address = engine.connect().networks.get("bridge").attrs["IPAM"]["Config"][0]
    address = address.get("Gateway") or address["Subnet"].replace(".0/16", ".1")
    both = tmp_path / "authority.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=packages.example"
    extra = ["-addext", "subjectAltName=DNS:packages.example", "-keyout", "-"]
    both.write_bytes(subprocess.check_output([*command.split(), *extra], stderr=subprocess.DEVNULL))
    with ThreadingHTTPServer((address, 0), Intercepting) as server:
        server.asked, server.tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(both)
        server.handle_error = lambda *args: None  # a client that does not trust it
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:{PASSWORD}@{address}:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        monkeypatch.setenv("SSL_CERT_FILE", str(both))
        yield server
        server.shutdown()


@pytest.mark.docker
@pytest.mark.bridge
@pytest.mark.full
def test_it_serves_a_build_a_setup_and_the_allowed_hosts(company, tmp_path, data):
    client = engine.connect()
    dockerfile = f"FROM {default_image(client)}\nRUN {FETCH} > /built # {uuid.uuid4()}\n"
    script = (
        f"cat /built set-up; {FETCH}; curl -sS http://packages.example/two; "
        "curl -s https://other.example; curl -s http://other.example >/dev/null; "
        f"env | grep -c {PASSWORD[-14:]}; grep -c PRIVATE $SSL_CERT_FILE; "
        "ls /opt/abtrial | grep -c proxy"
    )
    setup = shell(script, dockerfile="image", setup=[f"{FETCH} > set-up"])
    files = {"image/Dockerfile": dockerfile, "image/.dockerignore": "*"}
    done = run_one(tmp_path, setup | {"network": ["packages.example"]}, "docker", files=files)

    assert done.stdout == "a package\n" * 3 + "plain\n0\n0\n0\n"
    assert set(company.asked) == {
        "CONNECT packages.example:443",
        "GET http://packages.example:80/two",
    }
    image = client.images.get(done.trial.image)
    assert PASSWORD not in f"{image.attrs} {image.history()}" and not files_holding(PASSWORD, data)


def test_a_proxy_on_loopback_is_not_given_to_containers(monkeypatch):
    monkeypatch.setenv("https_proxy", "localhost:3128")
    monkeypatch.setenv("http_proxy", "http://me:word@proxy.example:80")
    assert "HTTP_PROXY" in proxy.build_env() and "HTTPS_PROXY" not in proxy.build_env()
    assert "word" not in proxy.without_password("through http://me:word@proxy.example:80")
