"""The retriever `learned`, and prompts that list only a query's likely classes."""

import re
from dataclasses import replace

import numpy as np
import pytest
from bank_helpers import CLASSES
from helpers import ONNX_MINILM, PLAIN, demonstrations, support_rows
from scipy.sparse import csr_array

import icl
from icl.embedding.geometry import l2_normalize
from icl.learners.fewshot.learned import CLASS_WEIGHT, LearnedSimilarity, view_weights

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")
ROWS = support_rows()[:40]
TEST = demonstrations(support_rows("test")[:12])
QUERIES = [row.example for row in TEST]


def make(folder, rows=ROWS, embedder="toy_parts:WordHash", **options):
    table = [{"text": text, "label": label} for text, label in rows]
    return icl.Bank.create(folder / "bank", table, label_column="label", embedder=embedder, **options)


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return make(tmp_path_factory.mktemp("learned"), classes=CLASSES, embedder=ONNX_MINILM)


def test_it_ranks_by_the_weighted_cosines_plus_the_probability_of_the_class(bank):
    labelled, demos = bank.labelled_set(), bank.demonstrations
    vectors, layers = labelled.space.embed_with_layers([demo.example for demo in demos] + QUERIES)
    variances = layers[:40].var(axis=0)
    standardized = (layers - layers[:40].mean(axis=0)) / np.sqrt(40 * variances + 10 * variances.mean())
    views = [vectors, *map(l2_normalize, np.hsplit(standardized, 2))]
    weights = LearnedSimilarity(labelled).serialize().view_weights
    retrieved = bank.nearest(QUERIES, 6, retrieval="learned")
    for row, prediction in enumerate(bank.predictor().predict(QUERIES)):
        scores = [
            sum(weight * view[40 + row] @ view[at] for weight, view in zip(weights, views, strict=True))
            + CLASS_WEIGHT * prediction.probabilities[demo.output]
            for at, demo in enumerate(demos)
        ]
        assert retrieved[row] == [demos[at] for at in np.argsort(scores)[-6:]]
        assert retrieved[row] == bank.nearest([QUERIES[row]], 6, retrieval="learned")[0]


@pytest.mark.parametrize("telling", range(3))
def test_the_view_that_tells_the_outputs_weighs_most(telling):
    rng = np.random.default_rng(telling)
    outputs = np.eye(4)[rng.integers(4, size=100)]
    views = [rng.standard_normal((100, 16)) for _ in range(3)]
    views[telling][:, :4] += 3 * outputs
    weights = view_weights([l2_normalize(view.astype(np.float32)) for view in views], csr_array(outputs))
    assert weights[telling] > 5 * np.delete(weights, telling).max() > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"max_classes": 3},
        *({"retrieval": {"name": name, "balance": True}} for name in ("similar", "learned")),
    ],
)
def test_a_text_that_is_left_out_gets_a_prompt_that_owes_nothing_to_its_label(bank, settings):
    labelled, learner = bank.labelled_set(), icl.FewShot("toy_parts:Copying", max_shots=6, **settings)
    first, *others = labelled.demonstrations
    prompts = set()
    for name in CLASSES[:3]:
        changed = replace(labelled, demonstrations=[replace(first, output=name), *others])
        predictor = learner.fit(replace(changed, default_retrieval="learned"))
        prompts.add(predictor.predict([first.example], leave_out_same=True)[0].prompt)
    assert [prompt.count(first.example.text) for prompt in prompts] == [1]
    assert predictor.predict([first.example])[0].demonstration_ids[-1] == first.example.id


@pytest.mark.parametrize("count", [1, 2, 3, 12])
@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"open_classes": True}, lambda name: "same"),
        ({"classes": CLASSES, "multi_label": True}, lambda name: [name] * (name != CLASSES[0])),
        ({"schema": {"properties": {"team": {"type": "string"}}}}, lambda name: {"team": name}),
        ({}, lambda name: "?"),
    ],
)
def test_it_ranks_any_number_of_labels_of_any_kind(tmp_path, options, label, count):
    bank = make(tmp_path, [(text, label(name)) for text, name in ROWS[:count]], **options)
    (ranking,) = bank.nearest(["My parcel is late"], 20, retrieval="learned")
    assert sorted(demo.example.text for demo in ranking) == sorted(text for text, _ in ROWS[:count])


def test_a_short_list_has_the_likeliest_classes_and_an_example_of_each(bank):
    prompter = bank.prompter(max_shots=4, max_classes=3, retrieval="learned")
    for query, prediction in zip(QUERIES, bank.predictor().predict(QUERIES), strict=True):
        likeliest = sorted(CLASSES, key=prediction.probabilities.get, reverse=True)[:3]
        prompt = prompter.text(query)
        assert prompt.startswith(f"Answer with one of these labels: {', '.join(likeliest)}.\n")
        shown = re.findall("Text: (.*)\nLabel: (.*)", prompt)
        assert (len(shown), {label for _, label in shown}) == (4, set(likeliest))
        (ranking,) = bank.nearest([query], 40, retrieval="learned")
        assert shown == [pair for demo in ranking if (pair := (demo.example.text, demo.output)) in shown]
    assert bank.prompter(max_classes=len(CLASSES)).text("Hello") == bank.prompter().text("Hello")


def test_a_short_list_fits_where_all_classes_would_not_and_needs_no_label(tmp_path):
    classes = [f"topic number {number}" for number in range(200)]
    texts = [f"about number {number}" for number in range(60)]
    bank = icl.Bank.create(tmp_path / "bank", texts, classes=classes, embedder="toy_parts:WordHash")
    with pytest.raises(icl.IclError, match="no room for a query"):
        bank.prompter(300).text("about 7")
    assert bank.prompter(300, max_classes=5).text("about 7").count("topic number") == 5
    with pytest.raises(icl.IclError, match="max_classes needs classes"):
        make(tmp_path / "text").predictor("toy_parts:Copying", max_classes=5)


@pytest.mark.slow
def test_only_listed_classes_are_scored_and_a_saved_model_sends_the_same_prompts(bank, tiny_model, tmp_path):
    predictor = bank.predictor(f"hf:{tiny_model()}", max_shots=3, max_classes=2, retrieval="learned", **PLAIN)
    queries = [*QUERIES[:4], bank.demonstrations[0].example]
    predictions = predictor.predict(queries)
    for one in predictions:
        listed = re.match(r"Answer with one of these labels: (.*)\.", one.prompt)[1].split(", ")
        assert {name for name in CLASSES if one.probabilities[name]} == set(listed)
    predictor.save(tmp_path / "model", with_demonstrations=True)
    again = icl.Predictor.load(tmp_path / "model").predict(queries)
    assert [(one.prompt, one.output) for one in again] == [(one.prompt, one.output) for one in predictions]
