"""The engine's step log, unpacked into each replicate's steps, slots and entries. No compiled code imports this."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.records import Records
from entrench.sim.core.step_log import StepLog


class StepTables(NamedTuple):
    """One replicate's log."""

    steps: Records  # Probes included.
    slots: Records  # Of all slates, in order.
    slot_step: NDArray[np.int64]  # Each slot's row in `steps`.
    entries: Records  # By id, as they were when they arrived.
    removed_at: NDArray[np.int64]  # By id.

    def shown(self, field: str) -> NDArray[Any]:
        """Return one field of the entry in each slot."""
        return np.asarray(self.entries[field][self.slots["entry"]])


def step_tables(log: StepLog) -> list[StepTables]:
    """Return the tables of each row of a logged run."""
    return [
        StepTables(steps[:taken], slots[:filled], np.repeat(np.arange(taken), steps["slots"][:taken]), entries, removed)
        for (taken, filled), steps, slots, entries, removed in zip(*log, strict=True)
    ]
