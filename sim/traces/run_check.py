"""The reader's checks of a run, made one line at a time, so that a recorder can refuse a line before writing it."""

from bisect import bisect_left
from math import inf

from entrench.sim.traces.records import Record, Slot, one_entry_each

# When things happen, counted from the step's retrieval.
ADDED, WRITTEN, REMOVED = -0.25, 0.25, 0.5
FROM_START = -2.0


def slate_ids(items: list[int | str | Slot] | None) -> list[str]:
    """Return the ids on a slate, as texts."""
    return [str(item.id if isinstance(item, Slot) else item) for item in items or ()]


def _arrival(record: Record) -> float:
    if record.step is None and record.added is not None:
        return record.added + ADDED
    writer = record.from_step if record.step is None else record.step
    return FROM_START if writer is None else writer + WRITTEN


class RunCheck:
    """What a run has logged so far, as far as it limits what can follow."""

    def __init__(self) -> None:
        self.steps: set[int] = set()
        self.next_step = 0
        self.has_ids: bool | None = None
        self.arrived: dict[str, float] = {}  # When each entry that a line made arrived.
        self.named: dict[str, float] = {}  # When each was first retrieved or removed.
        self.updates: dict[str, list[float]] = {}
        self.removals: dict[str, list[float]] = {}

    def add(self, record: Record) -> None:
        """Take in a line. If it contradicts the others, raise a ValueError and change nothing."""
        step, slate = record.step, slate_ids(record.retrieved)
        self._check_steps(record)
        named = [(entry, float(step or 0)) for entry in (*slate, *slate_ids(record.candidates))]
        after = next(one for one in (step, record.after_step, self.next_step - 1) if one is not None)
        gone = [
            (str(entry), max(after, -1 if record.amend is None else record.amend) + REMOVED)
            for entry in record.removed or ()
        ]
        gone += [(str(entry), _arrival(record)) for entry in record.merged_from or ()]
        new, updated = dict[str, float](), dict[str, float]()
        for part in one_entry_each(record):
            if (made := part.entry if part.step is None else part.written) is not None:
                entry, when = str(made), _arrival(part)
                if part.rewritten is not None or (entry in self.arrived and entry in slate):
                    updated[entry] = when
                elif entry in self.arrived:
                    cure = "Give each entry its own id, or name an update in 'rewritten'."
                    raise ValueError(f"entry {entry!r:.40} is already in the log. {cure}")
                elif self.named.get(entry, inf) <= when:
                    raise ValueError(f"entry {entry!r:.40} is retrieved or removed before it is written.")
                else:
                    new[entry] = when
        for entry, when in *named, *gone, *updated.items():
            if when < new.get(entry, self.arrived.get(entry, -inf)):
                raise ValueError(f"entry {entry!r:.40} is retrieved, updated or removed before it is written.")
        self._check_removals(gone, updated)

        self.arrived |= new
        for entry, when in updated.items():
            self.arrived.setdefault(entry, -inf)
            self.updates.setdefault(entry, []).append(when)
        for entry, when in *named, *gone:
            self.named[entry] = min(self.named.get(entry, when), when)
        for entry, when in gone:
            self.removals.setdefault(entry, []).append(when)
        if step is not None:
            self.has_ids = record.retrieved is not None
            self.next_step = max(self.next_step, step + (not record.probe))
            self.steps.update(() if record.probe else [step])

    def held(self) -> set[str]:
        """Return the entries that a line made, and that have not left since."""
        came = {entry: max([when, *self.updates.get(entry, ())]) for entry, when in self.arrived.items()}
        return {entry for entry, when in came.items() if when >= max(self.removals.get(entry, [-inf]))}

    def _check_steps(self, record: Record) -> None:
        if record.step in self.steps and not record.probe:
            raise ValueError(f"step {record.step} is already in the log. Leave out 'step' to have it numbered.")
        if record.step is not None and self.has_ids not in (None, record.retrieved is not None):
            raise ValueError("some steps have 'retrieved' and some do not. Give it for all, [] for an empty slate.")

    def _check_removals(self, gone: list[tuple[str, float]], updated: dict[str, float]) -> None:
        """An id can be removed again only if it was written again in between."""
        if len(dict(gone)) < len(gone):
            raise ValueError("an entry is removed twice. Name each once.")
        for entry, when in gone:
            if earlier := self.removals.get(entry):
                updates = sorted([*self.updates.get(entry, ()), updated.get(entry, inf)])
                if bisect_left(updates, when) in (bisect_left(updates, one) for one in earlier):
                    raise ValueError(f"entry {entry!r:.40} is removed twice. Name each once.")
