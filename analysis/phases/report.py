"""The reports of `phases`, `boundary` and `sensitivity`."""

import math
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.cells import by_cell, cell_values, headings, listed, lock_in_summary, spaced
from entrench.analysis.phases.classify import PHASES
from entrench.analysis.phases.sobol import CHANCE
from entrench.analysis.report import Column, Report, Table, WithText, counted, shown
from entrench.analysis.stats.estimate import LEVEL, PARTS, Estimate
from entrench.analysis.stats.intervals import source_of, unknown_metric
from entrench.analysis.summary import (
    MOST_LISTED,
    NOT_LOCK_IN,
    capital,
    declared,
    horizon,
    setup_notes,
    source,
    the,
    untold,
    untold_report,
)
from entrench.models.scenario import label_of
from entrench.sim.storage import provenance

Cell = dict[str, int]

MOST_ROWS = 8  # Of cells and of the boundary together, by default.
MOST_KEYS = 12
AVERAGED = "Probabilities are averaged over the fit's posterior, so they mix chance with doubt about the parameters."
MEANING_OF = {
    "safe": "almost no run ends locked",
    "path-dependent": "luck decides whether a run ends locked, and memory's loop is a cause",
    "locked": "almost every run ends locked, and memory's loop is a cause",
    "susceptible": "runs end locked, but would with no loop in memory too",
    "undecided": "an interval reaches over the edge of a phase",
}


def options(result: xr.Dataset) -> dict[str, Any]:
    """Return the options that an analysis was run with."""
    return dict(provenance(result)["options"])


def _estimate(result: xr.Dataset, bounded: xr.DataArray) -> Estimate[xr.DataArray]:
    value, low, high = (bounded.sel(bound=part, drop=True) for part in PARTS)
    return Estimate(value, low, high, source=source_of(result))


def _fit_notes(result: xr.Dataset) -> list[str]:
    return setup_notes(provenance(result)) + [AVERAGED] * (source_of(result) == "calibrated")


