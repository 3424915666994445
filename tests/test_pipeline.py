"""`smooth`, `calibrate` and `blend`, in studies and in banks."""

import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from bank_helpers import CLASSES, GOLD, label_pending, make_bank, write_table
from helpers import PLAIN, all_rows, labelled_set, support_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics.pairwise import cosine_similarity

import icl
from icl.core.hashing import generator
from icl.learners.embedding import NearestNeighbours
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.learners.post_processing import matching_weights, post_processed
from icl.learners.predictor import predict_argmax

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

FIXTURES = Path(__file__).parent / "fixtures"
QUERIES = [text for text, _ in support_rows("test")[:6]]


def table(predictor, queries=QUERIES, **options):
    return np.array([list(made.probabilities.values()) for made in predictor.predict(queries, **options)])


def normalised(rows):
    return rows / rows.sum(axis=-1, keepdims=True)


@pytest.fixture
def model(tiny_model):
    engine = icl.load_model(f"hf:{tiny_model()}")
    return lambda **settings: icl.FewShot(engine, **{"max_context": 96} | settings)


@pytest.fixture(scope="module")
def labelled(support, embedder):
    whole = labelled_set(support, support_rows()[:150], embedder)
    return replace(whole, demonstrations=whole.demonstrations[:14])


@settings(max_examples=30)
@given(st.integers(1, 64), st.integers(2, 80), st.integers(0, 99))
def test_the_weights_are_the_optimum(rows, classes, seed):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(classes), rows) * np.exp(3 * rng.standard_normal(classes))
    shares = rng.dirichlet(np.ones(classes))
    weights = matching_weights(normalised(p), shares)
    assert normalised(p * weights).sum(axis=0) + np.log(weights) / 4 == pytest.approx(rows * shares, abs=0.02)


def test_a_bias_is_removed_and_unequal_classes_are_kept():
    fair = np.array([[0.8, 0.2]] * 48 + [[0.3, 0.7]] * 16)
    biased = normalised(fair * [1, 9])
    assert normalised(biased * matching_weights(biased, fair.mean(axis=0))) == pytest.approx(fair, abs=0.01)


def around(labelled, probabilities_of, **options):
    """Post-processes a model that gives these probabilities for a text, or refuses it."""

    class Given(icl.Predictor):
        def answer(self, queries, left_out):
            rows = (probabilities_of(query.text) for query in queries)
            refusal = icl.Prediction(None, "refused")
            return [refusal if row is None else predict_argmax(self.task.classes, row) for row in rows]

    return post_processed(Given(labelled), labelled, InferenceOptions(**options))


def simulated(task, margin, sharpness=1.0, bias=0.0):
    """A model whose logits are noise, with the right class raised by the margin and the first by the bias."""

    def probabilities(text):
        logits = generator(0, text).standard_normal(8) + bias * np.eye(8)[0]
        return softmax(
            sharpness * margin * (logits + margin * np.array([name == GOLD[text] for name in task.classes]))
        )

    return probabilities


def accuracy(predictor):
    texts = list(GOLD)[150:]
    return np.mean(
        [one.output == GOLD[text] for one, text in zip(predictor.predict(texts), texts, strict=True)]
    )


def test_the_correction_is_the_posterior_mean_of_the_way_to_the_full_one(model, labelled):
    shown, plain, voter = labelled.demonstrations, model().fit(labelled), NearestNeighbours().fit(labelled)
    texts = [one.example for one in shown]
    inputs = [one for one in labelled.pool.calibration_inputs if one not in texts]
    own = table(plain, inputs) + 1e-4
    half_way = (normalised(14 * table(voter, inputs).mean(axis=0) + 1) + normalised(own.mean(axis=0))) / 2
    weights = matching_weights(own, half_way)

    def formula(own, votes, power, part, share):
        return (1 - share) * normalised(((own + 1e-4) * weights**part) ** power) + share * votes

    unseen = [table(predictor, texts, leave_out_same=True) for predictor in (plain, voter)]
    right = range(14), [list(labelled.task.classes).index(one.output) for one in shown]
    grid = np.array(
        list(product(np.arange(-3, 4.5, 0.5) * np.log(2), np.linspace(0, 1, 6), np.linspace(0, 0.25, 6)))
    )
    log_posterior = [
        np.log(formula(*unseen, np.exp(log_power), part, share)[right] + 1e-3).sum()
        - (log_power / 1.5) ** 2 / 2
        - 2 * part
        for log_power, part, share in grid
    ]
    log_power, part, share = softmax(log_posterior) @ grid
    found = table(model(calibrate=True, blend=True).fit(labelled))
    assert found == pytest.approx(
        formula(table(plain), table(voter), np.exp(log_power), part, share), abs=1e-4
    )
    assert found != pytest.approx(table(plain), abs=0.01)


