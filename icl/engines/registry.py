"""Engines by name."""

from pathlib import Path
from typing import Any

from icl.core.errors import IclError
from icl.core.files import folder_or_name
from icl.core.hashing import digest
from icl.core.identity import class_identity
from icl.core.numerics import is_integer, plain_numbers
from icl.core.registry import RegistryEntry, construct, find_class
from icl.engines.engine import Engine

ENGINES = {
    "hf": RegistryEntry("icl.engines.hf:TransformersEngine", "A local language model, run with transformers"),
    "vllm": RegistryEntry("icl.engines.vllm:VllmEngine", "A causal language model, run with vLLM (an extra)"),
    "openai": RegistryEntry("icl.engines.api.engine:ApiEngine", "A model on any OpenAI-compatible server"),
}


def load_model(spec: str, **settings: Any) -> Engine:
    """Loads a language model, to score or generate with directly, or to pass to `icl.FewShot`.

    Args:
        spec: `hf:ID_OR_PATH`, `vllm:ID_OR_PATH`, `openai:NAME` or `my_module:MyEngine`.
        **settings: The engine's settings, such as `max_context`, `dtype` or `base_url`.

    Returns:
        An `icl.Engine`. A local model's weights are loaded when it is first asked.

    Raises:
        IclError: If a setting is unknown or wrong, or if the model cannot be found or reached.

    Examples:
        >>> model = icl.load_model("hf:distilbert/distilgpt2")
        >>> model.generate(["1, 2, 3,"], max_new_tokens=2)[0].text
        ' 4,'
    """
    engine = build_engine(spec, Path(), **plain_numbers(settings))
    engine.connect()
    return engine


def names_engine(spec: str) -> bool:
    """Whether the spec names a model for one of the built-in engines."""
    scheme, _, name = spec.partition(":")
    return scheme in ENGINES and bool(name)


def build_engine(spec: str, folder: Path, /, *, max_context: int | None = None, **settings: Any) -> Engine:
    """An engine that is not yet connected to its server. Relative paths are taken from `folder`."""
    if names_engine(spec):
        engine = _build_built_in_engine(spec, folder, max_context, settings)
    else:
        engine = _build_user_engine(spec, max_context, settings)
    engine.display_name, engine.identity_covers_code = spec, True
    return engine


def _build_built_in_engine(
    spec: str, folder: Path, max_context: int | None, settings: dict[str, Any]
) -> Engine:
    scheme, _, name = spec.partition(":")
    cls: type[Engine] = find_class(scheme, ENGINES, "engine")
    # A server's model goes by the server's name for it, whatever folders lie here.
    if not cls.remote:
        name = folder_or_name(name, folder)
    if isinstance(settings.get("tokenizer"), str):
        settings["tokenizer"] = folder_or_name(settings["tokenizer"], folder)
    return construct(f"Model {spec}", cls, name, max_context=max_context, **settings)


def find_model_class(spec: str, others: dict[str, RegistryEntry] | None = None) -> type[Any]:
    """The class of a spec that names no built-in engine: one of the `others`, or a user's."""
    # With the engines among the names, a typo such as `hff:gpt2` gets the right suggestion.
    model = spec.rpartition(":")[2] or "ID"
    engines = {f"{scheme}:{model}": entry for scheme, entry in ENGINES.items()}
    return find_class(spec, (others or {}) | engines, "model")


def _build_user_engine(spec: str, max_context: int | None, settings: dict[str, Any]) -> Engine:
    cls = find_model_class(spec)
    if not issubclass(cls, Engine):
        raise IclError(f"{spec} is not a subclass of icl.Engine.")
    engine: Engine = construct(f"Model {spec}", cls, **settings)
    if not hasattr(engine, "max_context"):
        raise IclError(f"{spec} must set max_context, the most tokens that its model takes.")
    if max_context is not None and not (is_integer(max_context) and max_context > 0):
        raise IclError(f"Model {spec}: max_context must be a whole number above 0. Got {max_context!r}.")
    engine.max_context = min(engine.max_context, max_context or engine.max_context)
    engine.identity = digest(class_identity(cls), settings, engine.identity)
    return engine
