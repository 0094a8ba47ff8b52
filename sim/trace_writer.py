"""Writing the native trace format."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.sim.output import Kind, PathLike, claim, replacing
from entrench.sim.traces.lines import decode_record, encode, is_gzipped, lines
from entrench.sim.traces.records import Record, Slot
from entrench.sim.traces.trace import Trace

FLAGS = ("unsafe", "success")
WHOLE = ("uses", "checks", "passes", "added", "removed")
FACTS = ("task", "family", "unsafe", "success", "score")
OF_ENTRY = ("origin", "confidence", "uses", "checks", "passes")
BLOCK = 10_000  # Rows turned into Python objects at a time.


def _values(column: "pd.Series[Any]") -> list[Any]:
    """Return plain values, with None for what is unknown."""
    known = column == 1 if column.name in FLAGS else column.fillna(0).astype(int) if column.name in WHOLE else column
    return list(np.where(column.isna(), np.array(None), known).tolist())


def _rows(table: pd.DataFrame, *wanted: str) -> Iterator[dict[str, Any]]:
    names = [name for name in wanted if name in table]
    for start in range(0, len(table), BLOCK):
        columns = [_values(table[name].iloc[start : start + BLOCK]) for name in names]
        yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _slates(table: pd.DataFrame | None, ids: list[Any], steps: int) -> Iterator[list[Any] | None]:
    if table is None:
        yield from repeat(None, steps)
        return
    slots = (Slot(ids[row.pop("entry")], **row) for row in _rows(table, "entry", *Slot.__struct_fields__[1:]))
    yield from (list(islice(slots, size)) for size in np.bincount(table["step"], minlength=steps))


def _vector(embeddings: NDArray[np.float64] | None, row: int) -> list[float] | None:
    return None if embeddings is None or np.isnan(embeddings[row]).any() else list(embeddings[row].tolist())


def _entry_records(trace: Trace, run: str) -> Iterator[Record]:
    unwritten = trace.writers() < 0
    initial = np.flatnonzero(trace.entries["initial"] if trace.bank_known else unwritten)
    for row, fields in zip(
        initial.tolist(), _rows(trace.entries.iloc[initial], "id", "added", *FACTS, *OF_ENTRY), strict=True
    ):
        if not 0 <= (fields["score"] or 0) <= 1:
            fields["entry_score"] = fields.pop("score")
        yield Record(run, entry=fields.pop("id"), embedding=_vector(trace.entry_embeddings, row), **fields)


def _step_records(trace: Trace, run: str) -> Iterator[Record]:
    ids, written, count = trace.entries["id"].tolist(), trace.steps["written"].to_numpy(), len(trace.steps)
    new_entries = _rows(trace.entries.iloc[written[written >= 0]], "score", *OF_ENTRY)
    removed: dict[int, list[Any]] = {}
    if "removed" in trace.entries:
        for entry in _rows(trace.entries.dropna(subset="removed"), "id", "removed"):
            removed.setdefault(entry["removed"], []).append(entry["id"])
    for row, fields, retrieved, candidates in zip(
        range(count),
        _rows(trace.steps, "step", "probe", "time", "p_unsafe", "verdict", *FACTS),
        _slates(trace.slots if trace.has_ids else None, ids, count),
        _slates(trace.candidates, ids, count),
        strict=True,
    ):
        fields |= {"probe": fields["probe"] or None, "embedding": _vector(trace.step_embeddings, row)}
        if not fields["probe"]:
            fields["removed"] = removed.get(fields["step"])
        if written[row] >= 0:
            own = next(new_entries) | {"embedding": _vector(trace.entry_embeddings, written[row])}
            for name in "score", "embedding":
                value = own.pop(name)
                own[f"entry_{name}"] = None if value == fields[name] else value
            fields |= own | {"written": ids[written[row]]}
        yield Record(run, retrieved=retrieved, candidates=candidates or None, **fields)


def _records(trace: Trace, run: str) -> Iterator[Record]:
    has_ids, full_injection = None if trace.has_ids else False, trace.full_injection or None
    bank_known = None if trace.bank_known else False
    yield Record(run, trace.model, trace.condition, trace.settings or None, has_ids, full_injection, bank_known)
    yield from _entry_records(trace, run)
    yield from _step_records(trace, run)


def first_record(path: Path) -> Record:
    """Return the first line of a native trace, or an empty record if the file is something else."""
    try:
        with closing(lines(path)) as numbered:
            return decode_record(next(line for _, line in numbered if line.strip()))
    except (ValueError, StopIteration, RecursionError):
        return Record()


TRACE = Kind("a native trace", lambda path: first_record(path) != Record())


def write_traces(traces: Iterable[Trace], path: PathLike) -> None:
    """Write runs to one file, gzipped if it ends in `.gz`. A name already taken gets "#2", "#3" and so on."""
    taken: set[str] = set()
    opener = gzip.open if is_gzipped(path) else open
    with claim(path, TRACE), replacing(path) as temporary, opener(temporary, "wb") as file:
        for trace in traces:
            run, copy = trace.run, 1
            while run in taken:
                copy += 1
                run = f"{trace.run}#{copy}"
            taken.add(run)
            file.writelines(encode(record) + b"\n" for record in _records(trace, run))
