"""Logging someone's own memory system as a native trace, a line at a time."""

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, Self

from msgspec import to_builtins

from entrench.models.errors import InputError, suggestion
from entrench.sim.output import PathLike, check_writable, locked
from entrench.sim.traces import lines as trace_lines
from entrench.sim.traces.assembly import NO_SLATE
from entrench.sim.traces.columns import other_length
from entrench.sim.traces.lines import decode_record, encode, is_gzipped, json_lines
from entrench.sim.traces.records import HEADER_FIELDS, Record, Slot, check, explain, header_of

FIELDS = [name for name in Record.__struct_fields__ if name not in (*HEADER_FIELDS, "entry", "retrieved")]


class History:
    """What a run has logged so far, as far as it limits what can follow."""

    def __init__(self) -> None:
        self.steps: set[int] = set()
        self.next_step = 0
        self.has_ids: bool | None = None
        self.first: dict[str, float] = {}  # The first step that could retrieve each entry that a line made.
        self.seen: dict[str, float] = {}  # The first that did.
        self.removed: dict[str, int] = {}

    def add(self, record: Record) -> None:
        """Take in a step or an entry. If it contradicts the others, raise a ValueError and change nothing."""
        step, made = record.step, record.entry if record.step is None else record.written
        first = step + 1 if step is not None else -1 if record.added is None else record.added
        items = [*(record.retrieved or ()), *(record.candidates or ())]
        listed = {str(item.id if isinstance(item, Slot) else item) for item in items}
        if made is not None:
            self._check_new(str(made), first, listed, written=step is not None)
        if step is not None:
            self._check_step(record, step, listed)
            self.has_ids = record.retrieved is not None
            self.next_step = max(self.next_step, step + (not record.probe))
            self.steps.update(() if record.probe else [step])
            self.removed.update(dict.fromkeys(map(str, record.removed or ()), step))
            for entry in listed:
                self.seen[entry] = min(self.seen.get(entry, step), step)
        if made is not None:
            self.first[str(made)] = first - (step is not None) / 2  # A step can remove its own entry.

    def _check_new(self, entry: str, first: int, listed: set[str], written: bool) -> None:
        if entry in self.first:
            raise ValueError(f"entry {entry!r:.40} is already in the log. Give each entry its own id.")
        if entry in listed or min(self.seen.get(entry, inf), self.removed.get(entry, inf) + written) < first:
            raise ValueError(f"entry {entry!r:.40} is retrieved or removed before it is written. Log them in order.")

    def _check_step(self, record: Record, step: int, listed: set[str]) -> None:
        if step in self.steps and not record.probe:
            raise ValueError(f"step {step} is already in the log. Leave out 'step' to have it numbered.")
        if self.has_ids not in (None, record.retrieved is not None):
            raise ValueError("some steps have 'retrieved' and some do not. Give it for all, [] for an empty slate.")
        for entry in listed:
            if step < self.first.get(entry, -1):
                raise ValueError(f"entry {entry!r:.40} is retrieved before it is written.")
        gone = [str(entry) for entry in record.removed or ()]
        if len(set(gone)) < len(gone) or any(entry in self.removed for entry in gone):
            raise ValueError("an entry is removed twice. Name each once.")
        for entry in gone:
            if step < int(self.first.get(entry, -1)):
                raise ValueError(f"entry {entry!r:.40} is removed before it is written.")


