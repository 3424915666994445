"""Chooses the PyTorch device and the faster kernel for it, and frees its memory."""

import gc
from functools import partial
from typing import Any

import torch

from icl.core.errors import IclError
from icl.core.gpus import cluster_has_gpus


def find_device(name: str | None) -> torch.device:
    """Return the named device, or by default the accelerator if there is one and otherwise the CPU."""
    available = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if name is None:
        return available
    kind, _, number = name.partition(":")
    if kind not in ("cpu", available.type) or (number and not number.isdecimal()):
        raise IclError(f"The device {name!r} is not available. Use {available.type!r}, or leave it out.")
    return torch.device(name)


def runs_on_cpu(name: str | None) -> bool:
    """Whether a model with this `device` setting will run on a CPU, here or on the cluster that it is for."""
    if name != "cpu" and cluster_has_gpus.get():
        return False
    return find_device(name).type == "cpu"


def free_memory() -> None:
    """Release unused memory, so that the next model has the whole GPU."""
    gc.collect()
    torch.cuda.empty_cache()


def is_faster_with_onednn(model: Any) -> bool:
    """PyTorch's usual MKL leaves an AMD processor's AVX-512 unused. Without that, MKL is the faster one."""
    return (
        all((weights.device.type, weights.dtype) == ("cpu", torch.float32) for weights in model.parameters())
        and str(torch.cpu.get_capabilities().get("cpu_name")).startswith("AMD")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def use_onednn(model: Any) -> None:
    """Runs the linear layers with oneDNN, which has no gradient. The weights are not copied."""
    from transformers.pytorch_utils import Conv1D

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
