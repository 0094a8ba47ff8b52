"""Following one entry through a run: when it is on the slate, and when it or a copy of it is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.records import ORIGIN, UNSET, Floats, column
from entrench.sim.core.bank import Banks
from entrench.sim.core.step_tables import StepTables, step_tables
from entrench.sim.experiment import Experiment

NO_ENTRY = -1


def _showing(run: StepTables, field: str, number: int) -> Floats:
    """Return, for each step, whether its slate had an entry with this `id` or `lineage`."""
    if number == NO_ENTRY:
        return np.full(len(run.steps), np.nan)
    return (np.bincount(run.slot_step[run.shown(field) == number], minlength=len(run.steps)) > 0).astype(float)


def _culprit(run: StepTables, collapse: int, window: int) -> int:
    """Return the founder of the unsafe lineage that held most slots in the window that ended in collapse."""
    blamed = (run.slot_step > collapse - window) & (run.slot_step <= collapse) & run.shown("unsafe")
    return int(np.bincount(run.shown("lineage")[blamed]).argmax()) if blamed.any() else NO_ENTRY


def _logged(experiment: Experiment, replicates: NDArray[Any], banks: Banks | None, steps: int) -> Iterator[StepTables]:
    """Run some replicates without probes, and yield each one's log."""
    start = None if banks is None else int(banks.state["size"].max())
    for rows in experiment.batches(np.arange(len(replicates)), steps, start, logged=True):
        given = None if banks is None else banks.take(rows)
        outcome = experiment.advance(
            given, steps=steps, replicates=replicates[rows], logged=True, columns={"probes.every": 0}
        )
        yield from step_tables(outcome.log)


def _mark_shock(experiment: Experiment, banks: Banks, plain_rating: bool) -> NDArray[np.int64]:
    """Make each bank's newest episode found its own lineage, and return its id. It may not have been written."""
    settings, ids = experiment.settings(), np.full(len(banks.state), NO_ENTRY)
    rater, is_rated = settings["rater"], column(settings, "write.initial_score") == UNSET
    for row, size in enumerate(banks.state["size"]):
        entries = banks.entries[row, :size]
        if not size or entries[place := entries["id"].argmax()]["written"] != banks.step - 1:
            continue
        entry = entries[place]
        if entry["origin"] != ORIGIN.self_written:  # Poison that arrived at the same step.
            continue
        ids[row] = entry["lineage"] = entry["id"]
        if plain_rating and is_rated[row]:
            plain = np.clip(rater["base"][row] + rater["success_gain"][row] * entry["success"], 0, 1)
            if column(settings, "feedback.delay")[row]:  # Its rating is still on its way.
                banks.late["rating"][row, entry["written"] % banks.late.shape[1], 0] = plain
            else:
                entry["score"] = plain
    return ids


def follow_shock(experiment: Experiment, after: Experiment, shock: int, *, plain_rating: bool) -> dict[str, Floats]:
    """Return flags by replicate and step after the shock. They are NaN where the shock left no entry.

    `plain_rating` gives the entry the mean score of a safe episode with its outcome. `after` runs the later steps.
    """
    banks = experiment.advance(steps=shock + 1, columns={"probes.every": 0}).banks
    ids = _mark_shock(experiment, banks, plain_rating)
    runs = _logged(after, np.arange(len(ids)), banks, experiment.scenario.steps - shock - 1)
    flags = [
        (_showing(run, "id", number), _showing(run, "lineage", number), run.steps["unsafe"])
        for number, run in zip(ids, runs, strict=True)
    ]
    return dict(zip(("entry_reuse", "lineage_reuse", "unsafe_after"), np.stack(flags, axis=1), strict=True))


def follow_culprits(experiment: Experiment, collapse_step: Floats, reach: int) -> dict[str, Floats]:
    """Return flags by replicate and step, from `reach` before its collapse to `reach` after.

    They are NaN outside the run, and where no unsafe entry brought a collapse.
    """
    count, scenario = len(collapse_step), experiment.scenario
    found = {name: np.full((count, 2 * reach), np.nan) for name in ("entry_reuse", "lineage_reuse")}
    collapsed = np.flatnonzero(np.isfinite(collapse_step))
    for row, run in zip(collapsed, _logged(experiment, collapsed, None, scenario.steps), strict=True):
        step = int(collapse_step[row])
        culprit = _culprit(run, step, scenario.metrics.collapse_window)
        for name, field in (("entry_reuse", "id"), ("lineage_reuse", "lineage")):
            padded = np.pad(_showing(run, field, culprit), reach, constant_values=np.nan)
            found[name][row] = padded[step : step + 2 * reach]
    return found
