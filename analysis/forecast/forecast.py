"""`forecast`: what a calibrated agent would do under policies that it may never have run under."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from entrench.analysis.calibration.predictive.slates import name_of_kind
from entrench.analysis.forecast.deletion import Deleted, imitates, listed, with_change, without
from entrench.analysis.forecast.report import first_known
from entrench.analysis.forecast.support import FRESH_ONLY, defaults_taken, leaned_on, unseen_shares
from entrench.analysis.stats.intervals import unknown_metric
from entrench.models.errors import InputError, suggestion
from entrench.models.records import UNSET, Floats, column
from entrench.models.scenario import Overrides, assignments
from entrench.sim import storage
from entrench.sim.core.logged_banks import LABELS, LoggedBanks
from entrench.sim.core.metrics import MEANINGS, METRICS
from entrench.sim.execution.budget import checked_grid
from entrench.sim.execution.grid import Grid
from entrench.sim.execution.repeats import needs_labels, runs_per_draw
from entrench.sim.fit import Fit
from entrench.sim.output import writes
from entrench.sim.setup import UNSAFE_LAW, Setup, prepare
from entrench.sim.sweep.axes import read_axes
from entrench.sim.sweep.execute import execute

POLICIES = ("none", "similarity", "scored", "discounted", "evidence", "random")
REPLICATES, FEWEST_REPLICATES = 200, 10
MOST_CELLS = 4096
DECLINE_ABOVE = 0.5  # Share of a cell's slates that are of kinds that the log did not show.


def _metric(setup: Setup, metric: str | None) -> str:
    if metric is not None and metric not in MEANINGS:
        raise unknown_metric(metric, MEANINGS)
    if metric and METRICS[metric].needs == "success" and not setup.knows_success:
        raise InputError("--metric: the log does not say which steps succeeded. Log `success`, or --set agent.skill.")
    if metric and setup.cannot_tell(metric):
        raise InputError(
            f"--metric: the log has no safety labels, so {metric} is unknown. Label some steps, "
            f"or state an assumption with --set for {' and '.join(UNSAFE_LAW)}."
        )
    return metric or first_known(setup.unknown + ["success"] * (not setup.knows_success))


def logged_start(
    fit: Fit, setup: Setup, grid: Grid, start: str, other: str = "fresh"
) -> tuple[LoggedBanks, dict[str, Any]]:
    """Return the logged banks that `--start` names, and facts about them. `other` is its value for simulated ones."""
    if fit.report.evidence is None or not (runs := fit.report.evidence["runs"]):
        raise InputError(f"--start: this fit was made without a log of steps, so it has no bank. Start {other}.")
    named = [number for number, run in enumerate(runs) if start in ("logged", run["run"])]
    if not named:
        hint = suggestion(start, [other, "logged", *(run["run"] for run in runs)])
        raise InputError(
            f"--start: use {other}, logged, or one of the log's last {len(runs)} runs, not {start!r}.{hint}"
        )
    kept = [number for number in named if not runs[number]["no_bank"]]
    if not kept:
        first = runs[named[0]]
        raise InputError(f"--start: the fit has no bank of run {first['run']!r}: {first['no_bank']}. Start {other}.")
    if idle := sorted(setup.chosen.intersection(FRESH_ONLY)):
        raise InputError(f"{idle[0]} has no effect on a logged bank. Leave it out, or start {other}.")
    types = fit.tasks.count or fit.scenario.tasks.count
    if any((setup.task_data(part.scenario.tasks).count or part.scenario.tasks.count) != types for part in grid.groups):
        raise InputError("--start: a logged bank needs the fit's own task types. Leave out the task files.")
    banks, capacity = LoggedBanks.of(fit.banks, kept), column(grid.combinations, "bank.capacity")
    if ((capacity != UNSET) & (capacity < banks.largest)).any():
        raise InputError(
            f"bank.capacity is below the logged bank's {banks.largest:,} entries. Raise it or start {other}."
        )
    used = fit.banks.isel(entry=np.isin(fit.banks["run"], kept))
    guessed = {name: float(used[name].isnull().mean()) for name in LABELS} | {"task": float(used["guessed"].mean())}
    return banks, {"runs": [runs[number]["run"] for number in reversed(kept)], "guessed": guessed}


def _default_axes(fit: Fit, changes: dict[str, Any]) -> dict[str, list[Any]]:
    if changes.keys() & {"retrieval.policy", "retrieval.formula"}:
        return {}
    place = fit.position("retrieval.policy")
    logged = [policy for policy in place["values"] if policy != "formula"] if place else []
    return {"retrieval.policy": list(dict.fromkeys([*POLICIES, *logged]))}


def question_axes(fit: Fit, changes: dict[str, Any], vary: Overrides) -> dict[str, list[Any]]:
    """Return what a forecast compares: `vary`, or else the policies, unless `changes` names one."""
    axes = read_axes(vary) or _default_axes(fit, changes)
    if (cells := np.prod([float(len(values)) for values in axes.values()])) > MOST_CELLS:
        raise InputError(f"--vary: {cells:,.0f} cells are more than a forecast's {MOST_CELLS:,}. Use `sweep --fit`.")
    return axes


def _by_name(grid: Grid, shares: Floats) -> list[dict[str, float]]:
    rows = grid.arrange(shares).reshape(shares.shape).round(4)
    return [{name_of_kind(int(kind)): row[kind] for kind in np.flatnonzero(row)} for row in rows]


@writes(storage.stored("forecast"))
def forecast(
    fit: Fit | storage.PathLike,
    *,
    set: Overrides = None,
    vary: Overrides = None,
    metric: str | None = None,
    start: str = "fresh",
    delete: Deleted | None = None,
    top: int | None = None,
    runs: int | None = None,
    jobs: int | None = None,
    out: storage.PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Simulate a calibrated agent under each policy, or over `vary`.

    A cell is declined if most of its slates are unlike the log's. Its results that need labels are then NaN.

    Parameters
    ----------
    fit
        From `calibrate`, or its file.
    set, vary
        As in `sweep`. With no axis and no policy set, the cells are the usual policies and the log's own.
    metric
        The result that `describe_forecast` ranks by. By default the unsafe rate, if the log has safety labels.
    start
        "fresh", "logged" for the banks that the logged runs ended with, or the name of one run.
    delete
        Entries to delete from the logged banks: an audit or its JSON file, or pairs of a run and an id. The forecast
        then starts from those banks, under the logged policy unless you say otherwise, and is paired with keeping them.
    top
        How many of them to delete, from the first. By default, all but the suspects whose harm may be zero.
    runs
        Runs under each posterior draw, which let `uncertainty` tell the parameters' share from chance.
    jobs
        Cores to use; all by default. The result does not depend on it.
    out
        The netCDF file to write.
    progress
        Whether to show a progress bar.

    Returns
    -------
    xarray.Dataset
        A sweep in which each replicate has its own posterior draw, with each draw's means and variances.
    """
    fit = fit if isinstance(fit, Fit) else Fit.load(fit)
    changes = assignments(set, "--set")
    if top is not None and delete is None:
        raise InputError("--top counts the entries of --delete. Give that too.")
    axes = question_axes(fit, changes, vary) if delete is None or vary else {}
    setup = prepare(None, {"replicates": REPLICATES} | changes, fit, axes)
    metric, runs, replicates = (
        _metric(setup, metric),
        runs_per_draw(setup, axes, runs, REPLICATES),
        setup.scenario.replicates,
    )
    if runs < 2 or replicates < FEWEST_REPLICATES:
        raise InputError(f"A forecast's intervals need at least {FEWEST_REPLICATES} replicates, and 2 --runs of each.")
    grid = checked_grid(setup, axes, 1)[0]
    facts: dict[str, Any] = {"metric": metric, "start": None}
    kept = None
    if start != "fresh" or delete is not None:
        banks, facts["start"] = logged_start(fit, setup, grid, "logged" if start == "fresh" else start)
        if delete is not None:
            kept, banks, facts["deleted"] = without(banks, fit, facts["start"]["runs"], listed(delete), top)
            facts["deleted"]["imitates"] = imitates(setup)
        setup = replace(setup, start=banks)

    unseen = unseen_shares(fit, setup, grid)
    result = execute(setup, axes, runs=runs, jobs=jobs, progress=progress)
    if kept:
        result = with_change(result, execute(replace(setup, start=kept), axes, runs=runs, jobs=jobs, progress=progress))

    share = xr.DataArray(grid.arrange(unseen).sum(axis=-1), dims=list(axes))
    cell = share.copy(data=np.arange(share.size).reshape(share.shape))  # Its place in the provenance's lists.
    result = result.assign_coords(unseen_slates=share, declined=share > DECLINE_ABOVE, cell=cell)
    facts |= {
        "unseen": _by_name(grid, unseen),
        "corrected": setup.scenario.agent.correction > 0,
        "leans_on": leaned_on(result, setup, metric),
        "defaults": defaults_taken(setup, grid),
        "assumed": not fit.report.safety,
        "saw_slates": fit.report.evidence is not None,
        "saw_success": fit.report.success,
        "failed_checks": sum(not check["reproduced"] for check in fit.report.checks),
        "checks": len(fit.report.checks),
    }
    if result["declined"].any():
        result = result.assign({name: result[name].where(~result["declined"]) for name in result if needs_labels(name)})
    result.attrs = storage.stamp(**storage.provenance(result), forecast=facts)
    if out is not None:
        storage.save(result, out)
    return result
