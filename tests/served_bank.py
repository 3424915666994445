"""Runs `icl serve` on 127.0.0.1, as a user would."""

import json
import multiprocessing
import os
import re
import signal
import sys
import time
from contextlib import contextmanager

import httpx2
from bank_helpers import make_bank
from helpers import ONNX_MINILM, icl_command

from icl.cli.main import main

WORD_HASH = "toy_parts:WordHash"


def light_bank(folder, rows=None, header=("id", "text"), **options):
    return make_bank(folder, rows, header, **{"embedder": ONNX_MINILM} | options)


def hashed_bank(folder, rows=None, header=("id", "text"), **options):
    """For a test that needs no good model. Its server starts at once."""
    return make_bank(folder, rows, header, embedder=WORD_HASH, **options)


def log_lines(bank):
    lines = map(json.loads, (bank.path / "labels.jsonl").read_text().splitlines())
    return [line for line in lines if "commit" not in line]


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


# Loading the libraries takes most of a server's start, so each is forked from a process that has them.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["icl.cli.main", "icl.server.running", "onnxruntime", "scipy.optimize", "httpx2", "pydantic.v1"]
)


def _run_command(command, environment, output):
    sys.stdout = os.fdopen(output.fileno(), "w", closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    main()


class Server:
    """Runs the command's `main` in a process of its own. `.ci/light` starts the executable itself."""

    def __init__(self, bank, options, environment):
        self._bank, self._options = bank, options
        self._environment = os.environ | environment
        self.port = 0
        self.start()
        self.client = httpx2.Client(base_url=self.url, trust_env=False, timeout=60)

    def start(self, bank=None):
        """After a kill, on the same port, and with the first bank unless another is given."""
        path = (bank or self._bank).path
        is_hashed = any(WORD_HASH in file.read_text() for file in path.glob("bank.json"))
        options = [
            *self._options,
            "--port",
            str(self.port),
            *(["--embedder", WORD_HASH] if is_hashed else []),
        ]
        self._output, child_end = _FORKS.Pipe(duplex=False)
        command = icl_command("serve", path, *options)
        self.process = _FORKS.Process(target=_run_command, args=(command, self._environment, child_end))
        self.process.start()
        child_end.close()
        with os.fdopen(self._output.fileno(), closefd=False) as output:
            self.printed = output.readline()
        self.url, self.port = re.search(r"(http://127.0.0.1:(\d+))/", self.printed).groups()

    def kill(self):
        self.process.kill()
        self.process.join()
        self._output.close()

    @contextmanager
    def hanging(self):
        """It accepts requests, and answers them only after the block."""
        os.kill(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.process.pid, signal.SIGCONT)

    def refusal(self, route, **body):
        response = self.client.post(f"/api/{route}", json=body)
        return response.status_code, response.json().get("detail")

    def api(self, route, **body):
        response = self.client.post(f"/api/{route}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def next_text(self, annotator, **others):
        """The example, or None at the end of the pool."""
        (reply,) = eventually(
            lambda: [
                one for one in [self.api("next", annotator=annotator, **others)] if not one["is_picking"]
            ]
        )
        return reply["example"]

    def predict(self, queries, **others):
        response = self.client.post("/predict", json={"queries": queries, **others})
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def served(bank, *options, **environment):
    server = Server(bank, options, environment)
    try:
        yield server
    finally:
        server.client.close()
        server.kill()
