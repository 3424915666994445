"""The encoder's middle layers, and embedders that join two models. transformers is the oracle."""

import json
import shutil

import numpy as np
import pytest
from bank_helpers import GOLD, make_bank
from helpers import MINILM, ONNX_MINILM, support_rows

import icl
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import VARIED_TEXTS
from icl.embedding.encoders import DEFAULT_EMBEDDER
from icl.embedding.saving import load_embedder, save_embedder

TEXTS = [text for text, _ in support_rows("test")][:12]
pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")


def naive_layers(model, texts, layers):
    import torch

    rows = []
    for text in texts:
        with torch.inference_mode():
            states = model[0].auto_model(
                **model.tokenizer(text, return_tensors="pt"), output_hidden_states=True
            )
        rows.append(np.concatenate([states.hidden_states[layer][0].mean(dim=0) for layer in layers]))
    return np.array(rows)


def probabilities(predictor):
    return np.array([list(one.probabilities.values()) for one in predictor.predict(TEXTS)])


@pytest.fixture(scope="module")
def deep(tmp_path_factory, embedder):
    """Saves a small random model with four layers."""
    from sentence_transformers import SentenceTransformer
    from transformers import AutoConfig, AutoModel

    def save(kind, **options):
        folder, tokenizer = tmp_path_factory.mktemp(kind), embedder.load().tokenizer
        sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
        AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes)).save_pretrained(
            folder
        )
        tokenizer.save_pretrained(folder)
        SentenceTransformer(str(folder), device="cpu", **options).save(str(folder), create_model_card=False)
        return str(folder)

    return save


@pytest.mark.slow
@pytest.mark.parametrize("spec", [MINILM, ONNX_MINILM])
def test_a_row_has_the_usual_vector_and_then_two_layers_mean_states(embedder, spec):
    model, rows = embedder.load(), Embedder(spec).embed_with_layers(TEXTS)
    assert rows == pytest.approx(
        np.hstack([model.encode(TEXTS), naive_layers(model, TEXTS, [3, 5])]), abs=2e-5
    )
    assert Embedder(spec).embed(TEXTS) == pytest.approx(rows[:, :384])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mpnet", "distilbert"])
def test_other_architectures_and_a_cut_vector_are_read_and_exported(deep, tmp_path, kind):
    embedder = Embedder(Embedder(deep(kind, truncate_dim=5)).load())
    model = embedder.load()
    wanted = pytest.approx(np.hstack([model.encode(TEXTS), naive_layers(model, TEXTS, [2, 3])]), abs=1e-5)
    assert embedder.embed_with_layers(TEXTS) == wanted
    assert model.encode(TEXTS).shape == (len(TEXTS), 5)
    loaded = load_embedder(save_embedder(embedder, tmp_path / "saved"), tmp_path / "saved")
    assert loaded.embed_with_layers(TEXTS) == wanted


@pytest.mark.slow
def test_joined_models_have_their_own_prompts_and_an_equal_spread(deep, embedder, tmp_path):
    # Its name gives it E5's prompt.
    first = str(shutil.copytree(deep("bert"), tmp_path / "e5-small"))
    model, joined = Embedder(first).load(), Embedder(f"{first} + {ONNX_MINILM}")

    def scaled(encoder, prompt):
        vectors, varied = (
            encoder.encode([prompt + text for text in texts]) for texts in (TEXTS, VARIED_TEXTS)
        )
        return vectors / np.sqrt(np.mean(np.sum((varied - varied.mean(axis=0)) ** 2, axis=1)))

    layers = naive_layers(model, [f"query: {text}" for text in TEXTS], [2, 3])
    wanted = np.hstack([scaled(model, "query: "), scaled(embedder.load(), ""), layers])
    assert joined.embed_with_layers(TEXTS) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("spec", [f"{MINILM} + toy_parts:WordHash", f"{MINILM} + openai:x", f"{MINILM} + "])
def test_only_models_can_be_joined(spec):
    with pytest.raises(icl.IclError, match="Only hub ids, folders and onnx"):
        Embedder(spec)


@pytest.mark.slow
def test_a_bank_of_joined_models_reopens_moves_and_is_saved(deep, tmp_path):
    first = deep("bert")
    bank = make_bank(tmp_path, embedder=f"{first} + {MINILM}")
    bank.label({one.id: GOLD[one.text] for one in bank.select(12).examples})
    wanted = pytest.approx(probabilities(bank.predictor()), abs=2e-3)
    assert probabilities(icl.Bank.open(bank.path).predictor()) == wanted
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        bank.change_embedder(MINILM)
    bank.change_embedder(f"{first} + {ONNX_MINILM}")
    icl.Bank.open(bank.path).predictor().save(tmp_path / "model")
    icl.Predictor.load(tmp_path / "model").save(tmp_path / "again")
    assert probabilities(icl.Predictor.load(tmp_path / "again")) == wanted
    assert not any(first.encode() in path.read_bytes() for path in (tmp_path / "again").rglob("*.json"))


@pytest.mark.slow
def test_a_bank_that_recorded_no_layers_reads_none_in_any_form(tmp_path):
    bank = make_bank(tmp_path, embedder=Embedder(MINILM, settings={}).source)
    assert not json.loads((bank.path / "bank.json").read_text())["embedder"].get("settings")
    reopened = icl.Bank.open(bank.path)
    before = probabilities(reopened.predictor())
    reopened.change_embedder(ONNX_MINILM)
    assert reopened.labelled_set().pool.sample.features.kernels == ["vectors", "words"]
    assert probabilities(reopened.predictor()) == pytest.approx(before, abs=2e-3)


@pytest.mark.slow
def test_a_bank_that_moves_to_given_vectors_and_back_reads_as_before(tmp_path):
    bank = make_bank(tmp_path, embedder=ONNX_MINILM)
    before, texts = probabilities(bank.predictor()), [one.text for one in bank.labelled_set().pool.examples]
    np.savez(tmp_path / "vectors.npz", texts=texts, vectors=Embedder(ONNX_MINILM).embed(texts))
    bank.change_embedder(f"vectors:{tmp_path / 'vectors.npz'}")
    bank.change_embedder(ONNX_MINILM)
    assert probabilities(icl.Bank.open(bank.path).predictor()) == pytest.approx(before, abs=1e-4)


@pytest.mark.slow
def test_an_embedder_without_the_layers_is_named(embedder, tmp_path):
    class Plain:
        encode = embedder.load().encode

    bank = make_bank(tmp_path, embedder=ONNX_MINILM)
    with pytest.warns(icl.Notice, match="Plain gives no middle layers"):
        assert (
            icl.Bank.open(bank.path, embedder=Plain()).predictor().predict(["I cannot log in"])[0].output
            == "login"
        )
    bank.predictor().save(tmp_path / "model")
    with pytest.raises(icl.IclError, match="saved with the middle layers"):
        icl.Predictor.load(tmp_path / "model", embedder=Plain())


@pytest.mark.slow
def test_the_default_tells_praise_from_complaint_with_no_labels():
    things = ["battery", "screen", "delivery", "manual", "sound", "strap"]
    verdicts = {
        "positive": ["is a joy", "could not be better", "won me over"],
        "negative": ["is a letdown", "could hardly be worse", "put me off"],
    }
    rows = [(f"The {thing} {end}.", name) for thing in things for name in verdicts for end in verdicts[name]]
    texts, labels = zip(*rows, strict=True)
    model = icl.Classifier(classes=list(verdicts)).fit(texts, [None] * len(texts))
    assert model.predictor_.space.embedder.name == DEFAULT_EMBEDDER
    assert model.score(texts, labels) >= 0.8
