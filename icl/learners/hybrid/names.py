"""Turns each class's name, word and description into a direction to score texts on."""

import re
from collections.abc import Sequence

import numpy as np

from icl.core.errors import notify
from icl.core.hashing import generator
from icl.core.records import Example
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import VARIED_TEXTS
from icl.embedding.features import split_pair
from icl.embedding.geometry import Vectors, l2_normalize
from icl.tasks.task import Task

#: A bare word embeds poorly. What a phrasing adds to all classes alike is taken off again.
PHRASINGS = ("{}", "This is about {}.", "Topic: {}", "a question about {}", '"{}"', "It was {}.")
#: But in an English sentence, a word of another language is often taken for a proper name.
BARE_PHRASINGS = ("{}", "{}.", "{}?")
#: With more classes, only their bare names are embedded: a tenth of the work, for under half a point.
MAX_PHRASED_CLASSES = 500
#: The weight of each phrasing of a class's word is 1.
NAME_WEIGHT = 0.5
PROMPT_WEIGHT = 2.0
DESCRIPTION_WEIGHT = 20.0
#: `not spam` embeds much as `spam` does. So such a class stands for these words, which are about nothing.
NEUTRAL_WORDS = ("something", "normal", "text", "other", "general", "ordinary")
NEGATIONS = ("not", "non", "no", "nicht", "kein", "keine", "pas", "não", "niet", "geen", "не")
#: These may be joined to the word that they negate.
NEGATING_PREFIXES = ("not", "非", "不")
REMAINDER_NAMES = {"other", "others", "else", "misc", "none", "neither", "noneoftheabove"}


def texts_to_embed(task: Task, examples: Sequence[Example]) -> list[str]:
    """What `hybrid` embeds besides the examples, such as the phrases of classes and the halves of pairs."""
    texts = [text for one in _phrasing_sets(task) for of_class in _phrases(task, one) for text, _ in of_class]
    texts += VARIED_TEXTS
    if len(task.inputs) > 1:
        texts += [text for example in examples for text in split_pair(example) if text]
    return texts


def class_directions(task: Task, embedder: Embedder, pool_vectors: Vectors) -> Vectors:
    """For each class, the unit vector in which its phrases differ from those of the other classes.

    They come from sentences or from the bare names: whichever tell the pool's texts further apart.
    """
    if not embedder.source.embeds_any_text:
        # As for classes whose names are only codes, the labels must do all the work.
        shape = len(task.classes), pool_vectors.shape[1]
        return l2_normalize(generator(0, "class directions").standard_normal(shape, dtype=np.float32))
    candidates = [_directions(task, embedder, phrasings) for phrasings in _phrasing_sets(task)]
    if len(candidates) == 1:
        return candidates[0]
    return max(candidates, key=lambda directions: (pool_vectors @ directions.T).var())


def remainder_class(task: Task) -> int | None:
    """The number of the one class that is named only by what it is not, as `not spam` or `other` is."""
    if task.multi_label:
        return None
    names = [re.findall(r"[^\W_]+", as_words(name).casefold()) for name in task.classes.values()]
    joined = {"".join(words) for words in names}

    # Among several classes, `non-profit` is one of its own.
    negations, prefixes = (NEGATIONS, NEGATING_PREFIXES) if len(names) == 2 else (["not"], ())

    def is_remainder(words: list[str]) -> bool:
        whole = "".join(words)
        positives = {"".join(word for word in words if word != negation) for negation in negations}
        positives |= {whole.removeprefix(prefix) for prefix in prefixes}
        return whole in REMAINDER_NAMES or not joined.isdisjoint(positives - {whole, ""})

    found = [number for number, words in enumerate(names) if is_remainder(words)]
    return found[0] if len(found) == 1 else None


def undescribed_names(task: Task) -> list[str]:
    return [word for label, word in task.classes.items() if label not in task.descriptions]


def _phrasing_sets(task: Task) -> list[Sequence[str]]:
    return [["{}"]] if len(task.classes) > MAX_PHRASED_CLASSES else [PHRASINGS, BARE_PHRASINGS]


