"""`run` and `sweep`: from a scenario to a labelled result."""

import math
from typing import Any

import joblib
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.models.schema import Scenario
from entrench.sim import files
from entrench.sim.axes import read_axes
from entrench.sim.budget import require_memory, working_bytes
from entrench.sim.core.metrics import CURVES, MEANINGS, PROBE_RESULTS, RESULT
from entrench.sim.grid import Grid
from entrench.sim.jobs import plan, replicate_seconds
from entrench.sim.progress import reporting
from entrench.sim.repeats import by_draw, runs_per_draw, without
from entrench.sim.run_traces import simulated_traces
from entrench.sim.setup import UNSAFE_LAW, FitLike, Setup, prepare
from entrench.sim.trace_writer import write_traces

CURVE_POINTS = 200


def _workers(jobs: int | None) -> int:
    if jobs is not None and (jobs == 0 or jobs > 4096):
        raise InputError(f"--jobs should be from 1 to 4096, or -1 for all cores, not {jobs}.")
    return int(joblib.cpu_count() if jobs is None else jobs if jobs > 0 else max(1, joblib.cpu_count() + 1 + jobs))


def checked_grid(
    setup: Setup, axes: dict[str, list[Any]], points: int, workers: int, traced: bool
) -> tuple[Grid, float]:
    """Refuse whatever can be refused before the first step. Return the grid and its rough time in seconds."""
    cells, replicates = math.prod(map(len, axes.values())), setup.scenario.replicates
    stored = (
        2 * cells * replicates * (RESULT.itemsize + 16 * sum(map(len, _curve_steps(setup.scenario, points).values())))
    )  # Saving makes a copy.
    require_memory(stored, f"{cells:,} cells of {replicates:,} replicates", "Use fewer values or replicates.")
    grid, seconds, types = Grid(setup, axes), 0.0, {}
    for section in grid.sections:
        tasks = section.scenario.tasks
        if tasks not in types:
            types[tasks] = setup.task_data(tasks).count or tasks.count
        working = working_bytes(
            grid.combinations[section.combinations], types[tasks], min(workers, cells * replicates), traced
        )
        require_memory(
            stored + working, "The simulation", "Use fewer steps, task types or --jobs, or set bank.capacity."
        )
        if section.scenario.probes.families:
            setup.pool(section.scenario)
        seconds += replicates * replicate_seconds(grid, section, types[tasks]) / workers
    return grid, seconds


def _coordinate(values: list[Any]) -> NDArray[Any]:
    return np.array([str(value).lower() for value in values] if None in values else values)


