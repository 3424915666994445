"""Measures whether a bank's labels are enough: its classes, coverage, suspect labels and accuracy."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import compress
from typing import Any

from icl.bank.fitting import fit_to_bank, labelled_set, teachers_answers
from icl.bank.quality.advice import STOP, advice_text, advise, has_teacher, upkeep
from icl.bank.quality.annotators import agreement
from icl.bank.quality.clusters import unfit_clusters
from icl.bank.quality.holdout_scores import MISSED_ROWS, HoldoutScores
from icl.bank.quality.label_checks import NEAR_COSINE, check_labels, fit_for_checks, recognised_classes
from icl.bank.quality.teachers import describe_teacher, teacher_text, trusted_by_hybrid
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.errors import IclError
from icl.core.notebook import html_table
from icl.data.sampling import sample
from icl.embedding.graph import nearest_cosines
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.model import HybridFit
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import ModelSource
from icl.metrics.scores import MACRO_F1

#: The coverage of a larger pool is measured on a sample of this size.
MAX_COVERED_ROWS = 10_000
#: Fine-tuning pays where the labels teach what the names and the pool do not, so that they have changed this
#: share of the pool's answers. It takes this many labels, and this many a class.
TUNING_CHANGED_SHARE = 0.2
TUNING_LABELS, TUNING_LABELS_PER_CLASS = 50, 12


@dataclass(frozen=True, repr=False)
class Status:
    """What `Bank.status` found.

    Attributes:
        labelled: How many demonstrations there are. The hold-out is not among them.
        pending: How many examples await a label.
        skipped: How many were skipped.
        holdout: How many labelled examples the hold-out has.
        rounds: How many rounds were selected.
        pool: How many rows the pool has.
        classes: How many demonstrations each class or tag has.
        missing_classes: The classes that have none, and no label by a trusted teacher.
        coverage: The share of the pool that is `near` a demonstration, and the `mean_cosine` to the nearest.
            None without demonstrations or without the pool.
        disagreements: The labels that their neighbours outvote. Each has `id`, `text`, `label`,
            `neighbours_say` and that class's `share` of the vote.
        estimate: The `model`'s `value` in the leading `metric` on `n` hold-out rows, with its 95% interval
            from `low` to `high`, the score of always giving the commonest label (`majority`), how many
            `demonstrations` count too, a `caveat` if the hold-out may flatter it, and its `cost_per_1000`
            queries, which is None if it asks a server. Where classes are skewed, the metric is macro-F1.
            None without a labelled hold-out.
        scores: The same figures for each metric, by its name.
        batches: If texts were added to the pool, each `batch`'s number, its `share` of the pool, its `n`
            hold-out rows, and the score on those.
        class_scores: On the hold-out, each class's `name`, `precision`, `recall` (from `recall_low` to
            `recall_high`), `f1` and rows (`support`).
        confusions: The hold-out's commonest mistakes: the `label`, what was `predicted`, and the `count`.
        answered: For a `precision` of 0.9 and of 0.95, the `share` of the hold-out that is answered. If that
            is 0, `labels_needed` says about how many more hold-out labels could change it.
        learning_curve: The hold-out's score (`value`) with several numbers of people's `labels`, and
            always all of the teachers'. Only for a model that is cheap to fit.
        expected_gain: What 100 more `labels` would add to the score, by how much the answers still change: a
            `value`, with its 95% interval from `low` to `high`.
        suspects: The labels that may be wrong, the least likely first. Each has `id`, `text`, `label`,
            what the `model_says` without it, and how many times as likely it finds that (`odds`). None if
            `hybrid` cannot run.
        agreement: Krippendorff's `alpha` on the `examples` with several named answers, and how many answers
            each of the `annotators` gave. None without named answers.
        conflicts: On how many examples annotators differ.
        suggestions: How many answers came after the page had `shown` a suggestion, and how many `took` it.
        sources: How many of the labels that count, the hold-out's too, a `person` gave, and an `import`.
        model_labels: For each model that has given labels, how many.
        teachers: For each such `model`: how many of its `labels` can be learnt from, whether those are
            `trusted` or ignored, how many texts it has `left`, its `cost_per_1000` labels if that is known,
            and the `expected_gain` (`value`) from more `labels` by it. `Bank.teach` gets those with the `n`
            of `n_for_more`, and its labels for all of people's texts with `n_to_catch_up`. `holdout` is None,
            or has the scores of the `student` and the `teacher` in the leading `metric` on the same `n` rows,
            and their `difference`, each a `value` from `low` to `high`. An invalid reply to `Bank.teach` is
            wrong. The difference's interval allows for any answers to the rows that the teacher is `missing`.
        tuning_may_pay: Whether the model `tuned` is likely to beat `hybrid`.
        clusters: Groups of the pool's texts that no class fits, as candidates for a new one. Each has its
            `share` of the pool, its typical `words`, and some `examples`.
        spent: The requests, tokens and `cost` that measuring took on a server, or None.
        advice: The `verdict` ("go on", "stop" or "too early"), its `reason`, the `action` that follows,
            whose labels come `next` ("people", "model", or None after "stop"), a class to `find` if the
            model misses one, and how many texts are `left` to pick.
        should_stop: Whether the advice is to stop labelling.
        next_steps: The advice as a text, and then any upkeep that is due.

    Examples:
        >>> icl.Bank.open("tickets").status()
        Status(labelled=..., pending=0, skipped=0, holdout=..., accuracy of hybrid: ...)
    """

    labelled: int
    pending: int
    skipped: int
    holdout: int
    rounds: int
    pool: int
    classes: dict[str, int]
    missing_classes: list[str]
    coverage: dict[str, float] | None
    disagreements: list[dict[str, Any]]
    estimate: dict[str, Any] | None
    class_scores: list[dict[str, Any]] = field(default_factory=list)
    confusions: list[dict[str, Any]] = field(default_factory=list)
    answered: list[dict[str, Any]] = field(default_factory=list)
    learning_curve: list[dict[str, float]] = field(default_factory=list)
    expected_gain: dict[str, float] | None = None
    suspects: list[dict[str, Any]] | None = None
    agreement: dict[str, Any] | None = None
    conflicts: int = 0
    next_steps: list[str] = field(default_factory=list)
    suggestions: dict[str, int] | None = None
    tuning_may_pay: bool = False
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    batches: list[dict[str, Any]] = field(default_factory=list)
    clusters: list[dict[str, Any]] = field(default_factory=list)
    spent: dict[str, float] | None = None
    advice: dict[str, Any] = field(default_factory=dict)
    should_stop: bool = False
    sources: dict[str, int] = field(default_factory=dict)
    model_labels: dict[str, int] = field(default_factory=dict)
    teachers: list[dict[str, Any]] = field(default_factory=list)

    def __repr__(self) -> str:
        parts = [f"{name}={getattr(self, name)}" for name in ("labelled", "pending", "skipped", "holdout")]
        if self.missing_classes:
            parts.append(f"{len(self.missing_classes)} classes without an example")
        return f"Status({', '.join([*parts, self._estimate_text()])})"

    def _repr_html_(self) -> str:
        names = "labelled", "pending", "skipped", "holdout", "rounds", "pool"
        tables = [html_table([{name: getattr(self, name) for name in names}], self._estimate_text())]
        if self.classes:
            # The rarest first, since a long table is cut.
            rarest_first = sorted(self.classes.items(), key=lambda item: item[1])
            tables.append(html_table([{"class": label, "labelled": count} for label, count in rarest_first]))
        others = {
            "Scores": list(self.scores.values()),
            "Teachers": [
                {"teacher": one["model"], "finding": finding}
                for one in self.teachers
                for finding in teacher_text(one, self.estimate)
            ],
            "Each batch of the pool": self.batches,
            "On the hold-out": self.class_scores,
            "The commonest mistakes": self.confusions,
            "The share that is answered at a precision": self.answered,
            "The learning curve": self.learning_curve,
            "Labels that may be wrong": self.suspects,
            "Labels that their neighbours outvote": self.disagreements,
            "What next": [{"step": step} for step in self.next_steps],
        }
        return "".join([*tables, *(html_table(rows, caption) for caption, rows in others.items() if rows)])

    def _estimate_text(self) -> str:
        if not self.estimate:
            return "no estimate without a labelled hold-out"
        return "{metric} of {model}: {value:.1%}, 95% interval {low:.1%} to {high:.1%}".format(
            **self.estimate
        )


class ModelFailedError(IclError):
    """The model could not be scored. `status` has all that does not depend on it."""

    def __init__(self, message: str, status: Status) -> None:
        super().__init__(message)
        self.status = status


def bank_status(
    store: BankStore,
    pool: StoredPool,
    model: ModelSource | None,
    settings: Mapping[str, Any],
    max_cost: float | None,
    *,
    scores_model: bool,
) -> Status:
    """Measures the bank. With `scores_model`, that is scored on the hold-out. None is the bank's own."""
    state, labelled = store.state, labelled_set(store, pool)
    counts = Counter(
        label for demo in labelled.demonstrations for label in store.task.output_type.labels_in(demo.output)
    )
    # Else a person's correction of a model's label would look like a slip.
    by_people = replace(labelled, model_labels={})
    fit = fit_for_checks(by_people)
    confirmed = {key for key, answers in state.answers.copy().items() if answers.is_confirmed}
    disagreements, suspects = check_labels(by_people, fit, confirmed)
    took = state.took_suggestions()
    status = Status(
        labelled=len(labelled.demonstrations),
        pending=len(state.pending()),
        skipped=len(state.skipped),
        holdout=len(state.labelled(holdout=True)),
        rounds=len(store.rounds),
        pool=store.manifest.pool.rows,
        classes={label: counts[label] for label in store.task.classes},
        missing_classes=[label for label in store.task.classes if not counts[label]],
        coverage=_coverage(pool, labelled),
        disagreements=disagreements,
        estimate=None,
        suspects=suspects,
        agreement=agreement(state),
        conflicts=sum(answers.is_conflict for answers in state.answers.copy().values()),
        suggestions={"shown": len(took), "took": sum(took)} if took else None,
        clusters=unfit_clusters(store, labelled),
        tuning_may_pay=_tuning_may_pay(fit, pool),
        sources=dict(Counter(one.deciding.source for one in state.answers.copy().values() if one.deciding)),
        model_labels={model: len(answers) for model, answers in state.model_answers().items()},
    )
    never_given: list[str] = []
    if scores_model:
        try:
            predictor = fit_to_bank(store, labelled, model, settings, max_cost)
            measured = HoldoutScores(store, pool, predictor, fit)
            status, never_given = _with_scores(status, measured), measured.never_given
            status = _with_teachers(status, store, pool, labelled, measured)
        except IclError as error:
            raise ModelFailedError(str(error), status) from error
    else:
        status = _with_teachers(status, store, pool, labelled, None)
    # What people's labels alone do not teach, a teacher's may.
    missed = _missed_classes(status, None if has_teacher(status) else fit, never_given)
    can_be_taught = scores_model and isinstance(predictor.learner, Hybrid)
    advice = advise(status, missed, _texts_left(store, pool, status), can_be_taught=can_be_taught)
    status = replace(status, advice=advice, should_stop=advice["verdict"] == STOP)
    return replace(status, next_steps=[advice_text(advice), *upkeep(status, state.assigned_and_unanswered())])


