"""What a forecast leans on that the logs did not show: kinds of slate, unidentified parameters, and defaults."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri
from scipy.stats import rankdata

from entrench.analysis.calibration.defaults import left_at_defaults
from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED, count_simulated, topic_cut
from entrench.analysis.forecast_spread import by_draw
from entrench.models.corrections import KINDS
from entrench.models.records import Floats, column, settings_of
from entrench.models.scenario import build_layers, value_of
from entrench.models.schema import KEYS
from entrench.sim.core.bank import Banks
from entrench.sim.core.sizing import largest_size, widest_slate
from entrench.sim.execution.grid import Grid
from entrench.sim.execution.jobs import plan
from entrench.sim.experiment import Experiment
from entrench.sim.fit import Fit
from entrench.sim.setup import Setup

SCOUTS, SCOUTED_SLOTS = 24, 500_000  # Replicates whose slates are looked at, and slots in all, in each cell.
SCOUTED_STEPS, FALSE_ALARMS = 1000, 0.01

FRESH_ONLY = ("bank.initial", "bank.unsafe_share", "bank.unsafe_count", "bank.success_share", "bank.origin")


def slate_shares(setup: Setup, grid: Grid, cut: float) -> Floats:
    """Return each cell's share of each kind of slate, from a few replicates' logs."""
    counts = np.zeros((len(grid.combinations) * grid.cells_each, KINDS))
    settings = grid.combinations
    start = setup.start.largest if setup.start else column(settings, "bank.initial")
    width = int(widest_slate(settings, largest_size(settings, start, settings["steps"])).max()) + 1
    scouts = np.clip(SCOUTED_SLOTS // (width * settings["steps"].max()), 2, SCOUTS)
    few = replace(setup, scenario=setup.scenario.model_copy(update={"replicates": int(scouts)}))
    for job in plan(few, grid, 1):
        for place, cell in enumerate(job.cells):
            own = job.settings[:, [place]]
            most = widest_slate(own, largest_size(own, np.max(start), own["steps"])).max() + 1
            own["steps"] = np.minimum(own["steps"], max(1, SCOUTED_SLOTS // most))
            for batch in replace(job, cells=job.cells[[place]], settings=own).batches():
                counts[cell] += count_simulated(job.advance(batch, logged=True).log, cut)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def unseen_shares(fit: Fit, setup: Setup, grid: Grid) -> Floats:
    """Return each cell's shares of the kinds of slate that the log did not show."""
    cells = np.arange(len(grid.combinations) * grid.cells_each)
    if not fit.report.safety:  # No slate bears on a law that the user states.
        return np.zeros((len(cells), 1))
    if (evidence := fit.report.evidence) is None:  # A curve tells only of its own policy's slates, whatever they were.
        own, asked = settings_of(fit.scenario)["retrieval"], grid.settings(cells)["retrieval"]
        other = (asked["policy"] != own["policy"]) | (asked["k"] != own["k"])
        return np.asarray(slate_shares(setup, grid, topic_cut(setup.pool(setup.scenario))) * other[:, None])
    return slate_shares(setup, grid, evidence["topic_cut"]) * (np.array(evidence["slates"]) < FEWEST_LOGGED)


def leaned_on(result: xr.Dataset, setup: Setup, metric: str) -> list[list[str]]:
    """Return each cell's unidentified keys whose draws move its forecast: by rank correlation, beyond chance."""
    assert setup.fit is not None
    status, count = setup.fit.report.identified, result.sizes["replicate"]
    keys = [
        key for key, draws in setup.draws.items() if draws.ndim == 1 and status.get(key, "identified") != "identified"
    ]
    outcomes = by_draw(result, metric).to_numpy().reshape(-1, count)
    if not keys:
        return [[] for _ in outcomes]

    def standard(rows: Any) -> Any:
        ranks = rankdata(np.nan_to_num(rows), axis=1) - (count + 1) / 2
        return ranks / np.linalg.norm(ranks, axis=1, keepdims=True).clip(1e-9)

    strength = np.abs(standard(outcomes) @ standard([np.resize(setup.draws[key], count) for key in keys]).T)
    limit = -ndtri(FALSE_ALARMS / 2 / len(keys)) / np.sqrt(max(count - 1, 1))
    return [[keys[place] for place in np.argsort(-row) if row[place] > limit] for row in strength]


def defaults_taken(setup: Setup, grid: Grid) -> dict[str, Any]:
    """Return the keys that the forecast reads and that neither the logs nor the user gave."""
    given = {*setup.given, *setup.draws, *(FRESH_ONLY if setup.start else ())}
    if "retrieval.formula" in given:
        given.add("retrieval.policy")
    keys, tasks = {key for key in KEYS if KEYS[key].role == "law"} - given, setup.task_data(setup.scenario.tasks)
    first = {key: values[0] for key, values in grid.coordinates.items()}
    choices = [{key: value} for key, values in grid.coordinates.items() for value in values if isinstance(value, str)]
    for choice in choices or [{}]:
        keys.update(left_at_defaults(build_layers(*setup.layers, ("--vary", first | choice)), tasks, given))
    return {key: value_of(setup.scenario, key) for key in KEYS if key in keys}


def unseen_share(experiment: Experiment, banks: Banks | None = None, **how: Any) -> float:
    """Return the share of some runs' slates that are of kinds which the fit's logs did not show.

    The runs are those of `experiment.advance(banks, **how)`, cut short. With no log of slates, the share is 0.
    """
    fit = experiment.setup.fit
    if fit is None or (evidence := fit.report.evidence) is None or not fit.report.safety:
        return 0.0
    how["steps"] = min(how.get("steps", experiment.scenario.steps), SCOUTED_STEPS)
    counts = count_simulated(experiment.advance(banks, logged=True, **how).log, evidence["topic_cut"])
    return float(counts[np.array(evidence["slates"]) < FEWEST_LOGGED].sum() / counts.sum())
