"""Foresees what more labels would add, from how much the latest ones have changed the model's answers.

A hold-out is far too small to show a gain of a few points. But the pool's answers need no labels, and a model
whose answers have stopped changing has stopped improving (Bloodgood and Vijay-Shanker, 2009).
"""

import math

from icl.metrics.estimates import Estimate

MORE_LABELS = 100
#: Labelling can stop once the gain from so many more is surely below this.
WORTHWHILE_GAIN = 0.03
#: Answers change about as the log of the labels, plus so many for what is known without any.
PRIOR_LABELS = 30
#: The gain and its standard deviation, each as a factor and a power of the change to come. They are fitted to
#: simulated labelling of the wide benchmark.
GAIN, GAIN_STD = (0.07, 0.8), (0.085, 0.7)
#: A teacher is asked for so many more labels, or for as many as it has given, if that adds so much.
MORE_TAUGHT, WORTHWHILE_TEACHING = 1000, 0.02
#: About this share of the answers that a teacher's further labels change is gained, in simulated teaching.
TEACHING_GAIN = 0.35


def teaching_gain(changed: float, labels: int, left: int) -> dict[str, float]:
    """The `value` that more `labels` by a teacher would add. `changed` is as for `expected_gain`."""
    more = more_to_teach(labels, left)
    return {"labels": more, "value": TEACHING_GAIN * changed * math.log2(1 + more / labels)}


def more_to_teach(labels: int, left: int) -> int:
    return min(max(MORE_TAUGHT, labels), left)


def expected_gain(changed: float, labels: int, room: float) -> Estimate:
    """`changed` is 1 less the score of the model with half of the labels, against the answers with all.

    `room` is the most that the score can still rise.
    """
    so_far = math.log((labels + PRIOR_LABELS) / (labels / 2 + PRIOR_LABELS))
    to_come = changed * math.log(1 + MORE_LABELS / (labels + PRIOR_LABELS)) / so_far
    gain, std = (factor * to_come**power for factor, power in (GAIN, GAIN_STD))
    return {"value": min(gain, room), "low": 0.0, "high": min(gain + 2 * std, room)}
