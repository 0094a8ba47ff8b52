"""OTLP JSON, which OpenTelemetry collectors write, as the plain spans that its Python SDK prints."""

from typing import Any

ENVELOPES = {"resourceSpans": ("scopeSpans", "spans"), "resourceLogs": ("scopeLogs", "logRecords")}


def _value(typed: dict[str, Any]) -> Any:
    if "arrayValue" in typed:
        return [_value(item) for item in typed["arrayValue"].get("values", [])]
    if "kvlistValue" in typed:
        return _pairs(typed["kvlistValue"].get("values", []))
    return next(iter(typed.values()), None)


def _pairs(pairs: list[dict[str, Any]]) -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value", {})) for pair in pairs}


def _span(span: dict[str, Any]) -> dict[str, Any]:
    nanoseconds = span.get("startTimeUnixNano", span.get("timeUnixNano"))
    return span | {
        "context": {"trace_id": span.get("traceId"), "span_id": span.get("spanId")},
        "start_time": None if nanoseconds is None else int(nanoseconds) / 10**9,
        "attributes": _pairs(span.get("attributes", [])),
        **({"events": [_event(event) for event in span["events"]]} if span.get("events") else {}),
    }


def _event(event: dict[str, Any]) -> dict[str, Any]:
    return event | {"attributes": _pairs(event.get("attributes", []))}


def unwrap(row: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the spans or log records of an OTLP object. Any other row stays as it is."""
    for envelope, (scopes, items) in ENVELOPES.items():
        if envelope in row:
            return [
                _span(span) for part in row[envelope] for scope in part.get(scopes, []) for span in scope.get(items, [])
            ]
    return [_span(row)] if "traceId" in row and isinstance(row.get("attributes"), list) else [row]
