"""`onnx:` runs a sentence-transformers model in its ONNX form, without PyTorch."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from icl.core.checkpoints import checkpoint_revision, require_unchanged
from icl.core.errors import IclError, first_line, validating
from icl.core.hashing import digest
from icl.embedding.encoder_source import Encoder, EncoderSource
from icl.embedding.geometry import Vectors, l2_normalize
from icl.embedding.model_files import MAX_TOKEN_CHARACTERS, ModelFiles

#: Never a quantised one, whose vector for a text depends on the rest of the batch.
MODEL_FILES = "onnx/model.onnx", "model.onnx"
MIN_WHOLE_MODEL_BYTES = 10_000_000
#: A batch has at most so many tokens, and this share of them is at most padding.
BATCH_TOKENS = 512
PADDING_SHARE = 0.05
MAX_THREADS = 16
_POOLING_KEYS = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
}


class Recipe(BaseModel):
    """How sentence-transformers makes one vector of a text's tokens. An ONNX file does not say."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    pooling: Literal["mean", "cls", "lasttoken"]
    normalize: bool
    window: int = Field(gt=2, le=1_000_000)


class OnnxModel(EncoderSource):
    """`settings` has the parts of its `Recipe` that are known already."""

    def __init__(self, model: str, revision: str | None, settings: Mapping[str, Any]) -> None:
        self.name = f"onnx:{model}"
        self._model = model
        self._revision = checkpoint_revision(model, revision)
        self._files = ModelFiles(model, self._revision)
        if settings.keys() < Recipe.model_fields.keys():
            settings = {**_read_recipe(self._original_files), **settings}
        with validating(f"The embedder {self.name}"):
            self._recipe = Recipe(**settings)
        self.settings = self._recipe.model_dump()
        self.identity = digest("onnx", self._revision, self.settings)

    @property
    def revision(self) -> str:
        return self._revision

    def usual_prompt(self) -> str:
        return self.default_prompt() or self._original_files.prompt()

    def default_prompt(self) -> str:
        return self._original_files.default_prompt()

    @cached_property
    def window(self) -> int:
        return self._recipe.window

    @cached_property
    def tokenizer(self) -> Any:
        return self._files.tokenizer()

    def load(self) -> Encoder:
        require_unchanged(self._model, self._revision)
        file = next((name for name in MODEL_FILES if self._files.path(name)), None)
        tokenizer = self._files.tokenizer()
        if file is None or tokenizer is None:
            raise IclError(f"The embedder {self.name} needs tokenizer.json, and {' or '.join(MODEL_FILES)}.")
        # A model of over 2 GB keeps its weights in a second file, which this fetches.
        if (path := self._files.path(file)) and path.stat().st_size < MIN_WHOLE_MODEL_BYTES:
            self._files.path(f"{file}_data")
        try:
            return _OnnxEncoder(path, tokenizer, self._recipe)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise IclError(f"The embedder {self.name} cannot be used: {first_line(error)}") from None

    @cached_property
    def _original_files(self) -> ModelFiles:
        """Those that have the recipe: its own, or those of the model that it was exported from."""
        if self._files.path("modules.json"):
            return self._files
        original = str(self._files.config("config.json").get("_name_or_path") or "")
        if original.count("/") == 1 and not Path(original).exists():
            files = ModelFiles(original, "main")
            if files.path("modules.json"):
                return files
        raise IclError(
            f"The embedder {self.name} does not say how its tokens are pooled, and the model that it was "
            "exported from cannot be fetched. Put that model's modules.json, sentence_bert_config.json and "
            "1_Pooling/config.json in a folder with its files."
        )


def _read_recipe(files: ModelFiles) -> dict[str, Any]:
    modules = files.modules()
    if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise IclError(f"onnx: cannot run this model, which has a {min(others)} layer after its transformer.")
    config = files.config(f"{modules.get('Pooling')}/config.json")
    modes = [
        _POOLING_KEYS.get(key, key) for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    if config.get("include_prompt") is False:
        raise IclError("onnx: cannot run this model, which leaves its prompt out of the pooling.")
    return {
        "pooling": config.get("pooling_mode") or "+".join(modes),
        "normalize": "Normalize" in modules,
        "window": files.window(),
    }


class _OnnxEncoder:
    def __init__(self, path: Path | None, tokenizer: Any, recipe: Recipe) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # A batch on each core is faster than all cores on one batch, most of all for small batches.
        options.intra_op_num_threads = 1
        self._threads = ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1))
        self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self._input_names = [one.name for one in self._session.get_inputs()]
        self._output_name = self._session.get_outputs()[0].name
        self._recipe, self._tokenizer = recipe, tokenizer
        tokenizer.enable_truncation(recipe.window)

    def encode(self, texts: list[str], /) -> Vectors:
        most = self._recipe.window * MAX_TOKEN_CHARACTERS
        token_ids = [self._tokenizer.encode(text.strip()[:most]).ids for text in texts]
        vectors: dict[int, Vectors] = {}
        # The largest first, so that the threads finish together.
        batches = sorted(
            _batches(list(map(len, token_ids))), key=lambda rows: -len(rows) * len(token_ids[rows[-1]])
        )
        encoded = self._threads.map(
            self._encode_batch, ([token_ids[row] for row in rows] for rows in batches)
        )
        for rows, batch_vectors in zip(batches, encoded, strict=True):
            vectors.update(zip(rows, batch_vectors, strict=True))
        stacked = np.array([vectors[row] for row in range(len(texts))])
        return l2_normalize(stacked) if self._recipe.normalize else stacked

    def _encode_batch(self, token_ids: list[list[int]]) -> Vectors:
        lengths = np.array(list(map(len, token_ids)))
        positions = np.arange(lengths.max())
        mask = positions < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(token_ids)
        inputs: dict[str, NDArray[np.int64]] = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": positions * mask,
        }
        (states,) = self._session.run([self._output_name], {name: inputs[name] for name in self._input_names})
        if states.ndim == 2:
            return np.asarray(states)
        if self._recipe.pooling == "mean":
            return np.asarray((states * mask[:, :, None]).sum(axis=1) / lengths[:, None], np.float32)
        return np.asarray(states[np.arange(len(ids)), 0 if self._recipe.pooling == "cls" else lengths - 1])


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
