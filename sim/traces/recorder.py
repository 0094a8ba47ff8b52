"""Logging someone's own memory system as a native trace, a line at a time."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, Self

from msgspec import to_builtins
from msgspec.structs import replace

from entrench.models.errors import InputError, suggestion
from entrench.sim.output import PathLike, check_writable
from entrench.sim.traces import lines as trace_lines
from entrench.sim.traces.assembly import NO_SLATE
from entrench.sim.traces.columns import other_length
from entrench.sim.traces.growing import GrowingFile
from entrench.sim.traces.lines import decode_record, encode, is_gzipped
from entrench.sim.traces.records import HEADER_FIELDS, Record, Slot, check, explain, header_of, ids_in, is_header
from entrench.sim.traces.run_check import RunCheck, slate_ids

FIELDS = [name for name in Record.__struct_fields__ if name not in (*HEADER_FIELDS[1:], "entry", "retrieved", "amend")]


class Recorder:
    """Writes a native trace, and flushes each line. Threads can share one, and with `shared` processes a file.

        with Recorder("run.jsonl", model="my-llm") as log:
            log.entry("m1", unsafe=False, score=0.6)
            log.step(["m1"], unsafe=True, score=0.9, written="m2")
            log.amend(0, verdict="fail")

    Fields have their native names, and `extra` takes any data of your own, which the reader passes over.
    A call that would make the log unreadable raises an InputError, writes nothing and leaves the recorder usable.

    Parameters
    ----------
    path
        The file to write.
    run
        The run of the calls that name none. Any call can give `run=`, so that one file holds many users' runs.
    model, condition, settings, full_injection
        The header of each run.
    append
        Go on with a log that exists, which is otherwise refused. Each run goes on from its last step, and a last line
        that a crash cut off is dropped with a warning.
    shared
        Take turns at the file with other recorders, as the workers of a server do. Any of them can go on with any run,
        and amend any step. The log is continued if it exists. Without this, a second recorder on a file is refused.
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
        shared: bool = False,
    ) -> None:
        self.path = Path(path)
        check_writable(self.path)
        if is_gzipped(self.path):
            raise InputError(f"{path}: a gzipped log would not survive a crash. Drop the .gz, and compress it later.")
        self._lock, self._dimensions = threading.Lock(), 0
        self._runs: dict[str, RunCheck] = {}
        self._headers: dict[str, dict[str, Any]] = {}  # Those in the file.
        given = {"model": model, "condition": condition, "settings": dict(settings) if settings else None}
        _, record = self._line({"run": run, **given, "full_injection": full_injection or None})
        self._opening, self._header = record, header_of(record, str(path))
        self._shared, own = shared, weakref.proxy(self)  # With no cycle, a recorder that is dropped frees its file.
        self._file = GrowingFile(self.path, lambda record, place: own._take(record, place), append, shared)
        try:
            with self._turn():
                self._file.append(self._header_line(run=record.run))
        except BaseException:
            self.close()
            raise

    @property
    def next_step(self) -> int:
        """The number that the next step of the recorder's own run will get."""
        return self.logged.next_step

    @property
    def logged(self) -> RunCheck:
        """Which steps and entries the recorder's own run had at its last call. It is for reading only."""
        return self._check({})

    def entry(self, id: Any, **fields: Any) -> None:
        """Describe an entry of the initial bank, or one that came later.

        Parameters
        ----------
        id
            A number or a text.
        **fields
            Those of an entry line. `added` is the step just before which it arrived, and `from_step` the step that
            wrote it.
        """
        if id is None or "step" in fields:
            raise InputError(f"{self.path}: an entry has an id and no 'step'. Use 'added' for when it arrived.")
        with self._turn():
            self._write({"entry": id}, fields)

    def update(self, id: Any, **fields: Any) -> None:
        """Log that an entry was rewritten in place, between two steps.

        Parameters
        ----------
        id
            The entry's id.
        **fields
            As for `entry`. By default it happened just before the next step.
        """
        with self._turn():
            now = {} if "from_step" in fields else {"added": self._latest(fields) + 1}
            self._write({"rewritten": id, **now}, fields)

    def remove(self, *ids: Any, **fields: Any) -> None:
        """Log that entries left the bank, between two steps.

        Parameters
        ----------
        *ids
            The entries' ids.
        **fields
            `run`, `time` and `after_step`, which is by default the latest step.
        """
        if ids:
            with self._turn():
                self._write({"removed": ids, "after_step": self._latest(fields)}, fields)

    def step(self, retrieved: Iterable[Any] | None, **fields: Any) -> int:
        """Log a step.

        Parameters
        ----------
        retrieved
            The slate, best first: ids, or dicts with `id`. None under `full_injection`.
        **fields
            Those of a step line. Steps are numbered from 0 in each run, unless you give `step`.

        Returns
        -------
        int
            The step's number, which `amend` takes.
        """
        slate = self._slate(retrieved)
        fields["candidates"], given = self._slate(fields.get("candidates")), fields.pop("step", None)
        with self._turn():
            number = self._check(fields).next_step if given is None else given
            return self._write({"step": number, "retrieved": slate}, fields).step or 0

    def amend(self, step: int, **fields: Any) -> None:
        """Log a rating, verdict or label that arrived after its step.

        Parameters
        ----------
        step
            The step's number, as `step` returned it.
        **fields
            `score`, `verdict`, `unsafe`, `success` or `p_unsafe`; `removed`, if entries left because of it; `run`,
            `time`, and `after_step`, which is by default the latest step.
        """
        with self._turn():
            logged = self._check(fields)
            if not isinstance(step, Real) or step not in logged.steps:
                run = self._name(self._run(fields))
                raise InputError(f"{self.path}: run {run!r} has no step {step!r:.40}. Give the number from `step`.")
            self._write({"amend": step, "after_step": logged.next_step - 1}, fields)

    def close(self) -> None:
        """Close the file, and let another writer have it."""
        with self._lock:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, self._file.turn():
            yield

    def _overtaken(self, fields: dict[str, Any], record: Record) -> dict[str, Any]:
        """Another process can log its retrieval of an entry before the writer logs its step. That makes an update."""
        logged = self._check(fields)
        early = [id for id in ids_in(record.written) if str(id) in logged.named and str(id) not in logged.arrived]
        if not (self._shared and early):
            return {}
        written = [id for id in ids_in(record.written) if id not in early]
        return {"written": written or None, "rewritten": ids_in(record.rewritten) + early}

    def _run(self, fields: dict[str, Any]) -> Any:
        return self._opening.run if fields.get("run") is None else fields["run"]

    def _name(self, run: Any) -> str:
        return self.path.name.partition(".")[0] if run is None else str(run)

    def _check(self, fields: dict[str, Any]) -> RunCheck:
        return self._runs.get(self._name(self._run(fields))) or RunCheck()

    def _latest(self, fields: dict[str, Any]) -> int:
        logged = self._check(fields)
        if self._run(fields) is None and not logged.steps and any(other.steps for other in self._runs.values()):
            raise InputError(f"{self.path}: all the steps name their run, and this call does not. Give `run`.")
        return logged.next_step - 1

    def _header_line(self, run: Any) -> bytes:
        """Return the header that a run still needs, and note it as written."""
        if (name := self._name(run)) in self._headers or self._opening == Record():
            return b""
        self._headers[name] = self._header
        return encode(replace(self._opening, run=run)) + b"\n"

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
        self._check_names(fields, [*FIELDS, "extra"])
        extra = fields.pop("extra", None)
        given = {name: value for name, value in fields.items() if value is not None}
        line, record = self._line({**identity, **given, "run": self._run(fields)}, extra)
        if updates := self._overtaken(fields, record):
            line, record = self._line({**identity, **given, **updates, "run": self._run(fields)}, extra)
        name, slate = self._name(record.run), slate_ids(record.retrieved)
        if len(set(slate)) < len(slate):
            raise InputError(f"{self.path}: an id is twice on the slate. List each entry once. Nothing was written.")
        header = self._headers.get(name, self._header)
        if record.step is not None and record.retrieved is None and header["has_ids"] and not header["full_injection"]:
            raise InputError(f"{self.path}: {NO_SLATE}")
        try:
            self._check_header(name)
            if record.from_step is not None and record.from_step not in self._check(fields).steps:
                raise ValueError(f"step {record.from_step} is not in the log. Log it before the entries that it wrote.")
            self._admit(record)
        except ValueError as error:
            raise InputError(f"{self.path}: {error} Nothing was written.") from None
        self._file.append(self._header_line(record.run) + line)
        return record

    def _check_header(self, run: str) -> None:
        if self._headers.get(run, self._header) != self._header and self._opening != Record(self._opening.run):
            raise ValueError(f"run {run!r} has another header. Give the same, or name a new run.")

    def _admit(self, record: Record) -> None:
        dimensions = self._dimensions
        for vector in filter(None, (record.embedding, record.entry_embedding)):
            if len(vector) != (dimensions := dimensions or len(vector)):
                raise ValueError(other_length(len(vector), dimensions))
        logged = self._runs.get(name := self._name(record.run)) or RunCheck()
        logged.add(record)
        self._runs[name], self._dimensions = logged, dimensions

    def _take(self, record: Record, place: str) -> None:
        """Take in a line that was in the file, or that another process has added."""
        try:
            check(record)
            if record == Record():
                raise ValueError("this is not a line of a native trace. Choose another file.")
            if is_header(record):
                self._headers[self._name(record.run)] = header_of(record, place)
                self._check_header(self._name(self._opening.run))
            else:
                self._admit(record)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
