"""Finds the marks with which models set their reasoning apart from their answer."""

import re

#: Each opening mark, with its closing one. A chat template may hold the first, so that a reply lacks it.
MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<scratchpad>": "</scratchpad>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_ANY_OPENING = "|".join(map(re.escape, MARKS))
#: Inside a line, a mark is only being talked about. Granite reasons in plain words, and so does gpt-oss once
#: its special tokens are dropped: "analysisREASONINGassistantfinalANSWER".
_OPENING = re.compile(
    rf"^\s*(?:{_ANY_OPENING})|\A\s*Here(?: is|'s) my thought process:|(?-i:\Aanalysis(?=[A-Z][a-z]*\b))",
    re.IGNORECASE | re.MULTILINE,
)
_CLOSING = re.compile("|".join([*map(re.escape, MARKS.values()), "assistantfinal"]), re.IGNORECASE)
_GRANITE = re.compile(r"\A\s*Here(?: is|'s) my thought process:.*?Here(?: is|'s) my response:", re.DOTALL)
_AROUND_ANSWER = re.compile(
    r"\A<\|(?:START_(?:RESPONSE|TEXT)|begin_of_solution)\|>|<\|(?:END_(?:RESPONSE|TEXT)|end_of_solution|return|end)\|>\Z"
)
#: How reasoning starts when its opening mark is in the chat template.
_THINKING_ALOUD = re.compile(
    r"\s*(?:(?:okay|ok|alright|hmm|so|first)\W+)*(?:the user|let me|let's|(?:i|we) need "
    r"to)\b|\s*(?:好的|嗯)\W",
    re.IGNORECASE,
)


def without_reasoning(reply: str) -> str:
    """The answer in a reply. It is empty if the reply ends before its reasoning does."""
    *reasoning, rest = _split(reply)
    answer = _OPENING.split(rest, maxsplit=1)[0]
    if reasoning and not rest.strip():
        # Some models give the answer first, and their reasons in marks after it.
        before, *marked = re.split(_ANY_OPENING, reasoning[0], maxsplit=1)
        answer = before if marked else ""
    return _AROUND_ANSWER.sub("", answer.strip()).strip()


def has_reasoning(reply: str) -> bool:
    return bool(_OPENING.search(reply) or _CLOSING.search(reply))


def has_finished_reasoning(reply: str) -> bool:
    return len(_split(reply)) > 1


def ends_in_reasoning(reply: str) -> bool:
    return bool(_OPENING.search(_split(reply)[-1]))


def starts_like_reasoning(reply: str) -> bool:
    return bool(_THINKING_ALOUD.match(reply))


def _split(reply: str) -> list[str]:
    """The parts between the closing marks."""
    return _CLOSING.split(_GRANITE.sub("</think>", reply))


def closing_for(prompt: str) -> str:
    """What closes the reasoning that a chat template has just opened. Empty if it has opened none."""
    for opening, closing in MARKS.items():
        if prompt.rstrip().endswith(opening):
            return f"\n{closing}\n\n"
    return ""


def is_part_of_mark(special_token: str) -> bool:
    return any(special_token in mark for pair in MARKS.items() for mark in pair)
