"""Loads a pretrained masked language model."""

from functools import cached_property
from typing import Any

from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

from icl.core.checkpoints import checkpoint_revision, hub_revision, require_unchanged
from icl.core.errors import IclError, first_line
from icl.core.tokenization import Encoding, FastTokenizer

#: RoBERTa-like models reserve this many position embeddings for padding.
RESERVED_POSITIONS = 2


class Backbone:
    """A pretrained masked language model. Its config and tokenizer load at once, and its weights on demand.

    `window` is the most tokens that it takes.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self.checkpoint = checkpoint_revision(name, revision)
        self._source = {"revision": hub_revision(name, self.checkpoint), "trust_remote_code": False}
        try:
            self.config = AutoConfig.from_pretrained(name, **self._source)
            self.tokenizer = AutoTokenizer.from_pretrained(name, **self._source)
        except (OSError, ValueError) as error:
            raise IclError(f"{name} cannot be loaded: {first_line(error)}") from None
        is_masked = type(self.config) in AutoModelForMaskedLM._model_mapping
        if not is_masked or getattr(self.config, "is_encoder_decoder", False):
            raise IclError(f"{name} is not a masked language model. To prompt a causal one, write hf:{name}.")
        if self.tokenizer.mask_token_id is None or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise IclError(f"{name} has no tokenizer with a mask token.")
        positions = getattr(self.config, "max_position_embeddings", None)
        tokenizer_limit: int = self.tokenizer.model_max_length
        self.window = (
            tokenizer_limit
            if not positions or tokenizer_limit <= positions
            else positions - RESERVED_POSITIONS
        )

    @cached_property
    def plain_tokenizer(self) -> str | FastTokenizer:
        """The text of its tokenizer.json, if it has one."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        return _PythonTokenizer(self.tokenizer) if backend is None else backend.to_str()

    def load(self, *, with_head: bool) -> Any:
        """Load the weights, and return the model with its vocabulary head or the encoder alone."""
        require_unchanged(self.name, self.checkpoint)
        try:
            model, loading_info = AutoModelForMaskedLM.from_pretrained(
                self.name, dtype="float32", output_loading_info=True, **self._source
            )
        except Exception as error:  # Each weight format raises its own types of error.
            raise IclError(f"{self.name} cannot be loaded: {first_line(error)}") from None
        prefix = "" if with_head else f"{model.base_model_prefix}."
        missing = [key for key in loading_info["missing_keys"] if key.startswith(prefix)]
        if missing:
            raise IclError(f"{self.name} lacks weights that this learner needs, such as {min(missing)}.")
        return model if with_head else model.base_model


class _PythonTokenizer(FastTokenizer):
    """For the few models, such as BERTweet, whose tokenizer runs only in transformers."""

    def __init__(self, tokenizer: Any) -> None:
        self._inner = tokenizer

    def __reduce__(self) -> tuple[Any, Any]:
        return type(self), (self._inner,)

    def encode(self, text: str, pair: str | None = None, *, add_special_tokens: bool = True) -> Encoding:
        found = self._inner(
            text, pair, add_special_tokens=add_special_tokens, split_special_tokens=True, verbose=False
        )
        return Encoding(found["input_ids"], found.get("token_type_ids", []))
