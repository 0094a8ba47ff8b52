"""What the parts of assembly share: the columns of a whole log, its labels, and its errors."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.models.tables import one_spelling
from entrench.sim.traces.columns import (
    LISTS,
    Log,
    Table,
    column,
    list_items,
    unknown,
)
from entrench.sim.traces.records import Label
from entrench.sim.traces.runs import RunFinder

ONCE = "Give each once, and each run its own name."


def _tidy(label: Label | None) -> str | None:
    return None if label is None else str(label).strip() or None


def _task_label(label: Label | None) -> Label | None:
    """Read "17" as 17, which can name a row of the task files."""
    text = _tidy(label)
    return int(text) if text and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


def frame(columns: dict[str, Any], optional: dict[str, Any]) -> pd.DataFrame:
    """Return a table with all of `columns`, and those of `optional` that have a value."""
    given = {name: held for name, held in optional.items() if len(held) and pd.notna(held).any()}
    return pd.DataFrame(columns | given, copy=False)


class PackedLog:
    """A log that has been read to its end, with its ids and labels resolved."""

    def __init__(self, log: Log) -> None:
        self.log, self.lines = log, log.lines.table()
        spell: dict[str, Callable[[Any], Any]] = {"task": _task_label, "family": _tidy}
        self.labels, self.extras = {}, log.labels.pop("extras").labels()
        for name, numbering in log.labels.items():
            labels = numbering.labels()
            self.labels[name] = np.array([*map(spell[name], labels)] if name in spell else labels, object)
            numbering.clear()
        self.lists = {name: {"id": unknown(0, np.int32)} | columns.table() for name, columns in log.lists.items()}
        families = self.labels["family"]
        families[pd.notna(families)] = one_spelling(filter(None, families))
        numbers, self.labels["id"] = log.ids.resolve()
        for table in self.lines, *self.lists.values():
            table["id"][:] = numbers[table["id"]]
        for name in LISTS.keys() & self.lines.keys():
            self.lines[f"{name}_end"] = self.lines[name].clip(0).cumsum()

        self.finder = RunFinder(log, self.lines, self.lists)

    def items(self, name: str, steps: Table) -> Table:
        """Return what the steps list under `name`, in their order."""
        return list_items(self.lists[name], column(steps, name, np.int32), steps.get(f"{name}_end", 0))

    def labelled(self, table: Table, name: str) -> "pd.Index[Any]":
        """Return a column of numbered labels as the labels themselves."""
        # A Series would be aligned with the rest of each run's table, which is slow over thousands of runs.
        labels: pd.Index[Any] = pd.Index(self.labels[name][column(table, name, np.int32)], dtype=object, copy=False)
        return labels

    def name(self, entry: int) -> str:
        """Return an entry as an error names it."""
        return f"entry {self.labels['id'][entry]!r:.40}"

    def refuse_repeats(
        self, values: NDArray[Any], places: NDArray[Any], run: str, name: Callable[[int], str], cure: str = ONCE
    ) -> None:
        """Raise an error that gives both places of the first value that comes twice."""
        if (np.diff(values) > 0).all():
            return
        if len(repeated := values[pd.Index(values).duplicated()]):
            first, second = np.sort(places[values == repeated[0]])[:2]
            earlier = self.log.place(first).removeprefix(self.log.place(second).rpartition(", ")[0] + ", ")
            cause = f"{name(int(repeated[0]))} of run {run!r} is already given on {earlier}."
            raise self.log.error(second, f"{cause} {cure}")
