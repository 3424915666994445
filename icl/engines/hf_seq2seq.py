"""Scores choices with an encoder-decoder model, such as Flan-T5. Each prompt is encoded once."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import EncoderDecoderCache

from icl.core.records import ChoiceScore
from icl.engines.hf_passes import Batcher, cache_argument, cache_in, next_logprobs
from icl.engines.hf_prefix_cache import copied
from icl.engines.tokenizer import Continuations
from icl.engines.trie import branches, total_scores

#: Each choice in a pass has its own copy of the prompt's keys and values, which costs about this share of it.
CHOICE_COST = 0.25


class Seq2SeqScorer:
    def __init__(self, model: Any, batcher: Batcher) -> None:
        self._model = model
        self._batcher = batcher

    @torch.inference_mode()
    def score(self, splits: Sequence[Continuations]) -> list[list[ChoiceScore]]:
        return self._batcher.run(
            self._score_batch,
            splits,
            lambda split: len(split.context) * max(1, CHOICE_COST * len(split.choices)),
        )

    def _score_batch(self, splits: Sequence[Continuations]) -> list[list[ChoiceScore]]:
        model = self._model
        ids = self._right_padded([split.context for split in splits])
        mask = self._right_padded([[1] * len(split.context) for split in splits])
        start = self._right_padded([[model.generation_config.decoder_start_token_id]] * len(splits))
        # This also projects the prompts to the keys and values that all of their choices attend to.
        first = model(input_ids=ids, attention_mask=mask, decoder_input_ids=start, use_cache=True)
        paths = [
            (row, tuple(choice[:-1]))
            for row, split in enumerate(splits)
            for choice in split.choices
            if len(choice) > 1
        ]
        logits = {(row, tuple[int, ...]()): first.logits[row, 0] for row in range(len(splits))}
        if paths:
            rows = [row for row, _ in paths]
            cache = cache_in(first)
            parts = [copied(part, rows) for part in (cache.self_attention_cache, cache.cross_attention_cache)]
            later = model(
                encoder_outputs=(first.encoder_last_hidden_state[rows],),
                attention_mask=mask[rows],
                decoder_input_ids=self._right_padded([path for _, path in paths]),
                use_cache=True,
                **cache_argument(model, EncoderDecoderCache(*parts)),
            )
            for (row, path), steps in zip(paths, later.logits, strict=True):
                logits |= {(row, path[: depth + 1]): steps[depth] for depth in range(len(path))}
        scores = []
        for row, split in enumerate(splits):
            trie = branches(split.choices)
            scores.append(
                total_scores(
                    split,
                    next_logprobs(torch.stack([logits[row, node] for node in trie]), list(trie.values())),
                )
            )
        return scores

    def _right_padded(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        width = max(map(len, rows))
        return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=self._model.device)
