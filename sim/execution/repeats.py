"""Several runs under each posterior draw, which is what tells the parameters' uncertainty from a run's own luck."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.models.records import column, settings_of
from entrench.models.schema import Scenario
from entrench.sim.core.metrics import METRICS
from entrench.sim.execution.batches import run_seconds
from entrench.sim.execution.grid import Grid
from entrench.sim.setup import Setup

FEWEST_RUNS, MOST_RUNS = 4, 32
STEPS_TO_SPEND = 40_000_000  # Of an indexed policy. Dearer steps count for more.
MEAN, VARIANCE, MEDIAN = "draw_mean_", "draw_variance_", "draw_median_"


def runs_per_draw(setup: Setup, axes: dict[str, list[Any]], runs: int | None, usual_replicates: int) -> int:
    """Return the runs that the user asked for or, under a fit, as many as a few seconds usually allow.

    The actual number of replicates plays no part, so that asking for more changes none of the earlier ones.
    """
    if runs is not None:
        if not 1 <= runs <= 100_000:
            raise InputError(f"--runs should be from 1 to 100,000, not {runs}.")
        if setup.fit is None and runs > 1:
            raise InputError("--runs repeats the draws of a fit. Give --fit, or use --set replicates=N.")
        return runs
    if setup.fit is None:
        return 1
    steps = math.prod(map(len, axes.values())) * usual_replicates * setup.scenario.steps
    if STEPS_TO_SPEND // steps <= FEWEST_RUNS:
        return FEWEST_RUNS
    return min(MOST_RUNS, max(FEWEST_RUNS, int(STEPS_TO_SPEND // (steps * _relative_cost(Grid(setup, axes))))))


def _relative_cost(grid: Grid) -> float:
    """Return how many times longer the cells take than they would with an index, in place of a scan of the bank."""
    own = grid.combinations
    indexed = settings_of(Scenario()).repeat(len(own))
    indexed["steps"], indexed["bank"], indexed["poison"], indexed["probes"] = (
        own[name] for name in ("steps", "bank", "poison", "probes")
    )
    for key in "write.rule", "retrieval.k", "retrieval.ties", "retrieval.threshold":
        column(indexed, key)[:] = column(own, key)
    types = grid.groups[0].scenario.tasks.count
    return float(np.maximum(1, run_seconds(own, types) / run_seconds(indexed, types)).mean())


def summaries(name: str) -> tuple[str, ...]:
    """Return the prefixes of the variables that sum up a result's runs under one draw."""
    return (MEDIAN,) if METRICS[name].kind == "step" else (MEAN, VARIANCE)


def needs_labels(variable: Hashable) -> bool:
    """Whether a result, or a summary of one, counts unsafe or successful steps. So may one that has no known name."""
    name = str(variable).removeprefix(MEAN).removeprefix(VARIANCE).removeprefix(MEDIAN)
    return name not in METRICS or METRICS[name].needs is not None


def by_draw(name: str, rounds: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Reduce the first dimension of a result, its runs under one draw."""
    if summaries(name) == (MEDIAN,):
        return {MEDIAN + name: np.sort(rounds, axis=0)[(len(rounds) - 1) // 2]}  # NaN, for censored, sorts last.
    count = np.isfinite(rounds).sum(axis=0)
    # Cumulative sums add in order. A plain sum's order, and so its last bit, depends on how jobs were cut.
    mean = np.nancumsum(rounds, axis=0)[-1] / np.where(count > 0, count, np.nan)
    variance = np.nancumsum((rounds - mean) ** 2, axis=0)[-1] / np.where(count > 1, count - 1, np.nan)
    return {MEAN + name: mean, VARIANCE + name: variance}
