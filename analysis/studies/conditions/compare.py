"""Measured beside forecast: each logged condition, and the fit run under that condition's own settings and horizon."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.stats.estimate import Covers, Estimate
from entrench.analysis.stats.intervals import TAIL
from entrench.analysis.studies.base import Row, Subject, difference_row, mean_row, row_of
from entrench.analysis.studies.conditions.runs import FACTS, WINDOWS, Run, by_condition, forecast
from entrench.models.errors import InputError
from entrench.models.scenario import place_of
from entrench.sim.fit import Fit

TABLE = "conditions"
POLICY = "retrieval.policy"
HOW_TO_READ = (
    "A measured interval is for the mean of many such runs. A forecast's holds 95% of the logs of this size that the "
    "fit would give. Only a held-out condition tests the fit."
)


@dataclass(frozen=True)
class Condition:
    name: str
    runs: list[Run]
    measured: list[dict[tuple[str, str], Any]]  # By run, and then by fact and window.
    forecast: list[dict[tuple[str, str], Any]]

    def second_halves(self) -> dict[str, Any]:
        return {
            f"{fact}_rate": np.array([run.get((fact, "second half"), np.nan) for run in self.measured])
            for fact in FACTS
        }

    def is_control_of(self, other: "Condition") -> bool:
        """Whether these runs are under `scored`, and the other's differ only in policy, on the very same tasks."""
        return len(self.runs) == len(other.runs) and all(
            other_run.keys | {POLICY: "scored"} == run.keys != other_run.keys
            and run.tasks == other_run.tasks
            and len(run.tasks) == run.keys["steps"]
            for run, other_run in zip(self.runs, other.runs, strict=True)
        )


def _role(fit: Fit, name: str, runs: list[Run]) -> str:
    """A fit remembers its runs' names, outcomes and header values, and the conditions that it checked."""
    if (evidence := fit.report.evidence) is None:
        return "maybe fitted"
    names, logged = [run["run"] for run in evidence["runs"]], evidence["logged"]
    digests = {run.get("outcomes") for run in evidence["runs"]}
    if len(names) == fit.report.runs and not any(run.name in names or run.digest in digests for run in runs):
        return "held out"
    if all(any(key in logged and value not in logged[key] for key, value in run.keys.items()) for run in runs):
        return "held out"
    return "fitted" if any(check["condition"] == name for check in fit.report.checks) else "maybe fitted"


def _side_by_side(measured: Row, forecasts: list[Any]) -> Iterator[Row]:
    measured = measured | {"covers": str(Covers.LOG) if measured["covers"] else ""}
    if not forecasts:
        yield measured | {"source": "measured", "within": ""}
        return
    logs = np.mean(forecasts, axis=0)
    low, high = np.quantile(logs, [TAIL, 1 - TAIL])
    measured = measured | {"within": "yes" if low - 1e-9 <= measured["value"] <= high + 1e-9 else "no"}
    yield measured | {"source": "measured"}
    yield measured | row_of(measured["metric"], Estimate(logs.mean(), low, high, Covers.ONE_LOG), source="calibrated")


def _changes(rates: list[dict[Any, Any]], controls: list[dict[Any, Any]], key: tuple[str, str]) -> list[Any]:
    pairs = zip(rates, controls, strict=False)  # One side is empty if it could not be forecast.
    return [own[key] - control[key] for own, control in pairs if key in own and key in control]


def _rows(condition: Condition, control: Condition | None) -> Iterator[Row]:
    for key in ((fact, window) for fact in FACTS for window in WINDOWS):
        fact, window = key
        if rates := [run[key] for run in condition.measured if key in run]:
            row = mean_row(f"{fact}_rate", rates, window=window, against="")
            yield from _side_by_side(row, [run[key] for run in condition.forecast if key in run])
        if control and (changes := _changes(condition.measured, control.measured, key)):
            row = difference_row(f"{fact}_change", changes, 0, window=window, against=control.name)
            yield from _side_by_side(row, _changes(condition.forecast, control.forecast, key))


def compare(subject: Subject, only_frozen: bool = False) -> tuple[pd.DataFrame, list[str]]:
    """Return a measured and a calibrated row for each rate of each condition, and some notes."""
    experiment, conditions, notes = subject.experiment, [], []
    for name, runs in by_condition(subject.traces, only_frozen).items():
        try:
            forecasts = forecast(experiment, runs, FACTS if experiment.setup.knows_success else FACTS[:1])
        except InputError as error:
            forecasts = []
            notes.append(f"The condition {name!r} has no forecast: {str(error).replace(place_of({}), 'its header')}")
        if not all(run.keys.keys() & {POLICY, "retrieval.formula"} for run in runs):
            notes.append(f"The header of {name!r} names no policy, so its forecast is under the fit's.")
        conditions.append(Condition(name, runs, [run.rates(run.flags) for run in runs], forecasts))
    rows = []
    for each in conditions:
        assert experiment.setup.fit is not None
        steps = max(run.keys["steps"] for run in each.runs)
        labels = {
            "condition": each.name,
            "role": _role(experiment.setup.fit, each.name, each.runs),
            "runs": len(each.runs),
        }
        control = next((other for other in conditions if other.is_control_of(each)), None)
        rows += [labels | {"steps": steps} | row for row in _rows(each, control)]
    if subject.traces and not rows:
        kind = "runs with write.rule = never" if only_frozen else "steps that are not probes"
        notes.append(f"The logs have no labelled {kind}, so nothing measured is shown.")
    return pd.DataFrame(rows), notes


def paired_on_frozen(subject: Subject) -> Iterator[tuple[str, int, dict[str, dict[str, Any]]]]:
    """Yield each frozen condition under `scored`, its number of runs, and the rates of each policy paired with it.

    Rates are of the second half, since logs are short and a policy needs time to gather verdicts.
    """
    groups = by_condition(subject.traces, only_frozen=True)
    frozen = [Condition(name, runs, [run.rates(run.flags) for run in runs], []) for name, runs in groups.items()]
    for control in frozen:
        if paired := [other for other in frozen if control.is_control_of(other)]:
            rates = {each.runs[0].keys.get(POLICY, ""): each.second_halves() for each in (control, *paired)}
            yield control.name, len(control.runs), rates
