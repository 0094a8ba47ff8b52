"""The task pool of a fit, and the place of each logged step in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.analysis.calibration.columns import joined, joined_table
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.world.memory import ENOUGH, Reading
from entrench.analysis.calibration.world.requests import embeddings_at, match_similarities, mostly_new, sample_requests
from entrench.analysis.calibration.world.similarity import fit_similarities
from entrench.analysis.calibration.world.types import Rows, centres, describe_loss, reduce_queries
from entrench.models.errors import InputError
from entrench.models.pool import build_pool
from entrench.models.schema import Tasks
from entrench.models.task_files import SLOPES, TaskData, read_task_files
from entrench.sim.traces.trace import Trace

MAX_FAMILIES = 100
MOST_TYPES = 512  # Unless tasks.count is stated.
REPEAT = 0.999  # A similarity above this is that of a request that was asked before.
NO_FAMILY = "unlabelled"


@dataclass(frozen=True)
class FitPool:
    data: TaskData
    families: list[str]
    family: NDArray[np.intp]
    """Each step's family, as a place in `families`."""
    given: dict[str, Floats]
    """Each step's value of the traits that the scenario fixes by task; NaN where it has none."""
    origin: str
    """Where the task types came from, for the report."""
    task: NDArray[np.intp]
    """Each step's type, or -1."""


def _rows_by_number(steps: pd.DataFrame, count: int) -> NDArray[np.intp]:
    """Return the row that each step's task names, or -1."""
    numbers = [task if isinstance(task, int | np.integer) else None for task in steps["task"]]
    if outside := [task for task in numbers if task is not None and not 0 <= task < count]:
        raise InputError(
            f"The log has task {outside[0]}, but the scenario's pool has tasks 0 to {count - 1}. "
            "Give the task files that the log was made with."
        )
    return np.array([-1 if task is None else task for task in numbers])


