"""A saved model: its answers are the bank's, it holds no text, and it runs without PyTorch."""

import itertools
import json
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bank_helpers import CLASSES, GOLD, label_pending, make_bank, write_table
from helpers import ONNX_MINILM, PLAIN, read_csv, support_rows
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from served_bank import served
from toy_parts import WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.core.serialization import _checksum
from icl.embedding.words import tokenize

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

FIXTURES = Path(__file__).parent / "fixtures"
TOY = "toy_parts:WordHash"
SECRET = "My name is Zebulon Quackenbush and I cannot log in"
POOL = [SECRET, *list(GOLD)[:239]]
QUERIES = [*(text for text, _ in support_rows("test")[:30]), *POOL[:20], "", "日本 <mask>", "long " * 600]


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_same_answers(ours, theirs, tolerance=1e-6):
    assert [(one.output, one.status, one.best_guess) for one in ours] == [
        (one.output, one.status, one.best_guess) for one in theirs
    ]
    for one, other in zip(ours, theirs, strict=True):
        assert (one.probabilities or {}) == pytest.approx(other.probabilities or {}, abs=tolerance)


def labelled_bank(folder, embedder, *, multi_label=False):
    rows = [(f"ticket-{n}", text, f"customer-{n}") for n, text in enumerate(POOL)]
    bank = make_bank(
        folder, rows, ["id", "text", "who"], embedder=embedder, keep=["who"], multi_label=multi_label
    )
    bank.add(SECRET, ["login"] if multi_label else "login", annotator="Wilhelmina")
    bank.select(100, holdout=True)
    bank.select(40, "random")
    bank.label({one.id: GOLD[one.text] for one in bank.pending}, annotator="Wilhelmina")
    return bank


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return labelled_bank(tmp_path_factory.mktemp("classes"), ONNX_MINILM)


@pytest.fixture(scope="module")
def saved(bank):
    command("export", bank.path, "--format", "model", "-o", bank.path.parent / "model")
    return bank.path.parent / "model"


@pytest.fixture(scope="module", params=[False, True], ids=["classes", "tags"])
def toy_bank(request, tmp_path_factory):
    return labelled_bank(tmp_path_factory.mktemp("toy"), TOY, multi_label=request.param)


def stored_fields(folder):
    with safe_open(folder / "predictor.safetensors", "numpy") as file:
        return file.metadata()["fields"]


@pytest.mark.parametrize("model", ["hybrid", "knn", "linear"])
def test_its_answers_are_the_banks_and_it_holds_no_text_name_or_id(toy_bank, model, tmp_path):
    predictor = toy_bank.predictor(model)
    predictor.save(tmp_path / "model")
    for options in {}, {"precision": 0.3}:
        loaded = icl.Predictor.load(tmp_path / "model", embedder=TOY, **options)
        assert_same_answers(loaded.predict(QUERIES), toy_bank.predictor(model, **options).predict(QUERIES))
    assert loaded.demonstrations == []
    stored = b"".join(file.read_bytes() for file in (tmp_path / "model").rglob("*") if file.is_file()).lower()
    private = [*(text[:25] for text in POOL), "zebulon", "wilhelmina", "ticket-", "customer-", str(tmp_path)]
    assert [text for text in private if text.lower().encode() in stored] == []


