"""Turns a model's spec and settings into a learner. Banks and studies both load through this module."""

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, located
from icl.core.files import folder_or_name
from icl.core.hashing import digest
from icl.core.identity import attributes_identity, class_identity, part_identity
from icl.core.numerics import plain_numbers
from icl.core.registry import UnknownSettingError, construct, name_of, require_no_settings
from icl.engines.engine import Engine
from icl.engines.registry import build_engine, find_model_class, names_engine
from icl.learners.fewshot.learner import FewShot
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.with_llm import HybridWithLlm
from icl.learners.learner import Learner
from icl.learners.registry import LEARNERS, backbone_of, learner_name
from icl.tasks.task import Task

#: A spec such as "knn", "hf:ID" or "my_module:MyClass", or a learner or engine object.
ModelSource = str | Learner | Engine

HYBRID = "hybrid"
HYBRID_SETTINGS = {"llm", "llm_share"}
FEW_SHOT_SETTINGS = inspect.signature(FewShot).parameters.keys() - {"model", "engine_settings"}


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A model as a user gives it, with its settings. `label` is its name in messages and results."""

    source: ModelSource
    settings: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""

    @property
    def subject(self) -> str:
        return f"Model {self.label or name_of(self.source)}"

    @property
    def engine_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key not in FEW_SHOT_SETTINGS}

    @cached_property
    def llm(self) -> "ModelSpec | None":
        """The language model that a `hybrid` asks. All other settings but `llm_share` are that model's."""
        if self.source != HYBRID or self.settings.get("llm") is None:
            return None
        source = self.settings["llm"]
        settings = {key: value for key, value in self.settings.items() if key not in HYBRID_SETTINGS}
        if isinstance(source, Mapping):
            settings |= source
            source = settings.pop("model", None)
            if source is None:
                raise IclError(f"{self.subject}: llm is a spec such as hf:ID, or a mapping with `model`.")
        if isinstance(source, str) and learner_name(source):
            raise IclError(f"{self.subject}: llm takes a language model, such as hf:ID, and not {source}.")
        return ModelSpec(source, settings, self.label)

    @property
    def weights_key(self) -> str:
        """Equal for specs that can share one loaded model."""
        if self.llm:
            return self.llm.weights_key
        return digest(self.source if isinstance(self.source, str) else id(self.source), self.engine_settings)

    def identity(self, learner: Learner, task: Task) -> str:
        """A hash of all that the predictions of this spec's `learner` depend on, apart from the labels."""
        options = learner.traits(task).options
        if self.llm and isinstance(learner, HybridWithLlm):
            own = part_identity(Hybrid, LEARNERS, "learner"), learner.share, options.turned_on
            return digest(own, self.llm.identity(learner.llm, task))
        class_key = part_identity(type(learner), LEARNERS, "learner")
        # An object's settings are not known, so what it holds must tell it from others of its class.
        if isinstance(learner, FewShot):
            key, engine = learner.prediction_key(task, options), learner.engine
            if isinstance(self.source, str):
                return key
            return digest(
                class_key, key, class_identity(type(engine)), engine.identity or attributes_identity(engine)
            )
        if isinstance(self.source, str):
            return digest(class_key, learner.fingerprint or self.settings)
        return digest(class_key, attributes_identity(learner))


def default_model(task: Task) -> str:
    if not task.output_type.has_labels:
        raise IclError(
            "These outputs are not classes or tags, so they need a language model. "
            "Name one with --model, such as hf:ID or openai:NAME."
        )
    return HYBRID


def load_learner(source: ModelSource, /, **settings: Any) -> Learner:
    spec = ModelSpec(source, plain_numbers(settings))
    return ModelLoader([spec], Path()).load(spec)


class ModelLoader:
    """Makes the learners of some specs. No weights are loaded yet, and specs with the same share one engine.

    Relative paths are taken from `folder`.
    """

    def __init__(self, specs: Sequence[ModelSpec], folder: Path) -> None:
        self.folder = folder
        self._specs_by_weights: dict[str, list[ModelSpec]] = {}
        for spec in specs:
            self._specs_by_weights.setdefault(spec.weights_key, []).append(spec.llm or spec)
        self._engines: dict[str, Engine] = {}

    def load(self, spec: ModelSpec) -> Learner:
        source = spec.source
        if source == HYBRID:
            return self._load_hybrid(spec)
        if isinstance(source, Learner):
            require_no_settings(source, spec.settings)
            return source
        if isinstance(source, Engine):
            require_no_settings(source, spec.engine_settings)
            return _prompt(source, spec)
        if not isinstance(source, str):
            raise IclError(
                'A model is a spec such as "knn", or an instance of icl.Learner or icl.Engine. '
                f"Got {source!r:.60}."
            )
        if learner_class := _find_learner_class(source):
            backbone = backbone_of(source)
            arguments = [folder_or_name(backbone, self.folder)] if backbone else []
            return construct(spec.subject, learner_class, *arguments, **spec.settings)
        learner = _prompt(self._shared_engine(source, spec), spec)
        learner.recipe = replace(learner.recipe, model=source, engine_settings=spec.engine_settings)
        return learner

    def _load_hybrid(self, spec: ModelSpec) -> Learner:
        if spec.llm:
            llm = self.load(spec.llm)
            with located(spec.subject):
                return HybridWithLlm(llm, spec.settings.get("llm_share", 1.0))
        if others := sorted(spec.settings.keys() - {"llm"}):
            raise IclError(
                f"{spec.subject}: it has no setting {others[0]!r}. It takes none but `llm`, which names a "
                "language model, and with that `llm_share` and that model's settings."
            )
        return Hybrid()

    def _shared_engine(self, name: str, spec: ModelSpec) -> Engine:
        """One engine serves all specs with the same weights, at the largest context that they ask for."""
        own = spec.settings.get("max_context")
        asked = [other.settings.get("max_context") for other in self._specs_by_weights[spec.weights_key]]
        # None stands for the model's own window.
        for context in sorted(asked, key=lambda context: context or math.inf, reverse=True):
            if own is None or own == context:
                break
            # Another spec may ask for too much, which must not fail this one.
            with suppress(IclError):
                engine = self._engine(name, spec, context)
                if engine.max_context >= own:
                    return engine
        return self._engine(name, spec, own)

    def _engine(self, name: str, spec: ModelSpec, max_context: int | None) -> Engine:
        key = digest(spec.weights_key, max_context)
        if key not in self._engines:
            engine = _load_engine(name, spec, max_context, self.folder)
            engine.connect()
            self._engines[key] = engine
        return self._engines[key]


def _find_learner_class(spec: str) -> type[Learner] | None:
    """None if the spec names a language model, which `FewShot` prompts."""
    if names_engine(spec):
        return None
    cls = find_model_class(learner_name(spec) or spec, LEARNERS)
    if issubclass(cls, Engine):
        return None
    if not issubclass(cls, Learner):
        raise IclError(f"{spec} is a subclass of neither icl.Engine nor icl.Learner.")
    return cls


def _load_engine(name: str, spec: ModelSpec, max_context: int | None, folder: Path) -> Engine:
    try:
        return build_engine(name, folder, max_context=max_context, **spec.engine_settings)
    except UnknownSettingError as error:
        subject, key, known = error.args
        raise UnknownSettingError(subject, key, [*known, *sorted(FEW_SHOT_SETTINGS - set(known))]) from None


def _prompt(engine: Engine, spec: ModelSpec) -> FewShot:
    settings = {key: value for key, value in spec.settings.items() if key in FEW_SHOT_SETTINGS}
    return construct(spec.subject, FewShot, engine, **settings)
