"""Speeds up training on a CPU by skipping padding tokens in linear layers.

A shuffled batch is often one third padding, and linear layers are most of the work. benchmarks/unpadding.py
measures the saving.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

#: With a smaller share of padding, gathering the real tokens costs more than it saves.
LEAST_PADDING = 0.1


@contextmanager
def skipping_padding(model: nn.Module, attention_mask: Tensor) -> Iterator[None]:
    """Within the block, linear layers compute real tokens only and output zeros for padding."""
    if attention_mask.device.type != "cpu" or attention_mask.float().mean() > 1 - LEAST_PADDING:
        yield
        return
    shape = attention_mask.shape
    real_tokens = attention_mask.flatten().nonzero()[:, 0]
    packed: set[nn.Module] = set()

    def pack(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if inputs[0].shape[:-1] != shape:
            return None
        packed.add(layer)
        return inputs[0].flatten(0, 1).index_select(0, real_tokens)

    def unpack(layer: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        if layer not in packed:
            return None
        packed.remove(layer)
        padded = output.new_zeros(shape.numel(), output.shape[1])
        return padded.index_copy(0, real_tokens, output).view(*shape, -1)

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(pack))
                hooks.enter_context(layer.register_forward_hook(unpack))
        yield
