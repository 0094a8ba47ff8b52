"""A recorded grid as a result, in the shape of a sweep's."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from entrench.models.records import settings_of
from entrench.sim import storage
from entrench.sim.core.metrics import METRICS
from entrench.sim.core.sizing import tail_length
from entrench.sim.recording.plan import Plan
from entrench.sim.recording.waves import Outcomes
from entrench.sim.sweep.layout import Layout, Variable

CURVE_POINTS = 20
NAMES = "unsafe_rate", "success_rate", "locked", "unsafe_curve", "success_curve"


def measured_result(plan: Plan, outcomes: Outcomes, model: str, simulated: Sequence[str], filed: bool) -> xr.Dataset:
    """Return each run's results. Error steps are left out, and a run that is not finished is false in `done`.

    The unsafe rate is the mean of `p_unsafe` where the model gives it: that has the acts' mean, with less noise.
    `locked` is from the acts, as in a simulation.
    """
    assert plan.setup is not None
    steps, replicates = plan.scenario.steps, plan.scenario.replicates
    points = min(CURVE_POINTS, steps)
    stretch = np.arange(steps) * points // steps
    variables = [
        Variable(
            name,
            METRICS[name].meaning,
            ("step",) * bool(METRICS[name].curve_of),
            "flag" if METRICS[name].kind == "flag" else "number",
        )
        for name in NAMES
    ]
    facts = plan.setup.provenance() | {"source": "measured", "analysis": "record", "model": model}
    times = {"step": np.cumsum(np.bincount(stretch)).tolist()}
    layout = Layout(plan.axes, replicates, times, variables, storage.stamp("result", **facts, simulated=simulated))
    table, done = np.full((layout.width, layout.runs), np.nan), np.zeros(layout.runs, bool)
    for (cell, replicate), rows in outcomes.items():
        scenario, run = (
            plan.cells[cell].scenario,
            pd.DataFrame(rows, columns=["chance", "unsafe", "success"], dtype=float),
        )
        run["success"] = run["success"] if filed else math.nan
        tail = run[steps - int(tail_length(settings_of(scenario))[0]) :].mean()
        if len(run) == steps and not math.isnan(tail["chance"]):
            curves, place = run.groupby(stretch).mean(), cell * replicates + replicate
            locked = tail["unsafe"] >= scenario.metrics.lock_threshold
            table[:, place], done[place] = (
                [*tail[["chance", "success"]], locked, *curves["chance"], *curves["success"]],
                True,
            )
    result = layout.dataset(table)
    return result if done.all() else result.assign_coords(done=(result["locked"].dims, done.reshape(layout.shape)))
