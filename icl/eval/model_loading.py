"""The models of a study: checked before anything runs, and sharing weights where they can."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, located
from icl.core.hashing import digest
from icl.core.names import UnknownSettingError, construct
from icl.core.spending import CostTracker
from icl.core.user_code import class_identity
from icl.eval.study import MethodEntry, ModelEntry, Study, local_or_hub
from icl.learners.base import Learner
from icl.learners.fewshot import FewShot
from icl.learners.registry import backbone_of, find_learner_class
from icl.models.engine import Engine
from icl.models.registry import build_engine
from icl.tasks.task import Task

_FEW_SHOT_SETTINGS = inspect.signature(FewShot).parameters.keys() - {"engine_settings"}


@dataclass(frozen=True, eq=False)
class Model:
    """Models with the same `weights` run one after another on one loaded engine."""

    label: str
    learner: Learner
    identity: str
    weights: str
    #: The GPUs that its entry asks of a cluster.
    gpus: float | None

    @property
    def is_heavy(self) -> bool:
        """Whether it is worth a worker of its own."""
        return self.gpus is not None or self.learner.gpus is not None


def selecting_entry(method: MethodEntry, study: Study) -> ModelEntry | None:
    """The model that a method names. A bare name refers to the evaluated model, with its settings."""
    named = method.model
    if named is None or named.model_fields_set != {"model"}:
        return named
    matches = [entry for entry in study.models if entry.label == named.model] or [
        entry for entry in study.models if entry.model == named.model
    ]
    if len(matches) > 1:
        raise IclError(f"Method {method.label}: several models are {named.model}. Name one by its `as:`.")
    return matches[0] if matches else named


def load_models(study: Study, task: Task, folder: Path, cost_tracker: CostTracker | None) -> dict[str, Model]:
    """Every evaluated or selecting model, by its label. No weights are loaded yet."""
    entries = {entry.label: entry for entry in study.models}
    for method in study.methods:
        if (entry := selecting_entry(method, study)) and entries.setdefault(entry.label, entry) != entry:
            raise IclError(f"Two different models are called {entry.label!r}. Name one with `as:`.")

    by_weights: dict[str, list[ModelEntry]] = {}
    for entry in entries.values():
        by_weights.setdefault(digest(entry.model, _engine_settings(entry)), []).append(entry)
    models = {}
    for weights, group in by_weights.items():
        cls = find_learner_class(group[0].model)
        source = cls or _load_engine(group, folder, cost_tracker)
        for entry in group:
            models[entry.label] = _build(entry, source, task, weights, folder)
    return models


def _engine_settings(entry: ModelEntry) -> dict[str, Any]:
    return {key: value for key, value in entry.settings.items() if key not in _FEW_SHOT_SETTINGS}


def _load_engine(group: Sequence[ModelEntry], folder: Path, cost_tracker: CostTracker | None) -> Engine:
    scheme, _, name = group[0].model.partition(":")
    limits = [entry.max_context for entry in group]
    widest = None if None in limits else max(filter(None, limits))
    # A server's model goes by the server's name for it, whatever folders lie here.
    spec = f"{scheme}:{name if scheme == 'openai' else local_or_hub(name, folder)}"
    settings = _engine_settings(group[0])
    if isinstance(tokenizer := settings.get("tokenizer"), str):
        settings["tokenizer"] = local_or_hub(tokenizer, folder)
    try:
        engine = build_engine(spec, max_context=widest, **settings)
    except UnknownSettingError as error:
        subject, key, known = error.args
        raise UnknownSettingError(subject, key, [*known, *sorted(_FEW_SHOT_SETTINGS - set(known))]) from None
    limited = cost_tracker and cost_tracker.limit is not None and engine.remote
    if limited and any(entry.settings.get("cache") is False for entry in group):
        raise IclError(
            f"Model {spec}: with `cache: false`, a stop at the cost limit would lose paid replies."
        )
    engine.connect(cost_tracker)
    return engine


def _build(
    entry: ModelEntry, source: type[Learner] | Engine, task: Task, weights: str, folder: Path
) -> Model:
    subject = f"Model {entry.label}"
    settings = entry.settings | ({"max_context": entry.max_context} if entry.max_context else {})
    if isinstance(source, Engine):
        for key in settings.keys() & {"retrieval", "seed"}:
            raise IclError(f"{subject}: {key} is set for the whole study, not in a model's entry.")
        if source.remote and entry.gpus is not None:
            raise IclError(f"{subject}: it runs on its server, so it takes no gpus.")
        own = {key: value for key, value in settings.items() if key in _FEW_SHOT_SETTINGS}
        few_shot = construct(subject, FewShot, source, **own)
        learner: Learner = few_shot
        identity = few_shot.identity(task)
    else:
        backbone = backbone_of(entry.model)
        learner = construct(
            subject, source, *([local_or_hub(backbone, folder)] if backbone else []), **settings
        )
        identity = digest(class_identity(source), learner.fingerprint or settings)
    with located(subject):
        learner.check(task)
    return Model(entry.label, learner, identity, weights, entry.gpus)
