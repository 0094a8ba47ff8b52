"""Lines that come after their step: when each arrived, and what it makes of that step's outcomes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.sim.traces.columns import FILE_LINES, NONE, Log, Rows, Table, column, take
from entrench.sim.traces.records import AMENDED

Floats = NDArray[np.float64]
TIMED = ("score", "verdict")  # These feed back, so it matters when they came.


def _by_place(steps: Table, places: NDArray[np.int64]) -> Floats:
    """Return the highest step above each place in its file. A file with no steps comes after all the others."""
    after = np.full(len(places), steps["step"][-1])
    for file in np.unique(places // FILE_LINES):
        if len(own := np.flatnonzero(steps["place"] // FILE_LINES == file)):
            own, asked = own[np.argsort(steps["place"][own])], places // FILE_LINES == file
            highest = np.append(steps["step"][own].min() - 1, np.maximum.accumulate(steps["step"][own]))
            after[asked] = highest[np.searchsorted(steps["place"][own], places[asked])]
    return after


def arrival_steps(steps: Table, events: Table) -> Floats:
    """Return the step at whose end each event had arrived: as stated, or else by its time, or else by its place."""
    after, time, timed = _by_place(steps, events["place"]), column(events, "time"), ~np.isnan(column(steps, "time"))
    if timed.any():
        passed = np.searchsorted(np.maximum.accumulate(steps["time"][timed]), time, side="right")
        after = np.where(np.isnan(time), after, np.append(steps["step"][0] - 1, steps["step"][timed])[passed])
    stated = column(events, "after_step")
    return np.asarray(np.fmax(np.where(np.isnan(stated), after, stated), column(events, "amend")))


def apply_amendments(log: Log, lines: Table, steps: Rows, events: Rows) -> tuple[Floats, dict[str, Floats]]:
    """Write the events' outcomes into the lines of `steps`, which are a run's steps without its probes.

    Return the step at whose end each event arrived and, for each of `steps`, when its late rating and verdict did.
    """
    own, given = take(lines, steps), take(lines, events)
    after, amended = arrival_steps(own, given) if len(steps) else np.full(len(events), -1.0), column(given, "amend")
    target = pd.Index(own["step"]).get_indexer(pd.Index(amended))
    if (lost := (target < 0) & ~np.isnan(amended)).any():
        cause = f"step {amended[lost][0]:.0f} is not in the run, so this amendment ({lost.sum():,} in all) is not used."
        warnings.warn(f"{log.place(given['place'][lost][0])}: {cause}", stacklevel=2)
    order, late = np.lexsort([after, target]), {}
    for name in filter(lines.__contains__, AMENDED):
        values: NDArray[Any] = given[name][order]
        rows = order[(target[order] >= 0) & (values != NONE) & (values == values)]
        first = np.diff(target[rows], prepend=NONE) != 0
        rows = rows[given[name][rows] != np.where(first, own[name][target[rows]], np.roll(given[name][rows], 1))]
        rows = rows[np.diff(target[rows], append=NONE) != 0]  # The last that changes each step.
        lines[name][steps[target[rows]]] = given[name][rows]
        if name in TIMED:
            late[name] = np.full(len(steps), np.nan)
            late[name][target[rows]] = np.where(after[rows] > amended[rows], after[rows], np.nan)
    return after, late
