"""Active learning and trained models in a study."""

import json
import shutil

import pytest
import torch
from helpers import (
    POOL_CSV,
    TEST_CSV,
    accuracies,
    all_rows,
    read_csv,
    selections,
    spy,
    stored_rows,
)
from safetensors import safe_open

import icl
from icl.core.cache import cache_folder
from icl.learners import checkpoint_store
from icl.learners.network.training import NetworkTrainer
from icl.selection import uncertainty
from icl.selection.state import AcquisitionModel

pytestmark = [
    pytest.mark.filterwarnings("ignore::icl.Notice"),
    pytest.mark.usefixtures("fresh_replies"),
]

PROTOCOL = {"initial": 8, "batch": 4, "rounds": 2}
STRATEGIES = [
    "promptal",
    "entropy",
    "least-confidence",
    "bald",
    "coreset",
    "bert-km",
    "badge",
    "cal",
    "patron",
]


@pytest.fixture
def trained(tiny_masked):
    def entry(scheme="promptal", **settings):
        quick = {"epochs": 2, "min_steps": 0, "learning_rate": 0.003}
        return {"model": f"{scheme}:{tiny_masked()}", "as": scheme, **quick, **settings}

    return entry


@pytest.fixture
def active(run, trained):
    def start(**keys):
        usual = {"methods": ["promptal"], "models": [trained()], "active_learning": PROTOCOL, "budgets": [8]}
        return run(**usual | keys)

    return start


def picked(results, method="promptal"):
    longest = max((s for s in selections(results) if s["method"] == method), key=lambda s: len(s["picks"]))
    return [pick["row"] for pick in longest["picks"]]


def sizes(trainings):
    return [len(call[1]) for call in trainings]


@pytest.mark.slow
def test_one_trajectory_gives_a_score_after_each_round(active, monkeypatch):
    trainings = spy(monkeypatch, NetworkTrainer, "train")
    results = active(data={"train": str(POOL_CSV), "test": dict.fromkeys("ab", str(TEST_CSV))})
    assert [(row["budget"], row["test_set"]) for row in accuracies(results)] == [
        (budget, name) for budget in (8, 12, 16) for name in "ab"
    ]
    assert sizes(trainings) == [8, 12, 16]
    (selection,) = selections(results)
    assert (selection["revealed"], selection["rounds"]) == (16, [8, 12, 16])
    assert [shown.example.id for shown in trainings[1][1]] == [pick["id"] for pick in selection["picks"][:12]]


@pytest.mark.slow
def test_the_encoder_is_the_previous_rounds_model(active, tiny_masked, monkeypatch):
    def weights(path, prefix):
        names = "encoder.layer.1.output.dense.weight", "embeddings.word_embeddings.weight"
        with safe_open(path, "pt") as file:
            found = [file.get_tensor((file.metadata() or {}).get(prefix + n, prefix + n)) for n in names]
        return torch.cat([part.flatten() for part in found])

    trainings = spy(monkeypatch, NetworkTrainer, "train")
    active(methods=["promptal", "random"])
    first, second, third, *on_random = (call[3] for call in trainings)
    pretrained = weights(tiny_masked() / "model.safetensors", "roberta.")
    assert not torch.equal(weights(first, "model.roberta."), pretrained)
    assert torch.equal(weights(second, "encoder."), weights(first, "model.roberta."))
    assert torch.equal(weights(third, "encoder."), weights(second, "model.roberta."))
    # The first 8 labels are the same, and so is their model.
    assert len(on_random) == 2
    assert all(torch.equal(weights(path, "encoder."), pretrained) for path in [first, *on_random])


@pytest.mark.parametrize("models_kept", [True, False])
@pytest.mark.slow
def test_a_stopped_run_goes_on_from_its_last_round(active, monkeypatch, models_kept):
    whole = active(out="whole")
    shutil.rmtree(cache_folder() / "models")
    with monkeypatch.context() as patch:
        patch.setattr(AcquisitionModel, "outputs", failing_at(12, AcquisitionModel.outputs))
        with pytest.raises(KeyboardInterrupt):
            active()
    assert [row["budget"] for row in accuracies(icl.report(whole.folder.with_name("out")))] == [8, 12]
    if not models_kept:
        shutil.rmtree(cache_folder() / "models")
    trainings, passes = (
        spy(monkeypatch, NetworkTrainer, "train"),
        spy(monkeypatch, AcquisitionModel, "outputs"),
    )
    resumed = active()
    assert sizes(passes) == [12]
    assert sizes(trainings) == ([16] if models_kept else [8, 12, 16])
    assert picked(resumed) == picked(whole)
    assert all_rows(resumed) == all_rows(whole)


