"""`icl.Classifier`: a scikit-learn estimator for texts."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from icl.core.errors import IclError, notify, suggest
from icl.core.numerics import is_integer
from icl.core.records import Demonstration, Example, Prediction, normalize_name
from icl.core.spending import CostTracker
from icl.data.rows import is_missing
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import DEFAULT_EMBEDDER, EncoderSpec
from icl.embedding.pool import TextPool
from icl.embedding.suitability import notify_if_unsuited
from icl.learners.embedding_predictor import EmbeddingPredictor
from icl.learners.hybrid.names import undescribed_names
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import HYBRID, ModelSource
from icl.learners.validated import ValidatedPredictor, fit_predictor
from icl.retrieval.registry import LABEL_RETRIEVER
from icl.tasks.task import Task

#: scikit-learn's semi-supervised estimators mark an unlabelled row with -1, and NumPy spells NaN out.
_AMBIGUOUS_LABELS = {"-1", "-1.0", "nan"}
#: Here -1 is plainly a class.
_SIGNS = [{"-1", "1"}, {"-1.0", "1.0"}]


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier of texts, which also learns from unlabelled ones and the classes' names.

    It gives the answers of a bank that has the same texts as its pool, and the same labels.

    Args:
        embedder: What turns texts into vectors, as for `Bank.create`.
        classes: All classes, also those that have no label yet. By default they are those among the labels.
        descriptions: A sentence about each class, or about some, by class.
        model: A model's spec, such as "knn" or "finetune:", a dict of `model` and its settings, or an
            `icl.Learner`.
        random_state: The seed of a model that trains or draws. None is 0. "hybrid" draws nothing.

    Attributes:
        classes_: The classes, sorted, which is the order of the columns of `predict_proba`.
        predictor_: The fitted `icl.Predictor`. Its `save` writes a model for `icl predict` and `icl serve`.

    Examples:
        >>> texts = ["Where is my parcel?", "I was charged twice", "My order is late", "Refund my card"]
        >>> classifier = icl.Classifier(embedder="sentence-transformers/all-MiniLM-L6-v2")
        >>> classifier.fit(texts, ["delivery", "billing", None, None]).predict(["Has it been sent?"]).tolist()
        ['delivery']
    """

    def __init__(
        self,
        embedder: EncoderSpec = DEFAULT_EMBEDDER,
        *,
        classes: Sequence[Any] | None = None,
        descriptions: Mapping[Any, str] | None = None,
        model: ModelSource | Mapping[str, Any] = HYBRID,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.embedder = embedder
        self.classes = classes
        self.descriptions = descriptions
        self.model = model
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learns from the texts.

        Args:
            X: The texts: a list, an array, a Series or a table. Each column of a table is an input.
            y: The class of each, or None (or NaN) for an unlabelled text. With `classes`, all may be None.

        Returns:
            The classifier.

        Raises:
            ValueError: If a label is not among the `classes`, or there are fewer than two classes.

        Examples:
            >>> embedder = "sentence-transformers/all-MiniLM-L6-v2"
            >>> classifier = icl.Classifier(embedder, classes=["sport", "food"])
            >>> classifier.fit(["A late goal", "Fresh bread"], [None, None]).classes_.tolist()
            ['food', 'sport']
        """
        rows = _rows(X)
        if y is None:
            raise IclError("Classifier requires y to be passed, but the target y is None.")
        labels = column_or_1d(y if hasattr(y, "shape") else np.array(y, object), warn=True).tolist()
        check_consistent_length(rows, labels)
        labels = [None if self._is_unlabelled(label) else label for label in labels]
        classes, inputs = self._classes(labels), _input_names(X, rows.shape[1])
        task = Task(
            name="classifier",
            inputs=inputs,
            output="class" if "label" in map(normalize_name, inputs) else "label",
            shorten=inputs[-1],
            classes=classes,
            descriptions=self.descriptions or {},
        )
        name_of = dict(zip(classes, task.classes, strict=True))
        examples = [Example(str(number), one.fields) for number, one in enumerate(_examples(task, rows), 1)]
        if not (texts := [example for example in examples if example.text.strip()]):
            raise IclError("There is no text to learn from.")
        demonstrations = [
            Demonstration(example, name_of[label])
            for example, label in zip(examples, labels, strict=True)
            if example.text.strip() and label is not None
        ]
        distinct = {(demo.example.key, demo.output) for demo in demonstrations}
        if len(distinct) > len({text for text, _ in distinct}):
            notify("Some texts have copies with different labels. The first label of each counts.")
        embedder = Embedder(self.embedder).with_usual_prompt()
        notify_if_unsuited(embedder, texts, undescribed_names(task))
        pool = TextPool(texts, embedder)
        settings = dict(self.model) if isinstance(self.model, Mapping) else {"model": self.model}
        labelled = LabelledSet(task, pool, demonstrations, self._seed(), default_retrieval=LABEL_RETRIEVER)
        self.predictor_ = _without_texts(fit_predictor(settings.pop("model", None), settings, labelled))
        self._columns = _columns(X)
        self.classes_ = np.unique(np.array(classes))
        self._names = [name_of[label] for label in self.classes_.tolist()]
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predicts a class for each text.

        Args:
            X: The texts, in the form that `fit` got.

        Returns:
            An array of classes.

        Raises:
            ValueError: If a text is empty, or the model gives no class for it.

        Examples:
            >>> embedder = "sentence-transformers/all-MiniLM-L6-v2"
            >>> classifier = icl.Classifier(embedder, classes=["sport", "food"])
            >>> classifier.fit(["A late goal", "Fresh bread"], ["sport", None]).predict(["Soup"]).tolist()
            ['food']
        """
        predictions = self._predictions(X)
        column = {name: number for number, name in enumerate(self._names)}
        return self.classes_[[column[str(one.output)] for one in predictions]]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Gives the probability of each class.

        Args:
            X: The texts, in the form that `fit` got.

        Returns:
            An array with a row for each text, and a column for each of `classes_`.

        Raises:
            ValueError: If a text is empty, or the model gives no probabilities for it.

        Examples:
            >>> embedder = "sentence-transformers/all-MiniLM-L6-v2"
            >>> classifier = icl.Classifier(embedder, classes=["sport", "food"])
            >>> classifier.fit(["A late goal", "Fresh bread"], ["sport", None]).predict_proba(["Soup"]).shape
            (1, 2)
        """
        given = [one.probabilities or {} for one in self._predictions(X)]
        if not all(given):
            raise IclError("This model gives no probabilities for some texts. Use predict.")
        return np.array([[row.get(name, 0.0) for name in self._names] for row in given]).reshape(
            -1, len(self._names)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _is_unlabelled(self, label: Any) -> bool:
        if str(label) in _AMBIGUOUS_LABELS and self.classes is not None:
            return label not in list(self.classes)
        return bool(is_missing(label) or label == "")

    def _classes(self, labels: Sequence[Any]) -> list[Any]:
        """In the user's order, or else sorted."""
        given = [label for label in labels if label is not None]
        if given:
            check_classification_targets(np.array(given))
        if isinstance(self.classes, str):
            raise IclError("Pass the classes as a list.")
        if len({isinstance(label, str) for label in given}) > 1:
            raise IclError("The labels mix texts and numbers. Mark an unlabelled text with None.")
        spellings = set(map(str, given))
        ambiguous = spellings & _AMBIGUOUS_LABELS if spellings not in _SIGNS else set()
        if ambiguous and self.classes is None:
            raise IclError(
                f"The label {min(ambiguous)} may be a class, or mark an unlabelled text. "
                "List the `classes`, or mark such a text with None."
            )
        listed = sorted(set(given)) if self.classes is None else np.array(self.classes, object).tolist()
        classes = [label for label in listed if not is_missing(label)]
        if unknown := [label for label in dict.fromkeys(given) if label not in classes]:
            advice = suggest(str(unknown[0]), list(map(str, classes)))
            raise IclError(f"The label {unknown[0]!r} is not among the classes. {advice}")
        if len(classes) < 2:
            raise IclError(
                f"The labels have {len(classes)} class, and at least two are needed. Give `classes`."
            )
        return classes

    def _seed(self) -> int:
        seed: Any = self.random_state or 0
        return int(seed if is_integer(seed) else check_random_state(seed).randint(2**31))

    def _predictions(self, X: Any) -> Sequence[Prediction]:
        check_is_fitted(self)
        task, rows = self.predictor_.task, _rows(X)
        if rows.shape[1] != len(task.inputs):
            raise IclError(f"It was fitted to {len(task.inputs)} columns, and X has {rows.shape[1]}.")
        if self._columns and _columns(X) not in (None, self._columns):
            raise IclError(f"It was fitted to the columns {self._columns}, and X has {_columns(X)}.")
        predictions = self.predictor_.predict(_examples(task, rows))
        for row, prediction in enumerate(predictions):
            if prediction.output is None:
                raise IclError(
                    f"Row {row} of X gets no class ({prediction.status}). It may be empty. "
                    "`predictor_.predict` marks such rows and answers the others."
                )
        return predictions


def _without_texts(predictor: ValidatedPredictor) -> ValidatedPredictor:
    """So that a pickle does not hold them, and queries are not cached. Other models need their texts."""
    if not isinstance(predictor.inner, EmbeddingPredictor):
        return predictor
    pool = TextPool((), predictor.space.embedder.for_serving({}, read_cache=True))
    pool.mean = predictor.space.mean
    labelled = LabelledSet(predictor.task, pool, ())
    inner = EmbeddingPredictor(labelled, predictor.inner.model)
    return ValidatedPredictor(inner, labelled, predictor.provenance, predictor.validation, CostTracker())


def _rows(X: Any) -> NDArray[np.object_]:
    """A row for each example, and a column for each input."""
    if isinstance(X, str | bytes | Mapping) or hasattr(X, "toarray"):
        raise IclError(
            f"X must be a list of texts, and not sparse or a single text. Got a {type(X).__name__}."
        )
    rows = np.array(X if hasattr(X, "__array__") else list(X), object)
    if rows.ndim not in (1, 2) or not all(isinstance(cell, str) or is_missing(cell) for cell in rows.flat):
        raise IclError("X must hold texts. To use vectors of your own, give them as the embedder.")
    return rows if rows.ndim == 2 else rows[:, None]


def _columns(X: Any) -> list[str] | None:
    return list(map(str, X.columns)) if hasattr(X, "columns") else None


def _input_names(X: Any, count: int) -> list[str]:
    if count == 1:
        return ["text"]
    return _columns(X) or [f"text {n + 1}" for n in range(count)]


def _examples(task: Task, rows: NDArray[np.object_]) -> list[Example]:
    return [task.example(dict(zip(task.inputs, row, strict=True))) for row in rows]
