"""Runs a model's linear layers with oneDNN where PyTorch's usual MKL is slower: AMD with AVX-512."""

from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D


def is_faster_with_onednn(model: Any) -> bool:
    """MKL leaves an AMD processor's AVX-512 unused. Without it (before Zen 4), MKL is the faster one."""
    return (
        all((weights.device.type, weights.dtype) == ("cpu", torch.float32) for weights in model.parameters())
        and str(torch.cpu.get_capabilities().get("cpu_name")).startswith("AMD")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def use_onednn(model: Any) -> None:
    """For inference only, since the kernel has no gradient. The weights are not copied."""
    for layer in model.modules():
        # A subclass may compute something else.
        if type(layer) in (torch.nn.Linear, Conv1D):
            weight = layer.weight.T if type(layer) is Conv1D else layer.weight
            layer.forward = partial(_linear, weight.detach(), layer.bias)


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    # A mixture of experts may give an expert no tokens, which oneDNN does not take.
    if not inputs.numel():
        return torch.nn.functional.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
