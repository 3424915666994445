"""The load stage: reads a study, and makes the task, methods, retrievers and models that it names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, located, validating
from icl.core.files import user_path
from icl.core.hashing import digest
from icl.core.identity import attributes_identity, part_identity
from icl.core.spending import CostTracker
from icl.core.values import plain_numbers
from icl.core.yaml_reader import read_yaml
from icl.data.tables import is_path
from icl.eval.entries import MethodEntry, ModelEntry, RetrieverEntry
from icl.eval.study import Study
from icl.learners.learner import Learner
from icl.learners.model_loading import ModelSpec, load_learners
from icl.retrieval.registry import RETRIEVERS, load_retriever
from icl.retrieval.retriever import Retriever
from icl.selection.registry import METHODS, constructor_defaults, load_selector, with_sample
from icl.selection.selector import Selector
from icl.tasks.task import Task

#: A study file's path, or a dict of its keys.
StudySpec = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class StudySource:
    study: Study
    #: The default name of its run folder.
    name: str
    #: Where its relative paths start.
    folder: Path


@dataclass(frozen=True, eq=False)
class Method:
    """A study's method entry, resolved to a selector."""

    label: str
    selector: Selector
    #: What its picks are keyed by: its class, and its settings.
    class_key: str
    settings_key: object
    #: The entry of the model that it asks. None means that it asks each evaluated model, if any.
    model: ModelEntry | None


@dataclass(frozen=True, eq=False)
class Retrieval:
    """A study's retrieval entry, resolved to a retriever."""

    label: str
    retriever: Retriever
    identity: str


@dataclass(frozen=True, eq=False)
class Model:
    """A study's model entry, resolved to a learner."""

    label: str
    learner: Learner
    #: A hash of all that its predictions depend on, apart from the labels.
    identity: str
    #: Models with the same key share one loaded engine, and so run one after another.
    weights_key: str
    #: The GPUs that its entry asks a cluster for.
    gpus: float | None

    @property
    def is_heavy(self) -> bool:
        """Whether it is worth a worker of its own on a cluster."""
        return self.gpus is not None or self.learner.gpus is not None


def read_study(spec: StudySpec) -> StudySource:
    if is_path(spec):
        path = user_path(os.fspath(spec))  # type: ignore[arg-type]
        with validating(path, Study.model_fields):
            return StudySource(Study.model_validate(read_yaml(path)), path.stem, path.parent)
    if not isinstance(spec, Mapping):
        raise IclError(f"A study is a YAML file's path, or a dict of its keys. Got {spec!r:.60}.")
    with validating("The study", Study.model_fields):
        return StudySource(Study.model_validate(_like_yaml(dict(spec))), "study", Path())


def _like_yaml(value: Any) -> Any:
    """The value with lists in place of tuples, ranges and arrays, and with plain numbers and paths."""
    if isinstance(value, dict):
        # The tables under `data` stay as they are.
        return {key: item if key == "data" else _like_yaml(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1:
        return list(map(_like_yaml, value))
    return os.fspath(value) if is_path(value) else plain_numbers(value)


def load_methods(study: Study) -> list[Method]:
    return [_load_method(entry, study) for entry in study.methods]


def _load_method(entry: MethodEntry, study: Study) -> Method:
    settings, protocol = entry.settings, study.active_learning
    if protocol:
        # Without those that equal the method's defaults, so that spelling them out makes no result stale.
        defaults = constructor_defaults(entry.name)
        shared = protocol.model_dump(include={"initial", "batch"})
        settings = {
            key: value for key, value in shared.items() if defaults.get(key, value) != value
        } | settings
    selector = load_selector(entry.name, **settings)
    settings_key = settings if isinstance(entry.name, str) else [attributes_identity(selector), settings]
    if protocol and protocol.sample and entry.settings.get("sample") is None:
        selector = with_sample(selector, protocol.sample)
    if entry.model and not selector.needs_model:
        raise IclError(f"Method {entry.label} uses no model. Remove its `model` setting.")
    class_key = part_identity(type(selector), METHODS, "method")
    return Method(
        entry.label,
        selector,
        class_key,
        settings_key,
        _asked_model(entry, study),
    )


def _asked_model(method: MethodEntry, study: Study) -> ModelEntry | None:
    """The model that a method names. A bare name stands for an evaluated model, with that one's settings."""
    named = method.model
    if named is None or named.model_fields_set != {"model"}:
        return named
    by_label = [entry for entry in study.models if entry.label == named.model]
    matches = by_label or [entry for entry in study.models if entry.model == named.model]
    if len(matches) > 1:
        raise IclError(f"Method {method.label}: several models are {named.label}. Name one by its `as:`.")
    return matches[0] if matches else named


def load_retrievals(study: Study) -> list[Retrieval]:
    return list(map(_load_retrieval, study.retrieval))


def _load_retrieval(entry: RetrieverEntry) -> Retrieval:
    retriever = load_retriever(entry.name, **entry.settings)
    class_key = part_identity(type(retriever), RETRIEVERS, "retriever")
    settings_key = entry.settings if isinstance(entry.name, str) else attributes_identity(retriever)
    return Retrieval(entry.label, retriever, digest(class_key, settings_key) if settings_key else class_key)


def load_models(
    source: StudySource, methods: list[Method], task: Task, cost_tracker: CostTracker | None
) -> dict[str, Model]:
    """Every evaluated or selecting model, by its label. No weights are loaded yet."""
    entries = {entry.label: entry for entry in source.study.models}
    for method in methods:
        if method.model and entries.setdefault(method.model.label, method.model) != method.model:
            raise IclError(f"Two different models are called {method.model.label!r}. Name one with `as:`.")
    specs = [ModelSpec(entry.model, entry.settings, label) for label, entry in entries.items()]
    learners = load_learners(specs, source.folder, cost_tracker)
    models = {}
    for entry, spec, learner in zip(entries.values(), specs, learners, strict=True):
        with located(spec.subject):
            _check_entry(entry, learner, has_cost_limit=bool(cost_tracker and cost_tracker.limit is not None))
            learner.check(task)
        models[entry.label] = Model(
            entry.label, learner, spec.identity(learner, task), spec.weights_key, entry.gpus
        )
    return models


def _check_entry(entry: ModelEntry, learner: Learner, *, has_cost_limit: bool) -> None:
    if learner.uses_retriever and (
        entry.settings.keys() & {"retrieval", "seed"} or learner.has_own_retrieval
    ):
        key = "seed" if "seed" in entry.settings else "retrieval"
        raise IclError(f"{key} is set for the whole study, not in a model's entry.")
    if not any(engine.remote for engine in learner.prompted_engines()):
        return
    if entry.gpus is not None:
        raise IclError("it runs on its server, so it takes no gpus.")
    if has_cost_limit and not learner.caches_replies:
        raise IclError("with `cache: false`, a stop at the cost limit would lose paid replies.")
