"""A fit in plain text."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.calibration.predictive.checks import describe_checks
from entrench.analysis.text import paragraphs, table
from entrench.models.scenario import value_of
from entrench.sim.fit import Fit

DEFAULTS = "Left at defaults, which are fitted to nothing (optional mechanisms that nothing names are off):"
STATUS = {"identified": "identified", "combination": "only in combination", "prior": "still the prior"}


def _estimate(draws: xr.DataArray, decimals: int) -> str:
    middle, low, high = (f"{value:z.{decimals}f}" for value in np.quantile(draws, [0.5, 0.05, 0.95]))
    return f"{middle:>{decimals + 4}} [{low}, {high}]"


def _combination(weights: Mapping[str, float], fit: Fit) -> str:
    terms = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.3g} * '}{key}"
        for key, weight in weights.items()
    ]
    draws = xr.DataArray(sum(weight * fit.posterior[key] for key, weight in weights.items() if key in fit.posterior))
    return f"{' '.join(terms).removeprefix('+ ')} = {_estimate(draws, 2).strip()}"


def _by_table(keys: Iterable[str]) -> list[str]:
    tables: dict[str, list[str]] = {}
    for key in keys:
        table, _, name = key.rpartition(".")
        tables.setdefault(table, []).append(name)
    return [f"{table or 'run'}: {', '.join(names)}" for table, names in tables.items()]


def _heading(report: Mapping[str, Any]) -> list[str]:
    runs = f"{report['runs']:,} run{'s' * (report['runs'] != 1)}"
    used = ", ".join(f"{part} {count:,}" for part, count in report["steps_used"].items())
    return [
        f"Calibrated on {report['steps']:,} steps in {runs} of {report['model'] or 'an unnamed model'}.",
        f"Steps used: {used}. Medians [90% intervals]:",
    ]


def _comparisons(comparisons: list[dict[str, Any]]) -> list[str]:
    if not comparisons:
        return []
    rows = [
        [
            f"{found['law']}: {found['name']}",
            f"{found['gain']:z7.3f} [{found['low']:z.3f}, {found['high']:z.3f}]",
            "better" if found["low"] > 0 else "worse" if found["high"] < 0 else "no clear difference",
        ]
        for found in comparisons
    ]
    across = " or ".join(dict.fromkeys(found["across"] for found in comparisons))
    return ["", f"Channels, by the gain in log likelihood a step on held-out {across}:", *table(rows)]


def describe_fit(fit: Fit) -> str:
    """Return the estimates with their intervals, and what the logs could not tell."""
    report, posterior = fit.report, fit.posterior
    shared = {str(key): draws for key, draws in posterior.items() if "family" not in draws.dims}
    lines = _heading(report)
    lines += table(
        [
            [
                key,
                _estimate(draws, 2 if key.startswith("agent.") else 3),
                STATUS.get(report.get("identified", {}).get(key), ""),
            ]
            for key, draws in shared.items()
        ]
    )
    if own := [str(key) for key in posterior if key not in shared]:
        rows = [
            [family, *(_estimate(posterior[key].sel(family=family), 1) for key in own)]
            for family in posterior["family"].to_numpy().tolist()
        ]
        lines += ["", *table([["family", *(key.removeprefix("family.") for key in own)], *rows])]
    combinations = [_combination(weights, fit) for weights in report["combinations"]]
    lines += paragraphs("The log identifies only these combinations:", combinations)
    read = [f"{key} = {value_of(fit.scenario, key)}" for key in report.get("read", ())]
    lines += paragraphs("Measured in the log:", [", ".join(read)] if read else [])
    lines += _comparisons(report.get("comparisons", []))
    lines += describe_checks(fit)
    lines += paragraphs("Notes:", report["notes"])
    lines += paragraphs(DEFAULTS, _by_table(report["defaults"]))
    return "\n".join(lines)
