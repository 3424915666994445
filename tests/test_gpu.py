"""What must hold on a GPU. Nothing is downloaded. Without a GPU, only the last test runs."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import icl
from icl.embedding.approximate import approximate_neighbours, best_search
from icl.embedding.geometry import l2_normalize
from icl.embedding.graph import nearest_neighbours
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
PREFIX = " ".join(f"w{number}" for number in range(100))
PROMPTS = [f"{PREFIX} w7", "w1 w2", f"{PREFIX} w8 w9 w3", "w5 w4 w3 w2"]
CHOICES = [[" w1 w2", " w1 w3", " w4"]] * 4


@pytest.fixture
def random_model(tmp_path):
    module = runpy.run_path(str(BENCHMARKS / "random_models.py"))

    def save(kind):
        module["save_model"](kind, module["TINY_SHAPES"][kind], tmp_path, "cpu", "float32")
        return tmp_path

    return save


@needs_gpu
@pytest.mark.parametrize("kind", ["gptj", "opt"])
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [({"dtype": "float32"}, 1e-3), ({"device_map": "auto"}, 1e-3), ({"dtype": "bfloat16"}, 0.1)],
)
def test_scores_on_a_gpu_are_those_on_the_cpu(random_model, kind, settings, tolerance):
    spec = f"hf:{random_model(kind)}"

    def logprobs(**settings):
        return [
            score.logprob for row in icl.load_model(spec, **settings).score(PROMPTS, CHOICES) for score in row
        ]

    assert logprobs(**settings) == pytest.approx(logprobs(device="cpu", prefix_cache_gb=0), abs=tolerance)


@needs_gpu
def test_the_gpu_is_the_default_and_is_freed(random_model):
    spec = f"hf:{random_model('opt')}"
    expected = [reply.text for reply in icl.load_model(spec, device="cpu").generate(PROMPTS, 3)]
    engine = icl.load_model(spec)
    assert [reply.text for reply in engine.generate(PROMPTS, 3)] == expected
    loaded = torch.cuda.memory_allocated()
    engine.close()
    # The embeddings alone are 1,000 by 64 floats.
    assert torch.cuda.memory_allocated() <= loaded - 256_000


@needs_gpu
@pytest.mark.parametrize("scheme", ["finetune", "promptal"])
def test_training_in_mixed_precision_fits_the_labels_and_is_saved(random_model, scheme, tmp_path_factory):
    examples = [icl.Example(str(row), {"text": f"w{10 + row % 2} w{20 + row}"}) for row in range(16)]
    labels = [icl.Demonstration(example, f"w{row % 2}") for row, example in enumerate(examples)]
    learner = load_learner(f"{scheme}:{random_model('roberta')}", learning_rate=0.003, min_steps=200)
    predictor = learner.fit(LabelledSet(icl.Task(classes=["w0", "w1"]), None, labels))
    predictions = predictor.predict(examples)
    assert sum(one.output == demo.output for one, demo in zip(predictions, labels, strict=True)) >= 14
    predictor.save(folder := tmp_path_factory.mktemp("saved"))
    assert predictor.predict(examples) == predictions
    for saved, own in zip(icl.Predictor.load(folder).predict(examples), predictions, strict=True):
        assert saved.probabilities == pytest.approx(own.probabilities, abs=0.05)


@needs_gpu
def test_the_graph_on_a_gpu_is_that_on_the_cpu():
    vectors = l2_normalize(np.random.default_rng(0).standard_normal((5000, 64), dtype=np.float32))
    found = approximate_neighbours(vectors, 15, best_search())
    assert (found == nearest_neighbours(vectors, 15, np.arange(5000))).all(axis=1).mean() > 0.99


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, the benchmark runs these tests")
def test_the_benchmark_runs_at_a_toy_size():
    command = [sys.executable, "-m", "benchmarks", "gpu", "--quick", "opt", "gptj", "training", "search"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=BENCHMARKS.parent)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.count(" a second ") == 13
