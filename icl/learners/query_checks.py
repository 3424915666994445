"""Watches a predictor's queries, and says when they are unlike the pool or too long for the embedder."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import bdtrc

from icl.core.errors import notify
from icl.core.records import Example
from icl.embedding.pool import TextPool
from icl.embedding.sample import KnownTexts
from icl.embedding.suitability import notify_if_cut

#: A text is unusual if it is farther from the pool than all but this share of the pool's own texts are.
USUAL_SHARE = 0.05
#: The latest queries are unlike the pool if this share is unusual, and chance explains that less often than
#: so.
WARNING_SHARE, WARNING_LEVEL = 0.25, 1e-4
#: They are checked in groups of at least the first number, and the latest so many count.
MIN_QUERIES, LATEST_QUERIES = 10, 200
MIN_POOL_ROWS = 40


class QueryMonitor:
    """It gives each notice once."""

    def __init__(self, pool: TextPool, sample: KnownTexts | None) -> None:
        self._pool, self._sample = pool, sample
        self._waiting: dict[str, Example] = {}
        self._latest: deque[tuple[str, bool]] = deque(maxlen=LATEST_QUERIES)
        self._watches_length, self._watches_drift = True, len(sample or ()) >= MIN_POOL_ROWS

    def __call__(self, queries: Sequence[Example]) -> None:
        if self._watches_length and notify_if_cut(self._pool.embedder, queries, "queries"):
            self._watches_length = False
        if self._watches_drift:
            self._waiting |= {query.key: query for query in queries[:: len(queries) // LATEST_QUERIES + 1]}
            if len(self._waiting) >= MIN_QUERIES:
                waiting, self._waiting = self._waiting, {}
                self._check(list(waiting.values()))

    def _check(self, queries: Sequence[Example]) -> None:
        sample = self._sample
        assert sample
        cosines = sample.nearest_cosines(self._pool.space.embed(queries), sample.rows_of(queries))
        self._latest.extend(
            zip((query.key for query in queries), (cosines < self._usual_cosine).tolist(), strict=True)
        )
        # A query that is asked again and again counts once.
        unusual = list(dict(self._latest.copy()).values())
        share = float(np.mean(unusual))
        if share >= WARNING_SHARE and bdtrc(sum(unusual) - 1, len(unusual), USUAL_SHARE) < WARNING_LEVEL:
            self._watches_drift = False
            notify(
                f"{share:.0%} of {len(unusual)} recent queries are unlike the pool, "
                f"where {USUAL_SHARE:.0%} is usual. "
                "Estimates of accuracy and precision may not hold for them. "
                "Add such texts with `icl extend`, and label some, with a new hold-out."
            )

    @cached_property
    def _usual_cosine(self) -> float:
        sample = self._sample
        assert sample
        return float(np.quantile(sample.nearest_cosines(sample.vectors, np.arange(len(sample))), USUAL_SHARE))
