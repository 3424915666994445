"""The networks that are fine-tuned: a classification head, or a cloze model that predicts label words."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from icl.learners.masked.inputs import Encoded, Tokens
from icl.learners.masked.soft_prompt import INIT_STD, SoftPrompt
from icl.learners.masked.unpadding import skipping_padding

HEAD_DROPOUT = 0.1


class Outputs(NamedTuple):
    """The result of a forward pass.

    The first `answers` columns of `logits` belong to the labels or choices. The loss is taken over all
    columns.
    """

    logits: Tensor
    answers: int
    features: Tensor
    first_token: Tensor


class Network(nn.Module):
    """The base class of both networks. `encoder` is PromptAL's E, which is frozen and uses no dropout."""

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
        """Return the encoding E(x) of each input. Without an encoder, the result has no columns."""
        if self.encoder is None:
            return torch.zeros(len(batch), 0, device=self.model.device)
        states: Tensor = self.encoder(**self.padded([item.plain[0] for item in batch])).last_hidden_state
        return states[:, 0].float().clone()

    def full_precision(self) -> torch.autocast:
        """Turn autocast off, for a head. 16-bit logits move in steps of up to 1/8, and so would tie."""
        return torch.autocast(self.model.device.type, enabled=False)

    def padded(self, rows: Sequence[Tokens]) -> dict[str, Tensor]:
        """Pad the rows into a batch of the model's inputs."""

        def pad(values: Sequence[Sequence[int]], padding_value: int = 0) -> Tensor:
            tensors = list(map(torch.tensor, values))
            return pad_sequence(tensors, batch_first=True, padding_value=padding_value).to(self.model.device)

        columns = {
            "input_ids": pad([row.ids for row in rows], self.model.config.pad_token_id or 0),
            "attention_mask": pad([[1] * len(row.ids) for row in rows]),
        }
        if any(any(row.types or ()) for row in rows):
            columns["token_type_ids"] = pad([row.types or () for row in rows])
        return columns


class Classifier(Network):
    """A backbone with RoBERTa's classification head on the first token.

    If `classes` is 0, the task is multiple choice, and the head gives each choice one score.
    """

    def __init__(self, model: Any, classes: int) -> None:
        super().__init__(model)
        width = model.config.hidden_size
        hidden = nn.Linear(width, width)
        output_layer = nn.Linear(width, classes or 1)
        for layer in hidden, output_layer:
            nn.init.normal_(layer.weight, std=INIT_STD)
            nn.init.zeros_(layer.bias)
        self.head = nn.Sequential(
            nn.Dropout(HEAD_DROPOUT), hidden, nn.Tanh(), nn.Dropout(HEAD_DROPOUT), output_layer
        )

    def forward(self, batch: Sequence[Encoded], contexts: Tensor) -> Outputs:
        sizes = [len(item.plain) for item in batch]
        inputs = self.padded([row for item in batch for row in item.plain])
        with skipping_padding(self.model, inputs["attention_mask"]):
            states = self.model(**inputs).last_hidden_state[:, 0].float()
        with self.full_precision():
            scores = self.head(states)
        scores_by_example = [part.flatten() for part in scores.split(sizes)]
        logits = pad_sequence(scores_by_example, batch_first=True, padding_value=-torch.inf)
        features = torch.stack([part.mean(dim=0) for part in states.split(sizes)])
        return Outputs(logits, logits.shape[1], features, features)


class Verbaliser(nn.Module):
    """Maps vocabulary logits to label logits, followed by the logits of all other tokens.

    A label word of several tokens gets the mean of their logits plus a learned term. Without that term, "card
    fee" could never beat both "card" and "fee".
    """

    token_ids: Tensor
    token_weights: Tensor
    is_multi_token: Tensor

    def __init__(self, words: Sequence[Sequence[int]], width: int) -> None:
        super().__init__()
        token_ids = sorted({token for word in words for token in word})
        token_weights = [[word.count(token) / len(word) for word in words] for token in token_ids]
        self.register_buffer("token_ids", torch.tensor(token_ids), persistent=False)
        self.register_buffer("token_weights", torch.tensor(token_weights), persistent=False)
        self.register_buffer(
            "is_multi_token", torch.tensor([len(word) > 1 for word in words]), persistent=False
        )
        self.offsets = nn.Parameter(torch.zeros(width, len(words)))

    def forward(self, vocabulary_logits: Tensor, states: Tensor) -> Tensor:
        labels = (
            vocabulary_logits[:, self.token_ids] @ self.token_weights
            + states @ self.offsets * self.is_multi_token
        )
        return torch.cat([labels, vocabulary_logits.index_fill(1, self.token_ids, -torch.inf)], dim=1)


class Cloze(Network):
    """Classifies by predicting a label's word at the mask token (PromptAL's equations 3 and 4).

    The input is the first token, then the soft prompt if there is one, then the text with its mask.
    """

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
        mask_positions = torch.tensor([row.mask_at for row in rows], device=self.model.device)
        if self.prompt is not None:
            text = self.model.get_input_embeddings()(inputs["input_ids"])
            attention_mask = inputs["attention_mask"]
            prompt = self.prompt(contexts)
            mask_positions += prompt.shape[1] * (mask_positions > 0)
            inputs = {
                "inputs_embeds": torch.cat([text[:, :1], prompt, text[:, 1:]], dim=1),
                "attention_mask": nn.functional.pad(attention_mask, (prompt.shape[1], 0), value=1),
            }
        captured: list[Tensor] = []

        def keep_mask_only(module: nn.Module, arguments: object, output: Any) -> None:
            """Pass only the mask's hidden state to the vocabulary head.

            This hooks the encoder's output, since each architecture names its head differently.
            """
            states = output.last_hidden_state.float()
            captured.extend([states[torch.arange(len(rows)), mask_positions], states[:, 0].clone()])
            output["last_hidden_state"] = captured[0][:, None]
            stack.enter_context(self.full_precision())

        with ExitStack() as stack:
            stack.enter_context(self.model.base_model.register_forward_hook(keep_mask_only))
            stack.enter_context(skipping_padding(self.model.base_model, inputs["attention_mask"]))
            vocabulary_logits = self.model(**inputs).logits[:, 0]
            logits = self.verbaliser(vocabulary_logits, captured[0])
        return Outputs(logits, len(self.verbaliser.is_multi_token), *captured)