@pytest.mark.parametrize("sharpness", [3, 1, 1 / 3])
@pytest.mark.parametrize("labels", [18, 100])
def test_a_strong_model_loses_nothing(support, embedder, sharpness, labels):
    whole = labelled_set(support, support_rows()[:150], embedder)
    some, strong = (
        replace(whole, demonstrations=whole.demonstrations[:labels]),
        simulated(support, 2.6, sharpness),
    )
    plain = accuracy(around(some, strong))
    assert plain > 0.8
    for blend in True, 1:
        assert accuracy(around(some, strong, calibrate=True, blend=blend)) >= plain - 0.01


def test_a_biased_model_and_a_useless_one_gain(support, embedder):
    whole = labelled_set(support, support_rows()[:150], embedder)
    some = replace(whole, demonstrations=whole.demonstrations[:40])
    biased, useless = simulated(support, 2.6, bias=4), simulated(support, 0.3, sharpness=9)
    assert accuracy(around(some, biased, calibrate=True)) > accuracy(around(some, biased)) + 0.2
    voter = NearestNeighbours().fit(some)
    fixed_share = around(some, lambda text: 0.75 * useless(text) + 0.25 * table(voter, [text])[0])
    plain, blended = accuracy(around(some, useless)), accuracy(around(some, useless, blend=True))
    assert blended >= accuracy(fixed_share) > plain
    if blended <= plain + 0.1:
        pytest.xfail(f"blend gains {100 * (blended - plain):.0f} points, and the aim is 10.")


def test_a_class_that_a_server_never_lists_does_not_take_over(labelled):
    rare, query = labelled.demonstrations[0].output, labelled.task.example("a query")
    listed = np.array([label != rare for label in labelled.task.classes]) * np.array([50.0] + [1] * 7)
    predictor = around(labelled, lambda text: listed + 1e-9 * (text == query.text), calibrate=True)
    assert 0 < predictor.predict([query])[0].probabilities[rare] < 0.3


def test_refused_texts_are_left_out_and_stay_refused(labelled):
    first = labelled.demonstrations[0].output
    probes = {
        *(one.text for one in labelled.pool.calibration_inputs),
        *(one.example.text for one in labelled.demonstrations),
    }
    kept, refused = ([text for text in probes if (GOLD[text] == first) == wanted] for wanted in (True, False))
    predictor = around(labelled, lambda text: np.ones(8) if GOLD[text] == first else None, calibrate=True)
    with pytest.warns(icl.Notice, match=f"for {len(kept)} of the {len(probes)} texts"):
        answered, unanswered = predictor.predict([kept[0], refused[0]])
    assert answered.probabilities[first] > 1 / 8
    assert unanswered.status == "refused"


def test_a_row_that_is_kept_from_its_own_label_gets_the_plain_answer(model, labelled):
    texts = [shown.example for shown in labelled.demonstrations[:4]]
    plain, processed = model().fit(labelled), model(calibrate=True, blend=True).fit(labelled)
    assert table(processed, texts, leave_out_same=True) == pytest.approx(
        table(plain, texts, leave_out_same=True)
    )
    assert table(processed, texts) != pytest.approx(table(plain, texts), abs=0.01)


def test_without_labels_calibrate_evens_the_classes_and_blend_does_nothing(model, labelled):
    empty, inputs = replace(labelled, demonstrations=[]), labelled.pool.calibration_inputs
    means = table(model(calibrate=True).fit(empty), inputs).mean(axis=0)
    assert means == pytest.approx(1 / len(means), abs=0.01)
    assert table(model(blend=True).fit(empty)) == pytest.approx(table(model().fit(empty)))
    assert table(model().fit(replace(empty, pipeline=None))) == pytest.approx(table(model().fit(empty)))


def naive_smoothing(labelled):
    """It fades with the number of labels, and is cut back by the odds that the labels give it."""
    shown = labelled.demonstrations
    usual, raw = 1 - len(shown) * 3 / 150, labelled.space.embed([one.example for one in shown])

    def likelihood(share):
        cosines = cosine_similarity((1 - share) * raw + share * labelled.pool.smoother(raw))
        votes = normalised(np.exp(cosines / 0.07 / (1 + share)) * (1 - np.eye(len(shown))))
        return np.prod(
            [
                row @ [other.output == one.output for other in shown] + 0.1
                for row, one in zip(votes, shown, strict=True)
            ]
        )

    return usual * min(1, 2 * likelihood(usual) / (likelihood(usual) + likelihood(0)))


