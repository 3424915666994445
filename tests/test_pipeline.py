"""`smooth`, `calibrate` and `blend`, in studies and in banks."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bank_helpers import CLASSES, GOLD, label_pending, make_bank, write_table
from helpers import all_rows, labelled_set, support_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from icl.learners.wrappers import adjusted, matching_weights
from sklearn.metrics.pairwise import cosine_similarity

import icl
from icl.learners.embedding import NearestNeighbours
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.learners.predictor import predict_argmax

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

FIXTURES = Path(__file__).parent / "fixtures"
QUERIES = [text for text, _ in support_rows("test")[:6]]
OFF = {"smooth": False, "calibrate": False, "blend": 0}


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


def test_calibrate_goes_half_way_to_the_vote_on_the_pools_inputs(model, labelled):
    inputs, plain = labelled.pool.calibration_inputs, model().fit(labelled)
    votes = table(NearestNeighbours().fit(labelled), inputs).mean(axis=0)
    own = table(plain, inputs, leave_out_same=True) + 1e-4
    weights = matching_weights(own, (normalised(14 * votes + 1) + normalised(own.mean(axis=0))) / 2)
    calibrated = table(model(calibrate=True).fit(labelled))
    assert calibrated == pytest.approx(normalised((table(plain) + 1e-4) * weights), abs=1e-4)
    assert calibrated != pytest.approx(table(plain), abs=0.01)


def calibrated(labelled, probabilities_of):
    """Around a model that gives these probabilities for a text, or refuses it."""

    class Given(icl.Predictor):
        def answer(self, queries, left_out):
            rows = (probabilities_of(query.text) for query in queries)
            refusal = icl.Prediction(None, "refused")
            return [refusal if row is None else predict_argmax(self.task.classes, row) for row in rows]

    return adjusted(Given(labelled), labelled, InferenceOptions(calibrate=True)).answer


def test_a_class_that_a_server_never_lists_does_not_take_over(labelled):
    rare, query = labelled.demonstrations[0].output, labelled.task.example("a query")
    listed = np.array([label != rare for label in labelled.task.classes]) * np.array([50.0] + [1] * 7)
    adjust = calibrated(labelled, lambda text: listed + 1e-9 * (text == query.text))
    assert 0 < adjust([query], [None])[0].probabilities[rare] < 0.3


def test_refused_inputs_are_left_out_of_the_target_too(labelled):
    voter = NearestNeighbours().fit(labelled)
    first = next(iter(labelled.task.classes))
    kept = [one for one in labelled.pool.calibration_inputs if GOLD[one.text] == first]
    adjust = calibrated(labelled, lambda text: np.ones(8) if GOLD[text] == first else None)
    with pytest.warns(icl.Notice, match=f"for {len(kept)} of calibrate's 64"):
        found = list(adjust(kept[:1], [None])[0].probabilities.values())
    votes = normalised(14 * table(voter, kept).mean(axis=0) + 1)
    assert found == pytest.approx((votes + 1 / 8) / 2, abs=0.03)


def test_calibrate_never_uses_a_rows_own_label(model, labelled):
    own, *others = labelled.demonstrations

    def fit(label):
        relabelled = replace(labelled, demonstrations=[replace(own, output=label), *others])
        return model(calibrate=True, max_shots=1).fit(relabelled)

    predictors = fit("login"), fit("billing")
    first, second = (table(predictor, [own.example], leave_out_same=True) for predictor in predictors)
    assert first == pytest.approx(second, abs=1e-5)
    first, second = (table(predictor, [own.example]) for predictor in predictors)
    assert first != pytest.approx(second, abs=1e-5)


def test_without_labels_calibrate_evens_the_classes_and_blend_does_nothing(model, labelled):
    empty, inputs = replace(labelled, demonstrations=[]), labelled.pool.calibration_inputs
    means = table(model(calibrate=True).fit(empty), inputs).mean(axis=0)
    assert means == pytest.approx(1 / len(means), abs=0.01)
    assert table(model(blend=True).fit(empty)) == pytest.approx(table(model().fit(empty)))


@pytest.mark.parametrize(("blend", "share"), [(True, 0.25), (0.2, 0.2), (1, 1)])
def test_blend_is_the_weighted_mean_and_never_uses_a_rows_own_label(blend, share, model, labelled):
    texts = [shown.example for shown in labelled.demonstrations[:4]]
    own, votes, both = (
        table(learner.fit(labelled), texts, leave_out_same=True)
        for learner in (model(), NearestNeighbours(), model(blend=blend))
    )
    assert both == pytest.approx((1 - share) * own + share * votes)


def test_blend_warns_while_most_classes_have_no_label(model, labelled):
    few = replace(labelled, demonstrations=labelled.demonstrations[:2])
    with pytest.warns(icl.Notice, match="Most classes have no labelled example"):
        model(blend=True).fit(few)
    with warnings.catch_warnings(action="error", category=icl.Notice):
        model(blend=True).fit(labelled)
        model(calibrate=True).fit(few)


def test_smooth_retrieves_and_votes_by_smoothed_cosines(model, labelled):
    shown, space = labelled.demonstrations, labelled.space
    share = 1 - 14 * 3 / 150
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
def test_studies_are_plain_unless_they_ask_and_the_report_says_so(run, tiny):
    def outcome(**setting):
        results = run(methods=["random"], budgets=[0, 12], models=[tiny(**setting)])
        page = (results.folder / "report" / "index.html").read_text()
        return [row["probabilities"] for row in all_rows(results)], page

    plain, said = outcome()
    assert (plain, "tiny: none" in said) == (outcome(**OFF)[0], True)
    for name in OFF:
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


def test_a_forecast_counts_the_calibrations_requests(write_study, tiny, tmp_path):
    study = write_study(methods=["random"], models=[tiny(cache=False, calibrate=True)])
    assert icl.forecast(study, tmp_path / "out", progress=False).models[0]["requests"] == 12 + 64


@pytest.mark.slow
def test_a_new_bank_has_the_default_pipeline_which_a_learner_can_turn_off(bank, model, embedder):
    assert bank.pipeline == InferenceOptions(smooth=True, calibrate=True, blend=0.25)
    apart = replace(
        labelled_set(bank.task, list(GOLD.items())[:120], embedder), demonstrations=bank.demonstrations
    )
    assert table(model(**OFF).fit(bank)) == pytest.approx(table(model().fit(apart)), abs=1e-4)
    asked = model(**bank.pipeline.model_dump())
    assert table(model().fit(bank)) == pytest.approx(table(asked.fit(apart)), abs=1e-4)


@pytest.mark.slow
def test_a_format_2_bank_keeps_its_pipeline_and_its_answers_without_its_pool(tmp_path, model, empty_cache):
    bank = icl.Bank.open(shutil.copytree(FIXTURES / "bank-format-2", tmp_path / "moved"))
    assert not list(bank.path.glob("pool-*"))
    (prediction,) = bank.predictor().predict(["I was charged twice"])
    assert prediction.probabilities["billing"] == pytest.approx(0.5147, abs=1e-3)
    everything = table(model(smooth=True, calibrate=True, blend=0.5).fit(bank))
    assert table(model().fit(bank)).tolist() == everything.tolist() != table(model(**OFF).fit(bank)).tolist()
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
    with pytest.raises(icl.IclError, match=f"--set {setting}=false"):
        answers()
    assert answers(on=False).shape == (len(QUERIES), len(CLASSES))


@pytest.mark.slow
def test_an_open_bank_outlives_a_new_pool_or_says_what_happened(bank, model, tmp_path):
    expected = table(model().fit(bank))
    by_default = model().fit(icl.Bank.open(bank.path))
    manifest = json.loads((bank.path / "bank.json").read_text())
    (bank.path / "bank.json").write_text(json.dumps(manifest | {"pipeline": OFF}))
    on_request = model(calibrate=True).fit(icl.Bank.open(bank.path))
    bank.select(1, pool=write_table(tmp_path / "new.csv", ["id", "text"], enumerate(list(GOLD)[130:200])))
    assert table(by_default) == pytest.approx(expected)
    with pytest.raises(icl.IclError, match="Open the bank again"):
        on_request.predict(QUERIES)
    assert len(list(bank.path.glob("inputs-*"))) == 1


def test_a_format_1_bank_stays_plain_and_in_format_1_when_it_goes_on(tmp_path):
    bank = icl.Bank.open(shutil.copytree(FIXTURES / "bank-format-1", tmp_path / "old"))
    with pytest.raises(icl.IclError, match="--pool FILE"):
        bank.predictor(smooth=True).predict(QUERIES)
    make_bank(tmp_path)
    bank.select(3, pool=tmp_path / "bank-pool.csv")
    label_pending(bank)
    stored = json.loads((bank.path / "bank.json").read_text())
    assert (stored["format"], "pipeline" in stored) == (1, False)
    assert table(bank.predictor()).tolist() == table(bank.predictor(smooth=False)).tolist()
    assert table(bank.predictor()).tolist() != table(bank.predictor(smooth=True)).tolist()
    assert not list(bank.path.glob("inputs-*"))


def test_an_earlier_run_says_what_auto_meant(run):
    results = run(methods=["auto"])
    assert "stands for fast-votek" not in " ".join(results.warnings)
    manifest = json.loads((path := results.folder / "run.json").read_text())
    del manifest["tasks"][0]["methods"], manifest["tasks"][0]["models"]["knn"]["pipeline"]
    path.write_text(json.dumps(manifest))
    assert "stands for fast-votek" in " ".join(icl.report(results.folder).warnings)
