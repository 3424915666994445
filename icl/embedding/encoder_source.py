"""The interface of every kind of embedder."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from icl.core.errors import IclError
from icl.core.spending import CostTracker
from icl.core.tokenization import FastTokenizer
from icl.embedding.geometry import Vectors
from icl.embedding.windows import WindowReader

#: This text's vector tells whether an embedder that was moved, saved again or restarted is the same.
PROBE = "Which of these examples should get a label?"
#: How far a vector may lie from the stored one, as a share of its length.
TOLERANCE = 0.01
#: These show how far apart an embedder puts unrelated texts. Stored vectors depend on them.
VARIED_TEXTS = [
    "Where is my order?",
    "The home side won the final in extra time.",
    "I loved every minute of this film.",
    "Interest rates rose again last month.",
    "Boil the rice for ten minutes.",
    "The cells were grown overnight.",
    "my phone keeps crashing lol",
    "She was born in a village near the coast.",
]


class Encoder(Protocol):
    def encode(self, texts: list[str], /) -> Any:
        """One vector for each text."""


class Reading(BaseModel):
    """What is read of a text. A bank records it, so that its vectors stay the same."""

    model_config = ConfigDict(frozen=True)

    #: The middle layers whose mean states follow each vector, counted from 1, and the width of each.
    layers: tuple[PositiveInt, PositiveInt] | tuple[()] = ()
    layer_width: NonNegativeInt = 0
    #: Whether a `WindowReader` reads it. If not, it is cut at the encoder's window.
    whole_text: bool = False

    @property
    def layer_columns(self) -> int:
        return len(self.layers) * self.layer_width

    def split(self, encoded: Vectors) -> tuple[Vectors, Vectors]:
        """The vectors, and the layers' states."""
        width = encoded.shape[-1] - self.layer_columns
        return encoded[..., :width], encoded[..., width:]


class EncoderSource:
    """Where an encoder comes from. Nothing is loaded until `load` is called."""

    name: str
    #: What its vectors are cached under. An object has none, since nothing says what is inside it.
    identity: str | None = None
    #: A user's class, whose code must be sent along to Ray's workers.
    user_class: type | None = None
    #: Whether its revision says what vectors it gives. A server's does not.
    is_pinned = True
    #: Whether it has a vector for any text, such as the name of a class.
    embeds_any_text = True
    #: Whether `load` returns a `SentenceTransformer`, which can be exported.
    is_sentence_transformer = False
    #: What its requests have cost, if it asks a server.
    cost_tracker: CostTracker | None = None
    reading = Reading()

    @property
    def revision(self) -> str | None:
        return self.identity

    @property
    def settings(self) -> Mapping[str, Any]:
        """What a bank must record beside `revision` to get the same vectors again."""
        return self.reading.model_dump(mode="json", exclude_defaults=True)

    @cached_property
    def checkpoint(self) -> tuple[str, str] | None:
        """The name and revision of its model's PyTorch weights, if those can be fine-tuned."""
        return None

    @property
    def pools_prompt(self) -> bool:
        """Whether a prompt's tokens count in the vector. If not, its `encode` takes `prompt`."""
        return bool(self.settings.get("pools_prompt", True))

    def load(self) -> Encoder:
        raise NotImplementedError

    def encode(self, encoder: Any, texts: list[str], prompt: str) -> Vectors:
        """Runs the `encoder` that `load` returned. Each row has a text's vector, and then its layers."""
        encode = partial(self._encode_windows, encoder, prompt=prompt)
        reader = self.window_reader(prompt)
        return reader.encode(encode, texts) if reader else encode(texts)

    def window_reader(self, prompt: str) -> WindowReader | None:
        if self.reading.whole_text and self.tokenizer and prompt not in self._readers:
            self._readers[prompt] = WindowReader(self.tokenizer, self.window, self._own_prefix() + prompt)
        return self._readers.get(prompt)

    def rewrites(self, text: str, prompt: str) -> bool:
        """Whether `whole_text` changes this text's vector."""
        reader = self.window_reader(prompt)
        return reader is not None and reader.windows(text) != [text]

    def usual_prompt(self) -> str:
        """What the model wants before each text."""
        return ""

    def default_prompt(self) -> str:
        """What sentence-transformers puts before each text by itself."""
        return ""

    def missing_prompt(self) -> str:
        """That prompt, if this does not add it by itself."""
        return "" if self.is_sentence_transformer else self.default_prompt()

    @cached_property
    def window(self) -> int | None:
        """The tokens of a text that it reads, if that is known."""
        return None

    @cached_property
    def tokenizer(self) -> FastTokenizer | None:
        return None

    @cached_property
    def _readers(self) -> dict[str, WindowReader]:
        return {}

    def _own_prefix(self) -> str:
        """What its encoder puts before each text."""
        return self.default_prompt()

    def _encode_windows(self, encoder: Any, texts: list[str], prompt: str, **options: Any) -> Vectors:
        if prompt and not self.pools_prompt:
            encoded = encoder.encode(texts, prompt=prompt, **options)
        else:
            encoded = encoder.encode([prompt + text for text in texts], **options)
        problem = f"The embedder {self.name} did not give one finite vector per text"
        try:
            # A copy, since an encoder may write its next batch into the same array.
            vectors = np.asarray(encoded, dtype="<f4").copy()
        except (RuntimeError, TypeError, ValueError):
            raise IclError(
                f"{problem}, but a {type(encoded).__name__}. Return a dense NumPy array."
            ) from None
        if vectors.shape[:-1] != (len(texts),) or not vectors.size or not np.isfinite(vectors).all():
            raise IclError(f"{problem}.")
        return vectors


def are_same_vectors(vector: Vectors, stored: Vectors, tolerance: float = TOLERANCE) -> bool:
    return vector.shape == stored.shape and bool(
        np.linalg.norm(vector - stored) <= tolerance * np.linalg.norm(stored)
    )
