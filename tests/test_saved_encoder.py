"""A saved model's embedder, and the ONNX forms that it rests on. sentence-transformers is the oracle."""

import json
import pickle
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from helpers import MINILM, ONNX_MINILM, spy, support_rows
from toy_parts import WordHash

import icl
from icl.core.cache import Cache
from icl.core.onnx_export import export_onnx
from icl.core.tokenization import FastTokenizer
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import PROBE
from icl.embedding.record import EmbedderRecord
from icl.embedding.saving import load_embedder, save_embedder

QUERIES = [text for text, _ in support_rows("test")][:30]
TEXTS = ["", "  Ünïcode 日本語 [SEP] <mask> \n", " ".join(QUERIES), " " * 5000 + "LATE Words", *QUERIES]
PROMPTS = {"prompts": {"query": "Find this: ", "document": "passage: "}}


@pytest.fixture
def build(tiny_masked):
    """Makes a small sentence-transformers model."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    def make(kind="bert", pooling="mean", *, dense=False, pooled=True, lower=False, **options):
        first = modules.Transformer(str(tiny_masked(kind)), max_seq_length=60, do_lower_case=lower)
        width = first.get_embedding_dimension()
        layers = [first, modules.Pooling(width, pooling, include_prompt=pooled)]
        layers += [modules.Dense(width, 12)] * dense + [modules.Normalize()]
        return SentenceTransformer(modules=layers, device="cpu", **options)

    return make


def moved(embedder, tmp_path, given=None):
    """Saves it, and loads it from another place."""
    record = save_embedder(embedder, tmp_path / "saved" / "embedder")
    folder = (tmp_path / "saved").rename(tmp_path / "moved") / "embedder"
    content = record.model_dump_json().encode() + b"".join(path.read_bytes() for path in folder.iterdir())
    for private in tmp_path.parent, sys.prefix, *QUERIES:
        assert str(private).encode() not in content
    assert not any(path.is_symlink() for path in folder.iterdir())
    return load_embedder(EmbedderRecord.model_validate_json(record.model_dump_json()), folder, given)


def prompted(spec, **options):
    plain = Embedder(spec, **options)
    return plain.with_prompt(plain.source.usual_prompt())


def over_windows(embedder, encode, texts):
    """The mean of what `encode` gives for each text's windows."""
    by_text = map(embedder.source.window_reader(embedder.prompt).windows, texts)
    means = [np.average(encode(parts), 0, [len(part) + 1 for part in parts]) for parts in by_text]
    return pytest.approx(np.array(means), abs=1e-5)


def as_onnx(model, folder, inputs=("input_ids", "attention_mask"), weights_file=None):
    """Saves the model with its transformer in ONNX form, as the hub has such models."""
    import onnx
    import torch

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = model[0].auto_model

        def forward(self, input_ids, attention_mask, task_id=0):
            return self.inner(input_ids=input_ids + task_id, attention_mask=attention_mask).last_hidden_state

    model.save(str(folder), create_model_card=False)
    (path := folder / "onnx" / "model.onnx").parent.mkdir()
    example = {name: torch.tensor([[1, 1, 0], [1, 1, 1]], dtype=torch.int32) for name in inputs}
    export_onnx(States(), example, {name: {0: "rows", 1: "tokens"} for name in inputs}, path)
    if weights_file:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=weights_file)
    return f"onnx:{folder}"


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "bert", "pooling": "max", "dense": True, "truncate_dim": 5},
        {"kind": "roberta", "pooling": "lasttoken", "lower": True},
        {"kind": "mpnet", "default_prompt_name": "query", **PROMPTS},
        {"kind": "xlm-roberta", "pooled": False, "default_prompt_name": "query", **PROMPTS},
    ],
    ids=lambda options: options["kind"],
)
def test_an_object_is_exported_with_all_its_layers(build, tmp_path, options):
    model = build(**options)
    loaded = moved(Embedder(model), tmp_path)
    assert loaded.embed(TEXTS) == over_windows(loaded, model.encode, TEXTS)


@pytest.mark.slow
def test_an_unpooled_prompt_stays_out_of_the_vector_in_every_form(build, tmp_path):
    model = build(pooled=False, **PROMPTS)
    in_onnx, folder = as_onnx(model, tmp_path / "model"), str(tmp_path / "model")
    wanted = over_windows(prompted(folder), partial(model.encode, prompt_name="query"), TEXTS)
    for number, spec in enumerate([folder, in_onnx]):
        assert prompted(spec).embed(TEXTS) == wanted
        assert moved(prompted(spec), tmp_path / str(number)).embed(TEXTS) == wanted
    # A bank that recorded no settings keeps the vectors that it has.
    pooled = model.encode([f"Find this: {text}" for text in TEXTS])
    assert prompted(folder, settings={}).embed(TEXTS) == pytest.approx(pooled, abs=1e-5)
    assert pooled != wanted


