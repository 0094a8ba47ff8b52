"""What a live memory holds: the bank, with the user's embeddings, payloads, labels and times."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from entrench.models.records import ORIGIN, Floats, Records
from entrench.sim.core.bank import Banks
from entrench.sim.live.memory.embeddings import EmbeddingStore, digest
from entrench.sim.live.memory.notes import Hit, Note, StoredEntry
from entrench.sim.live.memory.tickets import Tickets


def task_key(label: Any, unit: Floats) -> str:
    """Without a label, two tasks are the same if their embeddings are."""
    return f"={digest(unit).hex()}" if label is None else f":{label}"


@dataclass
class MemoryState:
    banks: Banks = field(default_factory=lambda: Banks.empty(0))
    store: EmbeddingStore = field(default_factory=lambda: EmbeddingStore(np.empty((0, 0))))
    notes: dict[int, Note] = field(default_factory=dict)  # By id.
    tasks: dict[str, int] = field(default_factory=dict)
    # By id: the group, the payload and the score. They outlive their entries.
    lessons: dict[int, tuple[int, Any, float]] = field(default_factory=dict)
    retrievals: list[int] = field(default_factory=lambda: [0, 0])  # For steps, and for probes.
    tickets: Tickets = field(default_factory=Tickets)
    latest: float | None = None  # The latest time of a step or an entry, in seconds.
    timed: bool = False  # Whether the bank's time is the caller's yet, in even steps since second 0.
    skipped: int = 0  # Steps of the trace that were never saved, and were lost in a restart.

    @property
    def trace_step(self) -> int:
        """The next step's number in the trace."""
        return self.banks.step + self.skipped

    @property
    def entries(self) -> Records:
        return self.banks.entries[0, : self.banks.state["size"][0]]

    def task_number(self, key: str) -> int:
        return self.tasks.setdefault(key, len(self.tasks))

    def hits(self, entries: Records, similarity: Floats) -> list[Hit]:
        facts = zip(
            entries["id"].tolist(), similarity[entries["group"]].tolist(), entries["score"].tolist(), strict=True
        )
        return [Hit(number, self.notes[number].payload, cosine, score) for number, cosine, score in facts]

    def described(self, entry: Records) -> StoredEntry:
        facts = {name: entry[name].item() for name in ("id", "score", "confidence", "uses", "checks", "passes")}
        return StoredEntry(origin=ORIGIN._fields[entry["origin"]], **self.notes[facts["id"]]._asdict(), **facts)

    def add_lessons(self, dropped: Records) -> None:
        for number, group, score in dropped[["id", "group", "score"]].tolist():
            self.lessons[number] = group, self.notes[number].payload, score

    def nearest_lessons(self, similarity: Floats, count: int) -> list[Hit]:
        hits = [
            Hit(number, payload, float(similarity[group]), score)
            for number, (group, payload, score) in self.lessons.items()
        ]
        return sorted(hits, key=lambda hit: -hit.similarity)[:count]

    def have_times(self) -> Any:
        """Return which entries were given a time."""
        return np.array([self.notes[number].time is not None for number in self.entries["id"].tolist()], bool)

    def drop_unused(self) -> None:
        """Let go of the embeddings and the tasks that nothing refers to, and number the others anew."""
        entries, of_lessons = self.entries, np.array([group for group, _, _ in self.lessons.values()], np.uint32)
        used = np.unique(np.concatenate([entries["group"], entries["anchor"], of_lessons]))
        if len(used) < len(self.store.rows):
            entries["group"], entries["anchor"] = np.searchsorted(used, [entries["group"], entries["anchor"]])
            self.lessons = {
                number: (int(np.searchsorted(used, group)), payload, score)
                for number, (group, payload, score) in self.lessons.items()
            }
            self.store.keep(used)
        passed = entries["passed_tasks"]  # Each is 1 + the task, or 0.
        used, keys = np.unique(np.concatenate([entries["task"], passed[passed > 0] - 1])), list(self.tasks)
        entries["task"] = np.searchsorted(used, entries["task"])
        passed[passed > 0] = 1 + np.searchsorted(used, passed[passed > 0] - 1)
        self.tasks = {keys[old]: new for new, old in enumerate(used.tolist())}
