"""`onnx:` runs a sentence-transformers model in its ONNX form, without PyTorch."""

import mmap
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from icl.core.checkpoints import checkpoint_revision, require_unchanged
from icl.core.errors import IclError, first_line, located, validating
from icl.core.files import reading, writing
from icl.core.hashing import digest
from icl.core.onnx_export import onnx_session
from icl.core.tokenization import FastTokenizer
from icl.embedding.encoder_source import Encoder, EncoderSource, Reading
from icl.embedding.geometry import Vectors, l2_normalize
from icl.embedding.middle_layers import find_onnx_outputs, further_outputs, usual_layers
from icl.embedding.model_files import MAX_TOKEN_CHARACTERS, ModelFiles

MODEL_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
#: Never a quantised one, whose vector for a text depends on the rest of the batch.
MODEL_FILES = f"onnx/{MODEL_FILE}", MODEL_FILE
#: A batch has at most so many tokens, and this share of them is at most padding.
BATCH_TOKENS = 512
PADDING_SHARE = 0.05
MAX_THREADS = 16
_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
#: How an ONNX file names a file that holds weights: the key `location`, a length of one byte, and the name.
_WEIGHTS_FILE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_POOLING_KEYS = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
}


class Recipe(BaseModel):
    """How sentence-transformers makes one vector of a text's tokens. An ONNX file does not say."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    #: With `built-in`, the file gives one vector for each text.
    pooling: Literal["mean", "cls", "lasttoken", "built-in"]
    normalize: bool
    window: int | None = Field(gt=2, le=1_000_000)
    lowercase: bool = False
    pools_prompt: bool = True
    truncate_dim: int | None = Field(None, gt=0)
    #: Goes before each text, and before any prompt.
    prefix: str = ""


class OnnxSource(EncoderSource):
    recipe: Recipe

    @property
    def settings(self) -> Mapping[str, Any]:
        return {**self.recipe.model_dump(exclude_defaults=True), **super().settings}

    @cached_property
    def window(self) -> int | None:
        return self.recipe.window

    @cached_property
    def tokenizer(self) -> FastTokenizer | None:
        path = self.find_file(TOKENIZER_FILE)
        return FastTokenizer.from_file(path) if path else None

    def find_file(self, filename: str) -> Path | None:
        raise NotImplementedError

    def files(self) -> dict[str, Path]:
        """All that it needs, by their names in a folder that holds just these."""
        filename = next((name for name in MODEL_FILES if self.find_file(name)), "")
        model, tokenizer = filename and self.find_file(filename), self.find_file(TOKENIZER_FILE)
        if not (model and tokenizer):
            raise IclError(
                f"The embedder {self.name} needs {TOKENIZER_FILE}, and {' or '.join(MODEL_FILES)}."
            )
        files = {MODEL_FILE: model, TOKENIZER_FILE: tokenizer}
        for name in _weights_files(model):
            is_beside = not (Path(name).anchor or ".." in Path(name).parts)
            path = is_beside and self.find_file(str(PurePosixPath(filename).parent / name))
            if not path:
                raise IclError(f"The embedder {self.name} needs its weights, {name}, beside {filename}.")
            files[name] = path
        return files

    def copy_to(self, folder: Path) -> None:
        for name, path in self.files().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)

    def load(self) -> Encoder:
        files = self.files()
        model, tokenizer = files.pop(MODEL_FILE), files.pop(TOKENIZER_FILE)
        with located(f"The embedder {self.name} cannot be used"):
            layers = () if self.recipe.pooling == "built-in" else self.reading.layers
            if len(outputs := find_onnx_outputs(model, layers)) < len(layers):
                raise IclError("its file does not name the middle layers, which the bank or model reads.")
            if all(path.resolve().is_relative_to(model.resolve().parent) for path in files.values()):
                return _OnnxEncoder(model, tokenizer, self.recipe, outputs)
            # onnxruntime follows no link out of the model's folder, and the hub's cache has such links.
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder, writing(Path(folder)):
                self.copy_to(Path(folder))
                return _OnnxEncoder(Path(folder, MODEL_FILE), tokenizer, self.recipe, outputs)

    def _own_prefix(self) -> str:
        return self.recipe.prefix


class OnnxModel(OnnxSource):
    """`recorded` has its `Reading`, and the parts of its `Recipe` that are known already."""

    def __init__(self, model: str, revision: str | None, recorded: Mapping[str, Any] | None) -> None:
        self.name = f"onnx:{model}"
        self._model = model
        self._revision = checkpoint_revision(model, revision)
        self._files = ModelFiles(model, self._revision)
        settings = {key: value for key, value in (recorded or {}).items() if key in Recipe.model_fields}
        if "pooling" not in settings:
            settings = {**_read_recipe(self._original_files), **settings}
        with validating(f"The embedder {self.name}"):
            self.recipe = Recipe(**settings)
            self.reading = Reading.model_validate(self._usual_reading() if recorded is None else recorded)
        self.identity = digest("onnx", self._revision, self.recipe.model_dump(exclude_defaults=True))

    @property
    def revision(self) -> str:
        return self._revision

    @cached_property
    def checkpoint(self) -> tuple[str, str] | None:
        original = self._original_files
        return (original.name, original.revision) if original.transformer_config() else None

    def usual_prompt(self) -> str:
        return self.default_prompt() or self._original_files.prompt()

    def default_prompt(self) -> str:
        return self._original_files.default_prompt()

    def find_file(self, filename: str) -> Path | None:
        return self._files.path(filename)

    def files(self) -> dict[str, Path]:
        require_unchanged(self._model, self._revision)
        return super().files()

    def _usual_reading(self) -> dict[str, Any]:
        usual = usual_layers(self._files.config("config.json"))
        has_layers = usual and find_onnx_outputs(self.files()[MODEL_FILE], usual["layers"])
        return {"whole_text": True} | (usual if has_layers else {})

    @cached_property
    def _original_files(self) -> ModelFiles:
        """Those that have the recipe: its own, or those of the model that it was exported from."""
        if self._files.path("modules.json"):
            return self._files
        original = str(self._files.config("config.json").get("_name_or_path") or "")
        problem = "it names no model that it was exported from."
        if original.count("/") == 1 and not Path(original).exists():
            try:
                files = ModelFiles(original, checkpoint_revision(original))
                if files.path("modules.json"):
                    return files
                problem = f"neither does {original}, which it was exported from."
            except IclError as error:
                problem = str(error)
        raise IclError(
            f"The embedder {self.name} does not say how its tokens are pooled, and {problem} Put that "
            "model's modules.json, sentence_bert_config.json and 1_Pooling/config.json "
            "in a folder with its files."
        )


def _read_recipe(files: ModelFiles) -> dict[str, Any]:
    modules = files.modules()
    if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise IclError(f"onnx: cannot run this model, which has a {min(others)} layer.")
    config = files.pooling()
    modes = [
        _POOLING_KEYS.get(key, key) for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    return {
        "pooling": config.get("pooling_mode") or "+".join(modes),
        "normalize": "Normalize" in modules,
        "window": files.window(),
        "lowercase": bool(files.config("sentence_bert_config.json").get("do_lower_case")),
        "pools_prompt": files.pools_prompt(),
        "truncate_dim": files.config("config_sentence_transformers.json").get("truncate_dim"),
    }


def _weights_files(model: Path) -> set[str]:
    """Searches the bytes, since the light install has no library that reads the format."""
    with reading(model), model.open("rb") as file:
        if not model.stat().st_size:
            return set()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            spans = [(found.end(), found.end() + found[1][0]) for found in _WEIGHTS_FILE.finditer(content)]
            return {content[start:end].decode(errors="replace") for start, end in spans}


class _OnnxEncoder:
    def __init__(self, model: Path, tokenizer: Path, recipe: Recipe, layer_outputs: list[str]) -> None:
        self._recipe = recipe
        self._tokenizer = FastTokenizer.from_file(tokenizer, window=recipe.window, lowercase=recipe.lowercase)
        # A batch on each core is faster than all cores on one batch, most of all for small batches.
        self._session = onnx_session(model, threads=1, appended=further_outputs(layer_outputs))
        self._threads = ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1))
        self._input_types = {
            one.name: np.int32 if one.type == "tensor(int32)" else np.int64
            for one in self._session.get_inputs()
        }
        if not {"input_ids", "attention_mask"} <= self._input_types.keys() <= _INPUTS:
            raise IclError(
                f"it takes {', '.join(self._input_types)}. It must take input_ids and attention_mask, "
                "and may take token_type_ids and position_ids."
            )
        self._output_names = [self._session.get_outputs()[0].name, *layer_outputs]

    def encode(self, texts: list[str], /, prompt: str = "") -> Vectors:
        """The tokens of `prompt` are read, but not pooled."""
        token_ids = [self._token_ids(prompt + text) for text in texts]
        skipped = self._prompt_length(prompt) if prompt else 0
        vectors: dict[int, Vectors] = {}
        # The largest first, so that the threads finish together.
        batches = sorted(
            _batches(list(map(len, token_ids))), key=lambda rows: -len(rows) * len(token_ids[rows[-1]])
        )
        encoded = self._threads.map(
            lambda rows: self._encode_batch([token_ids[row] for row in rows], skipped), batches
        )
        for rows, batch_vectors in zip(batches, encoded, strict=True):
            vectors.update(zip(rows, batch_vectors, strict=True))
        return np.array([vectors[row] for row in range(len(texts))])

    def _token_ids(self, text: str) -> list[int]:
        text, window = self._recipe.prefix + text, self._recipe.window
        # The start of a long text nearly always fills the window.
        if window and len(text) > window * MAX_TOKEN_CHARACTERS:
            ids = self._tokenizer.encode(text[: window * MAX_TOKEN_CHARACTERS]).ids
            if len(ids) == window:
                return ids
        return self._tokenizer.encode(text).ids

    def _prompt_length(self, prompt: str) -> int:
        """With the start token, but without an end token."""
        ids = self._token_ids(prompt)
        return len(ids) - (ids[-1:] == self._token_ids("")[-1:])

    def _encode_batch(self, token_ids: list[list[int]], skipped: int) -> Vectors:
        lengths = np.array(list(map(len, token_ids)))
        positions = np.arange(max(1, lengths.max()))
        mask = positions < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(token_ids)
        known = {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(ids),
            "position_ids": positions * mask,
        }
        inputs = {name: known[name].astype(kind) for name, kind in self._input_types.items()}
        try:
            states, *layers = self._session.run(self._output_names, inputs)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise IclError(f"The embedder's ONNX model fails: {first_line(error)}") from None
        vectors = self._pool(states, mask, skipped)
        vectors = (l2_normalize(vectors) if self._recipe.normalize else vectors)[
            :, : self._recipe.truncate_dim
        ]
        return np.hstack([vectors, *(_mean_state(layer, mask) for layer in layers)])

    def _pool(self, states: Vectors, mask: NDArray[np.bool_], skipped: int) -> Vectors:
        if states.ndim == 2:
            if skipped:
                raise IclError(
                    "The embedder's ONNX model pools all tokens, so its prompt cannot be left out."
                )
            return states
        if self._recipe.pooling == "mean":
            return _mean_state(states, mask & (np.arange(mask.shape[1]) >= skipped))
        last = mask.sum(axis=1) - 1
        chosen = np.minimum(skipped, last) if self._recipe.pooling == "cls" else last
        return np.asarray(states[np.arange(len(mask)), chosen])


def _mean_state(states: Vectors, mask: NDArray[np.bool_]) -> Vectors:
    weights = (mask / np.maximum(1, mask.sum(axis=1, keepdims=True))).astype(np.float32)
    return np.asarray((weights[:, None] @ states)[:, 0])


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Groups the rows by their number of tokens."""
    rows: list[int] = []
    tokens = 0
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        padded = (len(rows) + 1) * lengths[row]
        if rows and (padded > BATCH_TOKENS or tokens + lengths[row] < (1 - PADDING_SHARE) * padded):
            yield rows
            rows, tokens = [], 0
        rows.append(row)
        tokens += lengths[row]
    if rows:
        yield rows
