"""A bank that is started from a run answers as the study measured, and runs nothing that the run names."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from bank_helpers import GOLD, label_pending, write_table
from helpers import PLAIN, SUPPORT_TASK, TEST_CSV, selections, stored_rows
from toy_parts import Echo, WordHash
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.core.spending import CostTracker
from icl.eval.folder import RunFolder
from icl.server.picking import Picker

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

HASH = "toy_parts:WordHash"
ROWS = list(GOLD.items())[:60]
QUERY = ["I was charged twice"]


@pytest.fixture
def pool(tmp_path):
    return write_table(tmp_path / "train.csv", ["text", "label"], ROWS)


@pytest.fixture
def study(run, pool):
    usual = {"embedder": HASH, "methods": ["random"], "diagnostics": False}
    usual["data"] = {"train": str(pool), "test": str(TEST_CSV)}
    return lambda **keys: run(**usual | keys)


@pytest.fixture
def start(pool, tmp_path):
    def create(folder, name="bank", **options):
        options = {"embedder": HASH, "label_column": ""} | options
        return icl.Bank.create(tmp_path / name, pool, from_run=folder, **options)

    return create


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def edit(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


def label_as_study(bank, results):
    (selection,) = selections(results)
    bank.label([{"text": pick["fields"]["text"], "label": pick["output"]} for pick in selection["picks"]])


def queries_of(results):
    (file,) = (results.folder / "tests").iterdir()
    return [json.loads(line)["fields"]["text"] for line in file.read_text().splitlines()[1:]]


@pytest.mark.slow
def test_the_bank_gives_the_studys_very_picks_prompts_and_predictions(study, pool, tiny_model, tmp_path):
    shutil.copytree(tiny_model(), tmp_path / "weights")
    results = study(
        embedder="onnx:Xenova/all-MiniLM-L6-v2",
        embedder_prompt="query: ",
        methods=[{"name": "fast-votek", "k": 5}],
        models=[{"model": "hf:weights", "max_shots": 2, "smooth": False, "calibrate": False}],
        retrieval=[{"name": "mmr", "diversity": 0.6, "order": "reversed"}],
        prompts={"a": {"instruction": "Sort."}, "b": {"instruction": "File.", "separator": "\n#\n"}},
        test_size=6,
    )
    made = json.loads(
        command(
            "init",
            tmp_path / "bank",
            "--pool",
            pool,
            "--ignore-labels",
            "--from-run",
            results.folder,
            "--json",
        )
    )
    (cell,) = (one for one in results.cells if f"({one['prompt']} prompt)" in results.conclusion)
    assert made["from_run"]["prompt"] == cell["prompt"]
    bank = icl.Bank.open(tmp_path / "bank")
    picked = bank.select(12)
    assert picked.method == "fast-votek"
    assert json.loads((bank.path / "rounds/001.json").read_text())["settings"] == {"k": 5}
    label_as_study(bank, results)
    rows, prompts = stored_rows(results, cell), RunFolder(results.folder).prompts(cell["key"])
    predictions = bank.predictor().predict(queries_of(results))
    assert [(one.prompt, one.output) for one in predictions] == [
        (prompt, row["output"]) for prompt, row in zip(prompts, rows, strict=True)
    ]
    for one, row in zip(predictions, rows, strict=True):
        assert one.probabilities == pytest.approx(row["probabilities"], abs=1e-4)
    printed = json.loads(
        command("predict", bank.path, "--query", queries_of(results)[0], "--show-prompt", "--json")
    )
    assert (printed["prompt"], printed["output"]) == (prompts[0], rows[0]["output"])
    assert bank.prompter(max_shots=2).text(queries_of(results)[0]).endswith(prompts[0].partition("\n")[2])


def test_it_retrieves_lists_and_corrects_as_the_study_did(study, start):
    model = {"model": "toy_parts:Echo", "max_shots": 4, "max_classes": 3}
    results = study(models=[model], retrieval=["learned"], budgets=[20], test_size=8)
    bank = start(results.folder)
    label_as_study(bank, results)
    (cell,) = results.cells
    predictions = bank.predictor("toy_parts:Echo").predict(queries_of(results))
    assert [one.prompt for one in predictions] == list(RunFolder(results.folder).prompts(cell["key"]))
    for one, row in zip(predictions, stored_rows(results, cell), strict=True):
        assert one.probabilities == pytest.approx(row["probabilities"], abs=1e-4)


def test_the_best_model_is_the_default_of_every_call(study, start, tmp_path):
    models = [{"model": "toy_parts:Constant", "label": "privacy"}, {"model": "knn", "temperature": 0.3}]
    results = study(models=models, methods=["mfl"], budgets=[30, "all"], test_size=40)
    with pytest.warns(icl.Notice, match=r"model knn \(temperature=0.3\), the method mfl, .* 30 labels"):
        bank = start(results.folder)
    assert (bank.retrieval, bank.select(1).method) == ("learned", "mfl")
    label_as_study(bank, results)
    (cell,) = (one for one in results.cells if (one["model"], one["budget"]) == ("knn", 30))
    for one, row in zip(
        bank.predictor().predict(queries_of(results)), stored_rows(results, cell), strict=True
    ):
        assert one.probabilities == pytest.approx(row["probabilities"], abs=1e-5)
    assert bank.predictor().predict(QUERY) != bank.predictor("knn").predict(QUERY)
    bank.select(8, holdout=True)
    label_pending(bank)
    assert bank.status().estimate["model"] == bank.evaluate(TEST_CSV).estimate["model"] == "knn"
    bank.export(tmp_path / "model", "model")
    assert json.loads((tmp_path / "model/model.json").read_text())["model"] == "knn"
    assert Picker(bank, None, 0.25, CostTracker())._request.method == "mfl"


def test_a_method_selects_with_its_model_and_the_page_falls_back(study, start):
    bank = start(study(methods=[{"name": "entropy", "model": "linear"}], models=["knn"]).folder)
    assert bank.select(4).method == "entropy"
    assert json.loads((bank.path / "rounds/001.json").read_text())["model"] == "linear"
    with pytest.warns(icl.Notice, match="The page picks with adaptive"):
        Picker(bank, None, 0.25, CostTracker())


@pytest.mark.parametrize(("budget", "says"), [(0, "had no labels"), ("all", "had all 60 labels")])
def test_where_nothing_was_picked_the_bank_has_the_usual_method(study, start, budget, says):
    folder = study(models=["hybrid"], budgets=[budget]).folder
    with pytest.warns(icl.Notice, match=says):
        assert start(folder).select(2).method == "adaptive"


def test_a_users_class_runs_only_when_it_is_named_again(study, start):
    results = study(models=[{"model": "toy_parts:Echo", "max_shots": 1, **PLAIN}])
    with pytest.raises(icl.IclError, match="a run is data and cannot run code"):
        start(results.folder, embedder=None)
    label_as_study(bank := start(results.folder), results)
    with pytest.raises(icl.IclError, match="names the model toy_parts:Echo, but a bank is data"):
        bank.predictor()
    prompts = [one.prompt for one in bank.predictor("toy_parts:Echo").predict(queries_of(results))]
    assert prompts == RunFolder(results.folder).prompts(results.cells[0]["key"])


def test_objects_are_passed_again(write_study, start, tmp_path):
    keys = json.loads(write_study().read_text())
    keys |= {"embedder": WordHash(), "methods": ["random"], "models": [{"model": Echo(), "max_shots": 1}]}
    bank = start(icl.run(keys, tmp_path / "out", progress=False).folder, embedder=WordHash())
    bank.label([{"text": text, "label": label} for text, label in ROWS[:5]])
    with pytest.raises(icl.IclError, match="is a Python object, Echo"):
        bank.predictor()
    for model, shots in (Echo(), 1), (icl.FewShot(Echo(), max_shots=2), 2):
        assert len(bank.predictor(model).predict(QUERY)[0].demonstration_ids) == shots


def test_a_server_is_given_again_and_is_never_asked_in_silence(study, start, scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    model = {"model": "openai:mock", "max_context": 500, "scoring": "generate", "base_url": scripted.url}
    results = study(models=[model | {"extra_body": {"user": "secret"}}])
    label_as_study(bank := start(results.folder), results)
    stored = (bank.path / "bank.json").read_text() + (results.folder / "report/best.json").read_text()
    assert "secret" not in stored
    assert "127.0.0.1" not in stored
    bank.select(3, holdout=True)
    label_pending(bank)
    scripted.received.clear()
    with pytest.raises(icl.IclError, match="does not store the base_url and extra_body of openai:mock"):
        bank.status()
    assert bank.status("hybrid").spent is None
    assert not scripted.received
    with pytest.warns(icl.Notice, match="asks openai:mock on a server, which may cost money"):
        assert bank.status(base_url=scripted.url, extra_body={}).spent["requests"] >= 3


@pytest.mark.parametrize(
    "keys",
    [
        {"model": {"name": "planted:Part"}},
        {"model": {"name": "hybrid", "settings": {"llm": "planted:Part"}}},
        {"model": {"name": "hybrid", "settings": {"llm": {"model": "planted:Part"}}}},
        {"model": {"name": "openai:mock", "settings": {"api_key_env": "HOME"}}},
        {"model": {"name": "openai:mock", "settings": {"retrieval": "planted:Part"}}},
        {"method": {"name": "planted:Part"}},
        {"method": {"name": "entropy", "model": {"name": "planted:Part"}}},
        {"retrieval": "planted:Part"},
        {"retrieval": {"name": "rerank", "model": "bank"}},
        {"retrieval": {"name": "cone", "model": "planted:Part"}},
        {"retrieval": {"name": "cone", "model": "openai:mock"}},
    ],
)
def test_a_bank_cannot_name_code_or_a_key(tmp_path, monkeypatch, scripted, keys):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    (tmp_path / "planted.py").write_text("raise SystemExit('It was imported.')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    icl.Bank.create("bank", list(GOLD)[:20], task=SUPPORT_TASK, embedder=HASH).add("Hi", "login")
    edit(tmp_path / "bank/bank.json", lambda manifest: manifest.update(keys))
    bank = icl.Bank.open("bank", embedder=HASH)
    uses = {
        "model": bank.predictor,
        "method": lambda: bank.select(2),
        "retrieval": lambda: bank.predictor(Echo()),
    }
    with pytest.raises(icl.IclError, match=r"cannot (run|name) code"):
        uses[min(keys)]()
    assert not scripted.received


@pytest.mark.parametrize("library", ["langchain_core", "dspy"])
def test_nor_can_it_through_an_adapter(bank, library):
    module = pytest.importorskip(library)
    bank.add("Hi", "login")
    edit(bank.path / "bank.json", lambda manifest: manifest.update(retrieval="planted:Part"))
    bank = icl.Bank.open(bank.path)
    if library == "dspy":
        from icl.integrations.dspy import BankFewShot

        ask = partial(BankFewShot(bank, module.Predict("text -> label")), text="Hello")
    else:
        from icl.integrations.langchain import BankExampleSelector

        ask = partial(BankExampleSelector(bank, used_in="chat").select_examples, {"text": "Hello"})
    with pytest.raises(icl.IclError, match="cannot run code"):
        ask()


def test_a_suite_needs_a_task_and_a_run_must_be_finished(write_study, start, tmp_path):
    keys = json.loads(write_study(embedder=HASH, methods=["random"]).read_text())
    task = keys.pop("task")
    keys["tasks"] = [
        {"task": task, "as": "one", "models": ["linear"]},
        {"task": task, "as": "stopped", "models": ["toy_parts:Failing"]},
        {"task": "absent"},
    ]
    folder = icl.run(keys, tmp_path / "out", progress=False).folder
    for options, message in [
        ({}, "Name one with --task: one, stopped, absent"),
        ({"task": "two"}, "names one of the run's tasks"),
        ({"task": "stopped"}, "1 of its cells are not finished"),
        ({"task": "absent"}, "It could not run"),
        ({"task": "one", "classes": ["a", "b"]}, "The task is the run's"),
    ]:
        with pytest.raises(icl.IclError, match=message):
            start(folder, **options)
    assert start(folder, task="one").task.name == "one"


def test_an_older_run_must_be_run_again(start, tmp_path):
    with pytest.raises(icl.IclError, match="not a run folder"):
        start(tmp_path)
    folder = shutil.copytree(Path(__file__).parent / "fixtures/run-format-2", tmp_path / "old")
    with pytest.raises(icl.IclError, match="Write one with `icl report`"):
        start(folder)
    icl.report(folder)
    with pytest.raises(icl.IclError, match="An earlier release ran it"):
        start(folder, task="one")
