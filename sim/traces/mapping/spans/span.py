"""A tracing span in one shape, whether an SDK printed it, a collector wrote it or Phoenix exported it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from entrench.models.tables import column_name
from entrench.sim.traces.mapping.rows import Row, lookup, structure
from entrench.sim.traces.mapping.values import is_blank, word

SpanId: TypeAlias = tuple[str, str]  # The ids of a trace and of a span in it. With no span, it is the whole trace.

ATTRIBUTE_LIMIT = 128  # The default of the OpenTelemetry SDKs.
_ERROR = ("error", "status_code_error", "2")


def _flat(fields: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        name = prefix + column_name(str(key))
        if isinstance(value := structure(value) if name == "attributes" else value, dict):
            yield from _flat(value, f"{name}.")
        elif not is_blank(value):
            yield name, value


class Fields:
    """The values of an object by their dotted names, with or without `attributes.` before them."""

    def __init__(self, row: Any) -> None:
        if not isinstance(row, dict):
            raise ValueError(f"{row!r:.40} should be an object")
        flat = dict(_flat(row))
        self.attributes = [name.removeprefix("attributes.") for name in flat if name.startswith("attributes.")]
        self.values = {name.removeprefix("attributes."): value for name, value in flat.items()}

    def get(self, *names: str) -> Any:
        """Return the first of these values that is there, or None."""
        found = (self.values.get(column_name(name).removeprefix("attributes.")) for name in names)
        return next((value for value in found if value is not None), None)

    def id(self, *names: str) -> str:
        return "" if (value := self.get(*names)) is None else word(value).removeprefix("0x")

    def target(self) -> SpanId:
        """Return the span that this is, or that a link, a log record or an annotation points to."""
        return self.id("context.trace_id", "trace_id", "traceId"), self.id("context.span_id", "span_id", "spanId")

    def items(self, *names: str) -> list[Any] | None:
        """Return the first of these lists that is there, whole or flattened, or None."""
        for name in (column_name(name).removeprefix("attributes.") for name in names):
            if parts := {key: value for key, value in self.values.items() if f"{key}.".startswith(f"{name}.")}:
                try:
                    items = structure(lookup(parts, name))
                except ValueError:
                    cure = "If the SDK cut it short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
                    raise ValueError(f"{name} is not a whole list. {cure}") from None
                if not isinstance(items, list):
                    raise ValueError(f"{name} should be a list, not {items!r:.40}")
                return items
        return None


@dataclass(slots=True)
class Span:
    place: int
    id: SpanId
    parent: SpanId
    kind: str
    start: float | str | None
    failed: bool


def span_of(fields: Fields, place: int, position: int) -> Span:
    """Return where a span stands in its trace. `position` tells apart those that have no ids."""
    trace, own = fields.target()
    trace = trace or f"#{position}"
    return Span(
        place,
        (trace, own or f"#{position}"),
        (trace, fields.id("parent_id", "parent_span_id", "parentSpanId")),
        fields.id("openinference.span.kind", "span_kind", "gen_ai.operation.name"),
        fields.get("start_time"),
        fields.id("status.status_code", "status.code", "status_code") in _ERROR or bool(fields.get("error.type")),
    )


def is_cut(fields: Fields, documents: list[Any]) -> bool:
    """Return whether the SDK's limit on attributes took some of the documents that a span gives one by one.

    OTLP counts what was dropped. Elsewhere the sign is a full span, or a list whose first document has gone.
    """
    listed = [name for name in fields.attributes if "documents" in name]
    if not listed or not any(str(key).startswith("document") for item in documents for key in _keys(item)):
        return False
    flattened = any(part.isdecimal() for name in listed for part in name.split("."))
    size = len(fields.attributes) + (0 if flattened else sum(len(_keys(item)) for item in documents) - 1)
    return (
        size == ATTRIBUTE_LIMIT
        or fields.id("droppedAttributesCount", "dropped_attributes_count") not in ("", "0")
        or (flattened and not any(".0." in name for name in listed))
    )


def _keys(item: Any) -> list[str]:
    return list(item) if isinstance(item, dict) else []


class Tree:
    """Which span is inside which."""

    def __init__(self) -> None:
        self.spans: dict[SpanId, Span] = {}

    def upwards(self, id: SpanId) -> list[SpanId]:
        """Return a span, those around it from the nearest on, and last its trace."""
        path: dict[SpanId, None] = {}
        while id[1] and id not in path:
            path[id] = None
            id = self.spans[id].parent if id in self.spans else id
        return [*path, (id[0], "")]
