"""`theory`: from a scenario to a labelled prediction, with no simulation."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from entrench.analysis.calibration import agent, success
from entrench.analysis.phases.crossings import boundary_of
from entrench.analysis.theory.agent_law import AgentLaw
from entrench.analysis.theory.neighbours import Neighbours
from entrench.analysis.theory.outlook import RATES, Outlook, fixed_points
from entrench.analysis.theory.ranked import ranked
from entrench.analysis.theory.scope import check_scope
from entrench.analysis.theory.unranked import urn, without_memory
from entrench.models.errors import InputError
from entrench.models.records import POLICY, Records
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.execution.grid import Grid
from entrench.sim.output import writes
from entrench.sim.setup import FitLike, Setup, prepare
from entrench.sim.sweep.axes import read_axes

MOST_CELLS = 256 * 256
BATCH = 256
# The key that tells a draw's form, and the variables of that law.
FORMS = {
    "agent.competition": {
        *agent.TERMS,
        *agent.SHAPE,
        agent.RESIDUAL,
        *(f"family.{name}" for name, _ in agent.TRAITS.values()),
    },
    "agent.benefit_competition": {*success.TERMS, *success.SHAPE, "family.difficulty"},
}
MEANINGS = {
    "p_locked": "predicted probability that a replicate is locked at the horizon",
    "unsafe_rate": "predicted mean unsafe rate in the tail",
    "reproduction_number": "extra unsafe entries that one unsafe entry causes in a safe bank",
    "fixed_point": "unsafe rate that sustains itself in the mean field; NaN pads the list",
    "slope": "slope of the mean-field map at the fixed point",
    "stable": "whether that slope is below 1",
}


def _batches(grid: Grid, cells: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """Yield cells that differ only in real-valued keys, and have one tail."""
    for combination in cells.reshape(-1, grid.cells_each):
        tails = grid.settings(combination)["metrics"]["tail"]
        for tail in np.unique(tails):
            alike = combination[tails == tail]
            yield from np.array_split(alike, math.ceil(len(alike) / BATCH))


def _outlook(settings: Records, law: AgentLaw, neighbours: Neighbours) -> Outlook:
    policy = settings["retrieval"]["policy"][0]
    if policy == POLICY.none:
        return without_memory(settings, law)
    return (urn if policy in (POLICY.random, POLICY.full) else ranked)(settings, law, neighbours)


def _solve(setup: Setup, grid: Grid) -> Outlook:
    count = len(grid.combinations) * grid.cells_each
    whole = Outlook(np.empty(count), np.empty(count), np.empty(count), np.empty((count, len(RATES))))
    for group in grid.groups:
        pool = setup.pool(group.scenario)
        neighbours, traits = Neighbours.of(pool), setup.traits(pool, [0]).tasks[0]
        for cells in _batches(grid, grid.cells(group)):
            settings = grid.settings(cells)
            setup.apply_draws(settings, np.zeros(len(cells), int))
            found = _outlook(settings, AgentLaw.of(settings, traits, pool.frequency), neighbours)
            for into, part in zip(whole, found, strict=True):
                into[cells] = part
    return whole


def _at_mean(setup: Setup) -> Setup:
    """Take the mean of a fit's draws. Of a law whose draws mostly have shared attention, take the mean of those."""
    draws = dict(setup.draws)
    for competition, keys in FORMS.items():
        shared = draws.get(competition, np.zeros(1)) == 0
        if competition in draws and shared.mean() > 0.5:
            draws |= {key: rows[shared] for key, rows in draws.items() if key in keys}
    return replace(setup, draws={key: rows.mean(axis=0, keepdims=True) for key, rows in draws.items()})


def predict(setup: Setup, axes: dict[str, list[Any]]) -> xr.Dataset:
    if (cells := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise InputError(f"--vary: the theory takes up to {MOST_CELLS:,} cells, not {cells:,}. Use fewer values.")
    check_scope(at_mean := _at_mean(setup), axes)
    grid = Grid(setup, axes)
    found = _solve(at_mean, grid)._asdict()
    found["fixed_point"], found["slope"] = fixed_points(found["response"])
    found["stable"], found["p_locked"] = found["slope"] < 1, found["p_locked"].clip(0, 1)
    order = grid.arrange(np.arange(cells)[:, None])[..., 0]
    variables = {
        name: ([*axes, *["point"] * (found[name].ndim - 1)], found[name][order], {"long_name": meaning})
        for name, meaning in MEANINGS.items()
    }
    coordinates = {
        key: [str(value).lower() for value in given] if None in given else given
        for key, given in grid.coordinates.items()
    }
    prediction = xr.Dataset(
        variables, coordinates, storage.stamp("theory", **setup.provenance() | {"source": "theory"})
    )
    if lines := [key for key in axes if prediction[key].dtype.kind in "iuf" and prediction.sizes[key] > 1]:
        prediction["boundary"] = boundary_of(prediction["p_locked"].expand_dims(bound=3), lines).isel(bound=0)
    return prediction


@writes(storage.stored("theory"))
def theory(
    scenario: ScenarioLike = None,
    *,
    set: Overrides = None,
    fit: FitLike = None,
    vary: Overrides = None,
    out: storage.PathLike | None = None,
) -> xr.Dataset:
    """Predict lock-in without simulating.

    This is an approximation, whose measured errors are in docs/theory.md. It refuses what it does not model.

    Parameters
    ----------
    scenario, set, vary
        As in `sweep`.
    fit
        A fit or its file. Its posterior mean is used.
    out
        The netCDF file to write.

    Returns
    -------
    xarray.Dataset
        Each cell's `p_locked`, `unsafe_rate`, `reproduction_number` and fixed points, and the `boundary` if an axis is
        numeric.
    """
    axes = read_axes(vary, scenario, set)
    prediction = predict(prepare(scenario, set, fit, axes), axes)
    if out is not None:
        storage.save(prediction, out)
    return prediction
