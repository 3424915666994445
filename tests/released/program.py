"""A program written against a533f9d, which uses every public name of its docs. It must run unchanged.

Run it in an empty folder, as `python program.py`. It needs the extras `dspy` and `langchain`.
"""

import csv
import json
import math
import shutil
import warnings
from pathlib import Path

import dspy
import numpy as np
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.integrations.dspy import BankFewShot, trainset
from icl.integrations.langchain import BankExampleSelector

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LANGUAGE_MODEL = "hf:distilbert/distilgpt2"
MESSAGES = Path(__file__).parent / "messages.csv"
with MESSAGES.open(encoding="utf-8", newline="") as messages:
    GOLD = {row["text"]: row["label"] for row in csv.DictReader(messages)}
CLASSES = sorted(set(GOLD.values()))
QUERY = "Where is my parcel?"


class Longest(icl.Selector):
    needs_model = True

    def __init__(self, first=2):
        self.first = first

    def propose(self, state, count):
        rows = [int(row) for row in np.flatnonzero(state.available)]
        assert np.allclose(np.linalg.norm(state.pool.vectors, axis=1), 1, atol=1e-4)
        assert set(state.labels) == set(state.labelled)
        assert isinstance(state.seed, int)
        if state.labels:
            assert all(one.confidence <= 0 for one in state.model(state.labels, rows[:3]))
        rows.sort(key=lambda row: -len(state.pool.examples[row].text))
        return rows[: count if state.labelled else min(count, self.first)]


class Scoring(icl.Engine):
    max_context = 900

    def count_tokens(self, prompt, choices=()):
        return len(prompt) + max(map(len, choices), default=0)

    def score(self, prompts, choices):
        pairs = zip(prompts, choices, strict=True)
        return [[icl.ChoiceScore(-1 / (1 + text.count(one)), 1) for one in own] for text, own in pairs]


class Chatting(icl.Engine):
    max_context = 900
    chat = True
    gives_logprobs = False

    def count_tokens(self, prompt, choices=()):
        return sum(len(message["content"]) for message in prompt)

    def generate(self, prompts, max_new_tokens, stop=()):
        return [icl.Generation(prompt[-2]["content"] if prompt[1:] else "?", 1) for prompt in prompts]


class Majority(icl.Learner):
    def __init__(self):
        # Names that a user's class may well have, and that no later base class may claim.
        self.engine = self.identity = self.name = self.model = self.settings = self.seed = "mine"

    def fit(self, labelled):
        return Commonest(labelled)


class Commonest(icl.Predictor):
    def answer(self, queries, left_out):
        self.usage = self.prompt = self.pool = self.model = "mine"
        predictions = []
        for own in left_out:
            outputs = [demo.output for at, demo in enumerate(self.demonstrations) if at != own]
            best = max(self.task.classes, key=outputs.count)
            predictions.append(icl.Prediction(best, confidence=math.log(outputs.count(best) / len(outputs))))
        return predictions


class Letters:
    def encode(self, texts):
        return [[text.count(letter) for letter in "aeioustrnl"] for text in texts]


def share_right(outputs, golds):
    return sum(output == gold for output, gold in zip(outputs, golds, strict=True)) / len(golds)


def selecting():
    texts = list(GOLD)
    first = icl.select(texts, 2, method="mfl", embedder=MINILM, seed=0, ray=None)
    more = icl.select(texts, 3, "fast-votek", embedder=MINILM, labelled=first, k=5, rho=10)
    assert len({*first, *more}) == 5
    vectors = np.random.default_rng(0).normal(size=(40, 8))
    for method in "auto", "random", "diversity", "kmeans", "typiclust", "ideal":
        assert len(set(icl.select(vectors, 4, method))) == 4
    with warnings.catch_warnings(record=True, action="always") as caught:
        icl.select(texts[:3], 5, embedder=f"{__name__}:Letters")
    assert caught[0].category is icl.Notice
    try:
        icl.select(vectors, 1, "votek")
    except icl.IclError as error:
        refusal = error
    assert isinstance(refusal, ValueError)


def label_pending(bank):
    return bank.label({example.id: GOLD[example.text] for example in bank.pending})


