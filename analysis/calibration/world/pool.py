"""The task pool of a fit, and the place of each logged step in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.world.memory import Reading
from entrench.analysis.calibration.world.similarity import fit_similarities
from entrench.analysis.calibration.world.types import Rows, centres, describe_loss, reduce_queries
from entrench.models.errors import InputError
from entrench.models.pool import build_pool, unit_rows
from entrench.models.schema import Tasks
from entrench.models.task_files import SLOPES, TaskData, read_task_files
from entrench.sim.traces.trace import Trace

MAX_FAMILIES = 100
MOST_TYPES = 512  # Unless tasks.count is stated.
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


def _step_vectors(traces: list[Trace], reading: Reading) -> tuple[NDArray[np.bool_], Floats]:
    """Return which steps have an embedding, and those embeddings at unit length."""
    given = [trace.step_embeddings for trace in traces if trace.step_embeddings is not None]
    if len({vectors.shape[1] for vectors in given}) > 1:
        raise InputError("The runs' embeddings differ in length, so they are of different models. Calibrate apart.")
    has = [
        np.zeros(len(trace.steps), bool) if (own := trace.step_embeddings) is None else np.vecdot(own, own) > 0
        for trace in traces
    ]
    known = np.concatenate(has)
    if known.mean() < 0.5 * np.concatenate([~trace.steps["probe"] for trace in traces]).mean() or not known.any():
        if known.any():
            reading.notes.append("The log's embeddings are not used, since most steps have none.")
        return np.zeros_like(known), np.empty((0, 1))
    owns = zip((trace.step_embeddings for trace in traces), has, strict=True)
    return known, unit_rows(np.concatenate([own[rows] for own, rows in owns if own is not None]))


def _queries(steps: pd.DataFrame, known: NDArray[np.bool_], vectors: Floats) -> Rows:
    """Number the distinct queries, or give -1. A label may cover many embeddings, so those come first."""
    label = pd.factorize(steps["task"], sort=True)[0]
    if not known.any():
        return label
    # Equal vectors have equal projections, and rounding lets an embedder's last bits differ.
    projection = (vectors @ np.random.default_rng(0).normal(size=(vectors.shape[1], 3))).round(4)
    query = np.full(len(steps), -1)
    query[known] = np.unique(np.column_stack([label[known], projection]), axis=0, return_inverse=True)[1]
    of_label = pd.Series(query[known]).groupby(label[known]).first().drop(-1, errors="ignore")
    query[~known] = of_label.reindex(label[~known], fill_value=-1)
    return query


def _pool_of_log(
    steps: pd.DataFrame, tasks: Tasks, known: NDArray[np.bool_], vectors: Floats, reading: Reading
) -> tuple[NDArray[Any], Rows, Floats | None]:
    """Return the same and the embeddings, with one type for each query in the log if those are few enough."""
    query = _queries(steps, known, vectors)
    if query.max() < 0:
        names = np.unique(steps["family"].fillna(NO_FAMILY).astype(str))
        return np.resize(names, max(tasks.count, len(names))), query, None
    family = steps["family"].groupby(query).first().drop(-1, errors="ignore").fillna(NO_FAMILY).to_numpy(str)
    points = vectors[np.unique(query[known], return_index=True)[1]] if known.any() else None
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
    labels = pd.concat([trace.entries["task"].astype(object) for trace in traces])
    of_entry = of_label.reindex(labels, fill_value=-1).to_numpy(int)
    starts = np.cumsum([(0, 0), *((len(trace.steps), len(trace.entries)) for trace in traces)], axis=0)
    places = [trace.slots[["step", "entry"]].to_numpy(int) + at for trace, at in zip(traces, starts, strict=False)]
    step, entry = np.concatenate(places).T
    similarity = np.concatenate([trace.slots["similarity"].to_numpy(float) for trace in traces])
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


def fit_pool(traces: list[Trace], tasks: Tasks, reading: Reading) -> FitPool:
    """Return the scenario's pool, with whatever it leaves open taken from the logs."""
    columns = [trace.steps[["probe", "task", "family"]].astype({"task": object, "family": object}) for trace in traces]
    steps, data = pd.concat(columns, ignore_index=True), read_task_files(tasks)
    known, vectors = (np.zeros(len(steps), bool), np.empty((0, 1))) if data.count else _step_vectors(traces, reading)
    if data.count or (tasks.model_fields_set & {"count", "families"} and not known.any()):
        (family, rows), embeddings, origin = _pool_of_scenario(steps, tasks, data), data.embeddings, "the scenario"
    else:
        (family, rows, embeddings), origin = _pool_of_log(steps, tasks, known, vectors, reading), "the log"
    family = family.astype(str)
    of_step = np.where(rows >= 0, family[rows], steps["family"].fillna(NO_FAMILY).to_numpy(str))
    families = np.union1d(family, of_step)
    _check_families(families)
    if embeddings is None:
        embeddings = fit_similarities(_typed_slots(traces, steps, rows), family, reading)
    found: dict[str, NDArray[Any]] = {"family": family}
    asked = rows[(rows >= 0) & ~steps["probe"].to_numpy(bool)]
    if len(asked) and "frequency" not in data.columns and "zipf" not in tasks.model_fields_set:
        found["frequency"] = _frequency(asked, len(family))
    data = TaskData(embeddings, data.columns | found)
    if origin == "the log" and not known.any() and "zipf" not in tasks.model_fields_set:
        data, rows = _by_number(data, steps["task"], rows)
    traits = build_pool(tasks, data).traits
    fixed = [name for name in ("temptation", *SLOPES) if name in data.columns or name in tasks.model_fields_set]
    given = {name: np.where(rows >= 0, traits[name][rows], np.nan) for name in fixed}
    return FitPool(data, families.tolist(), np.searchsorted(families, of_step), given, origin, rows)
