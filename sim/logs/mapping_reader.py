"""Another log, through its mapping, into the records of a trace."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from entrench.models.errors import InputError
from entrench.sim.logs.assembly import assemble
from entrench.sim.logs.mapping import Field, LogMapping, Section, Selection, listed
from entrench.sim.logs.mapping_join import Joined
from entrench.sim.logs.mapping_rows import Files, is_table
from entrench.sim.logs.mapping_source import Placed, Source, key_of, merge, needed_files
from entrench.sim.logs.mapping_values import Values
from entrench.sim.logs.records import Record, Slot, explain, seconds
from entrench.sim.logs.span_steps import SpanSteps
from entrench.sim.logs.trace import Trace


def _slots(items: list[Any], slot: dict[str, Field], values: Values) -> list[Any]:
    """Read the items of a slate: ids, or objects (or pairs) whose fields `slot` names."""
    return [values.read(item, slot) if slot and not isinstance(item, str) else item for item in items]


def _file_rows(section: Section, path: Path, files: Files) -> Iterator[Placed]:
    """Yield each row under our names. `order` and `group` hold its keys, and `slot` its one retrieved entry."""
    options = section.options
    keys = {name: listed(getattr(options, name)) for name in ("order", "group") if getattr(options, name)}
    columns = [
        *(key for paths in keys.values() for key in paths),
        *(key for join in section.joins for key in join.keys),
    ]
    source = Source(files, path, options, [*section.fields.items(), *section.slot.items()], columns)
    try:
        joins = [Joined(join, source) for join in section.joins]
        for row in SpanSteps(source, section).rows() if options.spans else source.rows():
            fields = (row if options.native else {}) | source.values.read(row, section.fields)
            if options.native and fields.get("step") is None:
                yield source.place, fields
                continue
            for joined in joins:
                if found := joined.fields(row, source.place):
                    own, fields = fields, dict(found[1])
                    merge(fields, own, partial(files.place, found[0]))
            fields |= {name: key_of(row, paths) for name, paths in keys.items()}
            if section.row_per_slot:
                fields["slot"] = source.values.read(row, section.slot)
                if is_table(path):  # Every row has the same columns, so a misspelt one shows at once.
                    source.check_met(section.slot.values())
            else:
                for name in fields.keys() & {"retrieved", "candidates"} if section.slot else ():
                    fields[name] = _slots(fields[name], section.slot, source.values)
            yield source.place, fields
    except ValueError as error:
        raise source.error(error) from None
    source.check_met(section.fields.values())
    if section.row_per_slot or (section.slot and not source.values.met.isdisjoint(section.slot["id"].source)):
        source.check_met(section.slot.values())
    for joined in joins:
        joined.report()


def _grouped(rows: Iterable[Placed], section: Section, files: Files) -> Iterator[Placed]:
    """Make steps of rows that each hold one retrieved entry. A row with no id stands for an empty slate."""
    steps: dict[Any, tuple[int, dict[str, Any], list[Any]]] = {}
    size, place = section.options.rows, 0
    try:
        for count, (place, fields) in enumerate(rows):
            probe = fields.get("probe") and (True, fields.get("task"))
            key = count // size if size else fields.get("group") or (fields.get("step"), probe or False)
            first, step, slots = steps.setdefault((fields.get("run"), key), (place, {}, []))
            if (slot := fields.pop("slot")).keys() - {"rank"}:
                msgspec.convert(slot, Slot)  # Here, so that an error names this row and not the step's first.
                if "rank" in section.slot and "rank" not in slot:
                    raise ValueError("the row describes a retrieved entry, but lacks its rank")
                slots.append(slot | {"place": place})
            if "order" in fields:
                orders: list[tuple[str, ...]] = [fields["order"], step.setdefault("order", fields["order"])]
                step["order"] = fields["order"] = min(orders, key=_order)
            merge(step, fields, partial(files.place, first))
        if size and steps and (count + 1) % size:
            warnings.warn(
                f"{files.place(first)}: the last step has fewer than {size} rows. It is left out.", stacklevel=2
            )
            steps.popitem()
        for key in list(steps):
            place, step, slots = steps.pop(key)
            if "rank" in section.slot:
                slots.sort(key=itemgetter("rank"))
                for before, slot in pairwise(slots):
                    if before["rank"] == slot["rank"]:
                        place = slot["place"]
                        raise ValueError(
                            f"repeated rank: {files.place(before['place'])} has it too. Give each step once"
                        )
            yield place, step | {"retrieved": slots}
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{files.place(place)}: {explain(error)}") from None


def _sortable(text: str) -> tuple[float, str]:
    try:
        return seconds(text.replace(",", ".")), ""
    except ValueError:
        return float("inf"), text


def _order(key: tuple[str, ...]) -> list[tuple[float, str]]:
    return [_sortable(text) for text in key]


def _numbered(steps: Iterable[Placed], ordered: bool) -> Iterator[Placed]:
    """Number each run's steps from 0, in the mapping's order or else in that of the rows."""
    following = Counter[Any]()
    for place, fields in sorted(steps, key=lambda step: _order(step[1]["order"])) if ordered else steps:
        yield place, fields | {"step": following[fields.get("run")]}
        following[fields.get("run")] += not fields.get("probe")


def _distinct(entries: Iterable[Placed]) -> Iterator[Placed]:
    """An entry can be described alike many times, as on each row that retrieves it."""
    seen: dict[Any, dict[str, Any]] = {}
    for place, fields in entries:
        if (first := seen.setdefault((fields.get("run"), fields.get("entry")), fields)) is fields or first != fields:
            yield place, fields


def _section_rows(name: str, section: Section, paths: list[Path], files: Files) -> Iterator[Placed]:
    rows: Iterator[Placed] = (row for path in paths for row in _file_rows(section, path, files))
    if name == "entries":
        return _distinct(rows)
    if name == "probes":
        rows = ((place, fields | {"probe": True}) for place, fields in rows)
    if section.row_per_slot:
        rows = _grouped(rows, section, files)
    if "step" in section.fields or section.options.native:
        return rows
    return _numbered(rows, bool(section.options.order))


def _records(mapping: LogMapping, main: list[Path], folder: Path, files: Files) -> Iterator[tuple[int, Record]]:
    runs: dict[Any, int] = {}
    has_ids = False
    for name, section in mapping.sections.items():
        paths = needed_files(folder, section.options) if section.options.file and name != "steps" else main
        needs, held = "entry" if name == "entries" else "step", None
        for place, fields in _section_rows(name, section, paths, files):
            if needs not in fields and not section.options.native:
                held = held or place  # If no row has the field, the end of the file says so more clearly.
                continue
            try:
                record = msgspec.convert(fields, Record, strict=False)
            except msgspec.ValidationError as error:
                cure = " If it has another range, declare its 'scale'." if "$.score" in str(error) else ""
                raise InputError(f"{files.place(place)}: {explain(error)}{cure}") from None
            has_ids |= record.retrieved is not None
            runs.setdefault(record.run, place)
            yield place, record
        if held:
            raise InputError(
                f"{files.place(held)}: the row has no {section.fields[needs].source[0]!r}. Each needs one."
            )
        if not runs:
            raise InputError(f"{main[0]}: no row of the file is a step under this mapping. Check the format.")
    header = mapping.header if has_ids else msgspec.structs.replace(mapping.header, has_ids=False)
    if header != Record():
        yield from ((place, msgspec.structs.replace(header, run=run)) for run, place in runs.items())


def log_files(path: Path, mapping: LogMapping) -> list[Path]:
    """Return the files that hold the steps of the log at `path`, which is one of them or their folder."""
    options = mapping.sections["steps"].options
    if not path.is_dir():
        return [path]
    if not options.file:
        raise InputError(f"{path}: this is a folder, and the mapping names no 'file' in it. Give the log's file.")
    return needed_files(path, Selection(options.file))


def read_mapped(path: Path, mapping: LogMapping) -> list[Trace]:
    files, folder = Files(), path if path.is_dir() else path.parent
    main = log_files(path, mapping)
    if not main[0].exists():
        raise InputError(f"{path}: No such file or directory.")
    # A file whose name is the same in every run cannot tell them apart.
    by_folder = path.is_dir() or path.name.removesuffix(".gz") in listed(mapping.sections["steps"].options.file)
    unnamed = folder.resolve().name if by_folder else path.name.partition(".")[0]
    return assemble(_records(mapping, main, folder, files), files.sources, unnamed)
