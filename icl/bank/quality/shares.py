"""Estimates the classes' shares of a bank's pool or of another table, whole or in groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress

import numpy as np
from scipy.special import softmax

from icl.bank.fitting import holdout_of, teachers_answers
from icl.bank.holdout import picked_texts
from icl.bank.predicting import read_queries
from icl.bank.quality.share_table import Share, Shares
from icl.bank.store import BankStore
from icl.core import limits
from icl.core.errors import IclError, notify
from icl.core.hashing import generator
from icl.core.records import Demonstration, Example, Output, normalize_name
from icl.data.tables import Source
from icl.embedding.pool import sample_by_hash
from icl.embedding.sample import MAX_SAMPLE_ROWS
from icl.embedding.space import EmbeddingSpace
from icl.learners.embedding_predictor import MAX_VALIDATION_LABELS, EmbeddingModel, target_matrix
from icl.learners.hybrid.learner import fitted
from icl.learners.hybrid.model import fit_classes
from icl.learners.labelled_set import LabelledSet, in_hash_order
from icl.learners.learner import require_classes
from icl.learners.novelty import UNUSUAL_SHARE, Novelty, covered_batches
from icl.metrics.intervals import wilson_interval
from icl.metrics.shares import (
    Counts,
    Floats,
    Labelled,
    Scored,
    adjusted_counts,
    is_taught_alike,
    rectified_counts,
    single_counts,
    with_teacher,
)

#: With so many hold-out rows of its own, a group is measured on them, and so is a batch within it.
MIN_GROUP_ROWS, MIN_BATCH_ROWS = 30, 5
#: Of more unlabelled texts a sample is predicted: `hybrid`'s own, and at least so many of each group.
MIN_GROUP_SAMPLE = 300
#: A text is frequent if it has more copies than this, and more than this share of the rows.
FREQUENT_COPIES, FREQUENT_SHARE = 3, 0.005
#: So many texts are compared with the pool. Nothing is estimated if this share more than its own is unusual.
COMPARED_TEXTS, MAX_EXCESS = 300, 0.2
FOLDS = 5

_DRAW = "`icl select` and `-n 100 --holdout`"
_ASSUMED = (
    "assume that only the mix of the classes differs from the hold-out's, and not the wording within a class."
)


def estimate_shares(store: BankStore, labelled: LabelledSet, source: Source | None, by: str | None) -> Shares:
    """Those of the `source`, or else of the pool. Each note is a notice too."""
    shares = quiet_shares(store, labelled, source, by)
    for note in shares.notes:
        notify(note)
    return shares


def quiet_shares(
    store: BankStore, labelled: LabelledSet, source: Source | None = None, by: str | None = None
) -> Shares:
    if not store.task.output_type.has_labels:
        raise IclError("Shares are those of classes or tags, and this bank's outputs are neither.")
    require_classes(store.task)
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise IclError(f"by is the name of one column. Got {by!r:.60}.")
    if source is None:
        by = by and _kept_column(store, by)
        groups = _grouped(store.pool_files().read_examples(store.task), by)
    else:
        groups = _grouped(read_queries(source, store.task, None, [by] if by else []), by)
    estimator = _Estimator(store, labelled, is_pool=source is None, groups=len(groups))
    shares = {name: estimator.shares(examples) for name, examples in groups.items()}
    return Shares(shares, {name: len(rows) for name, rows in groups.items()}, by, list(estimator.notes))


def _kept_column(store: BankStore, name: str) -> str:
    kept = store.manifest.pool.keep
    for column in kept:
        if normalize_name(column) == normalize_name(name):
            return column
    has = f"It keeps {', '.join(kept)}." if kept else "It keeps none."
    raise IclError(
        f"The bank does not keep a column {name!r:.60}. {has} To group by another, give the table itself too."
    )


def _grouped(examples: Iterable[Example], by: str | None) -> dict[str, list[Example]]:
    """In the order of their names, with numbers by value. A row without a text is in none."""
    groups, empty = defaultdict(list), 0
    for example in examples:
        if not example.text.strip():
            empty += 1
            continue
        groups[example.kept.get(by, "") if by else ""].append(example)
        if len(groups) > limits.SHARE_GROUPS:
            raise IclError(
                f"The column {by!r} has over {limits.SHARE_GROUPS} values, which is the limit. "
                "Group by a coarser one, such as the month in place of the day."
            )
    if not groups:
        raise IclError("The table has no texts.")
    if by and list(groups) == [""]:
        raise IclError(f"The table has no column {by!r}, or it is empty.")
    if empty:
        notify(f"{empty:,} rows have no text, and are left out of the shares.")
    order = sorted(groups, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return {name: groups[name] for name in order}


class _Estimator:
    """Splits a group's rows by what is known of them, and adds up the counts of the parts.

    The hold-out measures the model's error on all texts that it could have held, so a labelled one among
    those counts by its cross-validated probabilities. Counting it by its label would repair its error twice.
    """

    def __init__(self, store: BankStore, labelled: LabelledSet, *, is_pool: bool, groups: int) -> None:
        self._store, self._labelled, self._is_pool, self._is_whole = store, labelled, is_pool, groups == 1
        self._sample_size = max(MAX_SAMPLE_ROWS // groups, MIN_GROUP_SAMPLE)
        self._holdout, self._exclusive = holdout_of(store), not store.task.multi_label
        self._held_out = {example.key: example for example, _ in self._holdout.rows}
        self._rng = generator(0, "shares")
        self._has_holdout = any(output is not None for _, output in self._holdout.rows)
        self.notes: dict[str, None] = {}

    def shares(self, rows: Sequence[Example]) -> dict[str, Share]:
        copies, labels = Counter(row.key for row in rows), self._store.state.labels
        texts = list({row.key: row for row in rows}.values())
        known = [text for text in texts if text.key in labels]
        known_copies, targets = np.array([copies[text.key] for text in known], float), self._targets(known)
        exact, unknown = known_copies @ targets, len(rows) - known_copies.sum()
        if not unknown:
            counts = Counts.exactly(exact)
        elif self._has_holdout:
            counts = self._estimated(texts, copies)
        elif all(not self._store.state.is_open(text.key) for text in texts):
            self.notes["Skipped texts could have any class, which the intervals allow for."] = None
            counts = Counts.exactly(exact * len(rows) / max(len(rows) - unknown, 1)).widened(1, len(rows))
        else:
            raise IclError(
                "Shares need a labelled hold-out, since picked texts are no fair sample. "
                f"Draw one with {_DRAW}, and label it."
            )
        table = counts.shares(exact, unknown, len(rows), exclusive=self._exclusive).clip(0, 1).tolist()
        return {
            name: dict(zip(("value", "low", "high"), row, strict=True))
            for name, row in zip(self._store.task.classes, table, strict=True)
        }

    def _estimated(self, texts: Sequence[Example], copies: Counter[str]) -> Counts:
        self._note_holdout()
        labels, most = self._store.state.labels, max(FREQUENT_COPIES, FREQUENT_SHARE * copies.total())
        # The rows of each text that the model answers for.
        modelled = {
            key: count * (self._represented.get(key, 1.0) if count <= most else key not in labels)
            for key, count in copies.items()
        }
        known = [text for text in texts if text.key in labels]
        counts = Counts.exactly(
            np.array([copies[text.key] - modelled[text.key] for text in known], float) @ self._targets(known)
        )
        texts = [text for text in texts if modelled[text.key]]
        if frequent := [text for text in texts if copies[text.key] > most]:
            self.notes["Some unlabelled texts have many copies. Labelling them narrows the intervals."] = None
            counts += single_counts(self._scored(frequent, modelled), self._rng)
        texts = [text for text in texts if copies[text.key] <= most]
        measured, others = self._split(texts)
        if measured:
            counts += self._rectified(measured, modelled)
        if others:
            counts += self._adjusted(others, modelled, copies.total())
        return counts

    def _split(self, texts: Sequence[Example]) -> tuple[list[list[Example]], list[Example]]:
        """The batches that have enough hold-out rows among these texts, and the other texts."""
        if not self._is_pool:
            return [], list(texts)
        by_batch = defaultdict(list)
        for text, number in zip(texts, self._holdout.batches.of(texts).tolist(), strict=True):
            by_batch[number].append(text)
        own = {
            number: sum(text.key in self._held_out for text in batch) for number, batch in by_batch.items()
        }
        if not self._is_whole and sum(own.values()) < MIN_GROUP_ROWS:
            return [], list(texts)
        least = MIN_BATCH_ROWS if len(by_batch) > 1 else 1
        measured = [by_batch.pop(number) for number, rows in own.items() if rows >= least]
        return measured, [text for batch in by_batch.values() for text in batch]

    def _rectified(self, batches: Sequence[Sequence[Example]], modelled: dict[str, float]) -> Counts:
        held_out, weights = [], []
        for batch in batches:
            held_out += (own := [text for text in batch if text.key in self._held_out])
            rows = np.array([modelled[text.key] for text in own], float)
            weights.append(rows / rows.sum() * sum(modelled[text.key] for text in batch))
        texts = [text for batch in batches for text in batch]
        share = len(held_out) / len(texts)
        scored, checked = self._scored(texts, modelled), self._checked(held_out)
        rows = np.array([modelled[text.key] for text in texts], float)
        for given in self._teachers_labels:
            untaught = float(np.average([text.key not in given for text in texts], weights=rows))
            if is_taught_alike(untaught, sum(text.key not in given for text in held_out), len(held_out)):
                on_texts = self._targets_among(list(chain(*self._known_and_sample(texts))), given)
                scored, checked = with_teacher(
                    scored, checked, on_texts, self._targets_among(held_out, given)
                )
        return rectified_counts(scored, checked, np.concatenate(weights), share, self._rng)

    def _adjusted(self, texts: Sequence[Example], modelled: dict[str, float], all_rows: int) -> Counts:
        scored, excess = self._scored(texts, modelled), self._excess_of_unusual(texts)
        remedy = f"{'Draw' if self._is_pool else 'Add them with `icl extend`, draw'} a hold-out with {_DRAW}"
        problem = None
        if excess > MAX_EXCESS:
            problem = (
                f"Many of the texts are unlike those that the hold-out measured. {remedy}, and label it."
            )
        elif self._exclusive and len(self._store.task.classes) > limits.MIXED_CLASSES:
            problem = f"The mix of over {limits.MIXED_CLASSES} classes needs its own hold-out. {remedy}."
        if problem and self._is_whole and scored.rows > all_rows / 2:
            raise IclError(f"The shares cannot be estimated. {problem}")
        if problem:
            self.notes[f"Some rows count as having any class, which widens the intervals. {problem}"] = None
            return Counts.exactly(scored.rows * scored.mean).widened(1, scored.rows)
        if not self._is_pool:
            self.notes[f"These shares {_ASSUMED}"] = None
        elif self._is_whole:
            self.notes[
                f"Texts that joined the pool later have too few hold-out rows. Their shares {_ASSUMED}"
            ] = None
        else:
            self.notes[f"The shares of a group with under {MIN_GROUP_ROWS} hold-out rows {_ASSUMED}"] = None
        if excess:
            self.notes["More texts than usual are unlike the pool, which widens the intervals."] = None
        holdout = self._checked(list(self._held_out.values()))
        counts = adjusted_counts(scored, holdout, self._rng, exclusive=self._exclusive)
        return counts.widened(excess, scored.rows)

    def _excess_of_unusual(self, texts: Sequence[Example]) -> float:
        """By how much more of the texts are unusual than of the pool's, beyond what chance explains."""
        is_covered = np.isin(self._holdout.batches.of(texts), covered_batches(self._holdout)) & self._is_pool
        compared = sample_by_hash(list(compress(texts, ~is_covered)))[:COMPARED_TEXTS]
        if not (compared and self._novelty):
            return 0
        unusual = float(self._novelty.are_unusual(compared, self._space).mean())
        return max(wilson_interval(unusual, len(compared))[0] - UNUSUAL_SHARE, 0) * float(
            (~is_covered).mean()
        )

    def _note_holdout(self) -> None:
        store, rows = self._store, self._holdout.rows
        if pending := len(store.state.holdout) - len(rows):
            self.notes[
                f"{pending} hold-out rows are pending. If those are the hard ones, the shares are off."
            ] = None
        if skipped := sum(output is None for _, output in rows):
            self.notes[
                f"{skipped} skipped hold-out rows could have any class, which widens the intervals."
            ] = None
        if store.has_holdout_of_earlier_pool and not store.pool_files().batches.exists():
            self.notes[
                "The hold-out is from an earlier pool. The shares assume that this one is like it."
            ] = None

    def _known_and_sample(self, texts: Sequence[Example]) -> tuple[list[Example], list[Example]]:
        """All of the texts that have a label, and a sample of the others."""
        labels = self._store.state.labels
        known, unknown = [t for t in texts if t.key in labels], [t for t in texts if t.key not in labels]
        # So it stays within the sample that `hybrid` has predicted already.
        in_order = [text for text in sample_by_hash(texts) if text.key not in labels]
        sample = in_order[: max(self._sample_size * len(unknown) // len(texts), MIN_GROUP_SAMPLE)] or unknown
        return known, sample

    def _scored(self, texts: Sequence[Example], modelled: dict[str, float]) -> Scored:
        known, sample = self._known_and_sample(texts)
        unknown = [text for text in texts if text.key not in self._store.state.labels]
        copies = np.array([modelled[text.key] for text in (*known, *sample)], float)
        weights = copies.copy()
        if sample:
            weights[len(known) :] *= sum(modelled[text.key] for text in unknown) / copies[len(known) :].sum()
        return Scored(self._probabilities([*known, *sample]), copies, weights)

    def _checked(self, held_out: Sequence[Example]) -> Labelled:
        return Labelled(self._probabilities(held_out), self._targets(held_out))

    def _targets(self, texts: Sequence[Example]) -> Floats:
        return self._targets_among(texts, self._store.state.labels)

    def _targets_among(self, texts: Sequence[Example], labels: Mapping[str, Output | None]) -> Floats:
        """A text without one of the `labels` has NaN."""
        has_label = np.array([labels.get(text.key) is not None for text in texts], bool)
        demonstrations = [Demonstration(text, labels[text.key]) for text in compress(texts, has_label)]
        targets = np.full((len(texts), len(self._store.task.classes)), np.nan)
        targets[has_label] = target_matrix(self._store.task, demonstrations).toarray()
        return targets

    @cached_property
    def _teachers_labels(self) -> list[dict[str, Output | None]]:
        """None is an invalid reply. The hold-out shows those as fairly as labels, so they leave no gap."""
        replies = map(self._store.state.model_replies, sorted(teachers_answers(self._store)))
        return [{key: one.label for key, one in by_key.items()} for by_key in replies]

    def _probabilities(self, texts: Sequence[Example]) -> Floats:
        """By a model that has not seen their labels."""
        model, by_key = self._fit
        if new := [text for text in texts if text.key not in by_key]:
            by_key.update(zip((text.key for text in new), model.probabilities(new, self._space), strict=True))
        return np.array([by_key[text.key] for text in texts], np.float64)

    @cached_property
    def _fit(self) -> tuple[EmbeddingModel, dict[str, Floats]]:
        return cross_validated(self._labelled)

    @cached_property
    def _novelty(self) -> Novelty | None:
        return Novelty.of(self._labelled, self._holdout)

    @cached_property
    def _space(self) -> EmbeddingSpace:
        """The cache has the pool's vectors, and should not be filled with those of other tables."""
        return self._labelled.pool.caching_space if self._is_pool else self._labelled.space

    @cached_property
    def _represented(self) -> dict[str, float]:
        return _represented(self._store, list(self._held_out))


def cross_validated(labelled: LabelledSet) -> tuple[EmbeddingModel, dict[str, Floats]]:
    """`hybrid` on the first labels, and for each of their texts its probabilities without that label."""
    demos = in_hash_order(labelled.demonstrations)[:MAX_VALIDATION_LABELS]
    # With models' labels, `hybrid`'s own validation sees the text's, which the hold-out's scores do not.
    if not (labelled.task.multi_label or labelled.model_labels):
        fit = fit_classes(labelled, demos)
        keys = (demo.example.key for demo in demos)
        return fit.model, dict(zip(keys, softmax(fit.validation_logits, axis=1), strict=True))
    by_key: dict[str, Floats] = {}
    for fold in range(min(FOLDS, len(demos))):
        model = fitted(labelled, [demo for at, demo in enumerate(demos) if at % FOLDS != fold])
        texts = [demo.example for demo in demos[fold::FOLDS]]
        by_key.update(
            zip((text.key for text in texts), model.probabilities(texts, labelled.space), strict=True)
        )
    return fitted(labelled, demos), by_key


def _represented(store: BankStore, held_out: Sequence[str]) -> dict[str, float]:
    """For each demonstration, the share of the hold-out's draws that could have met a text like it.

    A draw cannot meet what was imported before it. Picks leave it a reserve, until that is used up.
    """
    state = store.state
    steps = {key: state.history(key)[0].step for key in held_out}
    for one in store.rounds:
        # A round was drawn before the first answer to it.
        if keys := [example.key for example in one.examples if one.holdout and example.key in steps]:
            steps |= dict.fromkeys(keys, min(steps[key] for key in keys))
    drawn = np.sort(list(steps.values()))
    picked = picked_texts(store)
    of_picks = max(1 - store.share_picked_before_holdout * store.manifest.pool.rows / max(len(picked), 1), 0)
    shares = {}
    for key in state.labels.keys() - state.holdout:
        first = state.history(key)[0]
        if key in picked:
            shares[key] = of_picks
        # The page's picks are in no round, and have a name.
        elif not (first.annotator and first.source == "person"):
            shares[key] = float(np.searchsorted(drawn, first.step)) / len(drawn)
    return shares
