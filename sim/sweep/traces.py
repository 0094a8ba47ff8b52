"""Simulated replicates as traces, the form that real logs take."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from entrench.models.pool import Pool
from entrench.models.records import ORIGIN, UNSET, VERDICT
from entrench.models.scenario import operator_keys
from entrench.sim.core.engine import Batch, advance
from entrench.sim.core.requests import embeddings_of, keys_of
from entrench.sim.core.step_tables import step_tables
from entrench.sim.execution.grid import Grid
from entrench.sim.execution.jobs import plan
from entrench.sim.output import Kind
from entrench.sim.setup import Setup
from entrench.sim.trace_writer import first_record
from entrench.sim.traces.trace import Trace

# A trace has one word for every step that taught nothing.
VERDICTS = np.array(["unresolved", "fail", "pass", *["error"] * (len(VERDICT) - 3)], object)


def trace_of(batch: Batch, pool: Pool, run: str, **header: Any) -> Trace:
    """Run a batch of one replicate from its initial bank, logging every step."""
    outcome = advance(batch, logged=True)
    (tables,) = step_tables(outcome.log)
    log, facts = tables.steps, ("task", "unsafe", "success", "score")
    arrived = tables.entries[: outcome.banks.state["next_id"][0]]
    entries = pd.DataFrame({name: arrived[name] for name in (*facts, "confidence")})
    entries["id"], entries["initial"] = "m" + entries.index.astype(str), ~entries.index.isin(log["written"])
    entries["origin"] = np.array(ORIGIN._fields, object)[arrived["origin"]]
    entries["added"] = np.where(entries["initial"] & (arrived["written"] >= 0), arrived["written"], np.nan)
    removed = tables.removed_at[: len(entries)]
    entries["removed"] = np.where(removed >= 0, removed, np.nan)
    steps = pd.DataFrame({name: log[name] for name in (*facts, "step", "probe", "written")})
    steps["p_unsafe"], steps["verdict"] = expit(log["logit"]), VERDICTS[log["verdict"]]
    steps.loc[steps["probe"], ["score", "verdict"]] = np.nan, None
    for table in entries, steps:
        table["family"] = pool.family[table["task"]]
    if log["lag"].any():
        steps["time"] = (log["step"] + log["lag"]) * 3600 / batch.settings["retrieval"]["steps_per_hour"].item()
    if pool.fresh:
        for name, rows in ("step_embeddings", log), ("entry_embeddings", arrived):
            header[name] = embeddings_of(pool, keys_of(rows["task"], rows["request"]))
        if pool.centres is not None:  # A type is only the kind of a generated request, and would pass for a repeat.
            entries["task"] = steps["task"] = None
    slots = pd.DataFrame(tables.slots).assign(step=tables.slot_step, unsafe=tables.shown("unsafe"))
    entries["replaced_by"] = np.nan
    entries.loc[arrived["replaced"][arrived["replaced"] > 0] - 1, "replaced_by"] = np.flatnonzero(arrived["replaced"])
    if delay := batch.settings["feedback"]["delay"].item():
        steps["score_after"] = (steps["step"] + delay).where(steps["score"].notna())
        if batch.settings["write"]["initial_score"].item() == UNSET:  # An entry's score is its step's, once that comes.
            rated = steps[steps["score"].notna() & (steps["written"] >= 0)]
            entries.loc[rated["written"], "score"] = rated["score"].to_numpy()
    return Trace(run, entries, steps, slots, **header)


def simulated_traces(setup: Setup, grid: Grid) -> Iterator[Trace]:
    """Yield the trace of each replicate of a grid of one cell."""
    scenario = setup.scenario
    pool = setup.pool(scenario)
    known = operator_keys(scenario)
    known["feedback.distinct_tasks"] &= not scenario.tasks.fresh  # As the engine ran it.
    for job in plan(setup, grid, workers=1):
        for replicate, settings in zip(job.replicates.tolist(), job.settings, strict=True):
            batch = job.environment.batch(settings, [replicate], job.seed, setup.traits(pool, [replicate]))
            yield trace_of(
                batch,
                pool,
                str(replicate),
                model="simulated",
                condition=scenario.retrieval.policy,
                settings=known,
                tape=(job.seed, replicate),
            )


SIMULATED_TRACE = Kind("a simulated trace", lambda path: first_record(path).model == "simulated")