def banks():
    options = {"id_column": None, "label_column": "", "embedder": MINILM, "ray": None}
    icl.Bank.create("bank", MESSAGES, text="text", classes=CLASSES, **options)
    bank = icl.Bank.open("bank", embedder=MINILM)
    picked = bank.select(12, "kmeans", pool=MESSAGES, seed=1, holdout=False, ray=None)
    assert (len(picked.examples), picked.remaining, picked.sheet.name) == (12, 0, "001.csv")
    assert picked.examples[0].fields == {"text": picked.examples[0].text}
    label_pending(bank)
    for method in "votek", "adaicl", "least-confidence", f"{__name__}:Longest":
        assert bank.select(2, method, model="knn", model_settings={"temperature": 0.1}).examples
        label_pending(bank)
    for method in "promptal", "entropy", "coreset", "bert-km", "badge", "cal", "patron":
        assert len(bank.select(2, method, model="linear", initial=2, batch=2).examples) == 2
        label_pending(bank)
    bank.select(10, holdout=True)
    label_pending(bank)

    bank.label({}, new_classes=["other"])
    bank.add("Do you sell gift cards?", "other")
    added = bank.demonstrations[-1]
    assert (added.output, added.example.text) == ("other", "Do you sell gift cards?")
    bank.skip(added.example.id)
    bank.reopen(added.example.id)
    assert bank.pending == [added.example]
    Path("sheet.csv").write_text(f"id,label\n{added.example.id},other\n")
    bank.label("sheet.csv")
    assert (bank.path.name, bank.pool_size, bank.task.inputs) == ("bank", 90, ("text",))
    assert list(bank.task.classes) == [*CLASSES, "other"]
    assert (bank.pipeline.smooth, bank.pipeline.calibrate, bank.pipeline.blend) == (True, True, 0.25)

    assert bank.status("linear").estimate["n"] == 10
    assert bank.picture("pool.png").stat().st_size
    assert bank.predictor("knn", smooth=False).predict([QUERY, " "])[1].status == "invalid"
    assert len(list(bank.predict_rows(MESSAGES, "linear"))) == 90
    assert bank.predictor(f"{__name__}:Majority").predict([{"text": QUERY}])[0].output in CLASSES
    assert Majority().fit(bank).predict([QUERY])[0].output in CLASSES
    prompter = bank.prompter(
        max_context=200, tokenizer="distilbert/distilgpt2", max_shots=2, max_new_tokens=4
    )
    assert QUERY in prompter.text(QUERY)
    assert len(bank.prompter(max_context=2048, max_shots=2).messages(QUERY)) == 5
    assert prompter.parse("**Delivery**.", QUERY) == "delivery"
    assert len(bank.nearest([QUERY], k=3)[0]) == 3
    size = len(bank.demonstrations)
    for kind in "jsonl", "csv", "parquet":
        assert bank.export(f"labels.{kind}", kind, holdout=False) == size
    assert bank.export("tasks.json", format="label-studio") == size
    assert bank.export("votes.graphml", "graphml", k=2) == len(bank.graph(k=2)) == 91
    assert len(bank.to_dataset()) == size

    assert len(trainset(bank)) == size
    assert len(BankFewShot(bank, dspy.Predict("text -> label"), k=2).predictors()) == 1
    for used_in in "chat", "text":
        assert len(BankExampleSelector(bank, used_in=used_in, k=2).select_examples({"text": QUERY})) == 2
    return bank


def language_models(bank):
    model = icl.load_model(LANGUAGE_MODEL, dtype="float32", beams=1, device="cpu", batch_size=2)
    yes, no = model.score(["Is water wet? Answer:"], [[" yes", " no"]])[0]
    assert (yes.tokens, yes.logprob < 0, no.logprob < 0) == (1, True, True)
    assert model.generate(["1, 2, 3,"], 2, stop=["\n"])[0].text == " 4,"

    settings = {"max_context": 64, "max_shots": 2, "max_new_tokens": 2, "chat": False, "cache": True}
    settings |= {"scoring": "prompt-logprobs", "smooth": True, "calibrate": False, "blend": 0.5}
    one = icl.FewShot(LANGUAGE_MODEL, **settings).fit(bank).predict([QUERY])[0]
    assert (one.status, one.output) == ("ok", max(one.probabilities, key=one.probabilities.get))
    assert (len(one.demonstration_ids), one.shortened, one.cut_off, one.reply) == (2, False, False, None)
    assert (one.confidence < 0, one.input_tokens > 9, one.output_tokens, QUERY in one.prompt) == (1, 1, 0, 1)
    assert icl.FewShot(f"{__name__}:Chatting").fit(bank).predict([QUERY])[0].reply in bank.task.classes


