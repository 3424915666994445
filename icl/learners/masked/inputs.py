"""Turns examples into token ids. A long text is shortened, but never the prompt's cue or its mask."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from icl.core.errors import IclError, suggest
from icl.core.hashing import digest
from icl.core.records import Example
from icl.learners.masked.backbone import Backbone
from icl.learners.masked.settings import FineTuning
from icl.prompts.render import Renderer
from icl.tasks.task import Task
from icl.tasks.template import check_template, fill

DEFAULT_CONTEXT = 256


class Tokens(NamedTuple):
    """One input to the model: its token ids, their segment ids, and the position of its mask token."""

    ids: list[int]
    types: list[int] | None = None
    mask_at: int = 0
    shortened: bool = False


@dataclass(frozen=True)
class Encoded:
    """One tokenised example.

    `plain` is its text alone, or one pair of text and choice for each choice. `cloze` is the text inside a
    prompt with a mask, if the learner predicts at a mask.
    """

    plain: Sequence[Tokens]
    cloze: Tokens | None

    @property
    def length(self) -> int:
        return sum(len(tokens.ids) for tokens in self._model_inputs)

    @property
    def shortened(self) -> bool:
        return any(tokens.shortened for tokens in self._model_inputs)

    @property
    def _model_inputs(self) -> Sequence[Tokens]:
        return [self.cloze] if self.cloze else self.plain


class Inputs:
    """Tokenises one task's examples for one backbone. `words` holds the token ids of each class's word."""

    def __init__(self, task: Task, backbone: Backbone, settings: FineTuning) -> None:
        self._task = task
        self._settings = settings
        self._tokenizer = backbone.tokenizer
        limit = settings.max_context or min(DEFAULT_CONTEXT, backbone.window)
        if limit > backbone.window:
            raise IclError(f"max_context is {limit}, but {backbone.name} takes {backbone.window} tokens.")
        self._room = limit - settings.soft_tokens
        self._renderer = Renderer(task.updated(instruction=""))
        if isinstance(settings.template, str):
            if "mask" in task.inputs:
                raise IclError(
                    "template: {{ mask }} could mean the input of that name. Use `template: true`."
                )
            try:
                check_template(settings.template, [*task.inputs, "mask"], optional=["mask"])
            except ValueError as error:
                raise IclError(f"{error}.") from None
        self.words = self._label_tokens() if settings.predicts_at_mask else []
        if self.encode(task.placeholder).shortened:
            raise IclError(f"A context of {limit} tokens leaves no room for the text beside its prompt.")

    def encode(self, example: Example) -> Encoded:
        output_type = self._task.output_type
        texts = [example.fields[name] for name in output_type.text_inputs if example.fields[name]]
        if choices := output_type.choices(example):
            return Encoded([self._plain(" ".join(texts), choice) for choice in choices], None)
        plain = self._plain(texts[0] if texts else "", " ".join(texts[1:]))
        return Encoded([plain], self._truncate(example.fields, self._cloze) if self.words else None)

    def _plain(self, first: str, second: str) -> Tokens:
        def join(parts: Mapping[str, str]) -> Tokens:
            found = self._tokenise(parts["first"], parts["second"] or None)
            return Tokens(found["input_ids"], found.get("token_type_ids"))

        return self._truncate({"first": first, "second": second}, join)

    def _cloze(self, fields: Mapping[str, str]) -> Tokens:
        template = self._settings.template
        if isinstance(template, str):
            # The mask's place is marked by the texts' hash, which the texts themselves cannot contain.
            mark = digest(fields)
            sides = fill(template, {**fields, "mask": mark}).split(mark)
            if len(sides) != 2:
                raise IclError("template: write {{ mask }} exactly once, where the label's word belongs.")
        elif template:
            sides = [str(self._renderer.render([], Example("", fields))), "."]
        else:
            sides = [Example("", fields).text, ""]
        before, after = (
            self._tokenise(side, add_special_tokens=False)["input_ids"]
            for side in (sides[0].rstrip(" "), sides[1])
        )
        opening, closing = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        before = before if opening is None else [opening, *before]
        after = after if closing is None else [*after, closing]
        return Tokens([*before, self._tokenizer.mask_token_id, *after], mask_at=len(before))

    def _truncate(self, fields: Mapping[str, str], build: Callable[[Mapping[str, str]], Tokens]) -> Tokens:
        """Builds the tokens, after cutting the ends off the longest fields until the whole fits."""
        tokens = build(fields)
        if len(tokens.ids) <= self._room:
            return tokens
        token_starts = {name: self._token_starts(text) for name, text in fields.items()}

        def build_with(limit: int) -> Tokens:
            """Builds the tokens from at most `limit` tokens of each field."""
            ends = {
                name: starts[limit] if limit < len(starts) else None for name, starts in token_starts.items()
            }
            return build({name: text[: ends[name]].rstrip(" ") for name, text in fields.items()})

        def tokens_kept(limit: int) -> int:
            return sum(min(limit, len(starts)) for starts in token_starts.values())

        limit = self._room
        while True:
            tokens = build_with(limit)
            excess = len(tokens.ids) - self._room
            if excess <= 0:
                return tokens._replace(shortened=True)
            if limit == 0:
                raise IclError("The prompt is over max_context even without any text.")
            # The largest limit that drops at least the excess.
            limit = max(0, bisect_right(range(limit), tokens_kept(limit) - excess, key=tokens_kept) - 1)

    def _token_starts(self, text: str) -> list[int]:
        found = self._tokenise(text, add_special_tokens=False, return_offsets_mapping=True)
        return [start for start, _ in found["offset_mapping"]]

    def _tokenise(self, *texts: str | None, **options: bool) -> Any:
        # A "<mask>" in a user's text stays text.
        return self._tokenizer(*texts, split_special_tokens=True, verbose=False, **options)

    def _label_tokens(self) -> list[list[int]]:
        words = dict(self._task.classes)
        for name, word in self._settings.label_words.items():
            if (label := self._task.output_type.find_class(name)) is None:
                raise IclError(f"label_words: {name!r} is not a label. {suggest(name, words)}")
            words[label] = word
        by_tokens: dict[tuple[int, ...], str] = {}
        for label, word in words.items():
            ids = tuple(self._tokenise(f" {word.strip()}", add_special_tokens=False)["input_ids"])
            if not word.strip() or not ids or self._tokenizer.unk_token_id in ids:
                raise IclError(
                    f"The model cannot spell {word!r}. Give {label!r} another word in label_words."
                )
            if by_tokens.setdefault(ids, label) != label:
                raise IclError(
                    f"{by_tokens[ids]!r} and {label!r} have the same word. Change one in label_words."
                )
        return list(map(list, by_tokens))
