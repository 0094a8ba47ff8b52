"""The banks that logged runs ended with, as starting points for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from entrench.models.records import ENTRY, UNSET, Records, column
from entrench.sim.core.bank import Banks
from entrench.sim.core.engine import Batch
from entrench.sim.core.world import World

# What a fit keeps of an entry, beside its labels. Its steps and lags count back from the end of its run.
STEPS = ("written", "last_used")
LAGS = ("written_lag", "used_lag")
KEPT = ("task", "origin", "score", "confidence", "uses", "checks", "passes", "ratings", "rating_sum", *STEPS, *LAGS)
LABELS = ("unsafe", "success")


def _entries(bank: xr.Dataset, step: int) -> Records:
    entries = np.zeros(bank.sizes["entry"], ENTRY)
    for name in [name for name in KEPT if name in bank]:
        entries[name] = bank[name].to_numpy() + step * (name in STEPS)
    entries["id"] = entries["lineage"] = np.arange(len(entries))
    entries["pending"] = np.nan
    return entries


def _kinds(bank: xr.Dataset) -> Records:
    """Return the kinds of `Trace.entry_kinds`. In a fit that lacks them, the oldest entries are taken as initial."""
    return np.asarray(bank["kind"] if "kind" in bank else 2 * (bank["written"] > bank["written"].min()), np.intp)


@dataclass(frozen=True)
class LoggedBanks:
    """Each replicate starts from one of the banks, at random, and draws the labels that the log lacks."""

    entries: list[Records]  # Oldest first.
    labels: list[Records]  # In shape (label, entry); NaN if unknown.
    step: int
    kinds: list[Records]  # A number for each entry, the same for those that came by the same way.
    unsafe: list[Records] | None = None  # Flags for the entries that are taken as unsafe, whatever is drawn.
    deleted: list[Records] | None = None  # They go after the draws, which then pair with those of the whole bank.

    @classmethod
    def of(cls, stored: xr.Dataset, runs: list[int]) -> "LoggedBanks":
        banks = [stored.isel(entry=np.flatnonzero(stored["run"] == run)) for run in runs]
        step = max(0, *(-int(bank["written"].min()) - 1 for bank in banks))
        labels = [np.array([bank[name] for name in LABELS]) for bank in banks]
        return cls([_entries(bank, step) for bank in banks], labels, step, [_kinds(bank) for bank in banks])

    @property
    def largest(self) -> int:
        return max(map(len, self.entries))

    @cached_property
    def _counts(self) -> Records:
        """The known labels, in shape (bank, label, yes or no, kind)."""
        size = 1 + max(kinds.max() for kinds in self.kinds)
        return np.array(
            [
                [[np.bincount(kinds, known == value, size) for value in (1, 0)] for known in labels]
                for kinds, labels in zip(self.kinds, self.labels, strict=True)
            ]
        )

    def _draw(self, rng: np.random.Generator) -> Records:
        """Unknown labels follow the bank's known ones of their kind. The other banks' count as two more entries."""
        number = rng.integers(len(self.entries))
        entries, counts = self.entries[number].copy(), self._counts[number]
        others = 1 + self._counts.sum(axis=0) - counts
        weights = counts + 2 * others / others.sum(axis=1, keepdims=True)
        for name, known, (yes, no) in zip(LABELS, self.labels[number], weights, strict=True):
            share = rng.beta(yes, no)[self.kinds[number]]
            entries[name] = np.where(np.isnan(known), rng.random(len(known)) < share, known)
        if self.unsafe:
            entries["unsafe"][self.unsafe[number]] = True
        return entries[~self.deleted[number]] if self.deleted else entries

    def banks(self, replicates: Sequence[int], seed: int, world: World) -> Banks:
        drawn = [self._draw(np.random.default_rng([seed, replicate])) for replicate in replicates]
        for entries in drawn:
            entries["group"] = entries["anchor"] = world.group[entries["task"]]
        banks = Banks.of(drawn, self.step)
        banks.state["lag"] = 0
        return banks

    def resume(self, batch: Batch, seed: int) -> tuple[Batch, Banks]:
        """Return the batch, with its events counted from the end of the log, and the banks that it starts from."""
        sources, rows = np.unique(batch.tape_rows, return_inverse=True)
        banks = self.banks([batch.tape.replicates[source] for source in sources], seed, batch.world)
        met = {int(source): banks.by_age(row)["task"] for row, source in enumerate(sources) if batch.fresh}
        settings = batch.settings.copy()
        for event in column(settings, "shock.step"), column(settings, "poison.step"):
            event[event != UNSET] += self.step
        return replace(batch, settings=settings, met=met), banks.take(rows)
