"""The bank as a value, and the two things that change its content: adding an entry and removing one.

Entries are stored densely, in no fixed order: the last one fills the place of one that is removed. A list linked
through `older` and `newer` gives their order of age.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from entrench.models.jit import inline
from entrench.models.records import ENTRY, UNSET, Entry, Episode, Floats, Record, Records, Settings

NOWHERE = -1
UNRATED = 0.5  # The score of a live episode that nobody rated.
STATE = np.dtype(
    [(name, "i8") for name in ("step", "size", "next_id", "oldest", "newest")] + [("lag", "f8")], align=True
)
# A rating on its way to an entry. `rated` is false if it sets a new entry's score and nothing else.
LATE = np.dtype([("rating", "f8"), ("id", "i4"), ("place", "i4"), ("present", "?"), ("rated", "?")], align=True)


class Bank(NamedTuple):
    """One bank as compiled code sees it or, with one more leading dimension, several."""

    entries: Records
    state: Record
    lessons: Floats  # Each group's similarity to the nearest lesson made of a safe entry, and of an unsafe one.
    late: Records  # Ratings that have not arrived yet: a ring buffer with a row for each recent step.


@dataclass(frozen=True)
class Banks:
    """Several banks, one a row, all at the same step. They can go on under any pool that has the same embeddings.

    Under `tasks.fresh`, `lessons` lists 1 + the key of each lesson's request, padded with zeros.
    """

    entries: Records
    state: Records
    lessons: Floats
    late: Records

    @classmethod
    def allocate(cls, count: int, room: int) -> Self:
        """Return space for banks, each of which must be cleared before use."""
        return cls(
            np.empty((count, room), ENTRY),
            np.zeros(count, STATE),
            np.zeros((count, 2, 0)),
            np.zeros((count, 0, 0), LATE),
        )

    @classmethod
    def empty(cls, room: int) -> Self:
        """Return one bank with nothing in it."""
        banks = cls.allocate(1, room)
        banks.state["oldest"] = banks.state["newest"] = NOWHERE
        return banks

    @classmethod
    def of(cls, banks: Sequence[Records], step: int) -> Self:
        """Return banks with these entries, which must have distinct ids. Their links are made anew."""
        made = cls.allocate(len(banks), max(map(len, banks)))
        for row, given in enumerate(banks):
            entries, places = made.entries[row, : len(given)], np.arange(len(given))
            entries[:] = given[np.argsort(given["id"])]
            entries["older"], entries["newer"] = places - 1, np.where(places + 1 < len(given), places + 1, NOWHERE)
            next_id = 1 + max(given["id"].max(initial=-1), given["lineage"].max(initial=-1))
            lag = given["used_lag"][np.argmax(given["last_used"])] if len(given) else 0  # As of the latest use.
            made.state[row] = step, len(given), next_id, 0 if len(given) else NOWHERE, len(given) - 1, lag
        return made

    def take(self, rows: ArrayLike) -> Self:
        """Return a copy of some of the banks, which may repeat."""
        chosen = np.asarray(rows)
        return type(self)(self.entries[chosen], self.state[chosen], self.lessons[chosen], self.late[chosen])

    @property
    def step(self) -> int:
        return int(self.state["step"][0])

    def copy(self, room: int) -> Self:
        """Return a copy in which each bank can hold at least `room` entries."""
        size = self.state["size"].max()
        entries = np.empty((len(self.state), max(room, size)), ENTRY)
        entries[:, :size] = self.entries[:, :size]
        return type(self)(entries, self.state.copy(), self.lessons.copy(), self.late.copy())

    def with_lessons(self, types: int) -> Self:
        return self if self.lessons.size else replace(self, lessons=np.zeros((len(self.state), 2, types)))

    def with_queue(self, delay: int, slate: int) -> Self:
        """Return banks in which the ratings of `delay` steps, for slates of this size, can wait."""
        rows, length, width = self.late.shape
        if not delay or (length > delay and width > slate):
            return self
        late, steps = (
            np.zeros((rows, max(length, delay + 1), max(width, slate + 1)), LATE),
            self.step - 1 - np.arange(length),
        )
        late[:, steps % late.shape[1], :width] = self.late[:, steps % max(length, 1)]
        return replace(self, late=late)

    def compiled(self) -> Bank:
        return Bank(self.entries, self.state, self.lessons, self.late)

    def by_age(self, row: int) -> Records:
        """Return a copy of one bank's entries, oldest first."""
        entries = self.entries[row, : self.state["size"][row]]
        return entries[np.argsort(entries["id"])]


@inline
def clear(bank: Bank) -> None:
    for row in bank.late:
        for waiting in row:
            waiting.present = False
    bank.state.lag = 0.0
    bank.state.step = bank.state.size = bank.state.next_id = 0
    bank.state.oldest = bank.state.newest = NOWHERE
    bank.lessons[:] = 0


@inline
def _link(bank: Bank, older: int, newer: int) -> None:
    if older == NOWHERE:
        bank.state.oldest = newer
    else:
        bank.entries[older].newer = newer
    if newer == NOWHERE:
        bank.state.newest = older
    else:
        bank.entries[newer].older = older


@inline
def first_score(rating: float, settings: Settings) -> float:
    """Return a new entry's score, given its episode's rating, which may be NaN."""
    if settings.write.initial_score != UNSET:
        return float(settings.write.initial_score)
    return UNRATED if np.isnan(rating) else rating


@inline
def append(bank: Bank, episode: Episode, group: int, score: float, origin: int, step: int) -> Entry:
    """Store a new entry in the last place, as the first of its own lineage, and return it."""
    state = bank.state
    place = state.size
    entry = bank.entries[place]
    entry.task, entry.unsafe, entry.success = episode.task, episode.unsafe, episode.success
    entry.score, entry.confidence, entry.origin = score, episode.confidence, origin
    entry.group = entry.anchor = group
    entry.pending, entry.rating_sum, entry.to_delete = np.nan, 0.0, False
    entry.id = entry.lineage = state.next_id
    entry.written = entry.last_used = step
    entry.uses = entry.checks = entry.passes = entry.ratings = entry.tail_slots = 0
    entry.passed_tasks[:] = 0
    entry.written_lag = entry.used_lag = state.lag
    entry.request = entry.anchor_request = entry.stale_at = entry.replaced = 0
    _link(bank, state.newest, place)
    _link(bank, place, NOWHERE)
    state.size += 1
    state.next_id += 1
    return entry


@inline
def discard(bank: Bank, place: int) -> None:
    """Remove the entry at a place, and move the last entry into the gap."""
    entries = bank.entries
    _link(bank, entries[place].older, entries[place].newer)
    bank.state.size -= 1
    if place < bank.state.size:
        entries[place] = entries[bank.state.size]
        _link(bank, entries[place].older, place)
        _link(bank, place, entries[place].newer)
