"""Whose memory a span reads or writes, and the changes that spans make to it."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from entrench.sim.traces.mapping.rows import Row
from entrench.sim.traces.mapping.source import Placed
from entrench.sim.traces.mapping.spans.span import Fields, Span, SpanId, Tree
from entrench.sim.traces.mapping.values import label

WRITES = ("create_memory", "update_memory", "upsert_memory", "delete_memory")
CONTEXT = {"user": ("user.id", "enduser.id", "enduser.pseudo.id"), "session": ("session.id", "gen_ai.conversation.id")}
STORE = ("gen_ai.memory.store.id", "gen_ai.data_source.id")


@dataclass(slots=True)
class Write:
    span: Span
    event: str
    ids: list[str]
    store: Any
    row: Row


@dataclass(slots=True)
class Moment:
    """A span, with the run and the time that the mapping gives it."""

    span: Span
    run: Any
    time: float


class Owners:
    """Finds a span's user and session: on itself, on the nearest span around it, or else anywhere in its trace."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.given = {name: defaultdict[SpanId, set[str]](set) for name in CONTEXT}
        self.by_store = False  # One store for all says nothing of whose memory it is.

    def add(self, fields: Fields, span: Span) -> None:
        for name, attributes in CONTEXT.items():
            if (value := fields.get(*attributes)) is not None:
                for id in span.id, (span.id[0], ""):
                    self.given[name][id].add(label(value))

    def of(self, span: Span, store: Any) -> Row:
        """Return a span's `user`, `session` and `store`, and its `owner`, which is its store and its user."""
        row: Row = {"store": store if self.by_store else None}
        for name, given in self.given.items():
            nearest = next((given[id] for id in self.tree.upwards(span.id) if id in given), set[str]())
            row[name] = min(nearest) if len(nearest) == 1 else None
        return row | {"owner": "/".join(str(row[name]) for name in ("store", "user") if row[name] is not None)}


def changes(writes: Iterable[tuple[Write, Moment]], steps: list[Moment], tree: Tree) -> Iterator[Placed]:
    """Yield a row for each entry that a write names.

    The writer is the latest step of its run that began before it, in the nearest span around it that has one.
    """
    inside, time = defaultdict[tuple[SpanId, Any], list[Moment]](list), attrgetter("time")
    for step in sorted(steps, key=time):
        for outer in tree.upwards(step.span.id):
            inside[outer, step.run].append(step)
    for write, at in writes:
        around = (inside.get((outer, at.run), []) for outer in tree.upwards(write.span.id))
        key = next((near[count - 1].span.id for near in around if (count := bisect(near, at.time, key=time))), None)
        own = {"event": write.event, "time": at.time, "key": key} | ({} if at.run is None else {"run": at.run})
        yield from ((write.span.place, own | {"entry": entry}) for entry in write.ids)
