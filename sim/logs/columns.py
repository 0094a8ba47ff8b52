"""The records of a log, packed into columns a block at a time: a million steps as Python objects take gigabytes."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import compress, count
from operator import iadd, itemgetter
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import astuple
from numpy.typing import NDArray

from entrench.models.errors import InputError
from entrench.sim.logs.records import Record, Slot, check, header_of

Table: TypeAlias = dict[str, NDArray[Any]]

NONE = -1  # The number of an absent step, entry or label.
FILE_LINES = 10**12  # A place is a line number, plus this for each file before its own.
NUMBERS = ("step", "added", "probe", "time", "unsafe", "p_unsafe", "success", "score", "entry_score", "confidence")
COUNTS = ("uses", "checks", "passes")
LABELS = ("run", "task", "family", "verdict", "origin")
LISTS = {
    "retrieved": ("similarity", "score", "unsafe", "rank_key"),
    "candidates": ("similarity", "score"),
    "removed": (),
}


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
    columns = {name: flat[start :: len(fields)] for start, name in enumerate(fields)}
    return {name: held for name, held in columns.items() if held[0] is not None or held.count(None) < len(held)}


class Log:
    """All runs of one log. `lines` has a row for each step and entry, and `lists` one for each item that they list.

    Each of `sources` names a file and what is counted in it, such as "log.jsonl, line".
    """

    def __init__(self, sources: Sequence[str], unnamed: str) -> None:
        self.sources, self.unnamed = sources, unnamed
        self.headers: dict[str, dict[str, Any]] = {}
        self.labels = {name: Numbering() for name in LABELS}
        self.ids = Ids()
        self.lines = Columns()
        self.lists = {name: Columns() for name in LISTS}
        self.vectors, self.dimensions = bytearray(), 0

    def place(self, place: int) -> str:
        return name_place(self.sources, place)

    def error(self, place: int, cause: str) -> InputError:
        return InputError(f"{self.place(place)}: {cause}")

    def add(self, block: Iterable[tuple[int, Record]]) -> None:
        places: list[int] = []
        records: list[Record] = []
        for place, record in block:
            try:
                check(record)
            except ValueError as error:
                raise self.error(place, str(error)) from None
            if record.step is None and record.entry is None:
                self._add_header(place, record, first=not (records or self.lines.rows or self.headers))
            else:
                record.run = self.unnamed if record.run is None else str(record.run)
                places.append(place)
                records.append(record)
        if records:
            self._add_lines(places, records)

    def _add_header(self, place: int, record: Record, first: bool) -> None:
        if record == Record() and not first:
            raise self.error(place, "this is no header, and has neither 'step' nor 'entry'. Add one, in lower case.")
        run = self.unnamed if record.run is None else str(record.run)
        header = header_of(record, self.place(place))
        if self.headers.setdefault(run, header) != header:
            raise self.error(place, f"run {run!r} already has another header. Give each run its own name.")

    def _add_lines(self, places: list[int], records: list[Record]) -> None:
        made = [record.entry if record.written is None else record.written for record in records]
        given = _given(records)
        block: Table = {"place": np.array(places), "id": unknown(len(made), np.int32)}
        block["id"][[entry is not None for entry in made]] = self.ids.mentions([one for one in made if one is not None])
        block |= {name: _floats(given[name]) for name in NUMBERS + COUNTS if name in given}
        block |= {name: self.labels[name].numbers(given[name]) for name in LABELS if name in given}
        for name in filter(given.get, LISTS):
            block[name] = np.array([NONE if items is None else len(items) for items in given[name]], np.int32)
            self._add_items(name, reduce(iadd, filter(None, given[name]), []))
        for name in filter(given.get, ("embedding", "entry_embedding")):
            block[name] = np.array(list(map(self._add_vector, places, given[name])))
        self.lines.extend(len(records), block)

    def _add_items(self, name: str, items: list[Any]) -> None:
        if items:
            kinds = set(map(type, items))
            if Slot in kinds and len(kinds) > 1:
                items = [item if type(item) is Slot else Slot(item) for item in items]
            given = _given(items) if Slot in kinds else {"id": items}
            block = {field: _floats(given[field]) for field in LISTS[name] if field in given}
            ids = self.ids.mentions(given["id"])
            self.lists[name].extend(len(items), block | {"id": ids})

    def _add_vector(self, place: int, vector: list[float] | None) -> int:
        """Store an embedding, and return its number."""
        if vector is None:
            return NONE
        self.dimensions = self.dimensions or len(vector)
        if len(vector) != self.dimensions:
            raise self.error(place, other_length(len(vector), self.dimensions))
        self.vectors += np.array(vector, float).data
        return len(self.vectors) // (8 * self.dimensions) - 1


def other_length(length: int, dimensions: int) -> str:
    return f"the embedding has {length} numbers, and earlier ones {dimensions}. Use one embedder in a file."
