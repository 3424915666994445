"""`icl.Bank`: each verb of the command line as a call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from icl.bank import export, label_studio, rounds
from icl.bank.checkpoint_store import BankCheckpoints
from icl.bank.label_import import PROBLEMS_SHOWN, join
from icl.bank.plot_pool import plot_pool
from icl.bank.pool import has_pool, load_pool
from icl.bank.predicting import prediction_rows, read_queries
from icl.bank.prompter import Nearest, Prompter
from icl.bank.setup import bank_task, create_bank, replace_pool
from icl.bank.sheets import Entry, read_sheet
from icl.bank.status import Status, bank_status
from icl.bank.store import Answer, Recorded, Round, Store, protect
from icl.bank.vectors import bank_space, open_embedder, serving_space
from icl.core.errors import IclError, notify, suggest
from icl.core.files import user_path
from icl.core.records import Demonstration, Example
from icl.data.writers import TABLE_FORMATS
from icl.learners.base import LabelledSet, Predictor, Query
from icl.learners.inference_options import InferenceOptions
from icl.learners.registry import load_learner
from icl.retrieval.embedder import DEFAULT_EMBEDDER, Embedder
from icl.retrieval.space import EmbeddingSpace
from icl.selection.loop import is_integer
from icl.selection.registry import load_selector
from icl.tasks.task import Task

EXPORT_FORMATS = (*TABLE_FORMATS, "label-studio", "graphml")


class Bank:
    """Labels with their texts, in a folder. It shows what others have written as of its own last write."""

    def __init__(self, path: str | Path, *, embedder: str | None = None) -> None:
        self.path = user_path(path).absolute()
        self._store = Store(self.path)
        self._chosen_embedder = embedder

    @classmethod
    def open(cls, path: str | Path, *, embedder: str | None = None) -> Self:
        """`embedder` is needed only where the bank's own is a Python class, or a folder that has moved."""
        return cls(path, embedder=embedder)

    @classmethod
    def create(
        cls,
        path: str | Path,
        pool: str | Path,
        *,
        task: str | Path | None = None,
        text: str | Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
        id_column: str | None = None,
        label_column: str | None = None,
        embedder: str = DEFAULT_EMBEDDER,
        ray: str | None = None,
    ) -> Self:
        """Give a `task`, or the `text` columns with `labels`. With `label_column=""`, no label is read.

        `ray` is the address of a cluster to embed the pool on.
        """
        chosen = bank_task(task, text, labels)
        create_bank(user_path(path), str(pool), chosen, id_column, label_column, embedder, ray)
        return cls(path, embedder=embedder)

    @property
    def task(self) -> Task:
        return self._store.task

    @property
    def demonstrations(self) -> list[Demonstration]:
        """The labelled examples, without the hold-out."""
        return self._store.labelled()

    @property
    def pending(self) -> list[Example]:
        """The examples that were offered, and are neither labelled nor skipped."""
        return self._store.pending()

    @property
    def pool_size(self) -> int:
        return self._store.manifest.pool.rows

    @property
    def pipeline(self) -> InferenceOptions:
        """The bank's defaults for `smooth`, `calibrate` and `blend`."""
        return self._store.manifest.pipeline

    @cached_property
    def space(self) -> EmbeddingSpace:
        return serving_space(self._store, self._embedder)

    def select(
        self,
        n: int,
        method: str = "auto",
        *,
        model: str | None = None,
        model_settings: Mapping[str, Any] | None = None,
        pool: str | Path | None = None,
        seed: int = 0,
        holdout: bool = False,
        ray: str | None = None,
        **settings: Any,
    ) -> Round:
        """Offer up to `n` more examples, and write their sheet. `settings` are the method's."""
        if holdout and (method not in ("auto", "random") or settings):
            raise IclError("A hold-out is always drawn at random. Leave the method and its settings out.")
        if not (is_integer(n) and n > 0 and is_integer(seed)):
            raise IclError(f"n must be a whole number above 0, and the seed whole. Got {n!r} and {seed!r}.")
        selector = rounds.Holdout() if holdout else load_selector(method, **settings)
        method, store = rounds.HOLDOUT if holdout else method, self._store
        with store.locked("select"):
            self._forget()
            learner = rounds.selecting_learner(store, method, selector, model, dict(model_settings or {}))
            embedder = self._embedder.on(ray)
            if pool is not None:
                replace_pool(store, str(pool), embedder)
            picks, remaining = rounds.choose(store, embedder, n, method, selector, learner, seed)
            facts = {"method": method, "settings": settings, "model": model, "seed": int(seed)}
            return rounds.offer(store, picks, holdout=holdout, remaining=remaining, **facts)

    def label(self, labels: Mapping[str, str] | str | Path, *, new_classes: Sequence[str] = ()) -> Recorded:
        """Record labels by id, or those in a sheet or a Label Studio export: all of them, or none."""
        if isinstance(labels, Mapping):
            _require_text(*labels, *labels.values())
            return self._record(
                [Entry(f"id {key!r}", key, {}, label, exact=True) for key, label in labels.items()],
                new_classes,
            )
        path = user_path(labels)
        read = label_studio.read_export if label_studio.is_export(path) else read_sheet
        if not (entries := list(read(path, self._store.task_with(new_classes)))):
            notify(f"{path} has nothing under the name `label`. Was it filled in, and saved?")
        before = {
            demo.example.key: demo for held in (False, True) for demo in self._store.labelled(holdout=held)
        }
        recorded = self._record(entries, new_classes)
        # An old sheet, read again, takes back the corrections made since.
        if replaced := [
            f"{demo.example.id} from {demo.output!r:.40} to {now or 'a skip'!r:.40}"
            for key, demo in before.items()
            if (now := self._store.answers[key].label) != demo.output
        ]:
            notify(f"{len(replaced)} earlier labels were replaced: {'; '.join(replaced[:PROBLEMS_SHOWN])}.")
        return recorded

    def add(self, query: Query, label: str) -> Recorded:
        """Record a label for any text, in the pool or not."""
        _require_text(label)
        fields = dict(self.task.example(query).fields)
        return self._record([Entry("The example", "", fields, label, exact=True)])

    def skip(self, example_id: str) -> Recorded:
        """It is not offered again. A label that it had is withdrawn."""
        _require_text(example_id)
        return self._record([Entry(f"id {example_id!r}", example_id, {}, "", skipped=True, exact=True)])

    def reopen(self, example_id: str) -> Recorded:
        """Take back a label or a skip, so that the example is pending."""
        _require_text(example_id)
        with self._store.locked():
            self._forget()
            answers = [Answer(example, None) for example in self._store.known() if example.id == example_id]
            if not answers:
                raise IclError(f"The bank has no answer for the id {example_id!r}.")
            return self._store.record(answers)

    def status(self, model: str | None = None, **settings: Any) -> Status:
        """With a labelled hold-out, it estimates the accuracy of `model`, by default knn."""
        store, learner = self._store, None
        if model and not store.labelled(holdout=True):
            notify("There is no estimate without a labelled hold-out. Draw one with `icl select --holdout`.")
        elif store.labelled(holdout=True) and (model or (self.task.labels and self.demonstrations)):
            learner = load_learner(model := model or "knn", **settings)
        return bank_status(store, bank_space(store, self._embedder), model, learner)

    def picture(self, path: str | Path | None = None) -> Path | None:
        """Draw the pool with the picks marked, by default as pool.png in the bank. None without a pool."""
        if not has_pool(self._store):
            return None
        target = self.path / "pool.png" if path is None else user_path(path)
        plot_pool(self._store, bank_space(self._store, self._embedder), target)
        return target

    def predictor(self, model: str = "knn", **settings: Any) -> Predictor:
        """What a study would measure for this model spec, fitted to the labels as they are now."""
        learner = load_learner(model, **settings)
        learner.check(self.task)
        return learner.fit(self._labelled())

    def predict_rows(
        self, source: str | Path, model: str = "knn", *, show_prompt: bool = False, **settings: Any
    ) -> Iterator[dict[str, Any]]:
        """A row for each row of a table, as they are predicted."""
        queries = read_queries(str(source), self.task, self._store.manifest.pool.id_column)
        return prediction_rows(self.predictor(model, **settings), queries, show_prompt)

    def prompter(
        self,
        max_context: int = 2048,
        *,
        tokenizer: str | None = None,
        max_shots: int | None = None,
        max_new_tokens: int | None = None,
    ) -> Prompter:
        """Gives packed text or chat messages for any client, and reads its replies."""
        return Prompter(self._labelled(), max_context, tokenizer, max_shots, max_new_tokens)

    def nearest(self, queries: Iterable[Query], k: int = 4) -> list[list[Demonstration]]:
        """For each query, its `k` most similar demonstrations, the most similar last."""
        if not is_integer(k) or k < 0:
            raise IclError(f"k must be a whole number, 0 or more. Got {k!r}.")
        return self._nearest(queries, k)

    def export(self, path: str | Path, format: str, *, holdout: bool = False, k: int | None = None) -> int:
        """Write the demonstrations, or the `holdout`. Returns the number of rows, tasks or nodes."""
        if format not in EXPORT_FORMATS:
            raise IclError(f"Unknown format {format!r}. {suggest(format, EXPORT_FORMATS)}")
        if (holdout and format not in TABLE_FORMATS) or (k is not None and format != "graphml"):
            raise IclError("holdout goes with jsonl, csv or parquet, and k with graphml.")
        protect(self.path, target := user_path(path))
        if (ending := target.suffix.lower()[1:]) != format and ending in (*TABLE_FORMATS, "xlsx", "graphml"):
            raise IclError(f"{target} would hold {format}, and not what its name says. Use another ending.")
        if target.name == self._store.manifest.pool.name and target.exists():
            raise IclError(f"{target} has the name of the bank's pool, and would be lost. Use another name.")
        if format == "graphml":
            return export.write_graphml(self.graph(k), target)
        return export.write_labels(self._store, target, format, holdout)

    def to_dataset(self, *, holdout: bool = False) -> Any:
        """A Hugging Face `Dataset`."""
        return export.as_dataset(self._store, holdout)

    def graph(self, k: int | None = None) -> Any:
        """The pool's vote graph, as a `networkx.DiGraph`."""
        return export.vote_graph(self._store, self._embedder, k)

    @cached_property
    def _embedder(self) -> Embedder:
        return open_embedder(self._store, self._chosen_embedder)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self._labelled())

    def _labelled(self) -> LabelledSet:
        if not self.demonstrations:
            notify("The bank has no labels yet.")
        return LabelledSet(
            self.task,
            self.space,
            self.demonstrations,
            checkpoints=BankCheckpoints(self.path),
            pipeline=self.pipeline,
        )

    def _forget(self) -> None:
        for name in "space", "_nearest":
            self.__dict__.pop(name, None)

    def _record(self, entries: Sequence[Entry], new_classes: Sequence[str] = ()) -> Recorded:
        store = self._store
        with store.locked():
            self._forget()
            task = store.task_with(new_classes)
            answers = join(entries, task, store.known(), lambda: load_pool(store) if has_pool(store) else [])
            if task.labels != store.task.labels:
                store.update(task=task)
                if task.instruction:
                    notify("If the instruction in bank.json lists the classes, add the new one there too.")
            return store.record(answers)


def _require_text(*values: object) -> None:
    for value in values:
        if not isinstance(value, str):
            raise IclError(f"Ids and labels are text. Got {value!r:.40}.")
