"""Learners by model spec."""

from typing import Any

from icl.core.errors import IclError
from icl.core.names import Entry, construct
from icl.learners.base import Learner
from icl.learners.fewshot import FewShot
from icl.models.engine import Engine
from icl.models.registry import ENGINES, find_model_class

LEARNERS = {
    "knn": Entry(
        "icl.learners.embedding:NearestNeighbours", "A vote of the labelled examples, by similarity"
    ),
    "linear": Entry("icl.learners.embedding:LinearProbe", "Logistic regression on the embeddings"),
    "finetune:": Entry("icl.learners.masked.learner:FineTune", "A masked language model, fine-tuned"),
    "promptal:": Entry(
        "icl.learners.masked.learner:SoftPromptTune", "A masked language model, tuned with PromptAL's prompt"
    ),
}
DEFAULT_BACKBONE = "FacebookAI/roberta-base"


def backbone_of(spec: str) -> str | None:
    """The model that a `finetune:` or `promptal:` spec trains."""
    scheme, _, name = spec.partition(":")
    return name or DEFAULT_BACKBONE if f"{scheme}:" in LEARNERS else None


def find_learner_class(spec: str) -> type[Learner] | None:
    """None if `spec` names a language model, which learns by few-shot prompting."""
    scheme, _, name = spec.partition(":")
    if scheme in ENGINES and name:
        return None
    cls: type = find_model_class(f"{scheme}:" if backbone_of(spec) else spec, LEARNERS)
    if issubclass(cls, Engine):
        return None
    if not issubclass(cls, Learner):
        raise IclError(f"{spec} is a subclass of neither icl.Engine nor icl.Learner.")
    return cls


def load_learner(spec: str, /, **settings: Any) -> Learner:
    if cls := find_learner_class(spec):
        return construct(f"Model {spec}", cls, *filter(None, [backbone_of(spec)]), **settings)
    return construct(f"Model {spec}", FewShot, spec, **settings)
