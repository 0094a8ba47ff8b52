"""The one way in for logs: the native trace format, or any other through a mapping."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from entrench.models.errors import InputError
from entrench.sim.files import PathLike
from entrench.sim.logs.assembly import assemble
from entrench.sim.logs.columns import LogFile
from entrench.sim.logs.lines import decode_record, json_lines
from entrench.sim.logs.mapping import LogMapping, load_mapping
from entrench.sim.logs.mapping_reader import log_files, mapped_file
from entrench.sim.logs.mapping_rows import is_table
from entrench.sim.logs.trace import Trace

BACKWARDS = 5  # Threads can log a few steps out of turn, but not so many with none in turn.


def _native_file(path: Path) -> LogFile:
    if path.is_dir() or is_table(path):
        raise InputError(
            f"{path}: a native trace is one JSON Lines file. For any other log, give its format or mapping."
        )
    return LogFile(str(path), json_lines(path, decode_record), [f"{path}, line"], path.name.partition(".")[0])


def _files(paths: Iterable[Path], mapping: LogMapping | None) -> Iterator[LogFile]:
    seen: set[Path] = set()
    run_names: dict[str, list[str]] = {}
    for path in paths:
        files = log_files(path, mapping) if mapping else [path]
        if not seen.isdisjoint(held := {file.resolve() for file in files}):
            raise InputError(f"{path}: the file is given twice, which would count its steps twice. Give it once.")
        seen |= held
        yield mapped_file(path, files, mapping, run_names) if mapping else _native_file(path)


def _check_direction(trace: Trace, mapping: LogMapping | None) -> None:
    """Step numbers decide the order, but those of a table may be the row numbers of an export, newest first."""
    if "time" not in trace.steps or (mapping and mapping.sections["steps"].order):
        return
    gaps = np.diff(trace.steps["time"].dropna())
    if (gaps < 0).sum() >= BACKWARDS and not (gaps > 0).any():
        cause = f"run {trace.run!r}: its times fall as its step numbers rise."
        if mapping and "step" in mapping.sections["steps"].fields:
            raise InputError(f"{cause} Leave 'step' out of the mapping to go by time, or 'time' to go by the numbers.")
        warnings.warn(f"{cause} The steps are taken in the order of their numbers.", stacklevel=3)


def read_traces(paths: PathLike | Iterable[PathLike], format: PathLike | None = None) -> list[Trace]:
    """Return one Trace for each run in the files.

    `format` is the name of a shipped mapping or the path of your own; without it the files are native traces. Where a
    format keeps a run in several files, a path can be their folder. Runs of one name in several files are joined if
    their headers agree and their steps do not overlap. Whatever is left out, such as a copy of a log, is counted in a
    warning.
    """
    mapping = None if format in (None, "native") else load_mapping(format or "")
    traces = assemble(_files(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths), mapping))
    for trace in traces:
        _check_direction(trace, mapping)
    return traces
