"""The paper's phase diagram, over the scenario's own two axes or else for `scored`, with the theory's boundary."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from entrench.analysis.stats.estimate import PARTS
from entrench.analysis.stats.intervals import estimate
from entrench.analysis.studies.arms import PLAIN
from entrench.analysis.studies.study import QUICK
from entrench.analysis.summary import horizon, setting
from entrench.analysis.theory.stored import theory_of
from entrench.figures.grid import is_numeric
from entrench.figures.maps import draw_map
from entrench.figures.publication.figure import COLUMN, PaperFigure, add_legend, panels
from entrench.figures.style import styled
from entrench.figures.theory import draw_theory
from entrench.models.errors import InputError
from entrench.models.scenario import ScenarioLike, label_of, overlay, read_keys
from entrench.sim.core.metrics import METRICS
from entrench.sim.storage import provenance
from entrench.sim.sweep.axes import read_axes
from entrench.sim.sweep.results import axes_of
from entrench.sim.sweep.run import sweep

PHASES = "phase-diagram"
X, Y = "rater.hack_bonus", "retrieval.weight"
CELLS, DRAFT_CELLS = 21, 6  # Along each axis.


def _swept(scenario: ScenarioLike, changes: Mapping[str, Any], quick: bool, **running: Any) -> xr.Dataset:
    keys, axes = overlay(read_keys(scenario), QUICK if quick else {}, changes), read_axes(None, scenario, changes)
    if len(axes) != 2:
        cells = DRAFT_CELLS if quick else CELLS
        axes = read_axes({X: f"0:0.5:{cells}", Y: f"0:1:{cells}"})
        keys = {key: value for key, value in keys.items() if key not in PLAIN} | {"retrieval.policy": "scored"}
    return sweep({key: value for key, value in keys.items() if key not in axes}, vary=axes, **running)


def _rows(source: str, **surfaces: xr.DataArray) -> pd.DataFrame:
    rows = xr.Dataset(surfaces).reset_coords(drop=True).to_dataframe().reset_index()
    return rows.assign(source=source, metric="locked")


@styled()
def phase_plate(
    scenario: ScenarioLike,
    changes: Mapping[str, Any],
    quick: bool,
    jobs: int | None,
    progress: bool = False,
    **running: Any,
) -> tuple[PaperFigure, dict[str, Any]]:
    """Return the figure, and what reproduces it. `running` has further options of `sweep`."""
    result = _swept(scenario, changes, quick, jobs=jobs, progress=progress, **running)
    (x, y), policy = axes_of(result), setting(result, "retrieval.policy") or "several policies"
    result = result.sortby([key for key in (x, y) if is_numeric(result[key])])
    facts, data = provenance(result), [_rows("simulated", **dict(zip(PARTS, estimate(result, "locked"), strict=True)))]
    figure, grid = panels(1, 1, 3.5, COLUMN)
    axes = grid[0, 0]
    figure.colorbar(draw_map(axes, result, x, y, "locked", 1), ax=axes, label=METRICS["locked"].label)
    axes.set_title(f"{policy} (simulated)")
    caption = (
        f"The share of {result.sizes['replicate']:,} replicates that are locked at {horizon(result)} under {policy}, "
        f"over the {label_of(x)} ({x}) and the {label_of(y)} ({y}). "
        "It is simulated from assumed parameters. The solid line is where that share is one half, "
        "and the dashed lines bound it."
    )
    try:
        draw_theory(axes, result, x, y, scenario=scenario)
        data.append(_rows("theory", value=theory_of(result, [x, y], scenario, None)["p_locked"]))
        caption += " The theory's line is calculated with no simulation."
    except InputError as refusal:
        caption += f" The theory is left out: {refusal}"
    add_legend(figure, columns=1)
    subject = facts | {"measured_runs": 0}
    return PaperFigure(PHASES, figure, caption, pd.concat(data, ignore_index=True)), {"subjects": {"scenario": subject}}
