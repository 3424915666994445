"""The commands, Python calls and routes, on a small bank and on a large one.

The pool is embedded before the clock starts. A bank embeds each query itself.
"""

import json
import shutil
import sys
import time
from contextlib import chdir, contextmanager
from functools import cache
from itertools import count

import httpx2

import icl
from benchmarks.measuring import ICL, scratch, seconds_and_megabytes, size, timed
from benchmarks.results import print_row
from benchmarks.samples import MINILM_ONNX, numbered_copies, read_rows, write_table
from benchmarks.serving import served
from icl.embedding.embedder import Embedder
from icl.learners.hybrid import prior
from icl.learners.hybrid.names import texts_to_embed
from icl.tasks.loading import load_task

#: The rows of the pool. A tenth of them have labels, and each other file has a tenth as many rows.
POOLS = size([300, 30_000], [200])
TASK = load_task("yahoo_answers")
QUERY = "Why is the sky blue?"
STUDY = {
    "task": {"classes": list(TASK.classes)},
    "data": {"train": "pool.csv", "test": "new.csv"},
    "embedder": MINILM_ONNX,
    "methods": ["random", "adaptive"],
    "budgets": [18, 100],
    "models": ["hybrid", "knn"],
    "replicates": 3,
    "test_size": 30,
}
#: In the order in which they run. `{}` stands for the bank.
COMMANDS = {
    "list": "list",
    "init": f"init {{}} --pool texts.csv --task task.json --embedder {MINILM_ONNX}",
    "label": "label {} --from labels.csv",
    "select": "select {} -n 20",
    "select --holdout": "select {} -n 20 --holdout",
    "label --by-model": "label {} --from pool.csv --by-model teacher",
    "teach": "teach {} --model teacher:FirstChoice -n 100",
    "status": "status {}",
    "evaluate": "evaluate {} new.csv",
    "shares": "shares {}",
    "predict": "predict {} new.csv -o out.csv",
    "predict --query": "predict {} --query Why?",
    "export": "export {} --format csv -o out.csv",
    "export a model": "export {} --format model -o model",
    "classes": "classes {} --add another",
    "conflicts": "conflicts {}",
    "merge": "merge {} copy",
    "extend": "extend {} new.csv",
    "embedder": "embedder {}",
    "run": "run study.json -o run",
    "report": "report run",
}
#: A language model that costs nothing.
TEACHER = """
import icl

class FirstChoice(icl.Engine):
    max_context = 512

    def count_tokens(self, prompt, continuations=()):
        return len(str(prompt).split()) + bool(continuations)

    def score(self, prompts, choices):
        return [[icl.ChoiceScore(-float(rank), 1) for rank in range(len(one))] for one in choices]
"""


