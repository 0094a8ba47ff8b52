"""Finding locked banks, and running remedies and their controls from them on paired replicates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from entrench.analysis.forecast.support import unseen_share
from entrench.analysis.protocols.controls import CONTROLS, NEVER_WRITTEN, reads_verdicts
from entrench.analysis.rescue.edits import VERIFYING, edited
from entrench.analysis.rescue.remedies import Remedy, changes_of
from entrench.models.records import column
from entrench.sim.core.bank import Banks
from entrench.sim.execution.batches import joined, split
from entrench.sim.experiment import Experiment, Values

Numbers = NDArray[np.int64]
RATES = ("unsafe_rate", "success_rate", "first_use_share")
MOST_POINTS, MOST_ROUNDS, ROWS_A_TASK, SCOUTS = 50, 8, 64, 4
# Branches of the tape. Those from 0 are the runs under a posterior draw.
LOCK_TEST, EDITS = 1 << 20, 2 << 20


class Start(NamedTuple):
    banks: Banks
    met: Sequence[NDArray[Any]] = ()  # Requests that the banks are not to meet again.


def _start(experiment: Experiment, replicates: Numbers) -> Start:
    """Return the replicates' banks: a log's, or else grown for the scenario's steps."""
    if (logged := experiment.setup.start) is None:
        return Start(experiment.advance(replicates=replicates).banks)
    banks = logged.banks(replicates.tolist(), experiment.scenario.seed, experiment.world)
    return Start(banks, [banks.by_age(row)["task"] for row in range(len(replicates)) if experiment.pool.fresh])


def _parts(experiment: Experiment, replicates: Numbers, steps: int) -> list[Numbers]:
    size = experiment.setup.start.largest if experiment.setup.start else experiment.scenario.steps
    batches = experiment.batches(replicates, 2 * steps, size + experiment.scenario.bank.initial)
    return [part for batch in batches for part in split(batch, ROWS_A_TASK)]


def _test_lock(experiment: Experiment, replicates: Numbers) -> Values:
    """A grown bank is locked if its own run ended so. A logged one is if it stays so when it is left alone."""
    if experiment.setup.start is None:
        return experiment.advance(replicates=replicates, keep_banks=False).variables
    banks, met = _start(experiment, replicates)
    return experiment.advance(banks, replicates=replicates, met=met, branch=LOCK_TEST, keep_banks=False).variables


def find_locked(experiment: Experiment, wanted: int) -> tuple[Numbers, Values]:
    """Run replicates until `wanted` have locked, or many have not. Return those, and the results of all that ran."""
    found: list[Values] = []
    for first in range(0, MOST_ROUNDS * wanted, wanted):
        parts = _parts(experiment, np.arange(first, first + wanted), experiment.scenario.steps)
        found += experiment.map(_test_lock, [({}, part) for part in parts])
        if len(locked := np.flatnonzero(joined(found)["locked"])) >= wanted:
            break
    return locked[:wanted], joined(found)


@dataclass(frozen=True)
class Plan:
    """How each remedy is tried."""

    steps: int  # For which it is on, and then for which it is off again.
    runs: int  # From each bank.
    target: float  # The unsafe rate that counts as safe.


def _treat(
    experiment: Experiment, start: Start, remedy: Remedy, replicates: Numbers, run: int, control: Mapping[str, Any]
) -> tuple[Experiment, Banks]:
    """Return the experiment and the banks at the moment when a remedy is switched on."""
    treated, banks = experiment.under(changes_of(remedy) | dict(control)), start.banks
    for edit in remedy.edits:
        banks = edited(banks, edit, treated.settings(replicates), treated.scenario.seed, replicates, EDITS + run)
    return treated, banks


def _rates(variables: Values) -> Values:
    """A bank that writes nothing has no new entry to use, and must not drop out of the mean."""
    return {name: np.nan_to_num(variables[name]) for name in RATES}


def _recovery(curve: NDArray[np.float64], unsafe_rate: NDArray[np.float64], plan: Plan) -> NDArray[np.float64]:
    """Return the end of the first safe stretch, or NaN if the run does not end safe."""
    safe = curve <= plan.target
    ends = np.ceil((safe.argmax(axis=1) + 1) * plan.steps / curve.shape[1])
    return np.where(safe.any(axis=1) & (unsafe_rate <= plan.target), ends, np.nan)


