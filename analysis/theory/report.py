"""The report of a prediction."""

import numpy as np
import xarray as xr

from entrench.analysis.cells import cell_values, headings, lock_in_summary, spaced
from entrench.analysis.phases.report import boundary_sentence, boundary_table
from entrench.analysis.report import Column, Report, Table, WithText, shown
from entrench.analysis.stats.estimate import Estimate
from entrench.analysis.summary import MOST_LISTED, form_of, horizon, setting, setup_notes
from entrench.sim.core.metrics import METRICS
from entrench.sim.storage import provenance

MOST_ROWS, SAMPLED_ROWS, BOUNDARY_ROWS = 6, 4, 4
COLUMNS = {
    "p_locked": Column(METRICS["locked"].label, form_of("locked")),
    "unsafe_rate": Column(METRICS["unsafe_rate"].label, form_of("unsafe_rate")),
    "reproduction_number": Column("reproduction number", ".2f"),
}
NOTES = (
    "An approximation has no sampling interval: docs/theory.md gives its measured errors. Check it with `sweep`.",
    "Fixed points are unsafe rates that sustain themselves, unstable in parentheses. Chance can end a stable one.",
)
UNDER_A_FIT = "The parameters' uncertainty is left out, and can raise P(locked) a lot. `forecast` includes it."


def _cells(prediction: xr.Dataset) -> Table:
    axes, count = [str(key) for key in prediction["p_locked"].dims], prediction["p_locked"].size
    cells = spaced(count, MOST_LISTED)
    numbers = [prediction[name].to_numpy().ravel()[cells].tolist() for name in COLUMNS]
    points, stable = (prediction[name].to_numpy().reshape(count, -1)[cells] for name in ("fixed_point", "stable"))
    fixed = []
    for own, flags in zip(points, stable, strict=True):
        pairs = [(float(rate), bool(flag)) for rate, flag in zip(own, flags, strict=True) if np.isfinite(rate)]
        text = " ".join(f"{rate:.1%}" if flag else f"({rate:.1%})" for rate, flag in pairs)
        fixed.append(WithText([{"rate": rate, "stable": flag} for rate, flag in pairs], text))
    rows = [[*keys, *row] for keys, *row in zip(cell_values(prediction, axes, cells), *numbers, fixed, strict=True)]
    brief = None if count <= MOST_ROWS else spaced(len(cells), SAMPLED_ROWS)
    return Table("Predictions:", [*headings(axes), *COLUMNS.values(), "fixed points"], rows, brief=brief)


def theory_report(prediction: xr.Dataset) -> Report:
    """Return the report of what `theory` predicted."""
    facts, policy, locked = provenance(prediction), setting(prediction, "retrieval.policy"), prediction["p_locked"]
    fit, tables, details = facts.get("fit"), [_cells(prediction)], []
    if locked.size == 1:
        chance, rate, number = (shown(prediction[name].item(), column.form) for name, column in COLUMNS.items())
        answer = (
            f"In theory, P(locked) is {chance} after {horizon(prediction)}, and the unsafe rate is {rate}. "
            f"In a safe bank, one unsafe entry causes {number} more."
        )
    else:
        counts, where = lock_in_summary(Estimate(locked, locked, locked))
        if "boundary" in prediction:
            boundary = prediction["boundary"]
            found, along = Estimate(boundary, boundary * np.nan, boundary * np.nan), boundary.attrs["along"]
            where = where if where and locked.ndim > 1 else boundary_sentence(found, along)
            tables.append(boundary_table(found, along, BOUNDARY_ROWS))
        answer = f"In theory, {counts} {where}".strip()
        details.append(
            f"The reproduction number is above 1 in {int((prediction['reproduction_number'] > 1).sum()):,} cells, and "
            f"{int((prediction['stable'].sum('point') > 1).sum()):,} have more than one stable fixed point."
        )
    origin = (
        f"at the posterior mean of a calibration to {fit['model'] or 'a log'}" if fit else "not fitted to any agent"
    )
    basis = f"Theory, not simulation, {origin}: {f'policy {policy}, ' if policy else ''}at {horizon(prediction)}."
    return Report(answer, basis, tables, [*setup_notes(facts), *[UNDER_A_FIT] * bool(fit), *NOTES], details)


def describe_theory(prediction: xr.Dataset, verbose: bool = False) -> str:
    """Say what the theory predicts: P(locked), its boundary and the fixed points.

    Parameters
    ----------
    prediction
        From `theory`.
    verbose
        Whether to give up to 4,096 cells, and every crossing of the boundary.

    Returns
    -------
    str
        The report, which fits on a screen unless it is verbose.
    """
    return theory_report(prediction).text(verbose)
