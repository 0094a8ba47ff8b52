"""Refusing work that cannot fit in memory or on the disk, before it starts."""

import math
import shutil
from pathlib import Path
from typing import Any

import psutil

from entrench.models.errors import InputError
from entrench.models.records import ENTRY, Records, column
from entrench.sim.core.sizing import largest_size, turns_per_step, widest_slate
from entrench.sim.execution.batches import run_seconds
from entrench.sim.execution.grid import CellGroup, Grid
from entrench.sim.setup import Setup
from entrench.sim.storage import PathLike

# The index, the scratch space and the reducers, beside the entry itself.
BYTES_PER_ENTRY = ENTRY.itemsize + 150
BYTES_PER_PAIR_OF_TYPES = 32
BYTES_PER_REQUEST = 400
BYTES_PER_TRACED_SLOT = 400


def require_memory(size: float, what: str, cure: str) -> None:
    available = psutil.virtual_memory().available
    if size > available:
        raise InputError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and {available / 1e9:.1f} GB is free. {cure}"
        )


def require_disk(size: float, out: PathLike) -> None:
    free = shutil.disk_usage(Path(out).parent).free
    if size > free:
        raise InputError(
            f"{out}: the sweep needs {size / 1e6:,.0f} MB more of disk, and {free / 1e6:,.0f} MB is free. "
            "Make room, or use fewer values or replicates."
        )


def working_bytes(settings: Records, types: int, workers: int, traced: bool) -> float:
    """Estimate the memory that the largest of some cells needs while it runs."""
    steps = settings["steps"]
    size = largest_size(settings, column(settings, "bank.initial"), steps)
    bank = BYTES_PER_ENTRY * (size + steps * column(settings, "metrics.tail")).max() + 4 * steps.max()
    trace = (
        BYTES_PER_TRACED_SLOT * (turns_per_step(settings) * steps * (widest_slate(settings, size) + 1)).max()
        if traced
        else 0
    )
    if column(settings, "tasks.fresh").any():
        vectors = 12 * column(settings, "tasks.dimensions") * size
        return float(workers * (bank + vectors.max() + BYTES_PER_REQUEST * (steps.max() + types)) + trace)
    return float(workers * bank + trace + BYTES_PER_PAIR_OF_TYPES * types**2)


def replicate_seconds(grid: Grid, group: CellGroup, types: int) -> float:
    """Estimate the time that one replicate of every cell of a group takes."""
    return float(grid.cells_each * run_seconds(grid.combinations[group.combinations], types).sum())


def checked_grid(setup: Setup, axes: dict[str, list[Any]], workers: int, traced: bool = False) -> tuple[Grid, float]:
    """Refuse whatever can be refused before the first step. Return the grid, and one replicate's rough seconds."""
    cells, replicates = math.prod(map(len, axes.values())), setup.scenario.replicates
    grid, seconds, types = Grid(setup, axes), 0.0, {}
    for group in grid.groups:
        tasks = group.scenario.tasks
        if tasks not in types:
            types[tasks] = setup.task_data(tasks).count or tasks.count
        settings = grid.combinations[group.combinations]
        working = working_bytes(settings, types[tasks], min(workers, cells * replicates), traced)
        require_memory(working, "The simulation", "Use fewer steps, task types or --jobs, or set bank.capacity.")
        if group.scenario.probes.families:
            setup.pool(group.scenario)
        seconds += replicate_seconds(grid, group, types[tasks])
    return grid, seconds
