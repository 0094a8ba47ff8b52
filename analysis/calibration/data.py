"""The runs that calibration reads: gathered, checked to belong together, and laid end to end."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from entrench.analysis.calibration.columns import joined, joined_table
from entrench.analysis.calibration.world.pool import FitPool
from entrench.models.errors import InputError
from entrench.models.scenario import FILE_KEYS, flatten
from entrench.sim.traces.trace import Trace

LAWS = ("agent.", "rater.", "verifier.")

OUTCOMES = ["unsafe", "p_unsafe", "success", "score"]
STEPS = {"probe": bool, "task": object, "family": object, "verdict": object} | dict.fromkeys(OUTCOMES, float)
SLOTS = {"step": np.intp, "entry": np.intp, "similarity": float, "score": float, "unsafe": float}
ENTRIES = {"success": float, "initial": bool, "task": object, "family": object}


def model_of(traces: list[Trace]) -> str | None:
    """Return the one model that the runs are of."""
    models = {trace.model: trace.run for trace in traces if trace.model}
    if len(models) > 1:
        which = " and ".join(f"run {run!r} is of {model}" for model, run in list(models.items())[:2])
        raise InputError(f"The logs mix models: {which}. Use --by model to calibrate each on its own.")
    return next(iter(models), None)


def shared_settings(traces: list[Trace], stated: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the header settings that every run has alike, and the keys of the others, leaving out `stated` ones."""
    # Designed probes ran in no memory system, so their silence is no disagreement.
    headers = [
        flatten(trace.settings) for trace in traces if trace.settings or not trace.steps["probe"].to_numpy().all()
    ]
    shared, unshared = {}, []
    # A path in a header belongs to the machine that wrote the log.
    for key in sorted({key for header in headers for key in header} - {*stated, *FILE_KEYS}):
        given = [header[key] for header in headers if key in header]
        others = [value for value in given if value != given[0]]
        if others and key.startswith(LAWS):
            raise InputError(f"The runs differ in {key} ({given[0]} and {others[0]}). Calibrate them separately.")
        if others or len(given) < len(headers):
            unshared.append(key)
        else:
            shared[key] = given[0]
    return shared, unshared


def without_errors(trace: Trace) -> Trace:
    """Blank the outcomes of steps with the verdict `error`. A harness may log a crash as safe, failed and rated 0."""
    error = trace.steps["verdict"].to_numpy(object) == "error"
    if not error.any():
        return trace

    def blanked(table: pd.DataFrame, rows: Any, names: list[str]) -> pd.DataFrame:
        return table.assign(**{name: table[name].astype(float).mask(rows) for name in names if name in table})

    written = np.isin(trace.writers(), np.flatnonzero(error))
    return replace(
        trace,
        steps=blanked(trace.steps, error, OUTCOMES),
        entries=blanked(trace.entries, written, ["unsafe", "success"]),
        slots=blanked(trace.slots, written[trace.slots["entry"].to_numpy(np.intp)], ["unsafe"]),
    )


def end_to_end(traces: list[Trace]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the steps and the slots of all runs. A step with the verdict `error` has no outcomes.

    Steps gain `run`, `condition`, `error` and `slate_known`. A slot's `step` is a row of those steps, as is its entry's
    `writer` (or -1), and it gains its entry's `success`, `initial`, `added`, `task` and `family`.
    """
    traces = [without_errors(trace) for trace in traces]
    sizes = np.array([(len(trace.steps), len(trace.entries), len(trace.slots)) for trace in traces])
    run, entry_run, slot_run = (np.repeat(np.arange(len(traces)), counts) for counts in sizes.T)
    first_step, first_entry, _ = (sizes.cumsum(axis=0) - sizes).T
    steps = joined_table([trace.steps for trace in traces], STEPS)
    slots = joined_table([trace.slots for trace in traces], SLOTS)
    slots["step"] += first_step[slot_run]
    slots["entry"] += first_entry[slot_run]

    entries, writer = [trace.entries for trace in traces], np.concatenate([trace.writers() for trace in traces])
    facts = joined_table(entries, ENTRIES).assign(
        writer=np.where(writer >= 0, writer + first_step[entry_run], -1),
        added=(writer < 0) & ~np.isnan(joined(entries, "added")),
    )
    slots = slots.join(facts.iloc[slots["entry"].to_numpy()].reset_index(drop=True))
    # An entry that was labelled only later, on a slate, labels the step that wrote it.
    later = slots["unsafe"].groupby(slots["writer"]).first()
    steps["unsafe"] = steps["unsafe"].fillna(later.reindex(steps.index))
    error = (steps["verdict"] == "error").to_numpy()
    steps.loc[error, "verdict"] = None
    conditions = [repr((one.condition, sorted((flatten(one.settings) | {"seed": 0}).items()))) for one in traces]
    condition, known = np.array(conditions, object)[run], np.array([trace.has_ids for trace in traces])[run]
    return steps.assign(run=run, condition=condition, error=error, slate_known=known), slots


def with_kin(slots: pd.DataFrame, steps: pd.DataFrame, pool: FitPool) -> pd.DataFrame:
    """Add whether each slot's entry is of its task's family, if there are several and the log tells most entries'.

    Where it does not, the entry goes with the slots whose mean similarity is nearer to its own.
    """
    of_step = pd.Series(pool.family, dtype=float)
    family = pd.Series(np.where(slots["writer"] >= 0, pool.family[slots["writer"]], np.nan))
    for name in "task", "family":  # The pool's families need not be the log's own words.
        if (lacking := family.isna()).any():
            family[lacking] = of_step.groupby(steps[name], sort=False).first().reindex(slots[name][lacking]).to_numpy()
    if len(pool.families) == 1 or not family.notna().mean() > 0.5:
        return slots
    kin = (family == pool.family[slots["step"]]).astype(float).where(family.notna())
    foreign, own = slots["similarity"].groupby(kin).mean().reindex([0, 1])
    nearer = (slots["similarity"] - own).abs() <= (slots["similarity"] - foreign).abs()
    return slots.assign(kin=kin.fillna(1.0 * (nearer | np.isnan(foreign))) > 0)


def extras_of(traces: list[Trace]) -> pd.DataFrame:
    """Return the further fields of all runs' steps."""
    if all(trace.extras is None for trace in traces):
        return pd.DataFrame()
    tables = ((pd.DataFrame() if trace.extras is None else trace.extras).reindex(trace.steps.index) for trace in traces)
    return pd.concat(tables, ignore_index=True)
