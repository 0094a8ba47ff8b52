"""The report of a forecast: a ranking, and what it leans on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.calibration.predictive.slates import FEWEST_LOGGED
from entrench.analysis.cells import by_cell, cell_name, cell_values, headings, lock_in_summary, spaced
from entrench.analysis.forecast.deletion import COMPARED, change_of, kept_of
from entrench.analysis.forecast_spread import Uncertainty, by_draw, centre, change_from, uncertainty
from entrench.analysis.report import Column, Report, Table, counted, shown
from entrench.analysis.stats.estimate import Covers
from entrench.analysis.summary import (
    MOST_LISTED,
    UNTOLD_NOTES,
    capital,
    change_cell,
    declared,
    form_of,
    horizon,
    in_points,
    label,
    progress_of,
    setting,
    setup_notes,
    source,
    the,
    told,
    untold,
    untold_report,
)
from entrench.models.scenario import label_of
from entrench.sim.core.metrics import METRICS
from entrench.sim.execution.repeats import needs_labels
from entrench.sim.storage import provenance
from entrench.sim.sweep.results import axes_of

MOST_ROWS, SAMPLED_ROWS = 8, 5  # With more cells than the first, the ranking shows the second.
MOST_NAMED, MOST_KEYS = 3, 4  # Cells and keys that one note names.
HEADLINE = "unsafe_rate", "success_rate", "locked"
FIRM = 0.05  # The first rank is clear if it is beaten under at most this share of the draws.
SWEEP_NOTE = "`forecast` also says which cells rest on slates that the log did not show."
NOTABLY_UNSEEN = 0.05  # A smaller share of slates gets no note.


def ranking(result: xr.Dataset, metric: str) -> list[int]:
    """Return the flat numbers of the cells: best first (in a tie, the safer), and then those that are declined."""
    value, unsafe = (centre(result, name).value.to_numpy().ravel() for name in (metric, "unsafe_rate"))
    return list(
        map(int, np.lexsort([unsafe, -value if METRICS[metric].higher_is_better else value, declined(result, metric)]))
    )


def declined(result: xr.Dataset, metric: str = "unsafe_rate") -> Any:
    """Return a flag for each cell, in C order: whether the forecast declined to give that result for it."""
    flags = result.get("declined", result["success_rate"].isel(replicate=0) < 0)
    return flags.to_numpy().ravel() & needs_labels(metric)


def cell_names(result: xr.Dataset) -> list[list[str]]:
    """Return each cell's values of the axes, as texts."""
    cells = cell_values(result, axes_of(result), range(len(declined(result))))
    return [list(map(label, values)) for values in cells]


def first_known(lacking: Sequence[str]) -> str:
    """Return the metric to rank by, given which of "unsafe" and "success" the log cannot give."""
    return next(name for name in ("unsafe_rate", "success_rate", "gini") if METRICS[name].needs not in lacking)


def default_metric(result: xr.Dataset) -> str:
    """Return the metric that a forecast was asked for, or else the first that its log can give."""
    asked = provenance(result).get("forecast", {}).get("metric")
    return str(asked) if asked and told(result, [asked]) else first_known(untold(result))


def _name(result: xr.Dataset, cell: int) -> str:
    axes = axes_of(result)
    return cell_name(result, axes, cell) if axes else f"policy {setting(result, 'retrieval.policy')}"


def _logged_cell(result: xr.Dataset) -> int | None:
    """Return the cell whose values are the logged system's on every axis, if there is just one."""
    position, axes, places = provenance(result)["fit"]["position"], axes_of(result), []
    for key in axes:
        values, axis = position.get(key, {}).get("values", ()), result[key].to_numpy().tolist()
        if len(values) != 1 or values[0] not in axis:
            return None
        places.append(axis.index(values[0]))
    return int(np.ravel_multi_index(places, [result.sizes[key] for key in axes])) if axes else None


def _beaten(result: xr.Dataset, metric: str, ranked: list[int]) -> Any:
    """Flag the draws under which another cell beats the first. Cells are paired, so this is sharper than intervals."""
    means = by_draw(result, metric).to_numpy().reshape(-1, result.sizes["replicate"])[ranked]
    means = means[:, ~np.isnan(means[0])] * (-1 if METRICS[metric].higher_is_better else 1)
    return (means[1:] < means[0]).any(axis=0)


