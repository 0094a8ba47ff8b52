"""A prediction in a few lines of text."""

import numpy as np
import xarray as xr

from entrench.analysis.summary import MOST_ROWS, horizon, label, setting, setup_notes
from entrench.analysis.text import table
from entrench.sim.storage import provenance

NUMBERS = ("p_locked", "unsafe_rate", "reproduction_number")
FOOT = (
    "An approximation has no sampling interval: docs/theory.md gives its measured errors. Check it with `sweep`.",
    "Fixed points are unsafe rates that sustain themselves, unstable in brackets. Chance can end a stable one.",
)
UNDER_A_FIT = "The parameters' uncertainty is left out, and can raise P(locked) a lot. `forecast` includes it."


def _fixed_points(cell: xr.Dataset) -> str:
    found = zip(cell["fixed_point"].to_numpy(), cell["stable"].to_numpy(), strict=True)
    return " ".join(f"{point:.3f}" if stable else f"({point:.3f})" for point, stable in found if np.isfinite(point))


def _texts(cell: xr.Dataset) -> list[str]:
    return [*(f"{cell[name].item():.2f}" for name in NUMBERS), _fixed_points(cell)]


def _cells(prediction: xr.Dataset, axes: list[str]) -> list[str]:
    chances = prediction["p_locked"]
    if chances.size > MOST_ROWS:
        return [
            f"P(locked) is above one half in {int((chances > 0.5).sum()):,} of {chances.size:,} cells. "
            f"The reproduction number is above 1 in {int((prediction['reproduction_number'] > 1).sum()):,}, and "
            f"{int((prediction['stable'].sum('point') > 1).sum()):,} have more than one stable fixed point."
        ]
    rows = [[*axes, *NUMBERS, "fixed points"]]
    for places in np.ndindex(chances.shape):
        cell = prediction.isel(dict(zip(axes, places, strict=True)))
        rows.append([*(label(cell[key].item()) for key in axes), *_texts(cell)])
    return table(rows)


def _boundary(boundary: xr.DataArray) -> list[str]:
    along, others = boundary.attrs["along"], [str(key) for key in boundary.dims[:-1]]
    lines = boundary.to_numpy().reshape(-1, boundary.sizes["crossing"])
    crossed = np.flatnonzero(np.isfinite(lines[:, 0]))
    if not len(crossed):
        return ["P(locked) does not cross one half along any numeric axis."]
    rows = [[*others, along]]
    for line in crossed[np.unique(np.linspace(0, len(crossed) - 1, MOST_ROWS // 2).round().astype(int))]:
        places = zip(others, np.unravel_index(line, boundary.shape[:-1]), strict=True)
        found = ", ".join(f"{value:.3g}" for value in lines[line] if np.isfinite(value))
        rows.append([*(label(boundary[key][place].item()) for key, place in places), found])
    return ["The predicted boundary, where P(locked) is one half:", *table(rows)]


def describe_theory(prediction: xr.Dataset) -> str:
    """Return a short summary of what `theory` predicted."""
    fit, policy = provenance(prediction).get("fit"), setting(prediction, "retrieval.policy")
    basis = f"at the posterior mean of a calibration to {fit['model'] or 'a log'}" if fit else "not fitted to any agent"
    head = f"Theory, not simulation, {basis}: {f'policy {policy}, ' if policy else ''}at {horizon(prediction)}."
    body = _cells(prediction, [str(key) for key in prediction["p_locked"].dims])
    if "boundary" in prediction:
        body += _boundary(prediction["boundary"])
    return "\n".join([head, *body, *FOOT, *([UNDER_A_FIT] if fit else []), *setup_notes(provenance(prediction))])
