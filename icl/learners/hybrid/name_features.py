"""How much a text is like each tag's name, by its embedding and by its words."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from icl.core.records import Example
from icl.core.serialization import Array
from icl.embedding.geometry import Vectors
from icl.embedding.pool import TextPool
from icl.embedding.words import tokenize
from icl.learners.hybrid.names import as_words, class_directions
from icl.learners.hybrid.teacher import Floats
from icl.tasks.task import Task

#: Two words match if they start with the same letters, this many, as "payment" and "payments" do.
STEM_LETTERS = 5
#: A word that is in fewer of the pool's texts than e to the minus this counts in full.
RARE_WORD_SURPRISE = 2.5
_TINY = 1e-3


@dataclass(frozen=True, eq=False)
class NameFeatures:
    """Gives six features for each text and tag.

    They are 1; the cosine to the tag's direction, in the pool's standard deviations; that cosine's excess
    over one and over two; the weight of the name's best word that the text has; and the share that it has.
    """

    directions: Array
    #: The row of each stem of the tags' names, in the arrays below. Those have a column for each tag.
    stems: dict[str, int]
    weights: Array
    shares: Array

    @classmethod
    def of(cls, task: Task, pool: TextPool) -> Self:
        sample = pool.sample
        directions = class_directions(task, pool.space.embedder, sample.texts.vectors)
        spread = max(float((sample.texts.vectors @ directions.T).std()), _TINY)
        names = [
            {word for word in tokenize(as_words(name)) if word.isalnum()} for name in task.classes.values()
        ]
        tags_with = Counter(word for words in names for word in words)
        stems = {stem: row for row, stem in enumerate(sorted({_stem(word) for word in tags_with}))}
        weights, shares = np.zeros((2, len(stems), len(names)))
        for tag, words in enumerate(names):
            for word in sorted(words):
                surprise = math.log((len(sample) + 1) / (sample.texts_with(word) + 1))
                weights[stems[_stem(word)], tag] = min(surprise / RARE_WORD_SURPRISE, 1) / tags_with[word]
                shares[stems[_stem(word)], tag] += 1 / len(words)
        return cls(directions / spread, stems, weights, shares)

    def __call__(self, examples: Sequence[Example], vectors: Vectors) -> Floats:
        cosines = (vectors @ self.directions.T).astype(np.float64)
        best_word, share = np.zeros((2, *cosines.shape))
        for row, example in enumerate(examples):
            found = sorted(
                self.stems[stem] for stem in self.stems.keys() & map(_stem, tokenize(example.text))
            )
            best_word[row], share[row] = (
                self.weights[found].max(axis=0, initial=0),
                self.shares[found].sum(axis=0),
            )
        excesses = np.maximum(cosines - 1, 0), np.maximum(cosines - 2, 0)
        return np.stack([np.ones(cosines.shape), cosines, *excesses, best_word, share], axis=-1)


def _stem(word: str) -> str:
    return word[:STEM_LETTERS]
