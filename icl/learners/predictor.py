"""The interface of a predictor: a learner that has been fitted to labels."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from icl.core.errors import IclError
from icl.core.notebook import RecordList
from icl.core.records import Example, Prediction
from icl.core.serialization import Arrays, schema_of
from icl.core.spending import Usage
from icl.embedding.encoders import EncoderSpec
from icl.embedding.geometry import Vectors
from icl.embedding.space import EmbeddingSpace
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.registry import SAVED_KINDS
from icl.tasks.reading import Queries, as_examples

Probabilities = NDArray[np.float64]
#: For each query, the position of a demonstration that it must not use, or None.
LeftOut = Sequence[int | None]


@dataclass(frozen=True)
class ModelOutputs:
    """What active learning reads from a model, with a row for each input. Unknown probabilities are NaN."""

    probabilities: Probabilities
    features: Vectors | None = None
    first_token: Vectors | None = None


@dataclass(frozen=True)
class Restoring:
    """What a saved predictor is rebuilt with."""

    #: The task and the embedder. It has demonstrations only if they were saved, and its pool has no texts.
    labelled: LabelledSet
    #: The saved model's folder.
    folder: Path
    #: What the user gave for a language model: the `model` itself, and its settings.
    settings: Mapping[str, Any] = field(default_factory=dict)


class PredictorState(ABC):
    """What a predictor has learnt, as a dataclass of arrays and plain values. See `SAVED_KINDS`."""

    needs_embedder: ClassVar[bool] = True

    @property
    def language_model(self) -> str | None:
        """What it prompts, if anything."""
        return None

    @abstractmethod
    def restore(self, context: Restoring) -> "Predictor": ...

    @property
    def kind(self) -> str:
        target = f"{type(self).__module__}:{type(self).__qualname__}"
        return next(kind for kind in SAVED_KINDS if SAVED_KINDS[kind] == target)


def _dump_state(state: PredictorState, info: SerializationInfo[Arrays]) -> dict[str, Any]:
    return {state.kind: schema_of(type(state)).dump_python(state, mode="json", context=info.context)}


def _load_state(stored: dict[str, Any], info: ValidationInfo[Arrays]) -> Any:
    ((kind, fields),) = dict(stored).items()
    return schema_of(pkgutil.resolve_name(SAVED_KINDS[kind])).validate_python(fields, context=info.context)


#: A field that holds a state of any kind.
AnyState = Annotated[PredictorState, PlainValidator(_load_state), PlainSerializer(_dump_state)]


class Predictor(ABC):
    """Answers queries from a set of labels. A learner's `fit` gives one. To make your own, define `answer`.

    Args:
        labelled: What `fit` was given.

    Attributes:
        task: The `icl.Task`.
        demonstrations: The labelled examples. Of copies of a text, only the first is kept. A saved model has
            none, unless it prompts.

    Examples:
        >>> predictor = icl.Bank.open("tickets").predictor("knn")
        >>> predictor.predict(["Where is my parcel?"])
        [Prediction(output='delivery', status='ok', probability=...)]
    """

    #: Whether its predictions have a `prompt`.
    gives_prompts: bool = False
    #: The names of the models whose labels it has learnt from.
    teachers: Sequence[str] = ()

    def __init__(self, labelled: Labelled) -> None:
        labelled = as_labelled_set(labelled)
        self.task = labelled.task
        self.labelled = labelled
        self.demonstrations = list(labelled.demonstrations)
        self._positions = {demo.example.key: position for position, demo in enumerate(self.demonstrations)}

    @cached_property
    def space(self) -> EmbeddingSpace:
        """The space that queries are embedded in. It is made on first use, since that embeds the pool."""
        return self.labelled.space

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

    def save(self, path: str | Path, *, with_demonstrations: bool = False) -> None:
        """Writes the model to a folder that needs no bank. This is `icl export --format model`.

        The folder has a model card, and the encoder in ONNX form, so it runs without PyTorch. It holds no
        text and no annotator's name.

        Args:
            path: The folder. It must be new or empty, or be a saved model, whose own files are replaced.
            with_demonstrations: Whether a model that prompts may be saved, with the labelled texts that its
                prompts show. Other models are saved without them either way.

        Raises:
            IclError: If the model prompts and `with_demonstrations` is off, if it is your own class, or if
                the folder cannot be written.

        Examples:
            >>> icl.Bank.open("tickets").predictor().save("model")
        """
        from icl.learners.saving import save_model

        save_model(self, path, with_demonstrations=with_demonstrations)

    @staticmethod
    def load(
        path: str | Path,
        *,
        precision: float | None = None,
        recall: Mapping[str, float] | None = None,
        confidence: float | None = None,
        max_cost: float | None = None,
        embedder: EncoderSpec | None = None,
        **settings: Any,
    ) -> "Predictor":
        """Opens a saved model. It runs no code from the folder.

        Args:
            path: The folder that `save` wrote.
            precision: As for `Bank.predictor`. It is shown on the hold-out that the model was saved with. By
                default it is the one that the saved predictor had.
            recall: As for `Bank.predictor`, in the same way. Either replaces a promise of the other kind.
            confidence: How sure that precision or recall must be. By default 0.9.
            max_cost: The most dollars that it may spend on a server, over all of its calls.
            embedder: The model's own embedder, if that is a Python class or object, or your own vectors.
            **settings: For a model that prompts: how to reach the language model, such as its `base_url`,
                which is never saved. `model` gives the language model itself, if that was your own.

        Returns:
            An `icl.Predictor` that answers as the saved one did. Unless it prompts, it lists no
            `demonstration_ids`.

        Raises:
            IclError: If the folder is not a saved model, is damaged, or has a newer format.

        Examples:
            >>> icl.Bank.open("tickets").predictor().save("model")
            >>> icl.Predictor.load("model").predict(["I cannot log in"])[0].output
            'login'
        """
        from icl.learners.saving import load_model_folder

        return load_model_folder(
            path,
            precision=precision,
            recall=recall,
            confidence=confidence,
            max_cost=max_cost,
            embedder=embedder,
            **settings,
        )

    # The rest is not public. It serves saving, selection methods and studies.

    def serialize(self, folder: Path) -> PredictorState:
        """What it has learnt. Files that it needs besides, such as a network's, it writes to the `folder`."""
        raise IclError(f"{type(self).__name__} cannot be saved, since a saved model runs no code of yours.")

    def find_demonstrations(self, queries: Sequence[Example]) -> LeftOut:
        """For each query, the position of the demonstration with the same text, or None."""
        return [self._positions.get(query.key) for query in queries]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        """The probabilities as a matrix, with a column for each class, or for each of a query's choices."""
        return ModelOutputs(self._probability_matrix(queries, self.predict(queries, leave_out_same=True)))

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


class PredictorWrapper(Predictor):
    """A predictor that changes the answers of an `inner` one, which was fitted to the same labels."""

    def __init__(self, inner: Predictor, labelled: LabelledSet) -> None:
        super().__init__(labelled)
        self.inner = inner
        self.gives_prompts, self.teachers = inner.gives_prompts, inner.teachers

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage | None:
        return self.inner.measure_usage(queries, predictions)

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        return self.inner.forecast_usage(queries, left_out)

    def forecast_max_usage(self, queries: Sequence[Example], label_count: int) -> Usage:
        return self.inner.forecast_max_usage(queries, label_count)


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
