"""Records, from any source and in any order, into one Trace a run."""

import gc
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from entrench.sim.traces.amendments import apply_amendments
from entrench.sim.traces.columns import (
    NONE,
    Log,
    LogFile,
    Part,
    Rows,
    Table,
    column,
    take,
    unknown,
)
from entrench.sim.traces.entries import EntryAssembler, carry_over
from entrench.sim.traces.extras import extras_table
from entrench.sim.traces.packed import PackedLog, frame
from entrench.sim.traces.runs import no_steps
from entrench.sim.traces.trace import Trace

NO_SLATE = (
    "the step has no 'retrieved'. Give [] for an empty slate. "
    "If the log has no ids at all, put 'has_ids': false or 'full_injection': true in its header."
)
ONE_SLOT = (
    "Either the id does not tell entries apart, as a file's name does not tell its chunks, or an entry or a step is "
    "logged twice. Give each entry its own id, or read the log through a mapping with 'repeats = \"merge\"' to "
    'count it once, or "keep" to count each slot.'
)

Vectors: TypeAlias = NDArray[np.float64] | None


class Assembler:
    """Cuts a packed log into its runs, and checks what no single line can show."""

    def __init__(self, packed: PackedLog) -> None:
        self.packed, self.log, self.lines, self.finder = packed, packed.log, packed.lines, packed.finder
        self.entries = EntryAssembler(packed)
        self.extras = extras_table(packed.extras)

    def traces(self) -> list[Trace]:
        """Return the runs, in the order in which they first appear."""
        return [self._trace(part) for part in self.finder.runs()]

    def _trace(self, part: Part) -> Trace:
        run, places, probe = part.run, self.lines["place"], self.finder.probe[part.steps]
        number, live = self.finder.step[part.steps].astype(np.int64), part.steps[~probe]
        self.packed.refuse_repeats(number[~probe], places[live], run, lambda step: f"step {step}")
        makes_entry = self.lines["id"][part.entries] != NONE
        described, events = part.entries[makes_entry], part.entries[~makes_entry]
        after, late = apply_amendments(self.log, self.lines, live, events) if len(events) else (np.empty(0), {})
        self.entries.take_from_steps(described, live)
        del live
        births = self.finder.in_order(np.append(described, part.steps[self.lines["id"][part.steps] != NONE]))
        steps = take(self.lines, part.steps)
        header = self._header(part, steps)
        header["bank_known"] &= bool(len(births))

        # Each listed item gets the row of its line in `steps`, or past those, in `events`.
        lists = {name: self.packed.items(name, steps) for name in ("retrieved", "candidates")}
        listing = np.append(part.steps, events) if len(events) else part.steps
        lists["removed"] = self.packed.items("removed", take(self.lines, listing) if len(events) else steps)
        moments = np.append(number, after) if len(events) else number
        ids, replaced = self.entries.identify(run, births, lists, moments)
        self._check_slates(lists["retrieved"], len(ids), steps["place"], part.repeats)
        entries = self.entries.table(run, ids, births, lists, replaced, moments, places[listing])
        entries["initial"] &= header["bank_known"]  # Otherwise nothing says since when an entry was there.
        written = self.entries.written(part.steps, births)
        of_steps, vectors = self._embeddings(part, births, len(entries))
        carry_over(entries, vectors)
        del ids

        arrivals = {f"{name}_after": unknown(len(number), float) for name in late}
        for name, values in late.items():
            arrivals[f"{name}_after"][~probe] = values
        step_table = frame(
            {"step": number, "probe": probe}
            | {name: self.packed.labelled(steps, name) for name in ("task", "family")}
            | {name: column(steps, name) for name in ("unsafe", "p_unsafe", "success", "score")}
            | {"verdict": self.packed.labelled(steps, "verdict"), "written": written},
            {"time": steps.get("time", [])} | arrivals,
        )
        slots, candidates = lists["retrieved"], lists["candidates"]
        return Trace(
            run,
            entries,
            step_table,
            frame(_slot_columns(slots) | {"unsafe": slots["unsafe"]}, {"rank_key": slots.get("rank_key", [])}),
            step_embeddings=of_steps,
            entry_embeddings=vectors,
            candidates=frame(_slot_columns(candidates), {}) if len(candidates["id"]) else None,
            extras=self._extras(steps),
            **header,
        )

    def _extras(self, steps: Table) -> pd.DataFrame | None:
        return None if self.extras.empty else self.extras.iloc[column(steps, "extras", np.int32)].reset_index(drop=True)

    def _header(self, part: Part, steps: Table) -> dict[str, Any]:
        header = {"has_ids": True, "bank_known": True, "full_injection": False} | (part.header or {})
        missing = column(steps, "retrieved", np.int32) == NONE
        if missing.any() and not (missing.all() and (header["full_injection"] or not header["has_ids"])):
            raise self.log.error(steps["place"][missing].min(), NO_SLATE)
        return header | {"has_ids": not missing.any()}

    def _vector_starts(self, rows: Rows, count: int, own: str, other: str) -> Rows:
        """Return where each row's embedding starts in the log's `vectors`, or NONE, for `count` rows in all."""
        first, second = (self.lines[name][rows] if name in self.lines else NONE for name in (own, other))
        starts = np.full(count, NONE)
        starts[: len(rows)] = np.where(first == NONE, second, first)
        return starts

    def _embeddings(self, part: Part, births: Rows, entries: int) -> tuple[Vectors, Vectors]:
        """Return the steps' and the entries' embeddings. They are most of a log, so equal stretches share memory."""
        if not (dimensions := self.log.dimensions(part)):
            return None, None
        stored = np.frombuffer(self.log.vectors)

        def gathered(starts: Rows) -> Vectors:
            if not (known := starts != NONE).any():
                return None
            if known.all() and (np.diff(starts) == dimensions).all():
                return stored[starts[0] : starts[-1] + dimensions].reshape(-1, dimensions)
            embeddings = sliding_window_view(stored, dimensions)[starts.clip(0)]
            embeddings[~known] = np.nan
            return np.asarray(embeddings)

        asked = self._vector_starts(part.steps, len(part.steps), "embedding", "entry_embedding")
        held = self._vector_starts(births, entries, "entry_embedding", "embedding")
        vectors = gathered(held)
        if vectors is not None and NONE not in asked and np.array_equal(held[-len(asked) :], asked):
            return vectors[-len(asked) :], vectors
        return gathered(asked), vectors

    def _check_slates(self, slots: Table, entries: int, places: NDArray[Any], allowed: float) -> None:
        """Refuse a run in which more than the `allowed` share of slates hold an id twice."""
        pairs = slots["step"] * entries
        pairs += slots["entry"]
        pairs.sort()
        if len(repeated := pairs[1:][pairs[1:] == pairs[:-1]]):
            step, entry = divmod(repeated[0], entries)
            name, count = self.packed.name(slots["id"][slots["entry"] == entry][0]), len(np.unique(repeated // entries))
            cause = f"{name} is twice on this slate. Such slates number {count:,} of {len(places):,}."
            if count > allowed * len(places):
                raise self.log.error(places[step], f"{cause} {ONE_SLOT}")
            if allowed < 1:
                warnings.warn(f"{self.log.place(places[step])}: {cause} Each slot is counted.", stacklevel=2)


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
    return Assembler(PackedLog(log)).traces() if log.files else []
