"""Scratch space, so that a step allocates nothing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.formula.language import MAX_SCALED
from entrench.models.jit import allocating, inline
from entrench.models.records import Floats, Records
from entrench.sim.core.slate import SLOT
from entrench.sim.core.tournament import TREE

OPENED = np.dtype([("tree", TREE), ("similarity", "f8"), ("nearness", "f8"), ("key", "f8")], align=True)
Places = NDArray[np.uint32]


class Scratch(NamedTuple):
    slots: Records
    opened: Records  # The groups that a merge is drawing on.
    everyone: Places  # 0, 1, 2, ...
    candidates: Places
    keys: Floats  # Of the candidates, with room for the terms of a formula.
    tallies: Places  # One a group, all 0 between uses.
    to_delete: Places  # This and the next are lists, whose first element is their length.
    pending: Places


@allocating
def new_scratch(room: int, types: int) -> Scratch:
    everyone = np.empty(room, np.uint32)
    for place in range(room):
        everyone[place] = place
    lists = np.empty((3, room + 1), np.uint32)
    lists[1, 0], lists[2, 0] = 0, room  # Any entry may have a score pending.
    slots, opened = np.empty(max(room, types), SLOT), np.empty(types, OPENED)
    return Scratch(
        slots,
        opened,
        everyone,
        lists[0],
        np.empty(room * (1 + MAX_SCALED)),
        np.zeros(types, np.uint32),
        lists[1],
        lists[2],
    )


@inline
def push(places: Places, place: int) -> None:
    """Append to a list whose first element is its length. Once it is full, readers take it to mean every place."""
    if places[0] < len(places) - 1:
        places[0] += 1
        places[places[0]] = place
