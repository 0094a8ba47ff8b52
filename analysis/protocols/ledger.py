"""A ledger of costs. Each cost is of exactly one kind, and each kind has its own unit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from entrench.sim.experiment import StepCounter

STEPS = "engine steps"


class Ledger:
    """`units` names the kinds. Those in `STEPS` are checked against what `counter` counts from now on."""

    def __init__(self, units: Mapping[str, str], counter: StepCounter) -> None:
        self.units = dict(units)
        self.spent = dict.fromkeys(units, 0)
        self._meter, self._opened_at = counter, counter.steps
        self._metering = False

    def charge(self, kind: str, amount: int = 1) -> None:
        self.spent[kind] += int(amount)

    def add(self, spent: Mapping[str, int]) -> None:
        """Charge what another ledger holds."""
        for kind, amount in spent.items():
            self.charge(kind, amount)

    @contextmanager
    def metered(self, kind: str) -> Iterator[None]:
        """Charge the steps that the engine runs in the block, even if it fails."""
        if self._metering:
            raise RuntimeError(f"The steps of '{kind}' would be charged to two kinds of cost.")
        self._metering, before = True, self._meter.steps
        try:
            yield
        finally:
            self._metering = False
            self.charge(kind, self._meter.steps - before)

    def total(self, unit: str = STEPS) -> int:
        return sum(amount for kind, amount in self.spent.items() if self.units[kind] == unit)

    def check(self) -> None:
        """Fail unless every step that the engine ran was charged, and charged once."""
        ran = self._meter.steps - self._opened_at
        if ran != self.total():
            raise RuntimeError(f"The engine ran {ran} steps, but the ledger holds {self.total()}.")

    def rows(self) -> list[dict[str, str | int]]:
        return [{"kind": kind, "unit": self.units[kind], "amount": amount} for kind, amount in self.spent.items()]
