"""From a generated reply to an output. None means that the reply is invalid."""

import re
import unicodedata
from collections import Counter
from functools import cache
from string import ascii_uppercase as LETTERS

from icl.core.errors import IclError
from icl.core.records import Example, normalize_name
from icl.tasks.outputs.json_cells import as_json, changed, find_change, read_state
from icl.tasks.task import Task

_NEGATIONS = {"not", "no", "non", "un", "never", "neither", "nor", "t", "cannot"}
# Inside a sentence, "a" and "I" are words and not the labels A and I, unless as in "A or B".
_ARTICLE = re.compile(r"\b[aAiI](?=[ '\u2019]+(?!(?:or|and|but|is|was|seems|because|since|as)\b)\w)")
_NUMBER = r"(?<!\w)-\d+(?:\.\d+)?|\d+\.\d+"
_WORD = r"[^\W_]+[+#]*(?:-(?!\w))?"
_SIGN = r"[^\s\w*`\"'\u2018-\u201d.,:;!()\[\]#/\-\u3002]"


_FENCED = re.compile(r"(```|^`)(?:sql\w*\b)?(.*?)(?:\1|$)", re.DOTALL | re.IGNORECASE)


@cache
def lettered(count: int) -> Task:
    """Choosing among so many options is classifying into their letters."""
    return Task.model_validate({"name": "letters", "labels": list(LETTERS[:count])})


def parse_reply(task: Task, reply: str, query: Example | None = None) -> str | None:
    """A choice, and a change of state, mean something only beside their `query`."""
    # Reasoning comes first; if it was cut off, there is no answer.
    answer = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
    if task.labels:
        return _parse_label(task, answer)
    if not (task.choices or task.state):
        # A chat model may repeat the cue that the prompt ends with.
        cue = re.search(r"[\w ]+:$", task.template.rstrip() or "Answer:")
        answer = answer.removeprefix(cue[0].strip() if cue else "").strip()
        fenced = _FENCED.search(answer) if task.output_as == "sql" else None
        return (fenced[2].strip() if fenced else answer) or None
    if query is None:
        raise IclError(f"A reply to {task.name} can be read only with its query.")
    if task.state:
        change = find_change(answer)
        return None if change is None else as_json(changed(read_state(query.fields[task.state]), change))
    options = task.options(query)
    opening = re.match(r"\W*([A-Z])[.):]", answer)
    letter = _parse_label(lettered(len(options)), opening[1] if opening else answer)
    return letter and options[LETTERS.index(letter)]


def _parse_label(task: Task, answer: str) -> str | None:
    """The label that the first line is, or else the only label that the reply mentions."""
    opening = answer.partition("\n")[0]
    for label, word in task.labels.items():
        if normalize_name(opening) == normalize_name(word):
            return label
    spelt = [(_words(word), label) for label, word in task.labels.items()]
    spelt += [(_words(label), label) for label in task.labels if _words(label) not in dict(spelt)]
    # Labels that differ only in punctuation must be given exactly.
    uses = Counter(spelling for spelling, _ in spelt)
    spellings = {spelling: label for spelling, label in spelt if uses[spelling] == 1}
    for text in opening, opening.partition(":")[2]:
        if _words(text) in spellings:
            return spellings[_words(text)]

    words = _words(_ARTICLE.sub("one", answer) if spellings.keys() & {("a",), ("i",)} else answer)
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
        if match:
            mentioned.add(spellings[match])
        position += len(match) or 1
    return mentioned.pop() if len(mentioned) == 1 else None


def _words(text: str) -> tuple[str, ...]:
    """Words and signs, without the markup and punctuation that replies add. C, C++ and -1 stay apart."""
    normalize_name = unicodedata.normalize("NFKC", text).casefold()
    return tuple(re.findall(f"{_NUMBER}|{_WORD}|{_SIGN}", normalize_name)) or tuple(normalize_name.split())
