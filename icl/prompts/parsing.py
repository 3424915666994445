"""From a generated reply to an output. None means that the reply is invalid."""

import re
import unicodedata
from collections import Counter

from icl.prompts.task import Task, label_key

_NEGATIONS = {"not", "no", "non", "un", "never", "neither", "nor", "t", "cannot"}
_NUMBER = r"(?<!\w)-\d+(?:\.\d+)?|\d+\.\d+"
_WORD = r"[^\W_]+[+#]*(?:-(?!\w))?"
_SIGN = r"[^\s\w*`\"'\u2018-\u201d.,:;!()\[\]#/\-\u3002]"


def parse_reply(task: Task, reply: str) -> str | None:
    # Reasoning comes first; if it was cut off, there is no answer.
    answer = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
    if not task.labels:
        return answer or None
    return _parse_label(task, answer)


def _parse_label(task: Task, answer: str) -> str | None:
    """The label that the first line is, or else the only label that the reply mentions."""
    opening = answer.partition("\n")[0]
    for label, word in task.labels.items():
        if label_key(opening) == label_key(word):
            return label
    spelt = [(_words(word), label) for label, word in task.labels.items()]
    spelt += [(_words(label), label) for label in task.labels if _words(label) not in dict(spelt)]
    # Labels that differ only in punctuation must be given exactly.
    uses = Counter(spelling for spelling, _ in spelt)
    spellings = {spelling: label for spelling, label in spelt if uses[spelling] == 1}
    for text in opening, opening.partition(":")[2]:
        if _words(text) in spellings:
            return spellings[_words(text)]

    words = _words(answer)
    lengths = sorted({len(spelling) for spelling in spellings} - {0}, reverse=True)
    mentioned = set()
    position = 0
    while position < len(words):
        # The longest spelling first, so that "card fee" is not also a mention of "card".
        spans = (words[position : position + length] for length in lengths)
        match = next((span for span in spans if span in spellings), ())
        before, after = words[max(0, position - 3) : position], words[position + len(match) :][:1]
        if match and (_NEGATIONS.intersection(before) or after == ("?",)):
            return None
        # Inside a sentence, "a" and "I" are words and not the labels A and I.
        if match and not (match in (("a",), ("i",)) and after):
            mentioned.add(spellings[match])
        position += len(match) or 1
    return mentioned.pop() if len(mentioned) == 1 else None


def _words(text: str) -> tuple[str, ...]:
    """Words and signs, without the markup and punctuation that replies add. C, C++ and -1 stay apart."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return tuple(re.findall(f"{_NUMBER}|{_WORD}|{_SIGN}", folded)) or tuple(folded.split())
