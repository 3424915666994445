"""Turns a sentence-transformers model into one ONNX file that gives a text's vector, and its tokenizer."""

import copy
import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

from icl.core.errors import IclError
from icl.core.onnx_export import export_onnx
from icl.embedding.middle_layers import appending_layers
from icl.embedding.onnx_encoder import MODEL_FILE, TOKENIZER_FILE, Recipe


class _Layers(torch.nn.Module):
    """All of a model's layers, from padded tokens to vectors."""

    def __init__(self, model: Any, prompt_length: int | None) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(model)
        self.prompt_length = prompt_length

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        features: dict[str, Any] = {"input_ids": input_ids, "attention_mask": attention_mask}
        if self.prompt_length:
            features["prompt_length"] = self.prompt_length
        for layer in self.layers:
            if isinstance(layer, StaticEmbedding):
                # It takes all texts' tokens in one row, which ONNX would loop over.
                mask = attention_mask.unsqueeze(-1).float()
                total = (torch.nn.functional.embedding(input_ids, layer.embedding.weight) * mask).sum(dim=1)
                features["sentence_embedding"] = total / mask.sum(dim=1).clamp(min=1)
            else:
                features = layer(features)
        return features["sentence_embedding"]


def export_model(model: Any, prompt: str, pools_prompt: bool, layers: Sequence[int], folder: Path) -> Recipe:
    """Writes the files into `folder`. They are for texts that have `prompt` before them.

    The states of any middle `layers` follow each vector.
    """
    model = _plain_copy(model)
    definition, window = _tokenizer(model)
    (folder / TOKENIZER_FILE).write_text(definition, encoding="utf-8")
    # An unpooled prompt takes the place of the model's default one.
    prefix = "" if prompt and not pools_prompt else model.prompts.get(model.default_prompt_name) or ""
    prompt_length = model.preprocess(["a"], prompt=prefix + prompt).get("prompt_length")
    # It has padding, and more tokens than the prompt.
    mask = torch.ones((2, (prompt_length or 0) + 3), dtype=torch.int64)
    mask[0, -1] = 0
    example = {"input_ids": torch.zeros_like(mask), "attention_mask": mask}
    axes = {name: {0: "texts", 1: "tokens"} for name in example}
    with appending_layers(model, layers) if layers else nullcontext():
        export_onnx(_Layers(model, prompt_length), example, axes, folder / MODEL_FILE)
    truncate_dim = None if layers else model.truncate_dim
    return Recipe(
        pooling="built-in", normalize=False, window=window, truncate_dim=truncate_dim, prefix=prefix
    )


def has_full_precision(model: Any) -> bool:
    return all(weights.dtype == torch.float32 for weights in model.parameters())


def _plain_copy(model: Any) -> Any:
    """On the CPU in 32 bits, and without the faster kernels that some layers were given."""
    model = copy.deepcopy(model).to("cpu", torch.float32)
    for layer in model.modules():
        if "forward" in vars(layer):
            del layer.forward
    return model


def _tokenizer(model: Any) -> tuple[str, int | None]:
    """The content of its `tokenizer.json`, and its window."""
    if isinstance(model[0], StaticEmbedding):
        content = json.loads(model.tokenizer.to_str())
        # It adds no special tokens, and cuts a text only if its tokenizer does.
        return json.dumps(content | {"post_processor": None}), (content["truncation"] or {}).get("max_length")
    backend = getattr(getattr(model, "tokenizer", None), "backend_tokenizer", None)
    if backend is None:
        raise IclError("Its tokenizer has no form that runs without transformers.")
    # transformers gives a huge number for a model that has no window.
    return backend.to_str(), model.max_seq_length if model.max_seq_length <= 1_000_000 else None
