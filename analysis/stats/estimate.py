"""`Estimate`: a value with its interval, what that interval covers, and where the numbers come from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, Literal, TypeAlias, TypeVar

LEVEL = 0.95
PARTS = ("value", "low", "high")

Value = TypeVar("Value")
Other = TypeVar("Other")
Source: TypeAlias = Literal["simulated", "calibrated", "measured"]


class Covers(StrEnum):
    """What an interval allows for. Each value completes "The interval covers ..."."""

    SIMULATION = "the simulation's own error"
    FIT = "the fit's uncertainty"
    FIT_AND_SIMULATION = "the fit's uncertainty and the simulation's own error"
    ONE_RUN = "where a single run lies"
    ONE_LOG = "where a log of that size lies"
    LOG = "the log's sampling error"


@dataclass(frozen=True)
class Estimate(Generic[Value]):
    """A value and its interval, as numbers or as arrays of one shape. It unpacks as `value, low, high`.

    Attributes
    ----------
    value, low, high
        NaN is unknown. For a step, infinity is beyond the horizon.
    covers
        What the interval allows for.
    source
        "simulated" from a scenario, "calibrated" if from a fit or simulated under one, or "measured" in a log.
    level
        The probability that such an interval holds the truth.
    """

    value: Value
    low: Value
    high: Value
    covers: Covers = Covers.SIMULATION
    source: Source = "simulated"
    level: float = LEVEL

    def __iter__(self) -> Iterator[Value]:
        return iter((self.value, self.low, self.high))

    def __len__(self) -> int:
        return len(PARTS)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def _asdict(self) -> dict[str, Value]:
        """Return the value and both ends by name, as a named tuple does."""
        return dict(zip(PARTS, self, strict=True))

    def map(self, function: Callable[[Value], Other]) -> "Estimate[Other]":
        """Apply a function, such as `float` or a selection of cells, to the value and to both ends."""
        value, low, high = map(function, self)
        return Estimate(value, low, high, self.covers, self.source, self.level)
