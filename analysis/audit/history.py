"""What the parts of an audit share: a run's retrievals as arrays, and when each entry was in the bank."""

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


def stays(trace: Trace) -> tuple[Integers, Integers]:
    """Return the first row of steps at which each entry could be retrieved, and the first at which it was gone."""
    step, written = trace.steps["step"].to_numpy(), trace.steps["written"].to_numpy()
    start, stop = np.zeros(len(trace.entries), np.int64), np.full(len(trace.entries), len(step))
    start[written[written >= 0]] = np.flatnonzero(written >= 0) + 1
    for name, rows, later in ("added", start, 0), ("removed", stop, 1):
        if name in trace.entries:
            when = trace.entries[name].to_numpy(float)
            rows[~np.isnan(when)] = np.searchsorted(step, when[~np.isnan(when)] + later)
    return start, np.maximum(start, stop)


def contains(ordered: Integers, keys: Integers) -> NDArray[np.bool_]:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)


def pair_off(first: Integers, second: Integers) -> tuple[Integers, Integers]:
    """Match two ascending lists of moments one to one, in order within a moment. Return the places of the pairs."""
    rank = np.arange(len(first)) - np.searchsorted(first, first)
    partner = np.searchsorted(second, first) + rank
    paired = partner < np.searchsorted(second, first, side="right")
    return np.flatnonzero(paired), partner[paired]
