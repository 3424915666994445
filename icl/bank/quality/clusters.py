"""Finds the clusters of the pool that no class fits, as candidates for a new class.

The pool's sample is clustered hierarchically, with the labelled and the skipped texts. A cluster at any level
is listed if it has far fewer labels, or more skips, than chance would give it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import bdtr, bdtrc

from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.pool import TextPool, sample_by_hash
from icl.embedding.words import tokenize
from icl.learners.hybrid.names import class_directions, classes_have_meaning
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import has_enough_classes

#: So many texts of the sample are clustered, and at most so many labelled and skipped ones.
MAX_ROWS, MAX_LABELS, MAX_SKIPS = 1500, 500, 200
MIN_ROWS, MAX_SHARE = 10, 0.6
#: A cluster is listed if chance would give it so few labels and so many skips with at most this probability.
MAX_CHANCE = 1e-3
#: It may have this share of the labels that its size is due.
MAX_LABEL_DENSITY = 0.3
#: Without skips, its texts' cosines to their nearest labels must be at most this share of the usual ones,
#: and its cosine to each name at most so many of the pool's standard deviations.
MAX_NEARNESS, MAX_NAME_SCORE = 0.85, 1.5
#: The other texts must then be this near to labels, against the labels' own nearness. After a hunt, whose
#: labels are all in one place, they are not.
MIN_COVERAGE = 0.9
MIN_SKIPS = 3
LISTED, WORDS, EXAMPLES = 3, 6, 3
_TINY = 1e-6


def unfit_clusters(store: BankStore, labelled: LabelledSet) -> list[dict[str, Any]]:
    """Each has its `share` of the pool, its distinctive `words`, and `examples`. The clearest comes first."""
    pool, state = labelled.pool, store.state
    if not (isinstance(pool, StoredPool) and pool.has_rows and store.task.output_type.has_labels):
        return []
    # A text without any tag is one that no tag fits.
    fitted = [state.by_text[key] for key, label in state.labels.items() if label != []]
    unfitted = [
        state.by_text[key] for key in state.answers if key in state.skipped or state.labels.get(key) == []
    ]
    clusters = unfit_rows(labelled, fitted, unfitted)
    if not clusters:
        return []
    # These are the sample's texts, in its order.
    texts = sample_by_hash(pool.imported_examples)[:MAX_ROWS]
    words = [set(filter(str.isalpha, tokenize(text.text))) for text in texts]
    everywhere = Counter(word for of_text in words for word in of_text)
    return [
        {
            "share": len(rows) / len(texts),
            "words": _distinctive([words[row] for row in rows], everywhere, len(texts)),
            "examples": [{"id": texts[row].id, "text": texts[row].text} for row in rows[:EXAMPLES]],
        }
        for rows in clusters
    ]


def unfit_rows(labelled: LabelledSet, fitted: Sequence[Example], skipped: Sequence[Example]) -> list[Indices]:
    """Each cluster's rows of the pool's sample, the most central first."""
    pool = labelled.pool
    sample = pool.sample.texts.vectors[:MAX_ROWS]
    if not fitted or len(sample) < MIN_ROWS:
        return []
    fitted, skipped = sample_by_hash(fitted)[:MAX_LABELS], skipped[-MAX_SKIPS:]
    vectors, rows = _with_texts(pool, sample, [*fitted, *skipped])
    label_rows, skip_rows = np.split(rows, [len(fitted)])
    cosines = vectors @ vectors.T

    is_sampled = np.arange(len(vectors)) < len(sample)
    counts = [np.bincount(part, minlength=len(vectors)) for part in (label_rows, skip_rows)]
    np.fill_diagonal(cosines, 0)
    nearness = cosines[:, label_rows].max(axis=1)
    among_labels = np.median(nearness[label_rows])
    names = _name_scores(labelled, vectors)

    scored = []
    for members in _hierarchy(cosines):
        size, labels, skips = (int(column[members].sum()) for column in (is_sampled, *counts))
        share = size / len(sample)
        if size < MIN_ROWS or share > MAX_SHARE or labels > MAX_LABEL_DENSITY * share * len(fitted):
            continue
        usual = np.median(np.delete(nearness, members))
        is_far = (
            np.median(nearness[members]) <= MAX_NEARNESS * usual
            and usual >= MIN_COVERAGE * among_labels
            and names[members].mean(axis=0).max() <= MAX_NAME_SCORE
        )
        chance = bdtr(labels, len(fitted), share)
        if skips >= MIN_SKIPS:
            chance *= bdtrc(skips - 1, len(skipped), share)
        if chance <= MAX_CHANCE and (is_far or skips >= max(MIN_SKIPS, 2 * labels)):
            scored.append((chance, members[is_sampled[members]]))

    listed: list[Indices] = []
    for _, members in sorted(scored, key=lambda pair: pair[0]):
        if len(listed) < LISTED and not any(np.isin(members, other).any() for other in listed):
            listed.append(members[np.argsort(-sample[members] @ sample[members].mean(axis=0))])
    return listed


def _name_scores(labelled: LabelledSet, vectors: Vectors) -> Vectors:
    """Each text's cosine to each class's name, in standard deviations."""
    pool, task = labelled.pool, labelled.task
    if has_enough_classes(task) and classes_have_meaning(task, pool.embedder):
        cosines = vectors @ class_directions(task, pool.space.embedder, pool.sample.texts.vectors).T
        scores: Vectors = cosines / (cosines.std(axis=0) + _TINY)
        return scores
    # A class that has neither a meaning nor a label may fit any text.
    seen = {name for demo in labelled.demonstrations for name in task.output_type.labels_in(demo.output)}
    return np.full((len(vectors), 1), np.inf if task.classes.keys() - seen else 0, np.float32)


def _with_texts(pool: TextPool, sample: Vectors, texts: Sequence[Example]) -> tuple[Vectors, Indices]:
    """The sample's vectors and then those of the texts that it lacks, and each text's row among them."""
    rows = pool.sample.texts.rows_of(texts)
    is_new = (rows < 0) | (rows >= len(sample))
    others = pool.caching_space.embed(list(compress(texts, is_new)))
    rows[is_new] = len(sample) + np.arange(len(others))
    return np.concatenate([sample, others]), rows


def _hierarchy(cosines: Vectors) -> list[Indices]:
    """The rows of every cluster that Ward's method forms."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    distances = np.sqrt(np.maximum(2 - 2 * squareform(cosines, checks=False), 0))
    clusters = list(np.arange(len(cosines))[:, None])
    for first, second, *_ in linkage(distances, "ward").astype(int):
        clusters.append(np.concatenate([clusters[first], clusters[second]]))
    return [members for members in clusters if len(members) >= MIN_ROWS]


def _distinctive(texts: Sequence[set[str]], everywhere: Counter[str], total: int) -> list[str]:
    """The words that add most to the Kullback-Leibler divergence of these texts from the pool."""
    counts = Counter(word for words in texts for word in words)
    gains = {
        word: count * math.log(count / len(texts) / (everywhere[word] / total))
        for word, count in sorted(counts.items())
        if count > 1
    }
    return [word for word in sorted(gains, key=lambda word: -gains[word])[:WORDS] if gains[word] > 0]
