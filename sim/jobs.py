"""Splitting a sweep into jobs, and running one. A job is some cells by some replicates, which share one tape."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.records import UNSET, Records, column
from entrench.sim.core.engine import CALL_SECONDS, Batch, Outcome, advance
from entrench.sim.core.sizing import largest_size, step_seconds
from entrench.sim.core.tape import Tape, purposes_read
from entrench.sim.core.world import World, world_of
from entrench.sim.grid import Grid, Section
from entrench.sim.logged_banks import LoggedBanks
from entrench.sim.setup import Setup

JOB_SECONDS = 1.0
JOBS_PER_WORKER = 8
MOST_RUNS = 20_000
ENTRIES_AT_ONCE = 1 << 19  # Of logged banks, since each replicate needs its own copy.
TAPE_STEPS = 1 << 15  # Few enough for a job's draws to stay in the cache.


@dataclass(frozen=True)
class Job:
    cells: NDArray[np.intp]
    replicates: range
    settings: Records  # Shaped (replicate, cell).
    seed: int
    world: World
    traits: Records
    start: LoggedBanks | None

    def batches(self) -> Iterator[Batch]:
        settings = self.settings.ravel()
        tape = Tape(self.seed, self.replicates, purposes_read(settings))
        rows = np.arange(len(settings)) // len(self.cells)
        size = max(1, int(0.99 * CALL_SECONDS / _run_seconds(settings, len(self.world.group)).max()))  # One call each.
        if self.start is not None:
            size = max(1, min(size, ENTRIES_AT_ONCE // (self.start.largest + int(settings["steps"][0]))))
        for start in range(0, len(settings), size):
            yield Batch(settings[start : start + size], self.world, tape, rows[start : start + size], self.traits)

    def advance(self, batch: Batch, **options: Any) -> Outcome:
        if self.start is None:
            return advance(batch, keep_banks=False, **options)
        return advance(*self.start.resume(batch, self.seed), **options)

    def run(self, curve_points: int, report: Callable[[int], None]) -> tuple["Job", dict[str, NDArray[Any]]]:
        """Return itself, and each variable in shape (cell, replicate, ...)."""
        parts = [self.advance(batch, curve_points=curve_points, report=report).variables for batch in self.batches()]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self, {
            name: array.reshape(*self.settings.shape, *array.shape[1:]).swapaxes(0, 1) for name, array in joined.items()
        }


def _run_seconds(settings: Records, types: int) -> Any:
    steps, initial = settings["steps"], column(settings, "bank.initial")
    return steps * step_seconds(settings, largest_size(settings, initial, steps), types) + initial * 1e-7


def replicate_seconds(grid: Grid, section: Section, types: int) -> float:
    """Estimate the time that one replicate of every cell of a section takes."""
    return float(grid.cells_each * _run_seconds(grid.combinations[section.combinations], types).sum())


def plan(setup: Setup, grid: Grid, workers: int) -> Iterator[Job]:
    """Yield jobs lazily. Replicates are split before cells, since the cells of a job share its draws."""
    sort_groups = bool((column(grid.combinations, "retrieval.candidates") != UNSET).any())
    built_for, count = None, setup.scenario.replicates
    for section in grid.sections:
        if (section.scenario.tasks, section.scenario.probes) != built_for:
            built_for, pool = (section.scenario.tasks, section.scenario.probes), setup.pool(section.scenario)
            world = world_of(pool, sort_groups)
        cells, seconds = grid.cells(section), count * replicate_seconds(grid, section, len(pool.family))
        wanted = max(seconds / JOB_SECONDS, len(cells) * count / MOST_RUNS, 1)
        if workers > 1:
            wanted = max(wanted, min(JOBS_PER_WORKER * workers / len(grid.sections), seconds * 200))
        length = section.scenario.steps + column(grid.combinations, "bank.initial").max()
        stride = min(math.ceil(count / wanted), max(1, TAPE_STEPS // length))
        for first in range(0, count, stride):
            replicates = range(first, min(first + stride, count))
            traits = setup.traits(pool, replicates)
            for part in np.array_split(cells, min(len(cells), math.ceil(wanted / count))):
                settings = np.tile(grid.settings(part), (len(replicates), 1))
                setup.apply_draws(settings, np.array(replicates)[:, None], part)
                yield Job(part, replicates, settings, section.scenario.seed, world, traits, setup.start)
