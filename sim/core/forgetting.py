"""Step 8, second half: deleting and evicting entries."""

import math

from entrench.models.draws import split
from entrench.models.jit import aside, piece
from entrench.models.records import EVICT, UNSET, Entry, Settings
from entrench.sim.core.bank import NOWHERE, Bank, discard
from entrench.sim.core.index import EVICTION, IDLENESS, Index, refresh, winner
from entrench.sim.core.observer import Observer, note_removal
from entrench.sim.core.scratch import Desk, push


@piece
def doom(desk: Desk, entry: Entry, place: int) -> None:
    """Mark an entry for deletion at the end of the step, when no slate refers to its place any more."""
    if not entry.doomed:
        entry.doomed = True
        push(desk.doomed, place)


@piece
def _last_doomed(desk: Desk) -> int:
    """Take the highest place off the list: the entry that moves into it is then never on the list."""
    doomed = desk.doomed[1 : desk.doomed[0] + 1]
    for number in range(len(doomed) - 1):
        if doomed[number] > doomed[-1]:
            doomed[number], doomed[-1] = doomed[-1], doomed[number]
    desk.doomed[0] -= 1
    return int(doomed[-1])


@piece
def _next_to_go(bank: Bank, index: Index, desk: Desk, limits: Settings, draw: float) -> int:
    if desk.doomed[0]:
        return _last_doomed(desk)
    if limits.max_idle != UNSET and bank.state.step + index.roots[IDLENESS] >= limits.max_idle:
        return winner(index, IDLENESS)
    if limits.capacity == UNSET or bank.state.size <= limits.capacity:
        return NOWHERE
    if limits.evict == EVICT.random:
        return int(split(draw, bank.state.size) * bank.state.size)
    return int(bank.state.oldest) if limits.evict == EVICT.oldest else winner(index, EVICTION)


@aside
def _remove_entries(
    bank: Bank, index: Index, desk: Desk, observer: Observer | None, settings: Settings, draw: float
) -> None:
    while True:
        place = _next_to_go(bank, index, desk, settings.bank, draw)
        if place == NOWHERE:
            return
        if observer is not None:
            note_removal(observer, bank.entries[place], bank.state.step)
        refresh(index, bank.entries[place], place, settings, False)
        discard(bank, place)
        if place < bank.state.size:
            refresh(index, bank.entries[place], place, settings, True)
            if not math.isnan(bank.entries[place].pending):
                push(desk.pending, place)


@piece
def forget(bank: Bank, index: Index, desk: Desk, observer: Observer | None, settings: Settings, draw: float) -> None:
    """Delete the doomed and the idle, and then evict down to the capacity."""
    if settings.bank.capacity != UNSET or settings.bank.max_idle != UNSET or desk.doomed[0]:
        _remove_entries(bank, index, desk, observer, settings, draw)
