"""A pool of new requests, for a log whose requests seldom repeat: a sample of its own, or generated ones like them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.optimize import brentq

from entrench.analysis.calibration.world.memory import ENOUGH, Reading
from entrench.models.pool import on_grid
from entrench.models.records import Floats
from entrench.models.scenario import FILE_KEYS, build
from entrench.models.task_files import TaskData
from entrench.sim.core.step_log import StepLog
from entrench.sim.core.step_tables import step_tables
from entrench.sim.experiment import Experiment
from entrench.sim.fit import Fit
from entrench.sim.fit_report import FitReport
from entrench.sim.setup import prepare
from entrench.sim.traces.trace import Trace

MOST_REQUESTS, MOST_NUMBERS = 20_000, 1 << 25  # Of a sample: the second makes it smaller beyond 1,677 dimensions.
FEWEST_USERS = 16  # That share a sample, if the log has so many.
DIMENSIONS = (3, 4, 6, 8, 12, 16, 32, 64, 128)
SPREADS = (0.02, 30.0)
MATCHED_STEPS, MATCHED_RUNS = 600, 4


def sample_size(dimensions: int) -> int:
    return min(MOST_REQUESTS, MOST_NUMBERS // dimensions)


def mostly_new(query: NDArray[np.intp]) -> bool:
    """Whether a further request would probably be new. By Good and Turing, that is the share of those asked once."""
    asked = np.bincount(query[query >= 0])
    return bool(2 * (asked == 1).sum() > asked.sum() >= ENOUGH)


def _grouped(numbers: NDArray[np.intp]) -> tuple[list[int], list[NDArray[np.intp]]]:
    """Return the distinct numbers in order, and the places of each."""
    distinct, counts = np.unique(numbers, return_counts=True)
    return distinct.tolist(), np.split(np.argsort(numbers, kind="stable"), counts.cumsum()[:-1])


def embeddings_at(traces: list[Trace], rows: NDArray[np.intp]) -> NDArray[np.float32]:
    """Return the unit embeddings at some rows of all runs' steps, without joining the runs' own arrays."""
    starts = np.cumsum([0, *(len(trace.steps) for trace in traces)])
    run = np.searchsorted(starts, rows, side="right") - 1
    parts = [
        on_grid(np.asarray(traces[number].step_embeddings)[rows[places] - starts[number]])
        for number, places in zip(*_grouped(run), strict=True)
    ]
    return np.concatenate(parts)[np.argsort(np.argsort(run, kind="stable"))]


def sample_requests(
    traces: list[Trace], usable: NDArray[np.bool_], family: NDArray[np.str_], reading: Reading
) -> TaskData:
    """Return a sample of the `usable` steps' requests. Each run counts as a user, who is known only by a number.

    A simulated run starts with one user's requests, so the sample has many of some users rather than few of each.
    """
    user = np.repeat(np.arange(len(traces)), [len(trace.steps) for trace in traces])
    dimensions = next(trace.step_embeddings.shape[1] for trace in traces if trace.step_embeddings is not None)
    rows, most = reading.rng.permutation(np.flatnonzero(usable)), sample_size(dimensions)
    turn = pd.Series(rows).groupby(user[rows]).cumcount().to_numpy() // (most // FEWEST_USERS)
    rows = np.sort(rows[np.lexsort([reading.rng.permutation(len(traces))[user[rows]], turn])[:most]])
    reading.notes.append(f"Requests are simulated as new ones, from {len(rows):,} of the log's {usable.sum():,}.")
    return TaskData(embeddings_at(traces, rows), {"family": family[rows], "user": user[rows]})


def with_requests(tasks: TaskData, vectors: Floats, family: NDArray[np.str_]) -> tuple[TaskData, NDArray[np.intp]]:
    """Return a sample that also has these entries' requests, and their rows. Those that it gains are never asked."""
    assert tasks.embeddings is not None
    units, count = on_grid(vectors), len(tasks.embeddings)
    row_of = {hash(row.tobytes()): number for number, row in enumerate(tasks.embeddings)}
    rows = np.array([row_of.get(hash(row.tobytes()), -1) for row in units], np.intp)
    new = np.flatnonzero(rows < 0)
    rows[new] = count + np.arange(len(new))
    usual = tasks.columns["family"][0]
    added = {"family": np.where(np.isin(family[new], tasks.columns["family"]), family[new], usual)}
    columns = {
        name: np.concatenate([column, added.get(name, np.zeros(len(new), column.dtype))])
        for name, column in ({"frequency": np.ones(count)} | tasks.columns).items()
    }
    return replace(tasks, embeddings=np.concatenate([tasks.embeddings, units[new]]), columns=columns), rows


def slate_similarities(log: StepLog) -> list[Floats]:
    """Return the similarity of each slot, for each replicate of a simulation."""
    return [run.slots["similarity"] for run in step_tables(log)]


def _simulated_similarities(keys: Mapping[str, Any], tasks: TaskData) -> Floats:
    world = Fit(build(keys, "the fit"), tasks, xr.Dataset(), FitReport())
    return np.concatenate(slate_similarities(Experiment(prepare(None, None, world, {})).advance(logged=True).log))


def match_similarities(runs: list[Trace], tasks: TaskData, reading: Reading) -> None:
    """Choose the spread and the dimensions under which simulated slates are as similar to their requests as the log's.

    The ranking picks the closer entries, so only a simulation under it can tell what the logged similarities imply.
    """
    steps = min(MATCHED_STEPS, reading.known("steps"))
    early = [run.slots["similarity"][run.slots["step"] < steps] for run in runs]
    logged = np.concatenate([part.dropna() for part in early])
    known = {**reading.keys, **{key: float(np.median(draws)) for key, draws in reading.draws.items()}, **reading.stated}
    known = {key: value for key, value in known.items() if key not in FILE_KEYS} | {
        "steps": steps, "replicates": MATCHED_RUNS, "probes.every": 0, "shock.step": None, "poison.count": 0
    }  # fmt: skip

    def simulated(dimensions: int, spread: float) -> Floats:
        return _simulated_similarities(known | {"tasks.dimensions": dimensions, "tasks.spread": spread}, tasks)

    def best_spread(dimensions: int) -> float:
        def excess(log_spread: float) -> float:
            return float(simulated(dimensions, np.exp(log_spread)).mean() - logged.mean())

        ends = np.log(SPREADS)
        gaps = [excess(end) for end in ends]
        found = brentq(excess, ends[0], ends[1], xtol=0.01) if gaps[0] * gaps[1] < 0 else ends[np.argmin(np.abs(gaps))]
        return round(float(np.exp(found)), 3)

    def distance(pool: tuple[int, float]) -> float:
        shares = np.linspace(0.025, 0.975, 20)
        return float(np.abs(np.quantile(simulated(*pool), shares) - np.quantile(logged, shares)).mean())

    if len(logged) < ENOUGH or not len(simulated(DIMENSIONS[0], 1)):
        return
    sizes = [reading.stated["tasks.dimensions"]] if "tasks.dimensions" in reading.stated else DIMENSIONS
    pools = [(size, reading.stated.get("tasks.spread") or best_spread(size)) for size in sizes]
    error, (dimensions, spread) = min((distance(pool), pool) for pool in pools)
    reading.take("tasks.dimensions", dimensions)
    reading.take("tasks.spread", spread)
    reading.notes.append(
        f"Requests are generated as new ones, whose slates match the logged similarities to within {error:.2f}. "
        "Log embeddings, for the fit to use the real requests."
    )
