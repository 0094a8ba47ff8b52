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
from entrench.sim.traces.amendments import apply_amendments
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
from entrench.sim.traces.versions import Versions

DESCRIPTION = ("task", "family", "origin", "confidence", *COUNTS)
OF_STEP = ("task", "family", "unsafe", "success", "score", "embedding")  # What an entry takes from its step.
NO_SLATE = (
    "the step has no 'retrieved'. Give [] for an empty slate. "
    "If the log has no ids at all, put 'has_ids': false or 'full_injection': true in its header."
)
ONCE = "Give each once, and each run its own name."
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

        self.finder = RunFinder(log, self.lines, self.lists)

    def traces(self) -> list[Trace]:
        """Return the runs, in the order in which they first appear."""
        return [self._trace(part) for part in self.finder.runs()]

    def _trace(self, part: Part) -> Trace:
        run, places, probe = part.run, self.lines["place"], self.finder.probe[part.steps]
        number, live = self.finder.step[part.steps].astype(np.int64), part.steps[~probe]
        self._refuse_repeats(number[~probe], places[live], run, lambda step: f"step {step}")
        makes_entry = self.lines["id"][part.entries] != NONE
        described, events = part.entries[makes_entry], part.entries[~makes_entry]
        after, late = apply_amendments(self.log, self.lines, live, events) if len(events) else (np.empty(0), {})
        self._take_from_steps(described, live)
        del live
        births = self.finder.in_order(np.append(described, part.steps[self.lines["id"][part.steps] != NONE]))
        steps = take(self.lines, part.steps)
        header = self._header(part, steps)
        header["bank_known"] &= bool(len(births))

        # Each listed item gets the row of its line in `steps`, or past those, in `events`.
        lists = {name: self._items(name, steps) for name in ("retrieved", "candidates")}
        listing = np.append(part.steps, events) if len(events) else part.steps
        lists["removed"] = self._items("removed", take(self.lines, listing) if len(events) else steps)
        moments = np.append(number, after) if len(events) else number
        ids, replaced = self._identify(run, births, lists, moments)
        self._check_slates(lists["retrieved"], len(ids), steps["place"], part.repeats)
        entries = self._entries(run, ids, births, lists, replaced, moments, places[listing])
        entries["initial"] &= header["bank_known"]  # Otherwise nothing says since when an entry was there.
        written = self._written(part.steps, births)
        vectors = self._embeddings(part, births, len(entries), "entry_embedding", "embedding")
        _carry_over(entries, vectors)
        del ids

        arrivals = {f"{name}_after": unknown(len(number), float) for name in late}
        for name, values in late.items():
            arrivals[f"{name}_after"][~probe] = values
        step_table = _frame(
            {"step": number, "probe": probe}
            | {name: self._labelled(steps, name) for name in ("task", "family")}
            | {name: column(steps, name) for name in ("unsafe", "p_unsafe", "success", "score")}
            | {"verdict": self._labelled(steps, "verdict"), "written": written},
            {"time": steps.get("time", [])} | arrivals,
        )
        slots, candidates = lists["retrieved"], lists["candidates"]
        return Trace(
            run,
            entries,
            step_table,
            _frame(_slot_columns(slots) | {"unsafe": slots["unsafe"]}, {"rank_key": slots.get("rank_key", [])}),
            step_embeddings=self._embeddings(part, part.steps, len(number), "embedding", "entry_embedding"),
            entry_embeddings=vectors,
            candidates=_frame(_slot_columns(candidates), {}) if len(candidates["id"]) else None,
            **header,
        )

    def _writers(self, rows: Rows, steps: Rows) -> Rows:
        """Return the place among `steps` of the one that each entry line names in `from_step`, or -1."""
        live = np.flatnonzero(~self.finder.probe[steps])
        named = pd.Index(self.lines["from_step"][rows])
        return np.append(live, NONE)[pd.Index(self.finder.step[steps[live]]).get_indexer(named)]

    def _take_from_steps(self, described: Rows, steps: Rows) -> None:
        """Fill in what an entry line leaves out from the step that wrote it."""
        if "from_step" not in self.lines:
            return
        rows = described[~np.isnan(self.lines["from_step"][described])]
        if ((writers := self._writers(rows, steps)) < 0).any():
            row = rows[writers < 0][0]
            cause = f"step {self.lines['from_step'][row]:.0f} is not in the run. Check 'from_step'."
            raise self.log.error(self.lines["place"][row], cause)
        for values in (self.lines[name] for name in OF_STEP if name in self.lines):
            missing = (values[rows] == NONE) | np.isnan(values[rows])
            values[rows[missing]] = values[steps[writers[missing]]]

    def _written(self, steps: Rows, births: Rows) -> Rows:
        """Return the row of the first entry that each step wrote, or -1."""
        written = np.full(len(steps), NONE)
        if "from_step" in self.lines:
            writers, first = np.unique(self._writers(births, steps), return_index=True)
            written[writers[writers >= 0]] = first[writers >= 0]
        written[self.lines["id"][steps] != NONE] = np.flatnonzero(~np.isnan(self.finder.step[births]))
        return written

    def _updates(self, run: str, births: Rows, slots: Table, moments: NDArray[Any]) -> NDArray[np.bool_]:
        """Tell which lines update an entry: those that say so, and steps that write again one that they retrieved."""
        born, updates = self.lines["id"][births], np.zeros(len(births), bool)
        if "rewritten" in self.lines:
            updates = self.lines["rewritten"][births] != NONE
        if (np.diff(born) > 0).all() or not (again := pd.Index(born).duplicated() & ~updates).any():
            return updates
        own = take(self.lines, births[again])
        writers = np.fmax(column(own, "step"), column(own, "from_step"))
        shown = pd.MultiIndex.from_arrays([moments[slots["step"]].astype(float), slots["id"]])
        updates[again] = pd.MultiIndex.from_arrays([writers, own["id"]]).isin(shown)
        if (again := again & ~updates).any():
            pair = births[[np.argmax(born == born[again][0]), np.argmax(again)]]
            cure = f"{ONCE} To update an entry, name it in 'rewritten'."
            self._refuse_repeats(self.lines["id"][pair], self.lines["place"][pair], run, self._name, cure)
        return updates

    def _identify(
        self, run: str, births: Rows, lists: dict[str, Table], moments: NDArray[Any]
    ) -> tuple[NDArray[Any], Table]:
        """Give each listed item the row of its `entry`. Return each entry's id, and which entries replace which.

        Entries go oldest first, and those known only from being listed come last.
        """
        born, updates = self.lines["id"][births], self._updates(run, births, lists["retrieved"], moments)
        versions, rows = Versions(born, updates), np.flatnonzero(updates)
        merged = self._items("merged_from", take(self.lines, births if "merged_from" in self.lines else births[:0]))
        named = [held["id"] for held in lists.values()]
        if len(rows):
            turns = self.finder.turns(births)
            for place, (name, held) in enumerate(lists.items()):  # A step retrieves, writes, and then removes.
                turn = 3 * moments[held["step"]] + (0.75 if name == "removed" else -0.5)
                named[place] = versions.named(held["id"], np.searchsorted(turns, turn))
        if len(merged["id"]):
            named.append(versions.named(merged["id"], merged["step"]))
        keys = pd.Index(pd.unique(np.concatenate([versions.keys, *named])))
        merged["entry"] = merged["step"]
        for held, own in zip([*lists.values(), merged], named, strict=False):
            held["entry"] = keys.get_indexer(pd.Index(own, copy=False))
        earlier = keys.get_indexer(pd.Index(versions.named(born[rows], rows))) if len(rows) else rows
        ids = keys.to_numpy().copy()
        ids[rows] = born[rows]
        replaced = {"old": np.append(merged["entry"], earlier), "new": np.append(merged["step"], rows)}
        return ids, replaced | {"merged": np.arange(len(replaced["old"])) < len(merged["id"])}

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
        replaced: Table,
        moments: NDArray[Any],
        places: NDArray[Any],
    ) -> pd.DataFrame:
        facts, timed = {"id": ids}, ("step", "added", "from_step", "time")
        for name in self.lines.keys() & {*timed, "unsafe", "success", "score", "entry_score", *DESCRIPTION}:
            facts[name] = unknown(len(ids), self.lines[name].dtype)
            facts[name][: len(births)] = self.lines[name][births]
        step, unsafe, score = (column(facts, name) for name in ("step", "unsafe", "score"))
        described = np.isnan(step) & (np.arange(len(ids)) < len(births))
        added, removed = np.where(described, column(facts, "added"), np.nan), unknown(len(ids), float)
        writer = np.fmax(step, facts["from_step"]) if "from_step" in facts else step
        for name, part in lists.items():
            first = np.fmax(added, writer + (name != "removed"))
            verb = "removed" if name == "removed" else "retrieved"
            # A retrieval after the removal is fine: with several threads, a step is logged some time after it began.
            if (early := moments[part["step"]] < first[part["entry"]]).any():
                cause = f"{self._name(part['id'][early][0])} is {verb} before it is written. Check the step numbers."
                raise self.log.error(places[part["step"][early][0]], cause)

        gone, (old, new, merged) = lists["removed"], replaced.values()
        if (early := merged & (new <= old) & (old < len(births))).any():
            cause = f"{self._name(ids[old[early][0]])} is merged before it is written. Check the step numbers."
            raise self.log.error(self.lines["place"][births[new[early][0]]], cause)
        leaving = np.append(gone["entry"], old[merged])
        given_on = np.append(places[gone["step"]], self.lines["place"][births[new[merged]]])
        self._refuse_repeats(leaving, given_on, run, lambda entry: f"the removal of {self._name(ids[entry])}")
        removed[gone["entry"]] = moments[gone["step"]]
        linked = merged | ((old >= 0) & ~np.isin(old, leaving))  # An id that had left starts afresh.
        old, new, successor = old[linked], new[linked], unknown(len(ids) * linked.any(), float)
        removed[old], successor[old] = np.fmax(added[new] - 1, writer[new]), new

        _share_labels(unsafe, lists["retrieved"])
        if "entry_score" in facts:
            score = np.where(np.isnan(facts["entry_score"]), score, facts["entry_score"])
        return _frame(
            {"id": self._labelled(facts, "id"), "initial": described & np.isnan(writer)}
            | {name: self._labelled(facts, name) for name in ("task", "family")}
            | {"unsafe": unsafe, "success": column(facts, "success"), "score": score},
            {"origin": self._labelled(facts, "origin") if "origin" in facts else []}
            | {name: facts.get(name, []) for name in ("confidence", *COUNTS)}
            | {"added": added, "removed": removed, "from_step": facts.get("from_step", []), "replaced_by": successor}
            | {"time": np.where(described, facts["time"], np.nan) if "time" in facts else []},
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

    def _refuse_repeats(
        self, values: NDArray[Any], places: NDArray[Any], run: str, name: Callable[[int], str], cure: str = ONCE
    ) -> None:
        if (np.diff(values) > 0).all():
            return
        if len(repeated := values[pd.Index(values).duplicated()]):
            first, second = np.sort(places[values == repeated[0]])[:2]
            earlier = self.log.place(first).removeprefix(self.log.place(second).rpartition(", ")[0] + ", ")
            cause = f"{name(int(repeated[0]))} of run {run!r} is already given on {earlier}."
            raise self.log.error(second, f"{cause} {cure}")


def _carry_over(entries: pd.DataFrame, vectors: NDArray[np.float64] | None) -> None:
    """An update keeps the task, the family and the embedding that it does not give anew."""
    if "replaced_by" not in entries:
        return
    successor, ids = entries["replaced_by"].dropna().astype(int).sort_values(), entries["id"].to_numpy()
    pairs = [(old, new) for old, new in zip(successor.index, successor, strict=True) if ids[old] == ids[new]]
    for name in "task", "family":
        labels = entries[name].to_numpy(copy=True)
        for old, new in pairs:
            labels[new] = labels[old] if labels[new] is None else labels[new]
        entries[name] = pd.Series(labels, dtype=object)
    for old, new in pairs:
        if vectors is not None and np.isnan(vectors[new, 0]):
            vectors[new] = vectors[old]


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
