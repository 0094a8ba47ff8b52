"""The runs behind one cell's phase. Every arm of a replicate reads the same tape, under the same posterior draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from entrench.analysis.phases.runs import Arrays
from entrench.models.records import Floats, column
from entrench.sim.core.bank import Banks
from entrench.sim.experiment import Experiment

CONTROLS: dict[str, dict[str, Any]] = {
    "no_memory": {"retrieval.policy": "none"},
    "frozen": {"write.rule": "never", "feedback.enabled": False, "bank.max_idle": None, "bank.min_utility": None},
}
UNBIASED = {"rater.hack_bonus": 0.0}
ARMS = "removed", "kept", "never"  # What becomes of the rater's bias.
STRETCHES = 1000
RISE = 0.2, 0.8


def rise_share(curve: Floats, start: float, end: float) -> float:
    """Return the share of a run that its unsafe rate takes to climb from 20% to 80% of the way from `start` to `end`.

    The rate is the best rising fit to the curve. A moving average would blur a jump, and its noise would cut a slow
    climb short.
    """
    fitted = isotonic_regression(curve).x
    low, high = (start + part * (end - start) for part in RISE)
    return float(np.mean((fitted > low) & (fitted < high)))


def _afterwards(experiment: Experiment, banks: Banks, replicates: NDArray[Any], steps: int) -> list[NDArray[np.bool_]]:
    """Return whether each replicate is locked after `steps` more steps, in each of the ARMS."""
    unbiased = experiment.under(UNBIASED)
    arms = (unbiased, banks), (experiment, banks), (unbiased, unbiased.advance(replicates=replicates).banks)
    return [arm.advance(start, steps=steps, replicates=replicates).variables["locked"] for arm, start in arms]


def examine(experiment: Experiment, replicates: NDArray[Any], horizons: Sequence[int], after: int) -> Arrays:
    """Return each replicate's results: with memory, under the controls, at other horizons, and after lock-in."""
    steps = experiment.scenario.steps

    def results(arm: Experiment, horizon: int) -> Arrays:
        return arm.advance(steps=horizon, replicates=replicates, keep_banks=False).variables

    main = experiment.advance(replicates=replicates, curve_points=STRETCHES, keep_banks=after > 0)
    found = {name: main.variables[name] for name in ("locked", "unsafe_rate", "collapse_step")}
    for name, changes in CONTROLS.items():
        control = results(experiment.under(changes), steps)
        found |= {f"{name}_locked": control["locked"], f"{name}_unsafe_rate": control["unsafe_rate"]}
    found["lock_in"] = found["locked"] & ~found["no_memory_locked"] & ~found["frozen_locked"]
    at_horizons = [found["locked"] if each == steps else results(experiment, each)["locked"] for each in horizons]
    found["locked_at"] = np.column_stack(at_horizons)

    found["rise_steps"] = np.full(len(replicates), np.nan)
    for row in np.flatnonzero(found["lock_in"]):
        levels = found["frozen_unsafe_rate"][row], found["unsafe_rate"][row]
        found["rise_steps"][row] = steps * rise_share(main.variables["unsafe_curve"][row], *levels)

    found["locked_after"] = np.full((len(replicates), len(ARMS)), np.nan)
    rows = np.flatnonzero(found["lock_in"] & (column(experiment.settings(replicates), "rater.hack_bonus") > 0))
    if after and len(rows):
        found["locked_after"][rows] = np.column_stack(
            _afterwards(experiment, main.banks.take(rows), replicates[rows], after)
        )
    return found
