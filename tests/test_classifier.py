"""`icl.Classifier` in scikit-learn's hands."""

import pickle

import numpy as np
import pandas as pd
import pytest
from bank_helpers import CLASSES
from helpers import ONNX_MINILM, support_rows
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks
from sklearn.utils.validation import validate_data
from toy_parts import WordHash

import icl

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

TEXTS, LABELS = map(list, zip(*support_rows()[:120], strict=True))
QUERIES, GOLD = map(list, zip(*support_rows("test")[:40], strict=True))


class NumbersInTexts:
    def encode(self, texts):
        """Class names have no numbers, and so point nowhere."""
        vectors = np.zeros((len(texts), 33), "f4")
        for row, text in zip(vectors, texts, strict=True):
            numbers = [float(word[1:]) for word in text.split() if word.startswith("#")][:32]
            row[: len(numbers)] = numbers
        return np.hstack([np.sin(vectors), np.cos(vectors), vectors])


class OnNumbers(icl.Classifier):
    """scikit-learn's checks make tables of numbers. This checks one, and spells each row as a text."""

    def fit(self, X, y):
        return super().fit(self._spelt(X, reset=True), y)

    def predict(self, X):
        return super().predict(self._spelt(X, reset=False))

    def predict_proba(self, X):
        return super().predict_proba(self._spelt(X, reset=False))

    def _spelt(self, table, reset):
        return [
            " ".join(f"#{number:.5f}" for number in row) for row in validate_data(self, table, reset=reset)
        ]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.one_d_array = tags.input_tags.string = False
        return tags


#: It wants NaN refused as a label. Here, as in pandas, that marks an unlabelled text.
NOT_FOR_TEXT = {"check_supervised_y_no_nan"}


def checks_of(estimator):
    named = estimator_checks.estimator_checks_generator(estimator)
    return [pytest.param(*pair, id=getattr(pair[1], "func", pair[1]).__name__) for pair in named]


@pytest.mark.filterwarnings("ignore:Can't test estimator")
def test_check_estimator_passes():
    estimator_checks.check_estimator(icl.Classifier(WordHash()))


