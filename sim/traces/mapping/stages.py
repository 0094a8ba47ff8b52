"""The stages through which a log's rows become steps: read under our names, grouped, and rid of repeats."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from entrench.models.errors import InputError
from entrench.models.tables import folded
from entrench.sim.traces.mapping.join import Joined
from entrench.sim.traces.mapping.order import OrderKeys
from entrench.sim.traces.mapping.rows import Files, Row, is_table
from entrench.sim.traces.mapping.schema import Field, RowSpec, listed
from entrench.sim.traces.mapping.source import Placed, Source, first_of, key_of, merge
from entrench.sim.traces.mapping.values import Values, is_missing
from entrench.sim.traces.records import Slot, explain


def _slots(items: list[Any], slot: dict[str, Field], values: Values) -> list[Any]:
    """Read the items of a slate: ids, or objects (or pairs) whose fields `slot` names."""
    return [values.read(item, slot) if slot and not isinstance(item, str) else item for item in items]


def source_of(section: RowSpec, path: Path, paths: list[Path], files: Files) -> Source:
    columns = [
        *(key for field in section.order for key in field.source),
        *listed(section.options.group),
        *(key for join in section.joins for key in join.keys),
        *section.keys.values(),
    ]
    return Source(files, path, section.options, [*section.fields.items(), *section.slot.items()], columns, paths)


def file_rows(
    section: RowSpec, source: Source, rows: Iterable[Row], joins: list[Joined], keys: Callable[[Row], dict[str, Any]]
) -> Iterator[Placed]:
    """Yield each row under our names, with its `keys`. `order` and `group` hold further keys, `row` a hash of all of
    it, and `slot` its one retrieved entry.
    """
    options, files = section.options, source.files
    group, order = listed(options.group), OrderKeys(section.order, source)
    try:
        for row in rows:
            fields = (row if options.native else {}) | source.values.read(row, section.fields)
            if options.native and fields.get("step") is None:
                yield source.place, fields
                continue
            for joined in joins:
                if found := joined.fields(row, source.place):
                    own, fields = fields, dict(found[1])
                    merge(fields, own, partial(files.place, found[0]))
            fields |= keys(row)
            if section.order:
                fields["order"] = order.key(row)
            if section.order or ("time" in fields and "step" not in section.fields and not options.native):
                fields["row"] = hash(repr(row))
            if group:
                fields["group"] = key_of(row, group)
            if section.row_per_slot:
                fields["slot"] = source.values.read(row, section.slot)
                if is_table(source.path):  # Every row has the same columns, so a misspelt one shows at once.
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


def match_key(row: Row, name: str, paths: Collection[str]) -> tuple[str, ...] | None:
    """Return what a step and a row of the section `name` are matched by. Rows that lack it have nothing in common."""
    if not paths or any(is_missing(first_of(row, path.split("|"))) for path in paths):
        return None
    return name, *key_of(row, paths)


def grouped(rows: Iterable[Placed], section: RowSpec, files: Files) -> Iterator[Placed]:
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


def one_spelling(rows: Iterable[Placed], names: dict[str, list[str]], files: Files) -> Iterator[Placed]:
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


def first_of_each(steps: Iterable[Placed], files: Files) -> Iterator[Placed]:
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


def distinct(entries: Iterable[Placed]) -> Iterator[Placed]:
    """An entry can be described alike many times, as on each row that retrieves it."""
    seen: dict[Any, dict[str, Any]] = {}
    for place, fields in entries:
        if (first := seen.setdefault((fields.get("run"), fields.get("entry")), fields)) is fields or first != fields:
            yield place, fields