def test_a_static_embedder_has_no_window_and_is_exported(build, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    static = StaticEmbedding(build().tokenizer, embedding_dim=8)
    static.tokenizer.no_truncation()
    model = SentenceTransformer(modules=[static], device="cpu")
    model.save(folder := str(tmp_path / "model"), create_model_card=False)
    assert Embedder(folder).source.window is None
    assert moved(Embedder(folder), tmp_path).embed(TEXTS) == pytest.approx(model.encode(TEXTS), abs=1e-5)


def test_an_onnx_model_is_cut_lowered_and_copied_with_its_weights(build, tmp_path):
    model = build("roberta", truncate_dim=5)
    spec = as_onnx(model, tmp_path / "model", weights_file="model.onnx.data")
    (tmp_path / "model" / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    texts = [text for text in TEXTS if "<mask>" not in text]
    wanted = over_windows(Embedder(spec), lambda parts: model.encode([one.lower() for one in parts]), texts)
    # As in the hub's cache, the weights are a link into another folder.
    weights = tmp_path / "model" / "onnx" / "model.onnx.data"
    weights.symlink_to(weights.rename(tmp_path / "blob"))
    assert Embedder(spec).embed(texts) == wanted
    loaded = moved(Embedder(spec), tmp_path / "first")
    weights.unlink()
    with pytest.raises(icl.IclError, match=r"needs its weights, model\.onnx\.data"):
        Embedder(spec).embed(["a"])
    again = moved(pickle.loads(pickle.dumps(loaded)), tmp_path / "second")
    assert (again.name, again.embed(texts)) == ("onnx:model", wanted)


def test_an_onnx_model_with_an_unknown_input_is_refused(build, tmp_path):
    spec = as_onnx(build(), tmp_path / "model", ["input_ids", "attention_mask", "task_id"])
    with pytest.raises(icl.IclError, match="it takes input_ids, attention_mask, task_id"):
        Embedder(spec).embed(["a"])


def test_an_export_that_gives_other_vectors_is_refused(build, tmp_path):
    model = build()
    model.tokenizer.truncation_side = "left"
    with pytest.raises(icl.IclError, match=r"cannot be saved.*another vector"):
        # As in an older bank, which cuts long texts.
        save_embedder(Embedder(model, settings={}), tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_an_export_is_cached_and_a_damaged_one_is_made_again(build, tmp_path, monkeypatch, empty_cache):
    from icl.embedding import export

    model, exports = build(), spy(monkeypatch, export, "export_onnx")
    model.save(folder := str(tmp_path / "model"), create_model_card=False)
    wanted = pytest.approx(model.encode(QUERIES), abs=1e-5)
    for number, count in enumerate([1, 1, 2]):
        assert moved(Embedder(folder), tmp_path / str(number)).embed(QUERIES) == wanted
        assert len(exports) == count
        (cached,) = (tmp_path / "cache" / "exports").iterdir()
        if number:
            content = bytearray(cached.read_bytes())
            content[len(content) // 2] ^= 1
            cached.write_bytes(content)


def test_a_changed_folder_is_refused(build, tmp_path):
    model, folder = build(), tmp_path / "saved"
    record = save_embedder(Embedder(model), folder)
    assert load_embedder(record, folder, model).embed(["a"]) == pytest.approx(model.encode(["a"]), abs=1e-6)
    model.max_seq_length = 59
    with pytest.raises(icl.IclError, match="reads 59 tokens"):
        load_embedder(record, folder, model)
    save_embedder(Embedder(build(pooling="cls")), tmp_path / "other")
    shutil.copy(tmp_path / "other" / "model.onnx", folder)
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        load_embedder(record, folder)
    (folder / "model.onnx").write_text("version https://git-lfs")
    with pytest.raises(icl.IclError, match="cannot be used as an ONNX model"):
        load_embedder(record, folder)
    (folder / "model.onnx").unlink()
    (folder / "model.onnx").symlink_to(tmp_path / "other" / "model.onnx")
    with pytest.raises(icl.IclError, match="leads out of"):
        load_embedder(record, folder)
    (folder / "embedder.json").write_text("{")
    with pytest.raises(icl.IclError, match=r"embedder\.json"):
        load_embedder(record, folder)


def test_weights_outside_the_folder_are_not_read(build, tmp_path):
    folder = tmp_path / "saved"
    record = save_embedder(Embedder(as_onnx(build(), tmp_path / "model", weights_file="abcdata")), folder)
    (folder / "abcdata").rename(tmp_path / "data")
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes().replace(b"abcdata", b"../data"))
    with pytest.raises(icl.IclError, match=r"needs its weights, \.\./data"):
        load_embedder(record, folder)


@pytest.mark.slow
def test_a_real_model_runs_without_torch_the_hub_or_the_cache(embedder, tmp_path, monkeypatch):
    record = save_embedder(embedder, tmp_path / "saved")
    assert (record.name, record.revision) == (MINILM, embedder.source.revision)
    program = """
import json, sys
from pathlib import Path
from icl.embedding.saving import EmbedderRecord, load_embedder
embedder = load_embedder(EmbedderRecord.model_validate_json(sys.argv[1]), Path(sys.argv[2]))
print(json.dumps([embedder.embed(sys.argv[3:]).tolist(), list(sys.modules)]))
"""
    wanted = embedder.embed(TEXTS)
    monkeypatch.setenv("ICL_CACHE", str(tmp_path / "cache"))
    command = [sys.executable, "-c", program, record.model_dump_json(), tmp_path / "saved", *TEXTS]
    vectors, modules = json.loads(subprocess.check_output(command))
    assert np.array(vectors) == pytest.approx(wanted, abs=1e-5)
    assert not {"torch", "transformers", "huggingface_hub", "onnx"} & set(modules)
    assert not (tmp_path / "cache").exists()
    # The same model from elsewhere may stand in.
    other = load_embedder(record, tmp_path / "saved", ONNX_MINILM)
    assert other.embed(TEXTS) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("spec", "message"), [(WordHash(), "Python object"), ("toy_parts:WordHash", "run code")]
)
def test_own_code_must_be_given_again_and_is_recognised(tmp_path, empty_cache, spec, message):
    record = save_embedder(Embedder(spec), folder := tmp_path / "saved")
    with pytest.raises(icl.IclError, match=message):
        load_embedder(record, folder)
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        load_embedder(record, folder, WordHash(salt=1))
    loaded = load_embedder(record, folder, "toy_parts:WordHash")
    assert loaded.embed(QUERIES) == pytest.approx(WordHash().encode(QUERIES))
    assert not Cache("embeddings").get(map(loaded.key, QUERIES))


def test_an_embedder_that_knows_no_probe_is_not_saved(tmp_path):
    class Blind:
        def encode(self, texts):
            return [[text.count("zebra")] for text in texts]

    with pytest.raises(icl.IclError, match="could not be recognised"):
        save_embedder(Embedder(Blind()), tmp_path / "saved")


def test_own_vectors_are_recognised_without_their_texts(tmp_path):
    def vectors(texts, salt=0):
        return dict(zip(texts, WordHash(salt).encode(texts), strict=True))

    np.savez(tmp_path / "v.npz", texts=QUERIES, vectors=WordHash().encode(QUERIES))
    embedder = Embedder(f"vectors:{tmp_path / 'v.npz'}")
    loaded = moved(embedder, tmp_path, vectors(["new", *QUERIES]))
    assert loaded.embed(["new"]) == pytest.approx(WordHash().encode(["new"]))
    record = save_embedder(embedder, folder := tmp_path / "again")
    with pytest.raises(icl.IclError, match=r"does not hold its embedder, vectors:v\.npz"):
        load_embedder(record, folder)
    for wrong in vectors(QUERIES, salt=1), WordHash():
        with pytest.raises(icl.IclError, match="Nothing shows"):
            load_embedder(record, folder, wrong)
    # With the probe among them, their model is recognised too.
    record = save_embedder(Embedder(vectors([PROBE, *QUERIES])), folder := tmp_path / "probed")
    load_embedder(record, folder, WordHash())
    with pytest.raises(icl.IclError, match="does not give the vectors"):
        load_embedder(record, folder, WordHash(salt=1))


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_the_tokenizer_gives_what_transformers_gives(tiny_masked, kind):
    from transformers import AutoTokenizer

    oracle = AutoTokenizer.from_pretrained(tiny_masked(kind))
    tokenizer = FastTokenizer(oracle.backend_tokenizer.to_str(), special_as_text=True)
    wanted = oracle(TEXTS[1], "a [MASK]", split_special_tokens=True, return_token_type_ids=True)
    found = pickle.loads(pickle.dumps(tokenizer)).encode(TEXTS[1], "a [MASK]")
    assert found == (wanted["input_ids"], wanted["token_type_ids"])
    for text in QUERIES[:5]:
        offsets = oracle(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        starts = [tokenizer.first_tokens(text, count).rstrip() for count in range(len(offsets) + 1)]
        assert starts == ["", *(text[:end].rstrip() for _, end in offsets)]
