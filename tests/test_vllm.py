"""The real vLLM engine, offline and as a server. vLLM patches transformers, so `hf:` runs elsewhere."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest
import torch
from helpers import SMOL, all_rows, serving

import icl
from icl.prompts.render import Renderer
from icl.tasks.loading import load_task

HAS_VLLM = importlib.util.find_spec("vllm") is not None
needs_vllm = pytest.mark.skipif(not HAS_VLLM, reason="vLLM is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

DBPEDIA = load_task("dbpedia")
LABELS = Renderer(DBPEDIA).choices(DBPEDIA.placeholder)
PROMPTS = ["The river runs past the old mill and on to the sea. " * 30 + "It is a", "a <|endoftext|> Ans"]
CHOICES = [LABELS, ["wer", "wer me", "el"]]
ENGINE_ARGS = {"enforce_eager": True, "kv_cache_memory_bytes": 2**29}
WIDE = {"hidden_size": 128, "num_attention_heads": 2, "window": 512}

_ASK = """
import json, sys, icl
if __name__ == "__main__":
    spec, settings, prompts, choices = json.loads(sys.argv[1])
    engine = icl.load_model(spec, max_context=512, dtype="float32", **settings)
    scores = [[score.logprob, score.tokens] for row in engine.score(prompts, choices) for score in row]
    replies = [[reply.text, reply.logprob] for reply in engine.generate(prompts, 6, stop=["."])]
    engine.close()
    print(json.dumps([scores, replies]))
