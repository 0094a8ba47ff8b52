"""The bank that a logged run ended with, in the terms of a fit's task pool."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from entrench.analysis.calibration.columns import joined
from entrench.analysis.calibration.world.requests import with_requests
from entrench.models.pool import Pool
from entrench.models.schema import Scenario
from entrench.models.task_files import TaskData
from entrench.sim.core.logged_banks import KEPT, LABELS
from entrench.sim.live.replay.inputs import lost_entries_unlogged
from entrench.sim.live.replay.slates import final_entries
from entrench.sim.traces.trace import Trace


def type_of_label(traces: list[Trace], count: int) -> dict[Any, int]:
    """Labels name the pool's rows by number or, in a pool made of the log's labels, by their order."""
    labels = pd.factorize(joined((trace.steps for trace in traces), "task", object), sort=True)[1].tolist()
    if set(labels) <= set(range(count)):
        labels = list(range(count))
    return {label: row for row, label in enumerate(labels)} if len(labels) == count else {}


def _types(trace: Trace, rows: Any, pool: Pool, rows_of: dict[Any, int], rng: np.random.Generator) -> tuple[Any, Any]:
    """Return some entries' types, and whether each is a guess within its family."""
    entries, count = trace.entries.iloc[rows], len(pool.family)
    family = entries["family"].to_numpy(str)
    types = np.array([rows_of.get(label, -1) for label in entries["task"]], np.intp)
    types[np.isin(family, pool.family) & (pool.family[types] != family)] = -1
    vectors = None if trace.entry_embeddings is None else trace.entry_embeddings[rows]
    if vectors is not None and vectors.shape[1] == pool.embeddings.shape[1]:
        known = np.flatnonzero(np.isfinite(vectors).all(axis=1))
        for rows in np.array_split(known, 1 + len(known) * count // (1 << 22)):
            types[rows] = (vectors[rows] @ pool.embeddings.T).argmax(axis=1)
    guessed = types < 0
    for name in np.unique(family[guessed]):
        rows, weights = guessed & (family == name), pool.frequency * ((pool.family == name) | (name not in pool.family))
        types[rows] = rng.choice(count, rows.sum(), p=(weights + 1e-12) / (weights + 1e-12).sum())
    return types, guessed


def entry_keys(run: str, ids: Iterable[object]) -> Any:
    """Hash entries' ids with their run, so that a fit can find an entry that it is told of, but names none."""
    digests = (hashlib.blake2b(ascii((run, str(name))).encode(), digest_size=4).digest() for name in ids)
    return np.frombuffer(b"".join(digests), "<i4")


def why_no_bank(trace: Trace, scenario: Scenario) -> str | None:
    if trace.steps["probe"].all():
        return "it has only probes"
    if not (trace.bank_known and len(trace.entries)):
        return "the log does not say which entries the bank held"
    return "the log does not say which entries left the bank" if lost_entries_unlogged(trace, scenario) else None


def final_bank(
    trace: Trace, scenario: Scenario, tasks: TaskData, pool: Pool, rows_of: dict[Any, int]
) -> tuple[xr.Dataset, TaskData]:
    """Return the bank, and the task data. A sample of new requests gains those of the bank's entries."""
    entries, rows = final_entries(trace, scenario)
    vectors, guessed = trace.entry_embeddings, np.zeros(len(rows), bool)
    if pool.fresh and "user" in tasks.columns and vectors is not None and np.isfinite(vectors[rows]).all():
        tasks, entries["task"] = with_requests(tasks, vectors[rows], trace.entries["family"].to_numpy(str)[rows])
    else:
        entries["task"], guessed = _types(trace, rows, pool, rows_of, np.random.default_rng(scenario.seed))
    columns = {name: entries[name].copy() for name in KEPT} | {"guessed": guessed}
    columns["kind"] = trace.entry_kinds()[rows].astype(np.int8)
    columns |= {name: trace.entries[name].to_numpy(float)[rows] for name in LABELS}
    columns["key"] = entry_keys(trace.run, trace.entries["id"].iloc[rows])
    return xr.Dataset({name: ("entry", values) for name, values in columns.items()}), tasks
