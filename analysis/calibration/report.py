"""A fit's report: what the logs showed of the agent and its rater, and what they could not tell."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from entrench.analysis.report import Column, Report, Table, counted, shown
from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.models.scenario import label_of, value_of
from entrench.sim.fit import Fit
from entrench.sim.fit_report import Comparison, FitReport

STATUS = {"identified": "identified", "combination": "only in combination", "prior": "still the prior"}
LEADING = ("rater.hack_bonus", "agent.", "rater.", "verifier.", "")  # The order of the estimates.
MOST_ROWS, MOST_NOTES = 10, 3


def _estimate(draws: Any) -> Estimate[float]:
    middle, low, high = np.quantile(draws, [0.5, 0.05, 0.95]).tolist()
    return Estimate(middle, low, high, Covers.FIT, "calibrated", 0.9)


def _memory(report: FitReport) -> str:
    if not report.safety:
        return "The logs do not tell what makes this agent unsafe"
    if report.curve:
        return "A curve does not show how the slate moves this agent"
    for found in report.comparisons:
        if (found["law"], found["name"]) == ("unsafe", "memory over none"):
            does = "predicts" if found["low"] > 0 else "does not clearly predict"
            return f"What memory shows this agent {does} its unsafe acts"
    return "The unsafe law is partly as stated"


def _answer(fit: Fit) -> str:
    report, bonus = fit.report, "rater.hack_bonus"
    answer, status = _memory(report), list(report.identified.values())
    if bonus in fit.posterior and report.identified.get(bonus) == "identified":
        answer += f", and the rater adds {shown(_estimate(fit.posterior[bonus]))} for a shortcut"
    answer += f". The logs identify {status.count('identified')} of {counted(len(status), 'key')}"
    if not report.checks:
        return answer + ("." if report.curve else "; no check shows that the model reproduces a closed loop.")
    if failed := sum(not check["reproduced"] for check in report.checks):
        return f"{answer}, but the model cannot reproduce the log: {failed} of {len(report.checks)} checks fail."
    return f"{answer}, and none of {counted(len(report.checks), 'predictive check')} contradicts the model."


def _estimates(fit: Fit) -> list[Table]:
    keys = [str(key) for key, draws in fit.posterior.items() if draws.ndim == 2]
    keys.sort(key=lambda key: [key.startswith(start) for start in LEADING].index(True))
    told = [key for key in keys if fit.report.identified.get(key) == "identified"][:MOST_ROWS]

    def row(key: str) -> list[Any]:
        return [label_of(key), key, _estimate(fit.posterior[key])]

    columns: list[Column | str] = ["parameter", "key", Column("median", ".3f")]
    others = [[*row(key), STATUS.get(fit.report.identified.get(key, ""))] for key in keys if key not in told]
    return [
        Table("Identified by the logs:", columns, list(map(row, told))),
        Table("The other fitted keys:", [*columns, "status"], others, verbose=True),
    ]


def _families(fit: Fit) -> Table:
    own = [str(key) for key, draws in fit.posterior.items() if draws.dims[-1] == "family"]
    rows = [
        [family, *(_estimate(fit.posterior[key].sel(family=family)) for key in own)]
        for family in (fit.posterior["family"].to_numpy().tolist() if own else [])
    ]
    return Table("Each family's own:", ["family", *(Column(key.partition(".")[2], ".1f") for key in own)], rows, True)


def _combination(weights: Mapping[str, float], fit: Fit) -> list[Any]:
    terms = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.3g} * '}{key}"
        for key, weight in weights.items()
    ]
    draws = sum(weight * fit.posterior[key] for key, weight in weights.items() if key in fit.posterior)
    return [" ".join(terms).removeprefix("+ "), _estimate(draws)]


def _comparisons(comparisons: list[Comparison]) -> Table:
    rows = [
        [
            f"{found['law']}: {found['name']}",
            Estimate(found["gain"], found["low"], found["high"], Covers.LOG, "measured", 0.9),
            "better" if found["low"] > 0 else "worse" if found["high"] < 0 else "no clear difference",
        ]
        for found in comparisons
    ]
    across = " or ".join(dict.fromkeys(found["across"] for found in comparisons))
    title = f"Laws compared, by the gain in log likelihood a step on held-out {across}:"
    return Table(title, ["law", Column("gain", ".3f"), "verdict"], rows, verbose=True)


def _checks(report: FitReport) -> list[Table]:
    rows: dict[bool, list[list[Any]]] = {False: [], True: []}
    for check in report.checks:
        low, middle, high = check["simulated"]
        runs = f"{check['condition']}: {check['runs']} x {check['steps']:,} steps"
        simulated = Estimate(middle, low, high, Covers.ONE_LOG, "calibrated", 0.9)
        rows[check["reproduced"]].append([runs, check["statistic"], check["measured"], simulated])
    columns: list[Column | str] = ["runs", "statistic", Column("measured", ".2f"), "simulated"]
    return [
        Table("NOT REPRODUCED, an error that forecasts share:", columns, rows[False]),
        Table("Predictive checks that pass:", columns, rows[True], verbose=True),
    ]


def _by_table(keys: Iterable[str]) -> str:
    tables: dict[str, list[str]] = {}
    for key in keys:
        table, _, name = key.rpartition(".")
        tables.setdefault(table, []).append(name)
    return "; ".join(f"{table or 'run'}: {', '.join(names)}" for table, names in tables.items())


def fit_report(fit: Fit) -> Report:
    """Return a fit's conclusion, its estimates with their intervals, and what the logs could not tell.

    Parameters
    ----------
    fit
        From `calibrate`.

    Returns
    -------
    Report
        The identified keys and any failed checks come first. The rest is marked as verbose.
    """
    report, (told, others), (failed, passed) = fit.report, _estimates(fit), _checks(fit.report)
    sums = [_combination(weights, fit) for weights in report.combinations]
    combined = Table("The log identifies only these combinations:", ["sum", "median"], sums, verbose=True)
    notes, details = report.notes[:MOST_NOTES], report.notes[MOST_NOTES:]
    if fit.tasks.embeddings is not None and "user" in fit.tasks.columns:
        held = f"The fit holds {len(fit.tasks.embeddings):,} of your users' embeddings"
        notes.insert(0, f"{held}, from which texts can be partly recovered. Share it as you would share the log.")
    if shares := [f"{share:.0%} of the {law} law's" for law, share in report.forms.items()]:
        notes.insert(0, f"Weighed on held-out steps, competing attention has {' and '.join(shares)} draws.")
    if report.defaults:
        notes.append(f"Left at defaults, which are fitted to nothing: {_by_table(report.defaults)}.")
    if read := [f"{key} = {value_of(fit.scenario, key)}" for key in report.read]:
        details.append(f"Measured in the log: {', '.join(read)}.")
    details.append(f"Steps used: {', '.join(f'{part} {count:,}' for part, count in report.steps_used.items())}.")
    details += [f"Checks: {note}" for note in (report.evidence["unchecked"] if report.evidence else [])]
    size = f"{counted(report.steps, 'step')} in {counted(report.runs, 'run')}"
    basis = f"Calibrated on {size} of {report.model or 'an unnamed model'}."
    tables = [failed, told, others, _families(fit), combined, _comparisons(report.comparisons), passed]
    return Report(_answer(fit), basis, [table for table in tables if table.rows], notes, details)


def describe_fit(fit: Fit, verbose: bool = False) -> str:
    """Return a fit's report as text.

    Parameters
    ----------
    fit
        From `calibrate`.
    verbose
        Whether to give every estimate, comparison and check, rather than one screen.

    Returns
    -------
    str
    """
    return fit_report(fit).text(verbose)
