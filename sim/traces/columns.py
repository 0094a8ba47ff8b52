"""The records of a log, packed into columns a block at a time: a million steps as Python objects take gigabytes."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress, count, islice
from operator import iadd, itemgetter
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import astuple
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.sim.traces.extras import Extras
from entrench.sim.traces.records import HEADER_FIELDS, Record, Slot, check, header_of, is_header, one_entry_each

Table: TypeAlias = dict[str, NDArray[Any]]
Rows: TypeAlias = NDArray[np.intp]
Span: TypeAlias = tuple[Any, Any]

BLOCK = 500  # Records packed at a time: few enough to stay in the processor's cache.
NONE = -1  # The number of an absent step, entry or label.
FILE_LINES = 10**12  # A place is a line number, plus this for each file before its own.
NATIVE_REPEATS = 0.02  # An entry can be shown twice by accident. More often than this, the ids are at fault.
STEPS = ("step", "added", "from_step", "amend", "after_step")
NUMBERS = (*STEPS, "probe", "time", "unsafe", "p_unsafe", "success", "score", "entry_score", "confidence")
COUNTS = ("uses", "checks", "passes")
LABELS = ("task", "family", "verdict", "origin")
VECTORS = ("embedding", "entry_embedding")
LISTS = {
    "retrieved": ("similarity", "score", "unsafe", "rank_key"),
    "candidates": ("similarity", "score"),
    "removed": (),
    "merged_from": (),
}
NOT_PACKED = frozenset(HEADER_FIELDS) - {"run"}


class Numbering(defaultdict[Any, int]):
    """Numbers each label in the order in which it is first looked up."""

    def __init__(self) -> None:
        super().__init__(count().__next__, {None: NONE})

    def numbers(self, labels: list[Any]) -> NDArray[np.int32]:
        # One lookup of many keys waits less for memory than a loop does.
        found = itemgetter(*labels)(self)
        return np.fromiter(found if len(labels) > 1 else [found], np.int32, len(labels))

    def labels(self) -> list[Any]:
        """Return the labels by number. The last is None, so that NONE finds it."""
        return [*self, None][1:]


class Ids:
    """Numbers entry ids in two stages, since a dictionary of a million of them spends seconds waiting for memory.

    Each mention first gets the next number. `resolve` then merges equal ones by their 64-bit hashes, two of which
    collide in about one in ten million logs of a million entries.
    """

    def __init__(self) -> None:
        self._hashes, self._blocks = bytearray(), deque[bytes]()

    def mentions(self, ids: list[Any]) -> NDArray[np.int32]:
        names, first = list(map(str, ids)), len(self._hashes) // 8  # 7 and "7" are one entry.
        self._hashes += np.fromiter(map(hash, names), np.int64, len(names)).data
        self._blocks.append(msgspec.msgpack.encode(names))
        return np.arange(first, first + len(names), dtype=np.int32)

    def resolve(self) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """Return each mention's entry number, and each entry's id. NONE finds the last of each, which is no entry."""
        numbers = pd.factorize(np.frombuffer(self._hashes, np.int64))[0].astype(np.int32)
        self._hashes = bytearray()
        is_new = iter(np.diff(np.maximum.accumulate(numbers), prepend=NONE).astype(bool).tobytes())
        names: list[Any] = []
        while self._blocks:
            names += compress(msgspec.msgpack.decode(self._blocks.popleft()), is_new)
        return np.append(numbers, np.int32(NONE)), np.array([*names, None], object)


def name_place(sources: Sequence[str], place: int) -> str:
    return f"{sources[place // FILE_LINES]} {place % FILE_LINES}"


def unknown(rows: int, dtype: Any) -> NDArray[Any]:
    return np.full(rows, np.nan if np.dtype(dtype).kind == "f" else NONE, dtype)


def column(table: Table, name: str, dtype: Any = float) -> NDArray[Any]:
    return table[name] if name in table else unknown(len(table["id"]), dtype)


def take(table: Table, rows: NDArray[Any]) -> Table:
    """Select rows. Those of a tidy log lie together, and need no copy."""
    together = len(rows) and (np.diff(rows) == 1).all()
    return {name: values[rows[0] : rows[-1] + 1] if together else values[rows] for name, values in table.items()}


def list_items(items: Table, sizes: NDArray[Any], ends: NDArray[Any] | int) -> Table:
    """Return the items of the lists that have these sizes and ends. `step` counts the lists from 0."""
    sizes = sizes.clip(0)
    rows = (ends - sizes.cumsum()).repeat(sizes)
    rows += np.arange(len(rows))
    return take(items, rows) | {"step": np.arange(len(sizes)).repeat(sizes)}


class Columns:
    """A growing table. A column takes no room until a block has a value for it."""

    def __init__(self) -> None:
        self.rows = 0
        self.buffers: dict[str, tuple[np.dtype[Any], bytearray]] = {}

    def extend(self, rows: int, block: Table) -> None:
        for name in block.keys() - self.buffers.keys():
            self.buffers[name] = block[name].dtype, bytearray(unknown(self.rows, block[name].dtype).data)
        for name, (dtype, buffer) in self.buffers.items():
            buffer += (block[name] if name in block else unknown(rows, dtype)).data
        self.rows += rows

    def table(self) -> Table:
        return {name: np.frombuffer(buffer, dtype) for name, (dtype, buffer) in self.buffers.items()}


def _floats(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, float, len(values))  # None becomes NaN.


def _given(items: Sequence[Any]) -> dict[str, list[Any]]:
    """Return the values of each field that some item has."""
    fields = items[0].__struct_fields__ if items else ()
    flat: list[Any] = reduce(iadd, map(astuple, items), [])  # Several times faster than fetching each attribute.
    columns = {name: flat[start :: len(fields)] for start, name in enumerate(fields) if name not in NOT_PACKED}
    return {name: held for name, held in columns.items() if held[0] is not None or held.count(None) < len(held)}


@dataclass
class LogFile:
    """The records of one file or folder, each with its place. `sources` and `spans` can grow while they are read."""

    path: str
    records: Iterable[tuple[int, Record]]
    sources: Sequence[str]
    """Each file, and what is counted in it, such as "log.jsonl, line"."""
    unnamed: str
    """The run of records that name none."""
    repeats: float = NATIVE_REPEATS
    """The share of a run's slates that may hold an id twice."""
    spans: dict[str, Span] = field(default_factory=dict)
    """The first and the last order key of each run whose steps the reader numbered by such keys."""
    extras: dict[int, Extras] = field(default_factory=dict)
    """By line, the further fields of the steps that are read and not yet packed."""


