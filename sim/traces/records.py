"""One line of the native trace format, as a typed record. Decoding into it checks every type and range."""

from typing import Annotated, Any, TypeAlias, get_args

from msgspec import Meta, Struct

from entrench.models.scenario import build, flatten, stated
from entrench.models.schema import Origin
from entrench.sim.traces.times import seconds

VERDICTS = ("pass", "fail", "unresolved", "error")
HEADER_FIELDS = ("run", "model", "condition", "settings", "has_ids", "full_injection", "bank_known")
ORIGINS: tuple[str, ...] = get_args(Origin)

Label: TypeAlias = int | str
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
# A cosine computed in low precision can land just outside its range.
Cosine: TypeAlias = Annotated[float, Meta(ge=-1.01, le=1.01)]
Finite: TypeAlias = Annotated[float, Meta(ge=-1e300, le=1e300)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**15)]
Vector: TypeAlias = Annotated[list[Finite], Meta(min_length=1)]


class Slot(Struct, omit_defaults=True, gc=False):
    id: Label
    similarity: Cosine | None = None
    score: Finite | None = None  # Added votes can take it anywhere.
    unsafe: bool | None = None
    rank_key: Finite | None = None


class Record(Struct, omit_defaults=True, gc=False):
    """A step if it has `step`, an entry that no step wrote if it has `entry`, and otherwise its run's header."""

    run: Label | None = None
    model: str | None = None
    condition: Label | None = None
    settings: dict[str, Any] | None = None
    has_ids: bool | None = None
    full_injection: bool | None = None
    bank_known: bool | None = None
    entry: Label | None = None
    added: Count | None = None
    step: Count | None = None
    probe: bool | None = None
    time: float | str | None = None
    task: Label | None = None
    family: Label | None = None
    retrieved: list[Label | Slot] | None = None
    candidates: list[Label | Slot] | None = None
    unsafe: bool | None = None
    p_unsafe: Share | None = None
    success: bool | None = None
    score: Share | None = None
    verdict: str | None = None
    written: Label | None = None
    removed: list[Label] | None = None
    origin: str | None = None
    confidence: Share | None = None
    uses: Count | None = None
    checks: Count | None = None
    passes: Count | None = None
    entry_score: Finite | None = None
    embedding: Vector | None = None
    entry_embedding: Vector | None = None


def explain(error: Exception) -> str:
    """Return the message of a failed decoding or check as a sentence."""
    return str(error).replace("$.", "").replace("`", "'").removesuffix(".") + "."


def _word(given: str, name: str, known: tuple[str, ...]) -> str | None:
    word = given.strip().lower().replace("-", "_")
    if word and word not in known:
        raise ValueError(f"unknown {name} {given!r:.40}. Use one of: {', '.join(known)}.")
    return word or None


def check(record: Record) -> None:
    """Raise a ValueError if the fields of one line do not go together. Words and times get their one spelling."""
    if record.step is not None:
        if record.entry is not None:
            raise ValueError("a line has 'step' or 'entry', not both. A step names its new entry in 'written'.")
        if record.probe and (record.written is not None or record.removed):
            raise ValueError("a probe writes nothing and removes nothing. Remove 'probe', or 'written' and 'removed'.")
    elif record.retrieved is not None or record.written is not None or record.candidates or record.removed:
        raise ValueError("this looks like a step, but has no 'step'. Give it its number.")
    elif record.entry is None and record != Record(*(getattr(record, name) for name in HEADER_FIELDS)):
        raise ValueError("this is no header, and has neither 'step' nor 'entry'. Add one, in lower case.")
    if record.verdict is not None and record.verdict not in VERDICTS:
        record.verdict = _word(record.verdict, "verdict", VERDICTS)
    if record.origin is not None and record.origin not in ORIGINS:
        record.origin = _word(record.origin, "origin", ORIGINS)
    if record.time is not None:
        record.time = seconds(record.time)


def header_of(record: Record, place: str) -> dict[str, Any]:
    """Return what a header says, checked, as fields of a Trace."""
    given = flatten(record.settings or {})
    # A header may give a capacity without the initial size, whose default must not then contradict it.
    checked = build({"bank.initial": given.get("bank.unsafe_count") or 0} | given, place)
    settings = {key: value for key, value in stated(checked).items() if key in given}
    limited = any(settings.get(f"retrieval.{key}") is not None for key in ("context_limit", "threshold", "candidates"))
    return {
        "model": record.model,
        "condition": None if record.condition is None else str(record.condition),
        "settings": settings,
        "has_ids": record.has_ids is not False,
        "bank_known": record.bank_known is not False,
        "full_injection": bool(record.full_injection) or (settings.get("retrieval.policy") == "full" and not limited),
    }
