"""The one way in for logs: the native trace format, or any other through a mapping."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np

from entrench.models.errors import InputError
from entrench.models.tables import NoHeader, column_name, folded
from entrench.sim.storage import PathLike
from entrench.sim.traces.assembly import assemble
from entrench.sim.traces.columns import LogFile
from entrench.sim.traces.extras import ExtraFields, Extras
from entrench.sim.traces.lines import decode_record, json_lines
from entrench.sim.traces.mapping.reader import logs_in, mapped_file
from entrench.sim.traces.mapping.rows import Files, NoFit, is_table
from entrench.sim.traces.mapping.schema import LogMapping, RowSpec, load_mapping
from entrench.sim.traces.mapping.shapes import settle
from entrench.sim.traces.mapping.source import find
from entrench.sim.traces.mapping.starter import advice
from entrench.sim.traces.records import Record
from entrench.sim.traces.trace import Trace

Logs: TypeAlias = PathLike | Trace | Iterable[PathLike | Trace]

BACKWARDS = 5  # Threads can log a few steps out of turn, but not so many with none in turn.


def _native_file(path: Path) -> LogFile:
    if path.is_dir() or is_table(path):
        raise InputError(
            f"{path}: a native trace is one JSON Lines file. For any other log, give its format or mapping."
        )
    seen = set(Record.__struct_fields__)

    def check_names(number: int, line: bytes) -> None:
        """Unknown fields are passed over, which would lose a label whose name has a capital."""
        names = msgspec.json.decode(line, type=dict[str, msgspec.Raw]).keys()
        for name in names - seen:
            if (meant := column_name(name)) in Record.__struct_fields__ and meant not in names:
                warnings.warn(
                    f"{path}, line {number}: the field {name!r} is not read. Spell it {meant!r}.", stacklevel=2
                )
            seen.add(name)

    fields, extras = ExtraFields(), dict[int, Extras]()

    def decode(line: bytes) -> tuple[Record, Extras | None]:
        record = decode_record(line)
        return record, None if record.step is None else fields.pick(line)

    def records() -> Iterator[tuple[int, Record]]:
        for number, (record, own) in json_lines(path, decode, check_names):
            if own:
                extras[number] = own
            yield number, record

    return LogFile(str(path), records(), [f"{path}, line"], path.name.partition(".")[0], extras=extras)


def _native_files(path: Path) -> list[Path]:
    if path.is_dir() and (found := find(path, "*.jsonl")):
        return found
    return [path]


def _read(paths: list[Path], mapping: LogMapping | None) -> list[Trace]:
    """Read the logs. If one is of another format, the error says what it holds and how it could be read."""
    reading: list[Path] = []

    def files() -> Iterator[LogFile]:
        seen, run_names = set[Path](), dict[str, list[str]]()
        logs = (
            logs_in(paths, mapping) if mapping else [(file, [file]) for path in paths for file in _native_files(path)]
        )
        for file in (file for _, main in logs for file in main):
            if file.resolve() in seen:
                raise InputError(f"{file}: the file is given twice, which would count its steps twice. Give it once.")
            seen.add(file.resolve())
        if mapping:
            with warnings.catch_warnings(action="ignore"):  # They come again when the files are read.
                settle(mapping, [file for _, main in logs for file in main])
        for path, main in logs:
            reading[:] = main[:1]
            yield mapped_file(path, main, mapping, run_names, Files()) if mapping else _native_file(path)

    try:
        return assemble(files())
    except InputError as error:
        if mapping and not isinstance(error, NoFit | NoHeader):
            raise
        told = mapping.needs if mapping else ""
        if not told and reading and str(error).startswith(str(reading[0])):  # And not with a joined file.
            told = advice(reading[0], unless_native=not (mapping or is_table(reading[0])))
        if not told:
            raise
        raise InputError(f"{error} {told}") from None


def _check_direction(trace: Trace, mapping: LogMapping | None) -> None:
    """Step numbers decide the order, but those of a table may be the row numbers of an export, newest first."""
    if "time" not in trace.steps or (mapping and mapping.sections["steps"].order):
        return
    gaps = np.diff((time := trace.steps["time"].to_numpy(float))[~np.isnan(time)])
    if (gaps < 0).sum() >= BACKWARDS and not (gaps > 0).any():
        cause = f"run {trace.run!r}: its times fall as its step numbers rise."
        if mapping and "step" in mapping.sections["steps"].fields:
            raise InputError(f"{cause} Leave 'step' out of the mapping to go by time, or 'time' to go by the numbers.")
        warnings.warn(f"{cause} The steps are taken in the order of their numbers.", stacklevel=3)


def _check_spelling(trace: Trace, steps: RowSpec) -> None:
    """Ids that differ only in letter case may be one entry, typed twice, or two with short random ids."""
    field = steps.slot.get("id") or steps.fields.get("retrieved")
    if field and not (field.match_case or steps.options.spans):
        first: dict[str, str] = {}
        if others := [id for id in trace.entries["id"] if first.setdefault(folded(id), id) != id]:
            warnings.warn(
                f"run {trace.run!r}: the ids {first[folded(others[0])]!r:.40} and {others[0]!r:.40} ({len(others):,} "
                "such in all) count as different entries. Spell them alike, or give the field 'match_case = true'.",
                stacklevel=3,
            )


def read_traces(paths: PathLike | Iterable[PathLike], format: PathLike | None = None) -> list[Trace]:
    """Read logs.

    Runs of one name in several files are joined if their headers agree and their steps do not overlap. Whatever is left
    out, such as a copy of a log, is counted in a warning.

    Parameters
    ----------
    paths
        One file or several. A path can be a folder of native traces, or that in which a format keeps its files.
    format
        A shipped mapping's name or the path of your own. Without it, the files are native traces.

    Returns
    -------
    list of Trace
        One for each run, in the order in which they first appear.
    """
    mapping = None if format in (None, "native") else load_mapping(format or "")
    traces = _read([*map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths)], mapping)
    for trace in traces:
        _check_direction(trace, mapping)
        if mapping:
            _check_spelling(trace, mapping.sections["steps"])
    return traces


def as_traces(logs: Logs, format: PathLike | None = None) -> list[Trace]:
    """Return the Traces among `logs`, and then the runs in the files among them."""
    given = [logs] if isinstance(logs, str | os.PathLike | Trace) else list(logs)
    traces = [log for log in given if isinstance(log, Trace)]
    return traces + read_traces([log for log in given if not isinstance(log, Trace)], format)
