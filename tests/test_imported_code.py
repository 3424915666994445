"""Editing a module that a user's part imports makes its results stale."""

import importlib
import sys
import types

import pytest
from helpers import PLAIN, all_rows

from icl.core.identity import class_identity
from icl.core.imported_code import imports_digest
from icl.engines.engine import GenerationOptions
from icl.engines.response_cache import ResponseCache

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_files(**sources):
        for name, source in sources.items():
            path = tmp_path / f"{name.replace('_in_', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(source)
        importlib.invalidate_caches()

    yield write_files
    for name in [name for name in sys.modules if name.startswith("own")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "statement",
    [
        "import own_b",
        "from own_b import X",
        "import own_middle",
        "from own_pack import inner",
        "import importlib; importlib.import_module('own_b')",
    ],
)
def test_an_import_inside_a_function_counts_before_it_has_run(write, tmp_path, monkeypatch, statement):
    monkeypatch.syspath_prepend(tmp_path)
    write(own_a=f"def part():\n    {statement}\n", own_b="X = 1", own_middle="import own_a, own_b", own_c="")
    write(own_pack_in_inner="from . import deep", own_pack_in_deep="import own_b")
    part = importlib.import_module("own_a").part
    first = class_identity(part)
    assert "own_b" not in sys.modules
    part()
    write(own_c="X = 2")
    assert class_identity(part) == first
    write(own_b="X = 2")
    assert class_identity(part) != first


@pytest.mark.parametrize("source", ["X = {}", "def f():\n    return {}"])
def test_code_that_was_edited_after_its_import_is_not_taken_for_the_new(write, tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    write(own_b=source.format(1))
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
    exec("import own_b\nclass Part: ...", vars(notebook))
    first = class_identity(notebook.Part)
    write(own_b=source.format(2))
    edited = class_identity(notebook.Part)
    importlib.reload(notebook.own_b)
    assert len({first, edited, class_identity(notebook.Part)}) == 3


def test_libraries_do_not_count(write, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(own_a="import json, os.path, icl, numpy.linalg\ndef part():\n    import absent\n")
    assert imports_digest(importlib.import_module("own_a").part) == []


def test_cached_replies_and_vectors_go_stale_with_the_results(write, run):
    write(
        own_parts="""import icl
from toy_parts import Copying, WordHash

class Engine(Copying):
    def generate(self, prompts, max_new_tokens, stop=()):
        import own_reply
        return [icl.Generation(own_reply.REPLY, 1) for _ in prompts]

class Embedder:
    def encode(self, texts):
        from own_salt import SALT
        return WordHash(SALT).encode(texts)
""",
        own_reply="REPLY = 'login'",
        own_salt="SALT = 0",
    )

    def rows(model):
        return all_rows(run(embedder="own_parts:Embedder", methods=["random"], models=[model]))

    engine, by_knn = {"model": "own_parts:Engine", **PLAIN}, rows("knn")
    assert {row["output"] for row in rows(engine)} == {"login"}
    write(own_reply="REPLY = 'billing'")
    assert {row["output"] for row in rows(engine)} == {"billing"}
    write(own_salt="SALT = 1")
    assert rows("knn") != by_knn


def test_an_edited_engine_with_an_identity_of_its_own_is_asked_again(
    write, tmp_path, monkeypatch, empty_cache
):
    monkeypatch.syspath_prepend(tmp_path)
    source = """import icl
from toy_parts import Copying

class Engine(Copying):
    identity = "mine"

    def generate(self, prompts, max_new_tokens, stop=()):
        return [icl.Generation({!r} + self.fallback, 1) for _ in prompts]
"""

    def reply(written, ending):
        write(own_engine=source.format(written))
        engine = importlib.reload(importlib.import_module("own_engine")).Engine(ending)
        return ResponseCache(engine).generate(["Hello"], GenerationOptions(4, ()))[0].text

    assert [reply("a", "1"), reply("a", "2"), reply("b", "3")] == ["a1", "a1", "b3"]