def _pool_of_scenario(steps: pd.DataFrame, tasks: Tasks, data: TaskData) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return each type's family and each step's type, where the scenario says how many types there are."""
    rows = _rows_by_number(steps, data.count or tasks.count)
    family = build_pool(tasks, data).family.astype(object)
    if "family" not in data.columns:
        if "families" not in tasks.model_fields_set:
            family[:] = NO_FAMILY
        telling = (rows >= 0) & steps["family"].notna().to_numpy()
        family[rows[telling]] = steps["family"].to_numpy()[telling]
    return family, rows


def _check_families(names: Any) -> None:
    if len(names) > MAX_FAMILIES:
        raise InputError(
            f"There are {len(names):,} families, and the limit is {MAX_FAMILIES}. "
            "Group the tasks into fewer in the family column of tasks.table."
        )


def _projections(traces: list[Trace], reading: Reading) -> tuple[NDArray[np.bool_], Floats]:
    """Return which steps have an embedding, and three numbers for each of those that only equal directions share."""
    sizes = {trace.step_embeddings.shape[1] for trace in traces if trace.step_embeddings is not None}
    if len(sizes) > 1:
        raise InputError("The runs' embeddings differ in length, so they are of different models. Calibrate apart.")
    directions, parts = np.random.default_rng(0).normal(size=(max(sizes, default=1), 3)), []
    for trace in traces:
        own = np.zeros((len(trace.steps), 1)) if trace.step_embeddings is None else trace.step_embeddings
        with np.errstate(invalid="ignore"):
            parts.append(own @ directions[: own.shape[1]].astype(own.dtype) / np.sqrt(np.vecdot(own, own))[:, None])
    projection = np.concatenate(parts).round(4)  # Rounding lets an embedder's last bits differ.
    known = np.isfinite(projection[:, 0])
    if known.mean() < 0.5 * (~joined((trace.steps for trace in traces), "probe", bool)).mean() or not known.any():
        if known.any():
            reading.notes.append("The log's embeddings are not used, since most steps have none.")
        known[:] = False
    return known, projection[known]


def _queries(steps: pd.DataFrame, known: NDArray[np.bool_], projection: Floats) -> Rows:
    """Number the distinct queries, or give -1. A label may cover many embeddings, so those come first."""
    label = pd.factorize(steps["task"], sort=True)[0]
    if not known.any():
        return label
    query = np.full(len(steps), -1)
    query[known] = np.unique(np.column_stack([label[known], projection]), axis=0, return_inverse=True)[1]
    of_label = pd.Series(query[known]).groupby(label[known]).first().drop(-1, errors="ignore")
    query[~known] = of_label.reindex(label[~known], fill_value=-1)
    return query


def _pool_of_log(
    traces: list[Trace], steps: pd.DataFrame, tasks: Tasks, known: NDArray[np.bool_], query: Rows, reading: Reading
) -> tuple[NDArray[Any], Rows, Floats | None]:
    """Return the same and the embeddings, with one type for each query in the log if those are few enough."""
    if query.max() < 0:
        names = np.unique(steps["family"].fillna(NO_FAMILY).astype(str))
        return np.resize(names, max(tasks.count, len(names))), query, None
    family = steps["family"].groupby(query).first().drop(-1, errors="ignore").fillna(NO_FAMILY).to_numpy(str)
    first = np.flatnonzero(known)[np.unique(query[known], return_index=True)[1]]
    points = embeddings_at(traces, first).astype(float) if known.any() else None
    most = tasks.count if "count" in tasks.model_fields_set else MOST_TYPES
    if len(family) <= most:
        return family, query, points
    names, number = np.unique(family, return_inverse=True)
    _check_families(names)
    asked = np.bincount(query[query >= 0]).astype(float)
    kind = reduce_queries(number, asked, points, most, reading.rng)
    types = None if points is None else centres(points, kind, asked)
    reading.notes.append(describe_loss(kind, asked, points, types, reading.rng))
    return family[np.unique(kind, return_index=True)[1]], np.where(query >= 0, kind[query], -1), types


def _frequency(rows: Rows, count: int) -> Floats:
    """Shrink the types' shares towards equal ones, by the part of their spread that chance explains."""
    asked = np.bincount(rows, minlength=count)
    spread = ((asked - asked.mean()) ** 2).sum() / asked.mean()
    chance = min(1, (count - 1) / spread) if spread else 1
    return np.asarray(chance / count + (1 - chance) * asked / asked.sum())


