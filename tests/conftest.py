import copy
import gc
import json
import os
import shutil
import signal
import string
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["DO_NOT_TRACK"] = "1"
# No test may reach a hosted API.
os.environ.pop("OPENAI_API_KEY", None)
os.environ.pop("OPENAI_BASE_URL", None)
# The workers, and the processes that tests start, inherit the rest.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# glibc keeps freed memory for reuse, which spares the models many page faults.
os.environ.setdefault("MALLOC_MMAP_MAX_", "0")
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", "2000000000")
# Otherwise each of them would compile PyTorch and transformers afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("startup")), os.getenv("PYTHONPATH")])
)

# PyTorch and transformers are imported where they are used, since the workers start only after this file.
import pytest
from bank_helpers import label_pending, make_bank
from helpers import DISTILROBERTA, GPT2, MINILM, PLAIN, POOL_CSV, SUPPORT_TASK, TEST_CSV, support_rows
from hypothesis import HealthCheck, settings
from scripted_server import ScriptedServer
from sharing import share_certificates, share_embedders, share_onnx_sessions, share_tokenizers

import icl
from icl.core.cache import Cache
from icl.embedding.embedder import Embedder
from icl.tasks.loading import load_task

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell's background job starts with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

#: Each worker loads PyTorch and its own models.
MOST_WORKERS = 4

_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA_LIKE = {"intermediate_size": 64, "num_key_value_heads": 2}
TINY_SETTINGS = {
    "gptj": {"rotary_dim": 4},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.2},
    "gpt_neox": {"intermediate_size": 64},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "llama": _LLAMA_LIKE,
    "mistral": _LLAMA_LIKE | {"sliding_window": None},
    "qwen2": _LLAMA_LIKE,
    "gemma": _LLAMA_LIKE | {"head_dim": 8},
    "gemma2": _LLAMA_LIKE | {"head_dim": 8},
    "gemma3_text": _LLAMA_LIKE | {"head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "phi3": _LLAMA_LIKE | {"pad_token_id": 0},
    "qwen3": _LLAMA_LIKE | {"head_dim": 8},
}


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """One for each core, but none for a single file or test, which would only wait for them to start."""
    cores = yield
    files = {Path(argument.partition("::")[0]) for argument in config.args}
    if len(files) == 1 and files.pop().is_file():
        return 0
    # The slow tests often wait for a server or the disk, so a spare worker is worth its start.
    spare = not config.option.markexpr
    return min(cores + spare, MOST_WORKERS)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries' objects live to the end. Walking them all would cost each closed model half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.fixture(autouse=True)
def _freeze_new_libraries():
    """The same for the libraries that a test is the first to import."""
    modules = len(sys.modules)
    yield
    if len(sys.modules) > modules + 30:
        gc.collect()
        gc.freeze()


def pytest_unconfigure():
    # Otherwise compiled libraries report their objects as leaked.
    gc.unfreeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        program, package = mark.args
        if not shutil.which(program):
            problem = f"{package} is not installed: `{program}` is not on the PATH"
            if os.environ.get("ICL_REQUIRE_PROGRAMS"):
                pytest.fail(f"{problem}, and ICL_REQUIRE_PROGRAMS is set", pytrace=False)
            item.add_marker(pytest.mark.skip(reason=problem))


