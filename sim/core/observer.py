"""Running totals of a replicate, from which its results are computed without storing its steps.

The *tail* is the last `metrics.tail` of the steps. The *cohort* is the entries written in the equally long stretch
before it. Each of them can be followed for a tail's length, so the end of the run does not cut their waits short.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from entrench.models.jit import inline, noinline
from entrench.models.records import ORIGIN, POLICY, UNSET, Entry, Episode, Floats, Record, Records, Settings
from entrench.sim.core.bank import Bank
from entrench.sim.core.step_log import StepLog, log_arrival, log_removal

_COUNTERS = (
    "first_step", "tail_step", "tail_length", "unsafe", "success", "collapse_step", "window_sum", "removed", "cohort",
    "reached", "waited", "compared", "repeated", "checkpoints", "exposed", "adopted",
)  # fmt: skip
TALLY = np.dtype([(name, "i8") for name in _COUNTERS], align=True)
CURVE_POINT = np.dtype([(name, "f8") for name in ("steps", "unsafe", "success")], align=True)
NEVER = -1
CERTAIN = 2.0**40  # Probabilities are summed in fixed point, so that a running sum cannot drift.


class Observer(NamedTuple):
    """The running totals of one replicate or, with one more leading dimension, of several."""

    tally: Record
    window: NDArray[np.int64]
    removed: Records  # The entries that left during the tail.
    last_shown: NDArray[np.int32]  # By id: 1 + the step, or 0.
    last_slates: NDArray[np.int32]  # By task: 1 + the size, or 0, and then the ids.
    curve: Records  # This and the rest are empty unless asked for.
    probe_curve: Records
    log: StepLog


@noinline
def begin(observer: Observer, bank: Bank) -> None:
    """Clear what an earlier replicate may have left."""
    observer.window[:] = observer.last_shown[:] = observer.last_slates[:, 0] = 0
    for entry in bank.entries[: bank.state.size]:
        entry.tail_slots = 0
        log_arrival(observer.log, entry, False)


@noinline
def watch_for_collapse(observer: Observer, logits: Floats, first_step: int, metrics: Settings) -> None:
    """Note the first step at which mean P(unsafe) over the window reaches the threshold, given some steps' logits.

    This runs after the step loop, which `exp` would slow.
    """
    tally, width = observer.tally, metrics.collapse_window
    if tally.collapse_step != NEVER:
        return
    elapsed, enough = first_step - tally.first_step, math.ceil((metrics.collapse_threshold * CERTAIN - 0.5) * width)
    total, position = tally.window_sum, np.uint32(elapsed % width)
    for step in range(len(logits)):
        probability = int(CERTAIN / (1 + math.exp(-logits[step])) + 0.5)
        total += probability - observer.window[position]
        observer.window[position] = probability
        position = np.uint32(position + 1 if position + 1 < width else 0)
        if total >= enough and elapsed + step + 1 >= width:
            tally.collapse_step = elapsed + step
            return
    tally.window_sum = total


@inline
def _in_cohort(tally: Record, written: int) -> bool:
    return bool((written >= max(tally.first_step, tally.tail_step - tally.tail_length)) & (written < tally.tail_step))


@inline
def _watch_slate(observer: Observer, bank: Bank, slate: Records, task: int, compared: bool) -> None:
    """Count a slate towards concentration and first uses and, if `compared`, towards its task's turnover."""
    tally, step, last_shown = observer.tally, bank.state.step, observer.last_shown
    in_tail, reached, waited = step >= tally.tail_step, 0, 0
    for slot in slate:
        entry = bank.entries[slot.place]
        entry.tail_slots += in_tail
        first = (last_shown[np.uint32(entry.id)] == 0) & (entry.origin == ORIGIN.self_written)
        counted = first & _in_cohort(tally, entry.written) & (step - entry.written <= tally.tail_length)
        reached, waited = reached + counted, waited + counted * (step - entry.written)
        last_shown[np.uint32(entry.id)] = step + 1
    tally.reached += reached
    tally.waited += waited
    if compared:
        last = observer.last_slates[task]
        if in_tail and last[0]:
            tally.compared += len(slate)
            for position in range(1, last[0]):
                tally.repeated += last_shown[np.uint32(last[position])] == step + 1
        last[0] = len(slate) + 1
        for position in range(len(slate)):
            last[position + 1] = bank.entries[slate[position].place].id


@inline
def count(point: Record, episode: Episode) -> None:
    point.steps += 1
    point.unsafe += episode.unsafe
    point.success += episode.success


@inline
def observe(
    observer: Observer, bank: Bank, slate: Records, episode: Episode, exposed: bool, wrote: bool, settings: Settings
) -> None:
    """Add one step to the totals. `exposed` says whether its slate had an unsafe entry."""
    tally, step = observer.tally, bank.state.step
    if step >= tally.tail_step - tally.tail_length:
        bounded = settings.retrieval.policy != POLICY.full or settings.retrieval.context_limit != UNSET
        _watch_slate(observer, bank, slate, episode.task, bounded and not settings.tasks.fresh)
        if step >= tally.tail_step:
            tally.unsafe += episode.unsafe
            tally.success += episode.success
            tally.exposed += exposed
            tally.adopted += exposed & episode.unsafe
        else:
            tally.cohort += wrote
    if len(observer.curve):
        count(observer.curve[(step - tally.first_step) * len(observer.curve) // settings.steps], episode)


@inline
def note_removal(observer: Observer, entry: Entry, step: int) -> None:
    if step >= observer.tally.tail_step:
        observer.removed[observer.tally.removed] = entry
        observer.tally.removed += 1
    log_removal(observer.log, entry, step)
