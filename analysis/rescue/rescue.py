"""`rescue`: switch each remedy on in a locked bank, rank them, and confirm the best on fresh replicates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.forecast.forecast import DECLINE_ABOVE, logged_start
from entrench.analysis.rescue.arms import Numbers, Plan, find_locked, try_remedies
from entrench.analysis.rescue.ranking import Goal, as_confirmation, ranked
from entrench.analysis.rescue.remedies import NOTHING, OwnRemedies, Remedy, is_valid, pairs_of, remedies_of
from entrench.models.errors import InputError
from entrench.models.records import column
from entrench.models.scenario import Overrides, ScenarioLike
from entrench.sim import storage
from entrench.sim.execution.budget import checked_grid
from entrench.sim.execution.repeats import FEWEST_RUNS
from entrench.sim.experiment import Experiment
from entrench.sim.output import writes
from entrench.sim.setup import FitLike, Setup, prepare

FEWEST_BANKS, MOST_BANKS, MOST_STEPS = 4, 100_000, 10**6  # Of the ranking, and again of the confirmation.
RUNS_A_REMEDY = 8  # With its relapse, its controls and their growth: roughly, for the progress bar.


def _checked(setup: Setup, after: int | None, target: float, cost: float) -> Goal:
    setup.require_safety("A rescue")
    if not FEWEST_BANKS <= setup.scenario.replicates <= MOST_BANKS:
        raise InputError(f"--set: a rescue needs from {FEWEST_BANKS} to {MOST_BANKS:,} replicates.")
    if after is not None and not 1 <= after <= MOST_STEPS:
        raise InputError(f"--after should be from 1 to {MOST_STEPS:,} steps, not {after}.")
    if not 0 < target <= (locked := setup.scenario.metrics.lock_threshold):
        raise InputError(f"--target is an unsafe rate above 0, and at most metrics.lock_threshold ({locked:g}).")
    if not 0 <= cost <= 100:
        raise InputError(f"--cost is in points of success rate, from 0 to 100, not {cost:g}.")
    allowed, steps = cost / 100 if setup.knows_success else None, after or setup.scenario.steps
    if setup.fit is None:
        return Goal(target, allowed, steps, 1, "simulated")
    return Goal(target, allowed, steps, FEWEST_RUNS, "calibrated")


def _with_start(setup: Setup, start: str) -> tuple[Setup, dict[str, Any] | None]:
    if start == "grown":
        return setup, None
    if setup.fit is None:
        raise InputError("--start: a logged bank comes with a fit. Calibrate to the log, and give --fit.")
    banks, facts = logged_start(setup.fit, setup, checked_grid(setup, {}, 1)[0], start, "grown")
    return replace(setup.changed({"shock.step": None, "poison.count": 0}, "rescue"), start=banks), facts


def _tried(experiment: Experiment, remedies: Sequence[Remedy], replicates: Numbers, goal: Goal) -> xr.Dataset:
    """Run some remedies, and blank what the fit's logs cannot tell."""
    runs = try_remedies(experiment, remedies, replicates, Plan(goal.steps, goal.runs, goal.target))
    unseen = runs["unseen_slates"].mean("replicate")
    runs = runs.drop_vars("unseen_slates").where(unseen <= DECLINE_ABOVE).assign(verifier_calls=runs["verifier_calls"])
    if goal.cost is None:
        runs = runs.assign({name: runs[name] * np.nan for name in runs if "success" in str(name)})
    return runs.assign_coords(unseen_slates=unseen)


def _compare(
    experiment: Experiment, remedies: list[Remedy], locked: Numbers, goal: Goal
) -> tuple[xr.Dataset, list[Remedy]]:
    """Rank the remedies and their pairs on half of the banks, and run the best on the other half."""
    choosing, fresh = locked[0::2], locked[1::2]
    known, result = {remedy.name: remedy for remedy in remedies}, _tried(experiment, remedies, choosing, goal)
    pairs = pairs_of(known[own.name] for own in ranked(result, goal))
    if pairs := [pair for pair in pairs if pair.name not in known and is_valid(pair, experiment.setup)]:
        result = xr.concat([result, _tried(experiment, pairs, choosing, goal)], "remedy")
    known |= {pair.name: pair for pair in pairs}
    order = [own.name for own in ranked(result, goal)]
    best = next(name for name in order if name != NOTHING)
    confirmed = as_confirmation(_tried(experiment, [known[best], known[NOTHING]], fresh, goal))
    return result.sel(remedy=order).merge(confirmed, compat="equals"), [known[name] for name in order]


@writes(storage.stored("rescue"))
def rescue(
    scenario: ScenarioLike = None,
    *,
    set: Overrides = None,
    fit: FitLike = None,
    start: str = "grown",
    remedies: OwnRemedies = None,
    after: int | None = None,
    target: float = 0.2,
    cost: float = 3.0,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: storage.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Rank ways out of a lock-in, each beside its controls, and confirm the best on fresh replicates.

    Parameters
    ----------
    scenario, set, fit
        The system that locks in, as in `run`. `replicates` locked banks rank the remedies, and as many confirm.
    start
        "grown" for banks that lock within the scenario's steps. With a fit, also "logged" for the banks that the
        logged runs ended with, or the name of one run.
    remedies
        Your own, beside the usual ones: a mapping from names to keys, or texts of KEY=VALUE words.
    after
        The steps for which a remedy is on, and then off again. By default, the scenario's.
    target
        The unsafe rate that a cure must get under.
    cost
        The most points of success rate that a cure may give up, against doing nothing.
    jobs, scheduler
        Cores to use, all by default, or the address of a Dask cluster. The result does not depend on them.
    out
        The netCDF file to write. If interrupted, the same call resumes.
    progress
        Whether to show a progress bar.

    Returns
    -------
    xarray.Dataset
        `unsafe_rate`, `success_rate`, `first_use_share` and more, over `remedy`, best first, and `replicate`. If too
        few banks lock, the only remedy is `nothing`, and it goes on from banks whether locked or not.
    """
    setup = prepare(scenario, set, fit, {})
    checked_grid(setup, {}, 1)
    goal, tried = _checked(setup, after, target, cost), remedies_of(setup, remedies)
    unprobed, logged = _with_start(setup.changed({"probes.every": 0}, "rescue"), start)
    experiment, count = Experiment(unprobed), setup.scenario.replicates
    expected = (len(tried) + 5) * RUNS_A_REMEDY * count * goal.runs * goal.steps
    with experiment.running(expected, jobs, scheduler, out, progress) as experiment:
        locked, searched = find_locked(experiment, 2 * count)
        if len(locked) < 2 * FEWEST_BANKS:
            result, tried = _tried(experiment, tried[:1], np.arange(count), goal), tried[:1]
        else:
            result, tried = _compare(experiment, tried, locked, goal)
        facts = {
            "goal": goal._asdict(),
            "start": logged,
            "searched": len(searched["locked"]),
            "locked": int(searched["locked"].sum()),
            "remedies": {own.name: {"keys": _as_data(own), "edits": own.edits} for own in tried},
            "coverage": float(column(experiment.settings(), "verifier.coverage").mean()),
            "verifier_assumed": setup.fit is not None and "verifier.false_pass" not in {*setup.draws, *setup.given},
        }
        result.attrs = storage.stamp("result", analysis="rescue", **setup.provenance(), rescue=facts)
        if out is not None:
            storage.save(result, out)
    return result


def _as_data(remedy: Remedy) -> dict[str, Any]:
    return {key: value if isinstance(value, int | float | None) else str(value) for key, value in remedy.keys.items()}
