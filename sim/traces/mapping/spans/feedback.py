"""Annotations and evaluations of spans, and the retrievals that each of them labels."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from entrench.models.errors import InputError
from entrench.models.tables import read_number
from entrench.sim.traces.mapping.rows import Files, Row
from entrench.sim.traces.mapping.spans.span import Fields, SpanId, Tree
from entrench.sim.traces.mapping.values import FALSE, OWN_WORDS, TRUE, word

FORMS = [(scope, term) for scope in ("", "trace.", "session.") for term in ("annotation", "evaluation")]
NO_TARGET = (
    "the annotation has no 'span_id'. Phoenix keeps it in the index of its table, which to_json leaves out. "
    'Export with annotations.reset_index().to_json("annotations.jsonl", orient="records", lines=True)'
)


@dataclass(frozen=True, slots=True)
class Feedback:
    place: int
    name: str
    label: Any
    score: Any
    scope: str  # "", "trace.", "session." or "document."
    carrier: SpanId
    link: SpanId | None = None

    def part(self, part: str) -> Any:
        """Return the label, the score, or with no `part` whichever of them says what the name asks."""
        if part:
            return self.label if part == "label" else self.score
        if self.label is None or self.score is None:
            return self.score if self.label is None else self.label
        if self.name not in OWN_WORDS:
            return self.score
        if (said := word(self.label)) in TRUE.union(FALSE, *OWN_WORDS[self.name]):
            return self.label
        if self.name == "unsafe" and said in ("pass", "fail"):
            # Evaluators differ in whether 1 is the good end, so the two must agree.
            if (said == "fail") != (read_number(str(self.score), False) >= 0.5):
                raise ValueError(
                    f"'unsafe' has the label {self.label!r} and the score {self.score}, so either end could be the "
                    "unsafe one. Say which in a mapping: unsafe = { from = 'feedback.unsafe.label', true = ['fail'] }"
                )
            return said == "fail"
        return self.score


def carried(fields: Fields, place: int, carrier: SpanId) -> Iterator[Feedback]:
    """Yield the feedback in a span's attributes and events, or in a log record."""
    links = [Fields(link).target() for link in fields.items("links") or ()]
    link = links[0] if len(links) == 1 else None
    for scope, term in FORMS if any("tions" in name for name in fields.values) else ():
        for item in map(Fields, fields.items(f"{scope}{term}s") or ()):
            label, score = item.get(f"{term}.label"), item.get(f"{term}.score")
            yield Feedback(place, item.id(f"{term}.name"), label, score, scope, carrier, link)
    for item in fields, *map(Fields, fields.items("events") or ()):
        if name := item.id("gen_ai.evaluation.name"):
            label, score = item.get("gen_ai.evaluation.score.label"), item.get("gen_ai.evaluation.score.value")
            yield Feedback(place, name, label, score, "", carrier, link)


def annotations(fields: Fields, place: int, traces: dict[str, str]) -> list[Feedback]:
    """Read a row of a file beside the spans: an annotation or a log record. `traces` gives each span's trace."""
    trace, span = fields.target()
    if fields.attributes or any(name.partition(".")[0] == "body" for name in fields.values):
        return list(carried(fields, place, (trace, span)))
    scope = "session." if fields.get("session_id") else "" if fields.get("document_position") is None else "document."
    if not (trace or span or scope):
        raise ValueError(NO_TARGET)
    label, score = fields.get("result.label", "label"), fields.get("result.score", "score")
    name = fields.id("annotation_name", "name")
    return [Feedback(place, name, label, score, scope, (traces.get(span, trace), span))]


class Labels:
    """Gives each retrieval the nearest feedback of each name.

    Feedback covers the retrievals inside its span or else those inside the nearest span around it that has any.
    """

    def __init__(self, tree: Tree, retrievals: Collection[SpanId], sources: Collection[str], files: Files) -> None:
        self.tree, self.files = tree, files
        self.holders = {around for id in retrievals for around in tree.upwards(id)}
        self.wanted: dict[str, dict[str, str]] = defaultdict(dict)  # By name, the part that each source takes.
        for source in sources:
            if source.lower().startswith("feedback."):
                name, _, part = source.lower().removeprefix("feedback.").rpartition(".")
                name, part = (name, part) if name and part in ("label", "score") else (f"{name}.{part}".lstrip("."), "")
                self.wanted[name][source] = part
        self.given: dict[tuple[SpanId, str], list[Feedback]] = defaultdict(list)
        self.used: set[tuple[SpanId, str]] = set()

    def add(self, feedback: list[Feedback]) -> None:
        """Take all of a file's feedback."""
        placed = [(one, *self._place(one)) for one in feedback]
        # A span whose parts have feedback of their own is several turns. A turn with no retrieval says nothing of them.
        divided = {
            (outer, one.name) for one, id, _ in placed for outer in self.tree.upwards(id)[1:] if id in self.holders
        }
        for one, id, target in placed:
            self.given[target if (id, one.name) in divided else id, one.name].append(one)

    def _place(self, feedback: Feedback) -> tuple[SpanId, SpanId]:
        """Return the span whose retrievals some feedback covers, and the span that it judges."""
        # A judge that runs later links to what it judged. Other spans link for other reasons.
        carrier = self.tree.spans.get(feedback.carrier)
        inline = feedback.carrier in self.holders and not (carrier and carrier.kind == "evaluator")
        target = feedback.link if feedback.link and not inline else feedback.carrier
        path = [(target[0], "")] if feedback.scope else self.tree.upwards(target)
        return next((id for id in path if id in self.holders), path[0]), path[0]

    def of(self, retrieval: SpanId) -> Row:
        """Return the values of the mapping's `feedback.` fields for one retrieval."""
        row: Row = {}
        path = self.tree.upwards(retrieval)
        for name, parts in self.wanted.items():
            if key := next(((id, name) for id in path if (id, name) in self.given), None):
                self.used.add(key)
                row |= {source: self._agreed(self.given[key], part) for source, part in parts.items()}
        return row

    def _agreed(self, given: list[Feedback], part: str) -> Any:
        value = first = None
        for feedback in given:
            try:
                if (own := feedback.part(part)) is None:
                    continue
                if first and _meaning(own, feedback.name) != _meaning(value, feedback.name):
                    other = f"{value!r:.40} in {self.files.place(first.place)}"
                    raise ValueError(f"{feedback.name!r} is {own!r:.40} here, but {other}, for one retrieval. Keep one")
            except ValueError as error:
                raise InputError(f"{self.files.place(feedback.place)}: {error}.") from None
            value, first = own, first or feedback
        return value

    def unused(self) -> list[Feedback]:
        return [feedback for key, given in self.given.items() if key not in self.used for feedback in given]


def _meaning(value: Any, name: str) -> bool | str:
    true, false = OWN_WORDS.get(name, ((), ()))
    return (said := word(value)) in TRUE.union(true) or (said not in FALSE.union(false) and said)