"""


@pytest.fixture(autouse=True)
def _offline_and_local(monkeypatch):
    for name, value in {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def checkpoints(tiny_model):
    return {
        "smol": lambda: SMOL,
        "opt": lambda: tiny_model("opt", word_embed_proj_dim=128, **WIDE),
        "gptj": lambda: tiny_model("gptj", rotary_dim=16, **WIDE),
    }


def ask(spec, **settings):
    arguments = json.dumps([spec, settings, PROMPTS, CHOICES])
    done = subprocess.run([sys.executable, "-c", _ASK, arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def assert_close(found, expected):
    assert found == [pytest.approx(pair, abs=1e-3) for pair in expected]


@pytest.mark.skipif(HAS_VLLM, reason="vLLM is installed")
def test_without_the_extra_the_error_says_how_to_install_it():
    with pytest.raises(icl.IclError, match=r"icl-kit\[vllm\]"):
        icl.load_model(f"vllm:{SMOL}")


@pytest.mark.slow
@needs_vllm
@pytest.mark.parametrize(("model", "beams"), [("smol", 1), ("smol", 3), ("opt", 1), ("gptj", 1)])
def test_offline_scores_and_replies_are_those_of_transformers(checkpoints, model, beams):
    name = checkpoints[model]()
    found = ask(f"vllm:{name}", beams=beams, engine_args=ENGINE_ARGS)
    for part, expected in zip(found, ask(f"hf:{name}", beams=beams, device="cpu"), strict=True):
        assert_close(part, expected)


@pytest.mark.slow
@needs_vllm
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("kind", ["tensor_parallel_size", "pipeline_parallel_size"])
def test_a_model_split_over_gpus_scores_the_same(checkpoints, kind):
    name = checkpoints["opt"]()
    assert_close(ask(f"vllm:{name}", engine_args=ENGINE_ARGS, **{kind: 2})[0], ask(f"hf:{name}")[0])


@pytest.mark.slow
@needs_vllm
def test_a_study_frees_one_engine_before_it_loads_the_next(checkpoints, write_study, tiny_model, tmp_path):
    names = checkpoints["opt"](), tiny_model("opt", seed=1, word_embed_proj_dim=128, **WIDE)
    outputs = {}
    for scheme, settings in {"vllm": {"engine_args": ENGINE_ARGS}, "hf": {}}.items():
        models = [
            {"model": f"{scheme}:{n}", "dtype": "float32", "max_context": 128, **settings} for n in names
        ]
        script = (
            "import icl, multiprocessing, sys; icl.run(*sys.argv[1:]); "
            "assert not multiprocessing.active_children()"
        )
        study = write_study(models=models)
        subprocess.run([sys.executable, "-c", script, study, tmp_path / scheme], check=True)
        outputs[scheme] = [row["confidence"] for row in all_rows(icl.run(study, tmp_path / scheme))]
    assert outputs["vllm"] == pytest.approx(outputs["hf"], abs=1e-3)


@pytest.mark.slow
@needs_vllm
@pytest.mark.parametrize("model", ["smol", "opt", "gptj"])
def test_the_server_scores_like_transformers_and_computes_a_prompt_once(
    checkpoints, model, write_study, tmp_path
):
    name = str(checkpoints[model]())
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", name]
    command += ["--host", "127.0.0.1", "--port", "PORT", "--dtype", "float32", "--max-model-len", 512]
    command += ["--enforce-eager", "--kv-cache-memory-bytes", 2**29, "--enable-prompt-tokens-details"]
    expected, replies = ask(f"hf:{name}", device="cpu")
    with serving(command, tmp_path / "log") as url:
        engine = icl.load_model(f"openai:{name}", base_url=url, tokenizer=name)
        found = [[s.logprob, s.tokens] for row in engine.score(PROMPTS, CHOICES) for s in row]
        assert_close(found, expected)
        # An empty reply is invalid, and over HTTP it has no log-probability.
        generated = [[reply.text, reply.logprob] for reply in engine.generate(PROMPTS, 6, ["."])]
        assert_close(generated, [[text, logprob if text else None] for text, logprob in replies])

        # With the server's own tokenizer, and then by echo, as other servers score.
        engine = icl.load_model(f"openai:{name}", base_url=url)
        assert (engine.counting, engine.max_context, engine.scorings[0]) == ("server", 512, "prompt-logprobs")
        before = computed_tokens(url)
        engine.score(["Unseen. " + PROMPTS[0]], [LABELS])
        by_trie = computed_tokens(url) - before
        assert_close([[s.logprob, s.tokens] for s in engine.score(PROMPTS[:1], [LABELS])[0]], expected[:14])
        engine._tokenizer = None
        engine.max_context, before = 2048, computed_tokens(url)
        assert_close([[s.logprob, s.tokens] for s in engine.score(PROMPTS[:1], [LABELS])[0]], expected[:14])
        by_echo = computed_tokens(url) - before
        print(f"Prompt tokens computed: {by_trie} by the trie, {by_echo} by a request for each choice")
        assert by_echo >= 3 * by_trie > 0

        study = write_study(models=[{"model": f"openai:{name}", "base_url": url, "max_context": 128}])
        forecast = icl.forecast(study, tmp_path / "out").models[0]
        assert icl.run(study, tmp_path / "out").spending["input_tokens"] == forecast["input_tokens"]


_CONSTRAINED = """
import json, sys, icl
if __name__ == "__main__":
    folder, spec, settings, keys = json.loads(sys.argv[1])
    bank = icl.Bank.create(folder, ["a", "b"], embedder="toy_parts:WordHash", **keys)
    predictor = bank.predictor(spec, scoring="generate", max_context=256, max_new_tokens=24, **settings)
    predictions = predictor.predict(["Once upon a time", "1 2 3"])
    print(json.dumps([[one.output, one.asked_again] for one in predictions]))
"""


@needs_vllm
@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"classes": ["card", "card fee"]}, str),
        ({"classes": ["card", "fee"], "multi_label": True}, list),
        (
            {
                "schema": {
                    "properties": {"sure": {"type": "boolean"}, "name": {"type": "string"}},
                    "required": ["sure"],
                }
            },
            dict,
        ),
    ],
)
def test_offline_replies_of_random_weights_are_constrained(checkpoints, tmp_path, keys, kind):
    settings = {"dtype": "float32", "engine_args": ENGINE_ARGS}
    arguments = json.dumps([str(tmp_path / "bank"), f"vllm:{checkpoints['opt']()}", settings, keys])
    done = subprocess.run(
        [sys.executable, "-c", _CONSTRAINED, arguments],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parent,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert [(type(output), again) for output, again in json.loads(done.stdout.splitlines()[-1])] == [
        (kind, False)
    ] * 2


def computed_tokens(url):
    """By the server's own counters."""
    with urlopen(url.removesuffix("v1") + "metrics") as reply:
        lines = reply.read().decode().splitlines()
    totals = [line for line in lines if line.startswith("vllm:prompt_tokens_by_source_total")]
    return sum(float(line.split()[-1]) for line in totals if "local_compute" in line)