def failing_at(size, original):
    def read(self, labels, rows):
        if len(labels) == size:
            raise KeyboardInterrupt
        return original(self, labels, rows)

    return read


@pytest.mark.slow
def test_a_budget_gets_the_same_result_whatever_the_other_budgets(active, monkeypatch):
    method = {"name": "promptal", "initial": 8, "batch": 4}
    alone = active(out="alone", methods=[method], active_learning=None, budgets=[14])
    passes = spy(monkeypatch, AcquisitionModel, "outputs")
    longer = active(out="alone", methods=[method], active_learning=None, budgets=[14, 20])
    assert sizes(passes) == [12, 16]
    fresh = active(out="fresh", methods=[method], active_learning=None, budgets=[14, 20])
    assert picked(longer) == picked(fresh)
    assert stored_rows(alone, alone.cells[0]) == stored_rows(fresh, fresh.cells[0])


@pytest.mark.slow
def test_a_full_cache_drops_old_models_and_changes_no_result(active, monkeypatch):
    roomy = active(out="roomy")
    shutil.rmtree(cache_folder() / "models")
    monkeypatch.setattr(checkpoint_store, "CACHE_BYTES", 1)
    trainings = spy(monkeypatch, NetworkTrainer, "train")
    assert all_rows(active()) == all_rows(roomy)
    assert sizes(trainings) == [8, 12, 16]
    assert len(list((cache_folder() / "models").iterdir())) == 1

    active(methods=["promptal", "entropy"])
    (mine := cache_folder() / "models" / "mine.safetensors").write_text("weights")
    trainings.clear()
    active(methods=["promptal", "entropy"], test_size=5)
    assert sizes(trainings) == [8, 12, 16] * 2
    assert mine.exists()


@pytest.mark.parametrize("budget", [12, 14])
@pytest.mark.slow
def test_a_longer_run_keeps_the_picks_that_stored_scores_rest_on(active, monkeypatch, budget):
    keys = {
        "methods": [{"name": "entropy", "initial": 8, "batch": 4}],
        "models": ["knn"],
        "active_learning": None,
    }
    first = picked(active(budgets=[budget], **keys), "entropy")
    # As if the model had been trained again, and had come out differently.
    monkeypatch.setattr(uncertainty, "entropy", lambda probabilities: probabilities.max(axis=1))
    passes, scored = spy(monkeypatch, AcquisitionModel, "outputs"), spy(monkeypatch, uncertainty, "entropy")
    assert picked(active(budgets=[budget, 20], **keys), "entropy")[:budget] == first
    assert (sizes(passes), len(scored)) == ([12, 16], 2)


@pytest.mark.slow
def test_the_random_start_is_no_part_of_the_gap_to_random(active):
    results = active(methods=["random", "entropy"], models=["knn"])
    assert {row["budget"] for row in results.comparisons} == {12, 16, "mean"}
    early = active(methods=["random", "entropy"], models=["knn"], active_learning=None, budgets=[18])
    assert not early.comparisons
    assert any("entropy has only its random initial labels" in warning for warning in early.warnings)


@pytest.mark.slow
def test_no_label_outside_the_budget_and_no_test_label_is_used(active, tmp_path):
    honest = active(out="honest")
    known = {pick["fields"]["text"] for pick in selections(honest)[0]["picks"]}
    for name, file in ("pool", POOL_CSV), ("test", TEST_CSV):
        rows = [
            {"text": row["text"], "label": row["label"] if row["text"] in known else honest_label(honest)}
            for row in read_csv(file)
        ]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shutil.rmtree(cache_folder() / "models")
    spoilt = active(data={"train": "pool.jsonl", "test": "test.jsonl"})
    assert picked(spoilt) == picked(honest)
    assert [row["probabilities"] for row in all_rows(spoilt)] == [
        r["probabilities"] for r in all_rows(honest)
    ]
    assert spoilt.cells[-1]["label_divergence"] != honest.cells[-1]["label_divergence"]


