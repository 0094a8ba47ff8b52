"""Which spans of a file are steps, with the slate that the agent saw and the feedback that it got."""

import warnings
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from entrench.models.errors import InputError
from entrench.sim.traces.mapping.rows import Row, lookup
from entrench.sim.traces.mapping.schema import RowSpec, Selection, listed
from entrench.sim.traces.mapping.source import Placed, Source, folder_for, needed_files
from entrench.sim.traces.mapping.spans.feedback import Feedback, Labels, annotations, carried
from entrench.sim.traces.mapping.spans.langfuse import as_span
from entrench.sim.traces.mapping.spans.memory import STORE, WRITES, Moment, Owners, Write, changes
from entrench.sim.traces.mapping.spans.span import Fields, Span, SpanId, Tree, is_cut, span_of
from entrench.sim.traces.mapping.values import is_blank, label
from entrench.sim.traces.records import explain
from entrench.sim.traces.times import seconds

HIDDEN = "__REDACTED__"  # What OpenInference writes in place of a text that it is told to hide.
QUERY = ("gen_ai.retrieval.query.text", "gen_ai.memory.query.text", "input.value")
RECORDS = "gen_ai.memory.records"
MOST_UNREADABLE = 0.1  # Slates do not go missing at random, so past this share the rest would mislead.

CUT = (
    "its slate was cut short by the SDK's attribute limit, which is 128 a span by default. "
    "Record with a higher OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, such as 10000"
)
UNCAPTURED = (
    "its documents were not captured. Record with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY, "
    "and give [] where none was found"
)
SHARED = (
    "this step (# in all) retrieves an id that another user's does. Each user is read as a run with its own memory. "
    'If they share one, give a mapping with this format as its base and steps.run = { from = "store", optional = true }'
)
NAMELESS = "a document has no id, and no content to be known by. Give the documents ids"
NO_OUTPUT = "its output is no list of documents. Log them as its output, and [] where none was found"
FAILED = "it ended in an error"


@dataclass(slots=True)
class Retrieval:
    span: Span
    position: int
    documents: list[Row]
    fault: str | None
    query: Any
    store: Any
    given: frozenset[str] = frozenset()  # The ids that a reranker was given.


