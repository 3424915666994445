"""The load stage: makes the methods, retrievers, prompts and models that a study names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from icl.bank.defaults import stored_model
from icl.bank.formats import StoredPart
from icl.core.errors import IclError, located
from icl.core.hashing import digest
from icl.core.identity import attributes_identity, part_identity
from icl.eval.study import MethodEntry, ModelEntry, RetrieverEntry, Study
from icl.learners.billing import asks_server, limit_would_lose_replies
from icl.learners.learner import Learner, Traits
from icl.learners.model_loading import ModelLoader, ModelSpec
from icl.retrieval.registry import RETRIEVERS, load_retriever, unarranged
from icl.retrieval.retriever import Retriever
from icl.selection.registry import METHODS, constructor_defaults, load_selector, with_sample
from icl.selection.selector import Selector
from icl.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Method:
    """A study's method entry, resolved to a selector."""

    label: str
    selector: Selector
    #: Those of its entry, and those that `active_learning` gives it.
    settings: dict[str, Any]
    #: What its picks are keyed by: its class, and its settings.
    class_key: str
    settings_key: object
    #: The entry of the model that it asks. None means each evaluated model, if it needs one.
    model: ModelEntry | None


@dataclass(frozen=True, eq=False)
class Retrieval:
    """A study's retrieval entry, resolved to a retriever."""

    label: str
    retriever: Retriever
    identity: str


@dataclass(frozen=True, eq=False)
class Wording:
    """The task as one model reads it under one of a study's prompts."""

    #: The prompt's name. Empty if there is none, or if it changes nothing for a model that is not prompted.
    prompt: str
    task: Task


@dataclass(frozen=True, eq=False)
class Model:
    """A study's model entry, resolved to a learner."""

    label: str
    learner: Learner
    traits: Traits
    #: A hash of all that its predictions depend on, apart from the labels.
    identity: str
    #: Models with the same key share one loaded engine, and so run one after another.
    weights_key: str
    #: The GPUs that its entry asks a cluster for.
    gpus: float | None
    #: By each prompt's name. Under "", it has the task's own.
    wordings: Mapping[str, Wording]
    #: As a bank would store it.
    stored: StoredPart

    @property
    def is_heavy(self) -> bool:
        """Whether it is worth a worker of its own on a cluster."""
        return self.gpus is not None or self.traits.gpus is not None

    @property
    def calibrates_zero_shot(self) -> bool:
        """With no labels, the only post-processing is a `calibrate` that the model itself was given."""
        return bool(self.learner.few_shot and self.learner.few_shot.options.calibrate)


def load_method(entry: MethodEntry, study: Study) -> Method:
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
        settings = settings | {"sample": protocol.sample} if selector.can_use_model else settings
    if entry.model and not selector.can_use_model:
        raise IclError(f"Method {entry.label} uses no model. Remove its `model` setting.")
    if (asked := _asked_model(entry, study)) and asked.teacher:
        raise IclError(f"Method {entry.label}: name a model without a teacher. It gets each scored model's.")
    class_key = part_identity(type(selector), METHODS, "method")
    return Method(entry.label, selector, settings, class_key, settings_key, asked)


def _asked_model(method: MethodEntry, study: Study) -> ModelEntry | None:
    """The model that a method names. A bare name stands for an evaluated model, with that one's settings."""
    named = method.model
    if named is None or named.model_fields_set != {"model"}:
        return named
    by_label = [entry for entry in study.models if entry.label == named.model]
    matches = by_label or [entry for entry in study.models if entry.model == named.model]
    # A sweep names its entries "NAME key=value".
    swept = [
        entry.label
        for entry in study.models
        if entry.label.startswith(f"{named.label} ") and "=" in entry.label
    ]
    if swept and not matches:
        raise IclError(
            f"Method {method.label}: {named.label} is a sweep. Name one of its models, such as {swept[0]!r}."
        )
    if len(matches) > 1:
        raise IclError(f"Method {method.label}: several models are {named.label}. Name one by its `as:`.")
    return matches[0] if matches else named


