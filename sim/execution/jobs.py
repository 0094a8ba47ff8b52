"""Splitting a sweep into jobs, and running one. A job is some cells by some replicates, which share one tape."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.records import Records, column
from entrench.sim.core.engine import Batch, Outcome, advance
from entrench.sim.core.logged_banks import LoggedBanks
from entrench.sim.execution.batches import TAPE_STEPS, Environment, joined, rows_per_batch, split
from entrench.sim.execution.budget import replicate_seconds
from entrench.sim.execution.grid import Grid
from entrench.sim.execution.repeats import by_draw
from entrench.sim.setup import Setup, Traits

JOB_SECONDS = 1.0
JOBS_PER_WORKER = 8
MOST_RUNS = 8_000
SHARING_CELLS = 32  # With new requests, fewer cells than this are not split, since they share the similarities.
POINTS_PER_RUN = 25  # A curve of this length takes as much memory as the rest of its run.
ROUND = 1 << 32  # A replicate's further runs read the tapes this far apart, which no other replicate reaches.


@dataclass(frozen=True)
class Job:
    cells: NDArray[np.intp]
    replicates: NDArray[np.intp]
    settings: Records  # Shaped (replicate, cell).
    runs: int  # Of each replicate.
    seed: int
    environment: Environment
    traits: Traits
    start: LoggedBanks | None

    def batches(self) -> Iterator[Batch]:
        """Yield the runs in order of round, replicate and cell."""
        once = self.settings.ravel()
        start = self.start.largest if self.start else None
        size = rows_per_batch(once, self.environment.pool, len(self.cells), start)
        for rounds in split(np.arange(self.runs), TAPE_STEPS // (once["steps"][0] * len(self.replicates))):
            replicates = np.repeat(ROUND * rounds[:, None] + self.replicates, len(self.cells))
            settings = once if len(rounds) == 1 else np.tile(once, len(rounds))
            whole = self.environment.batch(settings, replicates, self.seed, self.traits)
            for part in (slice(first, first + size) for first in range(0, len(settings), size)):
                yield replace(whole, settings=settings[part], tape_rows=whole.tape_rows[part])

    def advance(self, batch: Batch, **options: Any) -> Outcome:
        if self.start is None:
            return advance(batch, keep_banks=False, **options)
        return advance(*self.start.resume(batch, self.seed), **options)

    def rounds(self, curve_points: int, report: Callable[[int], None]) -> dict[str, NDArray[Any]]:
        """Return each variable in shape (round, cell, replicate, ...)."""
        parts = [self.advance(batch, curve_points=curve_points, report=report).variables for batch in self.batches()]
        shape = self.runs, *self.settings.shape
        return {name: array.reshape(*shape, *array.shape[1:]).swapaxes(1, 2) for name, array in joined(parts).items()}

    def run(self, curve_points: int, report: Callable[[int], None]) -> dict[str, NDArray[Any]]:
        """Return the first round's variables, and summaries over all rounds if there are more."""
        found = {}
        for name, rounds in self.rounds(curve_points, report).items():
            found[name] = rounds[0]
            if self.runs > 1 and rounds.ndim == 3:
                found |= by_draw(name, rounds)
        return found


def _missing(done: NDArray[np.bool_] | None, replicates: range, places: NDArray[np.intp]) -> Iterator[tuple[Any, Any]]:
    """Yield replicates that still lack the same cells, with a mask of those cells."""
    if done is None:
        yield np.asarray(replicates), np.ones(len(places), bool)
        return
    for mask, alike in groupby(replicates, lambda replicate: done[places, replicate].tobytes()):
        if (lacking := ~np.frombuffer(mask, bool)).any():
            yield np.array(list(alike)), lacking


def plan(
    setup: Setup, grid: Grid, workers: int, runs: int = 1, points: int = 0, done: NDArray[np.bool_] | None = None
) -> Iterator[Job]:
    """Yield jobs lazily. Replicates are split before cells, since the cells of a job share its draws.

    `done` marks runs to leave out, by a cell's place in the result and by replicate.
    """
    longest_start = column(grid.combinations, "bank.initial").max()
    built_for, count = None, setup.scenario.replicates
    for group in grid.groups:
        scenario, cells = group.scenario, grid.cells(group)
        if done is not None and done[grid.places(cells)].all():
            continue
        if (scenario.tasks, scenario.probes) != built_for:
            built_for, pool = (scenario.tasks, scenario.probes), setup.pool(scenario)
            environment = Environment(pool)
        seconds = runs * count * replicate_seconds(grid, group, len(pool.family))
        wanted = max(seconds / JOB_SECONDS, len(cells) * count * runs * (1 + points / POINTS_PER_RUN) / MOST_RUNS, 1)
        if workers > 1:
            wanted = max(wanted, min(JOBS_PER_WORKER * workers / len(grid.groups), seconds * 200))
        stride = min(math.ceil(count / wanted), max(1, TAPE_STEPS // (scenario.steps + longest_start)))
        most_cells, places = math.ceil(len(cells) / math.ceil(wanted / count)), grid.places(cells)
        most_cells = max(most_cells, SHARING_CELLS * pool.fresh)
        for first in range(0, count, stride):
            for replicates, lacking in _missing(done, range(first, min(first + stride, count)), places):
                traits = setup.traits(pool, replicates)
                for part in split(cells[lacking], most_cells):
                    settings = np.tile(grid.settings(part), (len(replicates), 1))
                    setup.apply_draws(settings, replicates[:, None])
                    yield Job(part, replicates, settings, runs, scenario.seed, environment, traits, setup.start)
