"""Chooses the texts for a teacher: a language model that labels the pool, for a smaller one to learn."""

from dataclasses import replace

from icl.learners.labelled_set import LabelledSet
from icl.selection.adaptive import Adaptive
from icl.selection.loop import initial_state, propose

#: Beyond so many, picks teach no more than random texts do.
MAX_PICKED = 1000
#: They are picked so many at a time, so that those of a smaller count are the first of a larger one's.
ROUND = 250


def rows_to_teach(labelled: LabelledSet, count: int) -> list[int]:
    """Up to `count` rows of the pool, the most useful first, without those that people labelled.

    Only people's labels and the classes' names decide, so the teacher's answers change no later pick.
    """
    row_of = {example.key: row for row, example in reversed(list(enumerate(labelled.pool.examples)))}
    labels = {row_of[demo.example.key]: demo.output for demo in labelled.demonstrations}
    checkpoints, selector = replace(labelled.checkpoints, selecting=True), Adaptive()
    template = replace(labelled, demonstrations=(), model_labels={}, checkpoints=checkpoints)
    state = replace(initial_state(template, selector, None), labelled=sorted(labels), labels=labels)
    at_random = state.shuffled()
    state = replace(state, excluded=at_random[selector.most_rows_read :])
    rows: list[int] = []
    while len(rows) < count and len(state.labelled) < MAX_PICKED and (left := int(state.available.sum())):
        picks = propose(selector, state, min(ROUND, left))
        rows, state = rows + picks, replace(state, labelled=[*state.labelled, *picks])
    return list(dict.fromkeys([*rows, *at_random]))[:count]
