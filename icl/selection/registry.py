"""Methods by name."""

import copy
import inspect
from typing import Any

from icl.core.errors import IclError
from icl.core.numerics import is_integer
from icl.core.registry import RegistryEntry, build, find_class, name_of
from icl.selection.selector import Selector

METHODS = {
    "adaptive": RegistryEntry(
        "icl.selection.adaptive:Adaptive", "The default with classes: typical and uncertain texts", 2
    ),
    "auto": RegistryEntry("icl.selection.auto:Auto", "The centre of each cluster of the smoothed pool"),
    "random": RegistryEntry("icl.selection.coverage:Random", "The control"),
    "fast-votek": RegistryEntry(
        "icl.selection.votek:FastVoteK", "Most votes from neighbours with no label nearby"
    ),
    "votek": RegistryEntry(
        "icl.selection.votek:VoteK", "fast-votek, then across a model's range of confidence"
    ),
    "mfl": RegistryEntry("icl.selection.coverage:FacilityLocation", "Brings every point close to a label"),
    "diversity": RegistryEntry("icl.selection.coverage:Diversity", "Least like the picks so far"),
    "least-confidence": RegistryEntry(
        "icl.selection.uncertainty:LeastConfidence", "Where a model is least sure"
    ),
    "kmeans": RegistryEntry("icl.selection.clusters:KMeans", "The centre of each cluster"),
    "typiclust": RegistryEntry("icl.selection.clusters:TypiClust", "The densest point of each cluster"),
    "ideal": RegistryEntry("icl.selection.ideal:Ideal", "Whose influence spreads furthest among neighbours"),
    "adaicl": RegistryEntry(
        "icl.selection.votek:AdaIcl", "Covers the half of the pool that a model is unsure of"
    ),
    "promptal": RegistryEntry(
        "icl.selection.promptal:PromptAL", "From each cluster, uncertain and far from labels"
    ),
    "entropy": RegistryEntry(
        "icl.selection.uncertainty:Entropy", "Where a model's probabilities are most even"
    ),
    "bald": RegistryEntry("icl.selection.uncertainty:Bald", "Where a model's dropout passes disagree"),
    "coreset": RegistryEntry(
        "icl.selection.features:CoreSet", "Farthest from all labels in a model's features"
    ),
    "bert-km": RegistryEntry(
        "icl.selection.features:BertKMeans", "The cluster centres of a model's features"
    ),
    "badge": RegistryEntry("icl.selection.features:Badge", "Large and varied gradients"),
    "cal": RegistryEntry("icl.selection.features:Contrastive", "Near labels, yet predicted differently"),
    "patron": RegistryEntry("icl.selection.promptal:Patron", "Uncertain neighbourhoods, kept apart"),
}


def load_selector(method: str | Selector, /, **settings: Any) -> Selector:
    # Every method with a model has the setting `sample`, unless its own constructor takes that name.
    sample = settings.pop("sample", None) if "sample" not in constructor_defaults(method) else None
    selector: Selector = build(method, METHODS, "method", Selector, settings)
    if sample is None:
        return selector
    if not selector.can_use_model:
        raise IclError(f"Method {name_of(method)} uses no model, so it has no `sample` for one to read.")
    if not is_integer(sample) or sample < 1:
        raise IclError(f"Method {name_of(method)}: sample must be a whole number above 0. Got {sample!r}.")
    return with_sample(selector, int(sample))


def with_sample(selector: Selector, rows: int) -> Selector:
    """A copy whose model reads at most this many rows in a round."""
    selector = copy.copy(selector)
    selector.most_rows_read = rows
    return selector


def constructor_defaults(method: str | Selector) -> dict[str, object]:
    """The settings that a method's name can be given, with their defaults. An object takes none."""
    if not isinstance(method, str):
        return {}
    parameters = inspect.signature(find_class(method, METHODS, "method")).parameters
    return {name: parameter.default for name, parameter in parameters.items()}