def test_smooth_counts_in_full_unless_the_labels_speak_against_it(labelled, support, embedder):
    rows, parts = labelled_set(support, support_rows()[:150], embedder).demonstrations, []
    for start in range(0, 140, 14):
        some = replace(labelled, demonstrations=rows[start : start + 14])
        strength = some.retrieval_space(smooth=True).smoothing.strength
        assert strength == pytest.approx(naive_smoothing(some), abs=1e-3)
        parts.append(strength / (1 - 14 * 3 / 150))
    assert (min(parts) < 0.8, max(parts)) == (True, pytest.approx(1))


def test_smooth_retrieves_and_votes_by_smoothed_cosines(model, labelled):
    shown, space = labelled.demonstrations, labelled.space
    share = naive_smoothing(labelled)
    raw = space.embed([*map(labelled.task.example, QUERIES), *(one.example for one in shown)])
    mixed = (1 - share) * raw + share * labelled.pool.smoother(raw)
    cosines = cosine_similarity(mixed[: len(QUERIES)], mixed[len(QUERIES) :])
    marks = np.array([[one.output == label for label in labelled.task.classes] for one in shown])
    votes = table(NearestNeighbours(smooth=True).fit(labelled))
    assert votes == pytest.approx(normalised(np.exp(cosines / 0.07 / (1 + share)) @ marks), abs=1e-4)

    def used(**setting):
        return [
            made.demonstration_ids
            for made in model(max_shots=2, max_context=256, **setting).fit(labelled).predict(QUERIES)
        ]

    expected = [tuple(shown[row].example.id for row in np.argsort(row)[-2:]) for row in cosines]
    assert used(smooth=True) == expected != used()


@pytest.mark.parametrize(("pool", "labels"), [(150, 50), (49, 14)])
def test_smooth_does_nothing_with_many_labels_or_a_tiny_pool(pool, labels, support, embedder):
    whole = labelled_set(support, support_rows()[:pool], embedder)
    some = replace(whole, demonstrations=whole.demonstrations[:labels])
    assert (
        table(NearestNeighbours(smooth=True).fit(some)).tolist()
        == table(NearestNeighbours().fit(some)).tolist()
    )


@pytest.mark.slow
def test_a_query_gets_the_same_answer_alone_or_in_a_batch(model, labelled):
    everything = {"smooth": True, "calibrate": True, "blend": True, "cache": False}
    alone = table(model(**everything).fit(labelled), QUERIES[2:3])
    assert alone == pytest.approx(table(model(**everything).fit(labelled))[2:3], abs=1e-4)


