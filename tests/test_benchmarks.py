"""The benchmarks import, and the docs name them as they are. Nothing is measured here."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
REGISTRY = runpy.run_path(str(ROOT / "benchmarks" / "registry.py"))
SUITES = REGISTRY["SUITES"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_benchmarks(*words):
    return subprocess.run(
        [sys.executable, "-m", "benchmarks", *words], cwd=ROOT, capture_output=True, text=True
    )


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_imports_and_has_its_measurements(suite, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    for name in SUITES[suite]:
        assert callable(REGISTRY["find_measurement"](suite, name))


def test_the_docs_name_every_measurement_and_no_other():
    named = set()
    for page in PAGES:
        for command in re.findall(r"`benchmarks ([^`]+)`", page.read_text()):
            suite, *names = command.partition(" --")[0].split()
            named |= {(suite, name) for name in names or SUITES[suite]}
    assert named == {(suite, name) for suite, names in SUITES.items() for name in names}


def test_the_files_that_the_page_names_exist():
    files = re.findall(r"([\w/]+\.(?:yaml|py))`", (ROOT / "docs" / "benchmarks.md").read_text())
    folders = ROOT, ROOT / "benchmarks", ROOT / "benchmarks" / "studies"
    assert files
    assert [file for file in files if not any((folder / file).is_file() for folder in folders)] == []


def test_the_bare_command_lists_every_measurement():
    listed = run_benchmarks().stdout.split()
    assert {*SUITES, *(name for names in SUITES.values() for name in names)} <= set(listed)


def test_an_unknown_name_is_refused_with_the_known_ones():
    done = run_benchmarks("speed", "start-up")
    assert done.returncode == 2
    assert "speed has no 'start-up'. It has: startup, " in done.stderr
