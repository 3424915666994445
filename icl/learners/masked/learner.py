"""The `finetune:` and `promptal:` learners."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from icl.core.errors import IclError, suggest
from icl.core.hashing import digest
from icl.core.tokenization import FastTokenizer
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Traits
from icl.learners.masked.backbone import Backbone
from icl.learners.masked.networks import Classifier, Cloze, SoftPrompt
from icl.learners.masked.settings import FineTuning, SoftPrompting
from icl.learners.network.inputs import DEFAULT_CONTEXT, ClozePrompt, InputFormat, Inputs
from icl.learners.network.learner import NetworkLearner, StoredWeights
from icl.tasks.task import Task


class FineTune(NetworkLearner):
    """Trains all of a masked language model, with a new head or at a prompt's mask."""

    settings_class = FineTuning
    settings: FineTuning
    gives = NetworkLearner.gives | {"features", "first-token states", "dropout passes"}

    def __init__(self, name: str, /, **settings: Any) -> None:
        super().__init__(name, **settings)
        self._backbone = Backbone(name, self.settings.revision)
        self.fingerprint = self.identity()

    def identity(self, labelled: LabelledSet | None = None) -> str:
        """Banks' stored models are found by it."""
        return digest(self._backbone.checkpoint, self.settings.model_dump())

    def check(self, task: Task) -> None:
        super().check(task)
        if self.settings.predicts_at_mask and not task.output_type.has_classes:
            raise IclError("Choices have no label words. Use finetune: without a template.")
        # These refuse a template, context or label word that cannot work.
        self._inputs(task)
        if self.settings.predicts_at_mask:
            self._label_tokens(task)

    def traits(self, task: Task) -> Traits:
        wording = {"classes"} if self.settings.predicts_at_mask else set()
        if self.settings.template is True:
            wording |= {"template", "descriptions", "separator"}
        return replace(super().traits(task), wording=frozenset(wording))

    def tokenizer(self, labelled: LabelledSet) -> str | FastTokenizer:
        return self._backbone.plain_tokenizer

    def input_format(self, labelled: LabelledSet) -> InputFormat:
        return self._inputs(labelled.task).format

    def network(self, labelled: LabelledSet) -> nn.Module:
        if self.settings.predicts_at_mask:
            return Cloze(self._backbone.load(with_head=True), self._label_tokens(labelled.task))
        return Classifier(self._backbone.load(with_head=False), len(labelled.task.classes))

    def _inputs(self, task: Task) -> Inputs:
        backbone, tokenizer, settings = self._backbone, self._backbone.tokenizer, self.settings
        limit = settings.max_context or min(DEFAULT_CONTEXT, backbone.window)
        if limit > backbone.window:
            raise IclError(f"max_context is {limit}, but {backbone.name} takes {backbone.window} tokens.")
        marks = tokenizer.mask_token_id, tokenizer.cls_token_id, tokenizer.sep_token_id
        sample = tokenizer("x", "x" if len(task.inputs) > 1 or task.choices else None)
        input_format = InputFormat(
            max_tokens=limit - settings.soft_tokens,
            pad_id=backbone.config.pad_token_id or 0,
            token_types=any(sample.get("token_type_ids", ())),
            cloze=ClozePrompt(settings.template, *marks) if settings.predicts_at_mask else None,
        )
        return Inputs(task, backbone.plain_tokenizer, input_format)

    def _label_tokens(self, task: Task) -> list[list[int]]:
        """The token ids of each class's word."""
        words, inputs = dict(task.classes), self._inputs(task)
        for name, word in self.settings.label_words.items():
            if (label := task.output_type.find_class(name)) is None:
                raise IclError(f"label_words: {name!r} is not a label. {suggest(name, words)}")
            words[label] = word
        by_tokens: dict[tuple[int, ...], str] = {}
        for label, word in words.items():
            ids = tuple(inputs.token_ids(f" {word.strip()}"))
            if not word.strip() or not ids or self._backbone.tokenizer.unk_token_id in ids:
                raise IclError(
                    f"The model cannot spell {word!r}. Give {label!r} another word in label_words."
                )
            if by_tokens.setdefault(ids, label) != label:
                raise IclError(
                    f"{by_tokens[ids]!r} and {label!r} have the same word. Change one in label_words."
                )
        return list(map(list, by_tokens))


class SoftPromptTune(FineTune):
    """Trains the model together with a soft prompt, part of which is made for each input."""

    settings_class = SoftPrompting
    settings: SoftPrompting

    def __init__(self, name: str, /, **settings: Any) -> None:
        super().__init__(name, **settings)
        self.uses_previous = self.settings.sample_tokens > 0

    def check(self, task: Task) -> None:
        super().check(task)
        settings, config = self.settings, self._backbone.config
        width = getattr(config, "embedding_size", None) or config.hidden_size
        if settings.fusion == "attention" and width % settings.heads:
            raise IclError(f"heads must divide the model's width of {width}. Got {settings.heads}.")

    def network(self, labelled: LabelledSet) -> nn.Module:
        model = self._backbone.load(with_head=True)
        widths = model.config.hidden_size, model.get_input_embeddings().embedding_dim
        encoder = copy.deepcopy(model.base_model) if self.uses_previous else None
        return Cloze(model, self._label_tokens(labelled.task), SoftPrompt(self.settings, *widths), encoder)

    @torch.no_grad()
    def initialize(self, network: Any, labelled: LabelledSet, previous: StoredWeights | None) -> None:
        """The frozen encoder is the backbone that the previous round trained."""
        if previous:
            for name, weights in network.encoder.named_parameters():
                weights.copy_(previous(f"model.{network.model.base_model_prefix}.{name}"))
