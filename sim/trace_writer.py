"""Writing the native trace format."""

import gzip
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from heapq import heappop, heappush
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from entrench.sim.output import Kind, PathLike, claim, replacing
from entrench.sim.traces.lines import decode_record, encode, is_gzipped, lines
from entrench.sim.traces.records import OF_ENTRY, Record, Slot
from entrench.sim.traces.trace import Trace, optional

FLAGS = ("unsafe", "success")
WHOLE = ("uses", "checks", "passes", "added", "removed", "from_step", "score_after", "verdict_after")
FACTS = ("task", "family", "unsafe", "success", "score")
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


def _changes(trace: Trace) -> defaultdict[int, dict[str, Any]]:
    """Return by row the `rewritten` of each entry that shares its id, and the `merged_from` of each that has one."""
    ids, numbers, changes = trace.entries["id"].tolist(), trace.entry_numbers(), defaultdict[int, dict[str, Any]](dict)
    for row in np.flatnonzero((np.bincount(numbers)[numbers] > 1) & ~trace.from_start()).tolist():
        changes[row]["rewritten"] = ids[row]
    successor = optional(trace.entries, "replaced_by")
    for old in np.flatnonzero(successor >= 0).tolist():
        if ids[old] != ids[new := int(successor[old])]:
            changes[new].setdefault("merged_from", []).append(ids[old])
    return changes


def _identity(name: str, id: Any, changes: dict[str, Any]) -> dict[str, Any]:
    return changes if "rewritten" in changes else {name: id, **changes}


def _entry_records(trace: Trace, run: str, changes: dict[int, dict[str, Any]]) -> Iterator[Record]:
    unwritten = trace.entries["initial"] if trace.bank_known else trace.writers() < 0
    rows = np.flatnonzero(unwritten | (optional(trace.entries, "from_step") >= 0))
    names = "id", "added", "from_step", "time", *FACTS, *OF_ENTRY
    for row, fields in zip(rows.tolist(), _rows(trace.entries.iloc[rows], *names), strict=True):
        if not 0 <= (fields["score"] or 0) <= 1:
            fields["entry_score"] = fields.pop("score")
        identity = _identity("entry", fields.pop("id"), changes.get(row, {}))
        yield Record(run, embedding=_vector(trace.entry_embeddings, row), **identity, **fields)


def _removals(trace: Trace) -> dict[int, list[Any]]:
    """Return by step the ids that left at its end, other than by an update or a merge."""
    removed: dict[int, list[Any]] = {}
    for entry in _rows(trace.entries[np.isfinite(trace.deletions())], "id", "removed"):
        removed.setdefault(entry["removed"], []).append(entry["id"])
    return removed


def _step_records(trace: Trace, run: str, changes: dict[int, dict[str, Any]]) -> Iterator[Record]:
    ids, written, count = trace.entries["id"].tolist(), trace.steps["written"].to_numpy(), len(trace.steps)
    written = np.where(optional(trace.entries, "from_step")[written] >= 0, -1, written) if len(ids) else written
    new_entries = _rows(trace.entries.iloc[written[written >= 0]], "score", *OF_ENTRY)
    removed, late = _removals(trace), list[tuple[int, int, str, Any]]()

    def amendments(before: float) -> Iterator[Record]:
        while late and late[0][0] < before:
            after, step, name, value = heappop(late)
            yield Record(run, amend=step, after_step=after, **{name: value})

    for row, fields, retrieved, candidates in zip(
        range(count),
        _rows(trace.steps, "step", "probe", "time", "p_unsafe", "verdict", *FACTS, "score_after", "verdict_after"),
        _slates(trace.slots if trace.has_ids else None, ids, count),
        _slates(trace.candidates, ids, count),
        strict=True,
    ):
        if late:
            yield from amendments(fields["step"])
        fields |= {"probe": fields["probe"] or None, "embedding": _vector(trace.step_embeddings, row)}
        if not fields["probe"]:
            fields["removed"] = removed.pop(fields["step"], None)
        if written[row] >= 0:
            own = next(new_entries) | {"embedding": _vector(trace.entry_embeddings, written[row])}
            for name in "score", "embedding":
                value = own.pop(name)
                own[f"entry_{name}"] = None if value == fields[name] else value
            fields |= own | _identity("written", ids[written[row]], changes.get(written[row], {}))
        for name in "score", "verdict":
            if (after := fields.pop(f"{name}_after", None)) is not None:
                heappush(late, (after, fields["step"], name, fields.pop(name)))
        yield Record(run, retrieved=retrieved, candidates=candidates or None, **fields)
    yield from amendments(np.inf)
    yield from (Record(run, removed=gone, after_step=after) for after, gone in removed.items())


def _records(trace: Trace, run: str) -> Iterator[Record]:
    flags = None if trace.has_ids else False, trace.full_injection or None, None if trace.bank_known else False
    yield Record(run, trace.model, trace.condition, trace.settings or None, *flags, trace.tape)
    changes = _changes(trace)
    yield from _entry_records(trace, run, changes)
    yield from _step_records(trace, run, changes)


def first_record(path: Path) -> Record:
    """Return the first line of a native trace, or an empty record if the file is something else."""
    try:
        with closing(lines(path)) as numbered:
            return decode_record(next(line for _, line in numbered if line.strip()))
    except (ValueError, StopIteration, RecursionError):
        return Record()


TRACE = Kind("a native trace", lambda path: first_record(path) != Record())


def write_traces(traces: Iterable[Trace], path: PathLike) -> None:
    """Write runs to one native trace, which is replaced only once all are written.

    Parameters
    ----------
    traces
        The runs. A name that is already taken gets "#2", "#3" and so on.
    path
        The file, which is gzipped if its name ends in `.gz`.
    """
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
