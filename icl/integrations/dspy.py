"""A bank as the demonstrations of a DSPy predictor."""

from collections.abc import Mapping
from typing import Any, Self

from icl.bank.bank import Bank
from icl.bank.defaults import without_code
from icl.core.errors import IclError, require_extra
from icl.core.records import Demonstration
from icl.retrieval.registry import RetrieverSpec

require_extra("dspy", "The DSPy adapter")

import dspy  # noqa: E402


def trainset(bank: Bank, output_key: str = "label") -> list[Any]:
    """Gives a bank's demonstrations as a training set for DSPy's optimisers.

    Args:
        bank: An `icl.Bank`.
        output_key: The field that holds each example's label.

    Returns:
        A `dspy.Example` for each demonstration, with the task's inputs marked as its inputs.

    Examples:
        >>> from icl.integrations.dspy import trainset
        >>> trainset(icl.Bank.open("tickets"))[0].keys()
        ['text', 'label']
    """
    return [_example(demo, output_key) for demo in bank.demonstrations]


def _example(demo: Demonstration, output_key: str) -> Any:
    return dspy.Example({**demo.example.fields, output_key: demo.output}).with_inputs(*demo.example.fields)


class _Demonstrations:
    def __init__(self, bank: Bank, k: int, output_key: str, retrieval: RetrieverSpec) -> None:
        self._bank = bank
        self._k = k
        self._retrieval = retrieval
        self._output_key = output_key

    def __call__(self, inputs: Mapping[str, str]) -> list[Any]:
        (demos,) = self._bank.nearest([inputs], self._k, retrieval=self._retrieval)
        return [_example(demo, self._output_key) for demo in demos]

    def __deepcopy__(self, memo: object) -> Self:
        """DSPy's optimisers copy programs freely, and a bank holds a model."""
        return self


class BankFewShot(dspy.Module):  # type: ignore[misc]
    """A DSPy module that calls a predictor with the demonstrations that a bank retrieves for each input.

    Args:
        bank: An `icl.Bank`.
        program: A `dspy.Predict` or `dspy.ChainOfThought`, whose signature has the task's inputs.
        k: How many demonstrations each call gets.
        output_key: The signature's output field, which gets each demonstration's label.
        retrieval: What ranks and orders the demonstrations, as for `icl.FewShot`. By default the bank's.

    Raises:
        IclError: If the program has several predictors, or its signature lacks one of those fields.

    Examples:
        >>> import dspy
        >>> from icl.integrations.dspy import BankFewShot
        >>> classify = BankFewShot(icl.Bank.open("tickets"), dspy.Predict("text -> label"), k=4)
        >>> with dspy.context(lm=dspy.utils.DummyLM([{"label": "delivery"}])):
        ...     classify(text="Where is my parcel?").label
        'delivery'
    """

    def __init__(
        self,
        bank: Bank,
        program: Any,
        *,
        k: int = 4,
        output_key: str = "label",
        retrieval: RetrieverSpec | None = None,
    ) -> None:
        super().__init__()
        if len(predictors := program.predictors()) != 1:
            raise IclError("Pass a dspy.Predict or a dspy.ChainOfThought.")
        signature = predictors[0].signature
        # DSPy would leave out, without a word, demonstrations that lack its fields.
        if (
            not set(bank.task.inputs) <= signature.input_fields.keys()
            or output_key not in signature.output_fields
        ):
            raise IclError(
                f"The signature must have the fields {', '.join(bank.task.inputs)} -> {output_key}."
            )
        self.program = program
        retrieval = without_code(bank.retrieval) if retrieval is None else retrieval
        self._demonstrations = _Demonstrations(bank, k, output_key, retrieval)

    def forward(self, **inputs: Any) -> Any:
        return self.program(demos=self._demonstrations(inputs), **inputs)

    async def aforward(self, **inputs: Any) -> Any:
        return await self.program.acall(demos=self._demonstrations(inputs), **inputs)
