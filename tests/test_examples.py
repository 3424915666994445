"""Every example study runs, on made-up rows and tiny models, with all of its methods and settings."""

import copy
import inspect
import json
import re
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from faulty_server import FaultyServer
from helpers import read_csv
from task_rows import row
from toy_parts import WordHash

import icl
from icl.core.yaml_reader import read_yaml
from icl.engines.hf import TransformersEngine
from icl.engines.vllm import VllmEngine
from icl.eval.report import writing
from icl.eval.study import ALL_LABELS, ZERO_SHOT
from icl.eval.suite import read_suite
from icl.learners.masked.backbone import Backbone
from icl.tasks.loading import load_task
from icl.tasks.sources import DataSources

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::icl.Notice")]

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
# The folder `tickets` also holds a task file, and test_docs.py runs its study.
STUDIES = sorted(path for path in EXAMPLES.rglob("*.yaml") if path.parent.name != "tickets")
OF_PAPERS = [path for path in STUDIES if path.parent != EXAMPLES]
PLAIN = {"smooth": False, "calibrate": False, "blend": 0}

#: One more than the labels that `votek` and `least-confidence` take before they ask their model.
BUDGET = 11
POOL_ROWS = 14
#: A domain split leaves a quarter of them for the pool.
TRAIN_ROWS = 4 * POOL_ROWS
#: Two whole reviewers or dialogues, so that two replicates get one each.
TEST_ROWS = 6
#: So that no real key is read.
KEY_VARIABLE = "MOCK_SERVER_KEY"
VLLM_ONLY = inspect.signature(VllmEngine).parameters.keys() - inspect.signature(TransformersEngine).parameters


@dataclass
class Shrinker:
    """Makes a study small. It keeps every key that it does not replace, so that a mistake stays in."""

    folder: Path
    language_model: Path
    masked_model: Path
    server_url: str

    def study(self, keys):
        small = self._sizes_and_models(keys) | {
            "pool_size": POOL_ROWS,
            "test_size": 2,
            "embedder": WordHash(),
        }
        if "replicates" not in keys:
            small["seeds"] = [0]
        if "tasks" not in keys:
            return small | {"data": self._data(keys, self.folder / "data")}
        entries = [entry if isinstance(entry, dict) else {"task": entry} for entry in keys["tasks"]]
        small["tasks"] = [
            self._sizes_and_models(entry) | {"data": self._data(keys | entry, self.folder / f"data{number}")}
            for number, entry in enumerate(entries)
        ]
        return small

    def _sizes_and_models(self, keys):
        """For the top of a file, or for one entry of its `tasks`."""
        shrink = {
            "pool_size": lambda _: POOL_ROWS,
            "test_size": lambda _: 2,
            "seeds": lambda seeds: seeds[:1],
            "replicates": lambda _: 2,
            "budgets": lambda budgets: list({b if b == "all" else min(b, BUDGET): None for b in budgets}),
            "active_learning": lambda protocol: protocol | {"initial": 4, "batch": 3, "rounds": 1},
            "models": lambda entries: list(map(self._model, entries)),
        }
        return {key: shrink[key](value) if key in shrink else value for key, value in keys.items()}

    def _model(self, entry):
        entry = entry if isinstance(entry, dict) else {"model": entry}
        if "teacher" in entry:
            return entry | {"teacher": self._model(entry["teacher"])}
        entry = {"as": entry["model"]} | entry
        scheme = entry["model"].partition(":")[0]
        if scheme == "vllm":
            # vLLM may not be installed, so `hf:` runs in its place, once the settings are known to be vLLM's.
            assert entry.keys() - {"model", "as", *PLAIN} <= inspect.signature(VllmEngine).parameters.keys()
            entry = {key: value for key, value in entry.items() if key not in VLLM_ONLY}
        if scheme in ("hf", "vllm"):
            return entry | {"model": f"hf:{self.language_model}", "max_new_tokens": 2}
        if scheme in ("finetune", "promptal"):
            return entry | {"model": f"{scheme}:{self.masked_model}", "epochs": 1, "min_steps": 0}
        if scheme == "openai":
            return entry | {"model": "openai:mock", "base_url": self.server_url, "api_key_env": KEY_VARIABLE}
        return entry

    def _data(self, keys, folder):
        """The study's tables or else the task's, with their test sets and column names, but made-up rows."""
        task = load_task(keys["task"])
        sources = DataSources.model_validate(keys.get("data", task.data))
        write_database(folder / "db")

        def table(name, numbers, renamed):
            rows = [{renamed.get(key, key): cell for key, cell in row(task, n)[0].items()} for n in numbers]
            (path := folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
            return str(path)

        return {
            "train": table("train", range(TEST_ROWS, TEST_ROWS + TRAIN_ROWS), sources.columns),
            "test": {
                name: {
                    "source": table(name, range(TEST_ROWS), sources.test_columns(name)),
                    "columns": test.columns,
                }
                for name, test in sources.test.items()
            },
            "columns": sources.columns,
        }


def write_database(folder):
    """The one that the made-up SQL runs on."""
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "one.sqlite")) as database:
        database.executescript("CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x')")


