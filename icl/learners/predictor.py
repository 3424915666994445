"""The interface of a predictor: a learner that has been fitted to labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError
from icl.core.notebook import RecordList
from icl.core.records import Demonstration, Example, Prediction
from icl.core.spending import Usage
from icl.embedding.geometry import Vectors
from icl.embedding.space import EmbeddingSpace
from icl.learners.labelled_set import Labelled, as_labelled_set
from icl.tasks.reading import Queries, as_examples

Probabilities = NDArray[np.float64]
#: For each query, the position of a demonstration that it must not use, or None.
LeftOut = Sequence[int | None]
#: A model that learns from all demonstrations lists the nearest few in a prediction.
LISTED_NEIGHBOURS = 5


@dataclass(frozen=True)
class ModelOutputs:
    """What active learning reads from a model, with a row for each input. Unknown probabilities are NaN."""

    probabilities: Probabilities
    features: Vectors | None = None
    first_token: Vectors | None = None


class Predictor(ABC):
    """Answers queries from a set of labels. A learner's `fit` gives one. To make your own, define `answer`.

    Args:
        labelled: What `fit` was given.

    Attributes:
        task: The `icl.Task`.
        demonstrations: The labelled examples. Of copies of a text, only the first is kept.

    Examples:
        >>> predictor = icl.Bank.open("tickets").predictor("knn")
        >>> predictor.predict(["Where is my parcel?"])
        [Prediction(output='delivery', status='ok', probability=...)]
    """

    #: Whether its predictions have a `prompt`.
    gives_prompts: bool = False
    #: Is shown the queries of each call. A bank sets it.
    query_monitor: Callable[[Sequence[Example]], None] | None = None

    def __init__(self, labelled: Labelled) -> None:
        labelled = as_labelled_set(labelled)
        self.task = labelled.task
        self._labelled_set = labelled
        first_by_text: dict[str, Demonstration] = {}
        for demo in labelled.demonstrations:
            first_by_text.setdefault(demo.example.key, demo)
        self.demonstrations = list(first_by_text.values())
        self._positions = {key: position for position, key in enumerate(first_by_text)}

    @cached_property
    def space(self) -> EmbeddingSpace:
        """The space that queries are embedded in. It is made on first use, since that embeds the pool."""
        return self._labelled_set.space

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.task.name!r}, fitted to {len(self.demonstrations)} labels>"

    def predict(self, queries: Queries, *, leave_out_same: bool = False) -> RecordList[Prediction]:
        """Predicts an output for each query.

        Args:
            queries: A list of texts or of dicts, or a DataFrame or `datasets.Dataset` with the task's inputs.
            leave_out_same: Whether to answer a query without the label of any demonstration with its text.

        Returns:
            A list with one `icl.Prediction` for each query, in order. That of an empty query is "invalid".
            The list's `to_frame()` gives it as a DataFrame.

        Raises:
            IclError: If a query lacks one of the task's inputs, or if the model cannot be reached.

        Examples:
            >>> import pandas
            >>> queries = pandas.DataFrame({"text": ["I was charged twice", None]})
            >>> predictions = icl.Bank.open("tickets").predictor().predict(queries)
            >>> [(prediction.output, prediction.status) for prediction in predictions]
            [('billing', 'ok'), (None, 'invalid')]
        """
        examples = as_examples(self.task, queries)
        asked = [query for query in examples if query.text.strip()]
        left_out = self.find_demonstrations(asked) if leave_out_same else [None] * len(asked)
        answers = self.answer(asked, left_out) if asked else []
        if len(answers) != len(asked):
            raise IclError(f"The learner gave {len(answers)} predictions for {len(asked)} queries.")
        if self.task.output_type.has_items:
            self._check_outputs(answers)
        if self.query_monitor and asked:
            self.query_monitor(asked)
        remaining = iter(answers)
        return RecordList(
            next(remaining) if query.text.strip() else Prediction(None, "invalid") for query in examples
        )

    @abstractmethod
    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        """Predicts for queries that `predict` has checked. This is what a subclass defines.

        Args:
            queries: The examples, none of them empty.
            left_out: For each query, the position in `demonstrations` of one that it must not use, or None.
                A study leaves out the demonstration with the test row's own text.

        Returns:
            One `icl.Prediction` for each query.

        Examples:
            >>> class Newest(icl.Predictor):
            ...     def answer(self, queries, left_out):
            ...         last = len(self.demonstrations) - 1
            ...         used = [last - 1 if position == last else last for position in left_out]
            ...         return [icl.Prediction(self.demonstrations[position].output) for position in used]
            >>> bank = icl.Bank.open("tickets")
            >>> Newest(bank).predict(["Hello"])[0].output == bank.demonstrations[-1].output
            True
        """

    # The rest is not public. It serves selection methods and studies.

    def find_demonstrations(self, queries: Sequence[Example]) -> LeftOut:
        """For each query, the position of the demonstration with the same text, or None."""
        return [self._positions.get(query.key) for query in queries]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        """The probabilities as a matrix, with a column for each class, or for each of a query's choices."""
        return ModelOutputs(self._probability_matrix(queries, self.predict(queries, leave_out_same=True)))

    def reliability(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Probabilities:
        """Scores that are higher where the output is likelier to be right. All must have a probability."""
        return np.array([prediction.probability for prediction in predictions], np.float64)

    def dropout_outputs(
        self, queries: Sequence[Example], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        """The outputs of each pass with dropout on. Only a learner that gives "dropout passes" has them."""
        raise NotImplementedError

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage | None:
        """The requests and tokens that these predictions take with nothing cached. None without an LLM.

        That includes those that fitting takes, which are all that is left without any predictions.
        """
        return None

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        """What answering these queries would take, by each request's key. Cached replies are left out."""
        return {}

    def forecast_max_usage(self, queries: Sequence[Example], label_count: int) -> Usage:
        """The most that these rows could take, whichever `label_count` of the demonstrations are kept."""
        return Usage()

    def _check_outputs(self, answers: Sequence[Prediction]) -> None:
        """A user's own learner may give one tag and not a list, which would be scored letter by letter."""
        for output in (answer.output for answer in answers if answer.output is not None):
            try:
                self.task.output_type.check_stored(output)
            except IclError:
                raise IclError(
                    f"The learner gave {output!r:.60}, which is no output of {self.task.name}."
                ) from None

    def _probability_matrix(
        self, queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Probabilities:
        candidates = [list(dict.fromkeys(self.task.output_type.candidates(query))) for query in queries]
        matrix = np.zeros((len(queries), max(map(len, candidates))))
        for row, outputs, prediction in zip(matrix, candidates, predictions, strict=True):
            known = prediction.probabilities
            row[: len(outputs)] = [known.get(output, 0) for output in outputs] if known else np.nan
        return matrix


def predict_argmax(outputs: Iterable[str], weights: NDArray[np.float64]) -> Prediction:
    """Predicts the output with the largest weight. The weights, none negative, become its probabilities."""
    if not weights.any():
        return Prediction(None, "invalid")
    probabilities = weights / weights.sum()
    best = int(probabilities.argmax())
    names = list(outputs)
    by_output = dict.fromkeys(names, 0.0)
    # A question may list one choice twice.
    for name, probability in zip(names, probabilities.tolist(), strict=True):
        by_output[name] += probability
    return Prediction(names[best], probabilities=by_output, confidence=float(np.log(probabilities[best])))