def test_no_table_tells_which_words_the_texts_had(saved):
    arrays = load_file(saved / "predictor.safetensors")
    terms = {
        term
        for text in POOL
        for words in [tokenize(text)]
        for term in (*words, *map(" ".join, itertools.pairwise(words)))
    }
    hashes = [zlib.crc32(term.encode()) for term in terms]
    assert not any(np.isin(array, hashes).any() for array in arrays.values() if array.dtype.kind in "iu")
    # No matrix has both a row for each text and a column for each bucket.
    buckets = json.loads(stored_fields(saved))["state"]["hybrid"]["featurizer"]["buckets"]
    used = arrays[buckets["used"]]
    shapes = [list(array.shape) for array in arrays.values()] + [
        json.loads(shape) for shape in re.findall(r'"shape": (\[.*?\])', stored_fields(saved))
    ]
    assert {tuple(shape) for shape in shapes if len(used) in shape} == {
        (len(used),),
        (len(used), len(CLASSES)),
    }
    # Words that no text had fall into used buckets too often for a hit to mean anything.
    strangers = np.array([zlib.crc32(f"word{number}".encode()) for number in range(5000)])
    assert np.isin(strangers % buckets["count"], used).mean() > 0.12


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_word_gets_weights_only_if_three_texts_have_it(tmp_path, multi_label):
    def buckets(name, copies):
        rows = [{"text": text, "label": GOLD[text] if n < 30 else ""} for n, text in enumerate(POOL[1:80])]
        rows += [{"text": f"I am {name}, number {n}", "label": "login"} for n in range(copies)]
        options = {"classes": CLASSES, "label_column": "label", "multi_label": multi_label, "embedder": TOY}
        icl.Bank.create(tmp_path / f"{name}{copies}", rows, **options).predictor().save(tmp_path / "model")
        return re.findall(r'"buckets": {.*?}', stored_fields(tmp_path / "model"))

    assert buckets("Quackenbush", 2) == buckets("Ravensworth", 2)
    assert buckets("Quackenbush", 3) != buckets("Ravensworth", 3)


def test_the_card_says_what_it_is_and_how_good(bank, saved):
    estimate, manifest = bank.status().estimate, json.loads((saved / "model.json").read_text())
    assert (manifest["format"], manifest["classes"], manifest["labels"], manifest["texts"]) == (
        1,
        CLASSES,
        41,
        0,
    )
    assert manifest["encoder"] == {
        key: json.loads((bank.path / "bank.json").read_text())["embedder"][key]
        for key in ("name", "revision")
    }
    assert {key: manifest["holdout"][key] for key in ("value", "low", "high", "n")} == pytest.approx(
        {key: estimate[key] for key in ("value", "low", "high", "n")}
    )
    card = (saved / "README.md").read_text()
    assert all(
        part in card for part in (f"{estimate['value']:.1%}", manifest["encoder"]["revision"], *CLASSES)
    )


@pytest.mark.slow
def test_the_card_says_that_skipped_holdout_rows_may_flatter_it(tmp_path):
    bank = make_bank(tmp_path, embedder=ONNX_MINILM)
    for example in bank.select(20, holdout=True).examples[:6]:
        bank.skip(example.id)
    label_pending(bank)
    bank.predictor().save(tmp_path / "model")
    card = (tmp_path / "model" / "README.md").read_text()
    assert "On a hold-out of 14 labelled texts" in card
    assert "People skipped 6 more." in card


@pytest.mark.slow
def test_the_commands_take_it_in_place_of_its_bank(bank, saved, tmp_path):
    queries = write_table(
        tmp_path / "queries.csv",
        ["id", "text", "who"],
        [(n, text, "x") for n, text in enumerate(QUERIES[:30])],
    )
    for name, folder in ("bank", bank.path), ("model", saved):
        command("predict", folder, queries, "--precision", "0.7", "-o", tmp_path / f"{name}.csv")
    from_bank, from_model = (read_csv(tmp_path / f"{name}.csv") for name in ("bank", "model"))
    assert from_model == [row | {"demonstration_ids": "[]"} for row in from_bank]
    assert {row["status"] for row in from_model} == {"ok", "abstained"}
    assert command("predict", saved, "--query", "I was charged twice").startswith("billing\n")


@pytest.mark.slow
def test_a_served_model_predicts_and_shows_no_text(bank, saved):
    with served(SimpleNamespace(path=saved)) as server:
        reply = server.predict(QUERIES[:30], precision=0.7)
        expected = bank.predictor(precision=0.7).predict(QUERIES[:30])
        assert ([row["output"] for row in reply["predictions"]], reply["labels"]) == (
            [one.output for one in expected],
            41,
        )
        assert server.api("trial", query=SECRET)["demonstrations"] == []
        assert server.client.get("/api/status").status_code == 404
        assert server.client.post("/api/next", json={"annotator": "a"}).status_code == 404