@pytest.fixture(scope="module")
def server():
    with FaultyServer() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def shrinker(tmp_path, tiny_model, tiny_masked, server, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "mock")
    return Shrinker(tmp_path, tiny_model(window=4096), tiny_masked(num_hidden_layers=1), server.url)


@pytest.fixture
def shortcuts(monkeypatch):
    """Leaves out what no study file can affect, and what would take most of the time."""
    load, loaded = Backbone.load, {}

    def load_once(backbone, *, with_head):
        if (key := (backbone.name, with_head)) not in loaded:
            loaded[key] = load(backbone, with_head=with_head)
        return copy.deepcopy(loaded[key])

    monkeypatch.setattr(Backbone, "load", load_once)
    monkeypatch.setattr(writing, "draw_plots", lambda analysis: [])


def methods_in_results(study):
    without_selection = {0: ZERO_SHOT, "all": ALL_LABELS}
    return {
        without_selection.get(budget, method.label)
        for budget in study.scored_budgets
        for method in study.methods
    }


def name_of(path):
    return path.relative_to(EXAMPLES).as_posix()


@pytest.mark.parametrize("path", STUDIES, ids=name_of)
@pytest.mark.usefixtures("shortcuts")
def test_an_example_runs(path, shrinker, tmp_path):
    studies = {name or study.task: study for name, study in read_suite(path).studies.items()}

    results = icl.run(shrinker.study(read_yaml(path)), tmp_path / "run", progress=False)

    assert results.missing == []
    assert {(cell["task"], cell["model"]) for cell in results.cells} == {
        (task, name)
        for task, study in studies.items()
        for name in [
            *(model.label for model in study.models),
            *(t.scored_as for t in study.teachers.values()),
        ]
    }
    assert {(cell["task"], cell["method"]) for cell in results.cells} == {
        (task, method) for task, study in studies.items() for method in methods_in_results(study)
    }
    assert [cell for cell in results.cells if cell["too_long"] or (cell["labels"] and cell["no_shots"])] == []
    table = read_csv(results.folder / "report" / "main_table.csv")
    for task in studies:
        test_sets = {cell["test_set"] for cell in results.cells if cell["task"] == task}
        for column in [f"{task} ({name})" for name in test_sets] if len(test_sets) > 1 else [task]:
            assert any(line[column] for line in table), column


@pytest.mark.usefixtures("shortcuts")
def test_tasks_with_no_comparison_in_common_get_a_conclusion_each(shrinker, tmp_path):
    study = shrinker.study(read_yaml(EXAMPLES / "promptal" / "modules.yaml"))
    conclusion = icl.run(study | {"tasks": study["tasks"][:2]}, tmp_path / "run", progress=False).conclusion
    assert re.findall(r"On ([\w ]+):", conclusion) == ["trec strategy", "trec prompt"]


@pytest.mark.parametrize(
    "path", [*OF_PAPERS, EXAMPLES / "gpt_j.yaml", EXAMPLES / "opt_family.yaml"], ids=name_of
)
def test_a_study_of_a_paper_has_no_post_processing(path):
    for study in read_suite(path).studies.values():
        labels = {entry.label for entry in study.models}
        # A method may name one of the study's models, or have one of its own.
        own = [method.model for method in study.methods if method.model and method.model.model not in labels]
        for entry in *study.models, *own:
            if entry.model in ("knn", "linear"):
                assert entry.settings["smooth"] is False
            elif not entry.model.startswith(("finetune:", "promptal:")):
                assert entry.settings.items() >= PLAIN.items()


def test_the_departures_name_the_study_of_each_experiment_and_no_other():
    _, *sections = (ROOT / "docs" / "departures.md").read_text().split("\n## ")
    linked = [
        f"{folder}/{name}"
        for folder, section in zip(("paper", "promptal"), sections, strict=True)
        for name in re.findall(r"`(\w+\.yaml)`", section)
    ]
    of_papers = set(map(name_of, OF_PAPERS))
    assert {"paper/main.yaml", "promptal/main.yaml"} <= of_papers
    assert set(linked) == of_papers
