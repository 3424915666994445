"""From a generated reply to an output. None means that the reply is invalid."""

import re
import unicodedata

from icl.prompts.task import Task

_NEGATIONS = {"not", "no", "never", "neither", "nor", "t", "cannot"}


def parse_reply(task: Task, reply: str) -> str | None:
    # Reasoning comes first; if it was cut off, there is no answer.
    answer = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
    if not task.labels:
        return answer or None
    return _parse_label(task, answer)


def _parse_label(task: Task, answer: str) -> str | None:
    """The label that the first line is, or else the only label that the reply mentions."""
    spellings = {_words(label): label for label in task.labels}
    spellings |= {_words(word): label for label, word in task.labels.items()}
    opening = answer.partition("\n")[0]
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
        if match and _NEGATIONS.intersection(words[max(0, position - 3) : position]):
            return None
        if match:
            mentioned.add(spellings[match])
        position += len(match) or 1
    return mentioned.pop() if len(mentioned) == 1 else None


def _words(text: str) -> tuple[str, ...]:
    """Words and signs, without the markup and punctuation that replies add. C, C++ and -1 stay apart."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    pattern = r"(?<!\w)-\d+(?:\.\d+)?|\d+\.\d+|[^\W_]+[+#]*|[^\s\w*`\"'\u2018-\u201d.,:;!()\[\]#/\-\u3002]"
    return tuple(re.findall(pattern, folded)) or tuple(folded.split())