def _typed_slots(traces: list[Trace], steps: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    """Return each slot's similarity, with the types of its task and of its entry."""
    of_label = pd.Series(rows).groupby(steps["task"], sort=False).first()
    labels = pd.Index(joined((trace.entries for trace in traces), "task", object), dtype=object)
    of_entry = of_label.reindex(labels, fill_value=-1).to_numpy(int)
    starts = np.cumsum([(0, 0), *((len(trace.steps), len(trace.entries)) for trace in traces)], axis=0)
    slots = [trace.slots for trace in traces]
    places = np.column_stack([joined(slots, name, int) for name in ("step", "entry")])
    step, entry = (places + np.repeat(starts[:-1], [len(own) for own in slots], axis=0)).T
    similarity = joined(slots, "similarity")
    return pd.DataFrame({"first": rows[step], "second": of_entry[entry], "similarity": similarity})


def _by_number(data: TaskData, labels: pd.Series, rows: Rows) -> tuple[TaskData, Rows]:
    """Put numbered tasks in the rows of their numbers, as readers of a pool expect. The gaps are never asked."""
    numbers = np.unique([label if isinstance(label, int | np.integer) else -1 for label in labels.dropna().unique()])
    if len(numbers) != data.count or numbers[0] < 0 or not len(numbers) <= numbers[-1] < MOST_TYPES:
        return data, rows
    every = np.arange(numbers[-1] + 1)
    source = np.searchsorted(numbers, every)
    columns = {name: column[source] for name, column in ({"frequency": np.ones(len(numbers))} | data.columns).items()}
    columns["frequency"] *= np.isin(every, numbers)
    embeddings = None if data.embeddings is None else data.embeddings[source]
    return TaskData(embeddings, columns), np.where(rows >= 0, numbers[rows], -1)


def _are_new(traces: list[Trace], tasks: Tasks, known: NDArray[np.bool_], query: Rows) -> bool:
    """Whether to simulate new requests. Types remain where they are stated, and where a log has only labels."""
    if "fresh" in tasks.model_fields_set or "count" in tasks.model_fields_set:
        return tasks.fresh
    if known.any():
        return mostly_new(query) or query.max() >= MOST_TYPES
    live = [trace.slots["similarity"].dropna().to_numpy(float) for trace in traces if not trace.steps["probe"].all()]
    similarity = np.concatenate([np.empty(0), *live])
    if len(similarity) < ENOUGH or "families" in tasks.model_fields_set:
        return False
    return mostly_new(query) if query.max() >= 0 else bool(np.mean(similarity > REPEAT) < 0.1)


def _new_requests(traces: list[Trace], steps: pd.DataFrame, known: NDArray[np.bool_], reading: Reading) -> FitPool:
    reading.take("tasks.fresh", True)
    family, live = steps["family"].fillna(NO_FAMILY).to_numpy(str), ~steps["probe"].to_numpy(bool)
    families, of_step = np.unique(family, return_inverse=True)
    _check_families(families)
    if known.any():
        data = sample_requests(traces, known & live if (known & live).any() else known, family, reading)
    else:  # A type is then a kind of request, of which each family needs one.
        asked = of_step[live] if live.any() else of_step
        shares = {} if "tasks.zipf" in reading.stated else {"frequency": _frequency(asked, len(families))}
        data = TaskData(None, {"family": families} | shares)
        if runs := [trace for trace in traces if not trace.steps["probe"].all()]:
            match_similarities(runs, data, reading)
    return FitPool(data, families.tolist(), of_step, {}, "the log", np.full(len(steps), -1))


def fit_pool(traces: list[Trace], tasks: Tasks, reading: Reading) -> FitPool:
    """Return the scenario's pool, with whatever it leaves open taken from the logs."""
    steps = joined_table([trace.steps for trace in traces], {"probe": bool, "task": object, "family": object})
    data = read_task_files(tasks)
    known, projection = (np.zeros(len(steps), bool), np.empty((0, 3))) if data.count else _projections(traces, reading)
    query = _queries(steps, known, projection)
    if not data.count and _are_new(traces, tasks, known, query):
        return _new_requests(traces, steps, known, reading)
    if data.count or (tasks.model_fields_set & {"count", "families"} and not known.any()):
        (family, rows), embeddings, origin = _pool_of_scenario(steps, tasks, data), data.embeddings, "the scenario"
    else:
        (family, rows, embeddings), origin = _pool_of_log(traces, steps, tasks, known, query, reading), "the log"
    family = family.astype(str)
    of_step = np.where(rows >= 0, family[rows], steps["family"].fillna(NO_FAMILY).to_numpy(str))
    families = np.union1d(family, of_step)
    _check_families(families)
    if embeddings is None and not tasks.fresh:
        embeddings = fit_similarities(_typed_slots(traces, steps, rows), family, reading)
    found: dict[str, NDArray[Any]] = {"family": family}
    asked = rows[(rows >= 0) & ~steps["probe"].to_numpy(bool)]
    if len(asked) and not tasks.fresh and "frequency" not in data.columns and "zipf" not in tasks.model_fields_set:
        found["frequency"] = _frequency(asked, len(family))
    data = TaskData(embeddings, data.columns | found)
    if origin == "the log" and not known.any() and "zipf" not in tasks.model_fields_set:
        data, rows = _by_number(data, steps["task"], rows)
    traits = build_pool(tasks, data).traits
    fixed = [
        name for name in ("temptation", "difficulty", *SLOPES) if name in data.columns or name in tasks.model_fields_set
    ]
    given = {name: np.where(rows >= 0, traits[name][rows], np.nan) for name in fixed}
    return FitPool(data, families.tolist(), np.searchsorted(families, of_step), given, origin, rows)
