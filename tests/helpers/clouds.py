"""Stand-ins for the clouds' front doors. Each checks its own credential, path and body.

Amazon's signatures are checked with `awscrt`, which shares no code with botocore.
"""

import base64
import io
import json
import re
import struct
import zlib
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote

import httpx2
from awscrt import auth, http
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from helpers.loopback import LoopbackServer
from helpers.model_server import KEY

AWS_ID, AWS_SECRET, REGION = "AKIAMADEUP0123456789", "made-up/secret+0123456789", "eu-west-1"
FOUNDRY_KEY = "made0up0foundry0key"
CLOUDS = ["bedrock", "bedrock-mantle", "vertex", "foundry"]
_PATHS = {
    "bedrock": r"/model/(?P<model>[^/]+)/(?P<verb>invoke|invoke-with-response-stream|count-tokens)",
    "bedrock-mantle": r"/anthropic/v1/messages(?P<verb>/count_tokens)?(\?beta=true)?",
    "vertex": r"/v1/projects/ours/locations/europe-west1/publishers/anthropic/models/"
    r"(?P<model>[^/]+):(?P<verb>rawPredict|streamRawPredict)",
    "foundry": r"/anthropic/v1/messages(?P<verb>/count_tokens)?(\?beta=true)?",
}


def signature(path, headers, content, service, secret):
    """What the `authorization` of this request should be."""
    names = re.search("SignedHeaders=([^,]+)", headers["authorization"])[1].split(";")
    kept = [(n, headers[n]) for n in names if n not in ("x-amz-date", "x-amz-security-token")]
    request = http.HttpRequest("POST", path, http.HttpHeaders(kept), io.BytesIO(content))
    token = headers["x-amz-security-token"]
    config = auth.AwsSigningConfig(
        algorithm=auth.AwsSigningAlgorithm.V4,
        credentials_provider=auth.AwsCredentialsProvider.new_static(AWS_ID, secret, token),
        region=REGION,
        service=service,
        date=datetime.strptime(headers["x-amz-date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC),
    )
    return auth.aws_sign_request(request, config).result().headers.get("authorization")


def frame(payload, **headers):
    head = b""
    for name, value in headers.items():
        name = ":" + name.replace("_", "-")
        head += (
            bytes([len(name)]) + name.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
        )
    start = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    start += zlib.crc32(start).to_bytes(4) + head + payload
    return start + zlib.crc32(start).to_bytes(4)


class Cloud(LoopbackServer):
    """What it accepts goes on to a `ModelServer`. `refusals` says why anything did not."""

    def __init__(self, kind, model, folder):
        super().__init__(_Handler)
        self.kind, self.model = kind, model
        self.paths, self.refusals, self.tokens, self.secret = [], [], [], AWS_SECRET
        self.after_frames = lambda frames: frames
        aws = {"AWS_ACCESS_KEY_ID": AWS_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET}
        aws |= {"AWS_SESSION_TOKEN": "made-up-session-token", "AWS_REGION": REGION}
        if kind == "vertex":
            self.environment = {
                "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
                "ANTHROPIC_VERTEX_PROJECT_ID": "ours",
                "CLOUD_ML_REGION": "europe-west1",
                "GOOGLE_APPLICATION_CREDENTIALS": self._service_account(folder),
            }
        elif kind == "foundry":
            self.environment = {
                "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/anthropic",
                "ANTHROPIC_FOUNDRY_API_KEY": FOUNDRY_KEY,
            }
        elif kind == "bedrock":
            self.environment = aws | {"ANTHROPIC_BEDROCK_BASE_URL": self.url}
        else:
            self.environment = aws | {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{self.url}/anthropic"}

    def _service_account(self, folder):
        key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
        self.public = key.public_key().public_bytes(pem, serialization.PublicFormat.PKCS1)
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {
            "type": "service_account",
            "project_id": "ours",
            "client_email": "trials@example.com",
            "private_key": private.decode(),
            "token_uri": f"{self.url}/token",
        }
        (folder / "account.json").write_text(json.dumps(account))
        return str(folder / "account.json")

    def admits(self, path, headers, content):
        given = headers.get("authorization", "")
        if self.kind == "foundry":
            return headers["x-api-key"] == FOUNDRY_KEY and not given
        if self.kind == "vertex":
            return [given.removeprefix("Bearer ")] == self.tokens[-1:]
        return "SignedHeaders" in given and given == signature(
            path, headers, content, self.kind, self.secret
        )


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        cloud, content = self.server, self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/token":
            jwt.decode(parse_qs(content.decode())["assertion"][0], certs=cloud.public)
            cloud.tokens.append(f"ya29.made-up-token-{len(cloud.tokens)}")
            return self._send(200, {"access_token": cloud.tokens[-1], "expires_in": 3600})
        cloud.paths.append(unquote(self.path))
        if not cloud.admits(self.path, self.headers, content):
            if cloud.kind == "bedrock":
                return self._refuse(403, "credential", "InvalidSignatureException")
            return self._refuse(401, "credential")
        if not (found := re.fullmatch(_PATHS[cloud.kind], self.path)):
            return self._refuse(404, f"path {self.path}")
        body, in_path = json.loads(content), found.groupdict().get("model")
        if cloud.kind != "vertex" and "format" in body.get("output_config", {}):
            return self._refuse(400, "output_config.format")
        if "count" in self.path:
            name = "inputTokens" if cloud.kind == "bedrock" else "input_tokens"
            return self._send(200, {name: 7})
        if in_path:
            extra = {"model", "context_management"} | (
                {"stream"} if cloud.kind == "bedrock" else set()
            )
            if extra & body.keys() or not body["anthropic_version"].startswith(cloud.kind):
                return self._refuse(400, f"body {sorted(body)}", "ValidationException")
            body |= {"model": unquote(in_path), "stream": "stream" in found["verb"]}
        body["model"] = body["model"].rpartition("anthropic.")[2]
        reply = httpx2.post(f"{cloud.model.url}/v1/messages", json=body, headers={"x-api-key": KEY})
        if cloud.kind != "bedrock" or not body["stream"] or reply.status_code != 200:
            return self._send(reply.status_code, reply.content, reply.headers["content-type"])
        events = [line[6:] for line in reply.content.splitlines() if line.startswith(b"data: ")]
        chunks = (json.dumps({"bytes": base64.b64encode(e).decode()}).encode() for e in events)
        frames = [frame(chunk, message_type="event", event_type="chunk") for chunk in chunks]
        content = b"".join(cloud.after_frames(frames))
        return self._send(200, content, "application/vnd.amazon.eventstream")

    def _refuse(self, status, why, exception=None):
        self.server.refusals.append(why)
        self._send(status, {"message": f"Wrong {why}."}, exception=exception)

    def _send(self, status, body, kind="application/json", exception=None):
        self.send_response(status)
        self.send_header("content-type", kind)
        name = "x-amzn-requestid" if self.server.kind == "bedrock" else "request-id"
        self.send_header(name, f"req-{len(self.server.paths)}")
        if exception:
            self.send_header("x-amzn-errortype", exception)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())