@pytest.mark.parametrize(
    ("estimator", "check"),
    [one for one in checks_of(OnNumbers(NumbersInTexts())) if one.id not in NOT_FOR_TEXT],
)
def test_scikit_learns_checks_pass_on_numbers_that_are_spelt_as_texts(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_it_learns_from_few_labels_and_its_pickle_holds_no_text():
    classifier = icl.Classifier(ONNX_MINILM, classes=CLASSES).fit(TEXTS, LABELS[:10] + [None] * 110)
    assert classifier.score(QUERIES, GOLD) > 0.55
    pickled = pickle.dumps(classifier)
    assert not [text for text in TEXTS if text.encode() in pickled]
    assert pickle.loads(pickled).predict_proba(QUERIES) == pytest.approx(classifier.predict_proba(QUERIES))


def test_pipelines_searches_and_cross_validation():
    classifier, folds = icl.Classifier(WordHash()), KFold(3)
    assert is_classifier(classifier)
    texts, labels = np.array(TEXTS), np.array(LABELS)
    by_hand = [
        np.mean(clone(classifier).fit(texts[train], labels[train]).predict(texts[test]) == labels[test])
        for train, test in folds.split(texts)
    ]
    assert cross_val_score(classifier, TEXTS, LABELS, cv=folds).tolist() == by_hand
    frame = pd.DataFrame({"body": TEXTS, "other": 1})
    pipeline = make_pipeline(FunctionTransformer(lambda table: table["body"]), classifier)
    search = GridSearchCV(
        pipeline, {"classifier__model": ["hybrid", {"model": "knn", "temperature": 9.0}]}, cv=folds
    )
    assert search.fit(frame, LABELS).best_score_ == pytest.approx(np.mean(by_hand))
    assert CalibratedClassifierCV(classifier, cv=2).fit(TEXTS, LABELS).predict_proba(QUERIES).shape == (40, 8)


@pytest.mark.parametrize("values", [(10, 2), (True, False), (1.0, 0.0), ("b", "a")])
@pytest.mark.parametrize("container", [list, pd.Series])
def test_labels_come_back_in_their_type_and_columns_follow_classes(values, container):
    texts = ["red apple", "red cherry", "blue sky", "blue sea", "red wine"]
    labels = [values[0], values[0], values[1], values[1], None]
    classifier = icl.Classifier(WordHash()).fit(container(texts), container(labels))
    assert classifier.classes_.tolist() == sorted(values)
    assert classifier.predict(texts[1:3]).tolist() == list(values)
    assert classifier.predict_proba(texts[1:3]).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.slow
def test_classes_and_descriptions_count_without_any_label(tmp_path):
    descriptions = {1: "a football match", 0: "a recipe for soup"}
    classifier = icl.Classifier(ONNX_MINILM, classes=[1, 0], descriptions=descriptions)
    classifier.fit(["He scored a goal", "Boil the onions"], [None, None])
    assert classifier.predict(["Add salt to the broth", "The striker was offside"]).tolist() == [0, 1]
    classifier.predictor_.save(tmp_path / "model")
    assert icl.Predictor.load(tmp_path / "model").predict(["Add salt to the broth"])[0].output == "0"


def test_each_column_of_a_table_is_an_input():
    frame = pd.DataFrame({"subject": TEXTS[:40], "body": TEXTS[40:80]})
    classifier = icl.Classifier(WordHash()).fit(frame, LABELS[:40])
    assert classifier.predict(frame).tolist() == LABELS[:40]
    for other in frame[["body", "subject"]], TEXTS:
        with pytest.raises(ValueError, match=r"fitted to .*columns"):
            classifier.predict(other)
    assert classifier.predict(frame.to_numpy()).tolist() == LABELS[:40]
    with pytest.raises(ValueError, match="fitted to the columns"):
        classifier.fit(frame[["body"]], LABELS[:40]).predict(frame[["subject"]])
    classifier.fit(frame.rename(columns={"subject": "Label"}), LABELS[:40])


def test_copies_of_a_labelled_text_count_once_and_minus_one_can_mark_an_unlabelled_one():
    texts, numbers = TEXTS + TEXTS[:6], [CLASSES.index(label) for label in LABELS[:12]]
    once, twice = (
        icl.Classifier(WordHash(), classes=range(8), model="knn").fit(texts, labels).predict_proba(QUERIES)
        for labels in (numbers + [None] * 114, numbers + [-1] * 108 + numbers[:6])
    )
    assert once.tolist() == twice.tolist()
    signed = icl.Classifier(WordHash(), classes=[-1, 0, 1]).fit(["bad", "so so", "good"], [-1, 0, 1])
    assert signed.predict(["bad"]).tolist() == [-1]


@pytest.mark.parametrize(
    ("settings", "texts", "labels", "message"),
    [
        ({}, "one text", ["a"], "list of texts"),
        ({}, [[0.1, 0.2], [0.3, 0.4]], ["a", "b"], "must hold texts"),
        ({}, ["x", "y"], ["a"], "inconsistent numbers"),
        ({}, ["x", "y"], ["a", None], "at least two"),
        ({}, ["x", "y", "z"], ["a", "b", -1], "mix texts and numbers"),
        ({}, ["x", "y", "z"], [0, 1, -1], "-1 may be a class"),
        ({}, ["x", "y", "z"], np.array(["a", "b", np.nan]), "nan may be a class"),
        ({}, ["", None], ["a", "b"], "no text"),
        ({"classes": ["spam", "ham"]}, ["x", "y"], ["spam", "hamm"], "Did you mean 'ham'"),
        ({"classes": "ab"}, ["x", "y"], ["a", "b"], "as a list"),
        ({"model": "hybird"}, ["x", "y"], ["a", "b"], "Did you mean 'hybrid'"),
    ],
)
def test_a_mistake_is_named(settings, texts, labels, message):
    with pytest.raises(ValueError, match=message):
        icl.Classifier(WordHash(), **settings).fit(texts, labels)


def test_it_gives_no_class_before_fitting_or_for_an_empty_text():
    with pytest.raises(NotFittedError):
        icl.Classifier().predict(["a"])
    with pytest.raises(ValueError, match="Row 1 of X gets no class"):
        icl.Classifier(WordHash()).fit(["x", "y"], ["a", "b"]).predict(["x", " "])
