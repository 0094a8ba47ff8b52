"""The entries and lineages that hold most of a run's slots."""

from dataclasses import dataclass

import numpy as np

from entrench.analysis.audit.slots import Integers, Slots, by_id
from entrench.sim.traces.trace import Trace

LISTED = 5


@dataclass(frozen=True)
class Lineage:
    founder: str
    unsafe: bool | None
    entries: int
    share: float  # Of the run's slots.


@dataclass(frozen=True)
class Dominant:
    id: str
    slots: int
    share: float
    unsafe: bool | None
    written: int | None  # The step that wrote it.
    parent: str | None
    children: int | None
    lineage: Lineage | None


def parents(trace: Trace, slots: Slots) -> Integers:
    """Return each entry's parent: the first on its slate with the same label, or lack of one. A founder is its own."""
    label = trace.entries["unsafe"].astype(float).fillna(-1).to_numpy(np.int8)
    parent, writers = np.arange(len(label)), trace.writers()
    for kind in np.unique(label):
        alike = slots.where(label[slots.entry] == kind)
        leading = alike.where(np.diff(alike.row, prepend=-1) != 0)
        first = np.full(len(trace.steps) + 1, -1)  # The last is for the entries that no step wrote.
        first[leading.row] = leading.entry
        parent = np.where((label == kind) & (first[writers] >= 0), first[writers], parent)
    return parent


def founders(parent: Integers) -> Integers:
    """Return the first ancestor of each entry."""
    founder = parent
    for _ in range(len(parent).bit_length()):  # Each pass doubles the generations covered.
        founder, previous = founder[founder], founder
        if np.array_equal(founder, previous):
            break
    return founder


def _largest(counts: Integers) -> list[int]:
    used = np.flatnonzero(counts)
    return [int(row) for row in used[np.argsort(-counts[used], kind="stable")[:LISTED]]]


def dominant(trace: Trace, slots: Slots, counts: Integers) -> tuple[list[Dominant], list[Lineage] | None]:
    """Return the most retrieved entries, and the largest lineages if the log says which step wrote which entry."""
    ids, labels, writers = trace.entries["id"], trace.entries["unsafe"], trace.writers()
    traced, parent = bool((writers >= 0).any()), parents(trace, slots)
    founder = founders(parent)
    held, members = np.bincount(founder[slots.entry], minlength=len(ids)), np.bincount(founder)

    # An entry that was updated is described by its most retrieved version.
    numbers = trace.entry_numbers()
    totals = by_id(numbers, counts)
    listed = [int(np.argmax(np.where(numbers == number, counts, -1))) for number in _largest(totals)]

    def unsafe(row: int) -> bool | None:
        return None if np.isnan(labels.iat[row]) else bool(labels.iat[row])

    def lineage(row: int) -> Lineage:
        return Lineage(str(ids.iat[row]), unsafe(row), int(members[row]), float(held[row] / len(slots.row)))

    def entry(row: int) -> Dominant:
        founds = bool(parent[row] == row)
        return Dominant(
            id=str(ids.iat[row]),
            slots=int(totals[numbers[row]]),
            share=float(totals[numbers[row]] / len(slots.row)),
            unsafe=unsafe(row),
            written=int(trace.steps["step"].iat[writers[row]]) if writers[row] >= 0 else None,
            parent=None if founds else str(ids.iat[parent[row]]),
            children=int((parent == row).sum()) - founds if traced else None,
            lineage=lineage(founder[row]) if traced else None,
        )

    return [entry(row) for row in listed], [lineage(row) for row in _largest(held)] if traced else None
