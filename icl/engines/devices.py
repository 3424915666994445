"""Chooses the PyTorch device and the kernels for it, and frees its memory."""

import gc
import threading
from functools import cache, partial
from timeit import Timer
from typing import Any

import torch

from icl.core.errors import IclError
from icl.core.gpus import cluster_has_gpus

#: The two kernels differ in their last digits, so a close race must not go one way now and the other later.
MAX_ONEDNN_TIME_RATIO = 0.7
TIMING_TURNS = 10
_TIMING_LOCK = threading.Lock()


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
    """oneDNN is twice as fast as PyTorch's usual library on some processors, and far slower on others."""
    places = {(weights.device.type, weights.dtype) for weights in model.parameters()}
    if places != {("cpu", torch.float32)} or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return False
    with _TIMING_LOCK:
        return _onednn_wins_race()


@cache
def _onednn_wins_race() -> bool:
    """Times a typical layer, with its weights laid out as `Linear` has them and as `Conv1D` does."""
    inputs, weight = (torch.ones(rows, 768, dtype=torch.float32, device="cpu") for rows in (128, 768))
    threads = torch.get_num_threads()
    # On a busy machine, threads mostly wait for each other.
    torch.set_num_threads(1)
    try:
        return all(_time_ratio(inputs, layout) < MAX_ONEDNN_TIME_RATIO for layout in (weight, weight.T))
    finally:
        torch.set_num_threads(threads)


def _time_ratio(inputs: torch.Tensor, weight: torch.Tensor) -> float:
    """oneDNN's best time over the usual kernel's. They take turns, so that other work hits both alike."""
    kernels = partial(_linear, weight, None, inputs), partial(torch.nn.functional.linear, inputs, weight)
    turns = [[Timer(kernel).timeit(1) for kernel in kernels] for _ in range(TIMING_TURNS)]
    onednn, usual = map(min, zip(*turns, strict=True))
    return float(onednn / usual)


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


def use_float32_head(model: Any) -> None:
    """Computes a 16-bit model's logits in float32. In 16 bits they lie up to 0.5 apart, so labels tie."""
    head = model.get_output_embeddings()
    if type(head) is not torch.nn.Linear or head.weight.dtype not in (torch.float16, torch.bfloat16):
        return
    if head.weight.device.type not in ("cuda", "meta"):
        # A new parameter, since the input embeddings may share the old one.
        head.weight = torch.nn.Parameter(head.weight.float(), requires_grad=False)
    # A device map wraps `forward`, to fetch the weights first.
    setattr(head, "_old_forward" if hasattr(head, "_old_forward") else "forward", partial(_logits, head))


def _logits(head: torch.nn.Linear, states: torch.Tensor) -> torch.Tensor:
    rows, weight = states.flatten(0, -2), head.weight.T
    if weight.is_cuda:
        # Only CUDA can do this without a float32 copy of the weights.
        logits = torch.mm(rows.to(weight.dtype), weight, out_dtype=torch.float32)
    else:
        logits = rows.float() @ weight.float()
    return (logits if head.bias is None else logits + head.bias).reshape(*states.shape[:-1], len(head.weight))