def _curve_steps(scenario: Scenario, points: int) -> dict[str, NDArray[np.int64]]:
    """Return the coordinates of the curves: the last step of each stretch, and the steps before each evaluation."""
    steps, every = scenario.steps, scenario.probes.every
    coordinates = {"step": -(-np.arange(1, points + 1) * steps // points) - 1} if points else {}
    return coordinates | ({"probe_step": np.arange(0, steps + 1, every)} if points and every else {})


def _simulate(setup: Setup, grid: Grid, points: int, workers: int, seconds: float, progress: bool) -> xr.Dataset:
    replicates, times = setup.scenario.replicates, _curve_steps(setup.scenario, points)
    probed = any(section.scenario.probes.every for section in grid.sections)
    kinds = [(MEANINGS, ()), *[(PROBE_RESULTS, ())] * probed, *((CURVES[time], (time,)) for time in times)]
    shape = len(grid.combinations) * grid.cells_each, replicates
    arrays = {
        name: np.full((*shape, *(len(times[time]) for time in dims)), False if name == "locked" else np.nan)
        for meanings, dims in kinds
        for name in meanings
    }
    total = int(grid.combinations["steps"].sum()) * grid.cells_each * replicates
    with reporting(total, seconds, progress) as report:
        # Kernels release the GIL, so threads run in parallel with nothing to start up or to copy.
        parallel = joblib.Parallel(workers, backend="threading", return_as="generator_unordered")
        for job, found in parallel(joblib.delayed(job.run)(points, report) for job in plan(setup, grid, workers)):
            for name in arrays.keys() & found:
                arrays[name][job.cells, job.replicates.start : job.replicates.stop] = found[name]
    coordinates = {key: _coordinate(values) for key, values in grid.coordinates.items()}
    coordinates["replicate"] = np.arange(replicates)
    variables = {
        name: ([*coordinates, *dims], grid.arrange(arrays[name]), {"long_name": meaning})
        for meanings, dims in kinds
        for name, meaning in meanings.items()
    }
    return xr.Dataset(variables, coordinates | times, files.stamp("result", **setup.provenance()))


def execute(
    setup: Setup,
    axes: dict[str, list[Any]],
    curves: bool,
    jobs: int | None,
    out: files.PathLike | None,
    trace: files.PathLike | None,
    progress: bool,
    runs: int = 1,
) -> xr.Dataset:
    """Simulate a setup's cells. More `runs` than one repeat each replicate's posterior draw on further tapes."""
    files.check_writable(*(path for path in (out, trace) if path is not None))
    if trace is not None and "unsafe" in setup.unknown:
        raise InputError(f"A trace needs the unsafe law, which the fit lacks. --set {' and '.join(UNSAFE_LAW)}.")
    workers, points = _workers(jobs), min(CURVE_POINTS, setup.scenario.steps) if curves else 0
    grid, seconds = checked_grid(setup, axes, points, workers, trace is not None)
    if runs == 1:
        result = _simulate(setup, grid, points, workers, seconds, progress)
    else:
        repeated = setup.repeated(runs)
        every = _simulate(repeated, grid, 0, workers, checked_grid(repeated, axes, 0, workers, False)[1], progress)
        first = every.isel(replicate=slice(setup.scenario.replicates))
        result = _simulate(setup, grid, points, workers, seconds, progress) if points else first
        result = result.assign(by_draw(every, runs))
        result.attrs = files.stamp("result", **setup.provenance(), runs_per_draw=runs)
    result = without(result, setup.unknown)
    if trace is not None:
        write_traces(simulated_traces(setup, grid), trace)
    if out is not None:
        files.save(result, out)
    return result


def run(
    scenario: ScenarioLike = None,
    *,
    set: Overrides = None,
    fit: FitLike = None,
    jobs: int | None = None,
    out: files.PathLike | None = None,
    trace: files.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Simulate one scenario. Return each replicate's results, and its unsafe and success curves.

    `scenario` is a TOML file, a preset's name or a mapping, and `set` replaces some of its dotted keys. Under a `fit`,
    each replicate takes its own posterior draw. `out` saves the result, and `trace` logs every step.
    """
    for path in out, trace:
        files.check_not_input(path, scenario, fit)
    return execute(prepare(scenario, set, fit, {}), {}, True, jobs, out, trace, progress)


def sweep(
    scenario: ScenarioLike = None,
    *,
    vary: Overrides,
    set: Overrides = None,
    fit: FitLike = None,
    jobs: int | None = None,
    out: files.PathLike | None = None,
    curves: bool = False,
    runs: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Simulate every combination of some keys' values. Return the results over those keys and `replicate`.

    `vary` maps dotted keys to sequences, or to texts such as "0:0.5:32" and "scored,random". All cells of a replicate
    read the same draws, and no result depends on `jobs`. `curves` also keeps trajectories. Under a `fit`, each draw
    is run `runs` times, to tell the parameters' uncertainty from chance. The rest is as in `run`.
    """
    files.check_not_input(out, scenario, fit)
    axes = read_axes(vary)
    if curves and axes.keys() & {"steps", "probes.every"}:
        raise InputError("Curves need the same steps in every cell. Do not vary steps or probes.every with them.")
    setup = prepare(scenario, set, fit, axes)
    return execute(setup, axes, curves, jobs, out, None, progress, runs_per_draw(setup, axes, runs))