def _answer(
    result: xr.Dataset, metric: str, found: dict[str, Uncertainty], ranked: list[int], logged: int | None, firm: bool
) -> str:
    def value(cell: int, name: str = metric) -> str:
        text = shown(by_cell(found[name].estimate(), [cell])[0], form_of(name))
        return "beyond the horizon" if text == "later" else text

    def locked(cell: int) -> str:
        return f", and P(locked) is {value(cell, 'locked')}" if "locked" in found and metric != "locked" else ""

    if not ranked:
        why = "the log did not show most of the slates" if declined(result).all() else "it is not known in any cell"
        return f"There is no forecast of {the(metric)}: {why}."
    best, worst, after = ranked[0], ranked[-1], f"after {horizon(result)}"
    if len(ranked) == 1:
        return f"With {_name(result, best)}, {the(metric)} {after} is {value(best)}{locked(best)}."
    if len(ranked) > MOST_ROWS and metric in ("unsafe_rate", "locked"):
        counts, safe = lock_in_summary(found["locked"].estimate())
        return f"{counts} {safe or f'{capital(the(metric))} ranges from {value(best)} to {value(worst)}.'}"
    if np.ptp(np.nan_to_num(found[metric].value.to_numpy().ravel()[[best, worst]])) == 0:
        return f"No cell ranks above another: {the(metric)} {after} is {value(best)} in each."
    first, last = ("highest", "lowest") if METRICS[metric].higher_is_better else ("lowest", "highest")
    names = {cell: _name(result, cell) + " (as logged)" * (cell == logged) for cell in (best, worst)}
    against = (
        f", against {value(logged)} with {_name(result, logged)} (as logged)"
        if logged in ranked[1:-1] and logged is not None
        else ""
    )
    return (
        f"{capital(the(metric))} {after} is {first}{'' if firm else ', though not clearly,'} with {names[best]}: "
        f"{value(best)}{against}. With {names[worst]} it is {last}, {value(worst)}{locked(worst)}."
    )


def _tables(
    result: xr.Dataset, metric: str, found: dict[str, Uncertainty], order: list[int], logged: int | None
) -> list[Table]:
    axes, refused, places = axes_of(result), declined(result, metric), spaced(len(order), MOST_LISTED)
    cells = [order[place] for place in places]
    names, chosen = cell_values(result, axes, cells), found[metric]
    columns: dict[Column, list[Any]] = {}
    for name, own in found.items():
        columns[Column(METRICS[name].label, form_of(name))] = by_cell(own.estimate(), cells)
        if name == metric and logged is not None and METRICS[name].kind != "step":
            at = dict(zip(axes, np.unravel_index(logged, chosen.value.shape), strict=True))
            changes = zip(cells, by_cell(change_from(result, name, at), cells), strict=True)
            columns[Column(f"{in_points(name)} against logged".strip())] = [
                None if cell == logged else change_cell(change, name) for cell, change in changes
            ]
    known = found[metric].value.notnull().to_numpy().ravel()
    ranks = ["declined" if refused[order[place]] else place + 1 if known[order[place]] else None for place in places]
    rows = [[rank, *keys, *row] for rank, keys, *row in zip(ranks, names, *columns.values(), strict=True)]
    brief = None if len(cells) <= MOST_ROWS else spaced(int((~refused[cells]).sum()) or len(cells), SAMPLED_ROWS)
    spreads = [
        by_cell(chosen.estimate(Covers.ONE_RUN), cells),
        chosen.between_runs.to_numpy().ravel()[cells].tolist(),
        by_cell(chosen.estimate(Covers.SIMULATION), cells),
    ]
    form = form_of(metric, fine=True)
    tables = [
        Table(f"Ranked by {the(metric)}, best first:", ["rank", *headings(axes), *columns], rows, brief=brief),
        Table(
            f"Chance in {the(metric)}. One run varies by the parameters and by luck:",
            [*headings(axes), *(Column(head, form) for head in ("one run", "SD between runs", "Monte Carlo"))],
            [[*keys, *row] for cell, keys, *row in zip(cells, names, *spreads, strict=True) if not refused[cell]],
            verbose=True,
        ),
    ]
    if METRICS[metric].kind != "step" and told(result, ["collapse_step"]):
        steps = zip(cells, names, by_cell(uncertainty(result, "collapse_step").estimate(), cells), strict=True)
        rows = [[*keys, step] for cell, keys, step in steps if not refused[cell]]
        column = Column(METRICS["collapse_step"].label, form_of("collapse_step"))
        tables.append(Table("Time to collapse:", [*headings(axes), column], rows, verbose=True))
    return tables


