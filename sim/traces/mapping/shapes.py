"""Logs that are not a row for each step or slot: tables of use counts, and what a mapping can only mean by them."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from entrench.models.errors import InputError
from entrench.sim.traces.mapping.rows import Files, Row, lookup, structure
from entrench.sim.traces.mapping.schema import OF_COUNTS, LogMapping, listed
from entrench.sim.traces.mapping.source import Placed, Source, first_of
from entrench.sim.traces.mapping.values import is_blank

MOST_USES = 10**7
TOTALS = ("total", "totals", "grand total", "sum", "all")
SAMPLED = 1000


def counted(rows: Iterable[Placed], files: Files, described: bool) -> Iterator[Placed]:
    """Make one step of each run's counts, since they have no order. Unless `described`, add a line for each entry."""
    slates: dict[Any, tuple[int, dict[str, int]]] = {}
    total = 0
    for place, fields in rows:
        count, ids = fields.get("count", -1), fields.get("retrieved", [])
        if len(ids) != 1 or count < 0 or count % 1:
            raise InputError(f"{files.place(place)}: a row of counts needs one id, and a count that is a whole number.")
        if (total := total + count) > MOST_USES:
            raise InputError(f"{files.place(place)}: the counts add up to over the limit of {MOST_USES:,} uses.")
        uses = slates.setdefault(fields.get("run"), (place, {}))[1]
        if str(ids[0]).lower().rstrip(":") in TOTALS and count in (sum(uses.values()), total - count):
            raise InputError(f"{files.place(place)}: {ids[0]!r} is the sum of the rows above it. Remove this row.")
        uses[str(ids[0])] = uses.get(str(ids[0]), 0) + int(count)
    for run, (place, uses) in slates.items():
        yield from ((place, {"run": run, "entry": entry}) for entry in uses if not described)
        yield place, {"run": run, "step": 0, "retrieved": [entry for entry in uses for _ in range(uses[entry])]}


def _rows(mapping: LogMapping, paths: list[Path], files: Files) -> Iterator[Row]:
    steps = mapping.sections["steps"]
    for path in paths:
        source = Source(files, path, steps.options, [*steps.fields.items()], [])
        try:
            yield from source.rows()
        except ValueError as error:
            raise source.error(error) from None


def _settle_counts(mapping: LogMapping, paths: list[Path], files: Files) -> None:
    """Rows with no order, each of which retrieves another entry and gives its `uses`, are a table of counts."""
    steps, entries = mapping.sections["steps"], mapping.sections.get("entries")
    if not entries or entries.options.file or "uses" not in entries.fields or steps.order or steps.slot:
        return
    ids = entries.fields["entry"]
    if steps.fields.get("retrieved") != ids or not steps.fields.keys() <= {*OF_COUNTS} - {"count"}:
        return
    for path in paths:
        keys = [
            repr([first_of(row, field.source) for field in steps.fields.values()])
            for row in _rows(mapping, [path], files)
        ]
        if len(set(keys)) < len(keys):
            return
    steps.fields["count"] = entries.fields.pop("uses")


def _settle_id(mapping: LogMapping, paths: list[Path], files: Files) -> None:
    """Several names for an id are its parts, if the first alone is twice on a slate and together they are not."""
    steps = mapping.sections["steps"]
    field = steps.slot.get("id")
    if not field or len(names := listed(field.source)) < 2 or field.fallback or field.parts:
        return
    if steps.row_per_slot or steps.options.spans or steps.options.repeats:
        return
    for row in islice(_rows(mapping, paths, files), SAMPLED):
        try:
            slate = listed(structure(first_of(row, steps.fields["retrieved"].source)))
            ids = [[lookup(item, name) for name in names] for item in slate]
        except ValueError:  # Reading the log says where.
            return
        whole = [[*map(str, parts)] for parts in ids if not any(map(is_blank, parts))]
        if len({parts[0] for parts in whole}) < len({*map(tuple, whole)}):
            for section in mapping.sections.values():
                for other in *section.fields.values(), *section.slot.values():
                    other.parts = names if other.source == names else other.parts
            return


def settle(mapping: LogMapping, paths: list[Path]) -> None:
    """Where the log leaves a mapping only one sensible reading, change the mapping to say so."""
    for rule in _settle_counts, _settle_id:
        rule(mapping, paths, Files())
