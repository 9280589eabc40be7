"""A streaming bot with a known queue: so many workers, and a set time to the first token."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler

from helpers.loopback import LoopbackServer


class QueueBot(LoopbackServer):
    """A request's `service_s` is its time on a worker. One with `locked` also holds a global lock.

    `waits` are the true seconds from each arrival to its first token, by the request's `arm`.
    """

    request_queue_size = 256

    def __init__(self, workers, most_waiting=1000):
        super().__init__(_Handler)
        self.most_waiting = most_waiting
        self.workers, self.lock = threading.Semaphore(workers), threading.Lock()
        self.waits, self.present, self.company = {}, {}, []

    def variant(self, arm, service_s, **more):
        body = {"arm": arm, "service_s": service_s, "message": "${message}", **more}
        http = {"body": body, "reply": "text", "input_tokens": "in", "output_tokens": "out"}
        return {"agent": "chat", "stream": True, "base_url": self.url, "http": http}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        bot, arrived = self.server, time.monotonic()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if len(bot.present) >= bot.most_waiting:
            self.send_response(503)
            self.send_header("retry-after", "0.1")
            return self.end_headers()
        bot.present[self] = body["arm"]
        bot.company.append(list(bot.present.values()))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        with bot.workers, bot.lock if body.get("locked") else threading.Lock():
            time.sleep(body["service_s"])
        bot.waits.setdefault(body["arm"], []).append(time.monotonic() - arrived)
        self.wfile.write(b'data: {"text": "Hello"}\n\n')
        time.sleep(0.05)
        del bot.present[self]
        last = {"text": " there.", "in": 1000, "out": 100, "done": True}
        return self.wfile.write(f"data: {json.dumps(last)}\n\n".encode())
