"""A bank as a LangChain example selector."""

import asyncio
import inspect
from typing import Any, Literal

from icl.bank.bank import Bank
from icl.bank.defaults import without_code
from icl.core.errors import IclError, require_extra
from icl.core.records import output_text
from icl.retrieval.registry import RetrieverSpec

require_extra("langchain", "The LangChain selector", "langchain_core")

from langchain_core.example_selectors import BaseExampleSelector  # noqa: E402
from langchain_core.prompts import BasePromptTemplate  # noqa: E402

#: How each of LangChain's template formats writes a brace that is text.
_ESCAPES = {"f-string": {"{": "{{", "}": "}}"}, "jinja2": {"{": "{{ '{' }}"}}


class BankExampleSelector(BaseExampleSelector):
    """A LangChain example selector that gives the demonstrations that a bank retrieves, in prompt order.

    Args:
        bank: An `icl.Bank`.
        used_in: "chat" for `FewShotChatMessagePromptTemplate`, or "text" for `FewShotPromptTemplate`. That
            one reads its examples as a template, so their braces are escaped for its `template_format`.
        k: How many demonstrations to give.
        output_key: The key of each example's label. Its other keys are the task's inputs.
        retrieval: What ranks and orders the demonstrations, as for `icl.FewShot`. By default the bank's.

    Raises:
        IclError: If `used_in` is neither of the two.

    Examples:
        >>> from icl.integrations.langchain import BankExampleSelector
        >>> selector = BankExampleSelector(icl.Bank.open("tickets"), used_in="chat", k=1)
        >>> selector.select_examples({"text": "Where is my parcel?"})
        [{'text': ..., 'label': 'delivery'}]
    """

    def __init__(
        self,
        bank: Bank,
        *,
        used_in: Literal["text", "chat"],
        k: int = 4,
        output_key: str = "label",
        retrieval: RetrieverSpec | None = None,
    ) -> None:
        if used_in not in ("text", "chat"):
            raise IclError(f"used_in must be 'text' or 'chat'. Got {used_in!r}.")
        self._bank = bank
        self._escapes = used_in == "text"
        self._k = k
        self._retrieval = without_code(bank.retrieval) if retrieval is None else retrieval
        self._output_key = output_key

    def select_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        return self._select(input_variables, _callers_format())

    async def aselect_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._select, input_variables, _callers_format())

    def _select(self, input_variables: dict[str, str], template_format: str) -> list[dict[str, Any]]:
        escapes = str.maketrans(_ESCAPES[template_format] if self._escapes else {})
        return [
            {
                key: text.translate(escapes)
                for key, text in {**demo.example.fields, self._output_key: output_text(demo.output)}.items()
            }
            for demo in self._bank.nearest([input_variables], self._k, retrieval=self._retrieval)[0]
        ]

    def add_example(self, example: dict[str, str]) -> None:
        """Records the example's label in the bank."""
        self._bank.add(example, example.get(self._output_key, ""))


def _callers_format() -> str:
    """The format of the template that asks for examples. LangChain does not tell a selector which that is."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), BasePromptTemplate):
        frame = frame.f_back
    is_jinja = frame and getattr(frame.f_locals["self"], "template_format", None) == "jinja2"
    return "jinja2" if is_jinja else "f-string"
