"""A chat server on 127.0.0.1 whose every reply a test scripts."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, ending="stop", **fields):
    usage = {"prompt_tokens": 20, "completion_tokens": 2}
    return {
        "model": "mock",
        "choices": [{"finish_reason": ending, "message": {"content": content}}],
        "usage": usage,
    } | fields


def rejection(status, message, **details):
    return status, {"error": {"message": message, **details}}


def query_of(body):
    """The text that a request asks about, or None for a probe."""
    _, found, rest = body["messages"][-1]["content"].rpartition("Text: ")
    return rest.partition("\n")[0] if found else None


class ScriptedServer(ThreadingHTTPServer):
    """`answer` maps a request's body to a text, a reply, (status, content[, headers]) or `TRICKLE`."""

    TRICKLE = object()
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda body: "billing"
        #: The same for the requests that have no query.
        self.probe = lambda body: "four"
        #: The same for the Responses API. With it, the model has no other.
        self.respond = None
        self.models = [{"id": "mock"}]
        self.asked, self.probes = [], []
        #: The path and the headers of every request.
        self.received = []
        self.closing = threading.Event()

    @staticmethod
    def shorten_waits(monkeypatch):
        """Between the retries of a request."""
        monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.0005)
        monkeypatch.setattr("openai._base_client.MAX_RETRY_DELAY", 0.01)
        monkeypatch.setattr("icl.engines.api.transport.FIRST_WAIT", 0.0005)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.received.append((self.path, self.headers))
        self._send(200, {"data": self.server.models})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.received.append((self.path, self.headers))
        if server.respond and self.path.endswith("/responses"):
            return self._send(*server.respond(body))
        if server.respond or not self.path.partition("?")[0].endswith("/chat/completions"):
            return self._send(*rejection(404, "No such path"))
        is_probe = query_of(body) is None
        (server.probes if is_probe else server.asked).append(body)
        reply = (server.probe if is_probe else server.answer)(body)
        if reply is server.TRICKLE:
            return self._trickle()
        return (
            self._send(*reply)
            if isinstance(reply, tuple)
            else self._send(200, reply if isinstance(reply, dict) else completion(reply))
        )

    def _trickle(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
        while not self.server.closing.is_set():
            self.wfile.write(b" ")
            time.sleep(0.02)

    def _send(self, status, content, headers=()):
        encoded = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(encoded)))
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(encoded)
