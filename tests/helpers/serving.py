"""Driving a real Prefect server, and the processes around it, from outside."""

import json
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from helpers.experiments import write_experiment
from helpers.running import shell, wait_until

FINAL = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}
RULES = {
    "rules": [{"name": "good", "type": "binary", "better": "higher", "jq": '.final | test("good")'}]
}


def write_gated(folder, answers, **keys):
    """Six seeds, the fewest that can show a regression. Each variant prints its answer."""
    keys = {"rules": "rules.yaml", "analysis": {"primary": "good"}, "sandbox": "local"} | keys
    keys.setdefault("variants", {name: shell(f"echo {text}") for name, text in answers.items()})
    files = {"rules.yaml": RULES} | keys.pop("files", {})
    return write_experiment(folder, seed_count=6, files=files, **keys)


def free_port():
    """The next one is free too."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, suppress(OSError, OverflowError):
            port = first.getsockname()[1]
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port


def popen(command, **options):
    """A process that heeds Ctrl-C, even if these tests are a background job, which ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(list(map(str, command)), **options)
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def started(command, log, **options):
    """A process that writes to the file `log`, and is ended with the block."""
    with log.open("ab") as out:
        process = popen(command, stdout=out, stderr=out, **options)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(40)
        process.kill()


def await_text(text, log, process):
    wait_until(lambda: text in log.read_text() or process.poll() is not None, 300)
    assert text in log.read_text(), log.read_text()


class Api:
    def __init__(self, url, **options):
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60, **options)

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def post(self, path, **body):
        while (reply := self.http.post(path, json=body)).status_code == 503:  # SQLite is busy
            time.sleep(0.2)
        return reply.raise_for_status().content and reply.json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def ended(self, flow_run_id):
        def final():
            time.sleep(0.4)
            found = self.get(f"/flow_runs/{flow_run_id}")
            return found["state_type"] in FINAL and found

        return wait_until(final, 240)

    def save_secret(self, name, value):
        kind = self.get("/block_types/slug/secret")["id"]
        wanted = {"block_type_id": {"any_": [kind]}}
        schema = self.post("/block_schemas/filter", block_schemas=wanted)[0]["id"]
        block = {"name": name, "block_type_id": kind, "block_schema_id": schema}
        self.post("/block_documents/", **block, data={"value": value})

    def of(self, kind, flow_run_id):
        """A flow run's `artifacts` or `task_runs`."""
        return self.post(f"/{kind}/filter", flow_runs={"id": {"any_": [flow_run_id]}})


class Webhook(ThreadingHTTPServer):
    """Keeps what is posted, and answers with `statuses`, then with 200."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}/services/a-secret-path"
        self.posts, self.statuses = [], list(statuses)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Receiver(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.end_headers()