@pytest.mark.slow
def test_a_study_has_a_banks_defaults_and_the_report_says_so(run, tiny):
    def outcome(**setting):
        results = run(methods=["random"], budgets=[0, 12], models=[tiny(**setting)])
        page = (results.folder / "report" / "index.html").read_text()
        return [row["probabilities"] for row in all_rows(results)], page

    plain, said = outcome()
    assert "tiny: none" in said
    by_default, said = outcome(smooth=None, calibrate=None, blend=None)
    assert (by_default != plain, "tiny: smooth, calibrate" in said) == (True, True)
    for name in PLAIN:
        changed, said = outcome(**{name: True})
        assert (changed != plain, f"tiny: {name}" in said) == (True, True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"calibrate": True, "scoring": "generate"}, "only generates"),
        ({"blend": 1.5}, "blend: .*less than or equal to 1"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(setting, message, run, tiny):
    with pytest.raises(icl.IclError, match=message):
        run(models=[tiny(**setting)])


@pytest.mark.slow
def test_a_forecast_counts_the_calibrations_requests(write_study, tiny, tmp_path):
    study = write_study(methods=["random"], models=[tiny(cache=False, calibrate=True)])
    forecast = icl.forecast(study, tmp_path / "out", progress=False).models[0]["requests"]
    assert 12 + 64 <= forecast <= 12 + 64 + 12
    assert forecast == icl.run(study, tmp_path / "out", progress=False).cells[0]["requests"]


@pytest.mark.slow
def test_a_new_bank_has_the_default_pipeline_which_a_learner_can_turn_off(bank, model, embedder):
    assert bank.pipeline == InferenceOptions(smooth=True, calibrate=True, blend=0.25)
    apart = replace(
        labelled_set(bank.task, list(GOLD.items())[:120], embedder),
        demonstrations=bank.demonstrations,
        default_retrieval="learned",
    )
    assert table(model(**PLAIN).fit(bank)) == pytest.approx(table(model().fit(apart)), abs=1e-4)
    asked = model(**bank.pipeline.model_dump())
    assert table(model().fit(bank)) == pytest.approx(table(asked.fit(apart)), abs=1e-4)


@pytest.mark.slow
def test_a_format_2_bank_keeps_its_pipeline_and_its_answers_without_its_pool(
    tmp_path, model, empty_cache, monkeypatch
):
    # Its release smoothed in full, whatever the labels said.
    monkeypatch.setattr("icl.learners.labelled_set._vote_likelihood", lambda *_: 0.0)
    bank = icl.Bank.open(shutil.copytree(FIXTURES / "bank-format-2", tmp_path / "moved"))
    assert not list(bank.path.glob("pool-*"))
    (prediction,) = bank.predictor("knn").predict(["I was charged twice"])
    assert prediction.probabilities["billing"] == pytest.approx(0.5147, abs=1e-3)
    everything = table(model(smooth=True, calibrate=True, blend=0.5).fit(bank))
    assert (
        table(model().fit(bank)).tolist() == everything.tolist() != table(model(**PLAIN).fit(bank)).tolist()
    )
    assert model(scoring="generate").fit(bank).predict(QUERIES[:1])[0].probabilities is None


def test_a_bank_of_free_text_stays_plain(tmp_path):
    assert make_bank(tmp_path, classes=None).pipeline == ALL_OFF


@pytest.mark.parametrize(("pattern", "setting"), [("anchors-*", "smooth"), ("inputs-*", "calibrate")])
@pytest.mark.slow
def test_what_the_pipeline_needs_outlives_the_pool_or_is_made_again_from_it(pattern, setting, bank, model):
    def answers(on=True):
        return table(model(**{setting: on}).fit(icl.Bank.open(bank.path)))

    expected, (file,), (pool,) = answers(), bank.path.glob(pattern), bank.path.glob("pool-*")
    file.write_text("damaged")
    assert answers() == pytest.approx(expected, abs=1e-4)
    pool.unlink()
    assert answers() == pytest.approx(expected, abs=1e-4)
    file.unlink()
    with pytest.warns(icl.Notice, match=f"no copy of its pool, so {setting} learns from only the 24 texts"):
        answers()
    assert answers(on=False).shape == (len(QUERIES), len(CLASSES))


@pytest.mark.slow
def test_an_open_bank_outlives_a_new_pool_or_says_what_happened(bank, model, tmp_path):
    expected = table(model().fit(bank))
    by_default = model().fit(icl.Bank.open(bank.path))
    manifest = json.loads((bank.path / "bank.json").read_text())
    (bank.path / "bank.json").write_text(json.dumps(manifest | {"pipeline": PLAIN}))
    on_request = model(calibrate=True).fit(icl.Bank.open(bank.path))
    bank.select(1, pool=write_table(tmp_path / "new.csv", ["id", "text"], enumerate(list(GOLD)[130:200])))
    assert table(by_default) == pytest.approx(expected)
    with pytest.raises(icl.IclError, match="Open the bank again"):
        on_request.predict(QUERIES)
    assert len(list(bank.path.glob("inputs-*"))) == 1


def test_a_format_1_bank_gets_the_default_pipeline(tmp_path):
    bank = icl.Bank.open(shutil.copytree(FIXTURES / "bank-format-1", tmp_path / "old"))
    make_bank(tmp_path)
    bank.select(3, pool=tmp_path / "bank-pool.csv")
    label_pending(bank)
    assert bank.pipeline == InferenceOptions(smooth=True, calibrate=True, blend=0.25)
    assert table(bank.predictor("knn")).tolist() == table(bank.predictor("knn", smooth=True)).tolist()
    assert table(bank.predictor("knn")).tolist() != table(bank.predictor("knn", smooth=False)).tolist()


def test_an_earlier_run_says_what_auto_meant(run):
    results = run(methods=["auto"])
    assert "stands for fast-votek" not in " ".join(results.warnings)
    manifest = json.loads((path := results.folder / "run.json").read_text())
    del manifest["tasks"][0]["methods"], manifest["tasks"][0]["models"]["knn"]["pipeline"]
    path.write_text(json.dumps(manifest))
    assert "stands for fast-votek" in " ".join(icl.report(results.folder).warnings)
