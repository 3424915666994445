"""A backbone with a new head, or predicting a label's word at the mask."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from icl.learners.masked.inputs import Encoded, Tokens
from icl.learners.masked.soft_prompt import INITIAL_SPREAD, SoftPrompt
from icl.learners.masked.unpadding import skipping_padding

HEAD_DROPOUT = 0.1


class Outputs(NamedTuple):
    """The first `answers` logits are those of the labels or choices. The loss is taken over all."""

    logits: Tensor
    answers: int
    features: Tensor
    first_token: Tensor


class Network(nn.Module):
    """`encoder` is PromptAL's E: frozen, and without dropout."""

    def __init__(self, model: Any, encoder: Any = None) -> None:
        super().__init__()
        self.model = model
        self.encoder = None if encoder is None else encoder.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.encoder is not None:
            self.encoder.eval()
        return self

    def contexts(self, batch: Sequence[Encoded]) -> Tensor:
        """E(x), which has no columns without an encoder."""
        if self.encoder is None:
            return torch.zeros(len(batch), 0, device=self.model.device)
        states: Tensor = self.encoder(**self.padded([item.plain[0] for item in batch])).last_hidden_state
        return states[:, 0].float().clone()

    def full_precision(self) -> torch.autocast:
        """For heads. Logits in 16 bits move in steps of up to an eighth, and so would tie."""
        return torch.autocast(self.model.device.type, enabled=False)

    def padded(self, rows: Sequence[Tokens]) -> dict[str, Tensor]:
        def pad(values: Sequence[Sequence[int]], filler: int = 0) -> Tensor:
            return pad_sequence(list(map(torch.tensor, values)), True, filler).to(self.model.device)

        columns = {
            "input_ids": pad([row.ids for row in rows], self.model.config.pad_token_id or 0),
            "attention_mask": pad([[1] * len(row.ids) for row in rows]),
        }
        if any(any(row.types or ()) for row in rows):
            columns["token_type_ids"] = pad([row.types or () for row in rows])
        return columns


class Classifier(Network):
    """RoBERTa's head on the first token. With no `classes`, it gives each choice a score."""

    def __init__(self, model: Any, classes: int) -> None:
        super().__init__(model)
        width = model.config.hidden_size
        hidden, last = nn.Linear(width, width), nn.Linear(width, classes or 1)
        for layer in hidden, last:
            nn.init.normal_(layer.weight, std=INITIAL_SPREAD)
            nn.init.zeros_(layer.bias)
        self.head = nn.Sequential(nn.Dropout(HEAD_DROPOUT), hidden, nn.Tanh(), nn.Dropout(HEAD_DROPOUT), last)

    def forward(self, batch: Sequence[Encoded], contexts: Tensor) -> Outputs:
        sizes = [len(item.plain) for item in batch]
        inputs = self.padded([row for item in batch for row in item.plain])
        with skipping_padding(self.model, inputs["attention_mask"]):
            states = self.model(**inputs).last_hidden_state[:, 0].float()
        with self.full_precision():
            scores = self.head(states)
        logits = pad_sequence([part.flatten() for part in scores.split(sizes)], True, -torch.inf)
        features = torch.stack([part.mean(dim=0) for part in states.split(sizes)])
        return Outputs(logits, logits.shape[1], features, features)


class Verbaliser(nn.Module):
    """From the vocabulary's logits to those of the labels, followed by those of all other tokens.

    A word of several tokens gets their mean, plus a learned term, without which "card fee" could never
    beat both "card" and "fee".
    """

    pieces: Tensor
    shares: Tensor
    is_long: Tensor

    def __init__(self, words: Sequence[Sequence[int]], width: int) -> None:
        super().__init__()
        pieces = sorted({token for word in words for token in word})
        shares = [[word.count(token) / len(word) for word in words] for token in pieces]
        self.register_buffer("pieces", torch.tensor(pieces), persistent=False)
        self.register_buffer("shares", torch.tensor(shares), persistent=False)
        self.register_buffer("is_long", torch.tensor([len(word) > 1 for word in words]), persistent=False)
        self.offsets = nn.Parameter(torch.zeros(width, len(words)))

    def forward(self, vocabulary: Tensor, states: Tensor) -> Tensor:
        labels = vocabulary[:, self.pieces] @ self.shares + states @ self.offsets * self.is_long
        return torch.cat([labels, vocabulary.index_fill(1, self.pieces, -torch.inf)], dim=1)


class Cloze(Network):
    """p(y | x) = p(mask = word of y | first token, soft prompt, text with a mask): equations 3 and 4."""

    def __init__(
        self,
        model: Any,
        words: Sequence[Sequence[int]],
        prompt: SoftPrompt | None = None,
        encoder: Any = None,
    ) -> None:
        super().__init__(model, encoder)
        self.prompt = prompt
        self.verbaliser = Verbaliser(words, model.config.hidden_size)

    def forward(self, batch: Sequence[Encoded], contexts: Tensor) -> Outputs:
        rows = [item.cloze for item in batch if item.cloze]
        inputs = self.padded(rows)
        masks = torch.tensor([row.mask_at for row in rows], device=self.model.device)
        if self.prompt is not None:
            text, seen = self.model.get_input_embeddings()(inputs["input_ids"]), inputs["attention_mask"]
            prompt = self.prompt(contexts)
            masks += prompt.shape[1] * (masks > 0)
            inputs = {
                "inputs_embeds": torch.cat([text[:, :1], prompt, text[:, 1:]], dim=1),
                "attention_mask": nn.functional.pad(seen, (prompt.shape[1], 0), value=1),
            }
        kept: list[Tensor] = []

        def keep_mask_only(module: nn.Module, arguments: object, output: Any) -> None:
            """Architectures name their vocabulary heads differently, but all feed them this output."""
            states = output.last_hidden_state.float()
            kept.extend([states[torch.arange(len(rows)), masks], states[:, 0].clone()])
            output["last_hidden_state"] = kept[0][:, None]
            this_pass.enter_context(self.full_precision())

        with ExitStack() as this_pass:
            this_pass.enter_context(self.model.base_model.register_forward_hook(keep_mask_only))
            this_pass.enter_context(skipping_padding(self.model.base_model, inputs["attention_mask"]))
            vocabulary = self.model(**inputs).logits[:, 0]
            logits = self.verbaliser(vocabulary, kept[0])
        return Outputs(logits, len(self.verbaliser.is_long), *kept)
