"""The `vllm:` engine. It passes token ids, so vLLM sees exactly the same prompt as the `hf:` engine."""

import gc
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Annotated, Any, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt, validate_call

from icl.core.checkpoints import require_unchanged
from icl.core.errors import IclError, first_line, require_extra
from icl.core.gpus import unload_embedders
from icl.core.hashing import digest
from icl.core.records import ChoiceScore, Constraint, Generation, Prompt
from icl.engines.devices import free_memory
from icl.engines.engine import GenerationOptions, cut_at_stop
from icl.engines.local import (
    LENIENT_GUIDANCE,
    MODEL_LOCK,
    Dtype,
    LocalEngine,
    closed_if_cut_off,
    notify_unconstrained,
)
from icl.engines.prefixes import MAX_IDS, next_token_requests, total_scores

#: For each sequence of tokens, the log-probabilities of at least twice as many next tokens as beams.
NextTokens = Callable[[list[list[int]]], Sequence[Mapping[int, float]]]


class _RefusedError(IclError):
    """Raised when vLLM does not answer a request, and can still answer others."""


class Beam(NamedTuple):
    tokens: list[int]
    logprob: float

    @property
    def mean_logprob(self) -> float:
        return self.logprob / len(self.tokens)


class VllmEngine(LocalEngine):
    """Runs a causal language model in this process, with vLLM."""

    # Larger than a usual test set, so that vLLM's scheduler sees all of its prompts at once.
    batch_size = 4096
    caches_prefixes = True

    @validate_call
    def __init__(
        self,
        name: str,
        *,
        max_context: PositiveInt | None = None,
        chat: bool | None = None,
        dtype: Dtype = "auto",
        gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None,
        tensor_parallel_size: PositiveInt = 1,
        pipeline_parallel_size: PositiveInt = 1,
        beams: PositiveInt = 1,
        revision: str | None = None,
        trust_remote_code: bool = False,
        engine_args: dict[str, Any] | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        reasoning_tokens: NonNegativeInt | None = None,
    ) -> None:
        require_extra("vllm", "The vllm: engine")
        super().__init__(
            name, max_context, chat, revision, trust_remote_code, chat_template_kwargs, reasoning_tokens
        )
        self.gpus = tensor_parallel_size * pipeline_parallel_size
        self._beams = beams
        self._arguments: dict[str, Any] = {
            "model": name,
            "revision": self._revision,
            "tokenizer_revision": self._revision,
            "trust_remote_code": trust_remote_code,
            "dtype": dtype,
            "max_model_len": self.max_context,
            "tensor_parallel_size": tensor_parallel_size,
            "pipeline_parallel_size": pipeline_parallel_size,
            "enable_prefix_caching": True,
            # Scoring asks for up to MAX_IDS tokens, and beam search for two for each beam.
            "max_logprobs": max(MAX_IDS, 2 * beams),
        }
        if gpu_memory_utilization:
            self._arguments["gpu_memory_utilization"] = gpu_memory_utilization
        reserved = self._arguments.keys() & (engine_args or {})
        if reserved:
            raise IclError(
                f"engine_args cannot set {min(reserved)!r}, which comes from the model's own settings."
            )
        # Otherwise a weak model can fill its whole reply with the white space that JSON allows.
        self._arguments["structured_outputs_config"] = {"backend": "guidance", "disable_any_whitespace": True}
        self._arguments |= engine_args or {}
        # In 16 bits, close logits tie. A quantised head cannot be changed.
        widens_head = dtype != "float32" and not getattr(self._config, "quantization_config", None)
        if widens_head and isinstance(overrides := self._arguments.get("hf_overrides", {}), dict):
            self._arguments["hf_overrides"] = {"head_dtype": "float32"} | overrides
        # What was stored with a narrow head, or from vLLM's own beam search, may differ.
        revised = ["revised"] if widens_head or beams > 1 else []
        self.identity = digest(
            "vllm", self._checkpoint, dtype, beams, engine_args, *self._template_changes, *revised
        )

    def can_constrain(self) -> bool:
        return self._beams == 1 and not self._reasons

    def score(self, prompts: Sequence[Prompt], choices: Sequence[Sequence[str]]) -> list[list[ChoiceScore]]:
        """Score choices with one request per trie node. `prompt_logprobs` would bypass the prefix cache."""
        splits = self._split_all(prompts, choices)
        groups = list(map(next_token_requests, splits))
        # A prompt's requests stay together, so that its KV-cache blocks are not evicted between them.
        requests = [request for group in groups for request in group]
        outputs = self._run(
            [context for context, _ in requests],
            [{"max_tokens": 1, "logprob_token_ids": ids, "detokenize": False} for _, ids in requests],
        )
        replies = (
            [output.logprobs[0][token].logprob for token in ids]
            for output, (_, ids) in zip(outputs, requests, strict=True)
        )
        return [
            total_scores(split, list(islice(replies, len(group))))
            for split, group in zip(splits, groups, strict=True)
        ]

    def generate_with(self, prompts: Sequence[Prompt], options: GenerationOptions) -> list[Generation]:
        max_new_tokens, stop, constraint = options.total_tokens, options.stop, options.constraint
        contexts = self._encode_all(prompts, max_new_tokens)

        def has_ended(tokens: list[int]) -> bool:
            text = self._tokenizer.decode(tokens)
            return tokens[-1] in self._eos_ids or text != cut_at_stop(text, stop)

        if self._beams > 1:
            found = beam_search(
                self._next_tokens,
                contexts,
                self._beams,
                lambda tokens: len(tokens) == max_new_tokens or has_ended(tokens),
            )
        else:
            settings = {"max_tokens": max_new_tokens, "stop": list(stop), "logprobs": 0}
            structure = {"structured_outputs": self._structured_outputs(constraint)} if constraint else {}
            try:
                outputs = self._run(contexts, [settings | structure] * len(contexts))
            except _RefusedError as error:
                if not constraint:
                    raise
                # If this fails too, the constraint was not the cause.
                outputs, constraint = self._run(contexts, [settings] * len(contexts)), None
                notify_unconstrained(self.name, str(error))
            found = [_up_to_end(output, has_ended) for output in outputs]
        replies = []
        for tokens, logprob in found:
            cut_off = len(tokens) == max_new_tokens and not has_ended(tokens)
            reply = Generation(
                cut_at_stop(self._tokenizer.decode(tokens), stop), len(tokens), logprob, cut_off=cut_off
            )
            replies.append(closed_if_cut_off(reply) if constraint and constraint.schema else reply)
        return replies

    def close(self) -> None:
        llm = self.__dict__.pop("_llm", None)
        if llm is not None:
            llm.llm_engine.engine_core.shutdown()
            del llm
            gc.collect()

    def _run(self, contexts: Sequence[list[int]], settings: Sequence[dict[str, Any]]) -> list[Any]:
        # Prompts that start alike go together, so that the cache still has their prefix.
        order = sorted(range(len(contexts)), key=contexts.__getitem__)
        with MODEL_LOCK:
            llm = self._llm
            from vllm import SamplingParams
            from vllm.exceptions import VLLMClientError, VLLMError

            try:
                parameters = [
                    SamplingParams(temperature=0, repetition_penalty=1.0, **settings[at]) for at in order
                ]
                outputs = llm.generate(
                    [{"prompt_token_ids": contexts[at]} for at in order], parameters, use_tqdm=False
                )
            except (ValueError, VLLMClientError) as error:
                raise _RefusedError(f"vLLM refused a request to {self.name}: {first_line(error)}") from None
            except (RuntimeError, VLLMError) as error:
                # An engine that has died stays dead, so the next call starts another.
                self.close()
                raise IclError(
                    f"vLLM failed while it ran {self.name}: {first_line(error)} "
                    "If it ran out of memory, lower gpu_memory_utilization or max_context."
                ) from None
        # A grammar that fails inside the engine ends its request like this, with no error raised.
        if any(output.outputs[0].finish_reason in ("error", "abort") for output in outputs):
            raise _RefusedError(f"vLLM broke off a request to {self.name}. Its log above says why.")
        by_position = dict(zip(order, outputs, strict=True))
        return [by_position[position].outputs[0] for position in range(len(contexts))]

    def _structured_outputs(self, constraint: Constraint) -> Any:
        from vllm.sampling_params import StructuredOutputsParams

        if constraint.schema:
            return StructuredOutputsParams(json={**constraint.schema, "x-guidance": LENIENT_GUIDANCE})
        return StructuredOutputsParams(choice=constraint.replies(after_space=not self.chat))

    def _next_tokens(self, contexts: list[list[int]]) -> list[dict[int, float]]:
        settings = {"max_tokens": 1, "logprobs": 2 * self._beams, "detokenize": False}
        outputs = self._run(contexts, [settings] * len(contexts))
        return [{token: entry.logprob for token, entry in output.logprobs[0].items()} for output in outputs]

    @cached_property
    def _eos_ids(self) -> list[int]:
        config = self._llm.llm_engine.model_config.try_get_generation_config()
        return self._tokenizer.eos_ids(config.get("eos_token_id"))

    @cached_property
    def _llm(self) -> Any:
        require_unchanged(self.name, self._checkpoint)
        # Standard output is reserved for results.
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        # Forking can hang once torch's threads have been used, as they are by the embedder.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        from vllm import LLM
        from vllm.exceptions import VLLMError

        unload_embedders()
        free_memory()
        try:
            return LLM(**self._arguments)
        except (OSError, RuntimeError, TypeError, ValueError, VLLMError) as error:
            detail = " ".join(str(error).split())[:400] or first_line(error)
            raise IclError(f"vLLM cannot load {self.name} (hf: runs more architectures): {detail}") from error