def _with_scores(status: Status, measured: HoldoutScores) -> Status:
    scores, (curve, gain) = measured.scores(), measured.learning_curve()
    spent = measured.predictor.cost_tracker.summary()
    return replace(
        status,
        estimate=scores[measured.scoring.metric] | measured.context(),
        scores=scores,
        batches=measured.batches(),
        class_scores=measured.scoring.by_class(),
        confusions=measured.scoring.confusions(),
        answered=measured.answered(),
        learning_curve=curve,
        expected_gain=gain,
        spent=dict(spent) if any(spent.values()) else None,
    )


def _with_teachers(
    status: Status, store: BankStore, pool: StoredPool, labelled: LabelledSet, measured: HoldoutScores | None
) -> Status:
    if not (by_model := teachers_answers(store)):
        return status
    trusted = measured.predictor.teachers if measured else trusted_by_hybrid(labelled)
    unknown, teachers = _unknown_texts(store, pool), []
    for name in by_model:
        teacher = describe_teacher(store.state, name, labelled, trusted, unknown)
        teachers.append(teacher | (measured.beside(teacher) if measured else {}))
    labels_in = store.task.output_type.labels_in
    given = {
        label for name in trusted for one in labelled.model_labels[name] for label in labels_in(one.output)
    }
    return replace(
        status, teachers=teachers, missing_classes=[one for one in status.missing_classes if one not in given]
    )


