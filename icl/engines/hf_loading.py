"""Loads the weights of an `hf:` model, onto one device or spread over several."""

from typing import Any

from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForSeq2SeqLM

from icl.core.errors import IclError, first_line
from icl.engines.hf_passes import is_out_of_memory


def load_weights(name: str, config: Any, **arguments: Any) -> Any:
    """`arguments` go to `from_pretrained`."""
    # The same formula as "gelu_new", in one kernel instead of eight.
    for setting in "activation_function", "dense_act_fn":
        if getattr(config, setting, None) == "gelu_new":
            setattr(config, setting, "gelu_pytorch_tanh")
    try:
        model, loading_info = _auto_class(config).from_pretrained(
            name, config=config, output_loading_info=True, **arguments
        )
    except Exception as error:  # Each weight format raises its own types of error.
        if is_out_of_memory(error):
            raise IclError(
                f"{name} does not fit in the device's memory. Set dtype to bfloat16, "
                "or spread it over all GPUs and the CPU with device_map: auto."
            ) from None
        raise IclError(f"{name} cannot be loaded: {first_line(error)}") from None
    if missing := loading_info["missing_keys"]:
        raise IclError(f"{name} lacks weights that a language model needs, such as {min(missing)}.")
    return model.eval()


def _auto_class(config: Any) -> Any:
    if getattr(config, "is_encoder_decoder", False):
        return AutoModelForSeq2SeqLM
    # Some, such as Mistral 3, exist only with a vision tower, which text does not use.
    only_with_images = (
        type(config) not in AutoModelForCausalLM._model_mapping
        and type(config) in AutoModelForImageTextToText._model_mapping
    )
    return AutoModelForImageTextToText if only_with_images else AutoModelForCausalLM
