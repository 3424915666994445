"""The interface of every kind of embedder."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from icl.core.spending import CostTracker
from icl.core.tokenization import FastTokenizer
from icl.embedding.geometry import Vectors

#: This text's vector tells whether an embedder that was moved, saved again or restarted is the same.
PROBE = "Which of these examples should get a label?"
#: How far a vector may lie from the stored one, as a share of its length.
TOLERANCE = 0.01


class Encoder(Protocol):
    def encode(self, texts: list[str], /) -> Any:
        """One vector for each text."""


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

    @property
    def revision(self) -> str | None:
        return self.identity

    @property
    def settings(self) -> Mapping[str, Any]:
        """What a bank must record beside `revision` to get the same vectors again."""
        return {}

    @property
    def pools_prompt(self) -> bool:
        """Whether a prompt's tokens count in the vector. If not, its `encode` takes `prompt`."""
        return bool(self.settings.get("pools_prompt", True))

    def load(self) -> Encoder:
        raise NotImplementedError

    def usual_prompt(self) -> str:
        """What the model wants before each text."""
        return ""

    def default_prompt(self) -> str:
        """What sentence-transformers would put before each text by itself, and this does not."""
        return ""

    @cached_property
    def window(self) -> int | None:
        """The tokens of a text that it reads, if that is known."""
        return None

    @cached_property
    def tokenizer(self) -> FastTokenizer | None:
        return None


def are_same_vectors(vector: Vectors, stored: Vectors, tolerance: float = TOLERANCE) -> bool:
    return vector.shape == stored.shape and bool(
        np.linalg.norm(vector - stored) <= tolerance * np.linalg.norm(stored)
    )
