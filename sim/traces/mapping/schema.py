"""A mapping: the TOML file that says where another log keeps the fields of a trace."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from entrench.models.errors import InputError, suggestion
from entrench.models.scenario import read_toml
from entrench.sim.storage import PathLike
from entrench.sim.traces.records import AMENDED, HEADER_FIELDS, OF_ENTRY, Record, Slot, explain, header_of

FORMATS = {path.stem: path for path in sorted(Path(__file__).with_name("formats").glob("*.toml"))}

FLAGS = ("unsafe", "success", "probe")
LABELS = ("run", "entry", "id", "written", "rewritten", "task", "family", "verdict", "origin")
LISTS = ("retrieved", "candidates", "removed", "merged_from", "embedding", "entry_embedding")
WHEN = ("added", "from_step", "amend", "after_step")  # Step numbers on lines that are not steps.
ENTRY_FIELDS: tuple[str, ...] = (
    "run",
    "entry",
    "rewritten",
    "merged_from",
    "added",
    "from_step",
    "time",
    "task",
    "family",
)
ENTRY_FIELDS += ("unsafe", "success", "score", *OF_ENTRY, "entry_score", "embedding")
STEP_FIELDS = ("run", *(name for name in Record.__struct_fields__ if name not in (*HEADER_FIELDS, "entry", *WHEN)))
AMENDMENT_FIELDS = ("run", "amend", "after_step", "time", "removed", *AMENDED)
SLOT_FIELDS = (*Slot.__struct_fields__, "rank")
SECTIONS = {"steps": STEP_FIELDS, "probes": STEP_FIELDS, "entries": ENTRY_FIELDS, "amendments": AMENDMENT_FIELDS}

Scalar: TypeAlias = bool | int | float | str
Names: TypeAlias = str | list[str]
Checked = TypeVar("Checked", bound=Struct)


def listed(names: Any) -> list[Any]:
    return names if isinstance(names, list) else [names]


class Field(Struct):
    """Where one value comes from, and how it is read. docs/log-formats.md describes each key."""

    source: Names = msgspec.field(name="from", default_factory=list)
    optional: bool = False
    default: Any = None
    unknown: list[Scalar] = []
    known: list[Scalar] = []
    true: list[Scalar] | None = None
    false: list[Scalar] | None = None
    at_least: float | None = None
    at_most: float | None = None
    equals: str | None = None
    ignore: str = ""
    scale: tuple[float, float] | None = None
    add: int = 0
    separator: Annotated[str, Meta(min_length=1)] | None = None
    day_first: bool | None = None
    unit: Literal["s", "ms", "us", "ns", "days"] | None = None
    levels: list[Scalar] = []
    match_case: bool = False
    fallback: bool = False


class Selection(Struct):
    """Which rows of which file."""

    file: Names = []
    optional: bool = False
    ragged: bool = False
    each: Names = []
    where: dict[str, Scalar | list[Scalar]] = {}


class JoinOptions(Selection):
    on: str | list[str] | dict[str, str] = []
    within: str | None = None
    in_order: bool = False


class RowOptions(Selection):
    native: bool = False
    spans: bool = False
    annotations: Names = []
    order: Any = []
    ties: Literal["keep", "merge"] | None = None
    repeats: Literal["keep", "merge"] | None = None
    group: Names = []
    rows: Annotated[int, Meta(ge=1)] | None = None


@dataclass(frozen=True)
class Join:
    options: JoinOptions
    fields: dict[str, Field]
    keys: dict[str, str]  # A field of the log, and that of the joined file which must equal it.


@dataclass(frozen=True)
class RowSpec:
    options: RowOptions
    fields: dict[str, Field]
    slot: dict[str, Field] = field(default_factory=dict)
    joins: list[Join] = field(default_factory=list)
    order: list[Field] = field(default_factory=list)

    @property
    def row_per_slot(self) -> bool:
        return bool(self.slot) and "retrieved" not in self.fields


@dataclass(frozen=True)
class LogMapping:
    header: Record
    sections: dict[str, RowSpec]


def _table(table: Any, known: Collection[str], place: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{place} should be a table, not {table!r:.40}.")
    for key in table:
        if key not in known:
            raise InputError(f"{place}: unknown key {key!r}.{suggestion(key, known) or ' Use: ' + ', '.join(known)}")
    return table


def _convert(table: dict[str, Any], kind: type[Checked], place: str) -> Checked:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {explain(error)}") from None


def _field(name: str, given: Any, place: str) -> Field:
    table = _table(given if isinstance(given, dict) else {"from": given}, Field.__struct_encode_fields__, place)
    read = _convert(table, Field, place)
    rules = [table.keys() & keys for keys in ({"true", "false"}, {"at_least", "at_most"}, {"equals"})]
    if not read.source:
        raise InputError(f"{place}: 'from' is missing. Name the log's field.")
    if sum(map(bool, rules)) > (name in FLAGS):
        raise InputError(
            f"{place}: only {', '.join(FLAGS)} take a rule, and one: a word list, a threshold or 'equals'."
        )
    if read.scale and (read.scale[0] == read.scale[1] or name in (*LABELS, *LISTS, "step", *WHEN, "time")):
        raise InputError(f"{place}: 'scale' is for a rating, and gives its two ends, such as [1, 5].")
    read.source = listed(read.source)
    return read


def _fields(table: dict[str, Any], names: Collection[str], place: str) -> dict[str, Field]:
    return {name: _field(name, table[name], f"{place}.{name}") for name in names if name in table}


def _join(table: Any, names: Collection[str], place: str) -> Join:
    _table(table, [*JoinOptions.__struct_fields__, *names], place)
    options, fields = _convert(table, JoinOptions, place), _fields(table, names, place)
    if not (options.on and fields):
        raise InputError(f"{place}: a join needs 'on', the field that both files share, and a field to take.")
    return Join(options, fields, options.on if isinstance(options.on, dict) else {on: on for on in listed(options.on)})


def _section(name: str, table: Any, place: str) -> RowSpec:
    names = SECTIONS[name]
    _table(table, [*RowOptions.__struct_fields__, *names, "slot", "join"], place)
    section = RowSpec(
        _convert(table, RowOptions, place),
        _fields(table, names, place),
        _fields(_table(table.get("slot", {}), SLOT_FIELDS, f"{place}.slot"), SLOT_FIELDS, f"{place}.slot"),
        [_join(join, names, f"{place}.join") for join in listed(table.get("join", []))],
        [_field("order", key, f"{place}.order") for key in listed(table.get("order", []))],
    )
    if time := section.fields.get("time"):
        for key in filter(lambda key: key.source == time.source, section.order):
            key.day_first = time.day_first = time.day_first if key.day_first is None else key.day_first
    options, numbered = section.options, "step" in section.fields
    for wrong, cause in [
        (section.slot and "id" not in section.slot, "'slot' needs 'id'."),
        (options.spans and (section.row_per_slot or not section.slot), "'spans' needs 'retrieved' and 'slot'."),
        (name == "entries" and "entry" not in section.fields, "'entry' is missing. Name the field with the id."),
        (name == "amendments" and "amend" not in section.fields, "'amend' is missing. Name the field with the step."),
        (name == "probes" and not numbered, "'step' is missing. A probe has the number of the step that it precedes."),
        ("rank" in section.slot and not section.row_per_slot, "'slot.rank' is for logs with no 'retrieved' list."),
        (numbered and options.order, "give 'step' or 'order', not both."),
        (
            (options.group or options.rows) and not section.row_per_slot,
            "'group' and 'rows' need 'slot' and no 'retrieved'.",
        ),
        (
            section.row_per_slot and not (numbered or options.group or options.rows),
            "with one row for each retrieved entry, give 'step', 'group' or 'rows' to say which make a step.",
        ),
    ]:
        if wrong:
            raise InputError(f"{place}: {cause}")
    return section


def _over(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Lay a mapping over the one that it builds on. Within a section, each key or joined field replaces the base's."""
    joins = listed(steps.get("join", [])) if isinstance(steps := own.get("steps"), dict) else []
    joined = {name for join in joins if isinstance(join, dict) for name in join if name in STEP_FIELDS}
    base["steps"] = {name: value for name, value in base["steps"].items() if name not in joined}
    return base | {
        name: base.get(name, {}) | table if isinstance(table, dict) else table for name, table in own.items()
    }


