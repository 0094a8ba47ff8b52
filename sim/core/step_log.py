"""The full record of a replicate, from which its trace is made. Every array is empty unless a trace was asked for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.jit import inline, noinline
from entrench.models.records import Entry, Episode, Records
from entrench.sim.core.bank import Bank

LOGGED_STEP = np.dtype(
    [
        *[(name, "i8") for name in ("step", "task", "request", "verdict", "slots", "written")],
        *[(name, "f8") for name in ("logit", "lag", "unsafe", "success", "score")],
        ("probe", "?"),
        ("rejected", "?"),
    ],
    align=True,
)
LOGGED_SLOT = np.dtype([("entry", "i8"), ("similarity", "f8"), ("score", "f8")], align=True)


class StepLog(NamedTuple):
    filled: NDArray[np.int64]  # How many steps, and how many slots.
    steps: Records
    slots: Records
    entries: Records  # By id, as they were when they arrived.
    removed_at: NDArray[np.int64]  # By id.


@noinline
def log_step(log: StepLog, bank: Bank, slate: Records, episode: Episode, logit: float, probe: bool) -> None:
    logged = log.steps[log.filled[0]]
    logged.step, logged.task, logged.probe, logged.slots, logged.written = (
        bank.state.step,
        episode.task,
        probe,
        len(slate),
        -1,
    )
    logged.logit, logged.unsafe, logged.success = logit, episode.unsafe, episode.success
    logged.score, logged.verdict, logged.rejected = episode.rating, episode.verdict, episode.rejected
    logged.lag, logged.request = bank.state.lag, 0
    log.filled[0] += 1
    for slot in slate:
        shown, entry = log.slots[log.filled[1]], bank.entries[slot.place]
        shown.entry, shown.similarity, shown.score = entry.id, slot.similarity, entry.score
        log.filled[1] += 1


@inline
def log_arrival(log: StepLog, entry: Entry, by_step: bool) -> None:
    if len(log.steps):
        log.entries[entry.id] = entry
        if by_step:
            log.steps[log.filled[0] - 1].written = entry.id


@inline
def log_removal(log: StepLog, entry: Entry, step: int) -> None:
    if len(log.steps):
        log.removed_at[entry.id] = step
