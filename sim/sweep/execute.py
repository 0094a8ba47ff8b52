"""From a setup and its axes to a result: the checks, the jobs, and where their runs go."""

import math
import warnings
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.sim import storage
from entrench.sim.core.metrics import CURVES, MEANINGS, METRICS, PROBE_RESULTS
from entrench.sim.execution.budget import require_disk, require_memory, working_bytes
from entrench.sim.execution.cluster import connect, count_workers, on_cluster, on_threads, threads_of
from entrench.sim.execution.definition import definition
from entrench.sim.execution.grid import Grid
from entrench.sim.execution.jobs import plan, replicate_seconds
from entrench.sim.execution.progress import notify, reporting
from entrench.sim.execution.repeats import summaries
from entrench.sim.setup import Setup
from entrench.sim.sweep.layout import Chunk, Layout, Variable
from entrench.sim.sweep.results import EAGER_BYTES
from entrench.sim.sweep.store import Store

CURVE_POINTS = 200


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


def _layout(setup: Setup, grid: Grid, points: int, runs: int, **facts: Any) -> Layout:
    steps, every = setup.scenario.steps, setup.scenario.probes.every
    times = {"step": [-(-point * steps // points) - 1 for point in range(1, points + 1)]} if points else {}
    times |= {"probe_step": list(range(0, steps + 1, every))} if points and every else {}
    results = MEANINGS | (PROBE_RESULTS if any(group.scenario.probes.every for group in grid.groups) else {})
    # A step of NaN would mean censored, so an unknown one goes altogether.
    names = [name for name in results if not (METRICS[name].kind == "step" and setup.cannot_tell(name))]

    def kind_of(name: str, known: str = "number") -> str:
        return "unknown" if setup.cannot_tell(name) else known

    variables = [
        Variable(name, results[name], (), kind_of(name, "flag" if METRICS[name].kind == "flag" else "number"))
        for name in names
    ]
    for time in times:
        variables += [Variable(name, meaning, (time,), kind_of(name)) for name, meaning in CURVES[time].items()]
    if runs > 1:
        facts["runs_per_draw"], over = runs, f"over {runs} runs under this replicate's posterior draw"
        variables += [
            Variable(prefix + name, f"{prefix.split('_')[1]} of {name} {over}", (), kind_of(name))
            for name in names
            for prefix in summaries(name)
        ]
    attrs = storage.stamp("result", **setup.provenance(), **facts)
    return Layout(grid.coordinates, setup.scenario.replicates, times, variables, attrs)


def _abandon(jobs: Generator[Any]) -> None:
    with warnings.catch_warnings(action="ignore"):  # joblib's, that some jobs went unused.
        jobs.close()


@dataclass(frozen=True)
class _Work:
    setup: Setup
    grid: Grid
    points: int
    runs: int
    seconds: float  # For one run of every cell.
    workers: int
    scheduler: str | None
    progress: bool

    def chunks(self, layout: Layout, done: NDArray[np.bool_] | None = None) -> Generator[Chunk]:
        """Yield the runs that are not `done`, as they finish."""
        grid, left = self.grid, 1 if done is None else 1 - np.count_nonzero(done) / done.size
        if not left:
            return
        steps, each = grid.combinations["steps"], left * self.runs * layout.replicates
        with ExitStack() as stack:
            client = stack.enter_context(connect(self.scheduler)) if self.scheduler else None
            workers = threads_of(client) if client else self.workers
            total = round(each * int(steps.sum()) * grid.cells_each)
            report: Callable[[int], None] = stack.enter_context(
                reporting(total, each * self.seconds / workers, self.progress)
            )
            jobs = plan(self.setup, grid, workers, self.runs, self.points, done)
            finished = (
                on_cluster(jobs, self.points, client, grid.formulas)
                if client
                else on_threads(jobs, self.points, workers, report)
            )
            stack.callback(_abandon, finished)
            for cells, replicates, arrays in finished:
                if client:
                    report(int(steps[cells // grid.cells_each].sum()) * len(replicates) * self.runs)
                places, table = grid.places(cells), layout.table_of(arrays, len(cells) * len(replicates))
                yield Chunk(places.repeat(len(replicates)), np.tile(replicates, len(cells)), table)

    def in_memory(self) -> xr.Dataset:
        layout = _layout(self.setup, self.grid, self.points, self.runs)
        require_memory(9 * layout.width * layout.runs, f"A result of {layout.runs:,} runs", "Give --out, or use fewer.")
        return layout.dataset(layout.gather(self.chunks(layout))[0])

    def on_disk(self, out: storage.PathLike) -> xr.Dataset:
        name = definition(self.setup, self.grid, self.points, self.runs)
        layout = _layout(self.setup, self.grid, self.points, self.runs, definition=name)
        store = Store(out, name, layout)
        if (held := store.finished_replicates()) >= layout.replicates:
            more = f" It keeps all of its {held:,} replicates." * (held > layout.replicates)
            notify(f"All {layout.runs:,} runs are done already, in {out}.{more}", self.progress)
            earlier = storage.load(out, "result", EAGER_BYTES).to_dataset()
            return earlier.isel(replicate=slice(layout.replicates)).assign_attrs(layout.attrs)
        require_memory(2 * layout.runs, f"Keeping track of {layout.runs:,} runs", "Use fewer values or replicates.")
        require_disk(16 * (layout.width + 1) * layout.runs - store.size(), out)
        for folder in store.others():
            notify(f"{folder} holds an unfinished sweep with another definition. It is left as it is.", self.progress)
        try:
            done = store.open()
            if kept := np.count_nonzero(done):
                notify(f"{kept:,} of {layout.runs:,} runs are done already.", self.progress)
            with closing(self.chunks(layout, done)) as chunks:
                store.add(chunks)
            store.finish()
        except (OSError, KeyboardInterrupt) as error:
            error.add_note(f"The finished runs are kept in {store.folder.parent}, and the same command resumes.")
            raise
        return storage.load(out, "result", EAGER_BYTES).to_dataset()


def execute(
    setup: Setup,
    axes: dict[str, list[Any]],
    *,
    curves: bool = False,
    runs: int = 1,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: storage.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Simulate a setup's cells. More `runs` than one repeat each replicate's posterior draw on further tapes."""
    if scheduler and jobs is not None:
        raise InputError("--jobs has no effect with --scheduler, which uses the whole cluster. Give only one.")
    workers, points = count_workers(jobs), min(CURVE_POINTS, setup.scenario.steps) if curves else 0
    grid, seconds = checked_grid(setup, axes, 1 if scheduler else workers)
    work = _Work(setup, grid, points, runs, seconds, workers, scheduler, progress)
    return work.in_memory() if out is None else work.on_disk(out)