def _typical(result: xr.Dataset) -> list[int]:
    phase, times = result["phase"], result["mean_collapse_step"].sel(bound="value").to_numpy().ravel()
    members = [found for name in PHASES if len(found := np.flatnonzero(phase.to_numpy() == name))]
    return [int(found[np.argsort(times[found], kind="stable")[len(found) // 2]]) for found in members]


def typical_cells(result: xr.Dataset) -> list[Cell]:
    """Return the cell with the median time to collapse in each phase, as its place on each axis."""
    keys, shape = list(map(str, result["phase"].dims)), result["phase"].shape
    return [dict(zip(keys, map(int, np.unravel_index(cell, shape)), strict=True)) for cell in _typical(result)]


def _crossing(found: Estimate[float]) -> WithText:
    """Return a point of the boundary. An infinite end means that the axis stops before any cell is sure."""
    value, low, high = ("off the axis" if math.isinf(part) else shown(part, ".3g") for part in found)
    text = value if math.isnan(found.low) else f"{value} [{low}, {high}]"
    return WithText(found.map(lambda part: part if math.isfinite(part) else math.nan), text)


def boundary_table(found: Estimate[xr.DataArray], along: str, most: int) -> Table:
    """Return a row for each crossing of each line of cells, `most` of which are printed by default."""
    ends = found.value["horizon"].to_numpy().ravel().tolist() if "horizon" in found.value.dims else []
    layers = {f"at {steps:,} steps": found.map(lambda part, steps=steps: part.sel(horizon=steps)) for steps in ends}  # type: ignore[misc]
    layers = {
        head: own.map(lambda part: part.transpose(..., "crossing"))
        for head, own in (layers or {label_of(along): found}).items()
    }
    values = [own.value for own in layers.values()]
    others = [str(key) for key in values[0].dims[:-1]]
    crossed = np.flatnonzero(np.isfinite(values).any(axis=0))
    crossed = crossed[spaced(len(crossed), MOST_LISTED)]
    lines = cell_values(values[0], others, (crossed // values[0].sizes["crossing"]).tolist())
    rows = zip(lines, *(map(_crossing, by_cell(own, crossed.tolist())) for own in layers.values()), strict=True)
    return Table(
        f"The boundary: {label_of(along)} at which P(locked) is one half:",
        [*headings(others), *layers],
        [[*keys, *points] for keys, *points in rows],
        brief=spaced(len(crossed), most),
    )


def boundary_sentence(found: Estimate[xr.DataArray], along: str) -> str:
    """Say where P(locked) crosses one half: at which value on one line of cells, or between which on several."""
    crossed = np.flatnonzero(found.value.notnull())
    if not len(crossed):
        return f"It does not cross one half along {label_of(along)}."
    if len(crossed) == 1:
        where = f"at {_crossing(by_cell(found, crossed.tolist())[0]).text}"
    else:
        least, most = (f"{float(end):z.3g}" for end in (found.value.min(), found.value.max()))
        where = f"at about {least}" if least == most else f"between {least} and {most}"
    return f"It crosses one half with {label_of(along)} {where}."


def _boundary(result: xr.Dataset, most: int) -> tuple[str, Table, list[str]]:
    """Return a sentence on the boundary at the result's own horizon, its table, and any note."""
    found, along, locked = (
        _estimate(result, result["boundary"]),
        result["boundary"].attrs["along"],
        _estimate(result, result["p_locked"]),
    )
    steps = provenance(result)["scenario"]["steps"]
    own = found.map(lambda part: part.sel(horizon=steps)) if "horizon" in found.value.dims else found
    doubt = own.value.isnull().all() and ((locked.low <= 0.5) & (locked.high >= 0.5)).any()
    return (
        boundary_sentence(own, along),
        boundary_table(found, along, most),
        ["More runs might find a boundary."] * bool(doubt),
    )


def _cell_tables(result: xr.Dataset) -> list[Table]:
    keys, chosen, phases = (
        [str(key) for key in result["phase"].dims],
        options(result),
        result["phase"].to_numpy().ravel(),
    )
    few, typical = len(phases) < MOST_ROWS, _typical(result)
    every = sorted({*spaced(len(phases), MOST_LISTED), *typical})

    def table(title: str, columns: dict[Column, xr.DataArray], cells: list[int], **how: Any) -> Table:
        estimates = [by_cell(_estimate(result, own), cells) for own in columns.values()]
        rows = zip(cell_values(result, keys, cells), phases[cells].tolist(), *estimates, strict=True)
        return Table(title, [*headings(keys), "phase", *columns], [[*names, *row] for names, *row in rows], **how)

    def with_any(name: str) -> list[int]:
        known = result[name].notnull().to_numpy().reshape(len(phases), -1).sum(axis=1)
        return [cell for cell in every if known[cell]]

    controls = {"P(locked)": "p_locked", "no memory": "p_no_memory", "frozen bank": "p_frozen", "lock-in": "p_lock_in"}
    collapse = {
        Column("mean collapse step", ",.0f"): result["mean_collapse_step"],
        Column("rise in steps", ",.0f"): result["median_rise"],
        Column("sudden"): result["p_sudden"],
    }
    arms = {"bias kept": "kept", "bias removed": "removed", "never biased": "never"}
    later = {Column(head): result["p_locked_after"].sel(bias=arm) for head, arm in arms.items()}
    shares = {Column(head): result[name] for head, name in controls.items()}
    # Beside the keys, the controls would make the table wider than a screen.
    apart = {column: shares.pop(column) for column in list(shares)[1:3] if keys}
    return [
        table(
            f"{'Cells' if few else 'Cells, with a typical one of each phase'}:",
            shares,
            every,
            brief=None if few else [every.index(cell) for cell in typical],
        ),
        table("P(locked) under the controls:", apart, every if keys else [], verbose=True),
        table(
            f"Collapse. The mean counts at most the horizon. A rise within {chosen['sudden']:,} steps is sudden:",
            collapse,
            with_any("collapse_step"),
            verbose=len(phases) > 1,
        ),
        table(
            f"Lock-ins still locked {chosen['after']:,} steps later. Hysteresis needs the bias, and outlasts it:",
            later | {Column("hysteresis"): result["p_hysteresis"]},
            with_any("p_hysteresis"),
            verbose=len(phases) > 1,
        ),
    ]


def phases_report(result: xr.Dataset) -> Report:
    """Return the report of what `phases` found."""
    phase, chosen, replicates = result["phase"], options(result), result.sizes["replicate"]
    counts = {name: count for name in PHASES if (count := int((phase == name).sum()))}
    tables, notes = _cell_tables(result), _fit_notes(result)
    details = [f"{capital(name)}: {MEANING_OF[name]}." for name in counts]
    if phase.size == 1:
        name, details = phase.item(), []
        shares = (_estimate(result, result[own]) for own in ("p_locked", "p_no_memory", "p_frozen"))
        locked, alone, frozen = (shown(by_cell(own, [0])[0]) for own in shares)
        answer = (
            f"After {horizon(result)} the phase is {name}: {MEANING_OF[name]}. "
            f"P(locked) is {locked}, against {alone} with no memory and {frozen} with a frozen bank."
        )
    else:
        (name, count), *others = counts.items()
        first = f"{count:,} of the {phase.size:,} cells {'is' if count == 1 else 'are'}" if others else "every cell is"
        cells = listed([f"{first} {name}", *(f"{count:,} {name}" for name, count in others)])
        answer = f"After {horizon(result)}, {cells}."
    if "boundary" in result and phase.size > 1:
        shown_cells = len(tables[0].rows if tables[0].brief is None else tables[0].brief)
        sentence, boundary, doubt = _boundary(result, MOST_ROWS - shown_cells)
        answer += sentence.replace("It", " P(locked)", 1)
        tables.insert(1, boundary)
        notes += doubt
    if replicates < (fewest := math.ceil(math.log((1 - LEVEL) / 2) / math.log1p(-chosen["margin"]))):
        notes.append(f"No cell can be called safe, locked or susceptible with under {fewest:,} replicates.")
    elif "undecided" in counts:
        notes.append("An undecided cell has an interval that reaches over the edge of a phase. Add replicates.")
    if chosen["after"] and result["lock_in"].any() and result["p_hysteresis"].isnull().all():
        notes.append("Hysteresis was not tested: rater.hack_bonus is not above 0, so there is no bias to remove.")
    notes.append("A lock-in is a run that ends locked, when it would not with no memory, nor with a frozen bank.")
    details.append(f"A probability within {chosen['margin']:g} of 0 or 1 counts as never or always.")
    basis = f"{source(result)}: {counted(replicates, 'replicate')}, at {horizon(result)}."
    return Report(answer, basis, tables, notes, details)


def describe_phases(result: xr.Dataset, verbose: bool = False) -> str:
    """Say which phases the cells are in, and where the boundary lies.

    Parameters
    ----------
    result
        From `phases`.
    verbose
        Whether to give every cell, with its time to collapse and its hysteresis.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return phases_report(result).text(verbose)


def boundary_report(result: xr.Dataset) -> Report:
    """Return the report of what `boundary` found."""
    runs, locked = result["runs"], _estimate(result, result["p_locked"])
    total, near = int(runs.sum()), abs(locked.value - 0.5) < 0.3
    (counts, safe), (sentence, table, doubt) = lock_in_summary(locked), _boundary(result, MOST_ROWS)
    basis = f"{source(result)}: {' x '.join(map(str, runs.shape))} cells, {total:,} runs, at {horizon(result)}."
    share = int(runs.where(near).sum()) / total
    spent = f"{share:.0%} of the runs went to the {float(near.mean()):.0%} of cells with P(locked) 0.2 to 0.8."
    notes = [*_fit_notes(result), *doubt, NOT_LOCK_IN]
    return Report(f"{counts} {safe or sentence}", basis, [table], notes, [spent] * bool(near.any()))


def describe_boundary(result: xr.Dataset, verbose: bool = False) -> str:
    """Say where on a plane P(locked) is one half.

    Parameters
    ----------
    result
        From `boundary`.
    verbose
        Whether to give the crossings of every line of cells, and where the runs went.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return boundary_report(result).text(verbose)


def ranked(result: xr.Dataset, metric: str | None) -> xr.Dataset:
    """Return one metric's indices: the keys by falling total index, and then chance."""
    metric, known = metric or options(result)["metric"], result["metric"].to_numpy().tolist()
    if metric not in known:
        raise unknown_metric(metric, known)
    found = result.sel(metric=metric)
    order = np.argsort(-found["total"].sel(bound="value").to_numpy()[:-1], kind="stable")
    return found.isel(key=[*order, -1])


def why_no_indices(found: xr.Dataset) -> str:
    """Say why one metric of a sensitivity analysis has no indices."""
    metric, outputs = capital(the(found["metric"].item())), found["outputs"]
    if undefined := int(outputs.isnull().sum()):
        return f"{metric} is not defined at {undefined:,} of {outputs.size:,} points, so it has no indices."
    return f"{metric} is {float(outputs[0]):.4g} at every point, so it has no variance to share out."


def _what_matters(metric: str, names: list[str], totals: list[Estimate[float]]) -> str:
    """Name the input with the largest total index, which may be chance, and the next."""
    (name, first), (other, second) = sorted(zip(names, totals, strict=True), key=lambda pair: -pair[1].value)[:2]
    clearly = "" if first.low > second.high else ", though not clearly,"
    return (
        f"{capital(the(metric))} depends most{clearly} on {name}, which is involved in {shown(first, '.0%')} of its "
        f"variance over these ranges. Next is {other}, with {shown(second, '.0%')}."
    )


def sensitivity_report(result: xr.Dataset, metric: str | None = None) -> Report:
    """Return the report of one metric's Sobol indices. The arguments are those of `describe_sensitivity`."""
    metric, replicates = metric or options(result)["metric"], counted(options(result)["replicates"], "replicate")
    basis = f"{source(result)}: {result.sizes['point']:,} points of {replicates}, at {horizon(result)}."
    if declared(metric).needs in untold(result):
        return untold_report(metric, basis)
    found, notes = ranked(result, metric), setup_notes(provenance(result))
    if found["total"].isnull().all():
        return Report(why_no_indices(found), basis, notes=notes)
    names = list(map(label_of, found["key"].to_numpy().tolist()))
    alone, totals = (by_cell(_estimate(result, found[name]), range(len(names))) for name in ("first_order", "total"))
    table = Table(
        f"Shares of the variance of {the(metric)}, whose standard deviation is {float(found['outputs'].std()):.3g}:",
        ["key", "range", Column("alone", ".0%"), Column("with interactions", ".0%")],
        list(zip(names, found["range"].to_numpy().tolist(), alone, totals, strict=True)),
        brief=[*range(min(len(names), MOST_KEYS) - 1), len(names) - 1],
    )
    luck = "the simulator's noise" + " and the fit's uncertainty" * (source_of(result) == "calibrated")
    notes.append(f"{capital(CHANCE)} is {luck}, in a mean of {replicates}. More replicates shrink it.")
    notes += ["A replicate that never collapses counts as the horizon."] * (declared(metric).kind == "step")
    details = ["The columns are Sobol's first-order and total indices, with bootstrap intervals that are not clipped."]
    return Report(_what_matters(metric, names, totals), basis, [table], notes, details)


def describe_sensitivity(result: xr.Dataset, metric: str | None = None, verbose: bool = False) -> str:
    """Say which keys a result depends on most.

    Parameters
    ----------
    result
        From `sensitivity`.
    metric
        The result whose variance is shared out. By default, the one that the analysis was asked for.
    verbose
        Whether to give every key.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return sensitivity_report(result, metric).text(verbose)