def _cell_note(name: str, facts: dict[str, Any], cell: int, refused: bool) -> str:
    unseen, keys, note = facts["unseen"][cell], facts["leans_on"][cell], ""
    if (share := sum(unseen.values())) >= NOTABLY_UNSEEN:
        kinds = "; ".join(kind for kind in sorted(unseen, key=lambda kind: -unseen[kind])[:3] if unseen[kind] > 0.01)
        note = f" {'Declined' if refused else 'Partly extrapolated'}: {share:.0%} of its slates are of kinds with "
        note += f"under {FEWEST_LOGGED} labelled steps in the log."
        note += f" To settle it, probe these and calibrate again: {kinds}." * bool(kinds)
    if keys:
        note += f" It leans on {', '.join(keys)}, which the log does not identify."
    return note and f"{name}:{note}"


def _first(keys: list[str]) -> str:
    return ", ".join(keys[:MOST_KEYS]) + f" and {len(keys) - MOST_KEYS} more" * (len(keys) > MOST_KEYS)


def _listed(result: xr.Dataset, cells: list[int]) -> str:
    few = len(cells) <= MOST_NAMED and len(axes_of(result)) <= 1
    return ", ".join(_name(result, cell) for cell in cells) if few else counted(len(cells), "cell")


def _support_notes(result: xr.Dataset, order: list[int]) -> tuple[list[str], list[str]]:
    """Return what the cells lean on that the log did not show: in sum, and cell by cell."""
    facts, refused = provenance(result)["forecast"], declined(result)
    numbers = result["cell"].to_numpy().ravel()
    details = [_cell_note(capital(_name(result, cell)), facts, numbers[cell], refused[cell]) for cell in order]
    ranked = [cell for cell in order if not refused[cell]]
    partly = [cell for cell in ranked if sum(facts["unseen"][numbers[cell]].values()) >= NOTABLY_UNSEEN]
    notes = []
    if cells := [cell for cell in order if refused[cell]]:
        notes.append(f"Declined, since the log did not show most of their slates: {_listed(result, cells)}.")
    if partly:
        notes.append(f"Partly extrapolated, since the log lacks some of their slates: {_listed(result, partly)}.")
    if notes:
        notes[-1] += " --verbose says what to probe."
    if not facts.get("corrected", True) and not facts["assumed"]:
        notes.append("The intervals take the law's form for granted. A new fit to logged steps allows for its errors.")
    if keys := dict.fromkeys(key for cell in ranked for key in facts["leans_on"][numbers[cell]]):
        notes.append(f"The forecast leans on {_first(list(keys))}, which the log does not identify.")
    return notes, [note for note in details if note]


def _fit_notes(result: xr.Dataset) -> list[str]:
    """Return the weaknesses of the fit and of the start, which bear on every cell."""
    facts, notes = provenance(result)["forecast"], []
    if facts["failed_checks"]:
        notes.append(f"The fit fails {facts['failed_checks']} of its predictive checks. No interval allows for that.")
    if facts["assumed"] and "unsafe" not in untold(result):
        notes.append("The log has no safety labels: every unsafe figure follows from the law that you stated.")
    if not facts["saw_success"] and "success" not in untold(result):
        notes.append("The log does not measure success: its rate follows from the skill that you stated.")
    if not facts["saw_slates"] and "unsafe" not in untold(result):
        notes.append("The fit saw no slates, so how the agent answers to them is mostly the prior. Record probes.")
    if not facts["checks"]:
        notes.append("The fit has no predictive checks: it was never compared with a closed loop.")
    guessed = facts["start"]["guessed"] if facts["start"] else {}
    if drawn := [f"{name} ({share:.0%} of entries)" for name, share in guessed.items() if share]:
        notes.append(f"Drawn at random, since the logged bank lacks them: {', '.join(drawn)}.")
    return notes


def _notes(result: xr.Dataset, order: list[int]) -> tuple[list[str], list[str]]:
    """Return the notes, and the details that are printed on request."""
    facts = provenance(result)
    notes, details = setup_notes(facts), list[str]()
    if "forecast" in facts:
        support, details = _support_notes(result, order)
        notes += [*_fit_notes(result), *support]
    else:
        notes.append(SWEEP_NOTE)
    notes += [UNTOLD_NOTES[fact] for fact in untold(result)]
    if defaults := [f"{key} = {label(value)}" for key, value in facts.get("forecast", {}).get("defaults", {}).items()]:
        notes.append(f"Assumed, since neither the log nor --set gives them: {_first(defaults)}.")
        details += [f"All that is assumed: {', '.join(defaults)}."] * (len(defaults) > MOST_KEYS)
    places = []
    for key, place in facts["fit"]["position"].items():
        interval = " [{:.3g}, {:.3g}]".format(*place["interval"]) if "interval" in place else ""
        places.append(f"{label_of(key)} {', '.join(map(label, place['values']))}{interval} ({place['source']})")
    if places and _logged_cell(result) is None:
        notes.append(f"The logged system has {' and '.join(places)}.")
    if told(result, ["collapse_step"]):
        details.append("A collapse step's interval is over the draws' medians, and keeps some of their runs' luck.")
    return notes, details


