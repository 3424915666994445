"""Exports a PyTorch module to ONNX, and runs such a file without PyTorch."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icl.core.errors import IclError, first_line

if TYPE_CHECKING:
    import torch

#: The lowest onnxruntime that we admit runs it.
OPSET = 18


def export_onnx(
    module: "torch.nn.Module",
    example: Mapping[str, "torch.Tensor"],
    dynamic_axes: Mapping[str, Mapping[int, str]],
    path: Path,
) -> None:
    """Writes `module`, which takes the tensors of `example` as keywords and returns one tensor, to `path`.

    The module is traced in evaluation mode, so the file takes the branches that `example` takes. Give a
    batch of several rows with padding in one, and compare the file with the module on other inputs.
    `dynamic_axes` names the axes whose sizes may vary, by input; the result is called `output`.
    An input that the module ignores is left out. Weights of over 2 GB go into more files beside `path`.
    """
    import torch

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module
            # The exporter puts every layer back into this mode.
            self.training = module.training

        def forward(self, *tensors: torch.Tensor) -> Any:
            return self.module(**dict(zip(example, tensors, strict=True)))

    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            # The newer exporter takes ten times as long, and writes this machine's paths into the file.
            torch.onnx.export(
                Positional(),
                tuple(example.values()),
                str(path),
                input_names=list(example),
                output_names=["output"],
                dynamic_axes=dynamic_axes,
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # A module's own code may raise anything while it is traced.
        path.unlink(missing_ok=True)
        raise IclError(f"The model cannot be exported to ONNX: {first_line(error)}") from None


def onnx_session(path: Path, threads: int = 0, appended: bytes = b"") -> Any:
    """Returns an `onnxruntime.InferenceSession` on the CPU. A call uses `threads`, or with 0 every core.

    The model is read as if its file ended with `appended`.
    """
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # It would print each error as well as raise it.
    options.log_severity_level = 4
    try:
        if not appended:
            return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(path.parent)
        )
        session = onnxruntime.InferenceSession(
            path.read_bytes() + appended, options, ["CPUExecutionProvider"]
        )
        # It would keep this second copy of the weights, to start again on another provider.
        session.disable_fallback()
        session._model_bytes = None
    except Exception as error:  # onnxruntime's errors share no base class.
        raise IclError(f"{path} cannot be used as an ONNX model: {first_line(error)}") from None
    return session
