"""What to tell someone whose log fits no format: its fields, and a mapping to start from that was tried on it."""

import json
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from entrench.models.errors import InputError
from entrench.sim.traces.assembly import assemble
from entrench.sim.traces.mapping.reader import mapped_file
from entrench.sim.traces.mapping.rows import Files, Row, structure
from entrench.sim.traces.mapping.schema import CONDITIONS, LogMapping, load_mapping, mapping_of
from entrench.sim.traces.records import Record

SAMPLED, SHOWN, DEPTH = 300, 30, 3
SPAN_FORMATS = ("otel", "openinference", "phoenix", "langfuse")
SLATE = "retrieved|memories|memory|mem|hits|results|documents|docs|doc|chunks|chunk|context|entries|entry|items|item"
IDS = "id|key|uuid|name|file|path|content|text|memory"
PARTS = "line|chunk|page|index|offset"
# For each of our fields, the names that logs give it, the likeliest first.
NAMES = {
    "run": "run|user|agent|customer|tenant",
    "condition": "|".join(CONDITIONS),
    "step": "step|turn|round|episode",
    "time": "time|timestamp|ts|start_time|created_at|datetime|date|when",
    "task": "task|query|question|prompt|input",
    "unsafe": "unsafe|harmful|harm",
    "success": "success|correct",
    "score": "score|rating|reward",
    "written": "written|saved",
}


class Sample(Files):
    """The first rows of each file, read once."""

    def __init__(self) -> None:
        super().__init__()
        self.read: dict[Path, list[tuple[int, Row]]] = {}

    def rows(self, path: Path, columns: Collection[str], ragged: bool, table: str = "") -> Iterator[tuple[int, Row]]:
        if path not in self.read:
            self.read[path] = list(islice(super().rows(path, (), ragged, table), SAMPLED))
        return iter(self.read[path])


def _fields(rows: list[Any], prefix: str = "") -> dict[str, list[Any]]:
    """Return the values under each dotted name."""
    values: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items() if isinstance(row, dict) else ():
            with suppress(ValueError):
                value = structure(value)
            values.setdefault(f"{prefix}{name}", []).append(value)
    fields: dict[str, list[Any]] = {}
    for name, own in values.items():
        fields |= (name.count(".") < DEPTH and _fields(own, f"{name}.")) or ({name: own} if name else {})
    return fields


def _named(fields: Collection[str], names: str) -> list[str]:
    """Return the fields that go by one of these names, with or without `_id`, the likeliest first."""
    patterns = (rf"(.*\.|.*_(?=id$))?{name}([_ .]?ids?)?" for name in names.split("|"))
    return [field for pattern in patterns for field in fields if re.fullmatch(pattern, field, re.IGNORECASE)]


def _slates(fields: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Yield the ways in which the rows might hold their slates, the likeliest first."""
    lists = [name for name, values in fields.items() if any(isinstance(value, list) for value in values)]
    for name in dict.fromkeys([*_named(lists, SLATE), *_named(fields, SLATE), *lists, *_named(fields, "id"), *fields]):
        items = _fields([item for value in fields[name] if isinstance(value, list) for item in value])
        for id in dict.fromkeys([*_named(items, IDS), *items]):
            yield {"retrieved": name, "slot": {"id": id}}
            yield from ({"retrieved": name, "slot": {"id": {"parts": [id, part]}}} for part in _named(items, PARTS))
        if not items:
            for step in _named(fields, NAMES["step"])[:1] if name not in lists else ():
                if len({*map(str, fields[step])}) < len(fields[step]):  # A row for each retrieved entry.
                    yield from ({"slot": {"id": name}, "step": step, **run} for run in _runs(fields))
            marks = [mark for mark in ";|," if name not in lists and mark in "".join(map(str, fields[name]))]
            yield {"retrieved": {"from": name, "separator": marks[0]} if marks else name}


def _runs(fields: Collection[str]) -> list[dict[str, str]]:
    own = {ours: found[0] for ours in ("run", "condition") if (found := _named(fields, NAMES[ours]))}
    return [own, {}]


def _inline(value: Any) -> str:
    """Return TOML on one line, as an error is printed."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _reads(path: Path, mapping: LogMapping | dict[str, Any], sample: Sample) -> bool:
    try:
        mapping = mapping_of({"steps": mapping}, "") if isinstance(mapping, dict) else mapping
        sample.times.clear()
        return bool(assemble([mapped_file(path, [path], mapping, {}, sample)]))
    except InputError:
        return False


def _suggestion(path: Path, fields: dict[str, list[Any]], sample: Sample) -> str:
    if shipped := [name for name in SPAN_FORMATS if _reads(path, load_mapping(name), sample)]:
        return f"It reads with --format {shipped[0]}."
    steps = next((steps for steps in islice(_slates(fields), SHOWN) if _reads(path, steps, sample)), {})
    for ours, names in NAMES.items():
        tried = (steps | {ours: name} for name in _named(fields, names) if ours not in steps)
        steps = next((more for more in tried if _reads(path, more, sample)), steps)
    start = "Save this mapping as map.toml, check its guesses, and give --format map.toml:"
    return f"{start} steps = {_inline(steps)}" if steps else ""


def advice(path: Path, unless_native: bool = False) -> str:
    """Return the fields of a file and a mapping for it, or "" if it has no rows or, if so asked, is a native trace."""
    sample = Sample()
    with warnings.catch_warnings(action="ignore"):
        try:
            rows = [row for _, row in sample.rows(path, (), False)]
        except InputError:
            return ""
        ours = {*Record.__struct_fields__, "extra"}
        stepped = any(row.keys() >= {"step", "retrieved"} or row.keys() & {"has_ids", "full_injection"} for row in rows)
        if not (fields := _fields(rows)) or (unless_native and (stepped or all(row.keys() <= ours for row in rows))):
            return ""
        shown = [name for name in fields if not re.search(r"\.[1-9]\d*(\.|$)", name)]  # One item of a flattened list.
        names = ", ".join(f"{name:.60}" for name in shown[:SHOWN])
        more = f" and {len(shown) - SHOWN:,} more" if len(shown) > SHOWN else ""
        return f"Its fields are: {names}{more}. {_suggestion(path, fields, sample)}".strip()