@pytest.mark.slow
def test_a_pytorch_embedder_is_exported_and_runs_with_no_pytorch_hub_or_cache(tmp_path):
    bank = make_bank(tmp_path)
    bank.select(20)
    label_pending(bank)
    assert bank.export(tmp_path / "model", "model") == 20
    moved = shutil.move(tmp_path / "model", tmp_path / "moved")
    program = (
        "import json, sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None);"
        "import icl;"
        "print(json.dumps([p.probabilities for p in icl.Predictor.load(sys.argv[1]).predict(sys.argv[2:])]))"
    )
    environment = {
        "ICL_CACHE": str(moved / "model.json" / "no"),
        "PYTHONPATH": str(Path(icl.__file__).parents[1]),
    }
    done = subprocess.run(
        [sys.executable, "-c", program, moved, *QUERIES], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    for ours, theirs in zip(json.loads(done.stdout), bank.predictor().predict(QUERIES), strict=True):
        assert (ours or {}) == pytest.approx(theirs.probabilities or {}, abs=1e-3)


def test_pairs_and_a_model_without_labels_are_saved_too(tmp_path):
    rows = [{"a": first, "b": second} for first, second in itertools.pairwise(POOL[:60])]
    bank = icl.Bank.create(
        tmp_path / "bank", rows, text=["a", "b"], classes=["order", "password"], embedder=TOY
    )
    queries = [*rows[:3], {"a": "my order", "b": ""}, {"a": "my password", "b": "not my order"}]
    for _ in range(2):
        bank.predictor().save(tmp_path / "model")
        loaded = icl.Predictor.load(tmp_path / "model", embedder=TOY)
        assert_same_answers(loaded.predict(queries), bank.predictor().predict(queries))
        bank.add(rows[0], "order")
    assert "has not been measured" in (tmp_path / "model" / "README.md").read_text()


@pytest.mark.slow
def test_a_precision_is_saved_with_it_and_it_can_be_saved_again(bank, tmp_path):
    careful = bank.predictor(precision=0.7)
    careful.save(tmp_path / "first")
    icl.Predictor.load(tmp_path / "first").save(tmp_path / "second")
    assert_same_answers(icl.Predictor.load(tmp_path / "second").predict(QUERIES), careful.predict(QUERIES))
    assert (tmp_path / "first/model.json").read_text() == (tmp_path / "second/model.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "post-processed", "beside hybrid"])
def test_a_model_that_prompts_is_saved_only_with_the_flag(tmp_path, tiny_model, kind):
    bank = make_bank(tmp_path, embedder=TOY)
    bank.select(18, "random")
    label_pending(bank)
    spec, settings = f"hf:{tiny_model()}", {"max_context": 96, "retrieval": "mmr"}
    predictor = {
        "plain": lambda: icl.FewShot(spec, **settings, **PLAIN).fit(bank),
        "post-processed": lambda: bank.predictor(spec, **settings),
        "beside hybrid": lambda: bank.predictor(llm=spec, llm_share=0.5, **settings),
    }[kind]()
    with pytest.raises(icl.IclError, match=r"its 18 labelled texts.*--with-demonstrations"):
        predictor.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
    predictor.save(tmp_path / "model", with_demonstrations=True)
    loaded = icl.Predictor.load(tmp_path / "model", embedder=TOY)
    ours, theirs = loaded.predict(QUERIES[:12]), predictor.predict(QUERIES[:12])
    assert_same_answers(ours, theirs)
    assert [one.prompt for one in ours] == [one.prompt for one in theirs]
    labelled = {demo.example.text for demo in bank.demonstrations}
    assert {text for text in GOLD if json.dumps(text) in stored_fields(tmp_path / "model")} == labelled
    card = (tmp_path / "model" / "README.md").read_text()
    assert "It holds 18 labelled texts" in card
    assert f'Prompts:  "hf:{tiny_model().name}"' in card
    with pytest.raises(icl.IclError, match="max_shots cannot change"):
        icl.Predictor.load(tmp_path / "model", embedder=TOY, max_shots=1)


def rewrite_fields(folder, old, new):
    """As someone would who forges a model."""
    fields, arrays = stored_fields(folder), load_file(folder / "predictor.safetensors")
    assert old in fields
    fields = fields.replace(old, new)
    save_file(
        arrays, folder / "predictor.safetensors", {"fields": fields, "checksum": _checksum(fields, arrays)}
    )


def test_a_servers_address_is_never_taken_from_the_folder(tmp_path, scripted):
    bank = icl.Bank.create(tmp_path / "bank", POOL[:5], classes=["billing", "login"], embedder=TOY)
    bank.add(SECRET, "login")
    bank.predictor("openai:mock", base_url=scripted.url, **PLAIN).save(
        tmp_path / "model", with_demonstrations=True
    )
    assert scripted.url not in stored_fields(tmp_path / "model")
    with pytest.raises(icl.IclError, match="does not store its base_url"):
        icl.Predictor.load(tmp_path / "model", embedder=TOY)
    options = {"embedder": TOY, "base_url": scripted.url}
    assert icl.Predictor.load(tmp_path / "model", **options).predict(["Hi"])[0].status == "ok"
    for old, new in [
        ('"engine_settings": {', f'"engine_settings": {{"base_url": "{scripted.url}"'),
        ('"retrieval": "learned"', '"retrieval": "toy_parts:WordHash"'),
        ('"recipe": {"model": "openai:mock"', '"recipe": {"model": "toy_parts:WordHash"'),
    ]:
        forged = shutil.copytree(tmp_path / "model", tmp_path / "forged", dirs_exist_ok=True)
        rewrite_fields(forged, old, new)
        with pytest.raises(icl.IclError, match="names code or a server"):
            icl.Predictor.load(forged, **options)


@pytest.fixture
def small(toy_bank, tmp_path):
    toy_bank.predictor().save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "not a saved model"),
        (lambda folder: (folder / "model.json").write_text("[]"), "model.json is damaged"),
        (lambda folder: (folder / "model.json").write_text('{"format": 2}'), "format 2.*Upgrade"),
        (lambda folder: (folder / "predictor.safetensors").unlink(), "missing or damaged"),
        (
            lambda folder: (file := folder / "predictor.safetensors").write_bytes(
                file.read_bytes()[:-4] + b"oops"
            ),
            "checksum",
        ),
        (
            lambda folder: rewrite_fields(folder, '"state": {"hybrid', '"state": {"os:system'),
            "missing or damaged",
        ),
    ],
)
def test_a_damaged_or_newer_model_is_refused_with_its_cause(small, spoil, message):
    spoil(small)
    with pytest.raises(icl.IclError, match=message):
        icl.Predictor.load(small, embedder=TOY)


