"""Another log, through its mapping, into the records of a trace."""

import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from entrench.models.errors import InputError
from entrench.models.tables import folded
from entrench.sim.traces.columns import NATIVE_REPEATS, LogFile, Span
from entrench.sim.traces.mapping.join import Joined
from entrench.sim.traces.mapping.order import Numberer, OrderKeys
from entrench.sim.traces.mapping.rows import Files, is_table
from entrench.sim.traces.mapping.schema import Field, LogMapping, RowSpec, Selection, listed
from entrench.sim.traces.mapping.source import Placed, Source, key_of, merge, needed_files
from entrench.sim.traces.mapping.spans.steps import SpanSteps
from entrench.sim.traces.mapping.values import Values
from entrench.sim.traces.records import AMENDED, Record, Slot, explain


def _slots(items: list[Any], slot: dict[str, Field], values: Values) -> list[Any]:
    """Read the items of a slate: ids, or objects (or pairs) whose fields `slot` names."""
    return [values.read(item, slot) if slot and not isinstance(item, str) else item for item in items]


def _file_rows(section: RowSpec, path: Path, paths: list[Path], files: Files) -> Iterator[Placed]:
    """Yield each row under our names. `order` and `group` hold its keys, `row` a hash of all of it, and `slot` its
    one retrieved entry.
    """
    options = section.options
    group = listed(options.group)
    columns = [
        *(key for field in section.order for key in field.source),
        *group,
        *(key for join in section.joins for key in join.keys),
    ]
    source = Source(files, path, options, [*section.fields.items(), *section.slot.items()], columns, paths)
    order = OrderKeys(section.order, source)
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
            if section.order:
                fields["order"] = order.key(row)
            if section.order or ("time" in fields and "step" not in section.fields and not options.native):
                fields["row"] = hash(repr(row))
            if group:
                fields["group"] = key_of(row, group)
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


def _grouped(rows: Iterable[Placed], section: RowSpec, files: Files) -> Iterator[Placed]:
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
                step["order"] = fields["order"] = min(fields["order"], step.setdefault("order", fields["order"]))
            if "row" in fields:
                step["row"] = step.get("row", 0) + fields.pop("row")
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
            for slot in slots:
                del slot["place"]
            step.pop("group", None)
            yield place, step | {"retrieved": slots}
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{files.place(place)}: {explain(error)}") from None


def _one_spelling(rows: Iterable[Placed], names: dict[str, list[str]], files: Files) -> Iterator[Placed]:
    """Take run names that differ only in letter case as one. `names` holds the spellings met so far."""
    for place, fields in rows:
        if (run := fields.get("run")) is not None:
            spellings = names.setdefault(folded(str(run)), [run])
            if run not in spellings:
                spellings.append(run)
                cure = "If they are different runs, give 'run' the key 'match_case = true'."
                warnings.warn(f"{files.place(place)}: run {run!r} is taken as {spellings[0]!r}. {cure}", stacklevel=2)
            fields["run"] = spellings[0]
        yield place, fields


def _first_of_each(steps: Iterable[Placed], files: Files) -> Iterator[Placed]:
    """Keep only the first mention of an id on each slate."""
    repeats: list[int] = []
    for place, fields in steps:
        if isinstance(slate := fields.get("retrieved"), list):
            firsts: dict[str, Any] = {}
            for item in slate:
                firsts.setdefault(str(item.get("id") if isinstance(item, dict) else item), item)
            repeats += [place] * (len(slate) - len(firsts))
            fields["retrieved"] = list(firsts.values())
        yield place, fields
    if repeats:
        cause = f"an id is on the slate again. Such slots ({len(repeats):,} in all) are left out."
        warnings.warn(f"{files.place(repeats[0])}: {cause}", stacklevel=2)


def _distinct(entries: Iterable[Placed]) -> Iterator[Placed]:
    """An entry can be described alike many times, as on each row that retrieves it."""
    seen: dict[Any, dict[str, Any]] = {}
    for place, fields in entries:
        if (first := seen.setdefault((fields.get("run"), fields.get("entry")), fields)) is fields or first != fields:
            yield place, fields


