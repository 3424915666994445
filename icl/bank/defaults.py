"""A bank's own method, retriever and model: what is stored of them, and what may be run without asking.

A bank or a run may be someone else's. So it can name only built-in parts, and no server or key. Whatever else
a study used, the user gives again.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from icl.bank.formats import Manifest, StoredPart
from icl.core.errors import IclError, notify
from icl.core.files import folder_or_name
from icl.core.records import Example
from icl.core.registry import name_of
from icl.embedding.record import OBJECT_PREFIX
from icl.engines.registry import names_engine
from icl.learners.fewshot.predictor import UNSAVED_SETTINGS
from icl.learners.learner import Learner
from icl.learners.model_loading import FEW_SHOT_SETTINGS, ModelSource, ModelSpec, default_model
from icl.learners.registry import backbone_of, learner_name
from icl.retrieval.registry import ARRANGEMENT, RETRIEVERS, RetrieverSpec
from icl.retrieval.retriever import Candidates, Retriever
from icl.selection.registry import METHODS
from icl.selection.selector import Selector
from icl.tasks.task import Task

Settings = Mapping[str, Any]

_SERVER_SCHEME = "openai:"


def stored_model(spec: ModelSpec, folder: Path) -> StoredPart:
    """Relative paths start at `folder`."""
    settings, prompted = dict(spec.settings), spec.llm or spec
    if spec.llm:
        own = {key: settings[key] for key in settings.keys() & {"llm_share"}}
        settings = {**spec.llm.settings, **own, "llm": _located(spec.llm.source, folder)}
    # A study refuses any but the default, and its own retriever counts.
    settings.pop("retrieval", None)
    if isinstance(settings.get("tokenizer"), str):
        settings["tokenizer"] = folder_or_name(settings["tokenizer"], folder)
    unsaved = set(_unsafe(settings))
    if not _is_built_in(prompted.source):
        # Any setting of a user's class may be a key.
        unsaved |= prompted.settings.keys() - FEW_SHOT_SETTINGS
    return _stored(_located(spec.source, folder), settings, unsaved)


def stored_method(method: str | Selector, settings: Settings) -> StoredPart:
    return _stored(method, settings, set() if _name(method) in METHODS else set(settings))


def stored_retrieval(retriever: str | Retriever, settings: Settings) -> str | dict[str, Any]:
    name = _name(retriever)
    kept = {key: value for key, value in settings.items() if name in RETRIEVERS or key in ARRANGEMENT}
    return {"name": name, **kept} if kept else name


def usual_method(task: Task) -> str:
    """That of a bank which has none of its own."""
    return "adaptive" if task.output_type.has_labels else "auto"


def chosen_method(
    manifest: Manifest, method: str | Selector | None, settings: Settings
) -> tuple[str | Selector, dict[str, Any], StoredPart | None]:
    """The method to select with, its settings, and the model that the bank has for it."""
    stored = manifest.method
    if stored is None or not _stands_for(stored, method, is_built_in=stored.name in METHODS):
        return usual_method(manifest.task) if method is None else method, dict(settings), None
    if method is None and stored.name not in METHODS:
        raise IclError(_not_built_in("method", stored.name, "--method"))
    return method or stored.name, _merged(stored, settings, "--method-setting"), stored.model


def chosen_model(
    stored: StoredPart | None, task: Task, model: ModelSource | None, settings: Settings
) -> tuple[ModelSource, dict[str, Any]]:
    """The model to use, and its settings. It says so if the bank has chosen one on a server."""
    # A learner has all its settings already.
    if isinstance(model, Learner) or not (
        stored and _stands_for(stored, model, is_built_in=_is_built_in(stored.name))
    ):
        return default_model(task) if model is None else model, dict(settings)
    if model is None and not _is_built_in(stored.name):
        raise IclError(_not_built_in("model", stored.name, "--model"))
    if unsafe := _unsafe(stored.settings):
        raise IclError(f"bank.json sets {unsafe[0]} for its model, but a bank cannot name code or a server.")
    merged = _merged(stored, settings, "--base-url or --set")
    if paid := [name for name in (stored.name, merged.get("llm")) if str(name).startswith(_SERVER_SCHEME)]:
        notify(
            f"The bank's model asks {paid[0]} on a server, which may cost money. "
            "--max-cost sets a limit, and --model names another model."
        )
    return model or stored.name, merged


def default_retrieval(manifest: Manifest) -> RetrieverSpec:
    return without_code(manifest.retrieval)


def without_code(spec: RetrieverSpec) -> RetrieverSpec:
    """The retriever that a bank names, or one that refuses to work if it could run code or ask a server."""
    keys = spec if isinstance(spec, Mapping) else {"name": spec}
    name, model = str(keys.get("name")), str(keys.get("model") or "")
    if name == "cone":
        is_safe = not model or (names_engine(model) and not model.startswith(_SERVER_SCHEME))
    else:
        # sentence-transformers runs the code that a folder names.
        is_safe = name in RETRIEVERS and not (model and Path(model).is_dir())
    return spec if is_safe else _Untrusted(spec)


def describe(part: StoredPart) -> str:
    notes = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in part.settings.items()]
    if not (part.name in METHODS or part.name in RETRIEVERS or _is_built_in(part.name)):
        notes.append("your own code, which you must name to each command")
    if part.unsaved:
        notes.append(f"give each command its {' and '.join(part.unsaved)}, which a bank does not store")
    return f"{part.name} ({', '.join(notes)})" if notes else part.name


class _Untrusted(Retriever):
    """Stands in for a retriever that only the user may name, so that all which needs none still works."""

    def __init__(self, spec: RetrieverSpec) -> None:
        self._name = spec if isinstance(spec, str) else json.dumps(spec)

    def prepare(self, candidates: Candidates) -> NoReturn:
        raise IclError(_not_built_in("retriever", self._name, "--set retrieval=SPEC"))

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> NoReturn:
        self.prepare(candidates)


def _stands_for(stored: StoredPart, given: object, *, is_built_in: bool) -> bool:
    """A built-in part that the user names has its usual settings, as `--model hybrid` must cost nothing."""
    return given is None or (not is_built_in and _name(given) == stored.name)


def _merged(stored: StoredPart, given: Settings, option: str) -> dict[str, Any]:
    if missing := [key for key in stored.unsaved if key not in given]:
        raise IclError(
            f"The bank does not store the {' and '.join(missing)} of {stored.name}. "
            f"Give that again: with {option}, or in Python as a setting."
        )
    return {**stored.settings, **given}


def _not_built_in(kind: str, name: str, option: str) -> str:
    if name.startswith(OBJECT_PREFIX):
        return (
            f"The bank's {kind} is a Python object, {name.removeprefix(OBJECT_PREFIX)}, which a bank cannot "
            f"store. Pass it again in Python, or name another with {option}."
        )
    return (
        f"The bank names the {kind} {name}, but a bank is data and cannot run code. "
        f"If you trust that {kind}, name it yourself with {option}, or in Python as an argument."
    )


def _unsafe(settings: Settings) -> list[str]:
    """The keys among a model's settings that could run code, or send a key elsewhere."""
    return [
        key
        for key, value in settings.items()
        if key in (*UNSAVED_SETTINGS, "retrieval") or (key == "llm" and value and not _is_built_in(value))
    ]


def _is_built_in(model: object) -> bool:
    return isinstance(model, str) and bool(names_engine(model) or learner_name(model))


def _located(model: ModelSource, folder: Path) -> ModelSource:
    """With an absolute path, if it names a folder."""
    if not isinstance(model, str) or model.startswith(_SERVER_SCHEME):
        return model
    scheme, _, name = model.partition(":")
    return f"{scheme}:{folder_or_name(name, folder)}" if names_engine(model) or backbone_of(model) else model


def _name(source: object) -> str:
    return source if isinstance(source, str) else OBJECT_PREFIX + name_of(source)


def _stored(source: object, settings: Settings, unsaved: set[str]) -> StoredPart:
    kept = {key: value for key, value in settings.items() if key not in unsaved}
    return StoredPart(name=_name(source), settings=kept, unsaved=sorted(unsaved))