def test_what_a_saved_model_cannot_do_is_said(small):
    with pytest.raises(icl.IclError, match="cannot run code"):
        icl.Predictor.load(small)
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        icl.Predictor.load(small, embedder=WordHash(salt=1))
    with pytest.raises(icl.IclError, match="takes no `model`"):
        icl.Predictor.load(small, embedder=TOY, model="knn")
    with pytest.raises(icl.IclError, match="cannot leave a label out"):
        icl.Predictor.load(small, embedder=TOY).predict([SECRET], leave_out_same=True)


def test_saving_replaces_a_model_and_nothing_else(toy_bank, small):
    class Own(icl.Predictor):
        def answer(self, queries, left_out):
            return []

    before = stored_fields(small)
    with pytest.raises(icl.IclError, match="Own cannot be saved"):
        Own(toy_bank).save(small)
    assert stored_fields(small) == before
    own = [small / "notes.txt", small / ".gitattributes", small / "encoder" / "LICENSE", small / "README.md"]
    for file in own:
        file.write_text("mine")
    with pytest.warns(icl.Notice, match="card had been edited"):
        toy_bank.predictor("knn").save(small)
    assert json.loads((small / "model.json").read_text())["model"] == "knn"
    toy_bank.predictor().save(small)
    assert [file.read_text() for file in (*own[:3], *small.glob("README.*.md"))] == ["mine"] * 4
    for taken in small / "notes.txt", toy_bank.path:
        with pytest.raises(icl.IclError, match="Choose another name"):
            toy_bank.predictor().save(taken)


