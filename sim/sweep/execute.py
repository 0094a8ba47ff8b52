"""From a setup and its axes to a result: the checks, the jobs, and where their runs go."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from entrench.models.formula.native import compile_formula
from entrench.sim import storage
from entrench.sim.core.metrics import CURVES, MEANINGS, METRICS, PROBE_RESULTS
from entrench.sim.execution.budget import checked_grid, require_disk, require_memory
from entrench.sim.execution.cluster import OnSteps
from entrench.sim.execution.definition import definition
from entrench.sim.execution.executor import Executor, count_workers
from entrench.sim.execution.grid import Grid
from entrench.sim.execution.jobs import Job, plan
from entrench.sim.execution.progress import notify
from entrench.sim.execution.repeats import summaries
from entrench.sim.setup import Setup
from entrench.sim.sweep.layout import Chunk, Layout, Variable
from entrench.sim.sweep.results import EAGER_BYTES
from entrench.sim.sweep.store import Store

CURVE_POINTS = 200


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


def _run_job(job: Job, points: int, formulas: dict[int, Any], report: OnSteps) -> tuple[Any, ...]:
    """`formulas` are those to compile here, by the address that their code had where the job was made."""
    if formulas:
        settings, addresses = job.settings.copy(), job.settings["retrieval"]["formula"]
        for address in formulas.keys() & set(addresses.flat):
            settings["retrieval"]["formula"][addresses == address] = compile_formula(*formulas[address])
        job = replace(job, settings=settings)
    return job.cells, job.replicates, job.run(points, report)


@dataclass(frozen=True)
class _Work:
    setup: Setup
    grid: Grid
    points: int
    runs: int
    seconds: float  # For one run of every cell.
    jobs: int | None
    scheduler: str | None
    progress: bool

    def chunks(self, layout: Layout, done: NDArray[np.bool_] | None = None) -> Generator[Chunk]:
        """Yield the runs that are not `done`, as they finish."""
        grid, left = self.grid, 1 if done is None else 1 - np.count_nonzero(done) / done.size
        if not left:
            return
        steps, each = grid.combinations["steps"], left * self.runs * layout.replicates
        with Executor.open(self.jobs, self.scheduler, progress=self.progress) as executor:
            executor.expect(round(each * int(steps.sum()) * grid.cells_each), each * self.seconds)
            jobs = plan(self.setup, grid, executor.workers, self.runs, self.points, done)
            formulas = grid.formulas if self.scheduler else {}
            for _, work in executor.run((None, partial(_run_job, job, self.points, formulas)) for job in jobs):
                cells, replicates, arrays = work.value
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
    workers, points = count_workers(jobs, scheduler), min(CURVE_POINTS, setup.scenario.steps) if curves else 0
    grid, seconds = checked_grid(setup, axes, 1 if scheduler else workers)
    work = _Work(setup, grid, points, runs, seconds, jobs, scheduler, progress)
    return work.in_memory() if out is None else work.on_disk(out)
