"""A study and a bank of each kind of task, through public names only, so that any release can run them.

`python tests/released/scenarios.py ARCHIVE.zip` records what the installed release gives. The archive in
tests/fixtures was recorded by a533f9d, and must never be recorded again: a later release adds its own.
"""

import csv
import json
import os
import re
import shutil
import sqlite3
import sys
import tempfile
import threading
import zlib
from contextlib import closing, contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from filelock import FileLock

import icl

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# A server's address is part of its replies' keys, so the port cannot be a free one.
PORT = 18733
SERVER = {"base_url": f"http://127.0.0.1:{PORT}/v1", "max_context": 700, "max_shots": 3}
# The release's studies and selections were plain. These settings are the upgrade step that keeps them so.
PLAIN = {"smooth": False, "calibrate": False, "blend": 0}
CLASSES = ["delivery", "billing", "return", "login", "product", "damage", "cancel", "privacy"]
TASKS = {
    "classes": {"classes": CLASSES, "groups": "channel", "template": "Ticket: {{ text }}\nTopic:"},
    "choices": {"inputs": ["text", "options"], "choices": "options", "output_as": "letter"},
    "text": {"matching": "rouge_l"},
    "answers": {"output_as": "answers", "matching": "squad", "unit": "author"},
    "sql": {"output_as": "sql", "template": "Question: {{ text }}\nSQL:"},
    "dialogue": {"inputs": ["before", "text"], "state": "before", "unit": "author", "order": "turn"},
}
NO_ANSWER = "No idea"
TRAIN, TEST = slice(0, 60), slice(60, 90)


def rows_of(kind):
    """Model-written messages, with outputs that follow from their topics."""
    with (Path(__file__).parent / "messages.csv").open(encoding="utf-8", newline="") as file:
        messages = list(csv.DictReader(file))
    rows = []
    for number, message in enumerate(messages):
        topic = message["label"]
        options = [CLASSES[(CLASSES.index(topic) + step - number % 3) % 8] for step in range(3)]
        before = {"topic": messages[number - 1]["label"]} if number % 3 else {}
        label = {
            "classes": topic,
            "choices": "ABC"[number % 3],
            "text": f"A message about {topic}",
            "answers": [topic, f"the {topic} team"],
            "sql": f"SELECT n FROM topics WHERE name = '{topic}'",
            "dialogue": {"topic": topic},
        }[kind]
        extras = {"options": options, "before": before, "author": f"a{number // 3}", "turn": number % 3}
        rows.append({**message, **extras, "id": f"m{number}", "label": label})
    return rows


def write_inputs(folder, kind):
    (folder / "db").mkdir(parents=True, exist_ok=True)
    (folder / "task.yaml").write_text(json.dumps(TASKS[kind]))
    for name, part in ("train", TRAIN), ("test", TEST):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows_of(kind)[part]))
    if not (database := folder / "db" / "topics.sqlite").exists():
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("CREATE TABLE topics (n, name)")
            connection.executemany("INSERT INTO topics VALUES (?, ?)", enumerate(CLASSES))


def study_of(kind):
    chat = {
        "model": "openai:mock",
        "as": "chat",
        "chat": True,
        "price": {"input": 1, "output": 2},
        **SERVER,
        **PLAIN,
    }
    plain = {"model": "openai:mock", "as": "plain", "chat": False, **SERVER, **PLAIN}
    study = {
        "task": "task.yaml",
        "data": {"train": "train.jsonl", "test": "test.jsonl"},
        "pool_size": 50,
        "test_size": 30 if "unit" in TASKS[kind] else 12,
        "smallest_group": 2,
        "embedder": MINILM,
        "methods": ["random", "auto"],
        "budgets": [0, 6],
        "seeds": [0, 1],
        "models": [chat, plain],
    }
    if kind == "classes":
        voting = {"name": "votek", "k": 5, "model": "chat"}
        uncertain = {"name": "entropy", "initial": 4, "batch": 4, "model": "knn"}
        adjusted = chat | {"as": "adjusted", "calibrate": True, "blend": True, "smooth": True}
        study |= {"methods": ["random", "auto", voting, uncertain], "budgets": [0, 12, "all"]}
        study |= {
            "models": [chat, adjusted, *({"model": name, "smooth": False} for name in ("knn", "linear"))]
        }
    if kind == "choices":
        study |= {"retrieval": ["similar", "random", "fixed"], "methods": ["random"]}
    return study


def run_study(folder, kind):
    (folder / "study.yaml").write_text(json.dumps(study_of(kind)))
    return icl.run(folder / "study.yaml", folder / "run", progress=False)


