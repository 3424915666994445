"""Reads a transformer's middle layers, in PyTorch and in ONNX.

A sentence embedder's last layer is trained to keep a text's topic. The middle layers keep its tone and form
too, and are computed anyway.
"""

import mmap
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from icl.core.errors import IclError
from icl.core.files import reading

#: A shallower model has no two layers below its last.
MIN_DEPTH = 4
#: How PyTorch's exporter names the output of a block of BERT, its relatives and DistilBERT.
_BLOCK_OUTPUT = rb"/layer\.%d/(output/LayerNorm|output_layer_norm)/(Add_1|LayerNormalization)_output_0"
#: In an ONNX file, a node's output is this tag, a length of one byte, and its name.
_OUTPUT_NAME = re.compile(rb"\x12.(/[\w./]+)\Z", re.DOTALL)
_MAX_NAME_BYTES = 120


def usual_layers(config: Mapping[str, Any]) -> dict[str, Any]:
    """The `layers` and `layer_width` of a model with this config.json: those at 1/2 and 5/6 of its depth."""
    depth = config.get("num_hidden_layers") or config.get("n_layers")
    width = config.get("hidden_size") or config.get("dim")
    if not (isinstance(depth, int) and isinstance(width, int)) or depth < MIN_DEPTH:
        return {}
    # ALBERT runs one block again and again.
    if "num_hidden_groups" in config:
        return {}
    return {"layers": (depth // 2, depth * 5 // 6), "layer_width": width}


@contextmanager
def appending_layers(model: Any, layers: Sequence[int]) -> Iterator[None]:
    """Within the block, a `SentenceTransformer` puts these layers' mean states after each vector.

    The vector is cut to the model's `truncate_dim` first, so the result must not be cut again.
    """
    import torch

    states: list[torch.Tensor] = []

    def keep(_block: object, _inputs: object, output: Any) -> None:
        states.append(output[0] if isinstance(output, tuple) else output)

    def append(_module: object, _inputs: object, features: dict[str, Any]) -> None:
        mask = features["attention_mask"].float()
        weights = (mask / mask.sum(dim=1, keepdim=True).clamp(min=1)).unsqueeze(-1)
        # Some models pad further inside.
        means = [(one[:, : mask.shape[1]].float() * weights).sum(dim=1) for one in states]
        vectors = features["sentence_embedding"][:, : model.truncate_dim].float()
        features["sentence_embedding"] = torch.cat([vectors, *means], dim=1)
        states.clear()

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(blocks_of(model[0].auto_model)[layer - 1].register_forward_hook(keep))
        hooks.enter_context(model[-1].register_forward_hook(append))
        yield


def blocks_of(network: Any) -> Any:
    """The list of a transformers model's blocks."""
    import torch

    depth = network.config.num_hidden_layers
    for module in network.modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == depth:
            return module
    raise IclError(f"The layers of {type(network).__name__} cannot be found.")


def find_onnx_outputs(model: Path, layers: Sequence[int]) -> list[str]:
    """The names of these layers' states in an ONNX file, or none if it lacks one.

    It searches the bytes, since the light install has no library that reads the format.
    """
    names = []
    with reading(model), model.open("rb") as file:
        if not model.stat().st_size:
            return []
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            for layer in layers:
                end = next((found.end() for found in re.finditer(_BLOCK_OUTPUT % (layer - 1), content)), 0)
                if not (name := _OUTPUT_NAME.search(content[max(0, end - _MAX_NAME_BYTES) : end])):
                    return []
                names.append(name[1].decode())
    return names


def further_outputs(names: Sequence[str]) -> bytes:
    """Bytes that, after those of an ONNX file, make these tensors outputs too.

    Protocol buffers merge when they are joined. Each of these is a model whose graph has only an output.
    """

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    graph, output, name = 7, 12, 1
    return b"".join(field(graph, field(output, field(name, one.encode()))) for one in names)
