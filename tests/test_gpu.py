import numpy as np
import pytest
import torch
from helpers import GPT2, demonstrations, support_rows

import icl
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner
from icl.retrieval.approximate import approximate_neighbours, best_search
from icl.retrieval.geometry import l2_normalize
from icl.retrieval.graph import nearest_neighbours

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

PROMPTS = ["The river runs past the old mill. " * 20 + "It is a", "Monday, Tuesday,"]
CHOICES = [[" natural place", " natural film", " village"]] * 2


@pytest.mark.parametrize("kind", ["gpt2", "gptj", "opt", "gpt_neo"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.5)])
def test_scores_on_a_gpu_are_those_on_the_cpu(tiny_model, kind, dtype, tolerance):
    def logprobs(**settings):
        rows = icl.load_model(f"hf:{tiny_model(kind)}", **settings).score(PROMPTS, CHOICES)
        return [score.logprob for row in rows for score in row]

    assert logprobs(dtype=dtype) == pytest.approx(logprobs(device="cpu"), abs=tolerance)


def test_the_gpu_is_the_default_and_is_freed():
    before = torch.cuda.memory_allocated()
    engine = icl.load_model(f"hf:{GPT2}")
    assert engine.generate(PROMPTS[1:], 2)[0].text == " Wednesday,"
    assert torch.cuda.memory_allocated() > before + 2**28
    engine.close()
    assert torch.cuda.memory_allocated() < before + 2**27


@pytest.mark.parametrize("scheme", ["finetune", "promptal"])
def test_training_in_mixed_precision_fits_the_labels(tiny_masked, support, scheme):
    shown = demonstrations(support_rows()[:16])
    learner = load_learner(f"{scheme}:{tiny_masked()}", learning_rate=0.003, min_steps=400)
    made = learner.fit(LabelledSet(support, None, shown)).predict([one.example for one in shown])
    assert sum(own.output == one.output for own, one in zip(made, shown, strict=True)) >= 14


def test_the_graph_on_a_gpu_is_that_on_the_cpu():
    vectors = l2_normalize(np.random.default_rng(0).standard_normal((5000, 64), dtype=np.float32))
    found = approximate_neighbours(vectors, 15, best_search())
    assert (found == nearest_neighbours(vectors, 15, np.arange(5000))).all(axis=1).mean() > 0.99
