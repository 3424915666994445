"""What the engines that load a Hugging Face checkpoint in this process have in common."""

import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic_core import from_json

from icl.core.checkpoints import checkpoint_revision, hub_revision
from icl.core.errors import IclError, first_line, notify
from icl.core.installation import require_library
from icl.core.records import Generation, Prompt
from icl.engines.engine import DEFAULT_REASONING_TOKENS, Engine, GenerationOptions, Scoring, check_batch
from icl.engines.tokenizer import Continuations, Seq2SeqTokenizer, Tokenizer

Dtype = Literal["float32", "float16", "bfloat16", "auto"]

#: The names under which architectures state their window: the most tokens that the model takes.
_WINDOW_SETTINGS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
#: With these, llguidance enforces what it can of a schema that it would otherwise refuse.
LENIENT_GUIDANCE = {"lenient": True, "coerce_one_of": True}
#: Threads take turns at a model. It is not an attribute, since an engine is pickled on its way to a cluster.
MODEL_LOCK = threading.RLock()


class LocalEngine(Engine):
    """An engine for a local checkpoint. It loads the tokenizer and config at once, and weights lazily."""

    takes_encoder_decoder = False

    def __init__(
        self,
        name: str,
        max_context: int | None,
        chat: bool | None,
        revision: str | None,
        trust_remote_code: bool,
        template_kwargs: dict[str, Any] | None,
        reasoning_tokens: int | None,
    ) -> None:
        require_library("transformers")
        from transformers import AutoConfig

        self.name = name
        self._checkpoint = checkpoint_revision(name, revision)
        self._revision = hub_revision(name, self._checkpoint)
        self._trust_remote_code = trust_remote_code
        try:
            self._config = AutoConfig.from_pretrained(
                name, revision=self._revision, trust_remote_code=trust_remote_code
            )
        except (OSError, ValueError) as error:
            raise IclError(f"{name} cannot be loaded: {first_line(error)}") from None
        architectures = self._config.architectures or []
        is_encoder = any(kind.endswith(("MaskedLM", "Classification", "BertModel")) for kind in architectures)
        if is_encoder:
            raise IclError(
                f"{name} is an encoder, and not a causal language model, so it cannot be prompted."
            )
        self.is_encoder_decoder = bool(getattr(self._config, "is_encoder_decoder", False))
        if self.is_encoder_decoder and not self.takes_encoder_decoder:
            raise IclError(f"{name} is an encoder-decoder model. Run it with hf:.")
        tokenizer_class = Seq2SeqTokenizer if self.is_encoder_decoder else Tokenizer
        self._tokenizer = tokenizer_class(
            name,
            revision=self._revision,
            trust_remote_code=trust_remote_code,
            template_kwargs=template_kwargs,
        )
        self.max_context = self._resolve_context(max_context)
        self.chat = bool(chat)
        self.reasoning_room = DEFAULT_REASONING_TOKENS if reasoning_tokens is None else reasoning_tokens
        #: Whether it was told to reason. Its answer then comes too late to be scored or constrained.
        self._reasons = bool(template_kwargs and template_kwargs.get("enable_thinking"))
        self._template_changes = self._tokenizer.template_changes() if chat else []
        if chat is None and self._tokenizer.has_chat_template:
            notify(f"{name} has a chat template, but gets plain text. Set chat to true or false to choose.")

    def count_tokens(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        return self._tokenizer.count(prompt, choices)

    @property
    def scorings(self) -> Sequence[Scoring]:
        return ["generate"] if self._reasons else super().scorings

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: Sequence[str] = ()
    ) -> list[Generation]:
        return self.generate_with(prompts, GenerationOptions(max_new_tokens, stop))

    def _stated_window(self) -> int | None:
        config = self._config.get_text_config()
        return next(filter(None, (getattr(config, key, None) for key in _WINDOW_SETTINGS)), None)

    def _resolve_context(self, requested: int | None) -> int:
        """Return the requested context size, or by default the model's whole window."""
        window = self._stated_window()
        if requested and window and requested > window:
            raise IclError(f"max_context is {requested}, but {self.name} has a window of {window} tokens.")
        limit = requested or window
        if limit is None:
            raise IclError(f"{self.name} does not state its window. Set max_context.")
        return limit

    def _split_all(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[Continuations]:
        """Tokenize each prompt with its choices, and check that they fit the context."""
        check_batch(prompts, choices)
        splits = [self._tokenizer.split(prompt, row) for prompt, row in zip(prompts, choices, strict=True)]
        for split in splits:
            self._require_room(split.longest)
        return splits

    def _encode_all(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[list[int]]:
        """Tokenize each prompt, and check that it leaves room for `max_new_tokens`."""
        check_batch(prompts)
        contexts = [self._tokenizer.non_empty(self._tokenizer.encode(prompt)[0]) for prompt in prompts]
        for context in contexts:
            self._require_room(len(context), max_new_tokens)
        return contexts


def notify_unconstrained(name: str, reason: str) -> None:
    notify(f"The replies of {name} cannot be constrained, and are only checked: {reason}")


def closed_if_cut_off(reply: Generation) -> Generation:
    """Closes JSON after its last whole value. Whether that is enough for the schema is checked later."""
    if not reply.cut_off:
        return reply
    try:
        # A number at the very end may lack digits.
        value = from_json(reply.text.rstrip("0123456789.eE+-"), allow_partial=True)
    except ValueError:
        return reply
    text = json.dumps(value, ensure_ascii=False)
    return replace(
        reply, text=text, cut_off=False, closed_early=reply.closed_early or text != reply.text.strip()
    )
