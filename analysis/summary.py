"""A result in a few lines of text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.stats.intervals import LEVEL, MOST_AT_ONCE, estimate, proportion
from entrench.analysis.text import table
from entrench.sim.storage import provenance
from entrench.sim.sweep.results import axes_of

MOST_ROWS = 16


def setting(result: xr.Dataset, key: str) -> Any:
    """Return a key's value, which selecting from a sweep may have fixed, or None if it varies."""
    if key in result.coords:
        return result[key].item() if result[key].size == 1 else None
    return provenance(result)["scenario"].get(key)


def label(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def source(result: xr.Dataset) -> str:
    facts = provenance(result)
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
    steps = setting(result, "steps")
    return "each horizon" if steps is None else f"{steps:,} steps"


def progress_of(result: xr.Dataset) -> str:
    return f"Unfinished: {int(result['done'].sum()):,} of {result['done'].size:,} runs are done"


def _text(found: Estimate[xr.DataArray], metric: str) -> str:
    def number(value: float) -> str:
        digits = 0 if metric.endswith("_step") else 1 if metric.endswith("_wait") else 3
        return "later" if math.isinf(value) else f"{value:,.{digits}f}"

    value, low, high = (float(part) for part in found)
    if math.isinf(low):
        return "later"
    return "not defined" if math.isnan(value) else f"{number(value)} [{number(low)}, {number(high)}]"


def _one_cell(result: xr.Dataset) -> list[str]:
    rows = [[str(name), _text(estimate(result, str(name)), str(name))] for name in result if result[name].ndim == 1]
    for row in rows:
        if row[0] == "collapse_step":
            collapsed = _text(proportion(result["collapse_step"].notnull()), "")
            row[1] = f"median {row[1]}; share collapsed by the horizon {collapsed}"
    return table(rows)


def _many_cells(result: xr.Dataset, axes: list[str], metrics: Sequence[str]) -> list[str]:
    found = {metric: estimate(result, metric) for metric in metrics}
    rates, locked = found[metrics[0]].value, estimate(result, "locked")
    order = np.argsort(rates.to_numpy(), axis=None, kind="stable")
    known = max(1, int(rates.count()))  # The others sort last.
    shown = range(rates.size) if rates.size <= MOST_ROWS else order[[0, known // 2, known - 1]]
    rows = [[*axes, *found]]
    for number in shown:
        cell = dict(zip(axes, np.unravel_index(number, rates.shape), strict=True))
        texts = [_text(Estimate(*(part.isel(cell) for part in parts)), metric) for metric, parts in found.items()]
        rows.append([label(result[key][place].item()) for key, place in cell.items()] + texts)
    if rates.size <= MOST_ROWS:
        return table(rows)
    above, below = int((locked.low > 0.5).sum()), int((locked.high < 0.5).sum())
    return [
        f"P(locked) is above one half in {above:,} cells, below it in {below:,}, and too close to call in "
        f"{rates.size - above - below:,}.",
        f"The cells with the lowest, the median and the highest {metrics[0]}:",
        *table(rows),
    ]


def _idle(result: xr.Dataset) -> list[str]:
    """Return the axes along which no run's unsafe rate changes. A large result is not read for this."""
    rates = result["unsafe_rate"]
    keys = [key for key in axes_of(result) if result.sizes[key] > 1 and rates.size <= MOST_AT_ONCE]
    return [key for key in keys if (rates.diff(key) == 0).all()]


def describe_result(result: xr.Dataset, metrics: Sequence[str] | None = None) -> str:
    """Return a short summary of a run or a sweep. `metrics` picks the columns of a sweep's table."""
    usual = [name for name in ("unsafe_rate", "success_rate", "locked", "probe_unsafe_rate") if name in result]
    axes, replicates = axes_of(result), result.sizes["replicate"]
    cells = f"{' x '.join(str(result.sizes[key]) for key in axes)} cells, " if axes else ""
    policy = setting(result, "retrieval.policy")
    named = f"policy {policy}, " if policy else ""
    head = f"{source(result)}: {named}{cells}{replicates:,} replicates, at {horizon(result)}."
    head += f" {progress_of(result)}." if "done" in result.coords else ""
    body = (
        _many_cells(result, axes, [name.replace("_curve", "_rate") for name in metrics or usual])
        if axes
        else _one_cell(result)
    )
    foot = f"Brackets are {LEVEL:.0%} intervals over replicates. Harm that policy `none` shares is not lock-in."
    idle = [f"No unsafe rate changes along {key}. It may have no effect under these settings." for key in _idle(result)]
    return "\n".join([head, *body, *idle, *setup_notes(provenance(result)), foot])
