"""`run` and `sweep`: from a scenario to a labelled result."""

from pathlib import Path

import xarray as xr

from entrench.models.errors import InputError
from entrench.models.scenario import FIELDS, Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.execution.budget import checked_grid
from entrench.sim.execution.executor import count_workers
from entrench.sim.execution.repeats import runs_per_draw
from entrench.sim.output import check_not_input, claim, writes
from entrench.sim.setup import FitLike, prepare
from entrench.sim.sweep.axes import read_axes
from entrench.sim.sweep.execute import execute
from entrench.sim.sweep.traces import SIMULATED_TRACE, simulated_traces
from entrench.sim.trace_writer import write_traces


def run(
    scenario: ScenarioLike = None,
    *,
    set: Overrides = None,
    fit: FitLike = None,
    jobs: int | None = None,
    out: storage.PathLike | None = None,
    trace: storage.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Simulate one scenario.

    Parameters
    ----------
    scenario
        A TOML file, a preset's name or a mapping. By default, the default scenario.
    set
        Values for some of its dotted keys.
    fit
        A fit, or its file. Each replicate takes its own posterior draw.
    jobs
        The cores to use; all by default. No result depends on it.
    out
        The netCDF file to write.
    trace
        A file in which to log every step.
    progress
        Whether to show a bar with the time left.

    Returns
    -------
    xarray.Dataset
        Each replicate's results, and its unsafe and success curves.
    """
    if out is not None and trace is not None and Path(out).resolve() == Path(trace).resolve():
        raise InputError(f"{out}: two outputs have this one name. Give each its own.")
    check_not_input(out, scenario, fit)
    setup = prepare(scenario, set, fit, {})
    if trace is not None:
        setup.require_safety("A trace")
    grid = checked_grid(setup, {}, count_workers(jobs), traced=trace is not None)[0]
    with claim(trace, SIMULATED_TRACE, scenario, fit), claim(out, storage.stored("run"), scenario, fit):
        result = execute(setup, {}, curves=True, jobs=jobs, progress=progress)
        if trace is not None:
            write_traces(simulated_traces(setup, grid), trace)
        if out is not None:
            storage.save(result, out)
    return result


@writes(storage.stored("sweep"))
def sweep(
    scenario: ScenarioLike = None,
    *,
    vary: Overrides = None,
    set: Overrides = None,
    fit: FitLike = None,
    jobs: int | None = None,
    out: storage.PathLike | None = None,
    curves: bool = False,
    runs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Simulate every combination of some keys' values. All cells of a replicate read the same draws.

    Parameters
    ----------
    scenario, set, fit, jobs
        As in `run`.
    vary
        Dotted keys, each with a sequence or a text such as "0:0.5:32" or "scored,random".
    out
        The netCDF file to write. With it, runs reach the disk as they finish, the same call resumes, and a large result
        is read as it is used.
    curves
        Whether to keep trajectories too.
    runs
        Under a fit, how often each draw is run, to tell the parameters' uncertainty from chance.
    scheduler
        The address of a Dask cluster to run on.
    progress
        Whether to show a bar with the time left.

    Returns
    -------
    xarray.Dataset
        The results over the varied keys and `replicate`.
    """
    axes = read_axes(vary, scenario, set)
    if not axes and vary is None:
        raise InputError("A sweep needs --vary, or a [vary] table in its scenario. For a single cell, use `run`.")
    if curves and axes.keys() & {"steps", "probes.every"}:
        raise InputError("Curves need the same steps in every cell. Do not vary steps or probes.every with them.")
    setup = prepare(scenario, set, fit, axes)
    runs = runs_per_draw(setup, axes, runs, FIELDS["replicates"].default)
    return execute(setup, axes, curves=curves, runs=runs, jobs=jobs, scheduler=scheduler, out=out, progress=progress)