def test_the_seed_of_random_retrieval_is_saved(tmp_path):
    model = {"model": "toy_parts:Copying", "retrieval": "random", "max_shots": 2, **PLAIN}
    predictor = (
        icl.Classifier(TOY, model=model, random_state=3)
        .fit(POOL[1:40], [GOLD[text] for text in POOL[1:40]])
        .predictor_
    )
    predictor.save(tmp_path / "model", with_demonstrations=True)
    loaded = icl.Predictor.load(tmp_path / "model", embedder=TOY, model="toy_parts:Copying")
    assert [one.prompt for one in loaded.predict(QUERIES[:9])] == [
        one.prompt for one in predictor.predict(QUERIES[:9])
    ]


@pytest.mark.parametrize("name", ["hybrid", "hybrid-tags", "knn", "linear"])
def test_a_model_of_format_1_gives_the_answers_that_it_gave(name):
    folder = FIXTURES / "model-format-1"
    expected = json.loads((folder / "answers.json").read_text())[name]
    plain = icl.Predictor.load(folder / name, embedder=TOY)
    careful = icl.Predictor.load(folder / name, embedder=TOY, precision=0.2, confidence=0.5)
    for query, (output, probability, status) in expected.items():
        prediction = plain.predict([query])[0]
        assert (prediction.output, careful.predict([query])[0].status) == (output, status)
        assert prediction.probability == pytest.approx(probability, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["hybrid", "knn", "linear", "language model"])
def test_a_study_a_bank_and_the_estimator_give_the_same_answers(model, tmp_path, tiny_model, monkeypatch):
    # A study has test rows, and so reserves none of its pool for a hold-out.
    monkeypatch.setattr("icl.bank.holdout.RESERVED_SHARE", 0)
    entry = (
        {"model": f"hf:{tiny_model()}", "max_context": 96} if model == "language model" else {"model": model}
    )
    train = [{"text": text, "label": label} for text, label in support_rows()[:150]]
    test = [{"text": text, "label": label} for text, label in support_rows("test")[:20]]
    task = {"classes": CLASSES, "shorten": "text"}
    study = {"task": task, "data": {"train": train, "test": test}, "embedder": TOY, "diagnostics": False}
    study |= {"methods": ["mfl"], "budgets": [12], "seeds": [0], "models": [entry], "retrieval": ["learned"]}
    results = icl.run(study, tmp_path / "run", progress=False)
    (cell,), (selection,) = (results.folder / "cells").iterdir(), (results.folder / "selections").iterdir()
    measured = {
        int(row["id"]): row["probabilities"] for row in map(json.loads, cell.read_text().splitlines()[1:])
    }
    expected = np.array([[measured[n + 1][name] for name in CLASSES] for n in range(20)])

    texts, queries = [row["text"] for row in train], [row["text"] for row in test]
    bank = icl.Bank.create(tmp_path / "bank", texts, task=task, embedder=TOY)
    bank.select(12, "mfl")
    label_pending(bank)
    picked = {demo.example.text for demo in bank.demonstrations}
    assert picked == {texts[int(pick["id"]) - 1] for pick in json.loads(selection.read_text())["picks"]}
    from_bank = [list(one.probabilities.values()) for one in bank.predictor(**entry).predict(queries)]
    assert np.array(from_bank) == pytest.approx(expected, abs=1e-3)
    classifier = icl.Classifier(TOY, classes=CLASSES, model=entry)
    classifier.fit(texts, [GOLD[text] if text in picked else None for text in texts])
    assert classifier.predict_proba(queries) == pytest.approx(expected, abs=1e-3)
