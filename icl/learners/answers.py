"""From what a language model gave to a prediction, in each of the three ways of scoring."""

import math
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase as LETTERS

import numpy as np

from icl.core.records import ChoiceScore, Example, Generation, Prediction, normalize_name, replace_surrogates
from icl.learners.base import classify
from icl.prompts.parsing import parse_reply
from icl.tasks.task import Task

# Shorter tokens, and these, start other words far more often than a label.
SHORTEST_START = 3
_COMMON_WORDS = {"the", "and", "not", "for", "you", "but", "are", "can"}
# With less of the probability than this on labels, the model is doing something else, such as refusing.
LEAST_SHARE = 0.1


def from_scores(
    task: Task, query: Example, scores: Sequence[ChoiceScore], *, choices_end: bool
) -> Prediction:
    """The highest mean token log-probability wins, and is the confidence."""
    means = np.array([score.logprob / score.tokens for score in scores])
    # The cost of an ending cancels in sums. In means it would favour long labels.
    merits = np.array([score.logprob for score in scores]) if choices_end else means
    prediction = classify(task.outputs(query), np.exp(merits - merits.max()))
    return replace(prediction, confidence=float(means[merits.argmax()]))


def from_reply(task: Task, query: Example, reply: Generation) -> Prediction:
    text = replace_surrogates(reply.text)
    output = None if reply.refused else parse_reply(task, text, query)
    return Prediction(
        output,
        "refused" if reply.refused else "invalid" if output is None else "ok",
        confidence=reply.logprob / reply.tokens if reply.logprob is not None and reply.tokens else None,
        output_tokens=reply.tokens,
        cut_off=reply.cut_off and not task.is_closed,
        reply=text,
    )


def from_first_token(task: Task, query: Example, reply: Generation) -> Prediction:
    """A label weighs as much as the first tokens that start it and no other.

    Where the first token cannot decide (markup, a lead-in, labels that start alike), the reply's text does.
    """
    parsed = from_reply(task, query, reply)
    if not reply.first_tokens:
        return parsed
    labels = task.outputs(query)
    words = [normalize_name(word) for word in task.labels.values() or LETTERS[: len(labels)]]
    likeliest = max(reply.first_tokens, key=reply.first_tokens.__getitem__)
    weights, undecided = np.zeros(len(words)), 0.0
    for token, logprob in reply.first_tokens.items():
        start = normalize_name(token)
        begun = [position for position, word in enumerate(words) if start and word.startswith(start)]
        confirmed = token == likeliest and parsed.output is not None
        if confirmed and [labels[position] for position in begun] != [parsed.output]:
            return parsed
        telling = len(start) >= SHORTEST_START and start not in _COMMON_WORDS
        if not (confirmed or telling or any(words[position].split()[0] == start for position in begun)):
            continue
        if len(begun) == 1:
            weights[begun] += math.exp(logprob)
        elif begun:
            undecided += math.exp(logprob)
    if weights.max() <= undecided or weights.sum() < LEAST_SHARE:
        return parsed
    chosen = classify(labels, weights)
    return replace(chosen, confidence=math.log(weights.max()), output_tokens=reply.tokens, reply=parsed.reply)
