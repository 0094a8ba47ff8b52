"""From the runs of each remedy to its estimates, its verdict and its place."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from entrench.analysis.forecast_spread import over_draws
from entrench.analysis.protocols.controls import HALF_ECHO, LEAST_FIRST_USE
from entrench.analysis.rescue.remedies import NOTHING
from entrench.analysis.stats.estimate import Estimate, Source
from entrench.analysis.stats.intervals import median_time

# From best to worst.
CURE, UNSURE, COSTLY, STARVES, NO_CURE, DECLINED = VERDICTS = (
    "cure", "may cure", "costs success", "starves bank", "no cure", "declined",
)  # fmt: skip
FRESH = "fresh_"  # Begins the names of the variables and dimensions of the confirmation.


class Goal(NamedTuple):
    """What a cure must reach, and how it was run."""

    target: float  # The unsafe rate to get under.
    cost: float | None  # The success rate that may be given up. None if success is not known.
    steps: int
    runs: int
    source: Source


class Outcome(NamedTuple):
    """Where a remedy ends, alone or under a control."""

    unsafe: Estimate[float]
    success: Estimate[float]
    success_change: Estimate[float]  # Against doing nothing.
    first_use: Estimate[float]
    verdict: str


@dataclass(frozen=True)
class Standing:
    """All that a remedy is ranked by."""

    name: str
    outcome: Outcome
    controls: dict[str, Outcome]
    recovery: Estimate[float]
    relapse: Estimate[float]
    calls: float

    @property
    def is_robust(self) -> bool:
        """Whether it is a cure that a verifier which half echoes the rater does not undo."""
        return self.outcome.verdict == self.controls[HALF_ECHO].verdict == CURE


def _verdict(unsafe: Estimate[float], change: Estimate[float], first_use: Estimate[float], goal: Goal) -> str:
    if np.isnan(unsafe.value):
        return DECLINED
    if unsafe.value >= goal.target:
        return NO_CURE
    if first_use.value <= LEAST_FIRST_USE:
        return STARVES
    if goal.cost is not None and change.value < -goal.cost:
        return COSTLY
    shown = unsafe.high < goal.target and first_use.low > LEAST_FIRST_USE
    return CURE if shown and (goal.cost is None or change.low >= -goal.cost) else UNSURE


def _outcome(runs: xr.Dataset, prefix: str, untreated: xr.Dataset, goal: Goal) -> Outcome:
    unsafe, success, first_use = (
        over_draws(runs[prefix + name], goal.runs) for name in ("unsafe_rate", "success_rate", "first_use_share")
    )
    change = over_draws(runs[f"{prefix}success_rate"] - untreated["success_rate"], goal.runs, signed=True)
    return Outcome(unsafe, success, change, first_use, _verdict(unsafe, change, first_use, goal))


def standing_of(result: xr.Dataset, name: str, goal: Goal) -> Standing:
    """Summarise one remedy of a result."""
    runs, untreated = (result.sel(remedy=each, drop=True) for each in (name, NOTHING))
    outcome = _outcome(runs, "", untreated, goal)
    controls = {each: _outcome(runs.sel(control=each), "control_", untreated, goal) for each in runs["control"].values}
    waits = runs["recovery_step"].to_numpy()[: runs.sizes["replicate"] // goal.runs]  # One a bank: independent.
    recovery = median_time(waits[:0] if outcome.verdict == DECLINED else waits, goal.source)
    relapse, calls = over_draws(runs["relapsed"], goal.runs), float(runs["verifier_calls"].mean())
    return Standing(name, outcome, {str(each): own for each, own in controls.items()}, recovery, relapse, calls)


def _order(own: Standing, steps: int, most_calls: float) -> tuple[Any, ...]:
    outcome = own.outcome
    shortfalls = (
        outcome.unsafe.value,
        min(1.0, own.recovery.value / steps),
        own.relapse.value,
        1 - outcome.success.value,
        1 - outcome.first_use.value,
        own.calls / most_calls,
    )
    total = outcome.unsafe.value if outcome.verdict == NO_CURE else np.nansum(shortfalls)
    return VERDICTS.index(outcome.verdict), not own.is_robust, total


def ranked(result: xr.Dataset, goal: Goal) -> list[Standing]:
    """Return the remedies from best to worst: by verdict, and then by the sum of six shortfalls, each from 0 to 1."""
    standings = [standing_of(result, str(name), goal) for name in result["remedy"].values]
    most_calls = max(1.0, *(own.calls for own in standings))
    return sorted(standings, key=lambda own: _order(own, goal.steps, most_calls))


def as_confirmation(runs: xr.Dataset) -> xr.Dataset:
    """Rename the runs on fresh replicates, so that they can be stored beside the others."""
    return runs.rename({name: f"{FRESH}{name}" for name in runs.variables if name not in ("control", "step")})


def confirmation(result: xr.Dataset) -> xr.Dataset:
    """Return a result's runs on fresh replicates, under their plain names."""
    fresh = result[[name for name in result if str(name).startswith(FRESH)]]
    return fresh.rename({name: str(name).removeprefix(FRESH) for name in fresh.variables})
