"""Engines by name."""

from typing import Any

from icl.core.errors import IclError
from icl.core.hashing import digest
from icl.core.names import Entry, construct, find_class
from icl.core.spending import CostTracker
from icl.core.user_code import class_identity
from icl.models.engine import Engine

ENGINES = {
    "hf": Entry("icl.models.hf:TransformersEngine", "A causal language model, run with transformers"),
    "vllm": Entry("icl.models.vllm:VllmEngine", "A causal language model, run with vLLM (an extra)"),
    "openai": Entry("icl.models.api.engine:ApiEngine", "A model on any OpenAI-compatible server"),
}


def load_model(spec: str, **settings: Any) -> Engine:
    """`spec` is `hf:ID_OR_PATH`, `vllm:ID_OR_PATH`, `openai:NAME` or `my_module:MyClass`."""
    engine = build_engine(spec, **settings)
    engine.connect(CostTracker())
    return engine


def build_engine(spec: str, *, max_context: int | None = None, **settings: Any) -> Engine:
    scheme, _, name = spec.partition(":")
    if scheme in ENGINES and name:
        cls: type[Engine] = find_class(scheme, ENGINES, "engine")
        return construct(f"Model {spec}", cls, name, max_context=max_context, **settings)
    cls = find_model_class(spec)
    if not issubclass(cls, Engine):
        raise IclError(f"{spec} is not a subclass of icl.Engine.")
    engine = construct(f"Model {spec}", cls, **settings)
    if not hasattr(engine, "max_context"):
        raise IclError(f"{spec} must set max_context, the most tokens that its model takes.")
    engine.max_context = min(engine.max_context, max_context or engine.max_context)
    engine.identity = digest(class_identity(cls), settings, engine.identity)
    return engine


def find_model_class(spec: str, others: dict[str, Entry] | None = None) -> type[Any]:
    """The class of a spec that names no built-in engine. An error offers the engines too."""
    hints = {f"{scheme}:{spec.rpartition(':')[2] or 'ID'}": entry for scheme, entry in ENGINES.items()}
    return find_class(spec, (others or {}) | hints, "model")