@pytest.fixture(scope="session", autouse=True)
def _shared_loading():
    with pytest.MonkeyPatch.context() as patch:
        share_embedders(patch)
        share_onnx_sessions(patch)
        share_tokenizers(patch)
        share_certificates(patch)
        # No test can cut the power, so none need wait for the disk. Those that watch the call still see it.
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _skipped_formats():
    """A report's plots are built but not rendered, which would take most of a small study's time.

    The tests that run `icl` in a process of its own render them all.
    """
    from matplotlib.figure import Figure

    formats = {"svg", "pdf"}

    def savefig(figure, file, *, save=Figure.savefig, **options):
        if options.get("format") not in formats:
            save(figure, file, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", savefig)
        yield formats


@pytest.fixture(autouse=True)
def _real_plots(_skipped_formats, request):
    if request.node.get_closest_marker("real_plots"):
        _skipped_formats.remove("svg")
    yield
    _skipped_formats.add("svg")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["ICL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ICL_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def embedder():
    return Embedder(MINILM)


@pytest.fixture(scope="session")
def support():
    return load_task(SUPPORT_TASK)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Saves a random model with GPT-2's tokenizer. Its weights are large enough for position to matter."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    made = {}

    def make(kind="gpt2", *, seed=0, tokens=(), window=256, **overrides):
        key = repr((kind, seed, tokens, window, overrides))
        if key not in made:
            tokenizer = AutoTokenizer.from_pretrained(GPT2)
            if tokens:
                tokenizer = copy.deepcopy(tokenizer)
                tokenizer.add_tokens(list(tokens))
            options = _SMALL | {"initializer_range": 0.2} | TINY_SETTINGS.get(kind, {}) | overrides
            ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
            config = AutoConfig.for_model(
                kind, vocab_size=len(tokenizer), max_position_embeddings=window, **ends, **options
            )
            torch.manual_seed(seed)
            made[key] = tmp_path_factory.mktemp(kind)
            AutoModelForCausalLM.from_config(config).save_pretrained(made[key])
            tokenizer.save_pretrained(made[key])
        return made[key]

    return make


@pytest.fixture(scope="session")
def tiny_masked(tmp_path_factory):
    """Saves a random masked model, with a small vocabulary of RoBERTa's kind, or with BERT's."""
    import torch
    from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

    made = {}

    def make(kind="roberta", **overrides):
        key = repr((kind, overrides))
        if key not in made:
            tokenizer = AutoTokenizer.from_pretrained(DISTILROBERTA if kind == "roberta" else MINILM)
            corpus = [f"{text} {label}" for text, label in support_rows()] + [string.printable]
            tokenizer = tokenizer.train_new_from_iterator(corpus, 1500, show_progress=False)
            options = _SMALL | {"intermediate_size": 64, "initializer_range": 0.1} | overrides
            config = AutoConfig.for_model(
                kind,
                vocab_size=len(tokenizer),
                max_position_embeddings=130,
                pad_token_id=tokenizer.pad_token_id,
                **options,
            )
            torch.manual_seed(0)
            made[key] = tmp_path_factory.mktemp(kind)
            AutoModelForMaskedLM.from_config(config).save_pretrained(made[key])
            tokenizer.model_max_length = 128
            tokenizer.save_pretrained(made[key])
        return made[key]

    return make


@pytest.fixture
def write_study(tmp_path):
    """Writes a small study on the demo's messages; keyword arguments replace its keys."""

    def write(**keys):
        study = {
            "task": str(SUPPORT_TASK),
            "data": {"train": str(POOL_CSV), "test": str(TEST_CSV)},
            "pool_size": 80,
            "test_size": 12,
            "embedder": MINILM,
            "methods": ["random", "mfl"],
            "budgets": [12],
            "seeds": [0],
            "models": ["knn"],
        }
        path = tmp_path / "study.yaml"
        if keys.get("seeds", ()) is None:
            del study["seeds"], keys["seeds"]
        path.write_text(json.dumps(study | keys))
        return path

    return write


@pytest.fixture
def light_embedder(tmp_path):
    """For a study that runs in a process of its own, which then needs no PyTorch."""
    (tmp_path / "letters.py").write_text(
        "class Counts:\n"
        "    def encode(self, texts):\n"
        "        return [[text.count(chr(code)) for code in range(32, 127)] for text in texts]\n"
    )
    return "letters:Counts"


@pytest.fixture
def run(write_study, tmp_path):
    return lambda out="out", **keys: icl.run(write_study(**keys), out=tmp_path / out, progress=False)


@pytest.fixture
def tiny(tiny_model):
    def entry(name="tiny", seed=0, **settings):
        return {"model": f"hf:{tiny_model(seed=seed)}", "as": name, "max_context": 96, **PLAIN, **settings}

    return entry


@pytest.fixture
def fresh_replies(tmp_path, monkeypatch):
    """An empty cache, but for the embeddings."""
    embeddings = Cache("embeddings").path
    monkeypatch.setenv("ICL_CACHE", str(tmp_path / "cache"))
    Cache("embeddings").path.parent.mkdir()
    Cache("embeddings").path.symlink_to(embeddings)


@pytest.fixture
def bank(tmp_path):
    """120 messages, 24 of them labelled."""
    made = make_bank(tmp_path)
    made.select(24, "mfl")
    label_pending(made)
    return made


@pytest.fixture
def scripted(monkeypatch, empty_cache):
    with ScriptedServer() as server:
        server.shorten_waits(monkeypatch)
        yield server
