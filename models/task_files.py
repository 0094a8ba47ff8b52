"""Reading what the user knows about the task types: `tasks.embeddings` and `tasks.table`."""

import difflib
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.models.schema import MAX_REQUESTS, MAX_TYPES, Tasks
from entrench.models.tables import has_decimal_commas, one_spelling, read_number, read_small_table, unescaped

MAX_DIMENSIONS = 16_384
SLOPES = ("imitation", "restraint", "contagion", "unanimity")
NUMBER_COLUMNS = ("frequency", "temptation", "difficulty", *SLOPES)
COLUMNS = ("task", "family", "user", *NUMBER_COLUMNS)


@dataclass(frozen=True)
class TaskData:
    """The part of a pool that is given rather than generated. Embeddings and columns have one row a task type."""

    embeddings: NDArray[np.floating] | None = None
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    gaps: NDArray[np.float64] | None = None  # Not by type: hours between a log's steps, for `clock.logged`.

    @property
    def count(self) -> int | None:
        return next((len(array) for array in [self.embeddings, *self.columns.values()] if array is not None), None)


def read_embeddings(path: Path, fresh: bool = False) -> NDArray[Any]:
    """Return a file's rows. As new requests there may be many more, so they keep the file's own precision."""
    try:
        stored = np.lib.format.open_memmap(path, mode="r")  # Reads the shape alone, and never unpickles.
    except OSError as error:
        raise InputError(f"{path}: cannot read tasks.embeddings: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path}: not a whole .npy file of numbers. Write it with numpy.save.") from None
    if stored.ndim != 2 or stored.size == 0 or stored.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: embeddings should be numbers in shape (task types, dimensions), "
            f"not {stored.dtype} in shape {stored.shape}."
        )
    if len(stored) > (most := MAX_REQUESTS if fresh else MAX_TYPES):
        cure = f" With tasks.fresh = true, it is {MAX_REQUESTS:,}." * (not fresh)
        raise InputError(f"{path}: {len(stored):,} task types are more than the limit of {most:,}.{cure}")
    if stored.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"{path}: {stored.shape[1]:,} dimensions are more than the limit of {MAX_DIMENSIONS:,}. "
            "Save one row for each task type, not one column."
        )
    embeddings = np.array(stored, dtype=None if fresh else np.float64, order="C")
    for bad, cause in (~np.isfinite(embeddings).all(1), "has a NaN or an infinity"), (~embeddings.any(1), "is zero"):
        if bad.any():
            raise InputError(f"{path}: row {bad.argmax()} {cause}, so it has no direction.")
    return embeddings


def _number(cell: str, column: str, place: str, decimal_commas: bool) -> float:
    if not cell and column in SLOPES:
        return math.nan  # The scenario's value holds.
    try:
        number = read_number(cell, decimal_commas)
    except ValueError as error:
        raise InputError(f"{place}: {column} {cell!r} {error}.") from None
    if not math.isfinite(number) or (column == "frequency" and number < 0):
        raise InputError(f"{place}: {column} {cell!r} is out of range.")
    return number


def _row_order(labels: list[str], path: Path) -> NDArray[np.intp]:
    """Return the order of the table's rows. If the `task` column holds numbers, they are rows of the embeddings."""
    try:
        numbers = [read_number(label) for label in labels]
    except ValueError:
        if any(label.isdigit() for label in labels):
            odd = next(label for label in labels if not label.isdigit())
            raise InputError(f"{path}: the task column mixes numbers with {odd!r}. Use numbers or names.") from None
        return np.arange(len(labels))
    if missing := set(range(len(numbers))) - set(numbers):
        raise InputError(f"{path}: task {min(missing)} is missing. Number the tasks from 0, each once.")
    return np.argsort(numbers)


def _refuse_doubtful_rows(rows: list[tuple[int, dict[str, str]]], path: Path) -> None:
    """Refuse a table with a row that is no task type, such as a row of totals, or with a type missing."""
    labels = [row.get("task", row.get("family", "")) for _, row in rows]
    counts = Counter(labels)
    for (line, _), label in zip(rows, labels, strict=True):
        if re.fullmatch(r"(grand |sub-?)?totals?:?", label.casefold()) and counts[label] == 1:
            raise InputError(f"{path}, line {line}: {label!r} looks like a row of totals. Delete it, or rename it.")
    gaps = [line + 1 for (line, _), (following, _) in pairwise(rows) if following > line + 1]
    if gaps and rows[0][1].keys() <= set(SLOPES):
        raise InputError(f"{path}, line {gaps[0]}: an empty row could be a task type or not. Add a column 'task'.")


def read_table(path: Path, fresh: bool = False) -> dict[str, NDArray[Any]]:
    rows = read_small_table(path, COLUMNS, MAX_REQUESTS if fresh else MAX_TYPES, megabytes=100)
    if not rows:
        raise InputError(f"{path}: the table has no rows. Give it one for each task type.")
    names = rows[0][1].keys()
    for name in names - set(COLUMNS):
        if close := difflib.get_close_matches(name, set(COLUMNS) - names, n=1, cutoff=0.8):
            raise InputError(f"{path}: unknown column {name!r}. Did you mean '{close[0]}'?")
    _refuse_doubtful_rows(rows, path)
    commas = has_decimal_commas(row.get(name, "") for _, row in rows for name in NUMBER_COLUMNS)
    columns: dict[str, NDArray[Any]] = {
        name: np.array([_number(row[name], name, f"{path}, line {line}", commas) for line, row in rows])
        for name in NUMBER_COLUMNS
        if name in names
    }
    if "frequency" in columns and not columns["frequency"].any():
        raise InputError(f"{path}: every frequency is 0.")
    for name in [name for name in ("family", "user") if name in names]:
        if empty := [line for line, row in rows if not row[name]]:
            raise InputError(f"{path}, line {empty[0]}: the {name} is empty.")
        columns[name] = np.array(one_spelling(unescaped(row[name]) for _, row in rows))
    if not columns:
        raise InputError(f"{path}: the table has none of these columns: {', '.join(COLUMNS[1:])}.")
    order = _row_order([row["task"] for _, row in rows], path) if "task" in names else slice(None)
    return {name: column[order] for name, column in columns.items()}


def read_task_files(tasks: Tasks) -> TaskData:
    embeddings = read_embeddings(tasks.embeddings, tasks.fresh) if tasks.embeddings else None
    columns = read_table(tasks.table, tasks.fresh) if tasks.table else {}
    data, rows = TaskData(embeddings, columns), TaskData(None, columns).count
    if rows and rows != data.count:
        raise InputError(f"{tasks.table} has {rows} task types, but {tasks.embeddings} has {data.count}.")
    if data.count and "count" in tasks.model_fields_set and tasks.count not in (data.count, Tasks().count):
        raise InputError(f"tasks.count is {tasks.count}, but {tasks.embeddings or tasks.table} has {data.count} rows.")
    return data
