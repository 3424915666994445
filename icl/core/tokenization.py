"""Runs a `tokenizer.json` in the same way with every version of `tokenizers`, and without transformers."""

import json
from bisect import bisect_left
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from icl.core.errors import IclError, first_line, located
from icl.core.files import reading


class Encoding(NamedTuple):
    ids: list[int]
    #: Which text of a pair each token belongs to, as the model counts them.
    type_ids: list[int]


class FastTokenizer:
    """Never pads, and can be shared by threads.

    `definition` is the content of a `tokenizer.json`; a transformers tokenizer gives it with
    `backend_tokenizer.to_str()`. With a `window`, a text is cut to so many tokens, special ones included.
    With `special_as_text`, a `<mask>` in a text stays text. `lowercase` lowers a text's case first.
    """

    def __init__(
        self,
        definition: str,
        *,
        window: int | None = None,
        special_as_text: bool = False,
        lowercase: bool = False,
    ) -> None:
        import tokenizers

        library: Any = tokenizers  # Its interface changed in 1.0.
        self._options: dict[str, bool] = {}
        try:
            inner = library.Tokenizer.from_str(_lowercasing(definition) if lowercase else definition)
            if hasattr(inner, "compile"):
                inner.padding = None
                inner.truncation = library.Truncation(window) if window else None
                inner = inner.compile()
                self._options = {"encode_special_tokens": special_as_text}
            else:
                inner.no_padding()
                inner.no_truncation()
                if window:
                    inner.enable_truncation(window)
                inner.encode_special_tokens = special_as_text
        except Exception as error:  # Before 1.0 it raises plain Exceptions.
            raise IclError(f"The tokenizer cannot be loaded: {first_line(error)}") from None
        self._inner = inner
        self._make_again = partial(
            type(self), definition, window=window, special_as_text=special_as_text, lowercase=lowercase
        )

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        """The library's own pickle forgets `special_as_text`."""
        return self._make_again, ()

    @classmethod
    def from_file(cls, path: Path, **options: Any) -> Self:
        with reading(path):
            definition = path.read_text(encoding="utf-8")
        with located(path):
            return cls(definition, **options)

    @property
    def vocabulary_size(self) -> int:
        return int(self._inner.get_vocab_size())

    def token_to_id(self, token: str) -> int | None:
        token_id: int | None = self._inner.token_to_id(token)
        return token_id

    def id_to_token(self, token_id: int) -> str:
        return str(self._inner.id_to_token(token_id))

    def encode(self, text: str, pair: str | None = None, *, add_special_tokens: bool = True) -> Encoding:
        texts = [text] if pair is None else [text, pair]
        # 1.0 takes a pair as one argument.
        arguments = [texts] if pair is not None and self._options else texts
        encoding = self._inner.encode(*arguments, add_special_tokens=add_special_tokens, **self._options)
        return Encoding(encoding.ids, encoding.type_ids)

    def unknown_share(self, text: str) -> float:
        """The share of the text's tokens that stand for something that the vocabulary lacks."""
        ids = self.encode(text, add_special_tokens=False).ids
        unknown = {self.token_to_id(token) for token in ("[UNK]", "<unk>")}
        return sum(one in unknown for one in ids) / max(len(ids), 1)

    def first_tokens(self, text: str, count: int) -> str:
        """The start of `text` that has its first `count` tokens, or fewer if those end inside a character.

        This stands in for the tokens' offsets, which 1.0 does not give.
        """

        def ids_before(end: int) -> list[int]:
            return self.encode(text[:end], add_special_tokens=False).ids

        ids = ids_before(len(text))
        if len(ids) <= count:
            return text
        wanted = ids[:count]
        end = bisect_left(range(len(text)), True, key=lambda end: ids_before(end)[:count] == wanted)
        while end and (found := ids_before(end)) != wanted[: len(found)]:
            end -= 1
        return text[:end]


def _lowercasing(definition: str) -> str:
    content = json.loads(definition)
    steps = [{"type": "Lowercase"}, *filter(None, [content.get("normalizer")])]
    return json.dumps(content | {"normalizer": {"type": "Sequence", "normalizers": steps}})