def build_bank(folder, kind):
    """Gives the ids that each round offered. It names `auto`, since a new bank may have a better default."""
    bank = icl.Bank.create(
        folder / "bank", folder / "train.jsonl", task=folder / "task.yaml", label_column="", embedder=MINILM
    )
    gold = {row["id"]: row["label"] for row in rows_of(kind)}
    asking = {
        "model": "openai:mock",
        "model_settings": SERVER | PLAIN | {"chat": True},
        "initial": 4,
        "batch": 4,
    }
    picks = []
    for size, options in (
        (10, {"method": "auto"}),
        (4, {"method": "least-confidence", **asking}),
        (8, {"holdout": True}),
    ):
        picks.append(ids := [example.id for example in bank.select(size, **options).examples])
        bank.label({key: gold[key] if isinstance(gold[key], str) else json.dumps(gold[key]) for key in ids})
    bank.skip(picks[0][0])
    bank.reopen(picks[0][1])
    picks.append([example.id for example in bank.select(3, "mfl", seed=1).examples])
    return picks


def use_bank(folder, kind):
    """Gives all that the bank says, as JSON values."""
    bank = icl.Bank.open(folder / "bank")
    queries = [
        {
            name: row[name] if isinstance(row[name], str) else json.dumps(row[name])
            for name in bank.task.inputs
        }
        for row in rows_of(kind)[TEST][:4]
    ]
    models = [("openai:mock", SERVER | {"chat": chat}) for chat in (True, False)]
    models += [(name, {}) for name in ("knn", "linear") if kind == "classes"]
    bank.export(folder / "tasks.json", "label-studio")
    said = {
        "demonstrations": [(demo.example.id, demo.output) for demo in bank.demonstrations],
        "pending": [example.id for example in bank.pending],
        "predictions": [
            list(map(asdict, bank.predictor(model, **settings).predict(queries)))
            for model, settings in models
        ],
        "rows": list(
            bank.predict_rows(folder / "test.jsonl", models[0][0], show_prompt=True, **models[0][1])
        ),
        "prompts": [[bank.prompter(600).text(one), bank.prompter(600).messages(one)] for one in queries],
        "nearest": [[demo.example.id for demo in near] for near in bank.nearest(queries, 3)],
        "status": asdict(bank.status(models[0][0], **models[0][1])),
        "label_studio": [(folder / name).read_text() for name in ("tasks.json", "tasks.config.xml")],
    }
    return json.loads(json.dumps(said))


class CopyingModel(BaseHTTPRequestHandler):
    """Repeats the nearest demonstration's answer, with log-probabilities that are a hash of the text."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send(200, {"data": [{"id": "mock"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("completions"):
            self.send(404, {"error": {"message": "No such path"}})
            return
        self.server.completions.append(body)
        choice = self.echo(body["prompt"]) if body.get("echo") else self.answer(body)
        usage = {
            "prompt_tokens": len(str(body.get("prompt") or body["messages"])) // 4,
            "completion_tokens": 1,
        }
        self.send(200, {"model": "mock", "choices": [choice | {"finish_reason": "stop"}], "usage": usage})

    def echo(self, prompt):
        words = list(re.finditer(r"\s*\S+", prompt + " x"))
        logprobs = [logprob_of(prompt[: word.end()]) for word in words]
        return {
            "text": prompt + " x",
            "logprobs": {"tokens": [w[0] for w in words], "token_logprobs": logprobs},
        }

    def answer(self, body):
        if messages := body.get("messages"):
            prompt, text = str(messages), messages[-2]["content"] if len(messages) > 1 else NO_ANSWER
        else:
            prompt, answers = body["prompt"], re.findall(r"^\w+: (.+)\n\n", body["prompt"], re.MULTILINE)
            text = answers[-1] if answers else NO_ANSWER
        best = {"token": text.split()[0], "logprob": logprob_of(prompt) / 4}
        other = {"token": "login", "logprob": logprob_of(prompt + "?") - 1}
        choice = {"message": {"content": text}} if messages else {"text": text}
        return choice | {"logprobs": {"content": [best | {"top_logprobs": [best, other]}]}}

    def send(self, status, content):
        encoded = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)


def logprob_of(text):
    return -0.01 - zlib.crc32(text.encode()) % 1000 / 400


@contextmanager
def serving():
    """Yields the list of the completions that are asked for."""
    with (
        FileLock(Path(tempfile.gettempdir(), f"icl-kit-tests-{PORT}.lock")),
        ThreadingHTTPServer(("127.0.0.1", PORT), CopyingModel) as server,
    ):
        server.completions = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.completions
        finally:
            server.shutdown()


def record(archive):
    with tempfile.TemporaryDirectory() as name, serving():
        root = Path(name)
        os.environ["ICL_CACHE"] = str(root / "cache")
        for kind in TASKS:
            write_inputs(folder := root / kind, kind)
            results = run_study(folder, kind)
            said = {"conclusion": results.conclusion, "warnings": results.warnings}
            said |= {"picks": build_bank(folder, kind), "bank": use_bank(folder, kind)}
            (folder / "said.json").write_text(json.dumps(said))
            shutil.rmtree(folder / "run" / "report" / "plots")
            (folder / "run" / "report" / "index.html").unlink()
        for unwanted in "embeddings.sqlite", "files.sqlite":
            (root / "cache" / unwanted).unlink(missing_ok=True)
        shutil.make_archive(archive.removesuffix(".zip"), "zip", root)


if __name__ == "__main__":
    record(sys.argv[1])