def _section_rows(
    name: str, section: RowSpec, paths: list[Path], files: Files, spans: dict[str, Span], names: dict[str, list[str]]
) -> Iterator[Placed]:
    rows: Iterator[Placed] = (row for path in paths for row in _file_rows(section, path, paths, files))
    if (run := section.fields.get("run")) and not run.match_case:
        rows = _one_spelling(rows, names, files)
    if name == "entries":
        # Among the steps' rows, one with no id stands for an empty slate.
        return _distinct(row for row in rows if section.options.file or row[1].keys() - {"run"})
    if name == "amendments":
        return (row for row in rows if row[1].keys() & {*AMENDED, "removed"})
    if name == "probes":
        rows = ((place, fields | {"probe": True}) for place, fields in rows)
    if section.row_per_slot:
        rows = _grouped(rows, section, files)
    if section.options.repeats == "merge":
        rows = _first_of_each(rows, files)
    if "step" in section.fields or section.options.native:
        return rows
    return Numberer(section, files, spans).numbered(rows)


def _needed(name: str, section: RowSpec) -> list[str]:
    """Return the fields that each row of a section must have."""
    if section.options.native:
        return []
    named = name != "entries" and "run" in section.fields and not section.fields["run"].optional
    return [{"entries": "entry", "amendments": "amend"}.get(name, "step"), *["run"] * named]


def _report_missing(path: Path, files: Files) -> None:
    for (field, text), count in files.missing.items():
        cure = f"If it is a value, give the field 'known = [\"{text}\"]'."
        warnings.warn(f"{path}: {field} {text!r} ({count:,} in all) is read as missing. {cure}", stacklevel=2)


def _records(
    mapping: LogMapping, path: Path, main: list[Path], files: Files, spans: dict[str, Span], names: dict[str, list[str]]
) -> Iterator[tuple[int, Record]]:
    runs: dict[Any, int] = {}
    has_ids, folder = False, path if path.is_dir() else path.parent
    for name, section in mapping.sections.items():
        paths = needed_files(folder, section.options) if section.options.file and name != "steps" else main
        needs, held = _needed(name, section), None
        for place, fields in _section_rows(name, section, paths, files, spans, names):
            if lacking := [need for need in needs if need not in fields]:
                held = held or (place, lacking[0])  # If no row has the field, the end of the file says so more clearly.
                continue
            try:
                record = msgspec.convert(fields, Record, strict=False)
            except msgspec.ValidationError as error:
                cure = " If it has another range, declare its 'scale'." if "$.score" in str(error) else ""
                raise InputError(f"{files.place(place)}: {explain(error)}{cure}") from None
            has_ids |= record.retrieved is not None
            if name in ("steps", "probes"):
                runs.setdefault(record.run, place)
            yield place, record
        if held:
            _report_missing(path, files)
            field = section.fields[held[1]].source[0]
            raise InputError(f"{files.place(held[0])}: the row has no {field!r}. Each needs one.")
        if not runs:
            raise InputError(f"{main[0]}: no row of the file is a step under this mapping. Check the format.")
    _report_missing(path, files)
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


def mapped_file(path: Path, main: list[Path], mapping: LogMapping, run_names: dict[str, list[str]]) -> LogFile:
    """Return the log at `path`, whose steps are in `main`. `run_names` holds the spellings met in other files."""
    files, spans, folder = Files(), dict[str, Span](), path if path.is_dir() else path.parent
    if not main[0].exists():
        raise InputError(f"{path}: No such file or directory.")
    # A file whose name is the same in every run cannot tell them apart.
    by_folder = path.is_dir() or path.name.removesuffix(".gz") in listed(mapping.sections["steps"].options.file)
    unnamed = folder.resolve().name if by_folder else path.name.partition(".")[0]
    options, records = mapping.sections["steps"].options, _records(mapping, path, main, files, spans, run_names)
    repeats = 1 if options.repeats == "keep" else NATIVE_REPEATS * options.native
    return LogFile(str(path), records, files.sources, unnamed, repeats, spans)
