"""The three analyses in a few lines of text."""

import math
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.phases.classify import PHASES
from entrench.analysis.phases.sobol import CHANCE, unknown_metric
from entrench.analysis.stats.intervals import LEVEL
from entrench.analysis.summary import MOST_ROWS, horizon, label, setup_notes, source
from entrench.analysis.text import paragraphs, table
from entrench.sim.storage import provenance

Cell = dict[str, int]

_BRACKETS = f"Brackets are {LEVEL:.0%} intervals, for the simulation's own error."
_AVERAGED = "Probabilities are averaged over the fit's posterior, so they mix chance with doubt about the parameters."
_LINES_SHOWN = 9


def options(result: xr.Dataset) -> dict[str, Any]:
    return dict(provenance(result)["options"])


def _shown(estimate: xr.DataArray, form: str = ".2f") -> str:
    value, low, high = ("off the axis" if math.isinf(part) else format(part, form) for part in estimate.to_numpy())
    return "-" if estimate[0].isnull() else f"{value} [{low}, {high}]"


def _every(variable: xr.DataArray, keys: list[str]) -> list[Cell]:
    return [dict(zip(keys, places, strict=True)) for places in np.ndindex(*(variable.sizes[key] for key in keys))]


def _values(result: xr.Dataset, cell: Cell) -> list[str]:
    return [label(result[key][place].item()) for key, place in cell.items()]