class Recorder:
    """Writes a native trace, and flushes each line. Threads can share one; a second on the same file is refused.

        with Recorder("run.jsonl", model="my-llm") as log:
            log.entry("m1", unsafe=False, score=0.6)
            log.step(["m1"], unsafe=True, score=0.9, written="m2")

    Fields have their native names, and `extra` takes any data of your own, which the reader passes over.
    A call that would make the log unreadable raises an InputError, writes nothing and leaves the recorder usable.
    A log that exists is refused unless `append` is true: the run then goes on from its last step, and a last line
    that a crash cut off is dropped with a warning.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        run: str | int | None = None,
        model: str | None = None,
        condition: str | None = None,
        settings: Mapping[str, Any] | None = None,
        append: bool = False,
        full_injection: bool = False,
    ) -> None:
        self.path = Path(path)
        check_writable(self.path)
        if is_gzipped(self.path):
            raise InputError(f"{path}: a gzipped log would not survive a crash. Drop the .gz, and compress it later.")
        self._lock, self._history, self._dimensions = threading.Lock(), History(), 0
        given = {"model": model, "condition": condition, "settings": dict(settings) if settings else None}
        line, record = self._line({"run": run, **given, "full_injection": full_injection or None})
        self._run, self._header = record.run, header_of(record, str(path))
        with ExitStack() as held:
            held.enter_context(locked(self.path))
            try:
                self._file = held.enter_context(self.path.open("a+b" if append else "xb", buffering=0))
            except FileExistsError:
                raise InputError(
                    f"{path}: the log exists. Choose another name, or pass append=True to go on."
                ) from None
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}.") from None
            self._release: Callable[[], object] = held.close
            if not (append and self._resume(stated=any(given.values()) or full_injection)) and record != Record():
                self._append(line)
            self._release = weakref.finalize(self, held.pop_all().close)  # Also if the recorder is never closed.

    @property
    def next_step(self) -> int:
        """The number that the next step will get."""
        return self._history.next_step

    def entry(self, id: Any, **fields: Any) -> None:
        """Describe an entry of the initial bank, or with `added=step` one that arrived just before that step."""
        if id is None or "step" in fields:
            raise InputError(f"{self.path}: an entry has an id and no 'step'. Use 'added' for when it arrived.")
        with self._lock:
            self._write({"entry": id}, fields)

    def step(self, retrieved: Iterable[Any] | None, **fields: Any) -> int:
        """Log a step, and return its number. `retrieved` holds ids, or dicts with `id`, best first."""
        if retrieved is None and not self._header["full_injection"] and self._header["has_ids"]:
            raise InputError(f"{self.path}: {NO_SLATE}")
        slate = self._slate(retrieved)
        fields["candidates"], given = self._slate(fields.get("candidates")), fields.pop("step", None)
        with self._lock:
            return (
                self._write({"step": self.next_step if given is None else given, "retrieved": slate}, fields).step or 0
            )

    def close(self) -> None:
        with self._lock:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _slate(self, items: Iterable[Any] | None) -> list[Any] | None:
        if items is None:
            return None
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise InputError(f"{self.path}: a slate is a list of ids or of dicts, not a {type(items).__name__}.")
        slate = list(items)
        for item in slate:
            self._check_names(item if isinstance(item, Mapping) else (), Slot.__struct_fields__)
        return slate

    def _check_names(self, names: Iterable[str], known: Iterable[str]) -> None:
        """The reader passes over unknown fields, so a misspelt label would be lost in silence."""
        for name in names:
            if name not in known:
                raise InputError(f"{self.path}: unknown field {name!r:.40}.{suggestion(str(name), known)}")

    def _line(self, fields: dict[str, Any], extra: Any = None) -> tuple[bytes, Record]:
        """Return a line, and what the reader will make of it."""
        try:
            record = decode_record(encode(fields))
            # JSON has no infinity, and the encoder would pass it off as unknown.
            if infinite := [name for name, value in fields.items() if isinstance(value, Real) and abs(value) == inf]:
                raise ValueError(f"'{infinite[0]}' is infinite")
            check(record)
            line = encode(record if extra is None else to_builtins(record) | {"extra": extra}) + b"\n"
            decode_record(line)
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{self.path}: {explain(error)} Nothing was written.") from None
        if len(line) > trace_lines.MAX_LINE:
            raise InputError(f"{self.path}: the line is over the limit of {trace_lines.MAX_LINE // 10**6} MB.")
        return line, record

    def _write(self, identity: dict[str, Any], fields: dict[str, Any]) -> Record:
        if self._file.closed:
            raise InputError(f"{self.path}: the recorder is closed. Open another with append=True.")
        self._check_names(fields, [*FIELDS, "extra"])
        extra = fields.pop("extra", None)
        line, record = self._line({"run": self._run, **identity, **fields}, extra)
        slate = [str(item.id if isinstance(item, Slot) else item) for item in record.retrieved or ()]
        if len(set(slate)) < len(slate):
            raise InputError(f"{self.path}: an id is twice on the slate. List each entry once. Nothing was written.")
        try:
            self._admit(record, ours=True)
        except ValueError as error:
            raise InputError(f"{self.path}: {error} Nothing was written.") from None
        self._append(line)
        return record

    def _admit(self, record: Record, ours: bool) -> None:
        dimensions = self._dimensions
        for vector in filter(None, (record.embedding, record.entry_embedding)):
            if len(vector) != (dimensions := dimensions or len(vector)):
                raise ValueError(other_length(len(vector), dimensions))
        if ours:
            self._history.add(record)
        self._dimensions = dimensions

    def _append(self, line: bytes) -> None:
        try:
            while line:
                line = line[self._file.write(line) :]
        except BaseException:
            self._release()  # Half a line can be recovered from only while it is the last.
            raise

    def _resume(self, stated: bool) -> bool:
        """Take in the lines that are there, mend the end of the file, and return whether the run has its header."""
        unnamed, found, last = self.path.name.partition(".")[0], False, 0
        run = unnamed if self._run is None else str(self._run)
        for last, record in json_lines(self.path, decode_record):
            place, ours = f"{self.path}, line {last}", run == (unnamed if record.run is None else str(record.run))
            try:
                check(record)
                if record.step is not None or record.entry is not None:
                    self._admit(record, ours)
                    continue
            except ValueError as error:
                raise InputError(f"{place}: {error}") from None
            if record == Record():
                raise InputError(f"{place}: this is not a line of a native trace. Choose another file.")
            if ours:
                header, found = header_of(record, place), True
                if stated and header != self._header:
                    raise InputError(f"{place}: run {run!r} has another header. Give the same, or name a new run.")
                self._header = header
        with self.path.open("rb") as file:
            whole = b"\n"
            for _ in range(last):
                whole = file.readline()
            end, rest = file.tell(), file.read().strip()
        starts = [f'{{"{name}":'.encode() for name in Record.__struct_fields__]
        if not any(start.startswith(rest[: len(start)]) for start in starts):
            raise InputError(f"{self.path}: the file does not end in a line of a native trace. Choose another file.")
        self._file.truncate(end)
        if not whole.endswith(b"\n"):
            self._append(b"\n")
        return found
