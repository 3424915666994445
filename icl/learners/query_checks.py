"""Watches a predictor's queries, and says when many are unusual, or too long for the embedder."""

from collections import deque
from collections.abc import Sequence

from scipy.special import bdtrc

from icl.core.errors import notify
from icl.core.records import Example, Prediction
from icl.embedding.embedder import Embedder
from icl.embedding.suitability import notify_if_cut
from icl.learners.novelty import UNUSUAL_SHARE

#: It warns if this share of the latest queries is unusual, and chance explains that less often than so.
WARNING_SHARE, WARNING_LEVEL = 0.25, 1e-4
#: It takes at least the first number of queries, and the latest so many count.
MIN_QUERIES, LATEST_QUERIES = 10, 200


class QueryMonitor:
    """It gives each notice once."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._latest: deque[tuple[str, bool]] = deque(maxlen=LATEST_QUERIES)
        self._watches_length = self._watches_drift = True

    def __call__(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> None:
        if self._watches_length and notify_if_cut(self._embedder, queries, "queries"):
            self._watches_length = False
        if self._watches_drift:
            pairs = list(zip(queries, predictions, strict=True))[:: len(queries) // LATEST_QUERIES + 1]
            self._latest.extend(
                {query.key: one.unusual for query, one in pairs if one.unusual is not None}.items()
            )
            self._check_drift()

    def _check_drift(self) -> None:
        # A query that is asked again and again counts once.
        flags = dict(self._latest.copy()).values()
        count, unusual = len(flags), sum(flags)
        if count < MIN_QUERIES or unusual < WARNING_SHARE * count:
            return
        if bdtrc(unusual - 1, count, UNUSUAL_SHARE) < WARNING_LEVEL:
            self._watches_drift = False
            notify(
                f"{unusual / count:.0%} of {count} recent queries are unlike the pool, or the part of it "
                f"that the hold-out covers. {UNUSUAL_SHARE:.0%} is usual. Estimates may not hold for them, "
                "and a promised precision abstains on them. Add such texts with `icl extend` if the pool "
                "lacks them, and label some, with a new hold-out."
            )
