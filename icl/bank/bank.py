"""`icl.Bank`: each command on a bank as a Python call."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

from icl.bank.creation import bank_task, create_bank, extend_pool, replace_pool
from icl.bank.defaults import chosen_method, chosen_model
from icl.bank.exchange import export, importer
from icl.bank.exchange.matching import Submission, as_text, by_id
from icl.bank.exchange.pool_import import checked_keep, import_pool
from icl.bank.fitting import LoadedBank, fit_to_bank
from icl.bank.folder import require_unused
from icl.bank.from_run import read_best_setting
from icl.bank.log.blinding import all_blinded
from icl.bank.log.classes import describing, renaming, require_class
from icl.bank.log.events import Answer
from icl.bank.log.merging import merge_banks
from icl.bank.predicting import forecast_predictions, prediction_rows, read_queries
from icl.bank.prompter import Prompter
from icl.bank.quality.annotators import checked_name, checked_team, conflicts
from icl.bank.quality.evaluation import Evaluation, evaluate_table
from icl.bank.quality.share_table import Shares
from icl.bank.quality.status import Status, bank_status
from icl.bank.records import Conflict, Recorded, Round, Taught
from icl.bank.rounds import (
    HOLDOUT,
    HoldoutSelector,
    RoundRequest,
    load_selecting_learner,
    run_round,
)
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.bank.teaching import teach
from icl.core.errors import IclError, notify
from icl.core.files import user_path, with_encoding
from icl.core.notebook import RecordList, html_table
from icl.core.numerics import is_integer, plain_numbers
from icl.core.records import Demonstration, Example, Output
from icl.core.registry import name_of
from icl.core.spending import billed_to
from icl.data.tables import Source, is_path
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import DEFAULT_EMBEDDER, EncoderSpec
from icl.learners.billing import require_cap_holds
from icl.learners.inference_options import InferenceOptions
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import has_enough_classes
from icl.learners.model_loading import ModelSource
from icl.learners.recall import read_promise
from icl.learners.validated import ValidatedPredictor
from icl.retrieval.registry import DEFAULT_RETRIEVER, RetrieverSpec
from icl.selection.find import Find
from icl.selection.registry import load_selector
from icl.selection.selector import Selector
from icl.tasks.loading import TaskSource
from icl.tasks.reading import Queries, as_examples
from icl.tasks.task import Query, Task


class Bank:
    """A folder of labelled examples, with the pool that they are picked from.

    Make one with `Bank.create`, or open one with `Bank.open`. Several processes can write to one bank. Each
    call sees what the others have written.

    Examples:
        >>> texts = ["Where is my parcel?", "My order is late", "I was charged twice", "Refund my card"]
        >>> embedder = "sentence-transformers/all-MiniLM-L6-v2"
        >>> bank = icl.Bank.create("shop", texts, classes=["delivery", "billing"], embedder=embedder)
        >>> bank.label([{"text": texts[0], "label": "delivery"}, {"text": texts[3], "label": "billing"}])
        Recorded(added=2, corrected=0, skipped=0, unchanged=0)
        >>> bank.predictor().predict(["Has my package been sent?"])[0].output
        'delivery'
    """

    def __init__(self, path: str | Path, *, embedder: EncoderSpec | None = None) -> None:
        self.path = user_path(path).absolute()
        self._loaded = LoadedBank(BankStore(self.path), embedder)

    @classmethod
    def create(
        cls,
        path: str | Path,
        pool: Source,
        *,
        task: TaskSource | None = None,
        text: str | Sequence[str] | None = None,
        classes: Iterable[str] | None = None,
        multi_label: bool = False,
        schema: Mapping[str, Any] | str | Path | None = None,
        id_column: str | None = None,
        label_column: str | None = None,
        by_model: str | None = None,
        confidence_column: str | None = None,
        open_classes: bool = False,
        keep: Sequence[str] = (),
        encoding: str | None = None,
        embedder: EncoderSpec | None = None,
        from_run: str | Path | None = None,
        ray: str | None = None,
    ) -> Self:
        """Creates a bank, and embeds its pool. This is `icl init`.

        Args:
            path: The bank's folder. It must be new or empty.
            pool: The unlabelled rows: a file, a folder of text files, `hf:ID`, a DataFrame, a
                `datasets.Dataset`, or a list of texts or of dicts.
            task: A built-in task's name, a task file, a dict of its keys, or an `icl.Task`. Leave it out to
                give `text` and `classes` instead. With `from_run`, the name of one of a suite's tasks.
            text: The input column, or several. For a pool in memory it defaults to "text".
            classes: The classes' names. Without them, `open_classes` or a `schema`, outputs are free text.
            multi_label: Whether the `classes` are tags, of which a text has any number.
            schema: In place of `classes`, the JSON Schema that each output follows: a dict, or a file.
            id_column: The column of ids. By default `id` if it is usable, or else made from the texts.
            label_column: The column of labels that the pool already has, or "" to read none. By default the
                task's output column is read if it is only partly filled.
            by_model: The name of the model that gave the labels in `label_column`. They are kept apart from
                people's. Its answers that are no label are left out.
            confidence_column: The column that says how sure that model was. By default `confidence`, or for
                labels in `llm` or `llm_label`, `llm_confidence`.
            open_classes: Whether a label may name a new class, which is then added. `classes` may be empty.
            keep: Other columns, which people see in sheets and exports. They are never embedded or prompted.
            encoding: The encoding of a text file, such as "cp1252" or "utf-16". By default UTF-8.
            embedder: A sentence-transformers model's id or folder, `onnx:ID`, several of those joined by
                " + ", `openai:NAME`, `vectors:FILE`, `my_module:MyClass`, a mapping from texts to their
                vectors, or any object with a method `encode(texts)`.
                The last three must be given again to `Bank.open`. By default the run's, or else
                "intfloat/e5-small-v2 + sentence-transformers/all-MiniLM-L6-v2".
            from_run: The folder of a finished study. The bank gets its task and embedder, and its best
                method, retriever, prompt and model as defaults. A notice says which.
            ray: The address of a Ray cluster to embed the pool on.

        Returns:
            The open bank.

        Raises:
            IclError: If the folder is in use, the pool lacks a column or has an unknown label, the
                embedder fails, or the run has no best setting.

        Examples:
            >>> import pandas
            >>> frame = pandas.DataFrame({"body": ["Where is it?", "Refund me"], "label": ["delivery", None]})
            >>> embedder = "sentence-transformers/all-MiniLM-L6-v2"
            >>> classes = ["delivery", "billing"]
            >>> icl.Bank.create("inbox", frame, text="body", classes=classes, embedder=embedder)
            Bank('...inbox': 1 labelled, 0 pending, a pool of 2)
        """
        best = None if from_run is None else read_best_setting(from_run, task)
        if best:
            if multi_label or any(given is not None for given in (text, classes, schema)):
                raise IclError("The task is the run's. Leave out the text, classes, multi_label and schema.")
            task = best.task
        elif task is None and text is None and not is_path(pool):
            text = "text"
        resolved_task = bank_task(
            task, text, classes, schema, multi_label=multi_label, open_classes=open_classes
        )
        if (model := checked_name(by_model)) and not label_column:
            raise IclError(
                "Name the column of the model's labels, with --label-column (in Python, label_column)."
            )
        if confidence_column and not model:
            raise IclError(importer.CONFIDENCE_NEEDS_MODEL)
        folder = user_path(path)
        require_unused(folder)
        kept = checked_keep(keep, resolved_task, [label_column])
        imported = import_pool(
            with_encoding(pool, encoding),
            resolved_task,
            id_column,
            label_column,
            kept,
            by_model=bool(model),
            confidence_column=confidence_column,
        )
        if best:
            loaded = best.open_embedder(embedder)
            notify(best.describe())
        else:
            loaded = Embedder(DEFAULT_EMBEDDER if embedder is None else embedder).with_usual_prompt()
        create_bank(folder, resolved_task, imported, loaded.on_ray(ray), model, best.defaults if best else {})
        return cls(path, embedder=embedder)

    @classmethod
    def open(cls, path: str | Path, *, embedder: EncoderSpec | None = None) -> Self:
        """Opens a bank.

        Args:
            path: The bank's folder.
            embedder: The bank's own embedder. It is needed only if that is a Python class or object, or a
                folder that has moved, and only by the calls that embed. They check that it is the same.

        Returns:
            The bank.

        Raises:
            IclError: If the folder is not a bank, is damaged, or has a newer format.

        Examples:
            >>> icl.Bank.open("tickets")
            Bank('...tickets': ... labelled, 0 pending, a pool of ...)
        """
        return cls(path, embedder=embedder)

    def __repr__(self) -> str:
        counts = (
            f"{len(self.demonstrations)} labelled, {len(self.pending)} pending, a pool of {self.pool_size:,}"
        )
        return f"Bank({str(self.path)!r}: {counts})"

    def _repr_html_(self) -> str:
        return html_table([demo.as_row() for demo in self.demonstrations], repr(self))

    @property
    def task(self) -> Task:
        """The bank's `icl.Task`."""
        return self._store.task

    @property
    def demonstrations(self) -> RecordList[Demonstration]:
        """The labelled examples, without the hold-out, as a list. Its `to_frame()` gives a DataFrame."""
        return RecordList(self._store.state.labelled())

    @property
    def model_labels(self) -> dict[str, RecordList[Demonstration]]:
        """For each model that has given labels, its latest for each text, as such a list."""
        store = self._store
        return {
            model: RecordList(
                Demonstration(one.example(store.task, model), copy.deepcopy(one.label)) for one in answers
            )
            for model, answers in store.state.model_answers().items()
        }

    @property
    def pending(self) -> RecordList[Example]:
        """The examples that were offered, and are neither labelled nor skipped, as such a list."""
        state = self._store.state
        return RecordList(all_blinded(state, state.pending()))

    @property
    def conflicts(self) -> RecordList[Conflict]:
        """An `icl.Conflict` for each example on which annotators' latest answers differ, as such a list."""
        return RecordList(conflicts(self._store.state))

    @property
    def pool_size(self) -> int:
        """The number of rows in the pool."""
        return self._store.manifest.pool.rows

    @property
    def embedder_name(self) -> str:
        """The spec of the embedder that the bank has on record."""
        return self._store.manifest.embedder.name

    @property
    def kept_columns(self) -> list[str]:
        """The pool's columns that are kept for people."""
        return list(self._store.manifest.pool.keep)

    @property
    def pipeline(self) -> InferenceOptions:
        """The bank's defaults for `smooth`, `calibrate` and `blend`."""
        return self._store.manifest.pipeline

    @property
    def retrieval(self) -> RetrieverSpec:
        """The retriever of the bank's prompts, unless a call names another."""
        return self._store.manifest.retrieval

    def select(
        self,
        n: int,
        method: str | Selector | None = None,
        *,
        model: ModelSource | None = None,
        model_settings: Mapping[str, Any] | None = None,
        pool: Source | None = None,
        seed: int = 0,
        holdout: bool = False,
        find: str | None = None,
        annotators: Sequence[str] | None = None,
        overlap: float | None = None,
        encoding: str | None = None,
        max_cost: float | None = None,
        ray: str | None = None,
        **settings: Any,
    ) -> Round:
        """Picks the next examples to label, and writes their sheet. This is `icl select`.

        Args:
            n: How many examples to pick.
            method: A method's name, `my_module:MyClass`, or an `icl.Selector`. By default that of the
                run that the bank was started from, or else "adaptive" for a bank with classes, and "auto"
                for others.
            model: For a method that calls a model: its spec, or an `icl.Learner`. By default the method's own
                choice, which for "adaptive" is "hybrid", and for most others "knn".
            model_settings: The settings of that spec.
            pool: A newer pool, in any form that `create` takes. It replaces the old one, and the labels stay.
            seed: The seed of the method's random draws, and of its model's training.
            holdout: Whether to draw a random sample for `status` to estimate accuracy on.
            find: A class or tag to hunt for, in place of a method. The texts likeliest to have it are picked.
            annotators: The names of the people to split the round between. Each gets a sheet.
            overlap: The share of the examples that two of them get, to measure agreement. By default none.
            encoding: The encoding of `pool`, if that is a text file. By default UTF-8.
            max_cost: The most dollars that the method's model may spend on a server.
            ray: The address of a Ray cluster to embed the pool on.
            **settings: The method's settings, such as `k=50`.

        Returns:
            The `icl.Round`. A method that works in stages may offer fewer than `n` examples.

        Raises:
            IclError: If a setting is wrong, if no text is left to pick, or if the method needs labels that
                are still pending.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.select(4, "mfl").examples == bank.pending
            True
        """
        if holdout and (method not in (None, "auto", "random") or settings):
            raise IclError("A hold-out is always drawn at random. Leave the method and its settings out.")
        if find is not None and (holdout or method is not None or settings):
            raise IclError("find picks in its own way. Leave the method, its settings and the hold-out out.")
        if not (is_integer(n) and n > 0 and is_integer(seed)):
            raise IclError(f"n must be a whole number above 0, and the seed whole. Got {n!r} and {seed!r}.")
        selector: Selector
        if holdout:
            selector, name = HoldoutSelector(), HOLDOUT
        elif find is not None:
            find = require_class(self.task, as_text(find))
            selector, name, settings = Find(find), "find", {"find": find}
        else:
            method, settings, asked = chosen_method(self._store.manifest, method, settings)
            selector, name = load_selector(method, **settings), name_of(method)
            if asked:
                model, model_settings = chosen_model(asked, self.task, model, model_settings or {})
        share = plain_numbers(overlap or 0.0)
        request = RoundRequest(
            count=int(n),
            selector=selector,
            method=name,
            settings=plain_numbers(settings),
            model=model,
            model_settings=model_settings or {},
            seed=int(seed),
            annotators=checked_team(annotators, share),
            overlap=share,
            find=find,
        )
        with (store := self._store).locked("select"), billed_to(store.cost_tracker(max_cost)):
            learner = load_selecting_learner(store, request)
            require_cap_holds(learner)
            embedder = self._loaded.embedder.on_ray(ray)
            if pool is not None:
                replace_pool(store, with_encoding(pool, encoding), embedder)
            return run_round(store, StoredPool(store, embedder), request, learner)

    def extend(self, rows: Source, *, encoding: str | None = None) -> int:
        """Adds new texts to the pool. This is `icl extend`.

        The texts that it had are not embedded again, as long as the cache has their vectors.

        Args:
            rows: The rows, in any form that `create` takes for a pool. Texts that the pool has are left out.
            encoding: The encoding of a text file, such as "cp1252" or "utf-16". By default UTF-8.

        Returns:
            How many rows were added.

        Raises:
            IclError: If the rows lack an input, or the bank's copy of the pool was deleted.

        Examples:
            >>> icl.Bank.open("tickets").extend(["Do you deliver to Iceland?"])
            1
        """
        with (store := self._store).locked("select"):
            return extend_pool(store, with_encoding(rows, encoding), self._loaded.embedder)

    def pending_for(self, annotator: str) -> RecordList[Example]:
        """Returns the examples that await one person's answer.

        Args:
            annotator: The person's name.

        Returns:
            Those that a round assigned to them, and the pending ones that it assigned to no one.

        Raises:
            IclError: If the name is empty.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> _ = bank.select(8, annotators=["a", "b"], overlap=0.5)
            >>> len(bank.pending_for("a"))
            6
        """
        state = self._store.state
        return RecordList(all_blinded(state, state.pending_for(checked_name(annotator) or "")))

    def label(
        self,
        labels: Any,
        *,
        new_classes: Sequence[str] = (),
        annotator: str | None = None,
        by_model: str | None = None,
        ruling: bool = False,
        checked: bool = False,
        add_rows: bool = False,
        label_column: str | None = None,
        confidence_column: str | None = None,
        encoding: str | None = None,
    ) -> Recorded:
        """Records labels: all of them, or none if any is wrong. This is `icl label --from`.

        Args:
            labels: One of these:

                - The path of a sheet, or of an export of Label Studio, doccano, Prodigy or Argilla.
                - A mapping from ids to labels.
                - A DataFrame, `datasets.Dataset` or list of dicts, with the column `label`, and `id` or the
                  inputs. Rows without a label are passed over. The fields of a flat schema may have a
                  column each.
                - A list with a label, or None, for each of `pending` in order, or with an `annotator`
                  of `pending_for`.
            new_classes: Classes to add to the task.
            annotator: Who gave the labels. By default a table's column `annotator` says so. A label without a
                name replaces the answers so far.
            by_model: The name of the model that gave the labels. They replace no person's, are no
                demonstrations, and never enter the hold-out. Its answers that are no label are left out.
            ruling: Whether the labels settle conflicts. A ruling counts whatever annotators say.
            checked: Whether people have checked the table as it is now. Otherwise a file of predictions is a
                model's labels, an import replaces no person's label, and an old sheet undoes no correction.
            add_rows: Whether to add the rows whose text the bank lacks, such as corrected predictions.
            label_column: A table's column of labels. By default `label`, or what the task or pool calls it.
            confidence_column: With `by_model`, the column that says how sure it was. As for `create`.
            encoding: The encoding of a text file, such as "cp1252" or "utf-16". By default UTF-8.

        Returns:
            An `icl.Recorded`, which counts what changed.

        Raises:
            IclError: If a label is not a class or breaks the schema, or an id is unknown or is not that of
                its text.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> sheet = bank.select(2).to_frame()
            >>> sheet["label"] = ["billing", "skip"]
            >>> bank.label(sheet)
            Recorded(added=1, corrected=0, skipped=1, unchanged=0)
        """
        options = importer.LabelOptions(
            new_classes, annotator, by_model, ruling, checked, add_rows, label_column, confidence_column
        )
        return importer.import_labels(self._store, with_encoding(labels, encoding), options)

    def teach(
        self,
        model: ModelSource,
        n: int | None = None,
        *,
        max_cost: float | None = None,
        name: str | None = None,
        dry_run: bool = False,
        **settings: Any,
    ) -> Taught:
        """Has a language model label the pool, for `hybrid` and `tuned` to learn from. This is `icl teach`.

        Up to half of the texts are those that people label, on which the model is judged. It never sees a
        text's own label. If a call is stopped, the same call goes on from there.

        Args:
            model: A spec such as "hf:ID" or "openai:NAME", or an `icl.Engine` or `icl.Learner`.
            n: How many texts the model is asked about in all, with those of earlier calls. By default 1,000,
                or enough for all of people's texts, and with `max_cost` the whole pool.
            max_cost: The most dollars that this call may spend on a server. Reaching it is no error.
            name: The model's name in the bank. By default its spec, without the path to a folder.
            dry_run: Whether only to forecast the requests, tokens and cost. No paid request is sent.
            **settings: The settings of that spec, such as `price` or `max_shots`. By default `retrieval` is
                "similar", and `calibrate` and `blend` are off.

        Returns:
            An `icl.Taught`, which counts the labels and the cost.

        Raises:
            IclError: If the outputs are not classes or tags, or the model cannot be loaded or reached. The
                labels so far are kept.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.teach("hf:distilbert/distilgpt2", 4, max_shots=2).labels
            4
        """
        pool = self._loaded.stored_pool()
        return teach(
            self._store, pool, model, settings, total=n, max_cost=max_cost, name=name, dry_run=dry_run
        )

    def add(self, query: Query, label: Output, *, annotator: str | None = None) -> Recorded:
        """Records a label for any text, whether or not it is in the pool.

        Args:
            query: The text, or a mapping of the task's inputs.
            label: Its label: for tags a list, and for a schema a dict.
            annotator: Who gave it.

        Returns:
            An `icl.Recorded`.

        Raises:
            IclError: If the text is empty, or the label is not a class.

        Examples:
            >>> icl.Bank.open("tickets").add("I forgot my PIN", "login").added
            1
        """
        fields = dict(self.task.example(query).fields)
        submission = Submission("The example", "", fields, as_text(label), exact=True, annotator=annotator)
        return importer.record(self._store, [submission])

    def skip(self, example_id: str, *, annotator: str | None = None) -> Recorded:
        """Skips an example, so that it is not offered again. A label that it had is withdrawn.

        Args:
            example_id: The example's id.
            annotator: Who skips it. Then only that person's label is withdrawn.

        Returns:
            An `icl.Recorded`.

        Raises:
            IclError: If the bank has no such id.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.skip(bank.select(1).examples[0].id).skipped
            1
        """
        skip = by_id(example_id, "")._replace(skipped=True, withdraws=True, annotator=annotator)
        return importer.record(self._store, [skip])

    def reopen(self, example_id: str, *, annotator: str | None = None) -> Recorded:
        """Takes back an example's label or skip, so that it is pending.

        Args:
            example_id: The example's id.
            annotator: Whose answer to take back. By default everyone's.

        Returns:
            An `icl.Recorded`.

        Raises:
            IclError: If the bank has neither offered the example nor an answer for it.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> example = bank.demonstrations[0].example
            >>> bank.reopen(example.id).corrected, bank.pending == [example]
            (1, True)
        """
        return importer.reopen(self._store, example_id, annotator)

    def add_class(self, name: str) -> None:
        """Adds a class or tag, unless the bank has it. This is `icl classes --add`.

        Args:
            name: Its name. A notice says if it resembles another's.

        Raises:
            IclError: If the name is empty, or the outputs are not classes or tags.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.add_class("returns")
            >>> list(bank.task.classes)
            ['delivery', 'billing', 'login', 'returns']
        """
        importer.record(self._store, [], [as_text(name)])

    def rename_class(self, name: str, new_name: str) -> None:
        """Renames a class, or merges it into another. This is `icl classes --rename`.

        All labels follow, in the hold-out too, and so does its description. Old sheets can still be read.

        Args:
            name: The class.
            new_name: Its new name. If another class has that, the two become one, which cannot be undone.

        Raises:
            IclError: If there is no such class, or only one would be left.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.rename_class("login", "account")
            >>> bank.predictor().predict(["I cannot log in"])[0].output
            'account'
        """
        self._store.change_classes(renaming, as_text(name), as_text(new_name))

    def describe_class(self, name: str, description: str) -> None:
        """Describes a class, for `hybrid` and for prompts. This is `icl classes --describe`.

        Args:
            name: The class.
            description: A sentence about it. An empty one removes the description.

        Raises:
            IclError: If there is no such class.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.describe_class("login", "Passwords and locked accounts")
            >>> bank.task.descriptions
            {'login': 'Passwords and locked accounts'}
        """
        self._store.change_classes(describing, as_text(name), description)

    def reopen_class(self, name: str) -> Recorded:
        """Sends a class's examples back to be labelled again, as to split it. This is `icl classes --reopen`.

        Args:
            name: The class. Its examples become pending, and those of the hold-out stay held out.

        Returns:
            An `icl.Recorded`, whose `corrected` counts them.

        Raises:
            IclError: If there is no such class.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.reopen_class("login").corrected == len(bank.pending)
            True
        """
        with (store := self._store).locked():
            label, labels_in = require_class(store.task, as_text(name)), store.task.output_type.labels_in
            labelled = [*store.state.labelled(), *store.state.labelled(holdout=True)]
            return store.record(
                [Answer.about(one.example) for one in labelled if label in labels_in(one.output)]
            )

    def merge(self, other: "str | Path | Bank") -> dict[str, int]:
        """Adds the answers, classes and rounds of another copy of this bank. This is `icl merge`.

        Args:
            other: The copy, or its folder. It stays as it is.

        Returns:
            How many `answers` and `rounds` were new.

        Raises:
            IclError: If it is no copy of this bank.

        Examples:
            >>> import shutil
            >>> copy = icl.Bank.open(shutil.copytree("tickets", "copy"))
            >>> _ = copy.add("I forgot my PIN", "login")
            >>> icl.Bank.open("tickets").merge(copy)
            {'answers': 1, 'rounds': 0}
        """
        return merge_banks(
            self._store, other._store if isinstance(other, Bank) else BankStore(user_path(other))
        )

    def status(
        self, model: ModelSource | None = None, *, max_cost: float | None = None, **settings: Any
    ) -> Status:
        """Measures whether the labels are enough. This is `icl status`.

        Args:
            model: The model to score on the hold-out: its spec, or an `icl.Learner`. By default that of
                `predictor`, if the bank has one.
            max_cost: The most dollars that the model may spend on a server.
            **settings: The settings of that spec.

        Returns:
            An `icl.Status`. It has an `estimate` only if the bank has a labelled hold-out.

        Raises:
            IclError: If the model cannot be loaded, or cannot do the task.

        Examples:
            >>> icl.Bank.open("tickets").status("linear").estimate["metric"]
            'accuracy'
        """
        has_holdout = bool(self._store.state.labelled(holdout=True))
        if model and not has_holdout:
            notify("There is no estimate without a labelled hold-out. Draw one with `icl select --holdout`.")
        store = self._store
        has_default = (store.manifest.model or self.task.output_type.has_labels) and has_enough_classes(
            self.task
        )
        scores_model = has_holdout and bool(model or has_default)
        pool = self._loaded.stored_pool()
        return bank_status(store, pool, model or None, settings, max_cost, scores_model=scores_model)

    def evaluate(
        self,
        source: Source,
        model: ModelSource | None = None,
        *,
        label_column: str | None = None,
        precision: float | None = None,
        recall: Mapping[str, float] | None = None,
        confidence: float | None = None,
        encoding: str | None = None,
        max_cost: float | None = None,
        **settings: Any,
    ) -> Evaluation:
        """Scores a model on a labelled table. This is `icl evaluate`.

        Args:
            source: The texts with their labels, in any form that `create` takes for a pool. Rows without a
                label are left out, and so are those that the model has learnt from.
            model: A spec, or an `icl.Learner` or `icl.Engine`. By default that of `predictor`.
            label_column: The table's column of labels. By default the task's output column.
            precision: As for `predictor`. The result then says what was answered, and how much of it rightly.
            recall: As for `predictor`.
            confidence: As for `predictor`.
            encoding: The encoding of a text file, such as "cp1252" or "utf-16". By default UTF-8.
            max_cost: The most dollars that the model may spend on a server.
            **settings: The settings of that spec.

        Returns:
            An `icl.Evaluation`, with the scores and their intervals, the classes, confusions and errors.

        Raises:
            IclError: If the model cannot be loaded, a label is not a class, or no row is left to score.

        Examples:
            >>> table = [{"text": "I cannot log in", "label": "login"}]
            >>> icl.Bank.open("tickets").evaluate(table).estimate["value"]
            1.0
        """
        table = with_encoding(source, encoding)
        predictor = self.predictor(
            model, precision=precision, recall=recall, confidence=confidence, max_cost=max_cost, **settings
        )
        return evaluate_table(predictor, table, label_column)

    def shares(
        self, source: Source | None = None, *, by: str | None = None, encoding: str | None = None
    ) -> Shares:
        """Estimates the share of the rows that each class or tag has. This is `icl shares`.

        Counting predictions would be biased, so `hybrid`'s probabilities are corrected on the hold-out.

        Args:
            source: A table, in any form that `create` takes for a pool. By default the pool. For another
                table it assumes that only the mix of the classes differs.
            by: A kept column of the pool, or a column of `source`. Each of its values gets its own shares.
            encoding: The encoding of a text file, such as "cp1252" or "utf-16". By default UTF-8.

        Returns:
            An `icl.Shares`: for each class a dict with the `value`, and a 95% interval from `low` to `high`.
            With `by`, it has that for each group.

        Raises:
            IclError: If the outputs are not classes or tags, no hold-out is labelled, there is no such
                column, or the table's texts are unlike the pool.

        Examples:
            >>> share = icl.Bank.open("tickets").shares()["billing"]
            >>> share["low"] < share["value"] < share["high"]
            True
        """
        from icl.bank.quality.shares import estimate_shares

        table = None if source is None else with_encoding(source, encoding)
        return estimate_shares(self._store, self._loaded.labelled_set(), table, by)

    def picture(self, path: str | Path | None = None) -> Path | None:
        """Plots the pool on its first two principal components, with the picks marked.

        Args:
            path: The image file. By default pool.png in the bank's folder.

        Returns:
            The file's path, or None if the bank's copy of the pool was deleted.

        Raises:
            IclError: If the file cannot be written.

        Examples:
            >>> icl.Bank.open("tickets").picture().name
            'pool.png'
        """
        if not (pool := self._loaded.stored_pool()).has_rows:
            return None
        target = self._store.picture_file if path is None else user_path(path)
        export.plot_pool(self._store.state, pool, target)
        return target

    def predictor(
        self,
        model: ModelSource | None = None,
        *,
        precision: float | None = None,
        recall: Mapping[str, float] | None = None,
        confidence: float | None = None,
        max_cost: float | None = None,
        **settings: Any,
    ) -> ValidatedPredictor:
        """Fits a model to the labels as they are now.

        Args:
            model: A spec such as "hybrid", "tuned" or "hf:ID", or an `icl.Learner` or `icl.Engine`. By
                default that of the run that the bank was started from, or else "hybrid".
            precision: The share of the answers that must be right, such as 0.9. Other queries get the status
                "abstained". It is shown on the hold-out, and holds for queries that are like the pool.
            recall: For a class or tag, the share of its texts that must be found, such as `{"spam": 0.9}`.
                Its threshold is set so that the hold-out shows this. It does not go with a `precision`.
            confidence: How sure that precision or recall must be. By default 0.9.
            max_cost: The most dollars that this predictor may spend on a server, over all of its calls.
            **settings: The settings of that spec.

        Returns:
            An `icl.Predictor`. Later labels do not change it. Its `save` writes it to a folder.

        Raises:
            IclError: If the model cannot be loaded, or cannot do the task.

        Examples:
            >>> predictor = icl.Bank.open("tickets").predictor("knn", temperature=0.05)
            >>> predictor.predict(["I cannot log in"])[0].output
            'login'
        """
        promise = read_promise(precision, recall, confidence)
        labelled = self._loaded.labelled_set()
        return fit_to_bank(self._store, labelled, model, settings, max_cost).with_promise(promise)

    def predict_rows(
        self,
        source: Source,
        model: ModelSource | None = None,
        *,
        show_prompt: bool = False,
        precision: float | None = None,
        recall: Mapping[str, float] | None = None,
        confidence: float | None = None,
        encoding: str | None = None,
        max_cost: float | None = None,
        **settings: Any,
    ) -> Iterator[dict[str, Any]]:
        """Predicts for a table of any length, row by row. This is `icl predict` on a file.

        Args:
            source: The queries, in any form that `create` takes for a pool.
            model: A spec, or an `icl.Learner` or `icl.Engine`. By default that of `predictor`.
            show_prompt: Whether to add each row's `prompt`.
            precision: As for `predictor`. Each row then has a `best_guess`, which is set if it is abstained.
            recall: As for `predictor`.
            confidence: As for `predictor`.
            encoding: The encoding of a text file, such as "cp1252" or "utf-16". By default UTF-8.
            max_cost: The most dollars to spend on a server. Replies are cached, so a later call goes on.
            **settings: The settings of that spec.

        Returns:
            An iterator of dicts, with the `id`, the inputs, any kept columns, `output`, `status`,
            `probability`, `probabilities` and `demonstration_ids`. A row that cannot be read is "invalid".

        Raises:
            IclError: If the model cannot be loaded, or, while iterating, if the table cannot be read or the
                cost limit is reached.

        Examples:
            >>> rows = icl.Bank.open("tickets").predict_rows([{"id": "q1", "text": "I cannot log in"}])
            >>> [(row["id"], row["output"]) for row in rows]
            [('q1', 'login')]
        """
        queries = self._read_queries(source, encoding)
        predictor = self.predictor(
            model, precision=precision, recall=recall, confidence=confidence, max_cost=max_cost, **settings
        )
        return prediction_rows(predictor, queries, with_prompt=show_prompt)

    def forecast(
        self,
        source: Source,
        model: ModelSource | None = None,
        *,
        precision: float | None = None,
        recall: Mapping[str, float] | None = None,
        confidence: float | None = None,
        encoding: str | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        """Counts what `predict_rows` would ask a language model. This is `icl predict --dry-run`.

        It sends no paid request. Cached replies are left out, and so is asking again after a reply that is
        not known yet.

        Args:
            source: The queries, in any form that `create` takes for a pool.
            model: A spec, or an `icl.Learner` or `icl.Engine`. By default that of `predictor`.
            precision: As for `predictor`. The hold-out's rows are then counted too.
            recall: As for `predictor`.
            confidence: As for `predictor`.
            encoding: The encoding of a text file, such as "cp1252" or "utf-16". By default UTF-8.
            **settings: The settings of that spec.

        Returns:
            A dict with the `rows`, `requests` and `input_tokens`, the most `output_tokens` and `cost` (None
            without a `price`), estimates of the `cached_tokens` and the `cost_if_cached`, and what did the
            `counting` of tokens.

        Raises:
            IclError: If the model cannot be loaded, or a row cannot be read.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> plain = {"calibrate": False, "blend": 0}
            >>> bank.forecast(["I cannot log in"], "hf:distilbert/distilgpt2", **plain)["requests"]
            1
        """
        queries = self._read_queries(source, encoding)
        if read_promise(precision, recall, confidence):
            queries = chain((example for example, _ in self._store.state.answered_holdout()), queries)
        chosen = chosen_model(self._store.manifest.model, self.task, model, settings)
        return forecast_predictions(self._loaded.labelled_set(), *chosen, queries)

    def prompter(
        self,
        max_context: int = 2048,
        *,
        tokenizer: str | None = None,
        max_shots: int | None = None,
        max_new_tokens: int | None = None,
        max_classes: int | None = None,
        retrieval: RetrieverSpec | None = None,
    ) -> Prompter:
        """Returns a builder of prompts, for a model that you call yourself.

        Args:
            max_context: The most tokens of a prompt together with its reply.
            tokenizer: The hub id or folder of the model's tokenizer. Without one, tokens are overestimated.
            max_shots: The most demonstrations in a prompt. By default as many as fit.
            max_new_tokens: The room to leave for the reply. By default the task's.
            max_classes: The most classes or tags that a prompt lists: the query's likeliest. By default all.
            retrieval: What ranks the demonstrations, as for `icl.FewShot`. By default the bank's.

        Returns:
            A prompter, with `text(query)`, `messages(query)` and `parse(reply, query)`.

        Raises:
            IclError: If a setting is wrong, or the tokenizer cannot be loaded.

        Examples:
            >>> prompter = icl.Bank.open("tickets").prompter(max_context=1000, max_shots=2)
            >>> len(prompter.messages("Where is my parcel?"))
            5
        """
        limits = {"max_shots": max_shots, "max_classes": max_classes, "max_new_tokens": max_new_tokens}
        return Prompter(self._loaded.labelled_set(), max_context, tokenizer, retrieval=retrieval, **limits)

    def nearest(
        self, queries: Queries, k: int = 4, *, retrieval: RetrieverSpec = DEFAULT_RETRIEVER
    ) -> list[list[Demonstration]]:
        """Retrieves demonstrations for each query.

        Args:
            queries: A list of texts or of dicts, or a DataFrame or `datasets.Dataset` with the task's inputs.
            k: How many demonstrations to give for each.
            retrieval: What ranks the demonstrations, as for `icl.FewShot`. By default their similarity.

        Returns:
            For each query, up to `k` demonstrations in prompt order: by default the most similar is the last.

        Raises:
            IclError: If `k` is not a whole number, or a query lacks an input.

        Examples:
            >>> icl.Bank.open("tickets").nearest(["I cannot log in"], k=2)[0][-1].output
            'login'
        """
        if not is_integer(k) or k < 0:
            raise IclError(f"k must be a whole number, 0 or more. Got {k!r}.")
        retriever = self._loaded.prepared_retriever(retrieval, int(k))
        rankings = retriever.retrieve(as_examples(self.task, queries))
        return [retriever.prompt_order(list(islice(ranking, k))) for ranking in rankings]

    def export(self, path: str | Path, format: str, *, holdout: bool = False, k: int | None = None) -> int:
        """Writes the model, the labels or the pool's graph. This is `icl export`.

        Args:
            path: The file to write, or for "model" the folder.
            format: "model" for what `predictor().save(path)` writes; "jsonl", "csv" or "parquet" for the
                demonstrations; "label-studio" for the pending and labelled examples as tasks; "graphml" for
                the vote graph.
            holdout: Whether to write the hold-out in place of the demonstrations.
            k: For "graphml", the number of edges from each text.

        Returns:
            The number of rows, tasks or nodes, or of the labels that the model was fitted to.

        Raises:
            IclError: If the arguments do not go together, or the file is one that the bank needs.

        Examples:
            >>> bank = icl.Bank.open("tickets")
            >>> bank.export("labels.jsonl", "jsonl") == len(bank.demonstrations)
            True
        """
        target = user_path(path)
        export.check_export(self._store, target, format, only_holdout=holdout, k=k)
        if format == "model":
            (predictor := self.predictor()).save(target)
            return predictor.provenance.labels
        if format == "graphml":
            return export.write_graphml(self._store.state, self._loaded.stored_pool(), k, target)
        return export.write_labels(self._store, target, format, only_holdout=holdout)

    def to_dataset(self, *, holdout: bool = False) -> Any:
        """Returns the demonstrations as a Hugging Face data set.

        Args:
            holdout: Whether to give the hold-out instead.

        Returns:
            A `datasets.Dataset` with the id, the inputs and `label`, which for classes is a `ClassLabel`,
            for tags a list of those, and for a schema JSON text.

        Examples:
            >>> icl.Bank.open("tickets").to_dataset().features["label"].names
            ['delivery', 'billing', 'login']
        """
        return export.as_dataset(self._store, only_holdout=holdout)

    def graph(self, k: int | None = None) -> Any:
        """Returns the pool's vote graph, in which each text points to its nearest neighbours.

        Args:
            k: The number of edges from each text. By default 150, or fewer to keep to a million in all.

        Returns:
            A `networkx.DiGraph`. Nodes have `text`, `label` and `state`, and edges the cosine as `weight`.

        Raises:
            IclError: If the bank's copy of the pool was deleted.

        Examples:
            >>> graph = icl.Bank.open("tickets").graph(k=3)
            >>> graph.number_of_edges() == 3 * graph.number_of_nodes()
            True
        """
        return export.vote_graph(self._store.state, self._loaded.stored_pool(), k)

    def change_embedder(self, embedder: str) -> None:
        """Moves the bank to another form of its embedder, such as the ONNX one. This is `icl embedder`.

        Args:
            embedder: The spec of an embedder that gives the same vectors, which is checked.

        Raises:
            IclError: If it gives other vectors. The bank then stays as it was.

        Examples:
            >>> icl.Bank.open("tickets").change_embedder("onnx:Xenova/all-MiniLM-L6-v2")
        """
        if not isinstance(embedder, str):
            raise IclError("A bank records an embedder by its spec. Pass an object to `Bank.open` instead.")
        self._loaded.change_embedder(embedder)

    def _read_queries(self, source: Source, encoding: str | None) -> Iterator[Example]:
        source = with_encoding(source, encoding)
        pool = self._store.manifest.pool
        return read_queries(source, self.task, pool.id_column, pool.keep)

    def labelled_set(self) -> LabelledSet:
        """Returns the task, pool and demonstrations that a learner's `fit` needs. It is not public."""
        return self._loaded.labelled_set(notify_if_empty=False)

    @property
    def _store(self) -> BankStore:
        return self._loaded.store


def for_another_thread(bank: Bank) -> Bank:
    """A copy that reads the folder for itself, so that its labels hold still. It shares the embedder."""
    other = copy.copy(bank)
    other._loaded = bank._loaded.for_another_thread()
    return other


def embedder_of(bank: Bank) -> Embedder:
    return bank._loaded.embedder


def store_of(bank: Bank) -> BankStore:
    return bank._store