def load_retrieval(entry: RetrieverEntry) -> Retrieval:
    retriever = load_retriever(entry.name, **entry.settings)
    inner = unarranged(retriever)
    class_key = part_identity(type(inner), RETRIEVERS, "retriever")
    if inner.model_identity:
        class_key = digest(class_key, inner.model_identity)
    settings_key: object = entry.settings
    if not isinstance(entry.name, str):
        settings_key = (
            digest(attributes_identity(inner), entry.settings)
            if entry.settings
            else attributes_identity(retriever)
        )
    return Retrieval(entry.label, retriever, digest(class_key, settings_key) if settings_key else class_key)


def load_prompts(study: Study, task: Task) -> dict[str, Task]:
    """The task in each prompt's wording."""
    prompts = {}
    for name, keys in study.prompts.items():
        subject = f"prompts: {name}"
        # Without the keys that name a class, whose errors would hide this one.
        words = task.updated(
            subject, classes=keys.get("classes", task.classes), descriptions={}, aliases={}
        ).classes
        if changed := words.keys() ^ task.classes.keys():
            raise IclError(
                f"{subject}: a prompt gives each class its word, and cannot "
                f"{'add' if min(changed) in words else 'leave out'} the class {min(changed)!r}."
            )
        # In the task's order, by which a table's numbers are read.
        prompts[name] = task.updated(subject, **keys | {"classes": {one: words[one] for one in task.classes}})
    return prompts


def model_specs(study: Study) -> list[ModelSpec]:
    """Those of the evaluated models, of their teachers, and of any others that a method names."""
    named = [_asked_model(method, study) for method in study.methods]
    named += [teacher.as_model() for teacher in study.teachers.values() if not teacher.column]
    return [ModelSpec(entry.model, entry.settings, entry.label) for entry in (*study.models, *named) if entry]


def load_models(
    study: Study, methods: list[Method], task: Task, prompts: Mapping[str, Task], loader: ModelLoader
) -> dict[str, Model]:
    """Every evaluated or selecting model, by its label. No weights are loaded yet."""
    entries = {entry.label: entry for entry in study.models}
    for method in methods:
        if method.model and entries.setdefault(method.model.label, method.model) != method.model:
            raise IclError(f"Two different models are called {method.model.label!r}. Name one with `as:`.")
    return {label: load_model(entry, task, prompts, loader) for label, entry in entries.items()}


def load_model(entry: ModelEntry, task: Task, prompts: Mapping[str, Task], loader: ModelLoader) -> Model:
    spec = ModelSpec(entry.model, entry.settings, entry.label)
    learner = loader.load(spec)
    with located(spec.subject):
        _check_entry(entry, learner)
        learner.check(task)
        if entry.teacher and not learner.traits(task).learns_from_models:
            raise IclError("it cannot learn from a teacher. `hybrid` without an `llm` can, and `tuned`.")
        wordings = {name: _wording(learner, task, name, worded) for name, worded in prompts.items()}
    identity, wordings[""] = spec.identity(learner, task), Wording("", task)
    return Model(
        entry.label,
        learner,
        learner.traits(task),
        identity,
        spec.weights_key,
        entry.gpus,
        wordings,
        stored_model(spec, loader.folder),
    )


def _wording(learner: Learner, task: Task, prompt: str, worded: Task) -> Wording:
    """What the learner does not read stays as in the task, so that such prompts share its results."""
    read = {key: getattr(worded, key) for key in learner.traits(task).wording}
    if not learner.few_shot and all(value == getattr(task, key) for key, value in read.items()):
        return Wording("", task)
    with located(f"the prompt {prompt}"):
        learner.check(own := task.updated(**read))
    return Wording(prompt, own)


def _check_entry(entry: ModelEntry, learner: Learner) -> None:
    if learner.few_shot and (
        entry.settings.keys() & {"retrieval", "seed"} or learner.few_shot.has_own_retrieval
    ):
        key = "seed" if "seed" in entry.settings else "retrieval"
        raise IclError(f"{key} is set for the whole study, not in a model's entry.")
    if asks_server(learner) and entry.gpus is not None:
        raise IclError("it runs on its server, so it takes no gpus.")
    if limit_would_lose_replies(learner):
        raise IclError("with `cache: false`, a stop at the cost limit would lose paid replies.")
