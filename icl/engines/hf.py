"""The `hf:` engine, which runs any causal or encoder-decoder language model that transformers can load."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_call
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForSeq2SeqLM

from icl.core.checkpoints import require_unchanged
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest
from icl.core.records import ChoiceScore, Generation, Prompt
from icl.engines.devices import (
    find_device,
    free_memory,
    is_faster_with_onednn,
    runs_on_cpu,
    use_float32_head,
    use_onednn,
)
from icl.engines.engine import GenerationOptions
from icl.engines.hf_generation import generate_batch, plain_generation_config
from icl.engines.hf_grammar import GrammarCompiler
from icl.engines.hf_passes import Batcher, PrefixCache, is_out_of_memory
from icl.engines.hf_scoring import CausalScorer, Seq2SeqScorer, takes_masks
from icl.engines.local import MODEL_LOCK, Dtype, LocalEngine
from icl.engines.prefixes import Prefix

#: On a CPU and on a GPU: the tokens in a batch, and the prompts whose replies are cached together.
BATCH_TOKENS = (1024, 8192)
PROMPTS_AT_ONCE = (64, 1024)
#: Generating is bound by memory traffic and not by arithmetic, so its batches have this many times the
#: tokens.
GENERATION_FACTOR = 8
#: But a reply keeps the scores of every step, which cost as much as this many tokens of its prompt.
TOKENS_PER_STEP = 2


class TransformersEngine(LocalEngine):
    """Runs a language model in this process, with transformers."""

    takes_encoder_decoder = True

    @validate_call
    def __init__(
        self,
        name: str,
        *,
        max_context: PositiveInt | None = None,
        chat: bool | None = None,
        dtype: Dtype | None = None,
        device: str | None = None,
        device_map: str | dict[str, str | int] | None = None,
        batch_size: PositiveInt | None = None,
        batch_tokens: PositiveInt | None = None,
        prefix_cache_gb: NonNegativeFloat = 2.0,
        beams: PositiveInt = 1,
        revision: str | None = None,
        trust_remote_code: bool = False,
        chat_template_kwargs: dict[str, Any] | None = None,
        reasoning_tokens: NonNegativeInt | None = None,
    ) -> None:
        super().__init__(
            name, max_context, chat, revision, trust_remote_code, chat_template_kwargs, reasoning_tokens
        )
        if device and device_map:
            raise IclError("Give device or device_map, not both.")
        on_cpu = runs_on_cpu(device)
        self.batch_size = PROMPTS_AT_ONCE[not on_cpu]
        self._batch_tokens, self._max_rows = batch_tokens, batch_size
        self._prefix_cache_bytes = int(prefix_cache_gb * 2**30)
        self.caches_prefixes = bool(prefix_cache_gb) and not self.is_encoder_decoder
        self._beams = beams
        self._device, self._device_map = device, device_map
        self.gpus = 0 if device == "cpu" else 1
        self._dtype = dtype or ("float32" if on_cpu else "auto")
        # What was stored with a 16-bit head differs.
        stated_dtype = self._config.dtype if self._dtype == "auto" else self._dtype
        head = [] if str(stated_dtype).endswith("float32") else ["float32 head"]
        self.identity = digest("hf", self._checkpoint, self._dtype, beams, *self._template_changes, *head)

    @property
    def known_window(self) -> int:
        return self._stated_window() or self.max_context

    def can_constrain(self) -> bool:
        # T5's vocabulary has no braces.
        return not (self._reasons or self.is_encoder_decoder) and self._tokenizer.inner.is_fast

    def score(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[list[ChoiceScore]]:
        splits = self._split_all(prompts, choices)
        with MODEL_LOCK:
            if self.is_encoder_decoder:
                return Seq2SeqScorer(self._model, self._batcher).score(splits)
            scores = CausalScorer(self._model, self._prefixes, self._batcher).score(splits)
            self._prefixes.end_call()
        return scores

    def generate_with(self, prompts: Sequence[Prompt], options: GenerationOptions) -> list[Generation]:
        contexts = self._encode_all(prompts, options.max_new_tokens)
        replies: dict[int, Generation] = {}
        with MODEL_LOCK:
            groups = (
                {tuple[int, ...](): list(range(len(contexts)))}
                if self.is_encoder_decoder
                else self._prefixes.groups(contexts)
            )
            for prefix, positions in groups.items():
                group = [contexts[position] for position in positions]
                replies.update(zip(positions, self._generate_after(prefix, group, options), strict=True))
            self._prefixes.end_call()
        return [replies[position] for position in range(len(contexts))]

    def close(self) -> None:
        with MODEL_LOCK:
            was_loaded = "_model" in self.__dict__
            for name in "_grammars", "_batcher", "_prefixes", "_model":
                self.__dict__.pop(name, None)
            if was_loaded:
                free_memory()

    def _generate_after(
        self, prefix: Prefix, contexts: list[list[int]], options: GenerationOptions
    ) -> list[Generation]:
        grammar = self._grammars.compile(options.constraint) if options.constraint else None
        # Padding stands between the prefix and the rest, which only some models can be told to skip.
        longest = max(map(len, contexts), default=0) + options.total_tokens
        one_at_a_time = bool(prefix) and not takes_masks(self._model.config, longest)

        def size(context: list[int]) -> float:
            tokens = (len(context) + TOKENS_PER_STEP * options.total_tokens) * self._beams
            return self._batcher.tokens if one_at_a_time else tokens / GENERATION_FACTOR

        generate = partial(
            generate_batch, self._model, self._tokenizer, options=options, beams=self._beams, grammar=grammar
        )
        return self._batcher.run(
            lambda batch: generate(batch, prefix_cache=partial(self._prefixes.get, prefix)), contexts, size
        )

    @cached_property
    def _batcher(self) -> Batcher:
        tokens = self._batch_tokens or BATCH_TOKENS[self._model.device.type != "cpu"]
        return Batcher(self.name, tokens, self._max_rows, on_out_of_memory=self._prefixes.clear)

    @cached_property
    def _prefixes(self) -> PrefixCache:
        return PrefixCache(self._model, self._prefix_cache_bytes)

    @cached_property
    def _grammars(self) -> GrammarCompiler:
        return GrammarCompiler(self._tokenizer, self._model.generation_config.eos_token_id)

    @cached_property
    def _model(self) -> Any:
        require_unchanged(self.name, self._checkpoint)
        device = find_device(self._device)
        # Straight onto the GPU, so that the weights need no room in main memory.
        device_map = self._device_map or (None if device.type == "cpu" else {"": str(device)})
        model = _load_weights(
            self.name,
            self._config,
            dtype=self._dtype,
            device_map=device_map,
            revision=self._revision,
            trust_remote_code=self._trust_remote_code,
        )
        # A device map moves weights about through each layer's own `forward`.
        if device_map is None and is_faster_with_onednn(model):
            use_onednn(model)
        use_float32_head(model)
        model.generation_config = plain_generation_config(model, self._tokenizer)
        return model


def _load_weights(name: str, config: Any, **arguments: Any) -> Any:
    """`arguments` go to `from_pretrained`."""
    # The same formula as "gelu_new", in one kernel instead of eight.
    for setting in "activation_function", "dense_act_fn":
        if getattr(config, setting, None) == "gelu_new":
            setattr(config, setting, "gelu_pytorch_tanh")
    try:
        model, loading_info = _auto_class(config).from_pretrained(
            name, config=config, output_loading_info=True, **arguments
        )
    except Exception as error:  # Each weight format raises its own types of error.
        if is_out_of_memory(error):
            raise IclError(
                f"{name} does not fit in the device's memory. Set dtype to bfloat16, "
                "or spread it over all GPUs and the CPU with device_map: auto."
            ) from None
        raise IclError(f"{name} cannot be loaded: {first_line(error)}") from None
    if missing := loading_info["missing_keys"]:
        raise IclError(f"{name} lacks weights that a language model needs, such as {min(missing)}.")
    return model.eval()


def _auto_class(config: Any) -> Any:
    if getattr(config, "is_encoder_decoder", False):
        return AutoModelForSeq2SeqLM
    # Some, such as Mistral 3, exist only with a vision tower, which text does not use.
    only_with_images = (
        type(config) not in AutoModelForCausalLM._model_mapping
        and type(config) in AutoModelForImageTextToText._model_mapping
    )
    return AutoModelForImageTextToText if only_with_images else AutoModelForCausalLM
