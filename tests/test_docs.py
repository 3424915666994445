"""The docs' commands and snippets run, their links lead somewhere, and their reference is whole."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import typer
from helpers import selections
from nbclient import NotebookClient
from typer.testing import CliRunner

import icl
from icl.cli.main import app
from icl.core.yaml_reader import read_yaml
from icl.eval.study import Study
from icl.eval.suite import SUITE_KEYS, read_suite
from icl.selection.registry import METHODS
from icl.tasks.loading import load_task
from icl.tasks.task import TASK_KEYS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TICKETS = ROOT / "examples" / "tickets"
#: What each page with code in it must print.
PRINTED = {
    "guide-bank": ["delivery\nStatus: ok", "Estimated accuracy of hybrid", "It holds no text", "billing 0."],
    "guide-budgets": ["DistilGPT2 with", "Against hybrid"],
    "guide-shift": ["test set 'out-of-domain', 107 rows"],
    "guide-teach": ["140 rows need 140 requests", "It has 160 labels in all", "billing\nStatus: ok"],
    "methods": ["name='adaptive'", "k=50"],
    "models": ["max_context=256"],
    "predicting": ["Ticket: Where is my parcel?\nTopic:", "It holds no text", "delivery\nStatus: ok"],
    "python": ["Recorded(added=30", "cells_done=6/6", "delivery\n", "typical"],
    "report": ["weighted_f1"],
    "retrieval": ["far-last"],
    "studies": [
        "max_cost=5.0",
        "held_out=['Chile', 'Peru']",
        "shown_as='RoBERTa'",
        "Only(methods=['random', 'mfl']",
    ],
    "tasks": ["Task(name='queues'", "'body': 'Message text'", "500 rows", "['late']\nok"],
}
#: The languages of the blocks that are run. Those in `sh` need a reader's files or a server, and are parsed.
RUNNABLE = {"python", "console", "yaml"}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_in(code):
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
    return [words for words in lines if words]


def command(words):
    """As a reader would run it, but with two replicates, and few rows and budgets for a language model."""
    if words[0] == "python":
        return subprocess.run([sys.executable, *words[1:]], check=True, capture_output=True, text=True).stdout
    if words[1] == "run":
        study = read_yaml(path := Path(words[2]))
        study |= {"replicates": 2} if "replicates" in study else {"seeds": [0]}
        if study["models"] != ["hybrid"]:
            study |= {"test_size": 2, "budgets": study["budgets"][:2]}
        path.write_text(json.dumps(study))
    done = CliRunner().invoke(app, words[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::icl.Notice")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if RUNNABLE & dict(blocks(page)).keys()], ids=lambda page: page.stem
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(TICKETS, tmp_path / "examples" / "tickets")
    monkeypatch.chdir(tmp_path)
    variables, printed = {"__name__": "__main__"}, ""
    for language, code in blocks(page):
        if language == "python":
            exec(code, variables)
            printed += capsys.readouterr().out
        elif language == "console":
            printed += "".join(map(command, commands_in(code)))
        elif name := re.match(r"# (\S+\.yaml)\n", code):
            (path := Path(name[1])).write_text(code)
            printed += repr((read_suite if "models" in read_yaml(path) else load_task)(path))
        elif language == "yaml":
            # A part of a study.
            (path := Path("part.yaml")).write_text(code)
            printed += repr(Study.model_validate({"task": "trec", "models": ["knn"]} | read_yaml(path)))
    for promised in PRINTED[page.stem]:
        assert promised in printed


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::icl.Notice")
def test_the_examples_own_parts_do_their_jobs(tmp_path):
    folder = shutil.copytree(TICKETS, tmp_path / "tickets")
    study = read_yaml(folder / "own_parts.yaml") | {"test_size": 10, "seeds": [0]}
    (folder / "own_parts.yaml").write_text(json.dumps(study | {"methods": study["methods"][1:]}))
    results = icl.run(folder / "own_parts.yaml", tmp_path / "out", progress=False)
    assert [(cell["model"], cell["labels"]) for cell in results.cells] == [("knn", 18), ("distilgpt2", 18)]
    assert [cell["invalid"] <= 2 for cell in results.cells] == [True, True]
    assert selections(results)[0]["method"] == "typical"


@pytest.mark.parametrize("name", ["task.yaml", "own_method.py", "own_engine.py"])
def test_an_example_is_short_and_uses_public_names(name):
    code = (TICKETS / name).read_text()
    assert len(code.splitlines()) < 40
    assert "from icl" not in code
    assert set(re.findall(r"\bicl\.(\w+)", code)) <= set(icl.__all__)


def test_the_commands_that_are_not_run_have_real_options():
    commands = typer.main.get_command(app).commands
    lines = [
        words for page in PAGES for kind, code in blocks(page) if kind == "sh" for words in commands_in(code)
    ]
    lines = [words[words.index("icl") + 1 :] for words in lines if "icl" in words and "--help" not in words]
    assert len(lines) > 30
    for name, *arguments in lines:
        commands[name].make_context(name, arguments)


@pytest.mark.slow
def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('"replicates": 8', '"replicates": 2')
    NotebookClient(notebook, resources={"metadata": {"path": ROOT / "examples"}}).execute(
        env=os.environ | {"TMPDIR": str(tmp_path), "IPYTHONDIR": str(tmp_path)}
    )
    shown = [
        out["data"]["text/html"]
        for cell in notebook.cells
        for out in cell.get("outputs", ())
        if "data" in out
    ]
    for promised, html in zip(
        ["channel", "delivery", "75 labelled", "accuracy of hybrid", "abstained", "hybrid with"],
        shown,
        strict=True,
    ):
        assert promised in html


def test_the_commands_page_is_up_to_date():
    script = runpy.run_path(ROOT / "scripts" / "write_commands_page.py")
    assert script["PAGE"].read_text() == script["page"](), "Run scripts/write_commands_page.py."


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"- (\S+\.md)", (ROOT / "mkdocs.yml").read_text())
    assert sorted(listed) == [page.name for page in PAGES[1:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path in re.findall(r"`((?:examples|icl|scripts)/[\w./-]+)`", page.read_text()):
        assert (ROOT / path).exists(), path
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_reference_names_all_that_is_public():
    public = {
        "studies": [*Study.model_fields, *SUITE_KEYS],
        "tasks": TASK_KEYS,
        "methods": METHODS,
        "python": [
            *icl.__all__,
            *(name for name in vars(icl.Bank) if name[0] != "_" and name != "labelled_set"),
        ],
    }
    assert set(icl.__all__) <= set(
        re.findall(r"^::: icl\.(\w+)$", (ROOT / "docs" / "python.md").read_text(), re.M)
    )
    for page, names in public.items():
        assert names
        quoted = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / f"{page}.md").read_text())
        assert set(names) - {word for span in quoted for word in re.findall(r"[\w-]+", span)} == set(), page
