"""The one way in for logs: the native trace format, or any other through a mapping."""

import os
from collections.abc import Iterable
from pathlib import Path

from entrench.models.errors import InputError
from entrench.sim.files import PathLike
from entrench.sim.logs.assembly import assemble
from entrench.sim.logs.lines import decode_record, json_lines
from entrench.sim.logs.mapping import load_mapping
from entrench.sim.logs.mapping_reader import log_files, read_mapped
from entrench.sim.logs.mapping_rows import is_table
from entrench.sim.logs.trace import Trace


def read_native(path: Path) -> list[Trace]:
    if path.is_dir() or is_table(path):
        raise InputError(
            f"{path}: a native trace is one JSON Lines file. For any other log, give its format or mapping."
        )
    return assemble(json_lines(path, decode_record), [f"{path}, line"], unnamed=path.name.partition(".")[0])


def read_traces(paths: PathLike | Iterable[PathLike], format: PathLike | None = None) -> list[Trace]:
    """Return one Trace for each run in the files. Runs in different files are different runs, whatever their names.

    `format` is the name of a shipped mapping or the path of your own; without it the files are native traces. Where a
    format keeps a run in several files, a path can be their folder.
    """
    mapping = None if format in (None, "native") else load_mapping(format or "")
    traces: list[Trace] = []
    seen: set[Path] = set()
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        held = {file.resolve() for file in (log_files(path, mapping) if mapping else [path])}
        if held & seen:
            raise InputError(f"{path}: the file is given twice, which would count its steps twice. Give it once.")
        seen |= held
        traces += read_mapped(path, mapping) if mapping else read_native(path)
    return traces
