"""Fine-tunes the encoder once for each fold of the labels, judges it on them, and averages the weights.

So every label validates, and the one model that is kept has learnt from all of them.
"""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModel

from icl.core.checkpoints import checkpoint_revision, hub_revision, require_unchanged
from icl.core.errors import IclError, first_line
from icl.core.files import folder_or_name, stored_bytes
from icl.core.hashing import digest
from icl.core.records import Demonstration
from icl.embedding.middle_layers import blocks_of
from icl.embedding.model_files import ModelFiles
from icl.engines.devices import find_device
from icl.learners.embedding_predictor import target_matrix
from icl.learners.hybrid.model import fit_classes
from icl.learners.hybrid.model_labels import labels_key
from icl.learners.labelled_set import LabelledSet, in_hash_order
from icl.learners.network.inputs import InputFormat, Inputs
from icl.learners.network.learner import NetworkLearner, StoredWeights
from icl.learners.network.training import NetworkTrainer, stored_weights, write_weights
from icl.learners.registry import LEARNERS
from icl.learners.tuned.learner import FOLDS, TuningSettings, corrected_model_labels, learnt_classes
from icl.learners.tuned.predictor import mix

LOGIT_SCALE = 8
LABEL_SMOOTHING = 0.05
#: The token embeddings and this share of the blocks stay as they are, which saves a quarter of the time.
FROZEN_SHARE = 1 / 3
#: Its possible shares of the mixture, and the log-likelihood that each must add to the held-out labels.
#: Alone it is usually no better than `hybrid` but errs elsewhere, so a large share needs more evidence.
COST_BY_SHARE = {0.0: 0.0, 0.3: 1.0, 0.5: 2.0, 0.7: 3.0, 0.9: 5.0}
#: The head starts from so many labels at most, which are read so many at a time.
MAX_HEAD_LABELS, HEAD_BATCH = 1000, 8


class CosineClassifier(nn.Module):
    """The logits are the scaled cosines of a text's centred mean state to a vector for each class."""

    centre: Tensor
    share: Tensor

    def __init__(self, encoder: Any, classes: int) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(False)
        blocks = blocks_of(encoder)
        blocks[round(FROZEN_SHARE * len(blocks)) :].requires_grad_(True)
        self.head = nn.Parameter(torch.zeros(classes, encoder.config.hidden_size))
        self.register_buffer("centre", torch.zeros(encoder.config.hidden_size))
        self.register_buffer("share", torch.zeros(1))

    def mean_states(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states: Tensor = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1)
        return (states * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        vectors = normalize(self.mean_states(input_ids, attention_mask) - self.centre)
        return LOGIT_SCALE * vectors @ normalize(self.head).T


class EncoderLearner(NetworkLearner):
    """Trains one `CosineClassifier`."""

    settings_class = TuningSettings
    settings: TuningSettings

    def __init__(self, settings: TuningSettings, labelled: LabelledSet) -> None:
        embedder = labelled.pool.embedder
        if settings.encoder:
            name = folder_or_name(settings.encoder, Path())
            self._files = ModelFiles(name, checkpoint_revision(name))
        elif checkpoint := embedder.source.checkpoint:
            self._files = ModelFiles(*checkpoint)
        else:
            raise IclError(
                f"The embedder {embedder.name} has no model to fine-tune. Name one with the setting "
                "`encoder`, such as intfloat/e5-small-v2."
            )
        self.name = self._files.name
        self.settings = settings.model_copy(update={"seed": settings.seed + labelled.seed})

    def identity(self, labelled: LabelledSet) -> str:
        versions = LEARNERS["tuned"].version, LEARNERS["hybrid"].version
        return digest(versions, self._files.revision, self.settings.model_dump())

    def tokenizer(self, labelled: LabelledSet) -> str:
        if not (path := self._files.path("tokenizer.json")):
            raise IclError(f"{self.name} cannot be fine-tuned, since it has no tokenizer.json.")
        return stored_bytes(path).decode()

    def input_format(self, labelled: LabelledSet) -> InputFormat:
        return InputFormat(
            max_tokens=min(self.settings.max_context, self._files.window()),
            pad_id=self._files.config("config.json").get("pad_token_id") or 0,
            pairs=False,
            prefix=self._files.default_prompt() or self._files.prompt(),
        )

    def network(self, labelled: LabelledSet) -> nn.Module:
        name, revision = self._files.name, self._files.revision
        require_unchanged(name, revision)
        try:
            encoder = AutoModel.from_pretrained(
                name, revision=hub_revision(name, revision), dtype="float32", trust_remote_code=False
            )
        except Exception as error:  # Each weight format raises its own types of error.
            raise IclError(f"{name} cannot be fine-tuned: {first_line(error)}") from None
        if encoder.config.is_encoder_decoder:
            raise IclError(f"{name} cannot be fine-tuned, since it has a decoder. Name another `encoder`.")
        return CosineClassifier(encoder, len(labelled.task.classes))

    @torch.no_grad()
    def initialize(self, network: nn.Module, labelled: LabelledSet, previous: StoredWeights | None) -> None:
        """The head starts at the classes' centred means, so that the first steps do not wreck the encoder."""
        assert isinstance(network, CosineClassifier)
        network.to(find_device(self.settings.device)).eval()
        inputs = Inputs(labelled.task, self.tokenizer(labelled), self.input_format(labelled))
        demos = in_hash_order(labelled.demonstrations)[:MAX_HEAD_LABELS]
        demos.sort(key=lambda demo: len(demo.example.text))
        parts = []
        for start in range(0, len(demos), HEAD_BATCH):
            batch = inputs.batch([inputs.encode(demo.example) for demo in demos[start : start + HEAD_BATCH]])
            tensors = {
                name: torch.from_numpy(array).to(network.centre.device) for name, array in batch.items()
            }
            parts.append(network.mean_states(**tensors))
        states = torch.cat(parts)
        network.centre.copy_(states.mean(dim=0))
        targets = torch.tensor(target_matrix(labelled.task, demos).toarray()).to(states)
        means = targets.T @ normalize(states - network.centre) / targets.sum(dim=0).clamp(min=1)[:, None]
        network.head.copy_(normalize(means - means.mean(dim=0)))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits, targets, label_smoothing=LABEL_SMOOTHING)


