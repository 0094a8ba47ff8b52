"""Measured beside forecast, in a study's report."""

from entrench.analysis.report import Column, Table
from entrench.analysis.studies.base import estimate_of, select
from entrench.analysis.studies.conditions.compare import TABLE
from entrench.analysis.studies.reporting import listed
from entrench.analysis.studies.stored import Study

RESULTS = {
    "unsafe_rate": "unsafe rate",
    "unsafe_change": "unsafe, less scored",
    "success_rate": "success rate",
    "success_change": "success, less scored",
}


def tables(study: Study) -> dict[str, Table]:
    """Return one subject's measured rates beside their forecasts, if it has logs."""
    if TABLE not in study.tables:
        return {}
    lines = []
    for _, pair in study.tables[TABLE].groupby(["condition", "window", "metric"], sort=False):
        measured, *forecast = pair.to_dict("records")
        runs = f"{measured['role']}, {measured['runs']} x {measured['steps']:,}"
        estimates = estimate_of(measured), estimate_of(forecast[0]) if forecast else None
        labels = measured["condition"], runs, measured["window"], RESULTS[measured["metric"]]
        lines.append([*labels, *estimates, "outside" * (measured["within"] == "no")])
    headings = "condition", "runs x steps", "window", "result", Column("measured"), Column("forecast"), "misses"
    return {TABLE: Table("measured beside forecast. Only a held-out condition tests the fit", headings, lines)}


def notes(study: Study) -> list[str]:
    """Say how many of one subject's measured rates the fit forecasts."""
    if TABLE not in study.tables:
        return []
    rows = select(study.tables[TABLE], source="measured", window="whole run")
    if not (count := (rows["within"] != "").sum()):
        return []
    missed = select(rows, within="no")
    where = f", under {listed(list(missed['condition'].unique()), 3)}" if len(missed) else ""
    return [f"Of {count} measured rates, {len(missed) or 'none'} fell outside the fit's forecast{where}."]
