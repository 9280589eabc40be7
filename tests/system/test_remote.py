"""Object stores that refuse or fail, as small servers on loopback."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from abtrial.errors import InputError
from abtrial.store import remote


class Store(BaseHTTPRequestHandler):
    """An S3 whose key may not delete."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def answer(self, status, text=""):
        self.send_response(status)
        self.send_header("etag", '"e"')
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def read_body(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        if "chunked" in self.headers.get("transfer-encoding", ""):
            while size := int(self.rfile.readline().split(b";")[0], 16):
                self.rfile.read(size + 2)
            while self.rfile.readline().strip():
                pass

    def do_HEAD(self):
        self.answer(200)

    def do_DELETE(self):
        self.answer(403, "<Error><Code>AccessDenied</Code><Message>No</Message></Error>")

    def do_PUT(self):
        self.read_body()
        self.server.written.add(self.path.partition("?")[0])
        self.answer(200)

    def do_POST(self):
        self.read_body()
        tag = "Initiate" if self.path.endswith("uploads") else "Complete"
        tag += "MultipartUploadResult"
        self.answer(200, f'<{tag}><UploadId>u</UploadId><ETag>"e"</ETag></{tag}>')

    def do_GET(self):
        self.answer(503)


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.written = set()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_an_upload_needs_no_deletion_and_a_deletion_names_its_permission(tmp_path, monkeypatch):
    (tmp_path / "table").write_text("rows")
    with serving() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        with remote.open_place("s3://results/x") as place:
            place.copy_from(remote.local_folder(tmp_path), "table")
            assert server.written == {"/results/x/table"}
            with pytest.raises(InputError, match="s3:DeleteObject"):
                place.delete("table")


def test_a_failing_gcs_is_given_up_on(monkeypatch):
    assert 2 * remote.GCS_RETRY_S < 60  # the bucket is asked for, and then listed
    monkeypatch.setattr(remote, "GCS_RETRY_S", 0.1)
    started = time.monotonic()
    with serving() as server:
        endpoint = f"scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        with (
            pytest.raises(InputError, match="cannot be used"),
            remote.open_place(f"gs://anonymous@results/x?{endpoint}") as place,
        ):
            place.files("lake/runs")
    assert time.monotonic() - started < 60
