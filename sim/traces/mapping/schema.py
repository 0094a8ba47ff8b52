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
OF_RUN = ("model", "condition")
OF_COUNTS = ("run", *OF_RUN, "retrieved", "count")
LABELS = ("run", *OF_RUN, "entry", "id", "written", "rewritten", "task", "family", "verdict", "origin", "event")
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
CHANGE_FIELDS = ("event", *(name for name in ENTRY_FIELDS if name not in ("rewritten", "merged_from", *WHEN)))
SECTIONS = {
    "steps": (*STEP_FIELDS, *OF_RUN, "count"),
    "probes": (*STEP_FIELDS, *OF_RUN),
    "entries": (*ENTRY_FIELDS, *OF_RUN),
    "amendments": (*AMENDMENT_FIELDS, *OF_RUN),
    "changes": (*CHANGE_FIELDS, *OF_RUN),
}
CONDITIONS = ("condition", "policy", "arm", "variant", "treatment")
SYNONYMS = {"user": "run", "session": "run"}

Scalar: TypeAlias = bool | int | float | str
Names: TypeAlias = str | list[str]
Checked = TypeVar("Checked", bound=Struct)


def listed(names: Any) -> list[Any]:
    return names if isinstance(names, list) else [names]


class Field(Struct):
    """Where one value comes from, and how it is read. docs/log-formats.md describes each key."""

    source: Names = msgspec.field(name="from", default_factory=list)
    parts: list[str] = []
    words: dict[str, Scalar] = {}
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
    table: str = ""
    each: Names = []
    where: dict[str, Scalar | list[Scalar]] = {}


class JoinOptions(Selection):
    on: str | list[str] | dict[str, str] = []
    within: str | None = None
    in_order: bool = False


class RowOptions(Selection):
    on: str | list[str] | dict[str, str] = []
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
    def keys(self) -> dict[str, str]:
        return _keys(self.options.on)

    @property
    def row_per_slot(self) -> bool:
        return bool(self.slot) and "retrieved" not in self.fields


@dataclass(frozen=True)
class LogMapping:
    header: Record
    sections: dict[str, RowSpec]
    needs: str = ""  # What to say of a log that does not fit.

    @property
    def events(self) -> dict[str, RowSpec]:
        """The sections whose rows find their steps by a key or by the clock."""
        return {name: section for name, section in self.sections.items() if section.keys or name == "changes"}


def _keys(on: Names | dict[str, str]) -> dict[str, str]:
    return on if isinstance(on, dict) else {name: name for name in listed(on)}


def _table(table: Any, known: Collection[str], place: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{place} should be a table, not {table!r:.40}.")
    for key in table:
        if key not in known:
            hint = suggestion(SYNONYMS.get(key) or key, known) or " Use: " + ", ".join(known)
            raise InputError(f"{place}: unknown key {key!r}.{hint}")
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
    if read.parts and (read.source or name not in (*LABELS, "retrieved")):
        raise InputError(f"{place}: 'parts' makes one id or label of several fields, and stands in place of 'from'.")
    read.source = read.source or read.parts
    if not read.source:
        raise InputError(f"{place}: 'from' is missing. Name the log's field.")
    if sum(map(bool, rules)) > (name in FLAGS or (name == "score" and not rules[1])):
        raise InputError(
            f"{place}: only {', '.join(FLAGS)} take a rule, and one: a word list, a threshold or 'equals'. "
            "A score takes any but a threshold."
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
    return Join(options, fields, _keys(options.on))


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
        ("entry" in names and "entry" not in section.fields, "'entry' is missing. Name the field with the id."),
        (
            name == "amendments" and ("amend" in section.fields) == bool(options.on),
            "give either 'amend', the field with the step's number, or 'on', a field that the step's row shares.",
        ),
        (options.on and name not in ("amendments", "changes"), "'on' is for a join, [amendments] or [changes]."),
        (name == "changes" and "time" not in section.fields, "'time' is missing. It places a change among the steps."),
        (
            "count" in section.fields
            and (
                "retrieved" not in section.fields or section.fields.keys() - OF_COUNTS or section.order or section.joins
            ),
            f"a table of counts has 'retrieved', no order, and no fields but {', '.join(OF_COUNTS)}.",
        ),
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
    return mapping_of(read_toml(path), str(path))


def mapping_of(tables: dict[str, Any], path: str) -> LogMapping:
    """Check the tables of a mapping. `path` is what errors call it."""
    _table(tables, ["base", "needs", "header", *SECTIONS], path)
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
    steps, amendments = sections["steps"], sections.get("amendments")
    if amendments and not (amendments.keys or "step" in steps.fields or steps.options.native):
        raise InputError(f"{path}: [amendments] name steps by number. Give [steps] its 'step', or match them by 'on'.")
    if (run := steps.fields.get("run")) and header.condition is None and run.source[0].lower() in CONDITIONS:
        steps.fields.setdefault(
            "condition", run
        )  # Runs that are named by such a column are not repeats of one another.
    for name, section in sections.items():
        # A bank in a file of its own can be that of all runs, and a key or an entry can tell its run.
        if not (section.keys or (name in ("entries", "changes") and section.options.file)):
            for own in steps.fields.keys() & {"run", *OF_RUN}:
                taken = steps.fields[own]
                section.fields.setdefault(own, taken if own == "run" else msgspec.structs.replace(taken, optional=True))
    return LogMapping(header, sections, str(tables.get("needs", "")))