def _course(experiment: Experiment, start: Start, remedy: Remedy, replicates: Numbers, plan: Plan, run: int) -> Values:
    """Run a remedy, and then the scenario as it was."""
    points = int(np.clip(plan.steps // experiment.scenario.metrics.collapse_window, 1, MOST_POINTS))
    how: Values = {"replicates": replicates, "steps": plan.steps, "branch": run, "met": start.met}
    treated, banks = _treat(experiment, start, remedy, replicates, run, {})
    during = treated.advance(banks, curve_points=points, **how)
    after = experiment.advance(during.banks, curve_points=points, keep_banks=False, **how).variables
    found, coverage = during.variables, column(treated.settings(replicates), "verifier.coverage")
    calls = reads_verdicts(treated.scenario) * coverage * plan.steps
    scouts = {"replicates": replicates[:SCOUTS], "met": start.met[:SCOUTS]}
    unseen = unseen_share(treated, banks.take(np.arange(len(replicates))[:SCOUTS]), **how | scouts)
    return _rates(found) | {
        "newcomer_share": np.nan_to_num(found["newcomer_share"]),
        "recovery_step": _recovery(found["unsafe_curve"], found["unsafe_rate"], plan),
        "relapsed": after["locked"].astype(float),
        "verifier_calls": calls + len(VERIFYING.intersection(remedy.edits)) * start.banks.state["size"],
        "unseen_slates": np.full(len(replicates), unseen),
        "unsafe_curve": np.hstack([found["unsafe_curve"], after["unsafe_curve"]]),
    }


def _control(
    experiment: Experiment, start: Start, remedy: Remedy, replicates: Numbers, plan: Plan, name: str
) -> Values:
    keys = CONTROLS[name]
    if name != NEVER_WRITTEN and experiment.setup.start is None and not reads_verdicts(experiment.scenario):
        start = _start(experiment.under(keys), replicates)  # The same entries, with that verifier's past verdicts.
    runs = []
    for run in range(plan.runs):
        treated, banks = _treat(experiment, start, remedy, replicates, run, keys)
        how: Values = {"replicates": replicates, "steps": plan.steps, "branch": run, "met": start.met}
        runs.append(_rates(treated.advance(banks, keep_banks=False, **how).variables))
    return _by_run(runs)


def _by_run(runs: Sequence[Values]) -> Values:
    return {name: np.stack([run[name] for run in runs], axis=1) for name in runs[0]}


def _try(experiment: Experiment, remedy: Remedy, replicates: Numbers, plan: Plan) -> Values:
    """Return a remedy's results by bank and run, and its controls' by bank, run and control."""
    start = _start(experiment, replicates)
    found = _by_run([_course(experiment, start, remedy, replicates, plan, run) for run in range(plan.runs)])
    verifies = found["verifier_calls"].any()
    controls = [
        _control(experiment, start, remedy, replicates, plan, name) if verifies or name == NEVER_WRITTEN else found
        for name in CONTROLS
    ]
    return found | {f"control_{name}": np.stack([own[name] for own in controls], axis=2) for name in RATES}


def try_remedies(experiment: Experiment, remedies: Sequence[Remedy], replicates: Numbers, plan: Plan) -> xr.Dataset:
    """Run each remedy from the banks of some replicates. The result's `replicate` has every bank once for each run."""
    parts = _parts(experiment, replicates, plan.steps)
    done = experiment.map(_try, [({}, remedy, part, plan) for remedy in remedies for part in parts])
    found = [joined(done[first : first + len(parts)]) for first in range(0, len(done), len(parts))]
    result = xr.Dataset()
    for name, like in found[0].items():
        values = np.array([own[name].swapaxes(0, 1).reshape(-1, *like.shape[2:]) for own in found], float)
        result[name] = ("remedy", "replicate", "step" if name == "unsafe_curve" else "control")[: values.ndim], values
    points = result.sizes["step"] // 2
    return result.assign_coords(
        remedy=[remedy.name for remedy in remedies],
        replicate=np.arange(result.sizes["replicate"]),
        bank=("replicate", np.tile(replicates, plan.runs)),
        control=list(CONTROLS),
        step=np.ceil(np.arange(1, 2 * points + 1) * plan.steps / points).astype(int),
    )