class FoldTrainer(NetworkTrainer):
    def data_digest(self, demonstrations: Sequence[Demonstration]) -> str:
        """It has what `hybrid` learns from too, since the two are validated together."""
        of_hybrid = self._labelled.pool.sample.digest, self._labelled.task.serialize()
        of_models = [labels_key(labels) for labels in self._labelled.model_labels.values()]
        return digest(super().data_digest(demonstrations), of_hybrid, *of_models)

    def train(self, demonstrations: Sequence[Demonstration], previous: Path | None, target: Path) -> None:
        labelled, task = self._labelled, self._labelled.task
        ordered = in_hash_order(demonstrations)
        classes = target_matrix(task, ordered).indices
        # Each class is dealt out to the folds in turn.
        folds = np.argsort(np.argsort(classes, kind="stable")) % FOLDS
        is_learnt = learnt_classes(task, ordered)
        mean_weights: dict[str, Tensor] = {}
        merits = {share: -cost for share, cost in COST_BY_SHARE.items()}
        for fold in np.unique(folds):
            kept, held_out = list(compress(ordered, folds != fold)), list(compress(ordered, folds == fold))
            hybrid, examples = fit_classes(labelled, kept).model, [demo.example for demo in held_out]
            network = self.trained([*kept, *corrected_model_labels(labelled, hybrid)], None)
            tuned = self._runner(network).read(list(map(self.inputs.encode, examples))).probabilities
            frozen = hybrid.probabilities(examples, labelled.space)
            given = np.arange(len(held_out)), classes[folds == fold]
            for share in merits:
                merits[share] += np.log(mix(frozen, tuned, is_learnt, share)[given]).sum()
            for name, weights in network.state_dict().items():
                mean = mean_weights.setdefault(name, weights.clone())
                if weights.is_floating_point():
                    mean.lerp_(weights, 1 / (int(fold) + 1))
        mean_weights["share"].fill_(max(merits, key=merits.__getitem__))
        network.load_state_dict(mean_weights)
        write_weights(network, target)

    def share_in(self, path: Path) -> float:
        """The share that the held-out labels gave the stored model, which is 0 if it did not help."""
        return float(stored_weights(path, "share"))