class SpanSteps:
    """Reads the files of spans twice: first for how they hang together, and then for the rows that are steps."""

    def __init__(self, source: Source, section: RowSpec, root: Path) -> None:
        self.source, self.section, self.root, self.tree = source, section, root, Tree()
        self.owners, self.writes, self.taken = Owners(self.tree), list[Write](), list[Moment]()
        self.slate, self.ids = listed(section.fields["retrieved"].source), listed(section.slot["id"].source)
        self.retrievals: dict[SpanId, Retrieval] = {}
        self.rerankers: list[Retrieval] = []
        self.feedback: list[Feedback] = []
        self.notes: dict[str, list[int]] = defaultdict(list)  # Places by what is said of them, with # for a count.

    def rows(self) -> Iterator[Row]:
        """Yield each span that is a step, with its slate, `query`, `feedback.` fields and those of `Owners.of`."""
        for position, row in enumerate(self.source.all_rows()):
            self._take(as_span(row), position)
        self._annotations()
        steps = self._readable(self._outermost())
        labels = self._labels()
        named = {feedback.name for feedback in self.feedback} & labels.wanted.keys()
        self.owners.by_store = len({step.store for step in steps.values()}) > 1
        by_owner = "run" in self.section.fields and self.section.fields["run"].source == ["owner"]
        users: dict[tuple[Any, str], str] = {}  # Who first retrieved each id of each store.
        for position, row in enumerate(self.source.all_rows()):
            if step := steps.get(position):
                own = {self.slate[0]: step.documents, "query": step.query}
                own |= self.owners.of(step.span, step.store) | labels.of(step.span.id)
                if self.writes:
                    self.taken.append(self._moment(step.span, row | own))
                if by_owner and own["user"] is not None:
                    ids = self._ids(step.documents)
                    if {users.setdefault((own["store"], id), own["user"]) for id in ids} - {own["user"]}:
                        self._note(step.span.place, SHARED)
                for name in sorted(named):
                    if all(own.get(source) is None for source in labels.wanted[name]):
                        self._note(
                            step.span.place, f"this step (# in all) has no feedback named {name!r}, so that is unknown"
                        )
                self.source.names, self.source.count = self.source.names or list(row), self.source.count + 1
                yield row | own
        for feedback in labels.unused():
            self._note(feedback.place, "this feedback (# in all) labels no step, and is not used")
        for cause, places in self.notes.items():
            first = self.source.files.place(min(places))
            warnings.warn(f"{first}: {cause.replace('#', f'{len(places):,}', 1)}.", stacklevel=2)

    def changes(self) -> Iterator[Placed]:
        """Yield the rows of the changes to the memory, once `rows` is spent. Their keys are their writers' spans."""
        writes = []
        for write in self.writes:
            try:
                writes.append((write, self._moment(write.span, write.row | self.owners.of(write.span, write.store))))
            except ValueError as error:
                raise InputError(f"{self.source.files.place(write.span.place)}: {explain(error)}") from None
        return changes(writes, self.taken, self.tree)

    def _moment(self, span: Span, row: Row) -> Moment:
        fields = {name: field for name, field in self.section.fields.items() if name in ("run", "time")}
        own = self.source.values.read(row, fields)
        return Moment(span, own.get("run"), own.get("time", 0.0))

    def _write(self, row: Row, fields: Fields, span: Span, operation: str) -> None:
        records = [{"id": record} if isinstance(record, str) else record for record in fields.items(RECORDS) or ()]
        ids = [record.get("id", "content") for record in map(Fields, records)]
        if (own := fields.get("gen_ai.memory.record.id")) is not None and len(ids) < 2:
            ids = [own]
        if span.failed:
            self._note(span.place, f"this change to the memory (# in all) is left out: {FAILED}")
        elif "time" not in self.section.fields:
            self._note(span.place, "this change to the memory (# in all) is not read, as the mapping has no 'time'")
        elif not ids or None in ids:
            self._note(span.place, "this change to the memory (# in all) names no record, and is not read")
        else:
            self.writes.append(
                Write(span, operation.removesuffix("_memory"), [*map(label, ids)], fields.get(*STORE), row)
            )

    def _note(self, place: int, cause: str) -> None:
        self.notes[cause].append(place)

    def _take(self, row: Row, position: int) -> None:
        fields, place = Fields(row), self.source.place
        span = span_of(fields, place, position)
        is_record = span.start is None or "timeUnixNano" in row
        if is_record and not self.source.selects(row):  # A log record has the ids of the span in which it was made.
            self.feedback += carried(fields, place, span.id)
            return
        if self.tree.spans.setdefault(span.id, span) is not span:
            self._note(place, "this span (# in all) repeats an earlier one, and is left out")
            return
        self.feedback += carried(fields, place, span.id)
        self.owners.add(fields, span)
        # The limit on attributes can take the one that says what kind of span this is.
        if self.source.selects(row) or (not span.kind and is_cut(fields, fields.items(*self.slate) or [])):
            self.retrievals[span.id] = self._retrieval(fields, span, position, self.slate)
        elif span.kind == "reranker" and not span.failed:
            reranker = self._retrieval(fields, span, position, ["reranker.output_documents"])
            reranker.given = self._ids(self._slots(fields.items("reranker.input_documents") or []))
            self.rerankers.append(reranker)
        elif (operation := fields.id("gen_ai.operation.name")) in WRITES:
            self._write(row, fields, span, operation)
        elif fields.items(*self.slate):
            self._note(place, "this span (# in all) has documents, but is of no kind that the mapping selects")

    def _slots(self, documents: list[Any]) -> list[Row]:
        """Return what the mapping reads of each document, with what it is known by under the first name for an id."""
        slots, copies = [], Counter[str]()
        for document in documents:
            slot: Row = {}
            for field in self.section.slot.values():
                found = ((source, lookup(document, source)) for source in field.source)
                slot |= islice(
                    (pair for pair in found if not is_blank(pair[1]) and pair[1] != HIDDEN), len(field.parts) or 1
                )
            if not isinstance(document, dict | list):
                slot[self.ids[0]] = document
            elif self.ids[0] not in slot and (text := next((slot.pop(name) for name in self.ids if name in slot), "")):
                copies[text := label(text)] += 1  # A memory can hold one text many times.
                slot[self.ids[0]] = text if copies[text] == 1 else f"{text} (copy {copies[text]})"
            slots.append(slot)
        return slots

    def _ids(self, slots: list[Row]) -> frozenset[str]:
        return frozenset(str(slot.get(self.ids[0])) for slot in slots)

    def _retrieval(self, fields: Fields, span: Span, position: int, slate: list[str]) -> Retrieval:
        documents, query = fields.items(*slate), fields.get(*QUERY)
        slots, fault = self._slots(documents or []), None
        # OpenInference has no way to write an empty list. The GenAI conventions capture documents along with the query.
        captured = documents is not None or query is not None or fields.id("gen_ai.memory.record.count") == "0"
        if span.failed:
            fault = FAILED
        elif is_cut(fields, documents or []):
            fault = CUT
        elif not captured and "gen_ai." in slate[0]:
            fault = UNCAPTURED
        elif documents is None and slate[0].startswith("langfuse."):
            fault = NO_OUTPUT
        elif any(self.ids[0] not in slot for slot in slots):
            fault = NAMELESS
        return Retrieval(span, position, slots, fault, None if query == HIDDEN else query, fields.get(*STORE))

    def _annotations(self) -> None:
        log = self.source
        traces = {span: trace for trace, span in self.tree.spans}
        options = Selection(self.section.options.annotations, optional=True)
        folders = dict.fromkeys(folder_for(path, self.root, options.file) for path in log.paths)
        latest: dict[Any, list[Feedback]] = {}  # A score that was changed is exported again under its id.
        for path in (path for folder in folders for path in needed_files(folder, options)):
            if path in log.paths:
                continue
            source = Source(log.files, path, options, [], ["span_id", "annotation_name", "result.label", "name"])
            try:
                for row in map(as_span, source.all_rows()):
                    latest[row.get("score_id") or len(latest)] = annotations(Fields(row), source.place, traces)
            except ValueError as error:
                raise source.error(error) from None
        self.feedback += (feedback for given in latest.values() for feedback in given)

    def _outermost(self) -> list[Retrieval]:
        """A retriever that wraps others, to rerank or merge what they find, returns what the agent sees."""
        known = {id for id, retrieval in self.retrievals.items() if retrieval.fault != UNCAPTURED}
        around = {outer for id in known for outer in self.tree.upwards(id)[1:]}
        steps = []
        for id, retrieval in self.retrievals.items():
            inside = not known.isdisjoint(self.tree.upwards(id)[1:])
            if inside or (id in around and id not in known):
                self._note(retrieval.span.place, "this retrieval (# in all) is nested with another, which is the step")
            else:
                steps.append(retrieval)
        if self.rerankers:
            self._rerank(steps)
        return steps

    def _rerank(self, steps: list[Retrieval]) -> None:
        """A reranker beside a retriever replaces the slate that it was given."""
        inside = defaultdict(list)
        for step in sorted(steps, key=_start):
            for outer in self.tree.upwards(step.span.id):
                inside[outer].append(step)
        for reranker in sorted(self.rerankers, key=_start):
            if not self.retrievals.keys().isdisjoint(path := self.tree.upwards(reranker.span.id)):
                continue
            near = next((inside[outer] for outer in path if outer in inside), [])
            for earlier in reversed(range(bisect(near, _start(reranker), key=_start))):
                if frozenset() < reranker.given <= self._ids((step := near[earlier]).documents):
                    step.documents, step.fault = reranker.documents, reranker.fault
                    break
            else:
                self._note(reranker.span.place, "this reranker (# in all) follows no single retrieval, and is not read")

    def _readable(self, steps: list[Retrieval]) -> dict[int, Retrieval]:
        """Return the steps whose slates are known, by their position in the file."""
        faults = Counter(step.fault for step in steps)
        for fault, count in faults.items():
            places = [step.span.place for step in steps if step.fault == fault]
            if fault and count > (len(steps) - 1 if fault == FAILED else MOST_UNREADABLE * len(steps)):
                cause = f"this retrieval ({count:,} of {len(steps):,}) cannot be read: {fault}."
                raise InputError(f"{self.source.files.place(places[0])}: {cause}")
            if fault:
                self.notes[f"this retrieval (# in all) is left out: {fault}"] = places
        if steps and not any(step.documents for step in steps):
            cause = f"no retrieval span has a document in {self.slate[0]!r}"
            raise InputError(f"{self.source.path}: {cause}. Have the instrumentation record them, or check the format.")
        return {step.position: step for step in steps if not step.fault}

    def _labels(self) -> Labels:
        sources = [source for field in self.section.fields.values() for source in field.source]
        labels = Labels(self.tree, self.retrievals, sources, self.source.files)
        ours, others = [], []
        for feedback in self.feedback:
            if feedback.name not in labels.wanted:
                others.append(feedback)
            elif feedback.scope in ("", "trace."):
                ours.append(feedback)
            else:
                self._note(feedback.place, f"this feedback (# in all) is on a {feedback.scope[:-1]}, not on a step")
        labels.add(ours)
        if others and not self.section.joins:  # A join can read any of them.
            names = ", ".join(sorted({repr(feedback.name) for feedback in others})[:5])
            cure = "To use one, give a mapping a line such as score = 'feedback.NAME'"
            cause = f"this feedback (# in all) has a name that the mapping does not read: {names}. {cure}"
            self.notes[cause] = [feedback.place for feedback in others]
        return labels


def _start(retrieval: Retrieval) -> float:
    return seconds(label(retrieval.span.start or 0))