def studies():
    shutil.copy(MESSAGES, "rows.csv")
    task = {"name": "tickets", "description": "", "inputs": ["body"], "output": "label", "classes": CLASSES}
    task |= {"instruction": "Sort.", "template": "{{ body }} =>", "separator": "\n", "shorten": "body"}
    task |= {"max_new_tokens": 4, "replace": {"!": "."}, "data": {"train": "rows.csv"}}
    Path("task.yaml").write_text(json.dumps(task))
    study = {
        "task": "task.yaml",
        "data": {"train": "rows.csv", "test": {"all": "rows.csv"}, "columns": {"body": "text"}},
        "test_share": 0.3,
        "groups": "channel",
        "rows_per_group": 0,
        "smallest_group": 2,
        "pool_size": 40,
        "test_size": 10,
        "embedder": f"{__name__}:Letters",
        "methods": ["random", {"name": f"{__name__}:Longest", "first": 3, "model": "knn", "as": "longest"}],
        "budgets": [0, "all"],
        "active_learning": {"initial": 4, "batch": 2, "rounds": 1, "sample": 100},
        "seeds": [0, 1],
        "retrieval": ["similar", "random", "fixed"],
        "models": ["knn", {"model": f"{__name__}:Scoring", "as": "scoring"}, f"{__name__}:Majority"],
        "metrics": ["macro_f1", {"name": f"{__name__}:share_right", "as": "right", "lower_is_better": False}],
    }
    Path("study.yaml").write_text(json.dumps(study))
    forecast = icl.forecast("study.yaml", "run", progress=False)
    assert ([row["model"] for row in forecast.models], forecast.labels > 40) == (["scoring"], True)
    results = icl.run("study.yaml", "run", max_cost=None, ray=None, progress=False)
    assert (results.missing, results.folder.name, results.spending["cost"]) == ([], "run", 0)
    assert all(isinstance(text, str) for text in [results.conclusion, *results.warnings])
    again = icl.report("run")
    for table in "rows", "scores", "comparisons", "model_gaps", "groups", "cells":
        rows = getattr(results, table)
        assert (type(rows), type(rows[0]), rows) == (list, dict, getattr(again, table))
        assert len(results.to_frame(table)) == len(rows)
    names = "results.csv scores.csv comparisons.csv groups.csv model_gaps.csv cells.csv tables.md tables.tex"
    assert {*names.split(), "index.html", "plots"} <= {path.name for path in Path("run/report").iterdir()}


def command(line):
    done = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def commands():
    classes, scoring = ",".join(CLASSES), f"--model {__name__}:Scoring --max-context 400"
    command(f"init b --pool rows.csv --text text --classes {classes} --ignore-labels --embedder {MINILM}")
    full = command(f"init c --pool labels.csv --task ag_news --id id --ignore-labels --embedder {MINILM}")
    assert full["labelled"] == 0
    assert command(f"init d --pool labels.csv --text text --label-column label --embedder {MINILM}")[
        "labelled"
    ]
    for options in "--method fast-votek --method-setting k=5 --seed 2 --pool rows.csv", "--holdout":
        sheet = Path(command(f"select b -n 6 {options} --embedder {MINILM}")["sheet"])
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            sheet_rows = [f"{row['id']},{GOLD[row['text']]}\n" for row in csv.DictReader(file)]
        Path("filled.csv").write_text("id,label\n" + "".join(sheet_rows))
        assert command("label b --from filled.csv --new-class other")["added"] == 6
    assert command(f"select b -n 2 --method entropy --method-setting initial=2 {scoring}")["round"] == 3
    assert command(f"status b {scoring} --max-shots 2 --set calibrate=false")["estimate"]["n"] == 6
    assert "parcel" in command(f"predict b --query parcel {scoring} --max-shots 2 --show-prompt")["prompt"]
    assert command("predict b rows.csv --model knn -o out.parquet")["rows"] == 90
    assert command("export b --format csv --holdout --out held.csv")["rows"] == 6
    assert command("export b --format graphml --k 2 -o b.graphml")["rows"] == 90
    assert command("run study.yaml --out run --dry-run")["models"][0]["requests"] == 0
    assert command("run study.yaml -o run --max-cost 1")["results"] == command("report run")["results"]
    assert {"methods", "tasks", "models", "retrieval"} <= command("list").keys()
    # These need a server, a cluster or minutes, and have tests of their own.
    for name, options in ("demo", "--out"), ("init", "--ray"), ("run", "--ray"), ("predict", "--base-url"):
        assert options in CliRunner().invoke(app, [name, "--help"]).stdout


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    selecting()
    language_models(banks())
    studies()
    commands()
    print("Every public name works.")
