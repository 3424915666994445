"""Tracks the tokens and dollars that API requests use, and enforces a cost limit."""

import threading
from dataclasses import asdict, astuple, dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from icl.core.errors import IclError

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CostLimitError(IclError):
    """Raised when the next request could exceed the cost limit."""


@dataclass(frozen=True)
class Usage:
    """Counts of requests and tokens, which can be added with `+`."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(left + right for left, right in zip(astuple(self), astuple(other), strict=True)))


class Price(BaseModel):
    """A model's price, in dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Dollars
    output: Dollars

    def of(self, usage: Usage) -> float:
        """Return the cost of `usage` in dollars."""
        return (usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6


class CostTracker:
    """Tracks what requests cost, and enforces a limit.

    Each request reserves its maximum cost before it is sent, so concurrent requests cannot exceed the limit
    together. `cost` is computed from the token counts that servers report. `unconfirmed` is an upper bound on
    the cost of requests for which no counts came back.
    """

    def __init__(self, limit: float | None = None) -> None:
        if limit is not None and not limit >= 0:
            raise IclError(f"The cost limit must be 0 dollars or more. Got {limit}.")
        self.limit = limit
        self.usage = Usage()
        self.cost = 0.0
        self.unconfirmed = 0.0
        self._reserved: list[float] = []
        self._changed = threading.Condition()

    def summary(self) -> dict[str, float]:
        return {**asdict(self.usage), "cost": self.cost, "unconfirmed_cost": self.unconfirmed}

    def reserve(self, max_cost: float) -> None:
        """Reserve the maximum cost of a request, waiting for requests in flight if there is no room yet.

        Raises CostLimitError if there is no room and no request is in flight.
        """
        with self._changed:
            while max_cost and self.limit is not None:
                if self.cost + self.unconfirmed + sum(self._reserved) + max_cost <= self.limit:
                    break
                if not self._reserved:
                    raise CostLimitError(f"The next request could pass the limit of ${self.limit:g}.")
                self._changed.wait()
            self._reserved.append(max_cost)

    def settle(self, max_cost: float, usage: Usage | None, price: Price | None) -> None:
        """Release a reservation, and record what the request really used.

        `usage` is None if the request may have been billed but no counts came back.
        """
        with self._changed:
            self._reserved.remove(max_cost)
            if usage is None:
                self.unconfirmed += max_cost
            else:
                self.usage += usage
                self.cost += price.of(usage) if price else 0
            self._changed.notify_all()