def _basis(result: xr.Dataset) -> str:
    facts, origin = provenance(result), "a fresh bank"
    if start := facts.get("forecast", {}).get("start"):
        names = start["runs"]
        origin = f"the final bank of run {names[0]}" if len(names) == 1 else f"the final banks of {len(names)} runs"
    basis = (
        f"{source(result)}: {horizon(result)} from {origin}, "
        f"{counted(result.sizes['replicate'], 'draw')} of {counted(facts['runs_per_draw'], 'run')}."
    )
    return f"{basis} {progress_of(result)}." if "done" in result.coords else basis


def _with_deletion(report: Report, result: xr.Dataset, counts: dict[str, int], cells: list[int]) -> Report:
    """Open a forecast's report with what deleting changes in its ranked cells, of which the first answers."""
    rows, axes, entries = [], axes_of(result), counted(counts["count"], "entry", "entries")
    for name in told(result, COMPARED):
        arms = uncertainty(kept_of(result), name).estimate(), uncertainty(result, name).estimate()
        parts = (by_cell(found, cells) for found in (*arms, change_of(result, name)))
        for keys, kept, deleted, change in zip(cell_values(result, axes, cells), *parts, strict=True):
            rows.append([METRICS[name].label, *keys, kept, deleted, change_cell(change, name)])
    if not rows:
        return report
    result_name, *_, kept, deleted, change = rows[0]
    answer = (
        f"With {_name(result, cells[0])}, deleting {entries} changes the {result_name} after {horizon(result)} by "
        f"{shown(change)} points: from {shown(kept, '.0%')} to {shown(deleted, '.0%')}."
    )
    columns: list[Column | str] = [
        "result",
        *headings(axes),
        Column("kept", ".0%"),
        Column("deleted", ".0%"),
        "points of change",
    ]
    tables = [Table("Deleting, paired by draw:", columns, rows), *(replace(one, verbose=True) for one in report.tables)]
    if not counts["imitates"]:
        answer += " But the fit does not show that unsafe entries add harm: label the suspects, and calibrate again."
    notes = []
    if taken := counts["taken_unsafe"]:
        notes.append(f"Unlabelled suspects whose harm is above zero are taken as unsafe: {taken:,}. Review them.")
    if missing := counts["missing"]:
        notes.append(f"Not deleted, since the banks that the forecast starts from lack them: {missing:,}.")
    return replace(report, answer=answer, tables=tables, notes=[*notes, *report.notes])


def forecast_report(result: xr.Dataset, metric: str | None = None) -> Report:
    """Return the report of a forecast, or of a sweep under a fit. The arguments are those of `describe_forecast`."""
    metric = declared(metric).curve_of or metric if metric else default_metric(result)
    if declared(metric).needs in untold(result):
        return untold_report(metric, _basis(result))
    others = [*HEADLINE, *["gini", "top_share", "first_use_share"] * ("unsafe" in untold(result))]
    found = {
        name: uncertainty(result, name) for name in dict.fromkeys([metric, *told(result, others)[: len(HEADLINE)]])
    }
    order, known = ranking(result, metric), found[metric].value.notnull().to_numpy().ravel()
    ranked, logged = [cell for cell in order if known[cell]], _logged_cell(result)
    notes, details = _notes(result, order)
    firm = True
    if len(ranked) > 1:
        beaten = _beaten(result, metric, ranked)
        firm = beaten.sum() <= FIRM * len(beaten)
        note = f"Another ranked cell beats the first under {beaten.sum():,} of the {len(beaten):,} draws."
        (details if firm or len(ranked) > MOST_ROWS else notes).append(note)
    answer = _answer(result, metric, found, ranked, logged, firm)
    report = Report(answer, _basis(result), _tables(result, metric, found, order, logged), notes, details)
    if ranked and (counts := provenance(result).get("forecast", {}).get("deleted")):
        return _with_deletion(report, result, counts, sorted(ranked, key=lambda cell: cell != logged)[:MOST_LISTED])
    return report


def describe_forecast(result: xr.Dataset, metric: str | None = None, verbose: bool = False) -> str:
    """Rank the cells of a forecast, and say what the ranking leans on.

    Parameters
    ----------
    result
        From `forecast`, or from `sweep` under a fit.
    metric
        The result to rank by. By default, the one that the forecast was asked for.
    verbose
        Whether to add every cell, the spread of single runs, the time to collapse, and the probes that would settle
        each declined or extrapolated cell.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return forecast_report(result, metric).text(verbose)
