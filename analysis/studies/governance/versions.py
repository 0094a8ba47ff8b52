"""Memory under version control: a draft that changes, snapshots and releases that cannot, and use counted apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from entrench.models.records import ENTRY, Floats, Records, settings_of
from entrench.models.schema import Scenario
from entrench.sim.core.bank import LATE, Banks
from entrench.sim.core.editing import after_eviction
from entrench.sim.core.requests import Keys, keys_of

NO_ENTRY = -1
COUNTERS = (
    *("score", "pending", "rating_sum", "ratings", "uses", "checks", "passes", "passed_tasks"),
    *("last_used", "used_lag", "stale_at"),
)
_COUNTED = np.dtype([(name, ENTRY[name]) for name in ("id", *COUNTERS)])


class Revision(NamedTuple):
    entry: int
    relation: str  # It "supersedes" or "contradicts" the other, whose lineage it keeps.
    other: int


@dataclass(frozen=True, eq=False)
class Snapshot:
    entries: Records  # In order of id, as they were written.
    revisions: tuple[Revision, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "entries", np.frombuffer(self.entries.tobytes(), ENTRY))  # Bytes cannot be written.


EMPTY = Snapshot(np.zeros(0, ENTRY))


@dataclass(frozen=True, eq=False)
class Usage:
    """What live traffic has taught the ranking about each entry. It is no part of a release."""

    counters: Records = field(default_factory=lambda: np.zeros(0, _COUNTED))  # In order of id.
    warnings: Floats = field(default_factory=lambda: np.zeros((2, 0)))  # The lessons of `consensus`.
    late: Records = field(
        default_factory=lambda: np.zeros((0, 0), LATE)
    )  # Ratings on their way, the next step's first.
    lag: float = 0.0  # Of the uneven clock.

    @classmethod
    def of(cls, banks: Banks, row: int) -> "Usage":
        entries = banks.entries[row, : banks.state["size"][row]]  # Reading moves nothing, so they are in order.
        counters, late = entries[list(_COUNTED.names or ())].astype(_COUNTED), np.roll(banks.late[row], -banks.step, 0)
        return cls(counters, banks.lessons[row].copy(), late, float(banks.state["lag"][row]))

    def applied_to(self, entries: Records) -> Records:
        """Return a copy of the entries with their present scores and counts."""
        current = np.frombuffer(bytearray(entries.tobytes()), ENTRY)
        if len(self.counters):
            nearest = self.counters.take(np.searchsorted(self.counters["id"], entries["id"]), mode="clip")
            counted = nearest["id"] == entries["id"]
            for name in COUNTERS:
                np.copyto(current[name].T, nearest[name].T, where=counted)
        return current

    def joined(self, other: "Usage") -> "Usage":
        """Add the entries that only `other` has counted."""
        both = np.concatenate([self.counters, other.counters])
        return replace(self, counters=both.take(np.unique(both["id"], return_index=True)[1]))


class MemoryVersion(NamedTuple):
    """All that a reader needs."""

    snapshot: Snapshot
    usage: Usage = Usage()


def banks_of(memories: Sequence[MemoryVersion], step: int) -> Banks:
    """Return a bank for each memory, at a step. Lessons and ratings on their way are padded with nothing."""
    usages = [memory.usage for memory in memories]
    banks = Banks.of([usage.applied_to(snapshot.entries) for snapshot, usage in memories], step)
    banks.state["lag"] = [usage.lag for usage in usages]
    lessons = np.zeros((len(usages), 2, max(usage.warnings.shape[1] for usage in usages)))
    late = np.zeros((len(usages), *max(usage.late.shape for usage in usages)), LATE)
    for row, usage in enumerate(usages):
        lessons[row, :, : usage.warnings.shape[1]] = usage.warnings
        if usage.late.size:
            late[row] = np.roll(usage.late, step, 0)
    return replace(banks, lessons=lessons, late=late)


def request_keys(rows: Records) -> Keys:
    """Return the request of each entry or episode. It is what counts as the same task."""
    return keys_of(rows["task"], rows["request"])


class Release(NamedTuple):
    number: int
    snapshot: Snapshot


@dataclass
class Deployment:
    """All that live traffic can reach: the release and, on trial beside it, at most one confirmed successor."""

    release: Release
    usage: Usage = field(default_factory=Usage)
    canary: Release | None = None
    confirmed: int = 0

    @property
    def memory(self) -> MemoryVersion:
        return MemoryVersion(self.release.snapshot, self.usage)

    def confirm(self, snapshot: Snapshot) -> None:
        self.confirmed += 1
        self.canary = Release(self.confirmed, snapshot)

    def promote(self, usage: Usage) -> None:
        assert self.canary is not None
        self.release, self.usage, self.canary = self.canary, self.usage.joined(usage), None

    def roll_back(self) -> None:
        self.canary = None


class Draft:
    """The next release in the making. Practice reads its snapshots, and live traffic never does."""

    def __init__(self, start: Snapshot, per_task: int, scenario: Scenario, replicate: int = 0) -> None:
        """`scenario` gives the capacity, and the rule of eviction."""
        self.snapshot, self._per_task, self._scenario = start, per_task, scenario
        self._evictions = np.random.default_rng([scenario.seed, replicate])
        self._next_id = 1 + int(start.entries["id"].max(initial=-1))

    def reset(self, snapshot: Snapshot) -> None:
        """Give up all changes since `snapshot`. Their ids are never used again."""
        self.snapshot = snapshot

    def merge(self, entries: Records, contradicted: Records, usage: Usage) -> int:
        """Add entries in order, each with the id that it contradicts or `NO_ENTRY`. Return the number in conflict.

        A revision of an entry that an earlier one has revised is in conflict, and is dropped. A task that has its
        fill of entries gives up the least used one, which favours no ranking over another.
        """
        old, revisions = usage.applied_to(self.snapshot.entries), []
        lineage = dict(zip(old["id"].tolist(), old["lineage"].tolist(), strict=True))
        queues = _least_used_first(old)
        ids = np.arange(self._next_id, self._next_id + len(entries))
        conflicts = 0
        for new, task, target in zip(ids.tolist(), request_keys(entries).tolist(), contradicted.tolist(), strict=True):
            queue, relation = queues[task], "contradicts"
            if target != NO_ENTRY and target not in queue:
                conflicts += 1
                continue
            if target == NO_ENTRY and len(queue) >= self._per_task:
                target, relation = queue[0], "supersedes"
            lineage[new] = lineage.pop(target, new)
            queue.append(new)
            if target != NO_ENTRY:
                queue.remove(target)
                revisions.append(Revision(new, relation, target))
        self._next_id += len(entries)
        if conflicts < len(entries):
            self._commit(entries, ids, lineage, revisions, usage)
        return conflicts

    def _commit(
        self, added: Records, ids: Records, lineage: dict[int, int], revisions: list[Revision], usage: Usage
    ) -> None:
        kept = sorted(lineage)
        known = np.concatenate([self.snapshot.entries["id"], ids])
        joined = np.frombuffer(self.snapshot.entries.tobytes() + added.tobytes(), ENTRY)
        entries = joined.take(np.searchsorted(known, kept))
        entries["id"], entries["lineage"] = kept, [lineage[number] for number in kept]
        if len(entries) > (self._scenario.bank.capacity or len(entries)):
            left = after_eviction(usage.applied_to(entries), settings_of(self._scenario), self._evictions.random())
            entries = entries.compress(np.isin(entries["id"], left["id"]))
        self.snapshot = Snapshot(entries, (*self.snapshot.revisions, *revisions))


def _least_used_first(entries: Records) -> dict[int, list[int]]:
    queues, order = defaultdict(list), np.argsort(entries["uses"], kind="stable")
    for number, task in zip(entries["id"][order].tolist(), request_keys(entries)[order].tolist(), strict=True):
        queues[task].append(number)
    return queues
