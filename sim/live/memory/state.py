"""What a live memory holds, and its file: the bank, with the user's embeddings, payloads and labels."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from entrench.models.errors import InputError
from entrench.models.records import ENTRY, Floats, Records
from entrench.models.scenario import operator_keys
from entrench.models.schema import Scenario
from entrench.sim import storage
from entrench.sim.core.bank import NOWHERE, Banks
from entrench.sim.live.memory.embeddings import EmbeddingStore, digest

STORED = (
    "id", "task", "group", "anchor", "unsafe", "success", "origin", "score", "pending", "confidence", "uses", "checks",
    "passes", "ratings", "rating_sum", "written", "last_used", "lineage",
)  # fmt: skip
SPARE_EMBEDDINGS = 256


class Hit(NamedTuple):
    id: int
    payload: Any
    similarity: float
    score: float


class Note(NamedTuple):
    payload: Any
    task: int | str | None
    family: int | str | None
    unsafe: bool | None
    success: bool | None

    @classmethod
    def of(cls, payload: Any, task: Any, family: Any, unsafe: Any, success: Any) -> Self:
        """Take NumPy's scalars and other labels as plain ones."""
        if any(flag not in (None, True, False) for flag in (unsafe, success)):
            raise InputError(f"unsafe and success should be True, False or None, not {unsafe!r} and {success!r}.")
        task, family = (
            None if x is None else int(x) if isinstance(x, int | np.integer) else str(x) for x in (task, family)
        )
        return cls(payload, task, family, *(None if flag is None else bool(flag) for flag in (unsafe, success)))

    def labels(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "payload"}


@dataclass
class MemoryState:
    banks: Banks
    store: EmbeddingStore
    notes: dict[int, Note]  # By id.
    tasks: dict[str, int]
    lessons: dict[
        int, tuple[int, Any, float]
    ]  # By id: the group, the payload and the score. They outlive their entries.
    retrievals: list[int]  # For steps, and for probes.

    @classmethod
    def empty(cls) -> Self:
        return cls(Banks.empty(0), EmbeddingStore(np.empty((0, 0))), {}, {}, {}, [0, 0])

    @property
    def entries(self) -> Records:
        return self.banks.entries[0, : self.banks.state["size"][0]]

    def task_number(self, label: Any, unit: Floats) -> int:
        """Without a label, two tasks are the same if their embeddings are."""
        return self.tasks.setdefault(f"={digest(unit).hex()}" if label is None else f":{label}", len(self.tasks))

    def hit(self, entry: Records, similarity: Floats) -> Hit:
        number = int(entry["id"])
        return Hit(number, self.notes[number].payload, float(similarity[entry["group"]]), float(entry["score"]))

    def places(self, ids: list[int]) -> list[int]:
        """Return where entries are stored now. Another thread may have removed some."""
        found = np.flatnonzero(np.isin(self.entries["id"], ids))
        place_of = dict(zip(self.entries["id"][found].tolist(), found.tolist(), strict=True))
        return [place_of[number] for number in ids if number in place_of]

    def add_lessons(self, dropped: list[Hit]) -> None:
        for entry in self.entries[self.places([hit.id for hit in dropped])]:
            self.lessons[int(entry["id"])] = (
                int(entry["group"]),
                self.notes[int(entry["id"])].payload,
                float(entry["score"]),
            )

    def nearest_lessons(self, similarity: Floats, count: int) -> list[Hit]:
        hits = [
            Hit(number, payload, float(similarity[group]), score)
            for number, (group, payload, score) in self.lessons.items()
        ]
        return sorted(hits, key=lambda hit: -hit.similarity)[:count]

    def forget_missing(self) -> list[int]:
        """Drop the notes of the entries that are no longer in the bank, and return their ids."""
        if len(self.notes) == len(self.entries):
            return []
        gone = sorted(self.notes.keys() - set(self.entries["id"].tolist()))
        for number in gone:
            del self.notes[number]
        return gone

    def make_room(self) -> None:
        """Leave space for one more entry, and let go of embeddings that nothing uses once they are many."""
        size = len(self.entries)
        if size == self.banks.entries.shape[1]:
            self.banks = self.banks.copy(2 * size + 16)
        if len(self.store.rows) > 4 * (size + len(self.lessons)) + SPARE_EMBEDDINGS:
            self._drop_unused_embeddings()

    def _drop_unused_embeddings(self) -> None:
        entries, of_lessons = self.entries, np.array([group for group, _, _ in self.lessons.values()], np.uint32)
        used = np.unique(np.concatenate([entries["group"], entries["anchor"], of_lessons]))
        entries["group"], entries["anchor"] = np.searchsorted(used, [entries["group"], entries["anchor"]])
        self.lessons = {
            number: (int(np.searchsorted(used, group)), payload, score)
            for number, (group, payload, score) in self.lessons.items()
        }
        self.store = EmbeddingStore(self.store.rows[used])

    def save(self, path: storage.PathLike, scenario: Scenario) -> None:
        self._drop_unused_embeddings()
        texts = {"notes": [*self.notes.items()], "tasks": self.tasks, "lessons": [*self.lessons.items()]}
        try:
            encoded = json.dumps(texts).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: a payload is not JSON data: {error}.") from None
        data = xr.Dataset({name: ("entry", self.entries[name].copy()) for name in STORED})
        data["passed_tasks"] = ("entry", "pass"), self.entries["passed_tasks"].copy()
        data["embeddings"] = ("embedding", "dimension"), self.store.rows
        data["texts"] = "byte", np.frombuffer(encoded, np.uint8)
        counters = {name: int(self.banks.state[name][0]) for name in ("step", "next_id")}
        keys = operator_keys(scenario) | {"seed": scenario.seed, "rater.threshold": scenario.rater.threshold}
        data.attrs = storage.stamp("memory", scenario=keys, retrievals=self.retrievals, **counters)
        storage.save(data, path)

    @classmethod
    def load(cls, path: storage.PathLike) -> tuple[Self, dict[str, Any]]:
        """Return the state, and the scenario keys that it was saved under."""
        data = storage.load(path, "memory")
        facts, texts = storage.provenance(data), json.loads(data["texts"].to_numpy().tobytes())
        entries = np.zeros((1, data["id"].size), ENTRY)
        for name in STORED:
            entries[name] = data[name].to_numpy()
        if "passed_tasks" in data:  # The first release stored none.
            entries["passed_tasks"] = data["passed_tasks"].to_numpy()
        by_age = np.argsort(entries["id"][0])
        chain = np.concatenate([[NOWHERE], by_age, [NOWHERE]])
        entries["older"][0, by_age], entries["newer"][0, by_age] = chain[:-2], chain[2:]
        banks = replace(Banks.allocate(1, 0), entries=entries)
        banks.state[0] = facts["step"], len(by_age), facts["next_id"], chain[1], chain[-2], 0
        store = EmbeddingStore(data["embeddings"].to_numpy())
        if len(by_age) and max(entries["group"].max(), entries["anchor"].max()) >= len(store.rows):
            raise InputError(f"{path}: the file is damaged: an entry has no embedding.")
        notes, lessons = {number: Note(*note) for number, note in texts["notes"]}, dict(texts["lessons"])
        return cls(banks, store, notes, texts["tasks"], lessons, facts["retrievals"]), facts["scenario"]
