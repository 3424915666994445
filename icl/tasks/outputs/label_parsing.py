"""Reads the label that a generated answer states. A label that is merely mentioned is not an answer."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from icl.core.records import normalize_name, normalize_unicode, output_text
from icl.tasks.outputs import reply_words as words
from icl.tasks.outputs.json_text import stated_json

#: Of a longer answer, nothing is read.
MAX_ANSWER_CHARACTERS = 20_000

#: Ticks and faces. A cross would deny the label.
_EMOJI = "\u2705\u2714\ufe0f\U0001f44d\U0001f600-\U0001f644"
_OPEN = r"[ '(\[]{0,4}"
_CLOSE = rf"[ ')\]{_EMOJI}]{{0,6}}"
_LINE_START = r"^(?:[#>\u2022\u2192]{1,6} ?|- )?"
_LINE_END = r"[.!\u3002\u0964]{0,3}" + _CLOSE + "$"
#: A point or a comma inside a number ends nothing, and neither do three dots.
_CLAUSE_END = rf"(?:$|[.,;!\u3002\u3001\u0964\u060c](?![\d.])|[\u2013\u2014(}}]|- |{words.REASON}(?![a-z]))"
_SENTENCE_START = rf"(?:{_LINE_START}|[.!?:\u3002] ?|[,\u3001] ?(?=so |therefore |所以|因此|quindi |donc ))"
_SENTENCE_END = re.compile(r"[.!?;\u3002\n]")
_CLAUSE_BREAK = re.compile(r"[.,;:!?()\n\u3002\u3001]")
_NEGATION = re.compile(words.NEGATION)
_QUALIFIER = re.compile("|".join([words.NEGATION, words.CONDITION, words.HEDGE, words.CORRECTION]))
#: A clause of at most this many characters beside its labels says nothing of its own, as "and" or "nicht".
_CONNECTIVE_CHARACTERS = 5
#: A clause of at most this many words and characters after a label is a verdict on it, as "does not fit".
_VERDICT_WORDS, _VERDICT_CHARACTERS = 4, 20


class _Strength(IntEnum):
    OPENING_CLAUSE = 1
    STATED = 2
    FINAL = 3


class _Statement(NamedTuple):
    label: str
    strength: _Strength
    start: int
    end: int


class LabelParser:
    """A label counts if it follows a cue, is a JSON field, is the first or last line, or opens the answer.

    `labels` maps each label's name to its word in prompts. `cues` are the task's own words for its output,
    and `example_starts` those with which its prompts start an example.
    """

    def __init__(
        self, labels: Mapping[str, str], cues: Sequence[str] = (), example_starts: Sequence[str] = ()
    ) -> None:
        self._by_word = {normalize_name(word): label for label, word in labels.items()}
        self._by_spelling = _spellings(labels)
        spelled = "|".join(map(re.escape, sorted(self._by_spelling, key=len, reverse=True))) or "(?!)"
        label = f"{_OPEN}(?P<label>{spelled}){_CLOSE}"
        cue = "|".join([words.CUE, *(re.escape(_simplify(word)) for word in cues if word.strip())])
        filler = f"(?:(?:{words.FILLER}|{words.FINAL}),? ?){{0,5}}"
        about = r"(?:(?:of|for) (?:this|the) \w+ )?"
        link = rf"(?:(?:{words.COPULA} ?)?(?:[:=\u2014\u2192]|->|- )|{words.COPULA}|(?=\n))\s{{0,3}}"
        with_noun = f"(?:{cue}) ?{about}{filler}{link} ?{filler}"
        lead_in = f"(?:{words.INTRODUCTION}, )?{filler}(?:{with_noun}|{words.STATING})"
        self._mention = re.compile(f"(?<![a-z0-9])(?:{spelled})(?![a-z0-9])")
        self._key = re.compile(f"{filler}(?:{cue})(?: (?:{cue}))?")
        self._heading = re.compile(f"(?:{cue}) ?(?:{words.COPULA})?:$")
        self._cued = re.compile(f"{_SENTENCE_START}(?P<cue>{lead_in}){label}(?={_CLAUSE_END})", re.MULTILINE)
        self._marked = [
            # The first field of an object that was cut off, or that is written as Python prints it.
            re.compile(rf"\A\{{\s*'?(?P<cue>{filler}(?:{cue}))'? ?:\s*{label}\s*[,}}]"),
            re.compile(rf"<(?P<cue>{filler}(?:{cue}))>\s*{label}\s*</"),
            re.compile(rf"(?P<cue>boxed)\{{(?:text\{{)?{label}\}}"),
        ]
        self._line = re.compile(f"{_LINE_START}{label}{_LINE_END}", re.MULTILINE)
        self._opening = re.compile(f"{label}(?={_CLAUSE_END}|: )", re.MULTILINE)
        self._line_head = re.compile(f"{_LINE_START}{label}(?:[:=?]|{_CLAUSE_END})", re.MULTILINE)
        starts = "|".join(re.escape(_simplify(start)) for start in example_starts) or "(?!)"
        self._example_start = re.compile(f"^(?:(?:{spelled})[.]? )?({starts})", re.MULTILINE)

    def parse(self, answer: str, *, cut_off: bool = False) -> str | None:
        """Returns the label, or None if the answer states none or several.

        An answer that was `cut_off` may be reasoning that had further to go, so only its opening counts.
        """
        if len(answer) > MAX_ANSWER_CHARACTERS:
            return None
        # This comes first since it alone tells apart labels that differ only in markup.
        if (exact := self._by_word.get(normalize_name(answer))) and not cut_off:
            return exact
        match stated_json(answer, cut_off=cut_off):
            case dict(fields) | [dict(fields)]:
                return self._in_fields(fields)
            case [_, _, *_]:
                return None
        text = self._before_next_example(_simplify(answer))
        statements = [*self._after_cues(text), *self._on_own_line(text), *self._opening_clause(text)]
        strongest = max((one.strength for one in statements), default=None)
        decisive = [one for one in statements if one.strength == strongest]
        if len({one.label for one in decisive}) != 1:
            return None
        if cut_off and not self._opens_unfinished(text, min(decisive, key=lambda one: one.start)):
            return None
        last = max(decisive, key=lambda one: one.end)
        return None if self._is_taken_back(text, last) else last.label

    def _in_fields(self, fields: Mapping[str, object]) -> str | None:
        given = {
            self._by_word.get(normalize_name(output_text(value)))
            or self._by_spelling.get(_simplify(output_text(value)).strip("[]"))
            for key, value in fields.items()
            if self._key.fullmatch(_simplify(key))
        }
        return given.pop() if len(given) == 1 else None

    def _before_next_example(self, text: str) -> str:
        """A plain model goes on to make up examples. One that a reply starts with is an echo of the query."""
        for number, match in enumerate(self._example_start.finditer(text)):
            before = text[: match.start(1)].strip()
            if before and not before.endswith(":"):
                # After an echo and its label, nothing tells the query from a demonstration.
                return "" if number else before
        return text

    def _after_cues(self, text: str) -> Iterator[_Statement]:
        for pattern in self._cued, *self._marked:
            for match in pattern.finditer(text):
                before = text[max(0, match.start() - 300) : match.start("cue")]
                is_qualified = pattern is self._cued and (
                    _QUALIFIER.search(_SENTENCE_END.split(before)[-1])
                    or re.search(f"(?:{words.OFFER}):\\s*$", before)
                )
                if not (is_qualified or _NEGATION.search(match["cue"])):
                    is_final = re.search(words.FINAL, match["cue"])
                    yield self._statement(match, _Strength.FINAL if is_final else _Strength.STATED)

    def _on_own_line(self, text: str) -> Iterator[_Statement]:
        lines = list(self._line.finditer(text))
        # Several such lines are a list or headings, and so contradict each other.
        is_list = len({match["label"] for match in lines}) > 1
        for match in lines:
            is_last = match.end() == len(text) and self._leaves_next_line_free(text[: match.start()])
            if is_list or match.start() == 0 or is_last:
                yield self._statement(match, _Strength.STATED)

    def _leaves_next_line_free(self, before: str) -> bool:
        """Whether a label after this text is an answer, and not the end of "It is not:" or "Confidence:"."""
        line = before.rstrip().rpartition("\n")[2]
        if self._heading.search(line):
            return not _QUALIFIER.search(line)
        return bool(re.search(r"(?<!\.)[.!\u3002\u0964][')]?$", line))

    def _opening_clause(self, text: str) -> Iterator[_Statement]:
        """The weakest evidence, so anything that could make the label mean something else rules it out."""
        match = self._opening.match(text)
        if not match:
            return
        statement, rest = self._statement(match, _Strength.OPENING_CLAUSE), text[match.end() :]
        next_clause = _next_clause(rest)
        is_short = len(next_clause.split()) <= _VERDICT_WORDS and len(next_clause) <= _VERDICT_CHARACTERS
        # "No, it is not" and "billing, not login" deny something else.
        denies_another = any(map(_NEGATION.fullmatch, self._by_spelling)) or self._mention.search(next_clause)
        objections = (
            is_short and _NEGATION.search(next_clause) and not denies_another,
            rest.startswith(":") and (is_short or len(match["label"]) == 1 or _NEGATION.search(next_clause)),
            # A score, or the number of a list's first item.
            re.match(r"\W*\d", rest) or (match["label"].isdecimal() and rest.startswith((".", ")"))),
            len({head["label"] for head in self._line_head.finditer(text)}) > 1,
            re.match(f"[,\u3001](?! {words.REASON})", rest) and any(self._others(rest, statement)),
            re.search(words.ADDRESS, rest),
        )
        if not any(objections):
            yield statement

    def _opens_unfinished(self, text: str, first: _Statement) -> bool:
        """Whether a reply that was cut off starts with this statement, whole, and shows no uncertainty."""
        spelled, rest = text[: first.end], text[first.end :]
        is_half_a_label = not rest and any(
            spelled.endswith(short) and long != short and long.startswith(short)
            for short, label in self._by_spelling.items()
            if label == first.label
            for long in self._by_spelling
        )
        # Reasoning says "so the answer is X" or "X, I guess" on its way, and then weighs it against others.
        follows_verb = re.search(rf"(?:{words.COPULA}|{words.STATING})\W*{self._mention.pattern}$", spelled)
        is_in_prose = follows_verb or (
            first.strength == _Strength.OPENING_CLAUSE and re.match("[,\u3001]", rest)
        )
        wavers = re.search("|".join([words.HEDGE, words.CONTRAST, words.CORRECTION, r"\?"]), rest)
        return first.start == 0 and not (
            is_half_a_label or is_in_prose or wavers or any(self._others(rest, first))
        )

    def _is_taken_back(self, text: str, statement: _Statement) -> bool:
        rest = text[statement.end :]
        next_clause = _next_clause(rest)
        beside_labels = self._mention.sub("", next_clause).strip()
        # As in "billing, login".
        if len(beside_labels) <= _CONNECTIVE_CHARACTERS and any(self._others(next_clause, statement)):
            return True
        if _QUALIFIER.fullmatch(next_clause) or re.match(rf"[ ,(]*(?:or\b|{words.CONDITION})", rest):
            return True
        if any(self._others(rest, statement)) and re.search(words.CORRECTION, rest):
            return True
        before_reasons = re.split(words.EXPLANATION, rest)[0]
        others = list(self._others(before_reasons, statement))
        if others and (re.search(words.HEDGE, before_reasons) or re.match(r"\W*\d", rest)):
            return True
        # A reply that ends on another label has come round to it.
        last_sentence = _SENTENCE_END.split(before_reasons.rstrip(".!"))[-1]
        if (
            others
            and others[-1].end() == len(before_reasons.rstrip(".!"))
            and not _NEGATION.search(last_sentence)
        ):
            return True
        if any(re.search(words.CONTRAST, _SENTENCE_END.split(_just_before(other))[-1]) for other in others):
            return True
        return any(
            self._by_spelling[match[0]] == statement.label and len(match[0]) > 2 and _is_denied(match)
            for match in self._mention.finditer(rest)
        )

    def _others(self, text: str, statement: _Statement) -> Iterator[re.Match[str]]:
        """The mentions of other labels, but for those that are denied, or are the "no" of "no doubt"."""
        for match in self._mention.finditer(text):
            is_determiner = _NEGATION.fullmatch(match[0]) and re.match(
                r" ?\w", text[match.end() : match.end() + 2]
            )
            if self._by_spelling[match[0]] != statement.label and not (is_determiner or _is_denied(match)):
                yield match

    def _statement(self, match: re.Match[str], strength: _Strength) -> _Statement:
        return _Statement(self._by_spelling[match["label"]], strength, match.start(), match.end("label"))


def _next_clause(rest: str) -> str:
    return _CLAUSE_BREAK.split(rest.lstrip(" .,;:!()\n-\u2013\u2014\u3002\u3001"), maxsplit=1)[0].strip()


def _just_before(mention: re.Match[str], characters: int = 200) -> str:
    return mention.string[max(0, mention.start() - characters) : mention.start()]


def _is_denied(mention: re.Match[str]) -> bool:
    return bool(re.search(f"(?:{words.NEGATION})(?: an?| really| actually)? ?$", _just_before(mention, 30)))


def _spellings(labels: Mapping[str, str]) -> dict[str, str]:
    """Maps each way to spell a label to that label. Spellings that several labels share are left out."""
    by_spelling = defaultdict(set)
    for label, word in labels.items():
        by_spelling[_simplify(word)].add(label)
    # A name counts unless it is some label's word: a model answers with the words that prompts show.
    shown = set(by_spelling)
    for label in labels:
        if _simplify(label) not in shown:
            by_spelling[_simplify(label)].add(label)
    return {spelling: sharing.pop() for spelling, sharing in by_spelling.items() if len(sharing) == 1}


def _simplify(text: str) -> str:
    """Lower case, without Markdown and quotes, and with a space for what joins two words."""
    text = normalize_unicode("NFKC", text).casefold().replace("\u2019", "'")
    plain = re.sub(r"```\w*$|[*`\"\\\u2018\u201c-\u201e\xab\xbb\u300c-\u3011]", "", text, flags=re.MULTILINE)
    plain = re.sub(r"_|(?<=[^\W\d])-(?=[^\W\d])", " ", plain)
    lines = [" ".join(line.split()) for line in (plain if plain.strip() else text).splitlines()]
    return "\n".join(filter(None, lines))