def _texts_left(store: BankStore, pool: StoredPool, status: Status) -> int:
    """Copies of a text are picked once, and added examples are not from the pool."""
    if not pool.has_rows:
        return max(status.pool - status.labelled - status.holdout - status.pending - status.skipped, 0)
    return len(_unknown_texts(store, pool))


def _unknown_texts(store: BankStore, pool: StoredPool) -> set[str]:
    """The keys of the pool's texts that people were not offered, and have not answered."""
    texts, known = pool.imported_examples if pool.has_rows else (), store.state.by_text
    return {one.key for one in texts if one.key not in known and one.text.strip()}


def _missed_classes(status: Status, fit: HybridFit | None, never_given: list[str]) -> list[str]:
    """Those that the model never gets right, though they matter to the score.

    With many classes, some always lack a hit in the hold-out by chance, so there it takes several rows.
    """
    needed = 1 if (status.estimate or {}).get("metric") == MACRO_F1 else MISSED_ROWS
    found = {row["name"] for row in status.class_scores if row["recall"]}
    missed = [
        row["name"]
        for row in status.class_scores
        if row["support"] >= needed and row["name"] in status.classes
    ]
    if fit and needed == 1:
        missed += compress(status.classes, ~recognised_classes(fit))
    return [name for name in missed + never_given if name not in found]


def _coverage(pool: StoredPool, labelled: LabelledSet) -> dict[str, float] | None:
    if not (labelled.demonstrations and pool.has_rows):
        return None
    labelled_vectors = pool.space.embed([demo.example for demo in labelled.demonstrations])
    cosines = nearest_cosines(
        pool.space.embed(sample(pool.imported_examples, MAX_COVERED_ROWS, 0, "coverage")), labelled_vectors
    )
    return {"near": float((cosines >= NEAR_COSINE).mean()), "mean_cosine": float(cosines.mean())}


def _tuning_may_pay(fit: HybridFit | None, pool: StoredPool) -> bool:
    if not (fit and fit.changed_share >= TUNING_CHANGED_SHARE):
        return False
    enough = max(TUNING_LABELS, TUNING_LABELS_PER_CLASS * fit.validation_logits.shape[1])
    with suppress(IclError):
        return bool(len(fit.classes) >= enough and find_spec("torch") and pool.embedder.source.checkpoint)
    return False