@cache
def _rows(pool_rows):
    rows = numbered_copies(read_rows(TASK, "train"), 0, pool_rows + pool_rows // 10)
    texts = [row.example.text for row in rows] + texts_to_embed(icl.Task(**STUDY["task"]), [])
    Embedder(MINILM_ONNX).embed_with_layers(texts)
    return [(row.example.text, row.output) for row in rows]


@contextmanager
def _folder_with_files(pool_rows):
    """Yields each text's label."""
    rows = _rows(pool_rows)
    with scratch() as folder, chdir(folder):
        write_table(folder / "pool.csv", rows[:pool_rows])
        write_table(folder / "texts.csv", [(text, "") for text, _ in rows[:pool_rows]])
        write_table(folder / "labels.csv", rows[: pool_rows // 10])
        write_table(folder / "new.csv", rows[pool_rows:])
        (folder / "task.json").write_text(json.dumps(STUDY["task"]))
        (folder / "study.json").write_text(json.dumps(STUDY | {"pool_size": min(pool_rows, 3000)}))
        (folder / "teacher.py").write_text(TEACHER)
        yield dict(rows)


def _print_by_size(title, measure):
    results = []
    for pool_rows in POOLS:
        with _folder_with_files(pool_rows) as labels:
            results.append(dict(measure(labels)))
    print_row(title, *(f"{rows:,} texts" for rows in POOLS))
    for name in results[0]:
        print_row(name, *(result[name] for result in results))


def _label_pending(bank, labels):
    return bank.label([labels[example.text] for example in bank.pending])


def commands():
    """Each in a fresh process."""

    def measure(labels):
        floor = [sys.executable, "-c", "import onnxruntime, pydantic, scipy.linalg, tokenizers, typer"]
        yield "Python and its libraries", "{:.1f} s, {:.0f} MB".format(*seconds_and_megabytes(*floor))
        for name, line in COMMANDS.items():
            words = line.format("bank").split()
            yield name, "{:.1f} s, {:.0f} MB".format(*seconds_and_megabytes(ICL, *words))
            if name == "label":
                shutil.copytree("bank", "copy")
            elif name.startswith("select"):
                _label_pending(icl.Bank.open("bank"), labels)

    _print_by_size("icl", measure)


def _new_bank():
    return icl.Bank.create("bank", "texts.csv", task="task.json", embedder=MINILM_ONNX)


def calls():
    """Those that no command stands for, in one process."""

    def measure(labels):
        texts, bank = list(labels), _new_bank()
        prior._recent.clear()
        queries, pool = texts[bank.pool_size :], texts[: bank.pool_size]
        bank.label("labels.csv")
        few_labels = [labels[text] if row < len(queries) else None for row, text in enumerate(pool)]
        classifier = icl.Classifier(MINILM_ONNX)
        steps = {
            "Bank.open": lambda: icl.Bank.open("bank").demonstrations,
            "predictor": bank.predictor,
            "predictor and predict": lambda: bank.predictor().predict(queries),
            "nearest": lambda: bank.nearest(queries),
            "prompter and 30 texts": lambda: list(map(bank.prompter().text, queries[:30])),
            "add": lambda: bank.add(QUERY, labels[texts[0]]),
            "reopen": lambda: bank.reopen(bank.demonstrations[0].example.id),
            "skip": lambda: bank.skip(bank.pending[0].id),
            "rename_class": lambda: bank.rename_class(labels[texts[0]], "renamed"),
            "describe_class": lambda: bank.describe_class("renamed", "Its description."),
            "reopen_class": lambda: bank.reopen_class("renamed"),
            "picture": lambda: bank.picture("picture.png"),
            "graph": bank.graph,
            "to_dataset": bank.to_dataset,
            "icl.select": lambda: icl.select(pool, 100, embedder=MINILM_ONNX),
            "Classifier.fit": lambda: classifier.fit(pool, few_labels),
            "Classifier.predict": lambda: classifier.predict(queries),
            "icl.forecast": lambda: icl.forecast("study.json"),
        }
        return [(name, f"{timed(step)[1]:.2f} s") for name, step in steps.items()]

    _print_by_size("Call", measure)


def routes():
    """The first request to each, once the server has texts to offer."""

    def measure(labels):
        bank, times = _new_bank(), {}
        bank.label("labels.csv")
        bank.select(20, holdout=True)
        _label_pending(bank, labels)
        with served(bank) as (url, _), httpx2.Client(base_url=url, timeout=600) as client:

            def ask(path, **body):
                reply, seconds = timed(lambda: client.post(path, json=body) if body else client.get(path))
                times[path] = f"{1000 * seconds:,.0f} ms"
                assert reply.is_success, reply.text
                return reply.json() if path != "/" else None

            start, me = time.perf_counter(), {"annotator": "a"}
            shown = next(filter(None, (ask("/api/next", **me)["example"] for _ in count())))
            times["The first text"] = f"{1000 * (time.perf_counter() - start):,.0f} ms"
            for path in "/", "/healthz", "/api/bank", "/api/status", "/api/answers", "/api/shares":
                ask(path)
            ask("/predict", queries=list(labels)[bank.pool_size :][:1000])
            ask("/api/trial", query=QUERY)
            on_text, (first, second, *_) = me | {"id": shown["id"]}, TASK.classes
            ask("/api/suggestion", **on_text)
            ask("/api/answer", **on_text, label=first)
            ask("/api/correction", **on_text, label=second)
            ask("/api/undo", **on_text)
            ask("/api/new-class", name="another")
            ask("/api/cancel", cancelled="no-such-write")
        return times

    _print_by_size("Route", measure)
