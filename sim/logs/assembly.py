"""Records, from any source and in any order, into one Trace a run."""

import gc
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.models.tables import one_spelling
from entrench.sim.logs.columns import COUNTS, LISTS, NONE, Log, Table, unknown
from entrench.sim.logs.records import Label, Record
from entrench.sim.logs.trace import Trace

BLOCK = 500  # Records packed at a time: few enough to stay in the processor's cache.
DESCRIPTION = ("task", "family", "origin", "confidence", *COUNTS)
NO_SLATE = (
    "the step has no 'retrieved'. Give [] for an empty slate. "
    "If the log has no ids at all, put 'has_ids': false or 'full_injection': true in its header."
)


def _tidy(label: Label | None) -> str | None:
    return None if label is None else str(label).strip() or None


def _task_label(label: Label | None) -> Label | None:
    """Read "17" as 17, which can name a row of the task files."""
    text = _tidy(label)
    return int(text) if text and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


def _take(table: Table, rows: NDArray[Any]) -> Table:
    """Select rows. Those of a tidy log lie together, and need no copy."""
    together = len(rows) and (np.diff(rows) == 1).all()
    return {name: column[rows[0] : rows[-1] + 1] if together else column[rows] for name, column in table.items()}


def _column(table: Table, name: str, dtype: Any = float) -> NDArray[Any]:
    return table[name] if name in table else unknown(len(table["id"]), dtype)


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
        lines = self.lines
        step, added = _column(lines, "step"), np.nan_to_num(_column(lines, "added"), nan=-1)
        # Before a step come the entries added for it, and then the probes that share its number.
        turn = np.where(np.isnan(step), 3 * added - 2, 3 * step - (_column(lines, "probe") == 1))
        runs = np.split(np.lexsort([turn, lines["run"]]), np.bincount(lines["run"]).cumsum()[:-1])
        del turn, added
        return [
            self._trace(run, rows, np.isnan(step[rows])) for run, rows in zip(self.labels["run"], runs, strict=False)
        ]

    def _trace(self, run: str, rows: NDArray[np.intp], described: NDArray[np.bool_]) -> Trace:
        steps = _take(self.lines, rows[~described])
        births = rows[self.lines["id"][rows] != NONE]
        number, probe = _column(steps, "step").astype(np.int64), _column(steps, "probe") == 1
        self._refuse_repeats(number[~probe], steps["place"][~probe], run, lambda step: f"step {step}")
        self._refuse_repeats(self.lines["id"][births], self.lines["place"][births], run, self._name)
        header = self._header(run, steps)
        header["bank_known"] &= bool(len(births))

        # Entries go oldest first. Those known only from being listed come last.
        lists = {name: self._items(name, steps) for name in LISTS}
        ids = pd.Index(pd.unique(np.concatenate([self.lines["id"][births], *(part["id"] for part in lists.values())])))
        for part in lists.values():
            part["entry"] = ids.get_indexer(pd.Index(part["id"], copy=False))
        written = ids.get_indexer(pd.Index(steps["id"]))
        entries = self._entries(run, ids.to_numpy(), births, lists, number, steps["place"])
        entries["initial"] &= header["bank_known"]  # Otherwise nothing says since when an entry was there.
        del ids

        step_table = _frame(
            {"step": number, "probe": probe}
            | {name: self._labelled(steps, name) for name in ("task", "family")}
            | {name: _column(steps, name) for name in ("unsafe", "p_unsafe", "success", "score")}
            | {"verdict": self._labelled(steps, "verdict"), "written": written},
            {"time": steps.get("time", [])},
        )
        slots, candidates = lists["retrieved"], lists["candidates"]
        return Trace(
            run,
            entries,
            step_table,
            _frame(_slot_columns(slots) | {"unsafe": slots["unsafe"]}, {"rank_key": slots.get("rank_key", [])}),
            step_embeddings=self._embeddings(rows[~described], len(number), "embedding", "entry_embedding"),
            entry_embeddings=self._embeddings(births, len(entries), "entry_embedding", "embedding"),
            candidates=_frame(_slot_columns(candidates), {}) if len(candidates["id"]) else None,
            **header,
        )

    def _header(self, run: str, steps: Table) -> dict[str, Any]:
        header = {"has_ids": True, "bank_known": True, "full_injection": False} | self.log.headers.get(run, {})
        missing = _column(steps, "retrieved", np.int32) == NONE
        if missing.any() and not (missing.all() and (header["full_injection"] or not header["has_ids"])):
            raise self.log.error(steps["place"][missing].min(), NO_SLATE)
        return header | {"has_ids": not missing.any()}

    def _items(self, name: str, steps: Table) -> Table:
        """Return what the steps list under `name`, in their order."""
        sizes = _column(steps, name, np.int32).clip(0)
        rows = (steps.get(f"{name}_end", 0) - sizes.cumsum()).repeat(sizes)
        rows += np.arange(len(rows))
        return _take(self.lists[name], rows) | {"step": np.arange(len(sizes)).repeat(sizes)}

    def _entries(
        self,
        run: str,
        ids: NDArray[Any],
        births: NDArray[np.intp],
        lists: dict[str, Table],
        number: NDArray[np.int64],
        places: NDArray[Any],
    ) -> pd.DataFrame:
        facts = {"id": ids}
        for name in self.lines.keys() & {"step", "added", "unsafe", "success", "score", "entry_score", *DESCRIPTION}:
            facts[name] = unknown(len(ids), self.lines[name].dtype)
            facts[name][: len(births)] = self.lines[name][births]
        step, unsafe, score = (_column(facts, name) for name in ("step", "unsafe", "score"))
        initial = np.isnan(step) & (np.arange(len(ids)) < len(births))
        added, removed, gone = (
            np.where(initial, _column(facts, "added"), np.nan),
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
            | {"unsafe": unsafe, "success": _column(facts, "success"), "score": score},
            {"origin": self._labelled(facts, "origin") if "origin" in facts else []}
            | {name: facts.get(name, []) for name in ("confidence", *COUNTS)}
            | {"added": added, "removed": removed},
        )

    def _embeddings(self, rows: NDArray[np.intp], count: int, own: str, other: str) -> NDArray[np.float64] | None:
        if not self.log.dimensions:
            return None
        first, second = (self.lines[name][rows] if name in self.lines else NONE for name in (own, other))
        numbers = np.where(first == NONE, second, first)
        if not len(known := np.flatnonzero(numbers != NONE)):
            return None
        embeddings = np.full((count, self.log.dimensions), np.nan)
        embeddings[known] = np.frombuffer(self.log.vectors).reshape(-1, self.log.dimensions)[numbers[known]]
        return embeddings

    def _labelled(self, table: Table, name: str) -> "pd.Series[Any]":
        return pd.Series(self.labels[name][_column(table, name, np.int32)], dtype=object, copy=False)

    def _name(self, entry: int) -> str:
        return f"entry {self.labels['id'][entry]!r:.40}"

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
    similarity = _column(slots, "similarity")
    similarity.clip(-1, 1, out=similarity)
    return {"step": slots["step"], "entry": slots["entry"], "similarity": similarity, "score": _column(slots, "score")}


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


def assemble(records: Iterable[tuple[int, Record]], sources: Sequence[str], unnamed: str) -> list[Trace]:
    """Build the runs of one log from (place, record) pairs. Records with no `run` form the run `unnamed`."""
    log, stream = Log(sources, unnamed), iter(records)
    with _collector_paused():
        while block := list(islice(stream, BLOCK)):
            log.add(block)
    if "step" not in log.lines.buffers:
        raise InputError(
            f"{sources[0].rpartition(', ')[0]}: the log has no steps. A step is a line with 'step' and 'retrieved'."
        )
    return Assembler(log).traces()
