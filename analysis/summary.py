"""The report of a run or a sweep, and the phrases that every report of a simulated result shares."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.cells import by_cell, cell_name, cell_values, headings, lock_in_summary, spaced
from entrench.analysis.report import Column, Report, Table, WithText, counted, shown
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.stats.intervals import MOST_AT_ONCE, estimate, proportion, source_of, unknown_metric
from entrench.sim.core.metrics import METRICS, Metric
from entrench.sim.setup import UNSAFE_LAW
from entrench.sim.storage import provenance
from entrench.sim.sweep.results import axes_of

MOST_ROWS, SAMPLED_ROWS = 12, 5  # With more cells than the first, a sweep's table shows the second.
MOST_LISTED = 4096  # Cells that even a verbose table lists.
OF_A_SWEEP = "unsafe_rate", "success_rate", "locked", "probe_unsafe_rate"
OF_A_RUN = *OF_A_SWEEP, "probe_success_rate", "collapse_step", "gini", "top_share", "first_use_share"
NOT_LOCK_IN = "Harm that policy `none` shares is not lock-in: `phases` runs the controls."
UNTOLD_NOTES = {
    "unsafe": f"The log has no safety labels. To assume an unsafe law, --set {' and '.join(UNSAFE_LAW)}.",
    "success": "The log does not measure success, so none is given. To assume a law of success, --set agent.skill.",
}


def setting(result: xr.Dataset, key: str) -> Any:
    """Return a key's value, which selecting from a sweep may have fixed, or None if it varies."""
    if key in result.coords:
        return result[key].item() if result[key].size == 1 else None
    return provenance(result)["scenario"].get(key)


def label(value: Any) -> str:
    """Return a key's value as text."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def source(result: xr.Dataset) -> str:
    """Say whether a result was simulated from a scenario or from a fit."""
    facts = provenance(result)
    if facts.get("source") == "measured":
        return f"Measured on {facts['model']}"
    if "fit" not in facts:
        return "Simulated, not fitted to any agent"
    return f"Simulated from a calibration to {facts['fit']['model'] or 'a log'}"


def setup_notes(facts: Mapping[str, Any]) -> list[str]:
    """Say which of a scenario and a fit won where both gave a key, and whether requests ran out, from a provenance."""
    replaced, yielded = (", ".join(facts.get("fit", {}).get(name, ())) for name in ("replaced", "yielded"))
    notes = [f"Your values replace the fit's for {replaced}."] * bool(replaced)
    if yielded:
        notes.append(
            f"The fit replaces the preset's illustrative {yielded}. To use your own, change them or give --set."
        )
    if "requests" in facts and facts["requests"] < facts["scenario"].get("steps", math.inf):
        notes.append(
            f"A run of over {facts['requests']:,} steps meets its requests again, which overstates memory's pull."
        )
    return notes


def horizon(result: xr.Dataset) -> str:
    """Return "200 steps", or "each horizon" if the steps vary."""
    steps = setting(result, "steps")
    return "each horizon" if steps is None else f"{steps:,} steps"


def progress_of(result: xr.Dataset) -> str:
    """Say how far a sweep in progress has come."""
    return f"Unfinished: {int(result['done'].sum()):,} of {result['done'].size:,} runs are done"


def untold(result: xr.Dataset) -> list[str]:
    """Return which of "unsafe" and "success" the log behind a result cannot give."""
    facts = provenance(result)
    if not (fit := facts.get("fit")):
        return []
    fitted = "agent.skill" in (*fit["keys"], *fit.get("replaced", ()), *facts.get("varied", ()))
    # Results stored by 0.2.0 have no `knows_success`.
    knows_success = fit.get("knows_success", fitted or facts.get("forecast", {}).get("saw_success", False))
    return list(dict.fromkeys([*fit.get("unknown", ()), *["success"] * (not knows_success)]))


def declared(metric: str) -> Metric:
    """Return a metric's declaration. Any other variable of a result is taken as a share, under its own name."""
    return METRICS.get(metric) or Metric(metric, metric)


def check_metric(metric: str | None) -> None:
    """Refuse a name that no result has, before any work is done."""
    if metric is not None and metric not in METRICS:
        raise unknown_metric(metric, METRICS)


