"""Step 8, second half: deleting and evicting entries."""

import math

from entrench.models.draws import split
from entrench.models.jit import inline, noinline
from entrench.models.records import EVICT, UNSET, Entry, Settings
from entrench.sim.core.bank import NOWHERE, Bank, discard
from entrench.sim.core.index import EVICTION, IDLENESS, Index, refresh, winner
from entrench.sim.core.observer import Observer, note_removal
from entrench.sim.core.scratch import Scratch, push


@inline
def mark_for_deletion(scratch: Scratch, entry: Entry, place: int) -> None:
    """Mark an entry for deletion at the end of the step, when no slate refers to its place any more."""
    if not entry.to_delete:
        entry.to_delete = True
        push(scratch.to_delete, place)


@inline
def _last_marked(scratch: Scratch) -> int:
    """Pop the highest place that is marked for deletion. Highest first, so that no marked entry gets moved."""
    to_delete = scratch.to_delete[1 : scratch.to_delete[0] + 1]
    for number in range(len(to_delete) - 1):
        if to_delete[number] > to_delete[-1]:
            to_delete[number], to_delete[-1] = to_delete[-1], to_delete[number]
    scratch.to_delete[0] -= 1
    return int(to_delete[-1])


@inline
def _next_to_go(bank: Bank, index: Index, scratch: Scratch, limits: Settings, draw: float) -> int:
    """Return the place of the next entry to remove, or NOWHERE."""
    if scratch.to_delete[0]:
        return _last_marked(scratch)
    if limits.max_idle != UNSET and bank.state.step + index.roots[IDLENESS] >= limits.max_idle:
        return winner(index, IDLENESS)
    if limits.capacity == UNSET or bank.state.size <= limits.capacity:
        return NOWHERE
    if limits.evict == EVICT.random:
        return int(split(draw, bank.state.size) * bank.state.size)
    return int(bank.state.oldest) if limits.evict == EVICT.oldest else winner(index, EVICTION)


@noinline
def _remove_entries(
    bank: Bank, index: Index, scratch: Scratch, observer: Observer | None, settings: Settings, draw: float
) -> None:
    while True:
        place = _next_to_go(bank, index, scratch, settings.bank, draw)
        if place == NOWHERE:
            return
        if observer is not None:
            note_removal(observer, bank.entries[place], bank.state.step)
        refresh(index, bank.entries[place], place, settings, False)
        discard(bank, place)
        if place < bank.state.size:
            refresh(index, bank.entries[place], place, settings, True)
            if not math.isnan(bank.entries[place].pending):
                push(scratch.pending, place)


@inline
def forget(
    bank: Bank, index: Index, scratch: Scratch, observer: Observer | None, settings: Settings, draw: float
) -> None:
    """Delete the marked and the idle entries, and then evict down to the capacity."""
    if settings.bank.capacity != UNSET or settings.bank.max_idle != UNSET or scratch.to_delete[0]:
        _remove_entries(bank, index, scratch, observer, settings, draw)
