"""The interface of a retriever, which ranks the demonstrations for each query."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from icl.core.errors import IclError
from icl.core.numerics import is_integer
from icl.core.records import Demonstration, Example
from icl.embedding.geometry import Vectors


@dataclass(frozen=True)
class Candidates:
    """What a retriever chooses from. `Retriever` describes the fields."""

    demonstrations: Sequence[Demonstration]
    embed: Callable[[Sequence[Example]], Vectors]
    seed: int = 0
    fitting: Callable[[Sequence[int]], Sequence[int]] = list
    #: The task, the language model that is prompted, if any, and the `LearnedSimilarity`. Their types are
    #: of layers that this one cannot import.
    task: Any = None
    engine: Any = None
    similarity: Any = None
    #: Whether the ranking for a labelled text must owe nothing to that text's label.
    leave_out: bool = False


class Retriever(ABC):
    """Ranks the demonstrations for each query. Subclass it, and define `rank`.

    A prompt takes demonstrations in that order until it is full, and puts the first next to the query. The
    constructor's arguments are the retriever's settings.

    Both methods get the `candidates`, which have:

    - `demonstrations`: the labelled examples, each an `icl.Demonstration`.
    - `embed(examples)`: their vectors, centred and of unit length.
    - `seed`: for any random draw.
    - `fitting(positions)`: the start of those positions that fits into a prompt beside any usual query.

    Examples:
        >>> class Shortest(icl.Retriever):
        ...     def rank(self, candidates, queries):
        ...         lengths = [len(demo.example.text) for demo in candidates.demonstrations]
        ...         return [sorted(range(len(lengths)), key=lengths.__getitem__) for _ in queries]
        >>> bank = icl.Bank.open("tickets")
        >>> second, first = bank.nearest(["Hello"], k=2, retrieval=Shortest())[0]
        >>> len(first.example.text) <= len(second.example.text)
        True
    """

    def prepare(self, candidates: Candidates) -> None:  # noqa: B027
        """Builds whatever `rank` needs, such as an index. By default it does nothing.

        It is called once for each set of labels, on a fresh shallow copy of the retriever.

        Args:
            candidates: The demonstrations, as described for the class. There is at least one.

        Examples:
            >>> class ByDotProduct(icl.Retriever):
            ...     def prepare(self, candidates):
            ...         self.vectors = candidates.embed([demo.example for demo in candidates.demonstrations])
            ...
            ...     def rank(self, candidates, queries):
            ...         return (-candidates.embed(queries) @ self.vectors.T).argsort(axis=1)
            >>> bank = icl.Bank.open("tickets")
            >>> bank.nearest(["My parcel"], retrieval=ByDotProduct()) == bank.nearest(["My parcel"])
            True
        """

    @abstractmethod
    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        """Ranks the demonstrations for each query. A query's ranking must not depend on the other queries.

        Args:
            candidates: The demonstrations, as described for the class.
            queries: The examples to find demonstrations for.

        Returns:
            For each query, positions in `candidates.demonstrations`, the most wanted first. A ranking may
            leave some out, and may be a generator, which is read only as far as the prompt has room.

        Examples:
            >>> class Newest(icl.Retriever):
            ...     def rank(self, candidates, queries):
            ...         return [reversed(range(len(candidates.demonstrations))) for _ in queries]
            >>> bank = icl.Bank.open("tickets")
            >>> bank.nearest(["Hello"], k=1, retrieval=Newest())[0] == bank.demonstrations[-1:]
            True
        """

    # The rest is not public.

    #: Whether ranking runs a language model, which a dry run must not.
    runs_model: bool = False
    #: Whether it ranks by the candidates' `similarity`, which a saved model must then hold.
    uses_similarity: bool = False
    #: Identifies the weights of a model that it ranks with, for a study's keys.
    model_identity: str = ""

    def shared_block(self) -> Sequence[int]:
        """The positions that every ranking starts with, and that open every prompt in this order."""
        return ()

    def prompt_order(self, taken: Sequence[Demonstration]) -> list[Demonstration]:
        """Orders the other demonstrations of a prompt. They come as they were ranked."""
        return list(reversed(taken))


class PreparedRetriever:
    """A retriever that is bound to one set of demonstrations. It checks the rankings that it passes on."""

    def __init__(self, retriever: Retriever, candidates: Candidates) -> None:
        self._retriever = copy.copy(retriever)
        self._candidates = candidates
        if candidates.demonstrations:
            self._retriever.prepare(candidates)
        block = self._retriever.shared_block() if candidates.demonstrations else ()
        self._block_keys = {candidates.demonstrations[position].example.key for position in block}

    def prompt_order(self, taken: Sequence[Demonstration]) -> list[Demonstration]:
        """Orders the first demonstrations of a ranking as a prompt shows them."""
        block = [demo for demo in taken if demo.example.key in self._block_keys]
        return block + self._retriever.prompt_order(taken[len(block) :]) if taken else []

    def retrieve(
        self, queries: Sequence[Example], *, leave_out: bool = False
    ) -> Iterator[Iterator[Demonstration]]:
        """For each query, the demonstrations, the most wanted first."""
        if not (queries and self._candidates.demonstrations):
            yield from (iter(()) for _ in queries)
            return
        count, candidates = 0, replace(self._candidates, leave_out=leave_out)
        for count, ranking in enumerate(self._retriever.rank(candidates, queries), 1):
            if count > len(queries) or not isinstance(ranking, Iterable):
                raise self._error("must give one list of positions for each query")
            yield self._demonstrations(ranking)
        if count < len(queries):
            raise self._error(f"gave {count} rankings for {len(queries)} queries")

    def _demonstrations(self, ranking: Iterable[int]) -> Iterator[Demonstration]:
        demonstrations = self._candidates.demonstrations
        seen = set()
        for position in ranking:
            if not is_integer(position) or not 0 <= position < len(demonstrations) or position in seen:
                raise self._error(
                    f"must give different positions from 0 to {len(demonstrations) - 1}, "
                    f"and gave {position!r:.40}"
                )
            seen.add(position)
            yield demonstrations[position]

    def _error(self, problem: str) -> IclError:
        return IclError(f"The retriever {type(self._retriever).__name__} {problem}.")
