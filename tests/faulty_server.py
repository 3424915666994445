"""An OpenAI-compatible server that fails on purpose. Its "model" repeats the last label it was shown."""

import json
import random
import re
import threading
import time
from collections import Counter
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import GPT2
from transformers import AutoTokenizer

FAULTS = ("429", "500", "dropped", "broken JSON", "no log-probabilities")


@cache
def gpt2_tokenizer():
    return AutoTokenizer.from_pretrained(GPT2)


class FaultyServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.key = None
        self.chat = self.completions = self.logprobs = True
        self.reasoning = False
        #: The status and content that every path but the completions gives, if not the usual.
        self.elsewhere = None
        self.latency = 0
        self.retry_after = "0"
        #: Gives the fault for a request's body, or None.
        self.fault = lambda body: None
        #: Gives the reply's text for a prompt, or None for the usual.
        self.say = lambda prompt: None
        self.requests, self.arrivals, self.valid, self.faults = [], [], Counter(), Counter()
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()

    def fail_at_random(self, share):
        rng = random.Random(0)
        self.fault = lambda body: rng.choice(FAULTS) if rng.random() < share else None

    def handle_error(self, request, client_address):
        """Clients hang up on purpose too."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.server.elsewhere:
            self._send(*self.server.elsewhere)
        elif self._authorised():
            self._send(200, {"data": [{"id": "mock"}, {"id": "other"}]})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        offered = {"/v1/chat/completions": server.chat, "/v1/completions": server.completions}
        if not self._authorised():
            return
        if server.elsewhere and self.path not in offered:
            self._send(*server.elsewhere)
            return
        if not offered.get(self.path):
            self._refuse(404, "No such path")
            return
        with server.lock:
            server.requests.append(body)
            server.arrivals.append(time.monotonic())
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
            fault = server.fault(body)
            server.faults[fault] += 1
        time.sleep(server.latency)
        with server.lock:
            server.in_flight -= 1
        if body["model"] not in ("mock", "other"):
            self._refuse(404, f"The model {body['model']} does not exist")
        elif server.reasoning and {"max_tokens", "temperature", "logprobs", "stop"} & body.keys():
            self._refuse(400, "Unsupported parameter")
        elif fault == "dropped":
            self.close_connection = True
        elif fault == "broken JSON":
            self._send(200, '{"choices": [{"te')
        elif fault == "filtered":
            self._refuse(400, "Filtered", code="content_filter")
        elif fault and fault.isdigit():
            self._refuse(int(fault), "Not now")
        else:
            with server.lock:
                server.valid[json.dumps(body, sort_keys=True)] += not fault
                reply = self._complete(body, with_logprobs=server.logprobs and not fault)
            self._send(200, reply)

    def _complete(self, body, with_logprobs):
        messages = body.get("messages")
        prompt = "\n".join(message["content"] for message in messages) if messages else body["prompt"]
        shown = re.findall(r"Topic:\s(\w+)", prompt) or ["billing"]
        text = self.server.say(prompt) or shown[-1]
        usage = {"prompt_tokens": len(gpt2_tokenizer()(prompt)["input_ids"]), "completion_tokens": 1}
        choice = {"finish_reason": "stop", **({"message": {"content": text}} if messages else {"text": text})}
        if self.server.reasoning:
            usage |= {"completion_tokens": 101, "completion_tokens_details": {"reasoning_tokens": 100}}
            if body["max_completion_tokens"] <= 100:
                choice = {"finish_reason": "length", "message": {"content": ""}}
        if with_logprobs and body.get("logprobs"):
            best = {"token": text, "logprob": -0.1 - len(prompt) % 7 / 20}
            choice["logprobs"] = {
                "content": [best | {"top_logprobs": [best, {"token": "login", "logprob": -3}]}]
            }
        return {"model": body["model"], "choices": [choice], "usage": usage}

    def _authorised(self):
        given = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.server.key not in (None, given):
            self._refuse(401, f"Incorrect API key provided: {given}")
        return self.server.key in (None, given)

    def _refuse(self, status, message, code=None):
        self._send(status, {"error": {"message": message, "code": code}})

    def _send(self, status, content):
        encoded = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        if status == 429:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(encoded)
