"""Chooses the PyTorch device, and frees its memory."""

import gc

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
