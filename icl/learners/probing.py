"""Asks a language model about labelled texts and some of the pool's, to learn how to use its answers."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from icl.core.errors import IclError
from icl.core.records import Example, Prediction
from icl.core.spending import Usage
from icl.learners.labelled_set import hash_order
from icl.learners.predictor import LeftOut, PredictorWrapper

#: Added to every probability. A server gives 0 to a class that it does not list, which no weight could raise.
MIN_PROBABILITY = 1e-4


class ProbingWrapper(PredictorWrapper):
    """`inner` is the language model. It is not probed until the first query needs that."""

    #: It is asked about this many labelled texts at most.
    max_probed_labels: ClassVar[int]

    def pool_probes(self, label_count: int) -> Sequence[Example]:
        """The pool's texts that it is asked about too."""
        raise NotImplementedError

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage | None:
        return self.inner.measure_usage([*queries, *self.probes], [*predictions, *self.probe_replies])

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        return self.inner.forecast_usage(
            [*queries, *self.probes], [*left_out, *self.find_demonstrations(self.probes)]
        )

    def forecast_max_usage(self, queries: Sequence[Example], label_count: int) -> Usage:
        longest = sorted(
            (demo.example for demo in self.demonstrations), key=lambda one: -len(one.text.encode())
        )
        probes = [*longest[: min(label_count, self.max_probed_labels)], *self.pool_probes(label_count)]
        return self.inner.forecast_max_usage([*queries, *probes], label_count)

    def ask(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        replies = self.inner.answer(queries, left_out) if queries else []
        if len(replies) != len(queries):
            raise IclError(f"The llm gave {len(replies)} predictions for {len(queries)} queries.")
        return replies

    @cached_property
    def probed_positions(self) -> list[int]:
        positions: list[int] = hash_order(self.demonstrations)[: self.max_probed_labels].tolist()
        return positions

    @cached_property
    def probes(self) -> list[Example]:
        """The labelled texts at the `probed_positions`, and then unlabelled ones."""
        labelled = [self.demonstrations[position].example for position in self.probed_positions]
        from_pool = self.pool_probes(len(self.demonstrations))
        copies = self.find_demonstrations(from_pool)
        return labelled + [text for text, copy in zip(from_pool, copies, strict=True) if copy is None]

    @cached_property
    def probe_replies(self) -> list[Prediction]:
        """No labelled text is its own demonstration."""
        return self.ask(self.probes, self.find_demonstrations(self.probes))
