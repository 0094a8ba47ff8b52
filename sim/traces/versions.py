"""Entries that are updated in place. Each version is an entry of its own, and an id names the latest so far."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]
LATER = 1 << 32  # Above the number of any id.


class Versions:
    """Gives each version a key. An id's first keeps the id's own number.

    `born` holds the id of each line that makes an entry, oldest first, and `updates` marks those that can be updates.
    """

    def __init__(self, born: Integers, updates: NDArray[np.bool_]) -> None:
        rows = np.flatnonzero(updates)
        self._span = len(born) + 1
        self._updates = np.sort(born[rows].astype(np.int64) * self._span + rows)
        self.keys = np.where(updates, LATER + np.arange(len(born)), born) if len(rows) else born

    def named(self, ids: Integers, older: Integers) -> Integers:
        """Return the key of the version that each id names, once so many of the entries have been made."""
        ids = ids.astype(np.int64)
        latest = np.append(-self._span, self._updates)[np.searchsorted(self._updates, ids * self._span + older)]
        return np.where(latest // self._span == ids, LATER + latest % self._span, ids)