def honest_label(results):
    return all_rows(results)[0]["gold"]


@pytest.mark.parametrize("scheme", ["promptal", "finetune"])
@pytest.mark.real_plots
@pytest.mark.slow
def test_every_strategy_runs_on_each_trained_learner(active, trained, scheme):
    results = active(
        methods=["random", *STRATEGIES], models=[trained(scheme)], active_learning=PROTOCOL | {"rounds": 1}
    )
    picks = [picked(results, method) for method in ["random", *STRATEGIES]]
    assert len({tuple(own[:8]) for own in picks}) == 1
    assert all(len(set(own)) == 12 for own in picks)
    assert len({tuple(own) for own in picks}) >= 9


@pytest.mark.slow
def test_strategies_run_on_few_shot_and_on_embedding_learners(active, tiny):
    on_embedder = [{"name": name, "features": "embedder"} for name in ("promptal", "badge", "cal", "coreset")]
    short = PROTOCOL | {"rounds": 1}
    results = active(
        methods=["entropy", "patron", *on_embedder], models=[tiny()], active_learning=short, pool_size=24
    )
    assert len(accuracies(results)) == 12
    assert {cell["selector_model"] for cell in results.cells if cell["method"] == "coreset"} == {""}
    methods = [name for name in STRATEGIES if name != "bald"]
    assert len(accuracies(active(methods=methods, models=["knn", "linear"], active_learning=short))) == 32


@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        ("bald", "knn", "cannot select with knn, which gives no dropout passes. .* such as finetune:"),
        ("bald", None, "gives no dropout passes"),
        ("badge", None, "gives no features. .*`features` to embedder"),
        ({"name": "promptal", "features": "first-token"}, "linear", "gives no first-token states"),
        ({"name": "promptal", "uncertainty_weight": 2}, "knn", "uncertainty_weight"),
    ],
)
def test_a_learner_that_lacks_what_a_strategy_needs_is_refused_at_once(
    active, tiny, tmp_path, method, model, message
):
    with pytest.raises(icl.IclError, match=message):
        active(methods=["random", method], models=[model or tiny()])
    assert not (tmp_path / "out").exists()


@pytest.mark.real_plots
@pytest.mark.slow
def test_one_model_selects_and_others_are_evaluated(active, trained, tiny, monkeypatch):
    passes = spy(monkeypatch, AcquisitionModel, "outputs")
    results = active(
        methods=["random", "fast-votek", {"name": "promptal", "model": "promptal"}],
        models=[tiny(), trained("finetune"), trained()],
        test_size=6,
    )
    assert sizes(passes) == [8, 12]
    ids = [pick["id"] for s in selections(results) if s["method"] == "promptal" for pick in s["picks"]]
    own = [cell for cell in results.cells if cell["method"] == "promptal"]
    assert {(cell["model"], cell["selector_model"]) for cell in own} == {
        (model, "promptal") for model in ("tiny", "finetune", "promptal")
    }
    shown = {id for row in stored_rows(results, own[1]) for id in row["demonstration_ids"]}
    assert shown - set(ids[:8])
    assert shown <= set(ids[:12])
    (together,) = (results.folder / "report" / "plots").glob("*all-models.svg")
    assert all(name in together.read_text() for name in ("tiny", "finetune", "promptal", "fast-votek"))


def test_a_dry_run_trains_nothing(write_study, trained, tiny, tmp_path):
    methods = [{"name": "bald", "model": trained()}, "entropy"]
    study = write_study(methods=methods, models=[tiny()], active_learning=PROTOCOL, pool_size=30)
    (row,) = icl.forecast(study, tmp_path / "out", progress=False).models
    assert (row["requests"], row["upper_bound"]) == (2 * 30 + 2 * 3 * 12, True)
    assert not (cache_folder() / "models").exists()
