"""Another log, through its mapping, into the records of a trace."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from entrench.models.errors import InputError
from entrench.sim.traces.columns import NATIVE_REPEATS, LogFile, Span
from entrench.sim.traces.mapping.conditions import Conditions
from entrench.sim.traces.mapping.events import Timeline
from entrench.sim.traces.mapping.join import Joined
from entrench.sim.traces.mapping.order import Numberer
from entrench.sim.traces.mapping.rows import Files, NoFit, Row
from entrench.sim.traces.mapping.schema import OF_RUN, LogMapping, RowSpec, Selection, listed
from entrench.sim.traces.mapping.shapes import counted
from entrench.sim.traces.mapping.source import Placed, Source, folder_for, needed_files
from entrench.sim.traces.mapping.spans.steps import SpanSteps
from entrench.sim.traces.mapping.stages import (
    distinct,
    file_rows,
    first_of_each,
    grouped,
    match_key,
    one_spelling,
    source_of,
)
from entrench.sim.traces.records import AMENDED, Record, explain


def _needed(name: str, section: RowSpec) -> list[str]:
    """Return the fields that each row of a section must have."""
    if section.options.native:
        return []
    named = name != "entries" and "run" in section.fields and not section.fields["run"].optional
    own = {"entries": "entry", "changes": "entry", "amendments": "amend"}.get(name, "step")
    return [own] * (own in section.fields) + ["run"] * named


def _report_missing(path: Path, files: Files) -> None:
    for (field, text), count in files.missing.items():
        cure = f"If it is a value, give the field 'known = [\"{text}\"]'."
        warnings.warn(f"{path}: {field} {text!r} ({count:,} in all) is read as missing. {cure}", stacklevel=2)


class LogReader:
    """Reads one log, whose steps are in `main`. `names` holds the spellings of runs that were met in other logs."""

    def __init__(
        self, mapping: LogMapping, path: Path, main: list[Path], files: Files, names: dict[str, list[str]]
    ) -> None:
        self.mapping, self.path, self.main, self.files, self.names = mapping, path, main, files, names
        self.root, self.spans, self.timeline = root_of(path, mapping), dict[str, Span](), Timeline(files)
        self.tracing: SpanSteps | None = None
        self.conditions: Conditions | None = None
        self.runs: dict[Any, int] = {}  # The place of each run's first step.
        self.has_ids = False

    def records(self) -> Iterator[tuple[int, Record]]:
        for name, section in self.mapping.sections.items():
            yield from self._section(name, section)
            if not self.runs:
                raise NoFit(f"{self.main[0]}: no row of the file is a step under this mapping. Check the format.")
        if self.tracing and self.tracing.writes:
            yield from self._converted(self.timeline.changes(self._in_runs("changes", self.tracing.changes())))
        _report_missing(self.path, self.files)
        header = self.mapping.header if self.has_ids else replace(self.mapping.header, has_ids=False)
        for run, place in self.runs.items():
            if (
                own := replace(header, **(self.conditions.headers.get(run, {}) if self.conditions else {}))
            ) != Record():
                yield place, replace(own, run=run)

    def _section(self, name: str, section: RowSpec) -> Iterator[tuple[int, Record]]:
        own = section.options.file and name != "steps"
        folder = self.root if self.path.is_dir() else folder_for(self.path, self.root, section.options.file)
        rows = self._in_runs(
            name, self._rows(name, section, needed_files(folder, section.options) if own else self.main)
        )
        if name == "entries":
            # Among the steps' rows, one with no id stands for an empty slate.
            rows = distinct(row for row in rows if own or row[1].keys() - {"run"})
        elif name == "amendments":
            rows = (row for row in rows if row[1].keys() & {*AMENDED, "removed"})
        elif name != "changes":
            rows = self._steps(name, section, rows)
        rows = self._complete(name, section, rows)
        if name in self.mapping.events:
            rows = self.timeline.changes(rows) if name == "changes" else self.timeline.amendments(rows)
        return self._converted(rows)

    def _rows(self, name: str, section: RowSpec, paths: list[Path]) -> Iterator[Placed]:
        sources = [source_of(section, path, paths, self.files) for path in paths]
        if section.options.spans and sources:  # A trace, and the feedback on it, can go on in the next file.
            sources[0].paths, sources = paths, sources[:1]
        joins, keys = self._joins(section, sources), partial(self._keys, name)
        for source in sources:
            rows = source.rows()
            if section.options.spans:
                tracing = SpanSteps(source, section, self.root)
                rows, self.tracing = tracing.rows(), tracing if name == "steps" else self.tracing
            yield from file_rows(section, source, rows, joins[source], keys)
        for joined in dict.fromkeys(joined for own in joins.values() for joined in own):
            joined.report()

    def _joins(self, section: RowSpec, sources: list[Source]) -> dict[Source, list[Joined]]:
        """Read each joined table once, for all the files that share it."""
        joins: dict[Source, list[Joined]] = {source: [] for source in sources}
        for join in section.joins:
            sharing = defaultdict[Path, list[Source]](list)
            for source in sources:
                file = join.options.file
                sharing[folder_for(source.path, self.root, file) if file else source.path].append(source)
            for folder, logs in sharing.items():
                joined = Joined(join, logs, folder)
                for source in logs:
                    joins[source].append(joined)
        return joins

    def _keys(self, name: str, row: Row) -> dict[str, Any]:
        events = self.mapping.events
        if name in events:
            return {"key": match_key(row, name, events[name].keys.values())}
        if name != "steps" or not (events or self.tracing):
            return {}
        keys: list[Any] = [match_key(row, other, section.keys) for other, section in events.items()]
        if self.tracing and self.tracing.writes:
            keys.append(self.tracing.taken[-1].span.id)
        return {"keys": tuple(filter(None, keys))}

    def _in_runs(self, name: str, rows: Iterator[Placed]) -> Iterator[Placed]:
        steps = self.mapping.sections["steps"]
        if (run := self.mapping.sections.get(name, steps).fields.get("run")) and not run.match_case:
            rows = one_spelling(rows, self.names, self.files)
        if name == "steps" and {*steps.fields, *(own for join in steps.joins for own in join.fields)} & {*OF_RUN}:
            self.conditions = Conditions(listing := list(rows), self.files)
            rows = iter(listing)
        return self.conditions.named(rows, name in ("steps", "probes")) if self.conditions else rows

    def _steps(self, name: str, section: RowSpec, rows: Iterator[Placed]) -> Iterator[Placed]:
        if "count" in section.fields:
            return counted(rows, self.files, "entries" in self.mapping.sections)
        if name == "probes":
            rows = ((place, fields | {"probe": True}) for place, fields in rows)
        if section.row_per_slot:
            rows = grouped(rows, section, self.files)
        if section.options.repeats == "merge":
            rows = first_of_each(rows, self.files)
        if "step" in section.fields or section.options.native:
            return rows
        return Numberer(section, self.files, self.spans).numbered(rows)

    def _complete(self, name: str, section: RowSpec, rows: Iterator[Placed]) -> Iterator[Placed]:
        needs, held = _needed(name, section), None
        for place, fields in rows:
            if lacking := [need for need in needs if fields.get(need) is None]:
                held = held or (place, lacking[0])  # If no row has the field, the end of the file says so more clearly.
            else:
                yield place, fields
        if held:
            _report_missing(self.path, self.files)
            field = section.fields[held[1]].source[0]
            raise InputError(f"{self.files.place(held[0])}: the row has no {field!r}. Each needs one.")

    def _converted(self, rows: Iterable[Placed]) -> Iterator[tuple[int, Record]]:
        placing = bool(self.mapping.events)
        for place, fields in rows:
            try:
                record = msgspec.convert(fields, Record, strict=False)
                if record.step is not None and (placing or (self.tracing and self.tracing.writes)):
                    self.timeline.add(place, record, fields.get("keys", ()))
            except msgspec.ValidationError as error:
                cure = " If it has another range, declare its 'scale'." if "$.score" in str(error) else ""
                raise InputError(f"{self.files.place(place)}: {explain(error)}{cure}") from None
            self.has_ids |= record.retrieved is not None
            if record.step is not None or self.mapping.sections["steps"].options.native:
                self.runs.setdefault(record.run, place)
            yield place, record


def root_of(path: Path, mapping: LogMapping) -> Path:
    """Return the folder of the log that `path` is, or is a file of."""
    if path.is_dir():
        return path
    for pattern in map(Path, listed(mapping.sections["steps"].options.file)):
        windowed = pattern.parent.name and not set("*?[") & set(str(pattern.parent)) and not pattern.anchor
        if windowed and path.absolute().with_name(path.name.removesuffix(".gz")).match(str(pattern)):
            return path.absolute().parents[len(pattern.parts) - 1]
    return path.parent


def logs_in(paths: Iterable[Path], mapping: LogMapping) -> list[tuple[Path, list[Path]]]:
    """Return each log among files and folders, with the files that hold its steps.

    Files are one log if they are the windows of one folder, or share a table of events.
    """
    options = mapping.sections["steps"].options
    shared = any(section.options.file for section in mapping.events.values())
    logs: dict[Any, list[Path]] = {}
    for number, path in enumerate(paths):
        if path.is_dir() and not options.file:
            raise InputError(f"{path}: this is a folder, and the mapping names no 'file' in it. Give the log's file.")
        if path.is_dir():
            logs[number, path] = needed_files(path, Selection(options.file))
        elif not path.exists():
            raise InputError(f"{path}: No such file or directory.")
        else:
            root = root_of(path, mapping)
            logs.setdefault((None, root) if shared or root != path.parent else (number, path), []).append(path)
    return [(files[0] if number is None and len(files) == 1 else path, files) for (number, path), files in logs.items()]


def mapped_file(
    path: Path, main: list[Path], mapping: LogMapping, run_names: dict[str, list[str]], files: Files
) -> LogFile:
    """Return the log at `path`, whose steps are in `main`. `run_names` holds the spellings met in other files."""
    reader, steps = LogReader(mapping, path, main, files, run_names), mapping.sections["steps"]
    # A file whose name is the same in every run cannot tell them apart.
    by_folder = path.is_dir() or path.name.removesuffix(".gz") in listed(steps.options.file)
    unnamed = reader.root.resolve().name if by_folder else path.name.partition(".")[0]
    repeats = 1 if steps.options.repeats == "keep" or "count" in steps.fields else NATIVE_REPEATS * steps.options.native
    return LogFile(str(path), reader.records(), files.sources, unnamed, repeats, reader.spans)
