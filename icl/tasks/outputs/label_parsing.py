"""Finds the label that a generated answer gives."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

from icl.core.records import normalize_name

Words = tuple[str, ...]

# "t" is what is left of "isn't" and "don't".
_NEGATIONS = {"not", "no", "non", "un", "never", "neither", "nor", "t", "cannot"}
# Inside a sentence, "a" and "I" are words and not the labels A and I, unless as in "A or B".
_ARTICLE = re.compile(r"\b[aAiI](?=[ '\u2019]+(?!(?:or|and|but|is|was|seems|because|since|as)\b)\w)")
_NUMBER = r"(?<!\w)-\d+(?:\.\d+)?|\d+\.\d+"
_WORD = r"[^\W_]+[+#]*(?:-(?!\w))?"
_SIGN = r"[^\s\w*`\"'\u2018-\u201d.,:;!()\[\]#/\-\u3002]"


def parse_label(answer: str, labels: Mapping[str, str]) -> str | None:
    """The label that the answer's first line is, or else the only one that it mentions. None if neither.

    `labels` maps each label to its word in prompts. Either may be used.
    """
    first_line = answer.partition("\n")[0]
    for label, word in labels.items():
        if normalize_name(first_line) == normalize_name(word):
            return label
    spellings = _spellings(labels)
    for text in first_line, first_line.partition(":")[2]:
        if _split_words(text) in spellings:
            return spellings[_split_words(text)]
    if spellings.keys() & {("a",), ("i",)}:
        answer = _ARTICLE.sub("one", answer)
    return _only_mention(_split_words(answer), spellings)


def _spellings(labels: Mapping[str, str]) -> dict[Words, str]:
    """Each label by the words that spell it. Labels that differ only in punctuation are left out."""
    pairs = [(_split_words(word), label) for label, word in labels.items()]
    pairs += [(_split_words(label), label) for label in labels if _split_words(label) not in dict(pairs)]
    uses = Counter(spelling for spelling, _ in pairs)
    return {spelling: label for spelling, label in pairs if uses[spelling] == 1}


def _only_mention(words: Words, spellings: Mapping[Words, str]) -> str | None:
    """None if no label or several are mentioned, or if a mention is negated or asked as a question."""
    # The longest spelling first, so that "card fee" is not also a mention of "card".
    lengths = sorted({len(spelling) for spelling in spellings} - {0}, reverse=True)
    mentioned = set()
    position = 0
    while position < len(words):
        spans = (words[position : position + length] for length in lengths)
        match = next((span for span in spans if span in spellings), ())
        if match:
            before, after = words[max(0, position - 3) : position], words[position + len(match) :][:1]
            if _NEGATIONS.intersection(before) or after == ("?",):
                return None
            mentioned.add(spellings[match])
        position += len(match) or 1
    return mentioned.pop() if len(mentioned) == 1 else None


def _split_words(text: str) -> Words:
    """Words and signs, without the markup and punctuation that replies add. C, C++ and -1 stay apart."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return tuple(re.findall(f"{_NUMBER}|{_WORD}|{_SIGN}", text)) or tuple(text.split())
