"""The rows of Langfuse's export, under the names that spans and annotations have elsewhere."""

from typing import Any

from entrench.sim.traces.mapping.rows import Row, structure
from entrench.sim.traces.mapping.values import is_missing, word

LISTS = ("results", "documents", "memories", "nodes")  # Where a retriever that returns an object keeps its slate.


def _value(row: Row, name: str) -> Any:
    return None if is_missing(value := row.get(name)) else value


def _payload(row: Row, name: str) -> Any:
    try:
        return structure(_value(row, name))
    except ValueError:  # A payload can be any text.
        return row[name]


def _observation(row: Row) -> Row:
    own = {"span_id": row["id"], "parent_id": _value(row, "parent_observation_id"), "span_kind": row["type"]}
    own |= {
        "status_code": _value(row, "level"),
        "user.id": _value(row, "user_id"),
        "session.id": _value(row, "session_id"),
    }
    if word(row["type"]) == "retriever":
        found, query = _payload(row, "output"), _payload(row, "input")
        if isinstance(found, dict):
            found = next((found[name] for name in LISTS if name in found), None)
        own["langfuse.documents"] = found if isinstance(found, list) else None
        query = query.get("query") if isinstance(query, dict) else query
        own["input.value"] = query if isinstance(query, str) else _value(row, "input")
    return row | own


def _score(row: Row) -> Row:
    trace, kind = _value(row, "trace_id"), word(row.get("data_type", ""))
    worded = kind in ("categorical", "text")  # The value is then only the category's number.
    return {
        "score_id": _value(row, "id"),
        "name": row["name"],
        "trace_id": trace,
        "span_id": _value(row, "observation_id"),
        "session_id": None if trace else _value(row, "session_id") or "-",
        "label": _value(row, "string_value") if worded else None,
        "score": None if worded else _value(row, "value"),
    }


def as_span(row: Row) -> Row:
    """Return an observation as a span, and a score as an annotation. Any other row stays as it is."""
    if "trace_id" not in row or "span_id" in row:
        return row
    if row.keys() >= {"id", "type", "start_time"}:
        return _observation(row)
    return _score(row) if row.keys() >= {"name", "value"} else row