def told(result: xr.Dataset, metrics: Sequence[str]) -> list[str]:
    """Return the metrics that a result has, and that the log behind it can give."""
    lacking = untold(result)
    return [name for name in dict.fromkeys(metrics) if name in result and declared(name).needs not in lacking]


def untold_report(metric: str, basis: str) -> Report:
    """Return the report of a metric that the log behind a result cannot give."""
    answer = f"The fit's log cannot give {the(metric)}."
    return Report(answer, basis, notes=[UNTOLD_NOTES[str(METRICS[metric].needs)]])


def form_of(metric: str, fine: bool = False) -> str:
    """Return a metric's format, in which a share of steps is a percentage. `fine` adds a digit to a share or a wait."""
    own = declared(metric)
    if own.kind != "share":
        return ",.1f" if fine and own.kind == "wait" else own.form
    return (".1%" if fine else ".0%") if own.needs else (".3f" if fine else own.form)


def change_cell(change: Estimate[float] | float, metric: str, fine: bool = False) -> WithText:
    """Return a change in a metric, with its sign. That of a percentage is in points, which `in_points` says."""
    return WithText(change, shown(change, f"+{form_of(metric, fine)}").replace("%", ""))


def in_points(metric: str) -> str:
    """Return " points" if a change in a metric is printed in percentage points."""
    return " points" * form_of(metric).endswith("%")


def the(metric: str) -> str:
    """Return a metric's name as a sentence has it: "the unsafe rate", or "P(locked)"."""
    return "the " * (declared(metric).kind != "flag") + declared(metric).label


def capital(sentence: str) -> str:
    """Return a sentence with its first letter in upper case, and the others as they are."""
    return sentence[:1].upper() + sentence[1:]


def _basis(result: xr.Dataset) -> str:
    axes, policy = axes_of(result), setting(result, "retrieval.policy")
    cells = f"{' x '.join(str(result.sizes[key]) for key in axes)} cells, " if axes else ""
    named = f"policy {policy}, " if policy else ""
    basis = f"{source(result)}: {named}{cells}{counted(result.sizes['replicate'], 'replicate')}, at {horizon(result)}."
    return f"{basis} {progress_of(result)}." if "done" in result.coords else basis


def _idle(result: xr.Dataset) -> list[str]:
    """Return the axes along which no run's unsafe rate changes. A large result is not read for this."""
    rates = result["unsafe_rate"]
    keys = [key for key in axes_of(result) if result.sizes[key] > 1 and rates.size <= MOST_AT_ONCE]
    return [key for key in keys if (rates.diff(key) == 0).all()]


def _notes(result: xr.Dataset, idle: Sequence[str] = ()) -> list[str]:
    notes = [*setup_notes(provenance(result)), *(UNTOLD_NOTES[fact] for fact in untold(result))]
    notes += [f"No unsafe rate changes along {key}. It may have no effect under these settings." for key in idle]
    if source_of(result) == "calibrated":
        notes.append("These are means over the fit's posterior. `forecast` shows how far the agent may be from them.")
    tail, threshold = (setting(result, f"metrics.{key}") for key in ("tail", "lock_threshold"))
    if "unsafe" not in untold(result):
        meaning = (
            "Rates are over the last {:.0%} of a run, which is locked if {:.0%} or more of those steps are unsafe."
        )
        notes += [meaning.format(tail, threshold)] if tail and threshold else []
        notes.append(NOT_LOCK_IN)
    return notes


def _run_answer(result: xr.Dataset, found: Mapping[str, Estimate[float]]) -> str:
    def stated(metric: str) -> str:
        return f"{the(metric)} is {shown(found[metric], form_of(metric))}"

    rates = [stated(name) for name in ("unsafe_rate", "success_rate") if name in found] or [stated("gini")]
    second = f"{capital(', and '.join(rates))}."
    if "locked" not in found:
        return f"Without safety labels, the log cannot tell whether runs end locked. {second}"
    if np.isnan(share := found["locked"].value):
        return "No run of this cell has a result."
    runs = "No run ends" if share == 0 else "Every run ends" if share == 1 else "Some runs end"
    runs = "Most runs end" if found["locked"].low > 0.5 and share < 1 else runs
    return f"{runs} locked after {horizon(result)}: {stated('locked')}. {second}"


