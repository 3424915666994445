"""Greedy and beam-search generation for the `hf:` engine."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from icl.core.records import Generation
from icl.engines.engine import GenerationOptions, cut_at_stop
from icl.engines.hf_grammar import Grammar, TokenMask
from icl.engines.hf_passes import cache_argument, copied
from icl.engines.tokenizer import Tokenizer


def plain_generation_config(model: Any, tokenizer: Tokenizer) -> Any:
    """Return a generation config that keeps only the checkpoint's end-of-sequence tokens.

    Its sampling settings and penalties are dropped, since they would confound comparisons.
    """
    eos_ids = tokenizer.eos_ids(model.generation_config.eos_token_id)
    # An encoder-decoder model needs these to start its reply.
    starts = {
        key: getattr(model.generation_config, key, None)
        for key in ("decoder_start_token_id", "forced_bos_token_id")
    }
    return GenerationConfig(eos_token_id=eos_ids or None, pad_token_id=eos_ids[0] if eos_ids else 0, **starts)


@torch.inference_mode()
def generate_batch(
    model: Any,
    tokenizer: Tokenizer,
    contexts: Sequence[list[int]],
    *,
    options: GenerationOptions,
    beams: int,
    grammar: Grammar | None,
    prefix_cache: Callable[[], Any],
) -> list[Generation]:
    """Generate a continuation of each tokenized prompt, in one padded batch.

    `prefix_cache` gives the KV cache of the tokens that all of them start with, or None.
    """
    cache = prefix_cache()
    shared = 0 if cache is None else cache.get_seq_length()
    longest = max(map(len, contexts))
    is_encoder_decoder = getattr(model.config, "is_encoder_decoder", False)
    # Where the reply starts in the output. A decoder of its own has only its start token before that.
    width = 1 if is_encoder_decoder else longest
    pad_id = model.generation_config.pad_token_id
    eos_ids = model.generation_config.eos_token_id or []
    stop = options.stop
    mask = grammar and TokenMask(grammar, width, options.total_tokens)

    def has_ended(tokens: list[int]) -> bool:
        return tokens[-1] in eos_ids or any(string in tokenizer.decode(tokens) for string in stop)

    def stop_criterion(sequences: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
        return torch.tensor(list(map(has_ended, sequences[:, width:].tolist())), device=sequences.device)

    def padded(rows: Sequence[list[int]], value: int) -> torch.Tensor:
        """A causal model's prompts must all end in the last column."""
        at = longest if is_encoder_decoder else shared
        return torch.tensor(
            [row[:at] + [value] * (longest - len(row)) + row[at:] for row in rows], device=model.device
        )

    output = model.generate(
        input_ids=padded(contexts, pad_id),
        attention_mask=padded([[1] * len(context) for context in contexts], 0),
        max_new_tokens=options.total_tokens,
        logits_processor=LogitsProcessorList([mask] if mask else []),
        **cache_argument(model, None if cache is None else copied(cache, [0] * len(contexts) * beams)),
        do_sample=False,
        num_beams=beams,
        stopping_criteria=StoppingCriteriaList([stop_criterion]),
        return_dict_in_generate=True,
        output_scores=not mask,
        output_logits=bool(mask),
    )
    # Before the mask, or a token that it forces would count as certain.
    scores = output.logits if mask else output.scores
    logprobs = model.compute_transition_scores(
        output.sequences, scores, getattr(output, "beam_indices", None), normalize_logits=True
    )
    replies = []
    for tokens, row in zip(output.sequences[:, width:].tolist(), logprobs.tolist(), strict=True):
        length = next((n for n in range(1, len(tokens)) if has_ended(tokens[:n])), len(tokens))
        text = cut_at_stop(tokenizer.decode(tokens[:length]), stop)
        reply = Generation(text, length, sum(row[:length]), cut_off=not has_ended(tokens[:length]))
        replies.append(mask.finish(reply, tokens[:length]) if mask else reply)
    return replies