def load_mapping(format: PathLike) -> LogMapping:
    """Read and check a shipped mapping, by name, or a TOML file."""
    path = FORMATS.get(str(format).lower(), Path(format))
    if not path.is_file():
        hint = suggestion(str(format), FORMATS) or f" The formats are: {', '.join(FORMATS)}."
        raise InputError(f"{format}: no such mapping file or format.{hint}")
    tables = _table(read_toml(path), ["base", "header", *SECTIONS], str(path))
    if (base := tables.pop("base", None)) is not None:
        if str(base) not in FORMATS:
            raise InputError(f"{path}: 'base' should be one of: {', '.join(FORMATS)}.")
        tables = _over(read_toml(FORMATS[base]), tables)
    if "steps" not in tables:
        raise InputError(f"{path}: the mapping has no [steps] table. Add one, with the log's field for each of ours.")
    place = f"{path}: header"
    header = _convert(_table(tables.get("header", {}), HEADER_FIELDS[1:], place), Record, place)
    header_of(header, place)
    sections = {name: _section(name, tables[name], f"{path}: {name}") for name in SECTIONS if name in tables}
    if "amendments" in sections and not ("step" in sections["steps"].fields or sections["steps"].options.native):
        raise InputError(f"{path}: [amendments] name steps by number. Give [steps] its 'step', or use a join.")
    if run := sections["steps"].fields.get("run"):
        for name, section in sections.items():
            if name != "entries" or not section.options.file:  # Only a bank in a file of its own can be that of all.
                section.fields.setdefault("run", run)
    return LogMapping(header, sections)
