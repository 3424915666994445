"""`tuned`, on a small random encoder that can learn what a bag of words cannot."""

import numpy as np
import pytest
from helpers import demonstrations, spy
from toy_parts import WordHash

import icl
from icl.core import progress
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner
from icl.learners.network.learner import NetworkSettings
from icl.learners.network.training import _training_batches
from icl.learners.tuned.learner import TuningSettings
from icl.learners.tuned.predictor import TunedPredictor, mix
from icl.learners.tuned.training import FoldTrainer

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
TASK = icl.Task(classes=["0", "1", "2"])
WORDS = {"0": ["red", "green", "blue"], "1": ["one", "two", "three"]}


class Blind(WordHash):
    def encode(self, texts):
        return super().encode([str(len(text) % 2) for text in texts])


def rows_of(count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(WORDS), count).tolist()
    return [(" ".join(rng.choice(WORDS[label], 5)), label) for label in labels]


@pytest.fixture(scope="module")
def settings(tiny_masked):
    return {"encoder": str(tiny_masked("bert")), "learning_rate": 0.003, "min_steps": 10, "epochs": 2}


def labelled(rows, **options):
    """Its pool is too small for words, so `hybrid` can learn nothing."""
    demos = demonstrations(rows)
    return LabelledSet(
        TASK, TextPool([demo.example for demo in demos[:40]], Embedder(Blind())), demos, **options
    )


def matrix(predictor, texts):
    return np.array([list(one.probabilities.values()) for one in predictor.predict(texts)])


def test_the_mixture_leaves_a_class_without_labels_as_it_is():
    mixed = mix(np.array([[0.2, 0.3, 0.5]]), np.array([[0.6, 0.2, 0.2]]), np.array([True, True, False]), 0.3)
    assert mixed[0] == pytest.approx([0.2 + 0.3 * (0.375 - 0.2), 0.3 + 0.3 * (0.125 - 0.3), 0.5])


@pytest.mark.slow
def test_it_is_kept_where_it_helps_and_is_saved_like_any_model(settings, tmp_path, monkeypatch):
    start, (texts, labels) = labelled(rows_of(45, 0)), zip(*rows_of(60, 1), strict=True)
    trainings, bars = spy(monkeypatch, FoldTrainer, "trained"), spy(monkeypatch, progress, "bar")
    tuned, frozen = load_learner("tuned", **settings).fit(start), load_learner("hybrid").fit(start)
    right = [np.mean(matrix(one, texts).argmax(axis=1) == np.array(labels, int)) for one in (tuned, frozen)]
    assert right[0] > 0.85 > 0.7 > right[1]
    assert [title for title, _ in bars].count("Training") == 3
    # Each label is held out once.
    kept = [demo.example.id for _, demos, _ in trainings for demo in demos]
    assert sorted(kept) == sorted(2 * [demo.example.id for demo in start.demonstrations])
    assert tuned.predict([start.demonstrations[0].example])[0].probability >= 0.9

    again = load_learner("tuned", **settings).fit(start)
    assert len(trainings) == 3
    again.save(tmp_path / "model")
    loaded = icl.Predictor.load(tmp_path / "model", embedder=Blind())
    assert matrix(loaded, texts) == pytest.approx(matrix(tuned, texts), abs=1e-4)


def test_it_is_dropped_where_it_does_not_help(settings):
    # The network reads no further than the opening that all texts share.
    demos = demonstrations(("so " * 20 + text, label) for text, label in rows_of(45, 2))
    start = LabelledSet(TASK, TextPool([demo.example for demo in demos], Embedder(WordHash())), demos)
    with pytest.warns(icl.Notice, match="did not help"):
        tuned = load_learner("tuned", **settings, max_context=16).fit(start)
    frozen = load_learner("hybrid").fit(start)
    assert matrix(tuned, ["red one"]) == pytest.approx(matrix(frozen, ["red one"]))


def test_nothing_is_trained_for_picks_or_with_too_few_labels(settings, monkeypatch):
    trainings, learner = spy(monkeypatch, FoldTrainer, "trained"), load_learner("tuned", **settings)
    picking = learner.fit(labelled(rows_of(45, 3), checkpoints=CheckpointStore(selecting=True)))
    with pytest.warns(icl.Notice, match="needs 3 labels in each of two classes"):
        few = learner.fit(labelled(rows_of(4, 3)))
    assert not trainings
    assert TunedPredictor not in (type(picking), type(few))


def test_what_it_cannot_do_is_refused_with_a_remedy():
    with pytest.raises(icl.IclError, match=r"no model to fine-tune.*`encoder`"):
        load_learner("tuned").fit(labelled(rows_of(9, 0)))
    with pytest.raises(icl.IclError, match="For tags, use hybrid"):
        load_learner("tuned").check(icl.Task(classes=["a", "b"], multi_label=True))
    with pytest.raises(icl.IclError, match="epoch"):
        load_learner("tuned", epoch=2)


def test_batches_of_like_lengths_cover_each_epoch_with_less_padding():
    lengths = np.random.default_rng(0).integers(5, 200, 50)

    def epoch(settings):
        batches = _training_batches(lengths, settings, np.random.default_rng(0))
        return [next(batches) for _ in range(7)]

    grouped, plain = epoch(TuningSettings()), epoch(NetworkSettings())
    assert sorted(np.concatenate(grouped)) == list(range(50))
    padded = [sum(len(batch) * lengths[batch].max() for batch in batches) for batches in (grouped, plain)]
    assert padded[0] < 0.85 * padded[1]


@pytest.mark.slow
def test_a_study_scores_it_and_its_dry_run_counts_the_training(run, settings):
    models = [{"model": "tuned", **settings}, "hybrid"]
    results = run(models=models, methods=["random"], budgets=[0, 30], test_size=20)
    scores = {
        (row["budget"], row["model"]): row["mean"] for row in results.scores if row["metric"] == "accuracy"
    }
    assert len(scores) == 4
    assert scores[0, "tuned"] == scores[0, "hybrid"]
    assert load_learner("tuned").traits(TASK).training_steps(96) == 3 * 5 * 8
