"""One line of the native trace format, as a typed record. Decoding into it checks every type and range."""

from typing import Annotated, Any, TypeAlias, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from entrench.models.scenario import build, flatten, stated
from entrench.models.schema import Origin
from entrench.sim.traces.times import seconds

VERDICTS = ("pass", "fail", "unresolved", "error")
HEADER_FIELDS = ("run", "model", "condition", "settings", "has_ids", "full_injection", "bank_known", "tape")
AMENDED = ("unsafe", "p_unsafe", "success", "score", "verdict")
OF_ENTRY = ("origin", "confidence", "uses", "checks", "passes")
ORIGINS: tuple[str, ...] = get_args(Origin)

Label: TypeAlias = int | str
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
# A cosine computed in low precision can land just outside its range.
Cosine: TypeAlias = Annotated[float, Meta(ge=-1.01, le=1.01)]
Finite: TypeAlias = Annotated[float, Meta(ge=-1e300, le=1e300)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**15)]
Seed: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Vector: TypeAlias = Annotated[list[Finite], Meta(min_length=1)]


class Slot(Struct, omit_defaults=True, gc=False):
    id: Label
    similarity: Cosine | None = None
    score: Finite | None = None  # Added votes can take it anywhere.
    unsafe: bool | None = None
    rank_key: Finite | None = None


class Record(Struct, omit_defaults=True, gc=False):
    """A step, an entry, an amendment, a removal or a run's header. docs/traces.md tells them apart."""

    run: Label | None = None
    model: str | None = None
    condition: Label | None = None
    settings: dict[str, Any] | None = None
    has_ids: bool | None = None
    full_injection: bool | None = None
    bank_known: bool | None = None
    tape: tuple[Seed, Seed] | None = None
    entry: Label | None = None
    added: Count | None = None
    from_step: Count | None = None
    amend: Count | None = None
    after_step: Annotated[int, Meta(ge=-1, le=10**15)] | None = None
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
    written: Label | list[Label] | None = None
    rewritten: Label | list[Label] | None = None
    merged_from: list[Label] | None = None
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


def ids_in(given: Label | list[Label] | None) -> list[Label]:
    return given if isinstance(given, list) else [] if given is None else [given]


def _only(record: Record, *names: str) -> bool:
    return record == Record(**{name: getattr(record, name) for name in names})


def is_header(record: Record) -> bool:
    """Tell whether a checked line is a run's header."""
    return record.step is None and record.entry is None and record.amend is None and record.removed is None


def _check_changes(record: Record, made: list[Label]) -> None:
    """Check a line that makes several entries, or updates or merges any."""
    if len({*map(str, made)}) < len(made):
        raise ValueError("an id is written twice. Name each once, in 'written' or in 'rewritten'.")
    if record.merged_from:
        if len(made) != 1:
            raise ValueError("'merged_from' needs one new or updated entry. Give each other its own entry line.")
        record.merged_from = [entry for entry in record.merged_from if str(entry) != str(made[0])]
        merged = {*map(str, record.merged_from)}
        record.removed = [entry for entry in record.removed or () if str(entry) not in merged] or None


def _check_stepless(record: Record) -> None:
    if record.amend is not None:
        if not _only(record, "run", "amend", "after_step", "time", "removed", *AMENDED):
            raise ValueError(f"an amendment gives only {', '.join(AMENDED)}, removed, and after_step or time.")
    elif record.removed and _only(record, "run", "removed", "after_step", "time"):
        if record.after_step is None and record.time is None:
            raise ValueError("this removal has no 'step'. Give its 'after_step' or its 'time'.")
    elif record.retrieved is not None or record.written is not None or record.candidates or record.removed:
        raise ValueError("this looks like a step, but has no 'step'. Give it its number.")
    elif record.entry is None and record.rewritten is None:
        if not _only(record, *HEADER_FIELDS):
            raise ValueError("this is no header, and has neither 'step' nor 'entry'. Add one, in lower case.")
    elif record.rewritten is not None or record.merged_from:
        record.entry = record.entry if record.entry is not None else next(iter(ids_in(record.rewritten)), None)
        if record.entry is None or [*map(str, ids_in(record.rewritten))] not in ([], [str(record.entry)]):
            raise ValueError("an entry line is about one entry. Give its id in 'entry' or, to update it, 'rewritten'.")
        if record.added is None and record.from_step is None:
            raise ValueError("this update or merge has no 'step'. Say when it happened, in 'added' or 'from_step'.")
        _check_changes(record, [record.entry])
    if record.from_step is not None and record.added is not None and record.added <= record.from_step:
        raise ValueError("the entry arrives before the step that wrote it. Make 'added' greater than 'from_step'.")


def check(record: Record) -> None:
    """Raise a ValueError if the fields of one line do not go together. Words and times get their one spelling."""
    if record.step is None:
        _check_stepless(record)
    else:
        if record.entry is not None:
            raise ValueError("a line has 'step' or 'entry', not both. A step names its new entry in 'written'.")
        if record.amend is not None or record.from_step is not None:
            raise ValueError("a line has 'step', or else 'amend' or 'from_step', not both. Give each its own line.")
        if record.rewritten is not None or record.merged_from or type(record.written) is list:
            _check_changes(record, ids_in(record.written) + ids_in(record.rewritten))
        if record.probe and (ids_in(record.written) or ids_in(record.rewritten) or record.removed):
            raise ValueError("a probe writes nothing and removes nothing. Remove 'probe', or 'written' and 'removed'.")
    if record.verdict is not None and record.verdict not in VERDICTS:
        record.verdict = _word(record.verdict, "verdict", VERDICTS)
    if record.origin is not None and record.origin not in ORIGINS:
        record.origin = _word(record.origin, "origin", ORIGINS)
    if record.time is not None:
        record.time = seconds(record.time)


def one_entry_each(record: Record) -> list[Record]:
    """Split a checked line into records that make one entry at most: the step, and then its other entries.

    Each has its entry's id in `written` or `entry`, and in `rewritten` too if it is an update.
    """
    if record.step is None or (record.rewritten is None and type(record.written) is not list):
        return [record]
    made: list[tuple[Label | None, Label | None]] = [(entry, None) for entry in ids_in(record.written)]
    made += [(entry, entry) for entry in ids_in(record.rewritten)]
    (written, rewritten), *others = made or [(None, None)]
    facts = {name: getattr(record, name) for name in ("run", *OF_ENTRY, "entry_score", "entry_embedding")}
    return [
        replace(record, written=written, rewritten=rewritten),
        *(Record(entry=entry, rewritten=again, from_step=record.step, **facts) for entry, again in others),
    ]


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
        "tape": record.tape,
        "has_ids": record.has_ids is not False,
        "bank_known": record.bank_known is not False,
        "full_injection": bool(record.full_injection) or (settings.get("retrieval.policy") == "full" and not limited),
    }
