"""Model names, naive oracles and builders that several test files use."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from html.parser import HTMLParser
from pathlib import Path
from urllib.request import urlopen

from icl.core.records import Demonstration, Example
from icl.demo import STUDY
from icl.embedding.pool import TextPool
from icl.learners.inference_options import ALL_OFF
from icl.learners.labelled_set import LabelledSet
from icl.selection.loop import selection_rounds
from icl.selection.state import SelectionState
from icl.tasks.reading import ExampleRow, LabelReader

GPT2 = "openai-community/gpt2"
DISTILGPT2 = "distilbert/distilgpt2"
DISTILROBERTA = "distilbert/distilroberta-base"
SMOL = "HuggingFaceTB/SmolLM2-135M"
SMOL_CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MINILM = "onnx:Xenova/all-MiniLM-L6-v2"
#: A language model without post-processing, as in the papers.
PLAIN = {"smooth": False, "calibrate": False, "blend": 0}
POOL_CSV = STUDY.parent / "pool.csv"
TEST_CSV = Path(__file__).parent / "fixtures" / "support" / "test.csv"
SUPPORT_TASK = TEST_CSV.with_name("support.yaml")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def support_rows(name="pool"):
    return [(row["text"], row["label"]) for row in read_csv({"pool": POOL_CSV, "test": TEST_CSV}[name])]


def demonstrations(pairs):
    return [Demonstration(Example(str(i), {"text": text}), label) for i, (text, label) in enumerate(pairs)]


def labelled_set(task, pairs, embedder):
    shown = demonstrations(pairs)
    return LabelledSet(task, TextPool([d.example for d in shown], embedder), shown, pipeline=ALL_OFF)


def run_selection(selector, pool, count, labelled=(), acquisition_model=None, gold_labels=None):
    state = SelectionState(pool, labelled, {}, 0, acquisition_model)
    return [row for rows in selection_rounds(selector, state, count, gold_labels=gold_labels) for row in rows]


def read_label(task, cell, place, example=None):
    row = ExampleRow(example or task.placeholder, place, {})
    return LabelReader("rows.jsonl", task, task.output).read(cell, row)


def plain_logprob(model, ids, start):
    """The log-probability of ids[start:], from one plain forward pass."""
    import torch

    with torch.inference_mode():
        kept = len(ids) - start + 1
        rows = model(input_ids=torch.tensor([ids]), logits_to_keep=kept).logits[0, -kept:-1].log_softmax(-1)
    return sum(row[token].item() for row, token in zip(rows, ids[start:], strict=True))


def icl_command(*arguments):
    return [str(Path(sys.executable).with_name("icl")), *map(str, arguments)]


def run_icl(*arguments, **options):
    return subprocess.run(icl_command(*arguments), capture_output=True, text=True, timeout=600, **options)


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def recording(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, recording)
    return calls


def selections(results):
    return [json.loads(path.read_text()) for path in (results.folder / "selections").iterdir()]


def stored_rows(results, cell):
    lines = (results.folder / "cells" / f"{cell['key']}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines[1:]))


def accuracies(results):
    return [row for row in results.rows if row["metric"] == "accuracy"]


def all_rows(results):
    return [row for cell in results.cells for row in stored_rows(results, cell)]


@contextmanager
def serving(command, log, **environment):
    """Runs a server on a free local port, which replaces PORT in the command, and yields its base URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    command = [port if word == "PORT" else str(word) for word in command]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
    try:
        for _ in range(1200):
            assert server.poll() is None, log.read_text()[-3000:]
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        server.wait(60)