def _up_to_end(output: Any, has_ended: Callable[[list[int]], bool]) -> Beam:
    """vLLM may return tokens past a stop string."""
    tokens = list(output.token_ids)
    length = next((end for end in range(1, len(tokens)) if has_ended(tokens[:end])), len(tokens))
    return Beam(
        tokens[:length],
        sum(step[token].logprob for token, step in zip(tokens[:length], output.logprobs, strict=False)),
    )


@dataclass
class _Search:
    context: list[int]
    running: list[Beam] = field(default_factory=lambda: [Beam([], 0.0)])
    finished: list[Beam] = field(default_factory=list)


def beam_search(
    next_tokens: NextTokens, contexts: Sequence[list[int]], beams: int, has_ended: Callable[[list[int]], bool]
) -> list[Beam]:
    """For each context, the finished beam with the best mean log-probability.

    `has_ended` must bound the length. It follows transformers' rules: vLLM's own search knows no stop
    strings, and so ranks beams by text that is cut.
    """
    searches = [_Search(context) for context in contexts]
    while active := [search for search in searches if search.running]:
        steps = iter(
            next_tokens([search.context + beam.tokens for search in active for beam in search.running])
        )
        for search in active:
            longer = [
                Beam([*beam.tokens, token], beam.logprob + logprob)
                for beam in search.running
                for token, logprob in next(steps).items()
            ]
            longer = sorted(longer, key=lambda beam: -beam.logprob)[: 2 * beams]
            ended = [beam for beam in longer[:beams] if has_ended(beam.tokens)]
            search.finished = sorted(search.finished + ended, key=lambda beam: -beam.mean_logprob)[:beams]
            search.running = [beam for beam in longer if not has_ended(beam.tokens)][:beams]
            is_beaten = len(search.finished) == beams and all(
                beam.mean_logprob <= search.finished[-1].mean_logprob for beam in search.running
            )
            if is_beaten:
                search.running = []
    return [search.finished[0] for search in searches]
