"""Turns what a language model gave into a prediction. There is one function for each scoring mode."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from icl.core.errors import RequestError
from icl.core.records import (
    ChoiceScore,
    Example,
    Generation,
    Prediction,
    PredictionStatus,
    normalize_name,
    replace_surrogates,
)
from icl.learners.predictor import predict_argmax
from icl.prompts.render import parse_reply
from icl.tasks.task import Task

# Shorter tokens, and these words, start some other word far more often than they start a label.
MIN_PREFIX_LENGTH = 3
_COMMON_WORDS = {"the", "and", "not", "for", "you", "but", "are", "can"}
# With less of the probability than this on labels, the model is doing something else, such as refusing.
MIN_LABEL_MASS = 0.1


def from_scores(
    task: Task, query: Example, scores: Sequence[ChoiceScore], *, with_ending: bool, listed: Sequence[str]
) -> Prediction:
    """Predicts the candidate with the highest mean token log-probability, which is also the confidence.

    If the candidates were scored `with_ending`, their sums are compared instead: the ending's cost cancels
    in sums, and in means it would favour long labels. If only some classes were `listed` and scored, the
    others get no probability.
    """
    means = np.array([score.logprob / score.tokens for score in scores])
    logits = np.array([score.logprob for score in scores]) if with_ending else means
    candidates = task.output_type.candidates(query)
    weights = dict(zip(listed or candidates, np.exp(logits - logits.max()), strict=True))
    prediction = predict_argmax(candidates, np.array([weights.get(one, 0.0) for one in candidates]))
    return replace(prediction, confidence=float(means[logits.argmax()]))


def from_error(error: RequestError) -> Prediction:
    return Prediction(None, error.status, error=str(error))


def from_reply(task: Task, query: Example, reply: Generation) -> Prediction:
    """Predicts the output that the reply's text gives."""
    text = replace_surrogates(reply.text)
    output = None if reply.refused else parse_reply(task, text, query, cut_off=reply.cut_off)
    status: PredictionStatus = "ok" if output is not None else "invalid"
    mean_logprob = None
    if reply.logprob is not None and reply.tokens:
        mean_logprob = reply.logprob / reply.tokens
    return Prediction(
        output,
        "refused" if reply.refused else status,
        confidence=mean_logprob,
        output_tokens=reply.tokens,
        # A class or JSON that could be read is whole, whatever came after it.
        cut_off=reply.closed_early
        or (reply.cut_off and (output is None or not task.output_type.has_fixed_form)),
        reply=text,
    )


def from_first_token(task: Task, query: Example, reply: Generation) -> Prediction:
    """Predicts from the alternatives for the reply's first token.

    A candidate's weight is the probability of the tokens that start it and no other candidate. If that cannot
    decide (after markup or a lead-in, or between labels that start alike), the reply's text does. A reply
    that states no label has none: "Spam? No" starts with one too.
    """
    from_text = from_reply(task, query, reply)
    if not reply.first_tokens or from_text.output is None:
        return from_text
    candidates = task.output_type.candidates(query)
    words = list(map(normalize_name, task.output_type.verbalize_candidates(query, generating=True)))
    top_token = max(reply.first_tokens, key=reply.first_tokens.__getitem__)
    weights = np.zeros(len(words))
    ambiguous_mass = 0.0
    for token, logprob in reply.first_tokens.items():
        prefix = normalize_name(token)
        started = [position for position, word in enumerate(words) if prefix and word.startswith(prefix)]
        if token == top_token:
            # The reply began with this token, so it must point to the label that the reply gives.
            if [candidates[position] for position in started] != [from_text.output]:
                return from_text
        elif not _is_label_prefix(prefix, [words[position] for position in started]):
            continue
        if len(started) == 1:
            weights[started] += math.exp(logprob)
        elif started:
            ambiguous_mass += math.exp(logprob)
    if weights.max() <= ambiguous_mass or weights.sum() < MIN_LABEL_MASS:
        return from_text
    best = predict_argmax(candidates, weights)
    return replace(
        best, confidence=math.log(weights.max()), output_tokens=reply.tokens, reply=from_text.reply
    )


def _is_label_prefix(prefix: str, started_words: Sequence[str]) -> bool:
    """Whether the token is distinctive enough to count for the labels that it starts."""
    is_distinctive = len(prefix) >= MIN_PREFIX_LENGTH and prefix not in _COMMON_WORDS
    return is_distinctive or any(word.split()[0] == prefix for word in started_words)