def _phrases(task: Task, phrasings: Sequence[str]) -> list[list[tuple[str, float]]]:
    """Each class's phrases, with their weights."""
    by_class = [_weighted_phrases(task, label, phrasings) for label in task.classes]
    if (remainder := remainder_class(task)) is not None:
        weight = 1 / len(NEUTRAL_WORDS)
        by_class[remainder] = [(one.format(word), weight) for one in phrasings for word in NEUTRAL_WORDS]
        if description := task.descriptions.get(list(task.classes)[remainder]):
            by_class[remainder].append((description, DESCRIPTION_WEIGHT))
    return by_class


def _weighted_phrases(task: Task, label: str, phrasings: Sequence[str]) -> list[tuple[str, float]]:
    name, word = as_words(label), as_words(task.classes[label])
    phrases = [(phrasing.format(word), 1.0) for phrasing in phrasings]
    phrases += [(phrasing.format(name), NAME_WEIGHT) for phrasing in phrasings]
    if phrasings is PHRASINGS:
        blank = Example("", dict.fromkeys(task.inputs, "..."))
        phrases.append((f"{task.output_type.format_question(blank, generating=False)} {word}", PROMPT_WEIGHT))
    if description := task.descriptions.get(label):
        # Where the name is only a code, the description is all that counts.
        if not _names_differ(task):
            return [(description, 1.0)]
        phrases.append((f"{word}: {description}", DESCRIPTION_WEIGHT))
    return phrases


def _directions(task: Task, embedder: Embedder, phrasings: Sequence[str]) -> Vectors:
    by_class = _phrases(task, phrasings)
    texts, weights = zip(*(phrase for phrases in by_class for phrase in phrases), strict=True)
    weighted = l2_normalize(embedder.embed(texts)) * np.array(weights, np.float32)[:, None]
    starts = np.cumsum([0, *map(len, by_class[:-1])])
    vectors = l2_normalize(np.add.reduceat(weighted, starts))
    # A single tag has no others to differ from.
    if len(vectors) == 1:
        return vectors
    mean = vectors.mean(axis=0, keepdims=True)
    common = l2_normalize(mean)
    # A bland name has more of what all names have in common, and would draw every text to it.
    differences = vectors - mean
    return l2_normalize(differences - (differences @ common.T) * common)


def classes_have_meaning(task: Task, embedder: Embedder | None = None) -> bool:
    """Whether anything but a number or a letter, as in `0`, `B` or `class_2`, tells the classes apart.

    Given vectors have none for the names, which then mean nothing either.
    """
    can_be_embedded = embedder is None or embedder.source.embeds_any_text
    return can_be_embedded and (bool(task.descriptions) or _names_differ(task))


def notify_if_meaningless(task: Task, embedder: Embedder) -> None:
    """For a model that has no labels."""
    if not embedder.source.embeds_any_text:
        notify("There are no labels, and given vectors say nothing about the classes. Label some examples.")
    elif not classes_have_meaning(task):
        notify(
            "There are no labels, and the classes' names say nothing about them, so all are equally "
            "likely. Label some examples, or give the task `descriptions`."
        )


def _names_differ(task: Task) -> bool:
    tokens = {_meaningful_tokens(f"{label} {word}") for label, word in task.classes.items()}
    return len(tokens) > 1 or (len(task.classes) == 1 and any(tokens))


def _meaningful_tokens(text: str) -> frozenset[str]:
    """All but digits, ASCII punctuation and single Latin letters. C++ and C# count."""
    tokens = re.findall(r"[^\W\d_]+[+#]*|\S", text.lower())
    return frozenset(token for token in tokens if len(token) > 1 or not token.isascii())


def as_words(name: str) -> str:
    """Writes `card_arrival`, `CardArrival` and `CARD_ARRIVAL` as two words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("_", " ")
    return spaced.lower() if spaced.isupper() else spaced
