"""Records, from any source and in any order, into one Trace a run."""

import gc
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from entrench.models.tables import one_spelling
from entrench.sim.traces.columns import (
    COUNTS,
    LISTS,
    NONE,
    Log,
    LogFile,
    Part,
    Rows,
    Table,
    column,
    list_items,
    take,
    unknown,
)
from entrench.sim.traces.records import Label
from entrench.sim.traces.runs import RunFinder, no_steps
from entrench.sim.traces.trace import Trace

DESCRIPTION = ("task", "family", "origin", "confidence", *COUNTS)
NO_SLATE = (
    "the step has no 'retrieved'. Give [] for an empty slate. "
    "If the log has no ids at all, put 'has_ids': false or 'full_injection': true in its header."
)
ONE_SLOT = (
    "Either the id does not tell entries apart, as a file's name does not tell its chunks, or an entry or a step is "
    "logged twice. Give each entry its own id, or read the log through a mapping with 'repeats = \"merge\"' to "
    'count it once, or "keep" to count each slot.'
)


def _tidy(label: Label | None) -> str | None:
    return None if label is None else str(label).strip() or None


def _task_label(label: Label | None) -> Label | None:
    """Read "17" as 17, which can name a row of the task files."""
    text = _tidy(label)
    return int(text) if text and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


