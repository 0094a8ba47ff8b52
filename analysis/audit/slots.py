"""A run's retrieved entries as arrays, and lookups in sorted keys."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.sim.traces.trace import Trace

Integers = NDArray[np.int64]


class Slots(NamedTuple):
    """Retrieved entries, in order of step."""

    row: Integers  # Of `trace.steps`.
    entry: Integers  # Of `trace.entries`.

    def where(self, keep: NDArray[np.bool_]) -> "Slots":
        return self if keep.all() else Slots(self.row[keep], self.entry[keep])

    def among(self, other: "Slots", entries: int) -> NDArray[np.bool_]:
        """Return whether each slot's entry is on the other slate of the same step."""
        return contains(np.sort(other.row * entries + other.entry), self.row * entries + self.entry)


def used_slots(trace: Trace) -> Slots:
    """Return the slots of the steps that are not probes."""
    slots = Slots(trace.slots["step"].to_numpy(np.int64), trace.slots["entry"].to_numpy(np.int64))
    return slots.where(~trace.steps["probe"].to_numpy(bool)[slots.row])


def by_id(numbers: Integers, counts: Integers) -> Integers:
    """Add up the counts of each entry's versions. `numbers` are the trace's `entry_numbers`."""
    return np.bincount(numbers, counts).astype(np.int64)


def contains(ordered: Integers, keys: Integers) -> NDArray[np.bool_]:
    """Return whether each key is in an ascending array."""
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)


def pair_off(first: Integers, second: Integers) -> tuple[Integers, Integers]:
    """Match two ascending lists of moments one to one, in order within a moment. Return the places of the pairs."""
    rank = np.arange(len(first)) - np.searchsorted(first, first)
    partner = np.searchsorted(second, first) + rank
    paired = partner < np.searchsorted(second, first, side="right")
    return np.flatnonzero(paired), partner[paired]
