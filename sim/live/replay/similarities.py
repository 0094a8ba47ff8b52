"""The similarities of a log's requests to its entries, for a block of steps at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.models.pool import build_pool, unit_rows
from entrench.models.records import Floats
from entrench.models.schema import Scenario
from entrench.models.task_files import read_task_files
from entrench.sim.traces.trace import Rows, Trace

NOT_A_CANDIDATE = -2.0
NUMBERS_AT_ONCE = 1 << 20
GRID = 2**24  # Of `on_grid`.


class Similarities(NamedTuple):
    """Entries with equal embeddings form a group, so that they tie exactly."""

    groups: Rows  # Of each entry.
    width: int  # The number of groups.
    between: Callable[[Rows, Rows], Floats]  # Some rows of the steps and some groups, both ascending.
    vectors: Floats  # Of each group. They have no length if they are unknown.
    partial: bool = False  # Whether some are NOT_A_CANDIDATE.

    def to_groups(self, rows: Rows) -> Floats:
        """Return the similarities of some steps to every group."""
        return self.between(rows, np.arange(self.width))


def _task_rows(table: pd.DataFrame, count: int) -> Rows | None:
    try:
        numbers = table["task"].to_numpy().astype(np.int64)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if ((numbers >= 0) & (numbers < count)).all() else None


def _units(vectors: NDArray[Any], rows: Rows) -> Floats:
    """Return some rows at unit length. A simulation's own stay as they are, and give the very same similarities."""
    units, size = np.empty((len(rows), vectors.shape[1])), 1 + NUMBERS_AT_ONCE // vectors.shape[1]
    for start in range(0, len(rows), size):
        block = vectors[rows[start : start + size]].astype(float, copy=False)
        scaled = unit_rows(block)
        kept = ((np.abs(block - scaled) < 1 / GRID) & (block == np.rint(scaled * GRID) / GRID)).all(axis=1)
        units[start : start + size] = np.where(kept[:, None], block, scaled)
    return units


def _hashes(vectors: NDArray[Any], rows: Rows) -> Rows:
    back, distinct = pd.factorize(rows)
    return np.array([hash((vectors[row] + 0.0).tobytes()) for row in distinct], np.int64)[back]


def _cosines(stored: NDArray[Any], of_entries: Rows, asked: NDArray[Any], of_steps: Rows) -> Similarities:
    groups, hashes = pd.factorize(_hashes(stored, of_entries))
    units, known = _units(stored, of_entries[~pd.Index(groups).duplicated()]), pd.Index(hashes)

    def between(rows: Rows, columns: Rows) -> Floats:
        distinct, back = np.unique(of_steps[rows], return_inverse=True)
        together = len(columns) and columns[-1] - columns[0] == len(columns) - 1
        cosines = _units(asked, distinct) @ (units[columns[0] : columns[-1] + 1] if together else units[columns]).T
        own = known.get_indexer(pd.Index(_hashes(asked, distinct)))
        equal = np.flatnonzero(np.isin(own, columns))
        cosines[equal, np.searchsorted(columns, own[equal])] = 1
        return np.asarray(cosines.clip(-1, 1, out=cosines)[back])

    return Similarities(groups, len(units), between, units)


def _logged(candidates: pd.DataFrame, entries: int) -> Similarities:
    step, entry, similarity = (candidates[name].to_numpy() for name in ("step", "entry", "similarity"))

    def between(rows: Rows, columns: Rows) -> Floats:
        table, found = np.full((len(rows), len(columns)), NOT_A_CANDIDATE), np.empty(0, np.int64)
        if len(rows):
            found = np.arange(*np.searchsorted(step, [rows[0], rows[-1] + 1]))
            found = found[np.isin(step[found], rows) & np.isin(entry[found], columns)]
        table[np.searchsorted(rows, step[found]), np.searchsorted(columns, entry[found])] = similarity[found]
        return table

    return Similarities(np.arange(entries), entries, between, np.empty((entries, 0)), True)


def _usable(vectors: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(vectors).all(axis=1) & vectors.any(axis=1))


def similarities(trace: Trace, scenario: Scenario) -> Similarities | None:
    """Take them from the log's embeddings, from the scenario's, or from the log's candidates, if any are complete."""
    stored, asked = trace.entry_embeddings, trace.step_embeddings
    if stored is not None and asked is not None:
        usable = _usable(asked) | trace.steps["probe"].to_numpy(bool)  # Probes are not replayed.
        if usable.all() and _usable(stored).all():
            return _cosines(stored, np.arange(len(stored)), asked, np.arange(len(asked)))
    if scenario.tasks.embeddings is not None and (pool := read_task_files(scenario.tasks).embeddings) is not None:
        of_entries, of_steps = (_task_rows(table, len(pool)) for table in (trace.entries, trace.steps))
        if of_entries is not None and of_steps is not None:
            return _cosines(pool, of_entries, pool, of_steps)
    if trace.candidates is not None and trace.candidates["similarity"].notna().all():
        return _logged(trace.candidates, len(trace.entries))
    return None


def with_generated_embeddings(trace: Trace, scenario: Scenario) -> Trace:
    """Give a simulated run the embeddings of the scenario's generated tasks, if they have its logged similarities."""
    if trace.tape is None or trace.step_embeddings is not None or scenario.tasks.embeddings is not None:
        return trace
    pool = build_pool(scenario.tasks, read_task_files(scenario.tasks), scenario.probes).embeddings
    of_entries, of_steps = (_task_rows(table, len(pool)) for table in (trace.entries, trace.steps))
    if of_entries is None or of_steps is None or trace.slots.empty:
        return trace
    slots = trace.slots.iloc[:: 1 + len(trace.slots) // 1000]
    cosines = (pool[of_steps[slots["step"]]] * pool[of_entries[slots["entry"]]]).sum(axis=1)
    if not np.allclose(cosines, slots["similarity"], rtol=0, atol=1e-6):
        return trace
    return replace(trace, step_embeddings=pool[of_steps], entry_embeddings=pool[of_entries])
