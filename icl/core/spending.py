"""What paid requests use, and a limit that is checked before each is sent."""

import threading
from dataclasses import asdict, astuple, dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from icl.core.errors import IclError

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CostLimitError(IclError):
    """The next request could pass the limit."""


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


class Price(BaseModel):
    """Dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Dollars
    output: Dollars

    def of(self, usage: Usage) -> float:
        return (usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6


class CostTracker:
    """Requests in flight hold the most that they can cost, so together they cannot pass the limit.

    `cost` follows the servers' own counts. `unconfirmed` bounds the cost of replies that were lost.
    """

    def __init__(self, limit: float | None = None) -> None:
        if limit is not None and not limit >= 0:
            raise IclError(f"The cost limit must be 0 dollars or more. Got {limit}.")
        self.limit = limit
        self.usage = Usage()
        self.cost = 0.0
        self.unconfirmed = 0.0
        self._held: list[float] = []
        self._changed = threading.Condition()

    def summary(self) -> dict[str, float]:
        return {**asdict(self.usage), "cost": self.cost, "unconfirmed_cost": self.unconfirmed}

    def hold(self, most: float) -> None:
        with self._changed:
            while most and self.limit is not None:
                if self.cost + self.unconfirmed + sum(self._held) + most <= self.limit:
                    break
                if not self._held:
                    raise CostLimitError(f"The next request could pass the limit of ${self.limit:g}.")
                self._changed.wait()
            self._held.append(most)

    def settle(self, most: float, usage: Usage | None, price: Price | None) -> None:
        """`usage` is None if the request may have been billed, but no count came back."""
        with self._changed:
            self._held.remove(most)
            if usage is None:
                self.unconfirmed += most
            else:
                self.usage += usage
                self.cost += price.of(usage) if price else 0
            self._changed.notify_all()