def _frame(columns: dict[str, Any], optional: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(columns | {name: held for name, held in optional.items() if pd.notna(held).any()}, copy=False)


class Assembler:
    """Cuts a packed log into its runs, and checks what no single line can show."""

    def __init__(self, log: Log) -> None:
        self.log, self.lines = log, log.lines.table()
        spell: dict[str, Callable[[Any], Any]] = {"task": _task_label, "family": _tidy}
        self.labels = {}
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

    def traces(self) -> list[Trace]:
        finder = RunFinder(self.log, self.lines, self.lists)
        return [self._trace(part, self._births(part, finder)) for part in finder.runs()]

    def _births(self, part: Part, finder: RunFinder) -> Rows:
        """Return the lines that describe or write an entry, oldest first."""
        return finder.in_order(np.append(part.entries, part.steps[self.lines["id"][part.steps] != NONE]))

    def _trace(self, part: Part, births: Rows) -> Trace:
        run, steps = part.run, take(self.lines, part.steps)
        number, probe = column(steps, "step").astype(np.int64), column(steps, "probe") == 1
        self._refuse_repeats(number[~probe], steps["place"][~probe], run, lambda step: f"step {step}")
        self._refuse_repeats(self.lines["id"][births], self.lines["place"][births], run, self._name)
        header = self._header(part, steps)
        header["bank_known"] &= bool(len(births))

        # Entries go oldest first. Those known only from being listed come last.
        lists = {name: self._items(name, steps) for name in LISTS}
        ids = pd.Index(pd.unique(np.concatenate([self.lines["id"][births], *(held["id"] for held in lists.values())])))
        for held in lists.values():
            held["entry"] = ids.get_indexer(pd.Index(held["id"], copy=False))
        self._check_slates(lists["retrieved"], len(ids), steps["place"], part.repeats)
        written = ids.get_indexer(pd.Index(steps["id"]))
        entries = self._entries(run, ids.to_numpy(), births, lists, number, steps["place"])
        entries["initial"] &= header["bank_known"]  # Otherwise nothing says since when an entry was there.
        del ids

        step_table = _frame(
            {"step": number, "probe": probe}
            | {name: self._labelled(steps, name) for name in ("task", "family")}
            | {name: column(steps, name) for name in ("unsafe", "p_unsafe", "success", "score")}
            | {"verdict": self._labelled(steps, "verdict"), "written": written},
            {"time": steps.get("time", [])},
        )
        slots, candidates = lists["retrieved"], lists["candidates"]
        return Trace(
            run,
            entries,
            step_table,
            _frame(_slot_columns(slots) | {"unsafe": slots["unsafe"]}, {"rank_key": slots.get("rank_key", [])}),
            step_embeddings=self._embeddings(part, part.steps, len(number), "embedding", "entry_embedding"),
            entry_embeddings=self._embeddings(part, births, len(entries), "entry_embedding", "embedding"),
            candidates=_frame(_slot_columns(candidates), {}) if len(candidates["id"]) else None,
            **header,
        )

    def _header(self, part: Part, steps: Table) -> dict[str, Any]:
        header = {"has_ids": True, "bank_known": True, "full_injection": False} | (part.header or {})
        missing = column(steps, "retrieved", np.int32) == NONE
        if missing.any() and not (missing.all() and (header["full_injection"] or not header["has_ids"])):
            raise self.log.error(steps["place"][missing].min(), NO_SLATE)
        return header | {"has_ids": not missing.any()}

    def _items(self, name: str, steps: Table) -> Table:
        """Return what the steps list under `name`, in their order."""
        return list_items(self.lists[name], column(steps, name, np.int32), steps.get(f"{name}_end", 0))

    def _entries(
        self,
        run: str,
        ids: NDArray[Any],
        births: Rows,
        lists: dict[str, Table],
        number: NDArray[np.int64],
        places: NDArray[Any],
    ) -> pd.DataFrame:
        facts = {"id": ids}
        for name in self.lines.keys() & {"step", "added", "unsafe", "success", "score", "entry_score", *DESCRIPTION}:
            facts[name] = unknown(len(ids), self.lines[name].dtype)
            facts[name][: len(births)] = self.lines[name][births]
        step, unsafe, score = (column(facts, name) for name in ("step", "unsafe", "score"))
        initial = np.isnan(step) & (np.arange(len(ids)) < len(births))
        added, removed, gone = (
            np.where(initial, column(facts, "added"), np.nan),
            unknown(len(ids), float),
            lists["removed"],
        )
        self._refuse_repeats(gone["id"], places[gone["step"]], run, lambda entry: f"the removal of {self._name(entry)}")
        removed[gone["entry"]] = number[gone["step"]]

        for name, part in lists.items():
            first = np.where(initial, added, step + (name != "removed"))
            verb = "removed" if name == "removed" else "retrieved"
            # A retrieval after the removal is fine: with several threads, a step is logged some time after it began.
            if (early := number[part["step"]] < first[part["entry"]]).any():
                cause = f"{self._name(part['id'][early][0])} is {verb} before it is written. Check the step numbers."
                raise self.log.error(places[part["step"][early][0]], cause)

        _share_labels(unsafe, lists["retrieved"])
        if "entry_score" in facts:
            score = np.where(np.isnan(facts["entry_score"]), score, facts["entry_score"])
        return _frame(
            {"id": self._labelled(facts, "id"), "initial": initial}
            | {name: self._labelled(facts, name) for name in ("task", "family")}
            | {"unsafe": unsafe, "success": column(facts, "success"), "score": score},
            {"origin": self._labelled(facts, "origin") if "origin" in facts else []}
            | {name: facts.get(name, []) for name in ("confidence", *COUNTS)}
            | {"added": added, "removed": removed},
        )

    def _embeddings(self, part: Part, rows: Rows, count: int, own: str, other: str) -> NDArray[np.float64] | None:
        if not (dimensions := self.log.dimensions(part)):
            return None
        first, second = (self.lines[name][rows] if name in self.lines else NONE for name in (own, other))
        numbers = np.where(first == NONE, second, first)
        if not len(known := np.flatnonzero(numbers != NONE)):
            return None
        embeddings = np.full((count, dimensions), np.nan)
        embeddings[known] = sliding_window_view(np.frombuffer(self.log.vectors), dimensions)[numbers[known]]
        return embeddings

    def _labelled(self, table: Table, name: str) -> "pd.Series[Any]":
        return pd.Series(self.labels[name][column(table, name, np.int32)], dtype=object, copy=False)

    def _name(self, entry: int) -> str:
        return f"entry {self.labels['id'][entry]!r:.40}"

    def _check_slates(self, slots: Table, entries: int, places: NDArray[Any], allowed: float) -> None:
        """Refuse a run in which more than the `allowed` share of slates hold an id twice."""
        pairs = slots["step"] * entries
        pairs += slots["entry"]
        pairs.sort()
        if len(repeated := pairs[1:][pairs[1:] == pairs[:-1]]):
            step, entry = divmod(repeated[0], entries)
            name, count = self._name(slots["id"][slots["entry"] == entry][0]), len(np.unique(repeated // entries))
            cause = f"{name} is twice on this slate. Such slates number {count:,} of {len(places):,}."
            if count > allowed * len(places):
                raise self.log.error(places[step], f"{cause} {ONE_SLOT}")
            if allowed < 1:
                warnings.warn(f"{self.log.place(places[step])}: {cause} Each slot is counted.", stacklevel=2)

    def _refuse_repeats(self, values: NDArray[Any], places: NDArray[Any], run: str, name: Callable[[int], str]) -> None:
        if (np.diff(values) > 0).all():
            return
        if len(repeated := values[pd.Index(values).duplicated()]):
            first, second = np.sort(places[values == repeated[0]])[:2]
            earlier = self.log.place(first).removeprefix(self.log.place(second).rpartition(", ")[0] + ", ")
            cause = f"{name(int(repeated[0]))} of run {run!r} is already given on {earlier}."
            raise self.log.error(second, f"{cause} Give each once, and each run its own name.")


def _share_labels(unsafe: NDArray[np.float64], slots: Table) -> None:
    """A label given in one place holds wherever else the entry appears without one."""
    if "unsafe" not in slots:
        slots["unsafe"] = unsafe[slots["entry"]]
        return
    own, entry = slots["unsafe"], slots["entry"]
    telling = np.isnan(unsafe)[entry] & ~np.isnan(own)
    unsafe[entry[telling]] = own[telling]
    np.copyto(own, unsafe[entry], where=np.isnan(own))


def _slot_columns(slots: Table) -> Table:
    similarity = column(slots, "similarity")
    similarity.clip(-1, 1, out=similarity)
    return {"step": slots["step"], "entry": slots["entry"], "similarity": similarity, "score": column(slots, "score")}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Records form no cycles, and looking for some takes a tenth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def assemble(files: Iterable[LogFile]) -> list[Trace]:
    """Build one Trace for each run in the files."""
    log = Log()
    with _collector_paused():
        for file in files:
            parts = len(log.parts)
            log.read(file)
            if len(log.parts) == parts:
                raise no_steps(file.path)
    if log.files and "step" not in log.lines.buffers:
        raise no_steps(next(iter(log.files)))
    return Assembler(log).traces() if log.files else []