@dataclass
class Part:
    """What one file holds of one run. `steps` are rows of the log's `lines`, and `entries` all its other rows."""

    number: int
    file: str
    run: str
    named: bool
    header: dict[str, Any] | None
    span: Span | None
    repeats: float
    entries: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    steps: Rows = field(default_factory=lambda: np.empty(0, np.intp))


class Log:
    """The runs of some files. `lines` has a row for each line but the headers, and `lists` for each item listed."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self.parts: list[Part] = []
        self.files: dict[str, int] = {}  # The length of each file's embeddings.
        self.labels = {name: Numbering() for name in (*LABELS, "extras")}
        self.ids = Ids()
        self.lines = Columns()
        self.lists = {name: Columns() for name in LISTS}
        self.vectors = bytearray()

    def read(self, file: LogFile) -> None:
        self._file, self._runs, self._headers = file, Numbering(), dict[str, dict[str, Any]]()
        self.files[file.path], records = 0, iter(file.records)
        while block := list(islice(records, BLOCK)):
            self._add(block)
        self.sources += file.sources
        for run in dict.fromkeys([*self._runs.labels()[:-1], *self._headers]):
            named, header, span = run != file.unnamed, self._headers.get(run), file.spans.get(run)
            self.parts.append(Part(len(self.parts), file.path, run, named, header, span, file.repeats))

    def dimensions(self, part: Part) -> int:
        return self.files[part.file]

    def place(self, place: int) -> str:
        return name_place([*self.sources, *self._file.sources], place)

    def error(self, place: int, cause: str) -> InputError:
        return InputError(f"{self.place(place)}: {cause}")

    def _add(self, block: Iterable[tuple[int, Record]]) -> None:
        places: list[int] = []
        records: list[Record] = []
        start, unnamed = len(self.sources) * FILE_LINES, self._file.unnamed
        for place, record in block:
            place += start
            try:
                check(record)
            except ValueError as error:
                raise self.error(place, str(error)) from None
            if record.step is None and is_header(record):
                self._add_header(place, record, first=not (records or len(self._runs) > 1 or self._headers))
            else:
                record.run = unnamed if record.run is None else str(record.run)
                if record.rewritten is None and type(record.written) is not list:
                    places.append(place)
                    records.append(record)
                else:
                    records += (parts := one_entry_each(record))
                    places += [place] * len(parts)
        if records:
            self._add_lines(places, records)

    def _add_header(self, place: int, record: Record, first: bool) -> None:
        if record == Record() and not first:
            raise self.error(place, "this is no header, and has neither 'step' nor 'entry'. Add one, in lower case.")
        run = self._file.unnamed if record.run is None else str(record.run)
        header = header_of(record, name_place(self._file.sources, place - len(self.sources) * FILE_LINES))
        if self._headers.setdefault(run, header) != header:
            raise self.error(place, f"run {run!r} already has another header. Give each run its own name.")

    def _add_lines(self, places: list[int], records: list[Record]) -> None:
        made = [record.entry if record.written is None else record.written for record in records]
        given = _given(records)
        block: Table = {"place": np.array(places), "id": unknown(len(made), np.int32)}
        making = [entry is not None for entry in made] if None in made else None
        block["id"][making or slice(None)] = self.ids.mentions([*compress(made, making)] if making else made)
        if "rewritten" in given:
            block["rewritten"] = np.array([NONE if entry is None else 1 for entry in given["rewritten"]], np.int8)
        block["run"] = self._runs.numbers(given["run"]) + len(self.parts)
        block |= {name: _floats(given[name]) for name in NUMBERS + COUNTS if name in given}
        block |= {name: self.labels[name].numbers(given[name]) for name in LABELS if name in given}
        if extras := self._file.extras:
            block["extras"] = self.labels["extras"].numbers([extras.pop(place % FILE_LINES, None) for place in places])
        for name in filter(given.get, LISTS):
            block[name] = np.array([NONE if items is None else len(items) for items in given[name]], np.int32)
            self._add_items(name, reduce(iadd, filter(None, given[name]), []))
        for name in filter(given.get, VECTORS):
            block[name] = np.array(list(map(self._add_vector, places, given[name])))
        self.lines.extend(len(records), block)

    def _add_items(self, name: str, items: list[Any]) -> None:
        if items:
            kinds = set(map(type, items))
            if Slot in kinds and len(kinds) > 1:
                items = [item if type(item) is Slot else Slot(item) for item in items]
            given = _given(items) if Slot in kinds else {"id": items}
            block = {fact: _floats(given[fact]) for fact in LISTS[name] if fact in given}
            ids = self.ids.mentions(given["id"])
            self.lists[name].extend(len(items), block | {"id": ids})

    def _add_vector(self, place: int, vector: list[float] | None) -> int:
        """Store an embedding, and return where it starts in `vectors`."""
        if vector is None:
            return NONE
        dimensions = self.files[self._file.path] = self.files[self._file.path] or len(vector)
        if len(vector) != dimensions:
            raise self.error(place, other_length(len(vector), dimensions))
        self.vectors += np.array(vector, float).data
        return len(self.vectors) // 8 - dimensions


def other_length(length: int, dimensions: int) -> str:
    return f"the embedding has {length} numbers, and earlier ones {dimensions}. Use one embedder in a file."