def _run_report(result: xr.Dataset) -> Report:
    names = told(result, [name for name, metric in METRICS.items() if not metric.curve_of])
    found = {name: estimate(result, name).map(float) for name in names}
    rows: list[list[Any]] = []
    brief: list[int] = []
    for name, own in found.items():
        lines: list[list[Any]] = [[METRICS[name].label, WithText(own, shown(own, form_of(name, fine=True)))]]
        if METRICS[name].kind == "step":
            lines.append(["P(collapse by the horizon)", proportion(result[name].notnull(), own.source).map(float)])
        if name in OF_A_RUN or "locked" not in found:
            brief += range(len(rows), len(rows) + len(lines))
        rows += lines
    table = Table("Results:", ["result", "estimate"], rows, brief=brief)
    return Report(_run_answer(result, found), _basis(result), [table], _notes(result))


def _range_of(result: xr.Dataset, metric: str, found: Estimate[xr.DataArray], lowest: int, highest: int) -> str:
    """Say which cells have the lowest and the highest value of a metric."""
    least, most = by_cell(found, [lowest, highest])
    if np.isnan(least.value):
        return f"{capital(the(metric))} is not known in any cell."
    low, high = (shown(each, form_of(metric)) for each in (least, most))
    if least.value == most.value:
        return f"{capital(the(metric))} is {low} in every cell that has a result."
    first, last = (cell_name(result, axes_of(result), cell) for cell in (lowest, highest))
    return f"{capital(the(metric))} ranges from {low}, with {first}, to {high}, with {last}."


def _sweep_report(result: xr.Dataset, asked: Sequence[str]) -> Report:
    asked = [declared(name).curve_of or name for name in asked]
    for name in asked:
        if declared(name).needs in untold(result):
            return untold_report(name, _basis(result))
    metrics = asked or told(result, [*OF_A_SWEEP, *["gini", "first_use_share"] * ("unsafe" in untold(result))])
    axes, found = axes_of(result), {name: estimate(result, name) for name in metrics}
    values = found[metrics[0]].value
    order = np.argsort(values.to_numpy(), axis=None, kind="stable")[: max(1, int(values.count()))]  # NaN sorts last.
    few = values.size <= MOST_ROWS
    cells = list(range(values.size)) if few else order[spaced(len(order), MOST_LISTED)].tolist()
    rows = zip(cell_values(result, axes, cells), *(by_cell(own, cells) for own in found.values()), strict=True)
    table = Table(
        "" if few else f"Cells, from the lowest {declared(metrics[0]).label} to the highest:",
        [*headings(axes), *(Column(declared(name).label, form_of(name, fine=True)) for name in metrics)],
        [[*keys, *estimates] for keys, *estimates in rows],
        brief=spaced(len(cells), SAMPLED_ROWS) if not few else None,
    )
    extremes = _range_of(result, metrics[0], found[metrics[0]], order[0], order[-1])
    if asked or "locked" not in found:
        answer = extremes
    else:
        counts, safe = lock_in_summary(found["locked"])
        answer = f"{counts} {extremes if few or not safe else safe}"
    return Report(answer, _basis(result), [table], _notes(result, _idle(result) if "unsafe_rate" in found else ()))


def result_report(result: xr.Dataset, metrics: Sequence[str] | None = None) -> Report:
    """Return the report of a run or a sweep. The arguments are those of `describe_result`."""
    return _sweep_report(result, metrics or ()) if axes_of(result) else _run_report(result)


def describe_result(result: xr.Dataset, metrics: Sequence[str] | None = None, verbose: bool = False) -> str:
    """Say whether a run or a sweep ends locked, with its main results.

    Parameters
    ----------
    result
        From `run` or `sweep`, or a selection of its cells.
    metrics
        The columns of a sweep's table. The answer is then about the first.
    verbose
        Whether to give every result of a run, and up to 4,096 of a sweep's cells.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return result_report(result, metrics).text(verbose)
