"""The networks that are fine-tuned: a classification head, or a cloze model that predicts label words.

Each returns its logits, its features, and the states of the first token.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from icl.learners.masked.settings import SoftPrompting

HEAD_DROPOUT = 0.1
#: The standard deviation of new weights, as in BERT and RoBERTa.
INIT_STD = 0.02
#: With a smaller share of padding, gathering the real tokens costs more than it saves.
LEAST_PADDING = 0.1


class Classifier(nn.Module):
    """A backbone with RoBERTa's classification head on the first token.

    If `classes` is 0, the task is multiple choice, and the head gives each choice one score.
    """

    def __init__(self, model: Any, classes: int) -> None:
        super().__init__()
        self.model = model
        width = model.config.hidden_size
        hidden, output_layer = _new_layers(width, width, classes or 1)
        self.head = nn.Sequential(
            nn.Dropout(HEAD_DROPOUT), hidden, nn.Tanh(), nn.Dropout(HEAD_DROPOUT), output_layer
        )

    def forward(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        with skipping_padding(self.model, inputs["attention_mask"]):
            states = self.model(**inputs).last_hidden_state[:, 0].float()
        with _full_precision(states):
            return self.head(states), states, states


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


class SoftPrompt(nn.Module):
    """PromptAL's soft prompt for each input: P(x) = MultiHead([T; S(x)]), its equations 1 and 2.

    T is a task prompt shared by all inputs. S(x) = MLP(E(x)) is generated from the encoding of the input.
    """

    def __init__(self, settings: SoftPrompting, encoder_width: int, width: int) -> None:
        super().__init__()
        self._fusion = settings.fusion
        self.task = nn.Parameter(torch.randn(settings.task_tokens, width) * INIT_STD)
        self.generator = self.attention = None
        if settings.sample_tokens:
            down, up = _new_layers(encoder_width, settings.generator_width, settings.sample_tokens * width)
            self.generator = nn.Sequential(down, nn.GELU(), up, nn.Unflatten(1, (-1, width)))
        if settings.fusion == "attention":
            self.attention = nn.MultiheadAttention(
                width, settings.heads, dropout=settings.fusion_dropout, batch_first=True
            )

    def forward(self, contexts: Tensor) -> Tensor:
        """Return the prompt embeddings for a batch. `contexts` holds E(x) for each input."""
        task = self.task.expand(contexts.shape[0], -1, -1)
        sample: Tensor = self.generator(contexts) if self.generator else task[:, :0]
        if self.attention is None:
            gate = sample.sigmoid()
            return (task * gate) if self._fusion == "product" else (task + gate)
        joined = torch.cat([task, sample], dim=1)
        fused: Tensor = self.attention(joined, joined, joined, need_weights=False)[0]
        return fused


class Cloze(nn.Module):
    """Classifies by predicting a label's word at the mask token (PromptAL's equations 3 and 4).

    The input is the first token, then the soft prompt if there is one, then the text with its mask.
    `encoder` is PromptAL's E, which is frozen and uses no dropout.
    """

    def __init__(
        self,
        model: Any,
        words: Sequence[Sequence[int]],
        prompt: SoftPrompt | None = None,
        encoder: Any = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.encoder = None if encoder is None else encoder.requires_grad_(False)
        self.prompt = prompt
        self.verbaliser = Verbaliser(words, model.config.hidden_size)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.encoder is not None:
            self.encoder.eval()
        return self

    def contexts(self, **inputs: Tensor) -> Tensor:
        """The encoding E(x) of each input. Without an encoder, the result has no columns."""
        if self.encoder is None:
            return inputs["input_ids"][:, :0].float()
        states: Tensor = self.encoder(**inputs).last_hidden_state
        return states[:, 0].float().clone()

    def forward(self, mask_positions: Tensor, contexts: Tensor, **inputs: Tensor) -> tuple[Tensor, ...]:
        if self.prompt is not None:
            text = self.model.get_input_embeddings()(inputs["input_ids"])
            prompt = self.prompt(contexts)
            mask_positions = mask_positions + prompt.shape[1] * (mask_positions > 0)
            inputs = {
                "inputs_embeds": torch.cat([text[:, :1], prompt, text[:, 1:]], dim=1),
                "attention_mask": nn.functional.pad(inputs["attention_mask"], (prompt.shape[1], 0), value=1),
            }
        captured: list[Tensor] = []

        def keep_mask_only(module: nn.Module, arguments: object, output: Any) -> None:
            """Passes only the mask's hidden state to the vocabulary head.

            This hooks the encoder's output, since each architecture names its head differently.
            """
            states = output.last_hidden_state.float()
            captured.extend([states[torch.arange(states.shape[0]), mask_positions], states[:, 0].clone()])
            output["last_hidden_state"] = captured[0][:, None]
            stack.enter_context(_full_precision(states))

        with ExitStack() as stack:
            stack.enter_context(self.model.base_model.register_forward_hook(keep_mask_only))
            stack.enter_context(skipping_padding(self.model.base_model, inputs["attention_mask"]))
            vocabulary_logits = self.model(**inputs).logits[:, 0]
            return self.verbaliser(vocabulary_logits, captured[0]), *captured


def _new_layers(input_width: int, hidden_width: int, output_width: int) -> tuple[nn.Linear, nn.Linear]:
    layers = nn.Linear(input_width, hidden_width), nn.Linear(hidden_width, output_width)
    for layer in layers:
        nn.init.normal_(layer.weight, std=INIT_STD)
        nn.init.zeros_(layer.bias)
    return layers


def _full_precision(states: Tensor) -> torch.autocast:
    """Turns autocast off, for a head. 16-bit logits move in steps of up to 1/8, and so would tie."""
    return torch.autocast(states.device.type, enabled=False)


@contextmanager
def skipping_padding(model: nn.Module, attention_mask: Tensor) -> Iterator[None]:
    """Within the block, linear layers on a CPU compute real tokens only, and output zeros for padding.

    A shuffled batch is often one third padding, and linear layers are most of the work.
    """
    is_eager_cpu = attention_mask.device.type == "cpu" and not torch.onnx.is_in_onnx_export()
    if not is_eager_cpu or attention_mask.float().mean() > 1 - LEAST_PADDING:
        yield
        return
    shape = attention_mask.shape
    real_tokens = attention_mask.flatten().nonzero()[:, 0]
    packed: set[nn.Module] = set()

    def pack(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if inputs[0].shape[:-1] != shape:
            return None
        packed.add(layer)
        return inputs[0].flatten(0, 1).index_select(0, real_tokens)

    def unpack(layer: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        if layer not in packed:
            return None
        packed.remove(layer)
        padded = output.new_zeros(shape.numel(), output.shape[1])
        return padded.index_copy(0, real_tokens, output).view(*shape, -1)

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(pack))
                hooks.enter_context(layer.register_forward_hook(unpack))
        yield