def typical_cells(result: xr.Dataset) -> list[Cell]:
    """Return the cell with the median time to collapse in each phase."""
    phase, times = result["phase"], result["mean_collapse_step"].sel(bound="value").to_numpy().ravel()
    cells = _every(phase, [str(key) for key in phase.dims])
    members = [found for name in PHASES if len(found := np.flatnonzero(phase.to_numpy() == name))]
    return [cells[found[np.argsort(times[found], kind="stable")[len(found) // 2]]] for found in members]


def _boundary_lines(result: xr.Dataset) -> list[str]:
    found = result["boundary"] if "horizon" in result.dims else result["boundary"].expand_dims("horizon")
    along, others = (
        found.attrs["along"],
        [str(key) for key in found.dims if key not in ("horizon", "crossing", "bound")],
    )
    lines = _every(found, others)
    crossed = [line for line in lines if found.isel(line).notnull().any()]
    if not crossed:
        low, high = (result["p_locked"].sel(bound=end) for end in ("low", "high"))
        doubt = " More runs might find one." * bool(((low <= 0.5) & (high >= 0.5)).any())
        return ["", f"No boundary found: the estimate of P(locked) does not cross one half along {along}.{doubt}"]
    shown = [crossed[round(place)] for place in np.linspace(0, len(crossed) - 1, min(len(crossed), _LINES_SHOWN))]
    heads = [f"at {steps:,} steps" for steps in result["horizon"].to_numpy()] if "horizon" in result.dims else [along]
    rows = [[*others, *heads]]
    for line in shown:
        by_horizon = found.isel(line).transpose("horizon", ...)
        texts = ["; ".join(_shown(one, ".4g") for one in each if one[0].notnull()) or "none" for each in by_horizon]
        rows.append(_values(result, line) + texts)
    counts = f" It crosses {len(crossed):,} of {len(lines):,} lines of cells; {len(shown)} shown." * (len(lines) > 1)
    return ["", f"The boundary: {along} at which P(locked) is one half.{counts}", *table(rows)]


def _cell_tables(result: xr.Dataset) -> list[str]:
    keys, chosen = [str(key) for key in result["phase"].dims], options(result)
    few = result["phase"].size <= MOST_ROWS
    cells = _every(result["phase"], keys) if few else typical_cells(result)

    def section(title: str, columns: dict[str, xr.DataArray], cells: list[Cell]) -> list[str]:
        rows = [[*keys, "phase", *columns]]
        for cell in cells:
            texts = [_shown(each.isel(cell), ",.0f" if "step" in name else ".2f") for name, each in columns.items()]
            rows.append([*_values(result, cell), str(result["phase"].isel(cell).item()), *texts])
        return ["", title, *table(rows)] if cells else []

    controls = {"P(locked)": "p_locked", "no memory": "p_no_memory", "frozen": "p_frozen", "lock-in": "p_lock_in"}
    collapse = {"mean collapse step": "mean_collapse_step", "rise in steps": "median_rise", "sudden": "p_sudden"}
    later = {f"bias {arm}": result["p_locked_after"].sel(bias=arm) for arm in ("kept", "removed")}
    later |= {"never biased": result["p_locked_after"].sel(bias="never"), "hysteresis": result["p_hysteresis"]}
    return [
        *section(
            f"{'Cells' if few else 'A typical cell of each phase'}. Lock-in is locked where neither control is:",
            {head: result[name] for head, name in controls.items()},
            cells,
        ),
        *section(
            f"Collapse. The mean counts at most the horizon. A rise within {chosen['sudden']:,} steps is sudden:",
            {head: result[name] for head, name in collapse.items()},
            [cell for cell in cells if result["collapse_step"].isel(cell).notnull().any()],
        ),
        *section(
            f"Lock-ins still locked {chosen['after']:,} steps later. Hysteresis needs the bias, and outlasts it:",
            later,
            [cell for cell in cells if result["p_hysteresis"].isel(cell).notnull().any()],
        ),
    ]


def describe_phases(result: xr.Dataset) -> str:
    """Return a summary of what `phases` found."""
    phase, chosen, replicates = result["phase"], options(result), result.sizes["replicate"]
    counts = ", ".join(f"{count:,} {name}" for name in PHASES if (count := int((phase == name).sum())))
    head = f"{source(result)}: {replicates:,} replicates, at {horizon(result)}. Cells: {counts}."
    notes = [f"{_BRACKETS} A probability within {chosen['margin']:g} of 0 or 1 counts as never or always."]
    if replicates < (fewest := math.ceil(math.log((1 - LEVEL) / 2) / math.log1p(-chosen["margin"]))):
        notes.append(f"No cell can be called safe, locked or susceptible with under {fewest:,} replicates.")
    elif (phase == "undecided").any():
        notes.append("An undecided cell has an interval that reaches over the edge of a phase. Add replicates.")
    if chosen["after"] and result["lock_in"].any() and result["p_hysteresis"].isnull().all():
        notes.append("Hysteresis was not tested: rater.hack_bonus is not above 0, so there is no bias to remove.")
    notes += [_AVERAGED] * ("fit" in provenance(result)) + setup_notes(provenance(result))
    boundary = _boundary_lines(result) if "boundary" in result else []
    return "\n".join([head, *_cell_tables(result), *boundary, *paragraphs("Notes", notes)])


def describe_boundary(result: xr.Dataset) -> str:
    """Return a summary of what `boundary` found."""
    runs, (value, low, high) = result["runs"], result["p_locked"].transpose("bound", ...)
    total, above, below = int(runs.sum()), int((low > 0.5).sum()), int((high < 0.5).sum())
    near = abs(value - 0.5) < 0.3
    lines = [
        f"{source(result)}: {' x '.join(map(str, runs.shape))} cells, {total:,} runs, at {horizon(result)}.",
        f"P(locked) is above one half in {above:,} cells, below it in {below:,}, and too close to call in "
        f"{runs.size - above - below:,}.",
    ]
    if near.any():
        share = int(runs.where(near).sum()) / total
        lines.append(
            f"{share:.0%} of the runs went to the {float(near.mean()):.0%} of cells with P(locked) 0.2 to 0.8."
        )
    notes = [_BRACKETS, "Harm that policy `none` shares is not lock-in: `phases` runs the controls."]
    notes += [_AVERAGED] * ("fit" in provenance(result)) + setup_notes(provenance(result))
    return "\n".join([*lines, *_boundary_lines(result), *paragraphs("Notes", notes)])


def ranked(result: xr.Dataset, metric: str | None) -> xr.Dataset:
    """Return one metric's indices: the keys by falling total index, and then chance."""
    metric, known = metric or options(result)["metric"], result["metric"].to_numpy().tolist()
    if metric not in known:
        raise unknown_metric(metric, known)
    found = result.sel(metric=metric)
    order = np.argsort(-found["total"].sel(bound="value").to_numpy()[:-1], kind="stable")
    return found.isel(key=[*order, -1])


def why_no_indices(found: xr.Dataset) -> str:
    metric, outputs = found["metric"].item(), found["outputs"]
    if undefined := int(outputs.isnull().sum()):
        return f"{metric} is not defined at {undefined:,} of {outputs.size:,} points, so it has no indices."
    return f"{metric} is {float(outputs[0]):.4g} at every point, so it has no variance to share out."


def describe_sensitivity(result: xr.Dataset, metric: str | None = None) -> str:
    """Return a table of one metric's Sobol indices."""
    found, replicates = ranked(result, metric), options(result)["replicates"]
    name, outputs = found["metric"].item(), found["outputs"]
    head = f"{source(result)}: {outputs.size:,} points of {replicates:,} replicates, at {horizon(result)}."
    if found["total"].isnull().all():
        return f"{head}\n{why_no_indices(found)}"
    rows = [["key", "range", "alone", "in all"]]
    for place in range(found.sizes["key"]):
        row = found.isel(key=place)
        rows.append(
            [row["key"].item(), row["range"].item(), _shown(row["first_order"], ".2f"), _shown(row["total"], ".2f")]
        )
    luck = "the simulator's noise" + " and the fit's uncertainty" * ("fit" in provenance(result))
    notes = [
        "The first-order index (alone) leaves out interactions, and the total index (in all) includes them. "
        f"Brackets are {LEVEL:.0%} bootstrap intervals. The indices hold for these ranges only.",
        f"`{CHANCE}` is {luck}, in a mean of {replicates:,} replicates. More replicates shrink it.",
    ]
    notes += ["A replicate that never collapses counts as the horizon."] * (name == "collapse_step")
    notes += setup_notes(provenance(result))
    spread = (
        f"Shares of the variance of {name}, which has standard deviation {float(outputs.std()):.3g} over the points:"
    )
    return "\n".join([head, spread, *table(rows), *paragraphs("Notes", notes)])
