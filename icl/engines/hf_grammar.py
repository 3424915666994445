"""Constrains what an `hf:` model generates, by masking the tokens that llguidance rules out."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from icl.core.errors import first_line
from icl.core.records import Constraint, Generation
from icl.engines.local import LENIENT_GUIDANCE, closed_if_cut_off, notify_unconstrained
from icl.engines.tokenizer import Tokenizer

#: What brings JSON nearer to its end outside a string, the best first.
_CLOSERS = "}],"
#: Any value, and nearly any string that has a pattern, can go on with one of these.
_FILLERS = '"0123456789nt{[-:@.aA'
#: The model may start something that takes this many more tokens to close.
_SPARE_TOKENS = 4


@dataclass(frozen=True)
class Grammar:
    """A compiled constraint."""

    start: LLMatcher
    vocabulary: LLTokenizer
    is_json: bool

    def closers(self, tokens: Sequence[int]) -> list[int]:
        """The tokens that would bring the JSON that starts with these nearer to its end, the best first."""
        unescaped = re.sub(rb"\\.", b"", self.vocabulary.decode_bytes(list(tokens)))
        return self.ids('"' if unescaped.count(b'"') % 2 else _CLOSERS)

    def ids(self, characters: str) -> list[int]:
        return [self.vocabulary.greedy_tokenize(character)[0] for character in characters]


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer, eos_ids: list[int] | None) -> None:
        self._name = tokenizer.name
        self._vocabulary: LLTokenizer | None = None
        try:
            self._vocabulary = from_tokenizer(tokenizer.inner, eos_token=eos_ids)
        except ValueError as error:
            notify_unconstrained(self._name, first_line(error))

    def compile(self, constraint: Constraint) -> Grammar | None:
        """None, with a notice, if the constraint cannot be enforced. The reply is checked all the same."""
        if self._vocabulary is None:
            return None
        start = LLMatcher(self._vocabulary, _as_lark(constraint), log_level=0)
        if start.is_error():
            notify_unconstrained(self._name, start.get_error().partition("\n")[0])
            return None
        return Grammar(start, self._vocabulary, is_json=constraint.schema is not None)


def _as_lark(constraint: Constraint) -> str:
    """A reply may start with a space, as it does after a plain prompt. JSON is spaced as prompts show it."""
    if constraint.schema is None:
        answer = " | ".join(
            json.dumps(choice, ensure_ascii=False) for choice in constraint.replies(after_space=False)
        )
    else:
        spacing = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
        options = spacing | LENIENT_GUIDANCE
        answer = f"%json {json.dumps({**constraint.schema, 'x-guidance': options}, ensure_ascii=False)}"
    return LLMatcher.grammar_from_lark(f'start: " "? answer\nanswer: {answer}')


@dataclass(frozen=True)
class _State:
    matcher: LLMatcher
    #: Whether the tokens that are left are needed to close the reply.
    is_closing: bool = False


class TokenMask:
    """A logits processor for one batch. Near the limit on tokens, it brings JSON to a valid end.

    States are kept by their tokens and not by their row, since beam search reorders the rows.
    """

    def __init__(self, grammar: Grammar, prompt_length: int, max_new_tokens: int) -> None:
        self._grammar = grammar
        self._prompt_length = prompt_length
        self._max_new_tokens = max_new_tokens
        self._states = {tuple[int, ...](): _State(grammar.start)}
        self._overruled: set[tuple[int, ...]] = set()

    def __call__(self, sequences: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = list(map(tuple, sequences[:, self._prompt_length :].tolist()))
        self._states = {tokens: self._advance(tokens) for tokens in rows}
        allowed = np.zeros(scores.shape, dtype=bool)
        for row, tokens in zip(allowed, rows, strict=True):
            bias = np.frombuffer(self._states[tokens].matcher.compute_logit_bias(), np.uint8)
            row[: len(bias)] = bias[: len(row)] > 0
        scores = scores.masked_fill(~torch.from_numpy(allowed).to(scores.device), -torch.inf)
        for row_scores, row_allowed, tokens in zip(scores, allowed, rows, strict=True):
            closers = self._grammar.closers(tokens) if self._states[tokens].is_closing else []
            if (closer := next((token for token in closers if row_allowed[token]), None)) is not None:
                if int(row_scores.argmax()) != closer:
                    self._overruled.add(tokens)
                row_scores[torch.arange(len(row_scores), device=scores.device) != closer] = -torch.inf
        return scores

    def finish(self, reply: Generation, tokens: Sequence[int]) -> Generation:
        """Marks the reply if the model was kept from going on as it would have."""
        if any(tuple(tokens[:length]) in self._overruled for length in range(len(tokens))):
            reply = replace(reply, closed_early=True)
        return closed_if_cut_off(reply) if self._grammar.is_json else reply

    def _advance(self, tokens: tuple[int, ...]) -> _State:
        before = self._states[tokens[:-1]]
        # What follows the end is padding.
        if tokens and before.matcher.is_stopped():
            return before
        matcher = before.matcher.deep_copy()
        matcher.consume_tokens(list(tokens[-1:]))
        return _State(
            matcher, self._grammar.is_json and (before.is_closing or self._must_close(matcher, tokens))
        )

    def _must_close(self, matcher: LLMatcher, tokens: Sequence[int]) -> bool:
        """Whether even a short way to the end of the JSON takes all the tokens that are left."""
        matcher, written = matcher.deep_copy(), list(tokens)
        limit = self._max_new_tokens - _SPARE_TOKENS
        fillers = self._grammar.ids(_FILLERS)
        while len(written) < limit and not matcher.is_accepting():
            valid = (
                token
                for token in (*self._grammar.closers(written), *fillers)
                if matcher.validate_tokens([token])
            )
            step = matcher.compute_ff_tokens() or list(islice(valid, 1)) or _first_allowed(matcher)
            if not matcher.consume_tokens(step):
                return False
            written += step
        return len(written) >= limit


def _first_allowed(matcher: LLMatcher) -> list[int]:
    return [int(np.frombuffer(matcher.compute_logit_bias(), np.uint8).argmax())]
