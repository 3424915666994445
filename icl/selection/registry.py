"""Methods by name."""

from typing import Any

from icl.core.errors import IclError
from icl.core.names import Entry, construct, find_class
from icl.selection.loop import Selector

METHODS = {
    "auto": Entry("icl.selection.votek:FastVoteK", "The default, which is fast-votek"),
    "random": Entry("icl.selection.baselines:Random", "The control"),
    "fast-votek": Entry("icl.selection.votek:FastVoteK", "Most votes from neighbours with no label nearby"),
    "votek": Entry("icl.selection.votek:VoteK", "fast-votek, then across a model's range of confidence"),
    "mfl": Entry("icl.selection.coverage:FacilityLocation", "Brings every point close to a label"),
    "diversity": Entry("icl.selection.coverage:Diversity", "Least like the picks so far"),
    "least-confidence": Entry("icl.selection.baselines:LeastConfidence", "Where a model is least sure"),
}


def load_selector(method: str, /, **settings: Any) -> Selector:
    cls = find_class(method, METHODS, "method")
    if not issubclass(cls, Selector):
        raise IclError(f"{method} is not a subclass of icl.Selector.")
    selector: Selector = construct(f"Method {method}", cls, **settings)
    return selector
