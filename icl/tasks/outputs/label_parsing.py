"""Finds the label that a generated answer gives."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

from icl.core.records import normalize_name

Words = tuple[str, ...]

# `_split_words` cuts at apostrophes and hyphens. So "isn't" leaves "t", and "non-toxic" and "un-safe" leave
# "non" and "un".
_NEGATIONS = {"not", "no", "non", "un", "never", "neither", "nor", "t", "cannot"}
# A negation counts if it is among this many words before a label, as in "not at all positive".
_NEGATION_REACH = 3
# "a" or "I" with a word after it, which makes it English and not the label A or I. The listed words are
# exceptions, since they follow a label: "A or B", "A is right".
_ARTICLE = re.compile(r"\b[aAiI](?=[ '\u2019]+(?!(?:or|and|but|is|was|seems|because|since|as)\b)\w)")
# A negative or decimal number, which keeps its sign and its point.
_NUMBER = r"(?<!\w)-\d+(?:\.\d+)?|\d+\.\d+"
# Letters and digits, with the signs that end names such as C++, C# and A-.
_WORD = r"[^\W_]+[+#]*(?:-(?!\w))?"
# Any other single character, such as ? or an emoji, unless it is markup, a quote or plain punctuation.
_SIGN = r"[^\s\w*`\"'\u2018-\u201d.,:;!()\[\]#/\-\u3002]"


def parse_label(answer: str, labels: Mapping[str, str]) -> str | None:
    """Returns the label that the answer gives, or None if it gives none or is ambiguous.

    `labels` maps each label's name to its word in prompts. The first of these rules that applies decides:

    1. The first line is a label's word, apart from letter case and spacing.
    2. The first line, or what follows its first colon, is a label's word or name, apart from punctuation.
    3. The whole answer mentions exactly one label, and neither negates it nor asks it as a question.
    """
    first_line = answer.partition("\n")[0]
    # This comes first since it alone tells apart labels that differ only in punctuation.
    for label, word in labels.items():
        if normalize_name(first_line) == normalize_name(word):
            return label
    spellings = _spellings(labels)
    for text in first_line, first_line.partition(":")[2]:
        if _split_words(text) in spellings:
            return spellings[_split_words(text)]
    if ("a",) in spellings or ("i",) in spellings:
        # "one" is only a filler. It keeps the distance between a negation and the label after it.
        answer = _ARTICLE.sub("one", answer)
    return _only_mention(_split_words(answer), spellings)


def _spellings(labels: Mapping[str, str]) -> dict[Words, str]:
    """Maps the words that spell a label to that label. Spellings that several labels share are left out."""
    pairs = [(_split_words(word), label) for label, word in labels.items()]
    # A name counts unless it is some label's word: a model answers with the words that prompts show.
    pairs += [(_split_words(label), label) for label in labels if _split_words(label) not in dict(pairs)]
    uses = Counter(spelling for spelling, _ in pairs)
    return {spelling: label for spelling, label in pairs if uses[spelling] == 1}


def _only_mention(words: Words, spellings: Mapping[Words, str]) -> str | None:
    """Returns the one label that the words mention. None if not just one, or if negated or questioned."""
    # The longest spelling first, so that "card fee" is not also a mention of "card".
    lengths = sorted({len(spelling) for spelling in spellings if spelling}, reverse=True)
    mentioned = set()
    position = 0
    while position < len(words):
        spans = (words[position : position + length] for length in lengths)
        match = next((span for span in spans if span in spellings), ())
        if match:
            words_before = words[max(0, position - _NEGATION_REACH) : position]
            end = position + len(match)
            is_question = words[end : end + 1] == ("?",)
            if _NEGATIONS.intersection(words_before) or is_question:
                return None
            mentioned.add(spellings[match])
        position += len(match) or 1
    return mentioned.pop() if len(mentioned) == 1 else None


def _split_words(text: str) -> Words:
    """Splits text into lower-case words and signs, without the markup and punctuation that replies add.

    C, C++ and -1 stay distinct. A text of nothing but punctuation is split at its spaces instead.
    """
    text = unicodedata.normalize("NFKC", text).casefold()
    return tuple(re.findall(f"{_NUMBER}|{_WORD}|{_SIGN}", text)) or tuple(text.split())
