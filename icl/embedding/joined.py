"""`A + B` puts the vectors of several models side by side, since each sees what another misses."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from icl.core.hashing import digest
from icl.core.tokenization import FastTokenizer
from icl.embedding.encoder_source import VARIED_TEXTS, Encoder, EncoderSource
from icl.embedding.geometry import Vectors, spread

SEPARATOR = " + "


class JoinedModels(EncoderSource):
    """Each of the `parts` has its own one of the `prompts`. Only the first has its middle layers read."""

    def __init__(self, parts: Sequence[EncoderSource], prompts: Sequence[str]) -> None:
        self.parts, self.prompts = parts, prompts
        self.name = SEPARATOR.join(part.name for part in parts)
        self.reading = parts[0].reading
        if all(part.identity for part in parts):
            self.identity = digest([(part.identity, part.pools_prompt) for part in parts], prompts)

    @property
    def revision(self) -> str:
        return "+".join(part.revision or "" for part in self.parts)

    @property
    def settings(self) -> Mapping[str, Any]:
        pairs = zip(self.parts, self.prompts, strict=True)
        return {"parts": [{**part.settings, "prompt": prompt} for part, prompt in pairs]}

    @cached_property
    def checkpoint(self) -> tuple[str, str] | None:
        return self.parts[0].checkpoint

    @cached_property
    def tokenizer(self) -> FastTokenizer | None:
        """The one that knows most languages."""
        known = [part.tokenizer for part in self.parts if part.tokenizer]
        return max(known, key=lambda one: one.vocabulary_size, default=None)

    def load(self) -> Encoder:
        return _JoinedEncoder(self)

    def encode(self, encoder: Any, texts: list[str], prompt: str) -> Vectors:
        """Each part cuts a long text into its own windows."""
        return self._encode_windows(encoder, texts, prompt)

    def rewrites(self, text: str, prompt: str) -> bool:
        return any(part.rewrites(text, own) for part, own in zip(self.parts, self.prompts, strict=True))


class _JoinedEncoder:
    def __init__(self, source: JoinedModels) -> None:
        self._source = source
        self._encoders = [part.load() for part in source.parts]
        # Each model is scaled so that the same texts lie equally far apart in all.
        vectors, _ = self._encode_parts(VARIED_TEXTS)
        self._spreads = list(map(spread, vectors))

    def encode(self, texts: list[str], /) -> Vectors:
        vectors, layers = self._encode_parts(texts)
        return np.hstack([*map(np.divide, vectors, self._spreads), layers])

    def _encode_parts(self, texts: list[str]) -> tuple[list[Vectors], Vectors]:
        """Each part's vectors, and the middle layers of the first."""
        source = self._source
        first, *others = (
            part.encode(encoder, texts, prompt)
            for part, encoder, prompt in zip(source.parts, self._encoders, source.prompts, strict=True)
        )
        vectors, layers = source.reading.split(first)
        return [vectors, *others], layers
